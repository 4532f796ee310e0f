"""Affine heads on a backbone's raw features."""

import torch
from torch import Tensor

from .geometry import TINY, balanced_weights, class_means, one_hot, presence, principal_directions, scatter, whitener
from .priors import absence_bias, softmax
from .regression import regress
from .sampling import balanced_rows
from .settings import FairEMSettings

_NEVER_PREDICTED = -1e4


@torch.no_grad()
def fit_probe(
    source: Tensor, source_labels: Tensor, num_classes: int, max_rows: int = FairEMSettings.max_rows
) -> tuple[Tensor, Tensor]:
    """The [C, D] weight and [C] bias of a class-balanced logistic regression on the source alone."""
    known, labels = source_labels.unique(return_inverse=True)
    kept = balanced_rows(labels, max_rows)
    rows, labels = source[kept], labels[kept]
    weights = balanced_weights(labels)
    origin = weights @ rows
    scale = _unit_scale(rows.sub_(origin), origin)
    weight, bias = regress(rows.mul_(scale), one_hot(labels, len(known)) * weights[:, None], penalty=0.03, steps=40)
    return _on_raw_features(weight * scale, bias, origin, known, num_classes)


@torch.no_grad()
def fit_head(
    source: Tensor, source_labels: Tensor, target: Tensor, posterior: Tensor, settings: FairEMSettings
) -> tuple[Tensor, Tensor]:
    """The [C, D] weight and [C] bias to export. A class without source rows is never predicted.

    1. Keep at most `max_rows` rows a domain, taken from the classes in turn.
    2. Project on the top principal directions, and whiten with the source's shrunk within-class covariance.
    3. Fit a logistic regression in which every class weighs the same. Within a class the source has `source_share` of
       the weight, and target rows share the rest by their posterior (`soft_labels`). A class with next to no target
       rows learns from the source. Then raise the bias of the classes that it is least sure of (`lift_doubtful`),
       and lower that of the classes that the target lacks (`mute_absent`).
    4. Compare the squared shift between the domains with what sampling alone would give (`shift_test`). Up to 1.5 times
       that, there is nothing to adapt to and the result is `fit_probe`'s; from 3 times, it is the regression of step 3;
       in between, a blend.
    """
    num_classes = posterior.shape[1]
    known, labels = source_labels.unique(return_inverse=True)
    kept, sample = balanced_rows(labels, settings.max_rows), balanced_rows(posterior.argmax(1), settings.max_rows)
    counts = posterior.argmax(1).bincount(minlength=num_classes)[known].float()
    labels, posterior = labels[kept], posterior[sample][:, known]
    source_rows, rows = source[kept], target[sample]
    origin = rows.mean(0)
    basis = principal_directions(source_rows, labels, rows, settings.directions(len(known)))
    source_rows, rows = source_rows.sub_(origin), rows.sub_(origin)
    assigned = one_hot(posterior.argmax(1), len(known))
    trust = _shift_evidence(source_rows, labels, rows, assigned) if settings.shift_test else 1.0
    if trust == 0:
        return fit_probe(source, source_labels, num_classes, settings.max_rows)

    source_rows, rows = source_rows @ basis, rows @ basis
    membership = one_hot(labels, len(known))
    white = whitener(scatter(source_rows - class_means(source_rows, membership)[labels]), settings.shrinkage)
    rows = torch.cat([source_rows, rows]) @ white
    scale = _unit_scale(rows, origin)
    posterior = posterior if settings.soft_labels else assigned
    share = settings.source_share
    targets = torch.cat([membership * (share / membership.sum(0)), posterior * ((1 - share) / (posterior.sum(0) + 1))])
    weight, bias = regress(rows.mul_(scale), targets.div_(targets.sum(0) * len(known)), penalty=0.3, steps=20)
    if settings.lift_doubtful:
        bias = bias + _lift(softmax(torch.addmm(bias, rows[len(labels) :], weight.T)))
    if settings.mute_absent:
        bias = bias + absence_bias(counts)
    weight, bias = _on_raw_features(scale * weight @ (basis @ white).T, bias, origin, known, num_classes)
    if trust == 1:
        return weight, bias
    probe_weight, probe_bias = fit_probe(source, source_labels, num_classes, settings.max_rows)
    return probe_weight.lerp(weight, trust), probe_bias.lerp(bias, trust)


def _lift(posterior: Tensor) -> Tensor:
    """[C]: -1/2 log of each class's mean probability on its own mass, for the classes that the target has."""
    mass = posterior.sum(0)
    sureness = posterior.square().sum(0) / mass.clamp(min=TINY)
    assigned = posterior.argmax(1).bincount(minlength=len(mass))
    return -0.5 * sureness.clamp(min=0.1).log() * assigned / (assigned + 1)


def _shift_evidence(source: Tensor, labels: Tensor, target: Tensor, assigned: Tensor) -> float:
    """From 0, where sampling noise explains the class-balanced shift between the domains, to 1."""
    membership = one_hot(labels, assigned.shape[1])
    counts, mass, means = membership.sum(0), assigned.sum(0), class_means(source, membership)
    weights = presence(mass)
    shift = weights @ (class_means(target, assigned) - means)
    within = (source.norm(dim=1).square().sum() - counts @ means.square().sum(1)) / max(len(source) - len(means), 1)
    # The floor stands for wrong pseudo-labels, whose effect does not shrink with more rows.
    noise = within * (weights.square() @ (1 / counts + 1 / mass.clamp(min=1)) + 0.002)
    return float((shift.square().sum() / noise.clamp(min=TINY) / 1.5 - 1).clamp(0, 1))


def _unit_scale(centred: Tensor, origin: Tensor) -> float:
    """The factor that makes the rows 1 long on average, or 0 where they are constant up to rounding."""
    length = float(centred.norm(dim=1).mean())
    return 1 / length if length > 1e-5 * float(origin.norm()) else 0.0


def _on_raw_features(
    weight: Tensor, bias: Tensor, origin: Tensor, known: Tensor, num_classes: int
) -> tuple[Tensor, Tensor]:
    """A head for centred rows and the known classes, as one for raw rows and all classes."""
    full_weight, full_bias = torch.zeros(num_classes, len(origin)), torch.full((num_classes,), _NEVER_PREDICTED)
    full_weight[known], full_bias[known] = weight, bias - weight @ origin
    return full_weight, full_bias
