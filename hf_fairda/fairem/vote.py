"""The members' joint labels for a sample of the target."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .coverage import coverage
from .geometry import TINY, centred_rows, correlation, relative_rarity
from .member import Encoded, Member
from .priors import evening_bias, softmax
from .settings import FairEMSettings
from .sources import SourceRows, leading_domains

_TRANSFER_POWER = 4
_SOURCE_POWER = 12  # Sources differ less in transfer than encoders do, and a poor one does more harm.
_SCORE_SCALE = 7.0
_NAME_SCALE = 5.0
_CLUSTER_FLOOR = 0.02  # So that a confident mistake can be outvoted.
_CHECKS = 6
_BALANCE = 0.5
_PULL = 0.5
_FINAL_SHARPNESS = 0.5
_CERTAIN = 1e3


class Vote:
    """There is a member for each encoder and source. Every class has a source row.

    1. Each member clusters the target by EM, and gets a weight by how well its source classes foresee its clusters.
    2. A row's logits are the weighted sum of the members' regression scores and clusters, and of the classes'
       descriptions as far as those fit.
    3. Several times, each member's regression learns from the posterior, and scores every row from the others.

    `taught` [R, C] marks the known class of some of the sample's rows.
    """

    def __init__(
        self, encoders: Sequence[Encoded], source: SourceRows, sample: Tensor, taught: Tensor, settings: FairEMSettings
    ) -> None:
        certain, leaders = _CERTAIN * taught, leading_domains(source.domains)
        self.members = [Member(one, source, lead, sample, certain, settings) for one in encoders for lead in leaders]
        transfers = torch.tensor([member.transfer for member in self.members]).view(len(encoders), -1)
        self.transfers: list[float] = transfers.amax(1).tolist()
        by_encoder = (_TRANSFER_POWER * (transfers.amax(1) + TINY).log()).softmax(0)
        #: [encoders, sources]
        self.weights = by_encoder[:, None] * (_SOURCE_POWER * (transfers + TINY).log()).softmax(1)
        #: [R]: each row's class by the sources alone, with no cluster, pseudo-label or description.
        self.unaided = self.weighted([member.scores for member in self.members]).argmax(1)
        self.readings = [one.zero_shot[sample] for one in encoders if one.zero_shot is not None]
        evidence = self.weighted([(member.clusters + _CLUSTER_FLOOR).log() for member in self.members])

        # Favouring rare classes would give rows to those that the user has asked to mute.
        pull, balance = (-_PULL, 0.0) if settings.mute_absent else (_PULL, _BALANCE)

        def logits(sharpness: float = 1.0) -> Tensor:
            scores = _unit_peaks(self.weighted([member.scores for member in self.members]))
            found = sharpness * (_SCORE_SCALE * scores + evidence)
            return found + evening_bias(found + certain, pull) if settings.adapt_shares else found

        first = (logits() + certain).argmax(1)
        evidence += settings.zero_shot_weight * _NAME_SCALE * _best_reading(self.readings, first)
        for _ in range(_CHECKS):
            posterior = softmax(logits() + certain)
            answers = centred_rows(posterior * relative_rarity(posterior) ** balance)
            for member in self.members:
                member.judge(answers)
        #: [R, C], for each row as if it had not been taught.
        self.logits = logits(_FINAL_SHARPNESS) / _FINAL_SHARPNESS
        self.posterior = softmax(_FINAL_SHARPNESS * self.logits + certain)
        self.winners = self.posterior.argmax(1)
        self.coverage = coverage(self.members, self.weights.flatten(), self.winners, taught.any(0))

    def weighted(self, values: Sequence[Tensor]) -> Tensor:
        """The mean of one value for each member."""
        return torch.tensordot(self.weights.flatten(), torch.stack(list(values)), 1)

    def leading_members(self) -> list[Member]:
        """Each encoder's member for its best source."""
        sources = self.weights.shape[1]
        return [self.members[at * sources + best] for at, best in enumerate(self.weights.argmax(1).tolist())]

    def agreement(self) -> float:
        """The share of a class's rows, on average, that every encoder puts into that class by itself."""
        agreeing = [member.clusters.argmax(1) == self.winners for member in self.leading_members()]
        return float((self.winners.bincount(torch.stack(agreeing).all(0).float()) / self.winners.bincount()).nanmean())

    def directions(self) -> Tensor:
        """[R, D]: the products of these rows are the encoders' weighted cosines."""
        members = self.leading_members()
        widths = torch.tensor([one.target.shape[1] for one in members])
        return torch.cat([one.target for one in members], 1).mul_(self.weights.sum(1).sqrt().repeat_interleave(widths))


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
