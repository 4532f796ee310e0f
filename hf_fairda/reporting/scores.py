"""The scores in `results.json`, from predicted and true class ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hf_fairda.errors import FairDAError
from hf_fairda.metrics.worst_n.worst_n import count_by_class, paired_ids, resolve_n, scores_from_counts
from hf_fairda.reporting.intervals import score_intervals

TOP_CONFUSIONS = 30


def headline_scores(
    predictions: ArrayLike, references: ArrayLike, worst_n: Sequence[int] | None = None
) -> dict[str, float]:
    """`accuracy`, `mean_class_accuracy` and each `worst_<n>`. Rows whose reference is -1 have no label: left out."""
    _, correct, totals = count_by_class(*_labelled_rows(predictions, references))
    return _headline(correct, totals, worst_n)


def score_predictions(
    predictions: ArrayLike, references: ArrayLike, class_names: Sequence[str], worst_n: Sequence[int] | None = None
) -> dict[str, Any]:
    """The headline scores with their intervals, each present class's accuracy and the commonest confusions."""
    predictions, references = _labelled_rows(predictions, references)
    classes, correct, totals = count_by_class(predictions, references)
    return {
        **_headline(correct, totals, worst_n),
        "num_scored": len(references),
        "per_class": {
            class_names[class_id]: {"accuracy": right / total, "images": total}
            for class_id, right, total in zip(classes.tolist(), correct.tolist(), totals.tolist(), strict=True)
        },
        "intervals": score_intervals(correct, totals, worst_n or None),
        "confusions": [
            {"label": class_names[label], "prediction": class_names[prediction], "images": images}
            for label, prediction, images in _top_confusions(predictions, references)
        ],
    }


def _top_confusions(predictions: np.ndarray, references: np.ndarray) -> list[tuple[int, int, int]]:
    """The commonest mistakes, and each class's commonest one, as (label, prediction, images) in falling order."""
    confused = (predictions != references) & (predictions >= 0)  # A negative prediction is wrong but names no class.
    width = int(predictions.max(initial=0)) + 1
    pairs, counts = np.unique(references[confused] * width + predictions[confused], return_counts=True)
    ranked = np.argsort(-counts, kind="stable")
    _, first_of_each_label = np.unique(pairs[ranked] // width, return_index=True)
    commonest = ranked[np.union1d(np.arange(len(ranked))[:TOP_CONFUSIONS], first_of_each_label)]
    return [(*divmod(int(pairs[index]), width), int(counts[index])) for index in commonest]


def check_worst_n(worst_n: Sequence[int] | None, num_classes: int) -> list[int]:
    """The values of n that will be reported for this many classes, or an error that names the option."""
    try:
        return resolve_n(worst_n or None, num_classes)
    except ValueError as error:
        raise FairDAError(f"--worst_n: {error}") from error


def _headline(correct: np.ndarray, totals: np.ndarray, worst_n: Sequence[int] | None) -> dict[str, float]:
    scores = scores_from_counts(correct, totals, check_worst_n(worst_n, len(totals)))
    return {name: float(scores[name]) for name in ("accuracy", "mean_class_accuracy", *scores)}


def _labelled_rows(predictions: ArrayLike, references: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    predicted, true = paired_ids(predictions, references)
    labelled = true >= 0
    if not labelled.any():
        raise FairDAError("There is nothing to score: no image has a label.")
    return predicted[labelled], true[labelled]
