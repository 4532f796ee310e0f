"""Fine-tuning with default settings against the frozen run of the same backbone. It takes a GPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.accuracy.tasks import SUITE, Task, cell, data_parser, halves, mean_and_worst, recalls, title
from benchmarks.harness import print_table
from hf_fairda import adapt

LARGER = ("digits/mnist.zip", "digits/mnist_m.zip")


def scores(root: Path, backbone: str, task: Task, frozen: bool) -> tuple[np.ndarray, float, float]:
    """The per-class mean and worst fifth, the accuracy, and its estimate."""
    options: dict[str, Any] = {"backbone": backbone, "freeze_backbone": frozen, "logging_strategy": "no"}
    runs = [adapt(case.source, case.target, eval_data=case.evaluation, **options) for case in halves(root, task)]
    figures = [(run.results["accuracy"], run.results["estimates"]["accuracy"]["value"]) for run in runs]
    return mean_and_worst(recalls(runs).values()), *100 * np.mean(figures, axis=0)


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
    parser.add_argument("--workers", type=int, default=1, help="runs at a time")
    args, tasks, context = parser.parse_args(), [*SUITE, LARGER], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(args.workers, context, torch.set_num_threads, (1,)) as pool:
        work = partial(pool.submit, scores, args.data, args.backbone)
        tuned, frozen = ([work(task, frozen) for task in tasks] for frozen in (False, True))
        pairs = [(before.result()[0], *after.result()) for before, after in zip(frozen, tuned, strict=True)]
    rows = [[title(task), cell([one[0]]), cell([one[1]]), *one[2:]] for task, one in zip(tasks, pairs, strict=True)]
    rows.insert(-1, ["Suite", *(cell([one[column] for one in pairs[:-1]]) for column in (0, 1)), "", ""])
    print_table(["Per-class mean / worst fifth", "Frozen", "Fine-tuned", "Its accuracy", "Its estimate"], rows)


if __name__ == "__main__":
    main()
