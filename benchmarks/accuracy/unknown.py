"""Targets with images of classes that the source lacks, and what looking for them costs where there are none."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset, Value, concatenate_datasets, disable_progress_bars

from benchmarks.accuracy.tasks import (
    HARD,
    OFFICE,
    RESNET,
    SUITE,
    TO_DSLR,
    Case,
    Task,
    data_parser,
    domain,
    run_on,
    taught,
    whole,
)
from benchmarks.harness import print_table
from hf_fairda.data.labels import label_ids, row_classes

OFFICE_KNOWN, OFFICE_UNKNOWN = range(10), range(20, 31)


def named(dataset: Dataset, classes: Sequence[int] | None = None) -> Dataset:
    """Those classes' rows, labelled by name."""
    if classes is not None:
        dataset = dataset.select(np.flatnonzero(np.isin(label_ids(dataset), classes))).flatten_indices()
    return dataset.remove_columns("label").add_column("label", row_classes(dataset), feature=Value("string"))


def split(root: Path, task: Task, known: Sequence[int], unknown: Sequence[int]) -> tuple[Dataset, Dataset, Dataset]:
    """The source, the target's known images and its unknown ones."""
    source, target, _ = whole(root, task)
    return named(source, known), named(target, known), named(target, unknown)


def with_strangers(root: Path, task: Task) -> tuple[Dataset, Dataset, Dataset]:
    source, target, _ = whole(root, task)
    return source, named(target), named(domain(root / task[1].replace("field/", "field-unknown/")))


def without_a_quarter(root: Path, task: Task) -> tuple[Dataset, Dataset, Dataset]:
    classes = np.random.default_rng(0).permutation(label_ids(whole(root, task).source).max() + 1).tolist()
    return split(root, task, classes[len(classes) // 4 :], classes[: len(classes) // 4])


def open_figures(source: Dataset, known: Dataset, unknown: Dataset, **options: Any) -> list[float]:
    target = concatenate_datasets([known, unknown])
    clean, mixed = (run_on(Case(source, rows, known), **options).results for rows in (known, target))
    case, options = Case(source, target, target), options | {"open_set": True}
    opened = run_on(case, **options).results
    truth = [name if name in opened["class_names"] else "unknown" for name in row_classes(target)]
    reviewed = taught(case, [entry["path"] for entry in opened["review"]], truth, **options).results
    shares = len(unknown) / len(target), mixed["estimates"]["unknown_share"]
    return [*shares, clean["mean_class_accuracy"], mixed["mean_class_accuracy"], opened["h_score"], reviewed["h_score"]]


def closed_figures(case: Case, **options: Any) -> list[float]:
    plain, opened = (run_on(case, open_set=is_open, **options).results for is_open in (False, True))
    return [plain["estimates"]["unknown_share"], plain["mean_class_accuracy"] - opened["mean_class_accuracy"]]


def main() -> None:
    disable_progress_bars()
    root, six = data_parser(__doc__).parse_args().data, [*OFFICE, *TO_DSLR]
    office = [split(root, task, OFFICE_KNOWN, OFFICE_UNKNOWN) for task in six]
    groups: dict[str, tuple[list, dict]] = {
        "Leaves, with 150 of other crops": ([with_strangers(root, SUITE[0])], {}),
        "Signs, with 150 other signs": ([with_strangers(root, SUITE[4])], {}),
        "Office-31's open split": (office, {}),
        "The same on ResNet-50": (office, {"backbone": RESNET}),
        "Field suite, a quarter of the classes unknown": ([without_a_quarter(root, task) for task in SUITE], {}),
    }
    print_table(
        [
            "Target",
            "Unknown",
            "Estimated",
            "Known classes, clean target",
            "With the unknowns",
            "H-score",
            "After a review",
        ],
        (
            [name, *(f"{100 * each:.1f}" for each in np.mean([open_figures(*one, **options) for one in parts], axis=0))]
            for name, (parts, options) in groups.items()
        ),
    )
    closed: dict[str, tuple[list, dict]] = {
        "Field suite": (SUITE, {}),
        "Hard cases": (HARD, {}),
        "Office-31": (six, {}),
        "Office-31 on ResNet-50": (six, {"backbone": RESNET}),
    }
    found = {
        name: 100 * np.array([closed_figures(whole(root, task), **options) for task in some])
        for name, (some, options) in closed.items()
    }
    print_table(
        ["No unknowns", "Largest estimated share", "Mean cost of --open_set", "Largest cost"],
        (
            [name, *(f"{each:.1f}" for each in (rows[:, 0].max(), rows[:, 1].mean(), rows[:, 1].max()))]
            for name, rows in found.items()
        ),
    )


if __name__ == "__main__":
    main()
