"""One encoder's and one source's part in labelling the target."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .centres import cluster
from .geometry import balanced_weights, centred_rows, correlation, one_hot, principal_directions
from .ridge import Ridge
from .sampling import CHUNK_ROWS
from .settings import FairEMSettings
from .sources import SourceRows, shifts_to

_TAUGHT_WEIGHT = 4.0


class Encoded(NamedTuple):
    """Both domains as one encoder sees them, in fp32."""

    source: Tensor
    target: Tensor
    #: How many pooled vectors of equal width stand side by side.
    parts: int = 1
    #: The target's [M, C] logits for the classes' descriptions, where the encoder reads text.
    zero_shot: Tensor | None = None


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
        self.source, self.target = source.sub_(origin) @ basis, target.sub_(origin) @ basis
        self.clusters = cluster(self.source, labels, self.target, certain, settings)

        source, target = F.normalize(self.source), F.normalize(self.target - self.target.mean(0))
        self._answers, weights = centred_rows(one_hot(labels, classes)), weights * len(source)
        #: The target's scores by the source alone, with each domain centred.
        self.scores = target @ Ridge(source, weights).weight(self._answers).T
        #: How well those foresee the clusters, from 0 to 1. It is low where rows cluster by something else than class.
        self.transfer = correlation(self.scores, (self.clusters + certain).argmax(1))
        weights = torch.cat([weights, torch.where(certain.any(1), _TAUGHT_WEIGHT, 1)])
        self._ridge = Ridge(torch.cat([source, target]), weights)

    def judge(self, answers: Tensor) -> None:
        """Score each target row from the source and the other rows' `answers` [M, C]: no label confirms itself."""
        self.scores = self._ridge.held_out(torch.cat([self._answers, answers]), len(answers))


def _unit(features: Tensor, rows: Tensor, parts: int) -> Tensor:
    """The chosen rows with every part at unit length, filled in chunks to spare a second copy."""
    unit = torch.empty(len(rows), features.shape[1])
    for chunk, out in zip(rows.split(CHUNK_ROWS), unit.split(CHUNK_ROWS), strict=True):
        out.copy_(F.normalize(features[chunk].unflatten(1, (parts, -1)), dim=2).flatten(1))
    return unit
