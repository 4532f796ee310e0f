"""Means and spreads over a benchmark's finished runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hf_fairda.evaluation.results import Results, headline_of, worst_size
from hf_fairda.metrics.worst_n.worst_n import scores_from_counts


@dataclass(frozen=True)
class Cell:
    """One run of a benchmark. `method` and `task` are as the tables show them."""

    data: str
    task: str
    method: str
    ratio: float
    seed: int
    options: dict[str, Any]
    folder: Path

    def __str__(self) -> str:
        return f"{self.method} on {self.task}, ratio {self.ratio:g}, seed {self.seed}"


Finished = list[tuple[Cell, Results]]


def distinct[Value](values: Iterable[Value]) -> list[Value]:
    return list(dict.fromkeys(values))


def score_of(results: Results, metric: str) -> float | None:
    """Any worst-N can be read from a finished run, as long as it has that many classes."""
    if metric in (headline := headline_of(results)):
        return headline[metric]
    recalls, images = np.array([(entry["accuracy"], entry["images"]) for entry in results["per_class"].values()]).T
    n = worst_size(metric)
    return float(scores_from_counts(recalls * images, images, [n])[metric]) if n and n <= len(recalls) else None


def reportable(metrics: Sequence[str], finished: Finished) -> list[str]:
    """Drop a worst-N above the number of classes, as a run does. The worst class stands in if none is left."""
    kept = [metric for metric in metrics if any(score_of(results, metric) is not None for _, results in finished)]
    return kept + ["worst_1"] * (len(kept) < len(metrics) and not any(map(worst_size, kept)))


class Summary:
    def __init__(self, finished: Finished) -> None:
        self.runs: dict[tuple[str, float, str], dict[int, Results]] = defaultdict(dict)
        for cell, results in finished:
            self.runs[cell.method, cell.ratio, cell.task][cell.seed] = results

    def over_seeds(self, method: str, ratio: float, tasks: Sequence[str], metric: str) -> np.ndarray:
        """For each seed that finished every task, the mean over the tasks, in percent."""
        runs = [self.runs.get((method, ratio, task), {}) for task in tasks]
        seeds = sorted(set(runs[0]).intersection(*runs))
        scores = [[score_of(by_seed[seed], metric) for by_seed in runs] for seed in seeds]
        return np.array([100 * np.mean(np.array(row)) for row in scores if None not in row])
