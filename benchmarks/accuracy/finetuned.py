"""FairEM frozen and with `--freeze_backbone false`, on the field suite and on seven other tasks."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.tasks import (
    HARD,
    OFFICE,
    PACS,
    SUITE,
    Case,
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


def three_runs(case: Case, options: dict[str, Any]) -> tuple[Run, Run, Run]:
    """Frozen, fine-tuned, and that fine-tuning with nothing undone."""
    frozen = run_on(case, **options)
    with tempfile.TemporaryDirectory() as folder:
        options = options | {"freeze_backbone": False, "output_dir": folder}
        tuned = kept = run_on(case, **options)
        if is_undone(tuned.results["run"]):
            kept = run_on(case, resume_from_checkpoint=True, method_args={"undo_doubtful": False}, **options)
    return frozen, tuned, kept


def scores(root: Path, task: Task, chosen: list[int], options: dict[str, Any]) -> tuple[np.ndarray, list[str]]:
    """Those of the three runs over the `chosen` halves of the target, and the first two's verdicts."""
    cases = [case for half, case in enumerate(halves(root, task), 1) if half in chosen]
    runs = list(zip(*(three_runs(case, options) for case in cases), strict=True))
    verdicts = [" and ".join(map(judged, alike)) for alike in runs[:2]]
    return np.array([mean_and_worst(recalls(alike).values()) for alike in runs]), verdicts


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
    tasks = [task for group in groups for task in GROUPS[group]]
    results = in_parallel(scores, [(root, task, chosen, options) for task in tasks], workers)
    found = dict(zip(tasks, results, strict=True))

    def cells(some: list[Task]) -> list[str]:
        return [cell(column) for column in np.stack([found[task][0] for task in some], axis=1)]

    header = ["Per-class mean / worst fifth", "Frozen", "Fine-tuned", "Never undone", "Frozen verdict", "Tuned verdict"]
    for group in groups:
        rows = [[title(task), *cells([task]), *found[task][1]] for task in GROUPS[group]]
        print_table(header, [*rows, [f"Mean of {group}", *cells(GROUPS[group]), "", ""]])


if __name__ == "__main__":
    main()
