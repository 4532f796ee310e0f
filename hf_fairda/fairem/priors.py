"""Evidence from outside the features: the target's class shares, and CLIP's reading of the class names."""

import math

import torch
from torch import Tensor

from .geometry import TINY, class_means, presence, ramp

_LOWEST_LOGIT = -25
_EVEN_SPREAD, _EVEN_PULL = 0.35, 5.0
_BIAS_STEPS, _BIAS_DAMPING = 20, 0.75
_EMPTY_SIZE = 0.03  # Of the typical class.
_FEW_EMPTY, _MANY_EMPTY = 0.1, 0.25
_CHANCE_MARGIN = 2
_SMALL_SIZE = 0.5
_ABSENCE_WEIGHT = 1.5
_NO_AGREEMENT, _FULL_AGREEMENT = 0.2, 0.5
_OWN_NAME_SHARE = 0.3
_NAME_FLOOR = 0.01


def softmax(logits: Tensor) -> Tensor:
    """Row-wise softmax that stays clear of denormal numbers, which slow a CPU's matrix products many times over."""
    return (logits - logits.amax(1, keepdim=True)).clamp_(min=_LOWEST_LOGIT).softmax(1)


def share_bias(logits: Tensor, prior_strength: float) -> Tensor:
    """The [C] bias b that solves b = -pull x log(class mass under b, relative to even shares).

    Counts that are nearly even are most likely an even target plus errors, so a strong pull evens them out. Counts
    that are far from even are real, so the pull is `-prior_strength`, and rare or absent classes stop taking rows from
    large ones. The variance of the predicted counts' logarithms tells the two apart.
    """
    rows, classes = logits.shape
    spread = float(logits.argmax(1).bincount(minlength=classes).log1p().var(correction=0))
    evenness = math.exp(-((spread / _EVEN_SPREAD) ** 2))
    pull = evenness * _EVEN_PULL - (1 - evenness) * prior_strength
    posterior, bias = softmax(logits), torch.zeros(classes)
    for _ in range(_BIAS_STEPS):
        odds = bias.exp()
        mass = odds * (posterior.T @ (1 / (posterior @ odds)))
        relative_mass = (mass + 1) / (rows / classes + 1)
        bias += (-pull * relative_mass.log() - bias) / (1 + _BIAS_DAMPING * max(pull, 0))
    return bias


def absence_bias(counts: Tensor) -> Tensor:
    """[C], from the pseudo-label counts: below 0 for the small classes of a target that clearly lacks some.

    It fades in with the share of nearly empty classes, beyond what a sample this small would leave. A long tail has
    few such classes, so its rare ones keep their full weight.
    """
    typical_count = counts @ counts / counts.sum().clamp(min=1)
    empty_by_chance = torch.exp(-counts.mean())
    empty_share = (counts < _EMPTY_SIZE * typical_count).float().mean() - _CHANCE_MARGIN * empty_by_chance
    evidence = ramp(float(empty_share), _FEW_EMPTY, _MANY_EMPTY)
    relative_size = ((counts + 1) / (_SMALL_SIZE * typical_count + 1)).clamp(max=1)
    return _ABSENCE_WEIGHT * evidence * relative_size.log()


class NameEvidence:
    """Zero-shot predictions, trusted only as far as they agree with a posterior that did not use the names.

    The agreement is class-balanced and corrected for chance. A class whose own name is rarely chosen for its rows is
    recognised by the names that are, so one odd name cannot empty it.
    """

    def __init__(self, zero_shot: Tensor, posterior: Tensor) -> None:
        chance = 1 / posterior.shape[1]
        chosen = class_means(softmax(zero_shot), posterior)
        agreement = float(presence(posterior.sum(0)) @ chosen.diagonal())
        self.trust = ramp((agreement - chance) / max(1 - chance, TINY), _NO_AGREEMENT, _FULL_AGREEMENT)
        own_name = (chosen.diagonal() / _OWN_NAME_SHARE).clamp(max=1)
        self.names = own_name.diag() + (1 - own_name)[:, None] * chosen

    def __call__(self, zero_shot: Tensor) -> Tensor:
        """[N, C] log-likelihoods, floored so that a confident mistake can be outvoted."""
        return self.trust * (softmax(zero_shot) @ self.names.T + _NAME_FLOOR / len(self.names)).log()
