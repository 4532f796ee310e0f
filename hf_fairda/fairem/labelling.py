"""What FairEM finds out about a target."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .coverage import counted_coverage
from .geometry import one_hot
from .sampling import balanced_rows
from .sources import rows_to_learn
from .summary import Summary

#: The label that torch's cross-entropy ignores.
UNUSED = -100
_MOST_STAND_INS = 2048


class Witness(NamedTuple):
    """Evidence about a sample of the target's `rows` [R], by which any classifier can be judged."""

    rows: Tensor
    #: [R, C]: the vote, for each row without the label that it was taught.
    logits: Tensor
    #: [R], from 0 to 1: whether regressions that saw the source alone give the vote's class.
    confirmed: Tensor
    #: [R]: the class that the user gave, or -1.
    taught: Tensor
    #: [R, D], at unit length: alike rows have a large product.
    directions: Tensor


class Labelling(NamedTuple):
    """The target's [M, C] `posterior`, and how far it can be trusted."""

    posterior: Tensor
    #: From 0, where the target seems to lack most classes, to 1.
    coverage: float
    #: [M]: the rows that seem to be of no source class.
    unknown: Tensor
    #: [C]: the classes whose source rows look like another class of the target, as the taught rows show.
    overruled: Tensor
    #: The class that the posterior gives the unknown rows, if there is one.
    unknown_class: int | None = None
    witness: Witness | None = None
    #: Each encoder's share of the vote, and each source's.
    weights: Sequence[float] = ()
    source_weights: Sequence[float] = (1.0,)
    #: For each encoder, the correlation of its source-only scores with its own clusters.
    transfers: Sequence[float] = ()
    #: The share of a class's rows, on average, that every encoder puts into that class by itself.
    agreement: float = 1.0

    @classmethod
    def given(cls, labels: Tensor, num_classes: int) -> "Labelling":
        """From class ids [M] that were made elsewhere."""
        unknown, overruled = (torch.zeros(size, dtype=torch.bool) for size in (len(labels), num_classes))
        return cls(one_hot(labels, num_classes), counted_coverage(labels, num_classes), unknown, overruled)

    @property
    def left_out(self) -> Tensor:
        """[M]: the rows that a model has no class for, and must not learn."""
        return self.unknown & (self.unknown_class is None)

    def hard_labels(self) -> Tensor:
        """[M] class ids, with `UNUSED` on the rows that are left out."""
        return self.posterior.argmax(1).where(~self.left_out, UNUSED)

    def rows_to_learn(self, labels: Tensor, domains: Tensor) -> tuple[Tensor, Tensor]:
        """The source's rows to learn from, and the target's that stand in for the unknown and overruled classes'."""
        kept = rows_to_learn(labels, domains, torch.tensor(self.source_weights), self.overruled)
        guesses = self.posterior.argmax(1)
        rows = ((self.unknown | self.overruled[guesses]) & ~self.left_out).nonzero()[:, 0]
        return kept, rows[balanced_rows(guesses[rows], _MOST_STAND_INS)]

    def summary(self, source: Tensor, labels: Tensor, domains: Tensor, target: Tensor) -> Summary | None:
        """Of one encoder's features: the best source's, and the known classes' in the target or in its witness."""
        is_best = (domains == int(torch.tensor(self.source_weights).argmax())) & ~self.overruled[labels]
        labels, pseudo_labels = labels.where(is_best, -1), self.posterior.argmax(1).where(~self.unknown, -1)
        if self.unknown_class is not None:
            labels, pseudo_labels = (ids.where(ids != self.unknown_class, -1) for ids in (labels, pseudo_labels))
        if self.witness and len(target) < len(pseudo_labels):
            pseudo_labels = pseudo_labels[self.witness.rows]
        return Summary.of(source, labels, target, pseudo_labels)
