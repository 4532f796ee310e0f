"""Tells whether the target has the source's classes. Where it lacks them, EM splits those it has to fill the gaps."""

import torch
from torch import Tensor

from .geometry import TINY, class_means, one_hot, ramp

_LARGER = 1.5
# How much of two classes' distance in the source lies between their clusters: as of one class split, and as of two.
_SPLIT, _APART = 0.1, 0.4
# The share of classes that the target seems to lack: as with a long tail across a wide gap, and beyond doubt.
_FEW_MISSING, _MOST_MISSING = 0.4, 0.7


def coverage(source: Tensor, labels: Tensor, target: Tensor, pseudo_labels: Tensor) -> float:
    """From 0, where the target lacks most classes, to 1. Class ids are the same for both domains' rows.

    A class counts as far as its cluster stands apart from every larger one, along the line that parts the two classes
    in the source. A shift between the domains does not change that.
    """
    classes = int(max(labels.max(), pseudo_labels.max())) + 1
    counts = pseudo_labels.bincount(minlength=classes)
    source_means = class_means(source, one_hot(labels, classes))
    target_means = class_means(target, one_hot(pseudo_labels, classes))
    products = (target_means - target_means.mean(0)) @ (source_means - source_means.mean(0)).T
    along_the_line = products.diagonal()[:, None] + products.diagonal() - products - products.T
    separation = along_the_line / torch.cdist(source_means, source_means).square().clamp(min=TINY)
    from_larger = separation.where(counts > _LARGER * counts[:, None], _APART).amin(1)
    is_there = ((from_larger - _SPLIT) / (_APART - _SPLIT)).clamp(0, 1) * (counts > 0)
    return 1 - ramp(1 - float(is_there.mean()), _FEW_MISSING, _MOST_MISSING)
