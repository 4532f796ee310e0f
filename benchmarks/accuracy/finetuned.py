"""FairEM on the field suite and the larger MNIST-M, frozen and with `--freeze_backbone false`."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.tasks import SUITE, Task, cell, data_parser, halves, mean_and_worst, recalls, run_on, title
from benchmarks.harness import in_parallel, print_table
from hf_fairda.runs.adapt import Run

LARGE_MNIST_M = ("digits/mnist.zip", "digits/mnist_m.zip")


def verdict(run: Run) -> str:
    estimates = run.results["estimates"]
    advises_tuning = any("--freeze_backbone false" in reason for reason in estimates["reasons"])
    return f"{estimates['verdict']} ({estimates['accuracy']['value']:.0%}{'; fine-tune' * advises_tuning})"


def scores(root: Path, task: Task, frozen: bool, options: dict[str, Any]) -> tuple[np.ndarray, str]:
    """Over both halves of the target, with the verdicts that the runs gave without its labels."""
    runs = [run_on(case, freeze_backbone=frozen, save_strategy="no", **options) for case in halves(root, task)]
    return mean_and_worst(recalls(runs).values()), ", ".join(map(verdict, runs))


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
    parser.add_argument("--image_size", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    options = vars(parser.parse_args())
    root, workers, tasks = options.pop("data"), options.pop("workers"), [LARGE_MNIST_M, *SUITE]
    jobs = list(product((False, True), tasks))
    results = in_parallel(scores, [(root, task, frozen, options) for frozen, task in jobs], workers)
    found = dict(zip(jobs, results, strict=True))

    def cells(some: list[Task]) -> list[str]:
        return [cell([found[frozen, task][0] for task in some]) for frozen in (True, False)]

    rows = [[title(task), *cells([task]), found[True, task][1], found[False, task][1]] for task in tasks]
    header = ["Per-class mean / worst fifth", "Frozen", "Fine-tuned", "Frozen verdicts", "Fine-tuned verdicts"]
    print_table(header, [*rows[1:], ["Suite", *cells(SUITE), "", ""], rows[0]])


if __name__ == "__main__":
    main()
