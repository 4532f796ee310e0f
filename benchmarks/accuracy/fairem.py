"""FairEM's figures, hard cases and risk estimate, on Office-31 and PACS."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from benchmarks.accuracy.tasks import OFFICE, PACS, RESNET, SMALL, TO_DSLR, Task, cell, cut, data_parser, score
from benchmarks.harness import print_table
from hf_fairda import FairDAArguments, FairDATrainer, adapt, load_model
from hf_fairda.training.callbacks import hide_logs

SEEDS = range(3)
HARD_CASES = ["same domain", "two source images", "50 target images", "a third of the classes"]
HARD_CASES += ["a third of the classes, scored on all", "one class, scored on all"]
SWITCHES = {"same domain": ["fairem:shift_test=false"], "a third of the classes": ["fairem:mute_absent=true"]}

model = functools.cache(load_model)


@functools.cache
def results(root: Path, task: Task, backbone: str, how: str, seed: int, method: str = "fairem") -> Any:
    source, target, evaluation = cut(root, task, how, seed)
    options: dict[str, Any] = {
        "backbone": backbone,
        "method": method,
        "worst_n": [2 if task in PACS else 5],
        "logging_strategy": "no",
    }
    return adapt(source, target, eval_data=evaluation, seed=seed, **options).results


def headline(root: Path, tasks: Sequence[Task], backbone: str, how: str) -> list[str]:
    """FairEM has no random part, so its seeds only choose the images."""
    runs = [
        results(root, task, backbone, how, seed) for task in tasks for seed in SEEDS[: 1 if how == "as it is" else 3]
    ]
    keys = "mean_class_accuracy", "worst_2" if tasks == PACS else "worst_5"
    sides = ([run["baseline"] for run in runs], runs)
    return [backbone, how, *(cell([100 * np.array([each[key] for key in keys]) for each in side]) for side in sides)]


def hard_case(root: Path, tasks: Sequence[Task], backbone: str, how: str, method: str) -> np.ndarray:
    scores, (name, _, settings) = [], method.partition(":")
    for case, seed in ((cut(root, task, how, seed), seed) for task in tasks for seed in SEEDS):
        with tempfile.TemporaryDirectory() as folder:
            trainer = FairDATrainer(
                model(backbone, tuple(case.source.features["label"].names)),
                FairDAArguments(folder, seed=seed, save_strategy="no", worst_n=[1]),
                method=name,
                method_args=settings,
                train_dataset=case.source,
                target_dataset=case.target,
            )
            hide_logs(trainer)
            trainer.train()
        scores.append(
            score([trainer.predict(case.evaluation).predictions.argmax(1)], [case], 2 if tasks == PACS else 5)
        )
    return np.array(scores)


def hard_rows(root: Path, how: str) -> list[list[str]]:
    """With each method's least gain in per-class mean over `source_only`, in any run."""
    methods = ["source_only", "fairem", *SWITCHES.get(how, ())]
    data = (OFFICE[1:3], RESNET), (PACS, SMALL)
    scores = np.array([[hard_case(root, *each, how, method) for each in data] for method in methods])
    gains = (scores - scores[0])[..., 0].min((1, 2))
    return [
        [how, method, *map(cell, own), f"{gain:+.1f}" * (method != methods[0])]
        for method, own, gain in zip(methods, scores, gains, strict=True)
    ]


def risk(root: Path, backbone: str, how: str, method: str) -> list[str]:
    """On the two tasks with Amazon as the target."""
    found = []
    for run in (results(root, task, backbone, how, 0, *[method] * (method != "fairem")) for task in OFFICE[:2]):
        by_class = {entry["class"]: entry["risk"] for entry in run["estimates"]["classes"]}
        recalls, risks = np.array([(s["accuracy"], by_class[name]) for name, s in run["per_class"].items()]).T
        in_top_ten = np.isin(recalls.argsort()[:5], (-risks).argsort()[:10]).sum()
        found.append((-spearmanr(risks, recalls).statistic, in_top_ten))
    return [backbone, how, method, ", ".join(f"{r:.2f}" for r, _ in found), ", ".join(f"{n}" for _, n in found)]


def main() -> None:
    root, tails = data_parser(__doc__).parse_args().data, ["natural", "reversed"]
    rows = [(OFFICE, backbone, how) for backbone in ("auto", RESNET) for how in ["as it is", *tails]]
    rows += [(PACS, SMALL, how) for how in tails]
    print_table(["Backbone", "Data", "Centred probe", "FairEM"], (headline(root, *row) for row in rows))
    accuracy = np.mean([results(root, task, "auto", "as it is", 0)["accuracy"] for task in [*OFFICE, *TO_DSLR]])
    print(f"\nThe default's accuracy over Office-31's six tasks: {accuracy:.1%}\n")
    risks = [(backbone, how, "fairem") for backbone in ("auto", RESNET) for how in ("as it is", "natural")]
    risks += [(RESNET, "as it is", method) for method in ("source_only", "cdan+vill", "centroida")]
    columns = ["Backbone", "Data", "Method", "Spearman", "Worst 5 in the riskiest 10"]
    print_table(columns, (risk(root, *row) for row in risks))
    columns = ["Case", "Method", "Office-31", "PACS", "Least gain"]
    print_table(columns, (row for how in HARD_CASES for row in hard_rows(root, how)))


if __name__ == "__main__":
    main()
