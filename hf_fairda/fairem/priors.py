"""From logits to probabilities, and what the target's class shares say."""

import math

import torch
from torch import Tensor

from .geometry import ramp
from .sampling import sample_rows

_LOWEST_LOGIT = -25
_SHARPNESS_RANGE, _BISECTIONS, _SHARPENED_ROWS = 1e3, 14, 4096
_EVEN_SPREAD, _EVEN_PULL = 0.35, 5.0
_BIAS_STEPS, _BIAS_DAMPING = 20, 0.75
_EMPTY_SIZE = 0.03  # Of the typical class.
_FEW_EMPTY, _MANY_EMPTY = 0.1, 0.25
_CHANCE_MARGIN = 2
_SMALL_SIZE = 0.5
_ABSENCE_WEIGHT = 1.5


def softmax(logits: Tensor) -> Tensor:
    """Row-wise softmax that stays clear of denormal numbers, which slow a CPU's matrix products many times over."""
    return (logits - logits.amax(1, keepdim=True)).clamp_(min=_LOWEST_LOGIT).softmax(1)


def sharpness_for(logits: Tensor, sureness: float) -> float:
    """The factor on the logits at which a row's highest probability is `sureness` on average."""
    logits = logits[sample_rows(len(logits), _SHARPENED_ROWS)]
    low, high = 1 / _SHARPNESS_RANGE, _SHARPNESS_RANGE
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if softmax(middle * logits).amax(1).mean() > sureness else (middle, high)
    return math.sqrt(low * high)


def share_bias(logits: Tensor, prior_strength: float) -> Tensor:
    """The `evening_bias` that suits the predicted counts.

    Counts that are nearly even are most likely an even target plus errors, so a strong pull evens them out. Counts
    that are far from even are real, so the pull is `-prior_strength`, and rare or absent classes stop taking rows from
    large ones. The variance of the predicted counts' logarithms tells the two apart.
    """
    spread = float(logits.argmax(1).bincount(minlength=logits.shape[1]).log1p().var(correction=0))
    evenness = math.exp(-((spread / _EVEN_SPREAD) ** 2))
    return evening_bias(logits, evenness * _EVEN_PULL - (1 - evenness) * prior_strength)


def evening_bias(logits: Tensor, pull: float) -> Tensor:
    """The [C] bias b that solves b = -pull x log(class mass under b, relative to even shares)."""
    rows, classes = logits.shape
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
