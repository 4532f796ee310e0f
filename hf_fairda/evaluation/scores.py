"""The scores in `results.json`, from predicted and true class ids."""

from collections.abc import Sequence
from statistics import harmonic_mean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hf_fairda.data.labels import UNLABELLED, unknown_id
from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.intervals import score_intervals
from hf_fairda.evaluation.results import Scores
from hf_fairda.metrics.worst_n.worst_n import count_by_class, paired_ids, resolve_n, scores_from_counts

TOP_CONFUSIONS = 30


def class_scores(
    predictions: ArrayLike, references: ArrayLike, class_names: Sequence[str], worst_n: Sequence[int] | None = None
) -> Scores:
    """The headline scores and each present class's accuracy. Rows whose reference is -1 have no label: left out."""
    predictions, references = _labelled_rows(predictions, references)
    classes, correct, totals = count_by_class(predictions, references)
    headline = scores_from_counts(correct, totals, check_worst_n(worst_n, references))
    scores: Any = {name: float(headline[name]) for name in ("accuracy", "mean_class_accuracy", *headline)}
    if (is_unknown := classes == unknown_id(class_names)).any() and len(classes) > 1:
        recalls = correct / totals
        scores["h_score"] = float(harmonic_mean([float(recalls[part].mean()) for part in (~is_unknown, is_unknown)]))
    return scores | {
        "num_scored": len(references),
        "per_class": {
            class_names[class_id]: {"accuracy": right / total, "images": total}
            for class_id, right, total in zip(classes.tolist(), correct.tolist(), totals.tolist(), strict=True)
        },
    }


def score_predictions(
    predictions: ArrayLike, references: ArrayLike, class_names: Sequence[str], worst_n: Sequence[int] | None = None
) -> Scores:
    """`class_scores`, with their intervals and the commonest confusions."""
    predictions, references = _labelled_rows(predictions, references)
    return {
        **class_scores(predictions, references, class_names, worst_n),
        "intervals": score_intervals(*count_by_class(predictions, references)[1:], worst_n or None),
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


def without_rows(labels: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """The labels with -1 on the rows that must not be scored, or `None` where that leaves none."""
    labels = labels.copy()
    labels[rows] = UNLABELLED
    return labels if (labels >= 0).any() else None


def check_worst_n(worst_n: Sequence[int] | None, labels: np.ndarray | None) -> list[int]:
    """The values of n that will be reported for these labels, or an error that names the option."""
    try:
        return [] if labels is None else resolve_n(worst_n or None, len(np.unique(labels[labels >= 0])))
    except ValueError as error:
        raise FairDAError(f"--worst_n: {error}") from error


def _labelled_rows(predictions: ArrayLike, references: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    predicted, true = paired_ids(predictions, references)
    labelled = true >= 0
    if not labelled.any():
        raise FairDAError("There is nothing to score: no image has a label.")
    return predicted[labelled], true[labelled]
