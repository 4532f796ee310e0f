"""Pseudo-labels for the target, from one encoder or several."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .coverage import ENOUGH_COVERAGE, counted_coverage, coverage
from .geometry import TINY, centred_rows, correlation, one_hot, relative_rarity
from .head import fit_head
from .member import Encoded, Member
from .priors import evening_bias, softmax
from .sampling import CHUNK_ROWS, balanced_rows, sample_rows
from .settings import FairEMSettings

_TRANSFER_POWER = 4
_SCORE_SCALE = 7.0
_NAME_SCALE = 5.0
_CLUSTER_FLOOR = 0.02  # So that a confident mistake can be outvoted.
_CHECKS = 6
_BALANCE = 0.5
_PULL = 0.5
_FINAL_SHARPNESS = 0.5
_CERTAIN = 1e3


class Labelling(NamedTuple):
    """The target's [M, C] `posterior`, and how far it can be trusted."""

    posterior: Tensor
    #: From 0, where the target seems to lack most classes, to 1.
    coverage: float
    #: The encoders' own EM posteriors [M, C], averaged. No head was fitted to them, so they can judge one.
    clusters: Tensor | None = None
    #: Each encoder's share of the vote.
    weights: Sequence[float] = ()
    #: For each encoder, the correlation of its source-only scores with its own clusters.
    transfers: Sequence[float] = ()
    #: The share of a class's rows, on average, that every encoder puts into that class by itself.
    agreement: float = 1.0

    @classmethod
    def given(cls, labels: Tensor, num_classes: int) -> "Labelling":
        """From class ids [M] that were made elsewhere."""
        return cls(one_hot(labels, num_classes), counted_coverage(labels, num_classes))


@torch.no_grad()
def pseudo_label(
    encoders: Sequence[Encoded],
    source_labels: Tensor,
    num_classes: int,
    settings: FairEMSettings,
    taught: Tensor | None = None,
) -> Labelling:
    """`FairEM.label_target` describes the arguments.

    1. Each encoder clusters the target by EM, and gets a weight by how well its source classes foresee its clusters.
    2. A row's logits are the weighted sum of the encoders' regression scores and clusters, and of the classes'
       descriptions as far as those fit.
    3. Several times, each encoder's regression learns from the posterior, and scores every row from the others.

    Beyond `max_rows` rows a domain this uses a sample, and a head on the heaviest encoder labels the other rows. It
    labels all rows where the target seems to lack most classes, since it is then close to the source's own.
    """
    known, labels = source_labels.unique(return_inverse=True)
    rows = len(encoders[0].target)
    sample = sample_rows(rows, settings.max_rows)
    certain = torch.zeros(1, len(known)) if taught is None else _CERTAIN * (taught[sample, None] == known)
    encoders = [one if one.zero_shot is None else one._replace(zero_shot=one.zero_shot[:, known]) for one in encoders]
    found = _label_sample(encoders, labels, sample, certain, settings)
    assert found.clusters is not None
    posterior, clusters = torch.zeros(rows, num_classes), torch.zeros(rows, num_classes)
    posterior[sample[:, None], known], clusters[sample[:, None], known] = found.posterior, found.clusters
    if found.coverage < ENOUGH_COVERAGE and not settings.mute_absent:
        unlabelled = torch.ones(rows, dtype=torch.bool) if taught is None else taught < 0
    else:
        unlabelled = posterior.sum(1) == 0
    if unlabelled.any():
        source, target, *_ = encoders[found.weights.index(max(found.weights))]
        head = fit_head(source, labels, target[sample], found.posterior, found.coverage, settings)
        for rest in unlabelled.nonzero().split(CHUNK_ROWS):
            posterior[rest, known] = clusters[rest, known] = softmax(F.linear(target[rest[:, 0]], *head))
    return found._replace(posterior=posterior, clusters=clusters)


def _label_sample(
    encoders: Sequence[Encoded], labels: Tensor, sample: Tensor, certain: Tensor, settings: FairEMSettings
) -> Labelling:
    """Every class has a source row."""
    kept = balanced_rows(labels, settings.max_rows)
    labels = labels[kept]
    members = [Member(encoded, kept, sample, labels, certain, settings) for encoded in encoders]
    transfers = [member.transfer for member in members]
    weights = (_TRANSFER_POWER * (torch.tensor(transfers) + TINY).log()).softmax(0)

    def weighted(values: Sequence[Tensor]) -> Tensor:
        return torch.tensordot(weights, torch.stack(list(values)), 1)

    evidence = certain + weighted([(member.clusters + _CLUSTER_FLOOR).log() for member in members])

    # Favouring rare classes would give rows to those that the user has asked to mute.
    pull, balance = (-_PULL, 0.0) if settings.mute_absent else (_PULL, _BALANCE)

    def vote(sharpness: float = 1.0) -> Tensor:
        logits = sharpness * (_SCORE_SCALE * _unit_peaks(weighted([member.scores for member in members])) + evidence)
        return softmax(logits + evening_bias(logits, pull) if settings.adapt_shares else logits)

    readings = [encoded.zero_shot[sample] for encoded in encoders if encoded.zero_shot is not None]
    evidence += settings.zero_shot_weight * _NAME_SCALE * _best_reading(readings, vote().argmax(1))
    for _ in range(_CHECKS):
        posterior = vote()
        answers = centred_rows(posterior * relative_rarity(posterior) ** balance)
        for member in members:
            member.judge(answers)
    posterior = vote(_FINAL_SHARPNESS)

    winners = posterior.argmax(1)
    covered = coverage(members, weights, labels, winners)
    unanimous = torch.stack([member.clusters.argmax(1) == winners for member in members]).all(0)
    agreement = (winners.bincount(unanimous.float()) / winners.bincount()).nanmean()
    clusters = weighted([member.clusters for member in members])
    return Labelling(posterior, covered, clusters, weights.tolist(), transfers, float(agreement))


def _unit_peaks(scores: Tensor) -> Tensor:
    """Centred scores whose highest in a row is 1 on average."""
    scores = centred_rows(scores)
    return scores / scores.amax(1).mean().clamp(min=TINY)


def _best_reading(readings: Sequence[Tensor], labels: Tensor) -> Tensor:
    """The zero-shot scores that fit the labels best, times the square of that fit.

    Each class's scores are standardised, so that an odd name can neither empty its class nor flood it.
    """
    best = 0.0, torch.zeros(())
    for logits in map(centred_rows, readings):
        scores = _unit_peaks(F.normalize(logits - logits.mean(0), dim=0))
        best = max(best, (correlation(scores, labels), scores), key=lambda found: found[0])
    return best[0] ** 2 * best[1]
