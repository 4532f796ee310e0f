"""Tells whether the target has the source's classes. Where it lacks them, EM splits those it has to fill the gaps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .geometry import TINY, one_hot, ramp
from .member import Member

#: Below this coverage, the target's pseudo-labels are not learnt from.
ENOUGH_COVERAGE = 0.5
_LARGER = 1.5
# How much of two classes' distance in the source lies between their clusters: as of one class split, and as of two.
_SPLIT, _APART = 0.1, 0.4
# The same relative to the usual pair of clusters, which stand further apart where the domains are close.
_RELATIVE_SPLIT, _RELATIVE_APART = 0.3, 0.7
# The share of classes that the target seems to lack: as with a long tail across a wide gap, and beyond doubt.
_FEW_MISSING, _MOST_MISSING = 0.3, 0.6
_USUAL_TRANSFER = 0.7
# So few rows form no clusters to judge by.
_TOO_FEW_ROWS, _ENOUGH_ROWS = 10, 50


def coverage(members: Sequence[Member], weights: Tensor, pseudo_labels: Tensor, taught: Tensor) -> float:
    """From 0, where the target lacks most classes, to 1. `taught` [C] marks the classes that it surely has.

    A class counts as far as its cluster stands apart from every larger one, along the line that parts the two classes
    in the source. A shift between the domains does not change that. The less the source foresees the clusters, the
    more of the others are taken to be splits too.
    """
    counts = pseudo_labels.bincount(minlength=len(taught))
    in_target = one_hot(pseudo_labels, len(counts))
    separations = [_separation(one.source_means, one.target_means(in_target)) for one in members]
    separation = torch.tensordot(weights, torch.stack(separations), 1)
    pairs = counts.outer(counts).fill_diagonal_(0)
    usual = float((pairs * separation).sum() / pairs.sum().clamp(min=1))
    split, apart = max(_SPLIT, _RELATIVE_SPLIT * usual), max(_APART, _RELATIVE_APART * usual)
    from_larger = separation.where(counts > _LARGER * counts[:, None], apart).amin(1)
    is_there = ((from_larger - split) / (apart - split)).clamp(0, 1).maximum(taught) * (counts > 0)
    suspicion = (_USUAL_TRANSFER / max(TINY, *(member.transfer for member in members))) ** 2
    missing = suspicion * (1 - float(is_there.mean()))
    return (1 - ramp(missing, _FEW_MISSING, _MOST_MISSING)) * ramp(len(pseudo_labels), _TOO_FEW_ROWS, _ENOUGH_ROWS)


def counted_coverage(pseudo_labels: Tensor, num_classes: int) -> float:
    """The same for labels that come from elsewhere, and are taken at their word."""
    return 1 - ramp(1 - len(pseudo_labels.unique()) / num_classes, _FEW_MISSING, _MOST_MISSING)


def _separation(source_means: Tensor, target_means: Tensor) -> Tensor:
    products = (target_means - target_means.mean(0)) @ (source_means - source_means.mean(0)).T
    along_the_line = products.diagonal()[:, None] + products.diagonal() - products - products.T
    return along_the_line / torch.cdist(source_means, source_means).square().clamp(min=TINY)
