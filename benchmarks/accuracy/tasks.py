"""The accuracy benchmarks' tasks, and how they are cut and scored."""

import argparse
import csv
import functools
import io
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from datasets import Dataset

from hf_fairda import adapt, load_domain, load_model, make_imbalanced
from hf_fairda.data.images import ImageRows
from hf_fairda.data.labels import label_ids
from hf_fairda.metrics.worst_n.worst_n import scores_from_counts
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.runs.adapt import Run

Task = tuple[str, str]
RESNET, SMALL = "timm/resnet50.tv_in1k", "facebook/dinov2-small"
TAIL_RATIO = 0.05


def both_ways(folder: str, first: str, second: str) -> list[Task]:
    return [(f"{folder}/{first}", f"{folder}/{second}"), (f"{folder}/{second}", f"{folder}/{first}")]


FIELD = {
    "plant": both_ways("field/plant", "plantvillage", "plantdoc"),
    "blood": both_ways("field/blood", "pbc", "bccd"),
    "signs": both_ways("field/signs", "gtsrb", "italy"),
    "digits": both_ways("field/digits", "mnist", "usps"),
}
SUITE = [task for tasks in FIELD.values() for task in tasks]
HARD = [*both_ways("field/steel", "neu", "xsdd"), ("field/digits/mnist", "field/digits/mnist_m")]
OFFICE = [("office31/dslr", "office31/amazon"), *both_ways("office31", "webcam", "amazon")]
OFFICE += [("office31/dslr", "office31/webcam")]
TO_DSLR = [("office31/amazon", "office31/dslr"), ("office31/webcam", "office31/dslr")]
PACS = both_ways("pacs", "photo", "sketch")

domain = functools.cache(load_domain)
_backbone = functools.cache(functools.partial(load_model, labels=("a", "b")))
#: Models that a run may name as its backbone without their being exported.
in_memory: dict[str, ImageClassifier] = {}


class Case(NamedTuple):
    source: Any
    target: Dataset
    evaluation: Dataset


def data_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder with field/, office31/ and pacs/")
    return parser


def run_on(case: Case, **options: Any) -> Run:
    """`adapt`, with each frozen backbone loaded once for all runs."""

    def load(name: str, labels: list[str] | None, **how: Any) -> ImageClassifier:
        return in_memory[name] if labels is None else _backbone(name, **how).with_new_head(labels)

    with (
        mock.patch("hf_fairda.training.committee.load_model", load),
        redirect_stderr(io.StringIO()),
        redirect_stdout(io.StringIO()),
    ):
        return adapt(case.source, case.target, eval_data=case.evaluation, logging_strategy="no", **options)


def taught(case: Case, paths: Sequence[str], truth: Sequence[str | None], **options: Any) -> Run:
    """With labels for those images of the target, whose classes are `truth`."""
    classes = dict(zip(ImageRows(case.target).paths, truth, strict=True))
    with tempfile.NamedTemporaryFile("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label"), *((path, classes[path]) for path in paths)])
        file.flush()
        return run_on(case, target_labels=file.name, **options)


def whole(root: Path, task: Task) -> Case:
    return cut(root, task, "as it is", 0)


def recalls(runs: Sequence[Run], part: str | None = None) -> dict[str, float]:
    """Each class's, over all the runs' evaluation images. `part` may be `baseline`."""
    results: list[Any] = [run.results for run in runs]
    right, images = Counter[str](), Counter[str]()
    for name, scored in (item for one in results for item in (one[part] if part else one)["per_class"].items()):
        right[name] += round(scored["accuracy"] * scored["images"])
        images[name] += scored["images"]
    return {name: right[name] / images[name] for name in images}


def mean_and_worst(by_class: Iterable[float]) -> np.ndarray:
    """The per-class mean and the worst fifth, in percent."""
    ranked = np.sort(list(by_class))
    return 100 * np.array([ranked.mean(), ranked[: max(1, round(len(ranked) / 5))].mean()])


def title(task: Task) -> str:
    return "→".join(Path(name).name for name in task)


def halves(root: Path, task: Task) -> Iterator[Case]:
    """Adapt on every second image and score the others, both ways round, so that no scored image was adapted on."""
    source, target = (domain(root / name) for name in task)
    order = np.argsort(ImageRows(target).paths)
    even, odd = target.select(order[::2]), target.select(order[1::2])
    yield from (Case(source, even, odd), Case(source, odd, even))


def cut(root: Path, task: Task, how: str, seed: int) -> Case:
    source, target = (domain(root / name) for name in task)
    rng, labels = np.random.default_rng(seed), label_ids(source)
    classes = rng.permutation(labels.max() + 1)

    def with_classes(dataset: Dataset) -> Dataset:
        present = classes[: 1 if how.startswith("one") else max(3, len(classes) // 3)]
        return dataset.select(np.flatnonzero(np.isin(label_ids(dataset), present)))

    if how in ("natural", "reversed"):
        tailed = make_imbalanced(source, TAIL_RATIO, how, seed, target), make_imbalanced(target, TAIL_RATIO, seed=seed)
        return Case(*tailed, target)
    if how.endswith("scored on all"):
        seen, unseen = target.train_test_split(0.5, seed=seed).values()
        return Case(source, with_classes(seen), unseen)
    if how == "same domain":
        source, target = target.train_test_split(0.5, seed=seed).values()
    elif how == "a third of the classes":
        target = with_classes(target)
    elif how == "two source images":
        dropped = [rng.permutation(np.flatnonzero(labels == label))[2:] for label in classes[: len(classes) // 6]]
        source = source.select(np.setdiff1d(np.arange(len(source)), np.concatenate(dropped)))
    sizes = {"50 target images": 50, "90% of the target": round(0.9 * len(target))}
    return Case(source, target.select(rng.permutation(len(target))[: sizes[how]]) if how in sizes else target, target)


def score(predictions: Sequence[np.ndarray], cases: Sequence[Case], worst: int | None = None) -> np.ndarray:
    """Per-class mean and worst-N in percent, of all the cases' predictions together. N is a fifth of the classes."""
    labels = np.concatenate([label_ids(case.evaluation) for case in cases])
    images, right = np.bincount(labels), np.bincount(labels, np.concatenate(predictions) == labels)
    worst = worst or max(1, round(len(images) / 5))
    scores = scores_from_counts(right[images > 0], images[images > 0], [worst])
    return 100 * np.array([scores["mean_class_accuracy"], scores[f"worst_{worst}"]])


def cell(scores: Sequence[np.ndarray] | np.ndarray) -> str:
    return "{:.1f} / {:.1f}".format(*np.mean(scores, axis=0))
