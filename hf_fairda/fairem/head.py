"""Affine heads on a backbone's raw features."""

import torch
from torch import Tensor

from .geometry import (
    TINY,
    balanced_weights,
    class_means,
    one_hot,
    presence,
    principal_directions,
    ramp,
    scatter,
    whitener,
)
from .priors import absence_bias, softmax
from .regression import regress
from .sampling import balanced_rows
from .settings import FairEMSettings

Affine = tuple[Tensor, Tensor]

_NEVER_PREDICTED = -1e4
_PROBE_PENALTY, _PROBE_STEPS = 0.03, 40
_HEAD_PENALTY, _HEAD_STEPS = 0.3, 20
_LIFT_WEIGHT, _LEAST_SURENESS = 0.5, 0.1
# The squared shift over what sampling alone would give: nothing to adapt to, and a clear shift.
_NO_SHIFT, _CLEAR_SHIFT = 1.5, 3.0
_WRONG_LABEL_NOISE = 0.002  # The effect of wrong pseudo-labels does not shrink with more rows.
_ROUNDING = 1e-5


@torch.no_grad()
def fit_probe(
    source: Tensor, source_labels: Tensor, num_classes: int, max_rows: int = FairEMSettings.max_rows
) -> Affine:
    """Fit a class-balanced logistic regression to the source alone, and give its [C, D] weight and [C] bias."""
    known, labels = source_labels.unique(return_inverse=True)
    kept = balanced_rows(labels, max_rows)
    centred, labels = source[kept], labels[kept]
    weights = balanced_weights(labels)
    origin = weights @ centred
    scale = _unit_scale(centred.sub_(origin), origin)
    targets = one_hot(labels, len(known)) * weights[:, None]
    weight, bias = regress(centred.mul_(scale), targets, _PROBE_PENALTY, _PROBE_STEPS)
    return _on_raw_features(weight * scale, bias, origin, known, num_classes)


def centred(probe: Affine, source: Tensor, target: Tensor) -> Affine:
    """The probe for target rows that are first moved to the source's mean."""
    return probe[0], probe[1] + probe[0] @ (source.mean(0) - target.mean(0))


@torch.no_grad()
def fit_head(
    source: Tensor, source_labels: Tensor, target: Tensor, posterior: Tensor, coverage: float, settings: FairEMSettings
) -> Affine:
    """Fit the [C, D] weight and [C] bias to export. A class without source rows is never predicted.

    1. Keep at most `max_rows` rows a domain, taken from the classes in turn.
    2. Fit a regression to both domains: see `_regress_on_both`.
    3. Blend it with `fit_probe`'s, which takes over where the shift between the domains is no more than sampling
       noise (`shift_test`), and where the target lacks most classes: what it taught would harm them all.
    4. With `mute_absent`, keep the regression even then, and lower the bias of the classes that the target lacks.
    """
    num_classes = posterior.shape[1]
    known, labels = source_labels.unique(return_inverse=True)
    counts = posterior.argmax(1).bincount(minlength=num_classes)[known].float()
    kept, sample = balanced_rows(labels, settings.max_rows), balanced_rows(posterior.argmax(1), settings.max_rows)
    labels, posterior = labels[kept], posterior[sample][:, known]
    source_rows, target_rows = source[kept], target[sample]
    origin = target_rows.mean(0)
    basis = principal_directions(source_rows, labels, target_rows, settings.directions(len(known)))
    source_rows.sub_(origin), target_rows.sub_(origin)
    pseudo_labels = posterior.argmax(1)
    trust = _shift_evidence(source_rows, labels, target_rows, pseudo_labels) if settings.shift_test else 1.0
    trust *= 1.0 if settings.mute_absent else coverage

    head = None if trust == 1 else fit_probe(source, source_labels, num_classes, settings.max_rows)
    if trust > 0:
        source_rows, target_rows = source_rows @ basis, target_rows @ basis
        weight, bias = _regress_on_both(source_rows, labels, target_rows, posterior, origin, settings)
        adapted = _on_raw_features(weight @ basis.T, bias, origin, known, num_classes)
        head = adapted if head is None else (head[0].lerp(adapted[0], trust), head[1].lerp(adapted[1], trust))
    assert head
    if settings.mute_absent:
        head[1][known] += absence_bias(counts)
    return head


