"""Means and spreads over a benchmark's finished runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from hf_fairda.benchmark.grid import Cell
from hf_fairda.metrics.worst_n.worst_n import scores_from_counts

Finished = list[tuple[Cell, dict[str, Any]]]
Value = TypeVar("Value")


def distinct(values: Iterable[Value]) -> list[Value]:
    return list(dict.fromkeys(values))


def metric_title(metric: str) -> str:
    return {"accuracy": "Accuracy", "mean_class_accuracy": "Per-class mean"}.get(
        metric, metric.replace("worst_", "Worst-")
    )


def score_of(results: dict[str, Any], metric: str) -> float | None:
    """Any worst-N can be read from a finished run, as long as it has that many classes."""
    if metric in results:
        return results[metric]
    recalls, images = np.array([(entry["accuracy"], entry["images"]) for entry in results["per_class"].values()]).T
    n = int(metric.removeprefix("worst_"))
    return float(scores_from_counts(recalls * images, images, [n])[metric]) if n <= len(recalls) else None


class Summary:
    def __init__(self, finished: Finished) -> None:
        self.runs: dict[tuple[str, float, str], dict[int, dict[str, Any]]] = defaultdict(dict)
        for cell, results in finished:
            self.runs[cell.method, cell.ratio, cell.task][cell.seed] = results

    def over_seeds(self, method: str, ratio: float, tasks: Sequence[str], metric: str) -> np.ndarray:
        """For each seed that finished every task, the mean over the tasks, in percent."""
        runs = [self.runs.get((method, ratio, task), {}) for task in tasks]
        seeds = sorted(set(runs[0]).intersection(*runs))
        scores = [[score_of(by_seed[seed], metric) for by_seed in runs] for seed in seeds]
        return np.array([100 * np.mean(np.array(row)) for row in scores if None not in row])
