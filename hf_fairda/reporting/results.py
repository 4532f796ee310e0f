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
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Score(NamedTuple):
    key: str
    title: str
    value: float
    interval: list[float] | None
    baseline: float | None


class ClassRow(NamedTuple):
    """One class's accuracy or estimated risk, after adaptation (`value`) and before (`baseline`)."""

    name: str
    value: float
    baseline: float | None
    confusion: str | None
    share: float
    images: int | None = None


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


def classes_by_accuracy(results: Results) -> list[ClassRow]:
    """The measured classes, worst first; empty without labels."""
    per_class = results.get("per_class") or {}
    before = (results.get("baseline") or {}).get("per_class") or {}
    taken_for = {pair["label"]: pair["prediction"] for pair in reversed(results.get("confusions") or [])}
    total = sum(score["images"] for score in per_class.values())
    ranked = sorted(per_class.items(), key=lambda item: (item[1]["accuracy"], -item[1]["images"], item[0]))
    return [
        ClassRow(
            name=name,
            value=score["accuracy"],
            baseline=before.get(name, {}).get("accuracy"),
            confusion=taken_for.get(name),
            share=score["images"] / total,
            images=score["images"],
        )
        for name, score in ranked
    ]


def classes_by_risk(results: Results) -> list[ClassRow]:
    """The label-free estimates, riskiest class first."""
    before = {estimate["class"]: estimate["risk"] for estimate in _estimates(results.get("baseline") or {})}
    return [
        ClassRow(row["class"], row["risk"], before.get(row["class"]), row.get("likely_confusion"), row["target_share"])
        for row in _estimates(results)
    ]


def _estimates(results: Results) -> list[dict[str, Any]]:
    return (results.get("estimates") or {}).get("classes") or []


def marked_count(results: Results) -> int:
    """How many classes to single out: the reported N nearest to 5."""
    if sizes := worst_sizes(results):
        return min(sizes, key=lambda n: abs(n - 5))
    return min(5, (len(_estimates(results)) + 1) // 2)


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


def printable(text: str) -> str:
    """Spell out control characters: in a name they would drive a terminal, break a table or void an SVG."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
