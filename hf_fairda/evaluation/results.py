"""`Results`: the one shape of `results.json`, for `train`, `evaluate` and `benchmark`, and its one writer."""

import json
import re
from pathlib import Path
from typing import Any, Literal, Required, TypedDict

from hf_fairda.runtime.files import check_format_version, write_text

RESULTS = "results.json"
_TITLES = {"accuracy": "Accuracy", "mean_class_accuracy": "Per-class mean", "h_score": "H-score"}
_WORST = re.compile(r"worst_([1-9]\d*)")


class ClassScore(TypedDict):
    accuracy: float
    images: int


class Confusion(TypedDict):
    label: str
    prediction: str
    images: int


ClassEstimate = TypedDict(
    "ClassEstimate", {"class": str, "risk": float, "likely_confusion": str, "target_share": float}
)


Verdict = Literal["good", "doubtful", "poor"]


class EstimatedAccuracy(TypedDict):
    value: float
    low: float
    high: float


class Estimates(TypedDict, total=False):
    """Made without the target's own labels. The riskiest class comes first. Release 0.1.0 wrote only the last two."""

    verdict: Verdict
    reasons: list[str]
    accuracy: EstimatedAccuracy
    worst_fifth: float
    unknown_share: float
    note: Required[str]
    classes: Required[list[ClassEstimate]]


class Scores(TypedDict, total=False):
    """One classifier's. The measured ones need labels, and come with a float `worst_<n>` for each n."""

    accuracy: float
    mean_class_accuracy: float
    h_score: float
    num_scored: int
    per_class: dict[str, ClassScore]
    intervals: dict[str, list[float]]
    confusions: list[Confusion]
    estimates: Estimates


class ReviewImage(TypedDict):
    path: str
    prediction: str
    confidence: float


class TriedEncoder(TypedDict):
    """`transfer`, from 0 to 1, is how well its source classes foresee its clusters of the target."""

    name: str
    licence: str
    transfer: float
    weight: float
    kept: bool


class BackboneChoice(TypedDict):
    """What `auto` found on its sample, the best encoder first. `agreement` is that of the quick ones."""

    encoders: list[TriedEncoder]
    skipped: list[str]
    agreement: float
    #: False where the target has too few images or classes to rank the encoders by.
    compared: bool


class SourceUse(TypedDict):
    """`weight` is its share in labelling the target, and `own_classes` those that no other source has."""

    name: str
    images: int
    weight: float
    own_classes: list[str]


class RunDescription(TypedDict, total=False):
    """It is uploaded in the card, so it holds no local path. `export` says how the export loads, once there is one."""

    method: str
    method_args: dict[str, Any]
    citations: list[str]
    backbone: str
    base_model: str | None
    freeze_backbone: bool
    teacher: list[str]
    auto: BackboneChoice
    labelled_by: list[str]
    baseline: str
    source: str
    sources: list[SourceUse]
    target: str
    eval_data: str
    source_images: int
    target_images: int
    taught_images: int
    open_set: bool
    imbalance_ratio: float | None
    tail: str
    seed: int
    steps: int
    checkpoint_selection: str
    selected_step: int
    version: str
    export: str


class Findings(TypedDict, total=False):
    """What reading the data brought up."""

    unreadable: dict[str, list[str]]
    duplicates: list[list[str]]
    notes: list[str]
    #: The digests of the images that taught, so that no later command scores them.
    taught: list[str]


class Results(Scores, Findings, total=False):
    """`evaluate` has only scores and findings. `confusion_matrix` and `seconds` are `benchmark`'s."""

    format_version: Required[int]
    class_names: list[str]
    run: RunDescription
    source_shares: dict[str, float]
    review: list[ReviewImage]
    baseline: Scores
    identity: dict[str, Any]
    confusion_matrix: list[list[int]]
    seconds: float


def write_results(path: Path, results: Results) -> None:
    write_text(path, json.dumps(results, indent=2, ensure_ascii=False) + "\n")


def read_results(path: Path) -> Results:
    results = json.loads(path.read_bytes())
    check_format_version(results["format_version"], path)
    return results


def worst_size(metric: str) -> int | None:
    """The N of `worst_<N>`."""
    return int(match[1]) if (match := _WORST.fullmatch(metric)) else None


def metric_title(metric: str) -> str | None:
    """None for a name that is no metric."""
    return f"Worst-{size}" if (size := worst_size(metric)) else _TITLES.get(metric)


def headline_of(scores: Scores) -> dict[str, float]:
    """The accuracy, the per-class mean, any H-score and each worst-N, in that order; empty without labels."""
    found: dict[str, Any] = {name: value for name, value in scores.items() if metric_title(name)}
    return {
        name: found[name] for name in sorted(found, key=lambda name: (worst_size(name) or 0, name == "h_score", name))
    }


def as_metrics(scores: Scores, prefix: str) -> dict[str, float]:
    """Flatten to the names and numbers that trackers take."""

    def key(name: str) -> str:  # MLflow takes few characters. Others are spelt out, so that names stay apart.
        return re.sub(r"[^\w -]", lambda found: f"_u{ord(found[0]):x}_", name)

    flat = headline_of(scores)
    flat |= {f"class_accuracy/{key(name)}": entry["accuracy"] for name, entry in scores.get("per_class", {}).items()}
    if "estimates" in scores:
        estimates, classes = scores["estimates"], scores["estimates"]["classes"]
        flat["estimated_accuracy"] = estimates["accuracy"]["value"]
        flat["estimated_worst_fifth"] = estimates["worst_fifth"]
        flat["estimated_unknown_share"] = estimates["unknown_share"]
        flat["estimated_highest_risk"] = max(entry["risk"] for entry in classes)
        flat |= {f"estimated_risk/{key(entry['class'])}": entry["risk"] for entry in classes}
        flat |= {f"estimated_share/{key(entry['class'])}": entry["target_share"] for entry in classes}
    return {f"{prefix}_{name}": value for name, value in flat.items()}
