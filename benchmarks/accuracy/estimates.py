"""The label-free estimates against the truth, beside average confidence, ATC and COT."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ot
import torch
from datasets import Dataset
from scipy.optimize import minimize_scalar
from scipy.stats import spearmanr
from torch import Tensor
from torch.nn import functional as F

from benchmarks.accuracy import tasks
from benchmarks.accuracy.tasks import HARD, OFFICE, PACS, RESNET, SMALL, SUITE, TO_DSLR, Case, Task, run_on
from benchmarks.harness import print_table
from hf_fairda.data.labels import label_ids
from hf_fairda.features.encoder import logits_from
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
from hf_fairda.runs.adapt import Run
from hf_fairda.runtime.devices import Runtime

MAIN = [*SUITE, *HARD, *OFFICE, *TO_DSLR]
STEEL = HARD[:2]
BINS = 15
WIDE_RANGE = 0.25
VALIDATION_SHARE = 0.2
COLUMNS = ["Runs", "Error", "Interval holds", "Width", "Spearman", "Risk error", "Calibration", "Wrong verdicts"]


class Outcome(NamedTuple):
    """Of one task, in fractions."""

    accuracy: float
    value: float
    low: float
    high: float
    spearman: float
    risk_error: float
    share_error: float
    calibration: float
    worst_fifth: float
    verdicts: set[str]

    @property
    def misleads(self) -> bool:
        return (self.worst_fifth < 0.5 and "good" in self.verdicts) or (
            self.worst_fifth > 0.9 and self.verdicts != {"good"}
        )


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    bins = np.minimum((BINS * confidence).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def outcome(runs: Sequence[Run]) -> Outcome:
    """Several runs' estimates are averaged, and their evaluation images scored together."""
    estimates, recalls = [run.results["estimates"] for run in runs], tasks.recalls(runs)
    tables = [run.predict() for run in runs]
    labels, predictions, confidence = (
        np.concatenate([table[name] for table in tables]) for name in ("label", "prediction", "confidence")
    )
    by_class = [{entry["class"]: entry for entry in one["classes"]} for one in estimates]
    risks, shares = (
        np.array([[[one[name]["risk"], one[name]["target_share"]] for name in recalls] for one in by_class]).mean(0).T
    )
    errors, true_shares = 1 - np.array(list(recalls.values())), np.array([np.mean(labels == name) for name in recalls])
    value, low, high = np.mean(np.array([list(one["accuracy"].values()) for one in estimates]), axis=0)
    return Outcome(
        *(float(np.mean(labels == predictions)), value, low, high),
        spearman=spearmanr(risks, errors).statistic if np.ptp(errors) >= WIDE_RANGE else np.nan,
        risk_error=np.abs(risks - errors).mean(),
        share_error=np.abs(shares - true_shares).max(),
        calibration=calibration_error(confidence, labels == predictions),
        worst_fifth=tasks.mean_and_worst(recalls.values())[1] / 100,
        verdicts={one["verdict"] for one in estimates},
    )


def summary(title: str, outcomes: Sequence[Outcome]) -> list[str]:
    accuracy, value, low, high, spearman, risk_error, _, calibration = np.array([one[:8] for one in outcomes]).T
    error, width = np.abs(value - accuracy).mean(), (high - low).mean()
    holds = f"{np.sum((low <= accuracy) & (accuracy <= high))} of {len(outcomes)}"
    order = "" if np.isnan(spearman).all() else f"{np.nanmean(spearman):.2f}"
    errors = (f"{100 * each.mean():.1f}" for each in (risk_error, calibration))
    return [
        title,
        f"{100 * error:.1f}",
        holds,
        f"{100 * width:.0f}",
        order,
        *errors,
        str(sum(one.misleads for one in outcomes)),
    ]


def rivals(case: Case) -> list[float]:
    """The errors of average confidence, ATC and COT. They need source images that the model has not learnt from."""
    fitted, held_out = case.source.train_test_split(VALIDATION_SHARE, seed=0).values()
    run = run_on(case._replace(source=fitted))
    store, labels = FeatureStore(run.model.backbone, Runtime.best()), torch.from_numpy(label_ids(held_out))

    def logits(dataset: Dataset) -> Tensor:
        return logits_from(run.model.head, (images := DomainImages(dataset)).restore(store.cached(images)))

    seen, unseen = logits(held_out), logits(case.target)
    scale = minimize_scalar(lambda by: float(F.cross_entropy(by * seen, labels)), bounds=(0.05, 20)).x
    seen, unseen = (scale * seen).softmax(1), (scale * unseen).softmax(1)
    threshold = (-torch.special.entr(seen).sum(1)).quantile((seen.argmax(1) != labels).float().mean())
    shares = np.bincount(label_ids(case.source)) / len(case.source)
    transport = ot.emd2(np.full(len(unseen), 1 / len(unseen)), shares, 1 - unseen.double().numpy(), numItermax=10**7)
    found = unseen.amax(1).mean(), (-torch.special.entr(unseen).sum(1) >= threshold).float().mean(), 1 - transport
    ours = run.results["estimates"]["accuracy"]["value"]
    return [100 * abs(float(value) - run.results["accuracy"]) for value in (*found, ours)]


def other_rows(root: Path) -> Iterator[list[str]]:
    def row(title: str, some: Sequence[Task], how: str = "as it is", **options: Any) -> list[str]:
        return summary(title, [outcome([run_on(tasks.cut(root, task, how, 0), **options)]) for task in some])

    halves = [outcome([run_on(case) for case in tasks.halves(root, task)]) for task in [*SUITE, HARD[2]]]
    yield summary("The field tasks but steel, scored on new images", halves)
    yield row("PACS", PACS)
    yield row("Office-31, long tail", OFFICE, "natural")
    yield row("DINOv2-small named, field suite", SUITE, backbone=SMALL, squash=True, crop_pct=1.0)
    yield row("ResNet-50 named, Office-31", OFFICE, backbone=RESNET)
    yield row("source_only with auto, field suite", SUITE, method="source_only")
    yield row("CDAN on ResNet-50, Office-31", OFFICE, backbone=RESNET, method="cdan")


def main() -> None:
    root = tasks.data_parser(__doc__).parse_args().data
    found = {task: outcome([run_on(tasks.whole(root, task))]) for task in MAIN}
    print_table(
        ["Task", "Accuracy", "Estimate", "Worst fifth", "Verdict", "Largest share error"],
        (
            [
                tasks.title(task),
                f"{100 * one.accuracy:.0f}",
                "{:.0f} ({:.0f} to {:.0f})".format(*100 * np.array(one[1:4])),
            ]
            + [f"{100 * one.worst_fifth:.0f}", *one.verdicts, f"{100 * one.share_error:.0f}"]
            for task, one in found.items()
        ),
    )
    without_steel = [one for task, one in found.items() if task not in STEEL]
    rows = [summary("The default", list(found.values())), summary("The same without steel", without_steel)]
    print_table(COLUMNS, [*rows, *other_rows(root)])
    errors = np.array([rivals(tasks.whole(root, task)) for task in MAIN])
    groups = {"All": errors, "Without steel": errors[[task not in STEEL for task in MAIN]]}
    columns = ["Error of the accuracy", "Average confidence", "ATC", "COT", "hf_fairda"]
    print_table(columns, ([name, *(f"{each:.1f}" for each in group.mean(0))] for name, group in groups.items()))


if __name__ == "__main__":
    main()
