"""Finds the target's rows of no source class: groups that lie far from the class they are given."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import TINY, centred_rows, class_means, correlation, one_hot, ramp, scatter, whitener
from .member import Member
from .sampling import CHUNK_ROWS, sample_with
from .vote import Vote

_REFERENCE_ROWS, _REFERENCE_ROWS_PER_CLASS = 3072, 16
_NEIGHBOURS, _SMOOTHINGS = 8, 3
_SHRINKAGE = 0.7
_TYPICAL_QUANTILE = 0.8
_POOLED_SHARE = 0.6  # Unknown rows may fill a class, so its typical level is partly that of the others.
_NAME_RANGE = 12.0  # The fall in zero-shot logits that alone makes a row unknown.
_BEST_QUANTILE = 0.95
_USUAL_MIXING = 0.3
_CLEARLY_FAR = 0.5
# With few rows that far, most doubtful ones are hard images of known classes. With many, most are unknown.
_FEW_FAR, _MANY_FAR = 0.06, 0.14
_STRICT, _LENIENT = 0.1, 0.68
_LESSON_WEIGHT, _IMAGINED_LESSONS = 0.3, 0.03


def unknown_rows(vote: Vote, directions: Tensor, lessons: Tensor) -> Tensor:
    """[R] booleans. `lessons` [R] is 1 for a row taught to be of a class, -1 for one taught to be of none, else 0.

    A row's fit is about 1 where its neighbourhood lies as near to a source class, and to a class's description, as is
    typical of its class. One with mixed labels was grouped by blur or lighting, and is no sign of unknown classes.
    """
    winners, classes = vote.winners, vote.posterior.shape[1]
    some = sample_with(lessons != 0, max(_REFERENCE_ROWS, _REFERENCE_ROWS_PER_CLASS * classes))
    reference, count = directions[some], min(_NEIGHBOURS + 1, len(some))
    nearest = some[torch.cat([(chunk @ reference.T).topk(count).indices for chunk in directions.split(CHUNK_ROWS)])]

    def smoothed(values: Tensor) -> Tensor:
        for _ in range(_SMOOTHINGS):
            values = values[nearest[:, :_NEIGHBOURS]].mean(1)
        return values

    nearness = smoothed(vote.weighted([_cosines(member) for member in vote.members]).amax(1))
    fit = nearness / _typical(nearness, winners, classes).clamp(min=TINY)
    if readings := [centred_rows(logits - logits.mean(0)) for logits in vote.readings]:
        meaning, reading = max(((correlation(one, winners), one) for one in readings), key=lambda found: found[0])
        match = smoothed(reading.amax(1))
        fit -= meaning * (_typical(match, winners, classes) - match) / _NAME_RANGE
    # Where even a class's best rows lie far, it has shifted as a whole, and its rows are measured against those.
    best = _quantiles(fit, winners, classes, _BEST_QUANTILE)[winners]
    fit += (1 - best) * (best < _LENIENT)
    mixing = (smoothed((winners[nearest[:, 1:]] != winners[:, None]).float().mean(1)) - _USUAL_MIXING).clamp(min=0)
    far_share = float((fit + mixing < _CLEARLY_FAR).float().mean())
    evidence = 1.0 if (lessons < 0).any() else ramp(far_share, _FEW_FAR, _MANY_FAR)
    fit += _LESSON_WEIGHT * smoothed(lessons) / (smoothed(lessons.abs()) + _IMAGINED_LESSONS)
    return torch.where(lessons == 0, fit < _STRICT + evidence * (_LENIENT - _STRICT), lessons < 0)


def _cosines(member: Member) -> Tensor:
    """[R, C]: of the centred target to the source's class means, whitened within the classes."""
    means = class_means(member.source, one_hot(member.labels, member.clusters.shape[1]))
    white = whitener(scatter(member.source - means[member.labels]), _SHRINKAGE)
    return centred_rows(F.normalize(member.target @ white) @ F.normalize(means @ white).T)


def _typical(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """For each row, a high quantile of its class's values."""
    levels = _quantiles(values, labels, classes, _TYPICAL_QUANTILE)
    return levels.lerp(levels.nanmedian(), _POOLED_SHARE)[labels]


def _quantiles(values: Tensor, labels: Tensor, classes: int, level: float) -> Tensor:
    groups = values[labels.argsort()].split(labels.bincount(minlength=classes).tolist())
    return torch.tensor([group.quantile(level) if len(group) else torch.nan for group in groups])
