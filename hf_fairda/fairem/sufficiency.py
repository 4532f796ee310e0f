"""How much of a large source a fit needs. Encoding is nearly all of a run's time, and easy classes need few images."""

import math

import torch
from torch import Tensor

_FIRST_ROWS, _FIRST_ROWS_PER_CLASS = 360, 12
_WORTH_LEAVING = 1.5
_TOLERATED_CHANGE = 0.01


def first_rows(available: int, num_classes: int, sources: int) -> int:
    return _or_all(sources * max(_FIRST_ROWS, _FIRST_ROWS_PER_CLASS * num_classes), available)


def enough_rows(available: int, rows: int, by_all: Tensor, by_half: Tensor) -> int:
    """From the target's predicted classes [M] after a fit to `rows` source rows, and after one to half of those.

    The share that changed is averaged over the classes, so that rare ones count. It falls with the root of the rows.
    """
    changed = float((by_all.bincount((by_all != by_half).to(torch.float64)) / by_all.bincount()).nanmean())
    return _or_all(math.ceil(rows * max(1, changed / _TOLERATED_CHANGE) ** 2), available)


def _or_all(rows: int, available: int) -> int:
    return rows if _WORTH_LEAVING * rows < available else available
