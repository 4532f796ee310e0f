"""Pseudo-labels for the target, from one encoder or several."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from .coverage import ENOUGH_COVERAGE
from .head import fit_head
from .labelling import Labelling, Witness
from .member import Encoded, sampled
from .priors import softmax
from .sampling import CHUNK_ROWS, sample_with
from .settings import FairEMSettings
from .sources import TAUGHT, SourceRows, balanced_in_domains
from .unknown import unknown_rows
from .vote import Vote

_NO_CHANCE = -1e3
# A row that seems unknown is so this often, and its logit for that stands this far above its best known class's.
_UNKNOWN_CONFIRMED, _UNKNOWN_MARGIN = 0.8, 3.0


def voting_rows(taught: Tensor, settings: FairEMSettings) -> Tensor:
    """The target's rows that the encoders label together, ascending. A head then labels any others."""
    return sample_with(taught >= 0, settings.max_rows)


@torch.no_grad()
def pseudo_label(
    encoders: Sequence[Encoded],
    source_labels: Tensor,
    num_classes: int,
    settings: FairEMSettings,
    taught: Tensor | None = None,
    domains: Tensor | None = None,
    unknown_class: int | None = None,
) -> Labelling:
    """`FairEM.label_target` describes the arguments.

    A first `Vote` shows which rows are of no class, and which clusters have the wrong name by the taught rows. Where
    there are unknown or taught rows, a second one leaves out the former and holds the latter to their classes.
    Beyond `max_rows` rows a domain, both use a sample.
    """
    taught = torch.full((len(encoders[0].target),), -1) if taught is None else taught
    rows = len(taught)
    source = SourceRows.every(source_labels, domains)
    if unknown_class is not None:  # Its rows have nothing in common, unless a source has such a class.
        source = source.where((source.domains >= 0) | (source.labels != unknown_class))
    source = source.where(balanced_in_domains(source.labels, source.domains, settings.max_rows))
    known, labels = source.labels.unique(return_inverse=True)
    source = source._replace(labels=labels)
    sample = voting_rows(taught, settings)
    voters = [one.of_sample(sample, known) for one in encoders]
    lessons = taught[sample, None] == known

    vote = Vote(voters, source, torch.arange(len(sample)), torch.zeros_like(lessons), settings)
    directions, names = vote.directions(), _true_names(vote.logits, lessons)
    signs = (taught[sample] >= 0) * (2.0 * lessons.any(1) - 1)
    unknown = unknown_rows(vote, directions, signs) if vote.coverage >= ENOUGH_COVERAGE else signs < 0
    posterior, logits, unaided = vote.posterior, vote.logits, vote.unaided
    if (lessons.any() or unknown.any()) and not unknown.all():
        del vote
        renamed = source._replace(labels=torch.where(source.domains == TAUGHT, labels, names[labels]))
        vote = Vote(voters, renamed, (~unknown).nonzero()[:, 0], lessons[~unknown], settings)
        posterior[~unknown], logits[~unknown], unaided[~unknown] = vote.posterior, vote.logits, vote.unaided

    def widened(values: Tensor, fill: float) -> Tensor:
        return torch.full((len(values), num_classes), fill).index_copy_(1, known, values)

    confirmed = torch.where(unknown, _UNKNOWN_CONFIRMED, (unaided == logits.argmax(1)).float())
    found = Labelling(
        posterior=torch.zeros(rows, num_classes).index_copy_(0, sample, widened(posterior, 0.0)),
        coverage=vote.coverage,
        unknown=torch.zeros(rows, dtype=torch.bool).index_copy_(0, sample, unknown),
        overruled=torch.isin(torch.arange(num_classes), known[names != torch.arange(len(names))]),
        unknown_class=unknown_class,
        witness=Witness(sample, widened(logits, _NO_CHANCE), confirmed, taught[sample], directions),
        weights=vote.weights.sum(1).tolist(),
        source_weights=vote.weights.sum(0).tolist(),
        transfers=vote.transfers,
        agreement=vote.agreement(),
    )
    del vote, voters, posterior, logits
    ranked = (encoders[at] for at in torch.tensor(found.weights).argsort(descending=True, stable=True))
    best = next(one for one in ranked if one.whole_target or len(one.target) == rows)
    _label_by_head(found, best, source._replace(labels=known[labels]), taught, settings)
    if unknown_class is not None and found.witness:
        found.posterior[found.unknown] = F.one_hot(torch.tensor(unknown_class), num_classes).float()
        strangers = unknown.nonzero()[:, 0]
        found.witness.logits[strangers, unknown_class] = found.witness.logits[strangers].amax(1) + _UNKNOWN_MARGIN
    return found


def _true_names(logits: Tensor, lessons: Tensor) -> Tensor:
    """[C]: the class that each cluster really holds. A name changes only on clear evidence, and to a taught class.

    Taught rows are picked for being hard, so one that confirms its cluster counts twice.
    """
    rows = lessons.any(1)
    counts = softmax(logits[rows]).T @ lessons[rows].float()
    allowed = lessons.any(0) | torch.eye(len(counts), dtype=torch.bool)
    gains = (counts + torch.diag(counts.diagonal() + 1)).where(allowed, -torch.inf)
    return torch.from_numpy(linear_sum_assignment(gains.numpy(), maximize=True)[1])


def _label_by_head(
    found: Labelling, encoded: Encoded, source: SourceRows, taught: Tensor, settings: FairEMSettings
) -> None:
    """Fill in the rows beyond the sample.

    Where the target seems to lack most classes the head is close to the source's own, and then labels all rows.
    """
    assert found.witness
    posterior, witness, classes = found.posterior, found.witness, len(found.overruled)
    beyond = posterior.sum(1) == 0
    distrusted = found.coverage < ENOUGH_COVERAGE and not settings.mute_absent
    if not (unlabelled := beyond | (distrusted & (taught < 0))).any():
        return
    # One more class for the unknown rows tells them among the rest too.
    sample, unknown = witness.rows, found.unknown[witness.rows]
    answers = torch.cat([posterior[sample] * ~unknown[:, None], unknown[:, None]], 1)
    overruled = F.pad(found.overruled, (0, 1))
    opened = found._replace(posterior=answers, unknown=unknown, overruled=overruled, unknown_class=classes)
    voters = sampled(encoded.target, sample)
    head = fit_head(encoded.source, source, voters, opened, settings)
    target = encoded.whole_target() if encoded.whole_target else encoded.target  # Not sooner: the fit needs the room.
    has_rows = torch.isin(torch.arange(classes), source.labels)
    for rest in unlabelled.nonzero()[:, 0].split(CHUNK_ROWS):
        logits = F.linear(target[rest], *head)
        posterior[rest], found.unknown[rest] = softmax(logits[:, :-1]) * has_rows, logits.argmax(1) == classes
    if distrusted:
        # The clusters mean little here. Rows are confirmed by half, and fully where the vote agrees with the head.
        logits = F.linear(voters, *head)[:, :-1]
        witness.confirmed.mul_(logits.argmax(1) == witness.logits.argmax(1)).add_(1).div_(2)
        witness.logits.copy_(logits)
