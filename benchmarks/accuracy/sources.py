"""Two sources against each alone, and no source against one."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from datasets import concatenate_datasets

from benchmarks.accuracy import tasks
from benchmarks.accuracy.tasks import RESNET, SMALL, SUITE, Case, domain, halves, mean_and_worst, recalls, run_on
from benchmarks.harness import print_table
from hf_fairda.runs.adapt import Run

OFFICE = [f"office31/{name}" for name in ("amazon", "dslr", "webcam")]
DIGITS = [f"field/digits/{name}" for name in ("mnist", "usps", "mnist_m")]
WHOLE_SMALL = {"backbone": SMALL, "squash": True, "crop_pct": 1.0}


def mean_of(runs: Sequence[Run], part: str | None = None) -> float:
    return mean_and_worst(recalls(runs, part).values())[0]


def two_sources(root: Path, names: Sequence[str], target: str, **options: Any) -> list[float]:
    """The gains of both sources, and of one merged list, over the better source alone."""
    sources, cases = [domain(root / name) for name in names if name != target], list(halves(root, (names[0], target)))
    *alone, both, merged = (
        mean_of([run_on(case._replace(source=source), **options) for case in cases])
        for source in (*sources, sources, concatenate_datasets(sources))
    )
    return [both - max(alone), merged - max(alone)]


def again(earlier: Run, case: Case, remembers: bool = True) -> Run:
    """The export stays in memory, so that its features are cached. Like a real one it has no text tower."""
    model = earlier.model.with_parts(earlier.model.backbone.light_copy(), earlier.model.head)
    model.backbone.text, model.memory = None, model.memory if remembers else {}
    tasks.in_memory["export"] = model
    return run_on(case._replace(source=None), backbone="export")


def without_source(root: Path, source: str, before: str | None, target: str, **options: Any) -> list[float]:
    """The export was adapted to `before`: the source itself, a third domain, or with `None` the target's other half."""
    cases = list(halves(root, (source, target)))
    if before is None:
        earlier = [run_on(case, **options) for case in cases]
        cases = [Case(case.source, case.evaluation, case.evaluation) for case in cases]
    else:
        earlier = [run_on(tasks.whole(root, (source, before)), **options)] * len(cases)
    new, bare = ([again(*pair, remembers) for pair in zip(earlier, cases, strict=True)] for remembers in (True, False))
    return [mean_of(new, "baseline"), mean_of(new), mean_of(bare), mean_of([run_on(case, **options) for case in cases])]


def main() -> None:
    root, rows = tasks.data_parser(__doc__).parse_args().data, []
    backbones: dict[str, tuple[list, dict]] = {
        "auto": ([OFFICE, DIGITS], {}),
        "DINOv2-small": ([OFFICE, DIGITS], WHOLE_SMALL),
        "ResNet-50": ([OFFICE], {"backbone": RESNET}),
    }
    for name, (groups, options) in backbones.items():
        gains = np.array([two_sources(root, names, target, **options) for names in groups for target in names])
        rows.append([name, *(f"{gain:+.1f}" for column in gains.T for gain in (column.mean(), column.min()))])
    print_table(["Backbone", "Two sources, mean gain", "Least", "Merged, mean gain", "Least"], rows)

    groups_of_tasks: dict[str, list[tuple[str, str | None, str]]] = {
        "Field suite": [(source, source, target) for source, target in SUITE],
        "Field suite, more of the same target": [(source, None, target) for source, target in SUITE],
        "Office-31": [(first, second, third) for first, second, third in itertools.permutations(OFFICE)],
    }
    rows = []
    for (title, some), name in itertools.product(groups_of_tasks.items(), ("auto", "DINOv2-small")):
        found = np.array([without_source(root, *task, **backbones[name][1]) for task in some])
        least = (found[:, 1:3] - found[:, :1]).min(0)
        rows.append([title, name, *(f"{each:.1f}" for each in found.mean(0)), "{:+.1f}, {:+.1f}".format(*least)])
    columns = ["Tasks", "Backbone", "Left alone", "No source", "From the head alone", "With the source", "Least gains"]
    print_table(columns, rows)


if __name__ == "__main__":
    main()
