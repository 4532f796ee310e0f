"""The source, target and evaluation data of a run, checked before anything is trained."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from datasets import Dataset

from hf_fairda.data.classes import joint_classes
from hf_fairda.data.images import ImageRows
from hf_fairda.data.imbalance import check_imbalance, make_imbalanced
from hf_fairda.data.labels import (
    UNKNOWN,
    UNLABELLED,
    label_ids,
    label_rows,
    present_classes,
    row_classes,
)
from hf_fairda.data.load import DataRoot, Domain, Spec, locate
from hf_fairda.data.readability import FINDINGS, ReadabilityCheck, digests_of
from hf_fairda.data.storage import take_rows, without_labels
from hf_fairda.errors import FairDAError, counted, listed


@dataclass
class Domains:
    """`target` has no labels. In `evaluation`, a row whose label is -1 is predicted but not scored."""

    sources: list[Dataset]
    target: Dataset
    evaluation: Dataset
    class_names: list[str]
    unreadable: dict[str, list[str]]
    duplicates: list[tuple[str, str]]
    notes: list[str]


@dataclass
class _Checked:
    dataset: Dataset
    unreadable: list[str]
    notes: list[str]


def prepare_domains(
    sources: Spec | list[Spec],
    target: Spec,
    eval_data: Spec | None = None,
    *,
    data_root: DataRoot = None,
    imbalance_ratio: float | None = None,
    tail: str = "natural",
    seed: int = 0,
    model_classes: Callable[[list[str]], list[str]] = list,
) -> Domains:
    """Load the domains, drop unreadable images and apply the imbalance protocol.

    `model_classes` makes the model's classes from those of all the sources.
    """
    check_imbalance(imbalance_ratio, tail)
    # All are located first, so that a mistyped one is reported before another is downloaded.
    source_domains = [locate(spec, data_root) for spec in (sources if isinstance(sources, list) else [sources])]
    target_domain, eval_domain = locate(target, data_root), None if eval_data is None else locate(eval_data, data_root)
    if eval_domain is None and target_domain.has_test_split:
        eval_domain = target_domain

    check, several = ReadabilityCheck(), len(source_domains) > 1
    roles = {
        f"source {number}" if several else "source": _labelled_only(_load(one, None, "train", check), one.name, several)
        for number, one in enumerate(source_domains, 1)
    }
    source_rows = [checked.dataset for checked in roles.values()]
    class_names = model_classes(joint_classes([rows.features["label"].names for rows in source_rows]))
    roles["target"] = _load(target_domain, class_names, "train", check)
    roles["evaluation"] = _load(eval_domain, class_names, "test", check) if eval_domain else roles["target"]
    notes = [
        f"{role.capitalize()}: {note}"
        for role, checked in roles.items()
        if role != "evaluation" or eval_domain
        for note in checked.notes
    ]
    if not eval_domain and roles["target"].unreadable:
        notes.append("Evaluation: The target's unreadable images are in neither the predictions nor the scores.")
    target_rows, evaluation = roles["target"].dataset, roles["evaluation"].dataset
    notes += _unscored(evaluation, class_names)

    if imbalance_ratio is not None:
        reference = target_rows if "label" in target_rows.column_names else None
        source_rows = [make_imbalanced(rows, imbalance_ratio, tail, seed, reference) for rows in source_rows]
        if reference is None:
            notes.append("The target has no labels, so only the source was made imbalanced.")
        else:
            target_rows = make_imbalanced(target_rows, imbalance_ratio, "natural", seed)

    duplicates = [pair for rows in source_rows for pair in _duplicates(rows, evaluation)]
    if duplicates:
        notes.append(f"Evaluation: The source has an identical copy of {counted(len(duplicates), 'image')}.")
    unreadable = {role: checked.unreadable for role, checked in roles.items() if checked.unreadable}
    return Domains(source_rows, without_labels(target_rows), evaluation, class_names, unreadable, duplicates, notes)


def drop_unreadable(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """Leave out the images that are missing, truncated or otherwise unreadable.

    Args:
        dataset: A domain from `load_domain`.

    Returns:
        The rows whose image decodes, and the paths of the others.

    Example:
        >>> photos, broken = drop_unreadable(load_domain("photos/"))
    """
    readable, unreadable = ReadabilityCheck().split(dataset)
    return readable.remove_columns(FINDINGS) if unreadable else dataset, unreadable


def _load(domain: Domain, labels: list[str] | None, split: str, check: ReadabilityCheck) -> _Checked:
    dataset, problems, provenance = domain.load(labels, split)
    if labels is None and "label" not in dataset.column_names:
        fix = "Sort its images into one folder per class, or list them in a CSV with the columns path and label."
        raise FairDAError(" ".join([f"The source, {domain.name}, needs at least two classes.", *problems, fix]))
    readable, unreadable = check.split(dataset)
    if not len(readable):
        raise FairDAError(f"No image of {domain.name} can be read ({listed(unreadable, 2)}). Check those files.")
    notes = provenance + problems
    if unreadable:
        notes.append(f"Left out {counted(len(unreadable), 'image')} of {len(dataset):,} that could not be read.")
    if "label" in readable.column_names and labels and (label_ids(readable) == UNLABELLED).all():
        readable = without_labels(readable)
    return _Checked(readable, unreadable, notes)


def _labelled_only(source: _Checked, name: str, has_others: bool) -> _Checked:
    labelled = np.flatnonzero(label_ids(source.dataset) != UNLABELLED)
    if len(labelled) < len(source.dataset):
        source.notes.append(f"Left out {counted(len(source.dataset) - len(labelled), 'image')} without a class.")
        source.dataset = take_rows(source.dataset, labelled)
    classes = row_classes(source.dataset)
    present = present_classes(classes)
    if len(present) < (1 if has_others else 2):
        raise FairDAError(f"The source, {name}, needs readable images of at least two classes. Add another class.")
    first, paths = dict[str, int](), ImageRows(source.dataset).paths
    copies = [(first.setdefault(digest, row), row) for row, digest in enumerate(digests_of(source.dataset))]
    if twice := [(paths[one], paths[other]) for one, other in copies if classes[one] != classes[other]]:
        one, other = (os.path.join(*Path(path).parts[-2:]) for path in twice[0])
        source.notes.append(f"Another class has a copy of {counted(len(twice), 'image')}, as with {one} and {other}.")
    if emptied := sorted(set(source.dataset.features["label"].names) - set(present)):
        source.notes.append(f"Left out the classes with no readable image: {listed(emptied, 20)}.")
        source.dataset, _ = label_rows(source.dataset, classes, None)
    return source


def _unscored(evaluation: Dataset, class_names: list[str]) -> list[str]:
    if "label" not in evaluation.column_names:
        return []
    ids = label_ids(evaluation)
    notes = []
    if unlabelled := int((ids == UNLABELLED).sum()):
        notes.append(
            f"Evaluation: The scores leave out {counted(unlabelled, 'image')} of {len(ids):,} with no known class."
        )
    if absent := [class_names[i] for i in np.setdiff1d(np.arange(len(class_names)), ids) if class_names[i] != UNKNOWN]:
        notes.append(f"Evaluation: The scores leave out the classes with no image: {listed(absent, 20)}.")
    return notes


def _duplicates(source: Dataset, evaluation: Dataset) -> list[tuple[str, str]]:
    """One pair for each evaluated image that is also trained on."""
    trained_on = dict(zip(reversed(digests_of(source)), reversed(ImageRows(source).paths), strict=True))
    evaluated = dict(zip(ImageRows(evaluation).paths, digests_of(evaluation), strict=True))
    return [(trained_on[digest], path) for path, digest in evaluated.items() if digest in trained_on]
