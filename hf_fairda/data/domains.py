"""The source, target and evaluation data of a run, checked before anything is trained."""

from dataclasses import dataclass

import numpy as np
from datasets import Dataset

from hf_fairda.data.images import ImageRows
from hf_fairda.data.imbalance import check_imbalance, make_imbalanced
from hf_fairda.data.labels import (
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

    source: Dataset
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
    source: Spec,
    target: Spec,
    eval_data: Spec | None = None,
    *,
    data_root: DataRoot = None,
    imbalance_ratio: float | None = None,
    tail: str = "natural",
    seed: int = 0,
) -> Domains:
    """Load the domains with the source's classes, drop unreadable images and apply the imbalance protocol."""
    check_imbalance(imbalance_ratio, tail)
    # All three are located first, so that a mistyped one is reported before another is downloaded.
    source_domain, target_domain = locate(source, data_root), locate(target, data_root)
    eval_domain = None if eval_data is None else locate(eval_data, data_root)
    if eval_domain is None and target_domain.has_test_split:
        eval_domain = target_domain

    check = ReadabilityCheck()
    roles = {"source": _labelled_only(_load(source_domain, None, "train", check), source_domain.name)}
    class_names = roles["source"].dataset.features["label"].names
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
    notes += _unscored(roles["evaluation"].dataset, class_names)

    source_rows, target_rows = roles["source"].dataset, roles["target"].dataset
    if imbalance_ratio is not None:
        reference = target_rows if "label" in target_rows.column_names else None
        source_rows = make_imbalanced(source_rows, imbalance_ratio, tail, seed, reference)
        if reference is None:
            notes.append("The target has no labels, so only the source was made imbalanced.")
        else:
            target_rows = make_imbalanced(target_rows, imbalance_ratio, "natural", seed)

    duplicates = _duplicates(source_rows, roles["evaluation"].dataset)
    if duplicates:
        notes.append(f"Evaluation: The source has an identical copy of {counted(len(duplicates), 'image')}.")
    unreadable = {role: checked.unreadable for role, checked in roles.items() if checked.unreadable}
    evaluation = roles["evaluation"].dataset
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


def _labelled_only(source: _Checked, name: str) -> _Checked:
    labelled = np.flatnonzero(label_ids(source.dataset) != UNLABELLED)
    if len(labelled) < len(source.dataset):
        source.notes.append(f"Left out {counted(len(source.dataset) - len(labelled), 'image')} without a class.")
        source.dataset = take_rows(source.dataset, labelled)
    classes = row_classes(source.dataset)
    present = present_classes(classes)
    if len(present) < 2:
        raise FairDAError(f"The source, {name}, needs readable images of at least two classes. Add another class.")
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
    if absent := [class_names[i] for i in np.setdiff1d(np.arange(len(class_names)), ids)]:
        notes.append(f"Evaluation: The scores leave out the classes with no image: {listed(absent, 20)}.")
    return notes


def _duplicates(source: Dataset, evaluation: Dataset) -> list[tuple[str, str]]:
    """One pair for each evaluated image that is also trained on."""
    trained_on = dict(zip(reversed(digests_of(source)), reversed(ImageRows(source).paths), strict=True))
    evaluated = dict(zip(ImageRows(evaluation).paths, digests_of(evaluation), strict=True))
    return [(trained_on[digest], path) for path, digest in evaluated.items() if digest in trained_on]
