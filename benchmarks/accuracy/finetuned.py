"""FairEM frozen and with `--freeze_backbone false`, on the field suite and on seven other tasks."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.tasks import (
    HARD,
    OFFICE,
    PACS,
    SUITE,
    Task,
    cell,
    data_parser,
    halves,
    mean_and_worst,
    recalls,
    run_on,
    title,
)
from benchmarks.harness import in_parallel, print_table
from hf_fairda.reporting.wording import is_undone
from hf_fairda.runs.adapt import Run

GROUPS = {"suite": SUITE, "others": [*HARD, OFFICE[1], *PACS], "large": [("digits/mnist.zip", "digits/mnist_m.zip")]}


def judged(run: Run) -> str:
    """The verdict and estimate that the run gave without the target's labels, and then its real accuracy."""
    results, estimates = run.results, run.results["estimates"]
    remarks = "; fine-tune" * any("--freeze_backbone false" in reason for reason in estimates["reasons"])
    remarks += "; undone" * is_undone(results["run"])
    return f"{estimates['verdict']}, {estimates['accuracy']['value']:.0%} ({results['accuracy']:.0%}){remarks}"


def scores(root: Path, task: Task, frozen: bool, chosen: list[int], options: dict[str, Any]) -> tuple[np.ndarray, str]:
    """Over the `chosen` halves of the target."""
    cases = [case for half, case in enumerate(halves(root, task), 1) if half in chosen]
    runs = [run_on(case, freeze_backbone=frozen, save_strategy="no", **options) for case in cases]
    return mean_and_worst(recalls(runs).values()), " and ".join(map(judged, runs))


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--halves", nargs="+", type=int, choices=(1, 2), default=[1, 2], help="those to adapt on")
    parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
    parser.add_argument("--image_size", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    options = vars(parser.parse_args())
    root, groups, chosen, workers = (options.pop(name) for name in ("data", "only", "halves", "workers"))
    jobs = list(product((False, True), [task for group in groups for task in GROUPS[group]]))
    results = in_parallel(scores, [(root, task, frozen, chosen, options) for frozen, task in jobs], workers)
    found = dict(zip(jobs, results, strict=True))

    def cells(some: list[Task]) -> list[str]:
        return [cell([found[frozen, task][0] for task in some]) for frozen in (True, False)]

    header = ["Per-class mean / worst fifth", "Frozen", "Fine-tuned", "Frozen verdict", "Fine-tuned verdict"]
    for group in groups:
        tasks = GROUPS[group]
        rows = [[title(task), *cells([task]), found[True, task][1], found[False, task][1]] for task in tasks]
        print_table(header, [*rows, [f"Mean of {group}", *cells(tasks), "", ""]])


if __name__ == "__main__":
    main()
