"""Seeded 95% intervals. They resample counts by class, so their cost does not grow with the images."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import beta

from hf_fairda.metrics.worst_n.worst_n import resolve_n, scores_from_counts

_TAIL = 0.025
_DRAWS = 2000
_DRAWS_PER_TRIAL = 600
_BISECTIONS = 8


def score_intervals(correct: np.ndarray, totals: np.ndarray, worst_n: Sequence[int] | None) -> dict[str, list[float]]:
    """`[low, high]` for every score, from each class's number of right predictions and of images."""
    # Worst first, with ties in a fixed order, so that the draws do not depend on how the classes are numbered.
    order = np.lexsort((totals, correct / totals))
    correct, totals = correct[order], totals[order]

    # Half a right and half a wrong image are added (Jeffreys), so that 7 out of 7 is not a certainty.
    accuracies = np.random.default_rng(0).beta(correct + 0.5, totals - correct + 0.5, (_DRAWS, len(totals)))
    drawn = scores_from_counts(accuracies * totals, totals, worst_n)
    intervals = {}
    for name, score in scores_from_counts(correct, totals, worst_n).items():
        # Resampling drags a minimum down once more, so the draws give only the spread and the score is the centre.
        low, middle, high = np.quantile(drawn[name], [_TAIL, 0.5, 1 - _TAIL])
        intervals[name] = [max(0.0, float(score + low - middle)), min(1.0, float(score + high - middle))]

    # In a random sample the classes' shares are chance too, and a class of one or two images shows no spread.
    intervals["accuracy"] = _exact_interval(correct.sum() / totals.sum(), totals.sum())
    ends = intervals["mean_class_accuracy"] + _exact_interval(
        np.mean(correct / totals), len(totals) ** 2 / sum(1 / totals)
    )
    intervals["mean_class_accuracy"] = [min(ends), max(ends)]

    plausible_lows = np.quantile(accuracies, 0.05, axis=0)
    for n in resolve_n(worst_n, len(totals)):
        bounds = intervals[f"worst_{n}"]
        bounds[1] = max(bounds[1], _highest_plausible_worst(correct, totals, plausible_lows, n))
    return intervals


def _exact_interval(share: float, images: float) -> list[float]:
    """Clopper and Pearson's, for that share of so many equally weighted images."""
    right, wrong = share * images, (1 - share) * images
    low = beta.ppf(_TAIL, right, wrong + 1) if right else 0
    return [float(low), float(beta.ppf(1 - _TAIL, right + 1, wrong) if wrong else 1)]


def _highest_plausible_worst(correct: np.ndarray, totals: np.ndarray, plausible_lows: np.ndarray, n: int) -> float:
    """The classes that scored worst were partly unlucky, so their true accuracy is likely higher.

    This lifts them for as long as a bootstrap of the lifted classes still scores as low as we did in 2.5% of its
    draws. The other classes stand as low as their own counts allow, since any of them could have been the unlucky one.
    """
    rng = np.random.default_rng(0)
    name, worst = f"worst_{n}", (correct / totals)[:n]
    kept, refused = 0.0, 1.0
    for _ in range(_BISECTIONS):
        lift = (kept + refused) / 2
        lifted = worst + lift * (1 - worst)
        accuracies = np.concatenate([lifted, np.maximum(plausible_lows[n:], lifted.mean())])
        drawn = scores_from_counts(rng.binomial(totals, accuracies, (_DRAWS_PER_TRIAL, len(totals))), totals, n)[name]
        if np.mean(drawn <= worst.mean() + 1e-12) >= _TAIL:
            kept = lift
        else:
            refused = lift
    return float(np.mean(worst + refused * (1 - worst)))
