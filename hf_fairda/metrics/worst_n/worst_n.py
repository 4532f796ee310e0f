"""Worst-N accuracy: the mean accuracy of the N classes that a classifier gets wrong most often.

This file is published on its own as an `evaluate` module, so it imports nothing from hf_fairda.
"""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import datasets
import evaluate
import numpy as np
import pyarrow

DEFAULT_N = (1, 5, 10)

DESCRIPTION = """\
Worst-N accuracy is the mean accuracy (recall) of the N classes with the lowest accuracy. It shows the classes that a
good overall score hides. Only classes that occur in the references count.
"""

INPUTS = """
Args:
    predictions (list of int): Predicted class ids.
    references (list of int): True class ids, from 0.
    n (int or list of int, optional): How many of the worst classes to average. It can also be given to
        `evaluate.load`. Defaults to 1, 5 and 10, less those above the number of classes.
Returns:
    worst_<n> (float): One for each n, from 0 to 1.
    mean_class_accuracy (float): The mean accuracy of all classes.
    accuracy (float): The share of predictions that are right.
Example:
    >>> metric.compute(predictions=[0, 1, 1, 3], references=[0, 1, 2, 3], n=2)
    {'worst_2': 0.5, 'mean_class_accuracy': 0.75, 'accuracy': 0.75}
"""

CITATION = "Learning Fair Domain Adaptation with Virtual Label Distribution (VILL)."


def class_ids(values: Any, name: str) -> np.ndarray:
    """`values` as a flat int64 array. Anything that a cast would change is refused: 0.9 must not become class 0."""
    if isinstance(values, datasets.Column):
        values = values[:]  # one read, instead of one for each row
    if hasattr(values, "detach"):  # a tensor, perhaps on a GPU or of a type that NumPy lacks
        values = values.tolist()
    ids = np.asarray(values)
    if ids.ndim != 1:
        raise ValueError(
            f"{name} must be a flat list of class ids, but have shape {ids.shape}. "
            "For logits, probabilities or one-hot rows, pass `argmax(-1)`."
        )
    if ids.size and ids.dtype.kind == "f":
        raise ValueError(
            f"{name} must be integer class ids, but are floats such as {ids[0]}. "
            "Turn scores into classes with `argmax` or a threshold, or cast whole numbers to int."
        )
    if ids.size and ids.dtype.kind not in "iub":
        raise ValueError(
            f"{name} must be integer class ids, but hold text or missing values. "
            "Map class names to ids first (with an evaluator, pass `label_mapping`)."
        )
    return ids.astype(np.int64, copy=False)


def paired_ids(predictions: Any, references: Any) -> tuple[np.ndarray, np.ndarray]:
    predictions, references = class_ids(predictions, "predictions"), class_ids(references, "references")
    if len(predictions) != len(references):
        raise ValueError(f"There are {len(predictions)} predictions but {len(references)} references.")
    return predictions, references


def requested_n(n: Any) -> list[int]:
    values = list(n) if isinstance(n, Iterable) else [n]
    if not values or any(isinstance(value, bool) or not isinstance(value, Integral) or value < 1 for value in values):
        raise ValueError(f"n must be a whole number of at least 1, or a list of them, but is {n!r}.")
    return sorted({int(value) for value in values})


def resolve_n(n: Any, num_classes: int) -> list[int]:
    """The values of n to report. Defaults above the class count are left out; an explicit one is an error."""
    if n is None:
        return [value for value in DEFAULT_N if value <= num_classes]
    values = requested_n(n)
    if values[-1] > num_classes:
        raise ValueError(
            f"Worst-{values[-1]} needs {values[-1]} classes, but the references hold {num_classes}. "
            f"Choose n of at most {num_classes}."
        )
    return values


def count_by_class(predictions: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ids of the classes in `references`, and for each the number of right predictions and of rows."""
    if not len(references):
        raise ValueError("There is nothing to score: predictions and references are empty.")
    classes, positions, totals = np.unique(references, return_inverse=True, return_counts=True)
    return classes, np.bincount(positions[predictions == references], minlength=len(classes)), totals


def scores_from_counts(correct: np.ndarray, totals: np.ndarray, n: Any = None) -> dict[str, Any]:
    """Every score, from counts by class. `correct` may hold many rows of counts, as a bootstrap's does."""
    ascending = np.sort(correct / totals, axis=-1)
    return {
        **{f"worst_{value}": ascending[..., :value].mean(axis=-1) for value in resolve_n(n, len(totals))},
        "mean_class_accuracy": ascending.mean(axis=-1),
        "accuracy": correct.sum(axis=-1) / totals.sum(),
    }


def _checked_rows(predictions: Any, references: Any) -> dict[str, np.ndarray]:
    predictions, references = paired_ids(predictions, references)
    if (references < 0).any():
        raise ValueError(
            f"references hold {references.min()}, and a negative id usually marks a row without a label. "
            "Leave those rows out, or number the classes from 0."
        )
    return {"predictions": predictions, "references": references}


class WorstN(evaluate.Metric):
    """Score the mean accuracy of the N worst classes."""

    def __init__(self, *args: Any, n: Any = None, **kwargs: Any) -> None:
        self.n = None if n is None else requested_n(n)
        # A row takes 16 bytes, and the cache file's lock would stay held after an error.
        if kwargs.get("num_process", 1) == 1:
            kwargs["keep_in_memory"] = True
        super().__init__(*args, **kwargs)

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=DESCRIPTION,
            citation=CITATION,
            inputs_description=INPUTS,
            features=datasets.Features({"predictions": datasets.Value("int64"), "references": datasets.Value("int64")}),
            format="numpy",
        )

    def add_batch(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> None:
        """Add many predictions and their references."""
        rows = _checked_rows(predictions, references)
        # The base class encodes values one by one in Python, so it only gets to open the writer.
        super().add_batch(predictions=[], references=[], **kwargs)
        self.writer.write_table(pyarrow.table(rows))

    def add(self, *, prediction: Any = None, reference: Any = None, **kwargs: Any) -> None:
        """Add one prediction and its reference."""
        one_row = [[value.tolist() if hasattr(value, "tolist") else value] for value in (prediction, reference)]
        row = _checked_rows(*one_row)
        super().add(prediction=row["predictions"].item(), reference=row["references"].item(), **kwargs)

    def compute(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> dict[str, float] | None:
        """Score the given rows together with those added before."""
        if predictions is None and references is None and self.writer is None:
            predictions = references = []
        return super().compute(predictions=predictions, references=references, **kwargs)

    def _compute(self, predictions: np.ndarray, references: np.ndarray, n: Any = None) -> dict[str, float]:
        _, correct, totals = count_by_class(predictions, references)
        scores = scores_from_counts(correct, totals, self.n if n is None else n)
        return {name: float(score) for name, score in scores.items()}
