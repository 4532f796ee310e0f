"""The regression on the source's labels and the target's posterior."""

import torch
from torch import Tensor

from .geometry import (
    TINY,
    balanced_weights,
    class_means,
    one_hot,
    relative_rarity,
    scatter,
    unit_scale,
    whitener,
)
from .priors import softmax
from .products import mapped
from .regression import regress
from .ridge import Ridge
from .sampling import sample_rows
from .settings import FairEMSettings

Affine = tuple[Tensor, Tensor]

_HEAD_PENALTY, _HEAD_STEPS = 0.3, 20
_LOGIT_SCALES = torch.logspace(0, 2, 41)
_CALIBRATING_ROWS = 1024
_LIFT_WEIGHT, _LEAST_SURENESS = 0.75, 0.1
_NEVER_PREDICTED = -1e4


def widened(head: Affine, classes: Tensor, num_classes: int) -> Affine:
    """A head for some classes, as one for all that never predicts the others."""
    weight, bias = torch.zeros(num_classes, head[0].shape[1]), torch.full((num_classes,), _NEVER_PREDICTED)
    weight[classes], bias[classes] = head
    return weight, bias


def regress_on_both(
    source: Tensor, labels: Tensor, target: Tensor, posterior: Tensor, origin: Tensor, settings: FairEMSettings
) -> Affine:
    """The mean of a logistic regression, which serves rare classes better, and a ridge, which generalises better.

    Then the bias of the classes that it is least sure of is raised (`lift_doubtful`).
    """
    fits = (
        _logistic(source, labels, target, posterior, origin, settings),
        _ridge(source, labels, target, posterior, origin),
    )
    weight, bias = ((first + second) / 2 for first, second in zip(*fits, strict=True))
    return weight, bias + _lift(softmax(torch.addmm(bias, target, weight.T))) if settings.lift_doubtful else bias


def _logistic(
    source: Tensor, labels: Tensor, target: Tensor, posterior: Tensor, origin: Tensor, settings: FairEMSettings
) -> Affine:
    """Every class weighs the same, on rows whitened by the source's shrunk within-class covariance.

    Within a class the source has `source_share` of the weight, and target rows share the rest by their posterior.
    """
    classes, share = posterior.shape[1], settings.source_share
    membership = one_hot(labels, classes)
    white = whitener(scatter(source - class_means(source, membership)[labels]), settings.shrinkage)
    source_weights = membership * (share / membership.sum(0))
    target_weights = posterior * ((1 - share) / (posterior.sum(0) + 1))
    whitened, targets = mapped(torch.cat([source, target]), white), torch.cat([source_weights, target_weights])
    scale = unit_scale(whitened, origin)
    weight, bias = regress(whitened.mul_(scale), targets.div_(targets.sum(0) * classes), _HEAD_PENALTY, _HEAD_STEPS)
    return scale * weight @ white.T, bias


def _ridge(source: Tensor, labels: Tensor, target: Tensor, posterior: Tensor, origin: Tensor) -> Affine:
    """Every class weighs the same within each domain.

    Its scores are scaled into logits so that those of held-out target rows fit the posterior best.
    """
    from_source = one_hot(labels, posterior.shape[1]) * len(source) * balanced_weights(labels)[:, None]
    shares = torch.cat([from_source, posterior * relative_rarity(posterior)])
    rows, weights = torch.cat([source, target]), shares.sum(1).clamp(min=TINY)
    mean, mean_answer = weights @ rows / weights.sum(), shares.sum(0) / weights.sum()
    scale = unit_scale(rows.sub_(mean), origin)
    ridge, answers = Ridge(rows.mul_(scale), weights), shares.div_(weights[:, None]).sub_(mean_answer)
    some = sample_rows(len(target), _CALIBRATING_ROWS)
    weight = ridge.weight(answers)
    held_out = ridge.held_out(weight, answers[len(source) :])[some]
    likelihoods = [(posterior[some] * (factor * held_out).log_softmax(1)).sum() for factor in _LOGIT_SCALES]
    weight = _LOGIT_SCALES[torch.stack(likelihoods).argmax()] * scale * weight
    return weight, -weight @ mean


def _lift(posterior: Tensor) -> Tensor:
    """[C]: a multiple of -log of each class's mean probability on its own mass, for the classes that the target has."""
    mass = posterior.sum(0)
    sureness = posterior.square().sum(0) / mass.clamp(min=TINY)
    assigned = posterior.argmax(1).bincount(minlength=len(mass))
    is_present = assigned / (assigned + 1)
    return -_LIFT_WEIGHT * sureness.clamp(min=_LEAST_SURENESS).log() * is_present
