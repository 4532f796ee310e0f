"""Seeded subsamples, which bound the cost of every estimate."""

import torch
from torch import Tensor

CHUNK_ROWS = 2048


def seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def sample_rows(count: int, limit: int) -> Tensor:
    """At most `limit` of `count` row numbers, ascending."""
    return torch.randperm(count, generator=seeded())[:limit].sort().values


def sample_with(needed: Tensor, limit: int) -> Tensor:
    """`sample_rows`, and on top of those every row that `needed` [N] marks."""
    return torch.cat([sample_rows(len(needed), limit), needed.nonzero()[:, 0]]).unique()


def places_in_class(labels: Tensor) -> Tensor:
    """For each row, how many earlier rows have its label."""
    grouped, order = labels.sort(stable=True)
    places = torch.empty_like(order)
    places[order] = torch.arange(len(labels)) - torch.searchsorted(grouped, grouped)
    return places


def balanced_rows(labels: Tensor, limit: int) -> Tensor:
    """At most `limit` row numbers, ascending, taken from the classes in turn so that small classes stay whole.

    Every class keeps a row, even where that exceeds the limit.
    """
    shuffled = torch.randperm(len(labels), generator=seeded())
    places, order = places_in_class(labels[shuffled]).sort(stable=True)
    return shuffled[order[: max(limit, int((places == 0).sum()))]].sort().values
