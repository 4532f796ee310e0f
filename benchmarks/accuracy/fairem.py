"""FairEM's figures and hard cases, on Office-31 and PACS."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.tasks import OFFICE, PACS, RESNET, SMALL, TO_DSLR, Task, cell, cut, data_parser, run_on, score
from benchmarks.harness import print_table
from hf_fairda import FairDAArguments, FairDATrainer, load_model
from hf_fairda.training.callbacks import hide_logs

SEEDS = range(3)
HARD_CASES = ["same domain", "two source images", "50 target images", "a third of the classes"]
HARD_CASES += ["a third of the classes, scored on all", "one class, scored on all"]
SWITCHES = {"same domain": ["fairem:shift_test=false"], "a third of the classes": ["fairem:mute_absent=true"]}

model = functools.cache(load_model)


@functools.cache
def results(root: Path, task: Task, backbone: str, how: str, seed: int) -> Any:
    return run_on(cut(root, task, how, seed), backbone=backbone, seed=seed, worst_n=[2 if task in PACS else 5]).results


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


def main() -> None:
    root, tails = data_parser(__doc__).parse_args().data, ["natural", "reversed"]
    rows = [(OFFICE, backbone, how) for backbone in ("auto", RESNET) for how in ["as it is", *tails]]
    rows += [(PACS, SMALL, how) for how in tails]
    print_table(["Backbone", "Data", "Centred probe", "FairEM"], (headline(root, *row) for row in rows))
    accuracy = np.mean([results(root, task, "auto", "as it is", 0)["accuracy"] for task in [*OFFICE, *TO_DSLR]])
    print(f"\nThe default's accuracy over Office-31's six tasks: {accuracy:.1%}\n")
    columns = ["Case", "Method", "Office-31", "PACS", "Least gain"]
    print_table(columns, (row for how in HARD_CASES for row in hard_rows(root, how)))


if __name__ == "__main__":
    main()
