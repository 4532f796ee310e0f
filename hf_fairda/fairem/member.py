"""One encoder's and one source's part in labelling the target."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .centres import cluster
from .geometry import balanced_weights, centred_rows, class_means, correlation, one_hot, principal_directions
from .products import mapped
from .ridge import Ridge
from .sampling import CHUNK_ROWS
from .settings import FairEMSettings
from .sources import SourceRows, shifts_to

_TAUGHT_WEIGHT = 4.0


def sampled(rows: Tensor, sample: Tensor) -> Tensor:
    """The `sample` of these target rows, unless they are that already."""
    return rows if len(rows) == len(sample) else rows[sample]


class Encoded(NamedTuple):
    """Both domains as one encoder sees them, in fp32.

    Of a large target it may hold only the `voting_rows`. One encoder then needs `whole_target`, for after the vote.
    """

    source: Tensor
    target: Tensor
    #: How many pooled vectors of equal width stand side by side.
    parts: int = 1
    #: The target's [M, C] logits for the classes' descriptions, where the encoder reads text.
    zero_shot: Tensor | None = None
    whole_target: Callable[[], Tensor] | None = None

    def of_sample(self, sample: Tensor, classes: Tensor) -> "Encoded":
        reading = None if self.zero_shot is None else sampled(self.zero_shot, sample)
        reading = reading if reading is None or reading.shape[1] == len(classes) else reading[:, classes]
        return self._replace(target=sampled(self.target, sample), zero_shot=reading)


class Member:
    """Clusters the chosen rows by itself, and then judges the labels that all members agree on.

    It learns from the source numbered `domain`, which borrows the classes that it lacks from the other domains.
    `certain` [M, C] is added to the target's logits.
    """

    def __init__(
        self,
        encoded: Encoded,
        labelled: SourceRows,
        domain: int,
        sample: Tensor,
        certain: Tensor,
        settings: FairEMSettings,
    ) -> None:
        own = labelled.seen_from(domain)
        source, target = _unit(encoded.source, own.rows, encoded.parts), _unit(encoded.target, sample, encoded.parts)
        if (borrowed := own.domains != domain).any():
            shifts = shifts_to(domain, encoded.source, labelled, encoded.target.mean(0))
            moved = encoded.source[own.rows[borrowed]] + shifts[own.domains[borrowed]]
            source[borrowed] = _unit(moved, torch.arange(len(moved)), encoded.parts)
        self.labels = labels = own.labels
        classes, weights = certain.shape[1], balanced_weights(labels)
        origin, basis = weights @ source, principal_directions(source, labels, target, settings.directions(classes))
        source, target = mapped(source.sub_(origin), basis), mapped(target.sub_(origin), basis)
        self.clusters = cluster(source, labels, target, certain, settings)

        self.source_means = class_means(source, one_hot(labels, classes))
        self._lengths = target.sub_(target.mean(0)).norm(dim=1, keepdim=True)
        rows = torch.cat([source, target])
        #: Each domain's rows, centred and at unit length.
        self.source, self.target = F.normalize(rows, out=rows).split([len(source), len(target)])
        del source, target
        answers, weights = centred_rows(one_hot(labels, classes)), weights * len(labels)
        #: The target's scores by the source alone, with each domain centred.
        self.scores = self.target @ Ridge(self.source, weights).weight(answers).T
        #: How well those foresee the clusters, from 0 to 1. It is low where rows cluster by something else than class.
        self.transfer = correlation(self.scores, (self.clusters + certain).argmax(1))
        self._ridge = Ridge(rows, torch.cat([weights, torch.where(certain.any(1), _TAUGHT_WEIGHT, 1)]))
        self._from_source = self._ridge.weight(answers)

    def judge(self, answers: Tensor) -> None:
        """Score each target row from the source and the other rows' `answers` [M, C]: no label confirms itself."""
        self.scores = self._ridge.held_out(self._from_source + self._ridge.weight(answers, len(self.source)), answers)

    def target_means(self, membership: Tensor) -> Tensor:
        """[C, D], on the scale of `source_means`."""
        return class_means(self.target * self._lengths, membership)


def _unit(features: Tensor, rows: Tensor, parts: int) -> Tensor:
    """The chosen rows with every part at unit length, filled in chunks to spare a second copy."""
    unit = torch.empty(len(rows), features.shape[1])
    for chunk, out in zip(rows.split(CHUNK_ROWS), unit.split(CHUNK_ROWS), strict=True):
        out.copy_(F.normalize(features[chunk].unflatten(1, (parts, -1)), dim=2).flatten(1))
    return unit
