"""Which of the target's images are most worth a person's time."""

import numpy as np
import torch
from scipy.stats import hypergeom
from torch import Tensor

from hf_fairda.fairem import Labelling, sample_rows

_ROWS_PER_CLASS, _LEAST_ROWS, _MOST_ROWS = 3, 30, 300
_CANDIDATES = 3072
_UNKNOWN_DOUBT = 0.15
_LEAST_DOUBT = 1e-6
_BY_CHANCE = 1e-6
_MOSTLY = 1 / 3


def usual_review_size(num_classes: int) -> int:
    return min(max(_ROWS_PER_CLASS * num_classes, _LEAST_ROWS), _MOST_ROWS)


def rows_to_review(labelling: Labelling, count: int) -> list[int]:
    """Target rows, the most useful first: each in turn is like as much doubt as possible that no other covers.

    That is greedy facility location. It starts from the taught rows, and so prefers typical rows at first.
    """
    assert labelling.witness
    rows, _, _, taught, directions = labelling.witness
    doubt = (1 - labelling.posterior[rows].amax(1)).where(~labelling.unknown[rows], _UNKNOWN_DOUBT) + _LEAST_DOUBT
    untaught = (taught < 0).nonzero()[:, 0]
    some = untaught[sample_rows(len(untaught), max(_CANDIDATES, count))]
    lessons = (taught >= 0).nonzero()[:, 0]
    lessons = lessons[sample_rows(len(lessons), _CANDIDATES)]
    likeness, doubt = (directions[some] @ directions[some].T).relu_().square_(), doubt[some]
    covered = torch.cat([directions[lessons] @ directions[some].T, torch.zeros(1, len(some))]).amax(0).square()

    def gain_from(others: Tensor) -> Tensor:
        return doubt[others] @ (likeness[others] - covered[others, None]).relu_()

    gains, chosen = gain_from(torch.arange(len(some))), []
    for _ in range(min(count, len(some))):
        chosen.append(best := int(gains.argmax()))
        nearer = (likeness[best] > covered).nonzero()[:, 0]
        gains -= gain_from(nearer)
        covered[nearer] = likeness[best, nearer]
        gains += gain_from(nearer)
        gains[best] = -torch.inf
    return rows[some[chosen]].tolist()


def picked_for_review(labelled: list[str], review: set[str], target: set[str]) -> np.ndarray:
    """Which `labelled` images, by their digests, were chosen from a review: more are in ours than chance explains."""
    in_target, in_review = set(labelled) & target, set(labelled) & review
    if hypergeom.sf(len(in_review) - 1, len(target), len(review), len(in_target)) > _BY_CHANCE or not in_review:
        return np.zeros(len(labelled), bool)
    # Another run's review overlaps ours only in part.
    picked = in_target if len(in_review) >= _MOSTLY * len(in_target) else in_review
    return np.array([digest in picked for digest in labelled])
