"""Affine heads on a backbone's raw features."""

import torch
from torch import Tensor

from .both_domains import Affine, regress_on_both
from .geometry import (
    TINY,
    balanced_weights,
    class_means,
    one_hot,
    presence,
    principal_directions,
    ramp,
    unit_scale,
)
from .priors import absence_bias
from .regression import regress
from .sampling import balanced_rows
from .settings import FairEMSettings

_NEVER_PREDICTED = -1e4
_PROBE_PENALTY, _PROBE_STEPS = 0.03, 40
_HEAD_DIRECTIONS = 2  # Times `dimensions`.
# The squared shift over what sampling alone would give: nothing to adapt to, and a clear shift.
_NO_SHIFT, _CLEAR_SHIFT = 1.5, 3.0
_WRONG_LABEL_NOISE = 0.002  # The effect of wrong pseudo-labels does not shrink with more rows.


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
    scale = unit_scale(centred.sub_(origin), origin)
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
    2. Fit a regression to both domains: see `regress_on_both`.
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
    directions = max(_HEAD_DIRECTIONS * settings.dimensions, settings.directions(len(known)))
    basis = principal_directions(source_rows, labels, target_rows, directions)
    source_rows.sub_(origin), target_rows.sub_(origin)
    pseudo_labels = posterior.argmax(1)
    trust = _shift_evidence(source_rows, labels, target_rows, pseudo_labels) if settings.shift_test else 1.0
    trust *= 1.0 if settings.mute_absent else coverage

    head = None if trust == 1 else fit_probe(source, source_labels, num_classes, settings.max_rows)
    if trust > 0:
        source_rows, target_rows = source_rows @ basis, target_rows @ basis
        weight, bias = regress_on_both(source_rows, labels, target_rows, posterior, origin, settings)
        adapted = _on_raw_features(weight @ basis.T, bias, origin, known, num_classes)
        head = adapted if head is None else (head[0].lerp(adapted[0], trust), head[1].lerp(adapted[1], trust))
    assert head
    if settings.mute_absent:
        head[1][known] += absence_bias(counts)
    return head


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


def _on_raw_features(weight: Tensor, bias: Tensor, origin: Tensor, known: Tensor, num_classes: int) -> Affine:
    """A head for centred rows and the known classes, as one for raw rows and all classes."""
    full_weight, full_bias = torch.zeros(num_classes, len(origin)), torch.full((num_classes,), _NEVER_PREDICTED)
    full_weight[known], full_bias[known] = weight, bias - weight @ origin
    return full_weight, full_bias
