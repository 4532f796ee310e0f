"""What the terminal, the card and the report all read out of a results dict, worded once."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

Results = Mapping[str, Any]

_CHECKPOINT_CHOICES = {
    "last": "the last one; target labels played no part in choosing it",
    "ensv": "the one that agrees best with the average prediction of all checkpoints (EnsV), without target labels",
    "oracle": "ORACLE: chosen with target labels, so the scores are optimistic and not those of unsupervised training",
}


class Score(NamedTuple):
    key: str
    title: str
    value: float
    interval: list[float] | None
    baseline: float | None


class ClassScore(NamedTuple):
    name: str
    accuracy: float
    images: int


def worst_sizes(results: Results) -> list[int]:
    return sorted(int(match[1]) for key in results if (match := re.fullmatch(r"worst_(\d+)", key)))


def headline(results: Results) -> list[Score]:
    """The scores in the order shown everywhere; empty without labels."""
    titles = {"accuracy": "Accuracy", "mean_class_accuracy": "Mean class accuracy"}
    titles |= {f"worst_{n}": f"Worst-{n}" for n in worst_sizes(results)}
    intervals, baseline = results.get("intervals") or {}, results.get("baseline") or {}
    return [
        Score(key, title, results[key], intervals.get(key), baseline.get(key))
        for key, title in titles.items()
        if key in results
    ]


def classes_worst_first(results: Results) -> list[ClassScore]:
    per_class = results.get("per_class") or {}
    scores = (ClassScore(name, score["accuracy"], score["images"]) for name, score in per_class.items())
    return sorted(scores, key=lambda score: (score.accuracy, -score.images, score.name))


def estimated_classes(results: Results) -> list[dict[str, Any]]:
    """The label-free estimates, riskiest class first."""
    return (results.get("estimates") or {}).get("classes") or []


def marked_count(results: Results) -> int:
    """How many classes to single out: the reported N nearest to 5."""
    if sizes := worst_sizes(results):
        return min(sizes, key=lambda n: abs(n - 5))
    num_classes = len(estimated_classes(results))
    return min(5, (num_classes + 1) // 2)


def is_oracle(results: Results) -> bool:
    return (results.get("run") or {}).get("checkpoint_selection") == "oracle"


def checkpoint_choice(run: Results) -> str:
    """How the checkpoint was chosen, to follow "Checkpoint:"."""
    step = f"step {run['selected_step']} of {run['steps']}, " if run.get("steps") and "selected_step" in run else ""
    return step + _CHECKPOINT_CHOICES[run.get("checkpoint_selection", "last")]


def percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"
