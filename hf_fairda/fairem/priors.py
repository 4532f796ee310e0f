"""Evidence from outside the features: the target's class shares, and CLIP's reading of the class names."""

import math

import torch
from torch import Tensor

from .geometry import TINY, class_means, presence

_EVEN_SPREAD = 0.35
_EVEN_PULL = 5.0
_BIAS_STEPS = 20


def softmax(logits: Tensor) -> Tensor:
    """Row-wise softmax that stays clear of denormal numbers, which slow a CPU's matrix products many times over."""
    return (logits - logits.amax(1, keepdim=True)).clamp_(min=-25).softmax(1)


def share_bias(logits: Tensor, prior_strength: float) -> Tensor:
    """The [C] bias b that solves b = -t log(class mass under b, relative to even shares).

    Counts that are nearly even are most likely an even target plus errors, so t is 5 and evens them out. Counts that
    are far from even are real, so t is `-prior_strength`, and rare or absent classes stop taking rows from large ones.
    The weight of the first case is exp(-(v / 0.35)^2), where v is the variance of the predicted counts' logarithms.
    """
    rows, classes = logits.shape
    spread = float(logits.argmax(1).bincount(minlength=classes).log1p().var(correction=0))
    even = math.exp(-((spread / _EVEN_SPREAD) ** 2))
    pull = even * _EVEN_PULL - (1 - even) * prior_strength
    posterior, bias = softmax(logits), torch.zeros(classes)
    for _ in range(_BIAS_STEPS):
        odds = bias.exp()
        mass = odds * (posterior.T @ (1 / (posterior @ odds)))
        wanted = -pull * ((mass + 1) / (rows / classes + 1)).log()
        bias += (wanted - bias) / (1 + 0.75 * max(pull, 0))
    return bias


def absence_bias(counts: Tensor) -> Tensor:
    """[C], from the pseudo-label counts: 1.5 log of a small class's size over half the typical one, or 0.

    It fades in as the share of nearly empty classes, beyond twice what a sample this small would leave, goes from
    10% to 25%. A long tail has few such classes, so its rare ones keep their full weight.
    """
    typical = counts @ counts / counts.sum().clamp(min=1)
    empty = (counts < 0.03 * typical).float().mean() - 2 * torch.exp(-counts.mean())
    return 1.5 * ((empty - 0.1) / 0.15).clamp(0, 1) * ((counts + 1) / (typical / 2 + 1)).clamp(max=1).log()


class NameEvidence:
    """Zero-shot predictions, trusted only as far as they agree with a posterior that did not use the names.

    Overall trust rises from 0 to 1 as the class-balanced agreement, corrected for chance, goes from 0.2 to 0.5. A class
    whose own name is rarely chosen for its rows is recognised by the names that are, so one odd name cannot empty it.
    """

    def __init__(self, zero_shot: Tensor, posterior: Tensor) -> None:
        classes = posterior.shape[1]
        chosen = class_means(softmax(zero_shot), posterior)
        agreement = float(presence(posterior.sum(0)) @ chosen.diagonal())
        above_chance = (agreement - 1 / classes) / max(1 - 1 / classes, TINY)
        self.trust = min(max((above_chance - 0.2) / 0.3, 0), 1)
        own_name = (chosen.diagonal() / 0.3).clamp(max=1)
        self.names = own_name.diag() + (1 - own_name)[:, None] * chosen

    def __call__(self, zero_shot: Tensor) -> Tensor:
        """[N, C] log-likelihoods, floored so that a confident mistake can be outvoted."""
        return self.trust * (softmax(zero_shot) @ self.names.T + 0.01 / len(self.names)).log()
