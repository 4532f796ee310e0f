"""What the terminal, the card and the report all read out of a results dict, worded once."""

from typing import NamedTuple

from hf_fairda.errors import counted, listed
from hf_fairda.evaluation.results import (
    ClassEstimate,
    Results,
    RunDescription,
    Scores,
    headline_of,
    metric_title,
    worst_size,
)

_VERDICTS = {
    "good": "This model is likely to work on the target, in its worst classes too.",
    "doubtful": "This model may fail on some classes of the target.",
    "poor": "This model is likely to fail on some classes of the target.",
}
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


class Verdict(NamedTuple):
    word: str
    title: str
    reasons: list[str]


class ClassRow(NamedTuple):
    """One class's estimated risk, or its accuracy after adaptation (`value`) and before (`baseline`)."""

    name: str
    value: float
    baseline: float | None
    confusion: str | None
    share: float
    images: int | None = None


def verdict_of(results: Results) -> Verdict | None:
    """`None` for results that have none, as those of release 0.1.0 and of `evaluate`."""
    if "estimates" not in results or "verdict" not in results["estimates"]:
        return None
    word = results["estimates"]["verdict"]
    return Verdict(word, f"Verdict: {word}. {_VERDICTS[word]}", results["estimates"]["reasons"])


def headline(results: Results) -> list[Score]:
    """The scores in the order shown everywhere; empty without labels."""
    intervals, baseline = results.get("intervals", {}), headline_of(results.get("baseline", {}))
    return [
        Score(key, str(metric_title(key)), value, intervals.get(key), baseline.get(key))
        for key, value in headline_of(results).items()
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
            baseline=before[name]["accuracy"] if name in before else None,
            confusion=taken_for.get(name),
            share=score["images"] / total,
            images=score["images"],
        )
        for name, score in ranked
    ]


def classes_by_risk(results: Results) -> list[ClassRow]:
    """The label-free estimates, riskiest class first."""
    return [
        ClassRow(row["class"], row["risk"], None, row.get("likely_confusion"), row["target_share"])
        for row in _estimates(results)
    ]


def _estimates(scores: Scores) -> list[ClassEstimate]:
    return scores["estimates"]["classes"] if "estimates" in scores else []


def marked_count(results: Results) -> int:
    """How many classes to single out: the reported N nearest to 5."""
    if sizes := list(filter(None, map(worst_size, results))):
        return min(sizes, key=lambda n: abs(n - 5))
    return min(5, (len(_estimates(results)) + 1) // 2)


def is_oracle(results: Results) -> bool:
    return (results.get("run") or {}).get("checkpoint_selection") == "oracle"


def is_undone(run: RunDescription) -> bool:
    return bool(run.get("steps")) and run.get("selected_step") == 0


def backbone_state(run: RunDescription) -> str:
    return "frozen" if run["freeze_backbone"] or is_undone(run) else "fine-tuned"


def checkpoint_choice(run: RunDescription) -> str:
    """How the checkpoint was chosen, to follow "Checkpoint:"."""
    if is_undone(run):
        return "none, since fine-tuning was undone; target labels played no part in that"
    step = f"step {run['selected_step']} of {run['steps']}, " if run.get("steps") and "selected_step" in run else ""
    return step + _CHECKPOINT_CHOICES[run.get("checkpoint_selection", "last")]


def whole_percent(fraction: float) -> str:
    """For estimates, whose decimals would mean nothing."""
    return f"{fraction:.0%}"


def percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def backbone_choice(run: RunDescription) -> list[str]:
    """What `auto` took and why, and who labelled the target."""
    sentences = []
    if "auto" in run:
        best, *others = run["auto"]["encoders"]
        rivals = " and ".join(f"{other['transfer']:.2f} for {other['name']}" for other in others)
        figures = f"{best['transfer']:.2f} of 1, against {rivals}"
        if not run["auto"]["compared"]:
            reason = "the best on most data: the target seems to have too few images or classes to compare encoders by"
        elif all(best["transfer"] >= other["transfer"] for other in others):
            reason = f"whose source classes best foresee how the target's images cluster: {figures}"
        else:
            reason = f"the largest of those whose source classes foresee the target's clusters about as well: {figures}"
        sentences.append(f"Auto chose {best['name']}, {reason}.")
        agreement = f"{run['auto']['agreement']:.0%}"
        sentences += [f"{name} was not needed: the others agree on {agreement}." for name in run["auto"]["skipped"]]
    if run.get("labelled_by"):
        sentences.append(f"The target's pseudo-labels came from {', '.join(run['labelled_by'])}.")
    for source in run.get("sources", ()):
        alone = f", and alone has {listed(source['own_classes'])}" if source["own_classes"] else ""
        size = counted(source["images"], "image")
        sentences.append(f"The source {source['name']} ({size}) had {source['weight']:.0%} of the vote{alone}.")
    if run.get("taught_images"):
        sentences.append(f"It was taught the labels of {counted(run['taught_images'], 'target image')}.")
    return sentences


def baseline_note(run: RunDescription) -> str:
    if run.get("baseline") == "earlier model":
        return "The baseline is the model as it was before this adaptation."
    centring = ", with the target moved to the source's mean" if run.get("baseline") else ""
    return f"The baseline is a linear classifier of the source on the same frozen features{centring}."
