"""The target's neighbourhoods: how dense they are, and what they say about a row's class."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .sampling import sample_rows

_BLOCK_ROWS = 512
_DENSITY_ROWS = 2048
_ROWS_PER_NEIGHBOUR = 3
_ONE_WAY_WEIGHT = 1 / 3
_SMOOTHING_STEPS = 5


def cluster_balanced_mean(rows: Tensor) -> Tensor:
    """A mean that weighs each row by the inverse of its density, so that a large class counts little more."""
    rows = rows[sample_rows(len(rows), _DENSITY_ROWS)]
    mean = rows.mean(0)
    for _ in range(3):
        unit = F.normalize(rows - mean)
        density = torch.cat([(block @ unit.T).relu_().square_().sum(1) for block in unit.split(_BLOCK_ROWS)])
        mean = F.normalize(1 / density.clamp(min=1), p=1, dim=0) @ rows
    return mean


class NeighbourGraph:
    """Nearest neighbours among unit rows, symmetric, with mutual neighbours weighing most.

    A row has at most a third as many neighbours as an average class has rows, since further ones would be of other
    classes. The search compares all pairs, a block at a time, so callers pass a bounded sample.
    """

    def __init__(self, rows: Tensor, neighbours: int, num_classes: int) -> None:
        count = min(neighbours, len(rows) // (_ROWS_PER_NEIGHBOUR * num_classes))
        self.edges: tuple[Tensor, Tensor, Tensor] | None = None
        if count == 0:
            return
        own = torch.arange(len(rows))[:, None]
        blocks = zip(rows.split(_BLOCK_ROWS), own.split(_BLOCK_ROWS), strict=True)
        nearest = torch.cat([(block @ rows.T).scatter_(1, ids, -2.0).topk(count).indices for block, ids in blocks])
        mutual = (nearest[nearest] == own[:, :, None]).any(2)
        weights = torch.where(mutual, 1.0, _ONE_WAY_WEIGHT).flatten().repeat(2)
        starts, ends = own.expand_as(nearest).flatten(), nearest.flatten()
        starts, ends = torch.cat([starts, ends]), torch.cat([ends, starts])
        weights /= starts.bincount(weights)[starts]
        starts, order = starts.sort(stable=True)
        self.edges = ends[order], torch.searchsorted(starts, own[:, 0]), weights[order]

    def smooth(self, posterior: Tensor) -> Tensor:
        """Label propagation: half a row's own posterior, half its neighbours' smoothed ones."""
        if self.edges is None:
            return posterior
        ends, offsets, weights = self.edges
        smoothed = posterior
        for _ in range(_SMOOTHING_STEPS):
            smoothed = (
                posterior + F.embedding_bag(ends, smoothed, offsets, mode="sum", per_sample_weights=weights)
            ) / 2
        return smoothed