def _regress_on_both(
    source: Tensor, labels: Tensor, target: Tensor, posterior: Tensor, origin: Tensor, settings: FairEMSettings
) -> Affine:
    """Every class weighs the same, on rows whitened by the source's shrunk within-class covariance.

    Within a class the source has `source_share` of the weight, and target rows share the rest by their posterior.
    Then the bias of the classes that the regression is least sure of is raised (`lift_doubtful`).
    """
    classes, share = posterior.shape[1], settings.source_share
    membership = one_hot(labels, classes)
    white = whitener(scatter(source - class_means(source, membership)[labels]), settings.shrinkage)
    source_weights = membership * (share / membership.sum(0))
    target_weights = posterior * ((1 - share) / (posterior.sum(0) + 1))
    whitened, targets = torch.cat([source, target]) @ white, torch.cat([source_weights, target_weights])
    scale = _unit_scale(whitened, origin)
    weight, bias = regress(whitened.mul_(scale), targets.div_(targets.sum(0) * classes), _HEAD_PENALTY, _HEAD_STEPS)
    if settings.lift_doubtful:
        bias = bias + _lift(softmax(torch.addmm(bias, whitened[len(source) :], weight.T)))
    return scale * weight @ white.T, bias


def _lift(posterior: Tensor) -> Tensor:
    """[C]: a multiple of -log of each class's mean probability on its own mass, for the classes that the target has."""
    mass = posterior.sum(0)
    sureness = posterior.square().sum(0) / mass.clamp(min=TINY)
    assigned = posterior.argmax(1).bincount(minlength=len(mass))
    is_present = assigned / (assigned + 1)
    return -_LIFT_WEIGHT * sureness.clamp(min=_LEAST_SURENESS).log() * is_present


def _shift_evidence(source: Tensor, labels: Tensor, target: Tensor, pseudo_labels: Tensor) -> float:
    """From 0, where sampling noise explains the class-balanced shift between the domains, to 1."""
    classes = int(labels.max()) + 1
    membership, assigned = one_hot(labels, classes), one_hot(pseudo_labels, classes)
    counts, mass, means = membership.sum(0), assigned.sum(0), class_means(source, membership)
    weights = presence(mass)
    shift = weights @ (class_means(target, assigned) - means)
    within_sum = source.norm(dim=1).square().sum() - counts @ means.square().sum(1)
    within_variance = within_sum / max(len(source) - classes, 1)
    sampling_error = weights.square() @ (1 / counts + 1 / mass.clamp(min=1))
    noise = within_variance * (sampling_error + _WRONG_LABEL_NOISE)
    return ramp(float(shift.square().sum() / noise.clamp(min=TINY)), _NO_SHIFT, _CLEAR_SHIFT)


def _unit_scale(centred: Tensor, origin: Tensor) -> float:
    """The factor that makes the rows 1 long on average, or 0 where they are constant up to rounding."""
    length = float(centred.norm(dim=1).mean())
    return 1 / length if length > _ROUNDING * float(origin.norm()) else 0.0


def _on_raw_features(weight: Tensor, bias: Tensor, origin: Tensor, known: Tensor, num_classes: int) -> Affine:
    """A head for centred rows and the known classes, as one for raw rows and all classes."""
    full_weight, full_bias = torch.zeros(num_classes, len(origin)), torch.full((num_classes,), _NEVER_PREDICTED)
    full_weight[known], full_bias[known] = weight, bias - weight @ origin
    return full_weight, full_bias
