"""Estimates any classifier's accuracy on the target, from evidence that it did not produce."""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit, logit
from torch import Tensor
from torch.nn import functional as F

from hf_fairda.fairem import ENOUGH_COVERAGE, Labelling, sample_rows, sharpness_for

_SHARPNESSES = np.logspace(-2, 2, 49)
_CURVE_ROWS = 2048
_DEVIATIONS = np.linspace(-12, 12, 481)
_DEGREES_OF_FREEDOM = 4
_DOWNSIDE = 1.25  # Encoders can be wrong together, but are seldom right against their own evidence.
_BLIND_SPREAD = 1.0
_TAIL = 0.05
_MARGIN, _DISSENT_MARGIN = 0.01, 0.2
_LEAK = 0.09
_ALMOST_NONE = 1e-3
_IMAGINED_ROWS = 20
_ABOVE_CHANCE, _SUREST = 0.02, 0.995


class Basis(float, Enum):
    """Who gave the evidence. The value is how far its estimates stray, in log-odds."""

    ENCODERS = 0.27
    BACKBONE = 0.42
    FINE_TUNED = 0.7
    HEAD_ALONE = 0.9


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class ClassRisks(NamedTuple):
    """For each class: its estimated error rate, the class that takes most of those images, and its share."""

    risk: np.ndarray
    confused_with: np.ndarray
    shares: np.ndarray


class Judge:
    """The vote is about as accurate as it often agrees with regressions that saw only the source.

    Its logits, softened to that accuracy, stand in for the truth. Taught rows correct that level by how often the vote
    had them right without their own labels, against how sure it was: so it does not matter that they were hard ones.
    """

    def __init__(self, labelling: Labelling, basis: Basis, frozen: bool = True) -> None:
        assert labelling.witness
        self.frozen = frozen
        self.labelling, self.witness, self.basis = labelling, labelling.witness, basis
        rows, logits, confirmed, taught, _ = self.witness
        judged = ~labelling.left_out[rows] | labelling.left_out[rows].all()
        self._rows, self._logits, self._taught = rows[judged], logits[judged], taught[judged]

        level = (float(confirmed[judged].sum()) + 0.5) / (len(self._rows) + 1)
        spread = max(basis.value, _BLIND_SPREAD * self.is_blind)
        spread = math.sqrt(spread**2 + 1 / (len(self._rows) * level * (1 - level) + 1))
        levels = expit(logit(level) + spread * np.where(_DEVIATIONS < 0, _DOWNSIDE, 1) * _DEVIATIONS)
        some = self._logits[sample_rows(len(self._rows), _CURVE_ROWS)]
        sureness = [float((factor * some).softmax(1).amax(1).mean()) for factor in _SHARPNESSES]
        sharpnesses = np.exp(np.interp(levels, sureness, np.log(_SHARPNESSES)))

        belief = -(_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(_DEVIATIONS**2 / _DEGREES_OF_FREEDOM)  # Student's t.
        lessons = (taught >= 0).nonzero()[:, 0]
        lessons = lessons[sample_rows(len(lessons), _CURVE_ROWS)]
        fits = [_log_likelihood(factor * logits[lessons], taught[lessons]) for factor in _SHARPNESSES]
        belief += np.interp(np.log(sharpnesses), np.log(_SHARPNESSES), fits)
        below = np.exp(belief - belief.max()).cumsum()
        self._sharpnesses = sharpnesses[np.searchsorted(below, below[-1] * np.array([0.5, _TAIL, 1 - _TAIL]))]

    @property
    def is_blind(self) -> bool:
        """Whether the target has too few images or classes to form the clusters that the evidence rests on."""
        return self.labelling.coverage < ENOUGH_COVERAGE

    def accuracy(self, target_logits: Tensor) -> Interval:
        """On images like the target's that have a class. The interval is meant to hold 90% of the time."""
        predictions = self._predictions(target_logits)
        chances = torch.stack([self._truth(t).gather(1, predictions[:, None])[:, 0] for t in self._sharpnesses])
        (value, *ends), taught = chances.mean(1).tolist(), self._taught >= 0
        margin = _MARGIN + _DISSENT_MARGIN * float((predictions != self._logits.argmax(1)).float().mean())
        # New images are a little harder than the taught ones were for the vote, which gains from their neighbours'
        # labels. The target's own are easier now, since the model has the hard ones right.
        low = min(value, *ends) - margin - _LEAK * float(taught.float().mean().sqrt())
        high = float(chances.where(~taught, 1).mean(1).max()) + margin
        return Interval(value, max(0.0, low), min(1.0, high))

    def _predictions(self, target_logits: Tensor) -> Tensor:
        """A model has learnt the taught rows by heart, so there the vote answers for it."""
        return target_logits[self._rows].argmax(1).where(self._taught < 0, self._logits.argmax(1))

    def _truth(self, sharpness: float) -> Tensor:
        """[R, C]: the taught labels, and the vote for the other rows."""
        given = F.one_hot(self._taught.clamp(min=0), self._logits.shape[1])
        return (sharpness * self._logits).softmax(1).where(self._taught[:, None] < 0, given)

    def risks(self, target_logits: Tensor, accuracy: float) -> ClassRisks:
        """A class's risk is the share of the vote's mass for it on rows predicted as another class.

        All risks then move by the same log-odds, to agree with `accuracy`. A softer vote would flood small classes.
        """
        classes, predictions = target_logits.shape[1], self._predictions(target_logits)
        confusion = torch.zeros(classes, classes).index_add_(0, predictions, self._truth(1)).T.double().numpy()
        mass, error = confusion.sum(1), 1 - accuracy
        odds = logit(_inside(1 - confusion.diagonal() / mass.clip(min=1e-30)))
        shift = brentq(lambda by: mass @ expit(odds + by) / mass.sum() - _inside(error), -20, 20)
        np.fill_diagonal(confusion, -1)
        # Soft mass overstates rare classes, so the shares count each row once, for its most likely class.
        counts = self.labelling.posterior.argmax(1)[~self.labelling.left_out].bincount(minlength=classes).numpy()
        return ClassRisks(expit(odds + shift), confusion.argmax(1), counts / len(target_logits))

    def calibration(self, target_logits: Tensor) -> float:
        """The factor on the logits that makes the mean confidence the estimated accuracy; near 1 for a tiny target."""
        wanted = np.clip(self.accuracy(target_logits).value, 1 / target_logits.shape[1] + _ABOVE_CHANCE, _SUREST)
        trust = len(self._rows) / (len(self._rows) + _IMAGINED_ROWS)
        return sharpness_for(target_logits[self._rows], wanted) ** trust


def _log_likelihood(logits: Tensor, labels: Tensor) -> float:
    """Of which rows the most likely class is right for."""
    sureness, predictions = logits.softmax(1).max(1)
    return float(np.log(_inside(sureness.where(predictions == labels, 1 - sureness).numpy())).sum())


def _inside(shares: np.ndarray | float) -> np.ndarray:
    return np.clip(shares, _ALMOST_NONE, 1 - _ALMOST_NONE)
