"""Affine heads on a backbone's raw features."""

import torch
from torch import Tensor

from .both_domains import Affine, regress_on_both, widened
from .earlier import Earlier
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
from .labelling import Labelling
from .priors import absence_bias
from .regression import regress
from .sampling import balanced_rows
from .settings import FairEMSettings
from .sources import TAUGHT, SourceRows, balanced_in_domains, shifts_to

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
    return widened((weight * scale, bias - (weight * scale) @ origin), known, num_classes)


def centred(probe: Affine, source: Tensor, target: Tensor) -> Affine:
    """The probe for target rows that are first moved to the source's mean."""
    return probe[0], probe[1] + probe[0] @ (source.mean(0) - target.mean(0))


@torch.no_grad()
def fit_head(
    features: Tensor,
    source: SourceRows,
    target: Tensor,
    labelling: Labelling,
    settings: FairEMSettings,
    earlier: Earlier | None = None,
) -> Affine:
    """Fit the [C, D] weight and [C] bias to export. A class without labelled rows is never predicted.

    1. Move the sources' `features` onto the best one's, and leave out the target's rows that have no class. Keep at
       most `max_rows` rows a domain, taken from the classes in turn.
    2. Fit a regression to both domains: see `regress_on_both`.
    3. Blend it with `fit_probe`'s, which takes over where the shift between the domains is no more than sampling
       noise (`shift_test`), and where the target lacks most classes: what it taught would harm them all. A model's
       `earlier` head stands in for that probe.
    4. With `mute_absent`, keep the regression even then, and lower the bias of the classes that the target lacks.
    """
    num_classes, pseudo_labels = labelling.posterior.shape[1], labelling.posterior.argmax(1)
    source_rows, source_labels = _labelled_rows(features, source, target, labelling, settings.max_rows)
    known, labels = source_labels.unique(return_inverse=True)
    sample = (~labelling.left_out | labelling.left_out.all()).nonzero()[:, 0]
    counts = pseudo_labels[sample].bincount(minlength=num_classes)[known].float()
    sample = sample[balanced_rows(pseudo_labels[sample], settings.max_rows)]
    target_rows, posterior = target[sample], labelling.posterior[sample][:, known]
    trust = _shift_evidence(source_rows, labels, target_rows, posterior.argmax(1)) if settings.shift_test else 1.0
    if earlier and (source.domains >= 0).any():
        trust = earlier.trust_by_summary(source_rows, source_labels, trust)
    elif earlier:
        trust = earlier.trust_by_guesses(target_rows, pseudo_labels[sample])
    trust *= 1.0 if settings.mute_absent else labelling.coverage

    # An earlier head knows nothing of what was taught since, or of a new class.
    if earlier and ((source.domains == TAUGHT).any() or not earlier.head[0][known].any(1).all()):
        earlier, trust = None, labelling.coverage
    head = earlier.head if earlier else None
    if head is None and trust < 1:
        head = fit_probe(source_rows, source_labels, num_classes, settings.max_rows)
    if trust > 0:
        origin = target_rows.mean(0)
        directions = max(_HEAD_DIRECTIONS * settings.dimensions, settings.directions(len(known)))
        basis = principal_directions(source_rows, labels, target_rows, directions)
        source_rows, target_rows = source_rows.sub_(origin) @ basis, target_rows.sub_(origin) @ basis
        weight, bias = regress_on_both(source_rows, labels, target_rows, posterior, origin, settings)
        weight = weight @ basis.T
        adapted = widened((weight, bias - weight @ origin), known, num_classes)
        head = adapted if head is None else (head[0].lerp(adapted[0], trust), head[1].lerp(adapted[1], trust))
    assert head
    if settings.mute_absent:
        head[1][known] += absence_bias(counts)
    return head


def _labelled_rows(
    features: Tensor, source: SourceRows, target: Tensor, labelling: Labelling, limit: int
) -> tuple[Tensor, Tensor]:
    """A copy of the features to learn from, and their class ids."""
    kept, stand_ins = labelling.rows_to_learn(source.labels, source.domains)
    shifts = shifts_to(int(torch.tensor(labelling.source_weights).argmax()), features, source)
    source = source.where(kept[balanced_in_domains(source.labels[kept], source.domains[kept], limit)])
    rows = torch.cat([features[source.rows], target[stand_ins]]) if len(stand_ins) else features[source.rows]
    if shifts.any():
        rows[: len(source.rows)] += shifts[source.domains]
    return rows, torch.cat([source.labels, labelling.posterior[stand_ins].argmax(1)])


def _shift_evidence(source: Tensor, labels: Tensor, target: Tensor, pseudo_labels: Tensor) -> float:
    """From 0, where sampling noise explains the class-balanced shift between the domains, to 1."""
    classes = int(labels.max()) + 1
    membership, assigned = one_hot(labels, classes), one_hot(pseudo_labels, classes)
    counts, mass, means = membership.sum(0), assigned.sum(0), class_means(source, membership)
    weights = presence(mass)
    shift = weights @ (class_means(target, assigned) - means)
    within_sum = len(source) * source.var(0, correction=0).sum() - counts @ (means - source.mean(0)).square().sum(1)
    within_variance = within_sum / max(len(source) - classes, 1)
    sampling_error = weights.square() @ (1 / counts + 1 / mass.clamp(min=1))
    noise = within_variance * (sampling_error + _WRONG_LABEL_NOISE)
    return ramp(float(shift.square().sum() / noise.clamp(min=TINY)), _NO_SHIFT, _CLEAR_SHIFT)
