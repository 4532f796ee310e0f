"""Classes are matched across domains by name, never by id."""

import functools
import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Dataset

from hf_fairda.data.storage import read_column, with_labels, without_labels
from hf_fairda.errors import FairDAError, counted, listed

UNLABELLED = -1
#: A model's class of this name stands for every class that the model lacks.
UNKNOWN = "unknown"
_DASHES = re.compile(r"[\u2010-\u2015\u2212]")
# A hyphen at either end is a sign, as in `A-` and `-1`. Between two digits, any separator keeps two numbers apart.
_SEPARATORS = re.compile(r"(?<=\d)([\s_-]+)(?=\d)|(?<=[^\s_-])[\s_-]+(?=[^\s_-])|[\s_\u200b\ufeff]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_MISSING = re.compile(r"<?n/?a>?|nan|null|\\N|-?inf|#N/A|#[A-Z/0]+[!?]|unlabell?ed|[-?–—]+", re.IGNORECASE)
_FLOAT = re.compile(r"-?\d+(\.0+|(\.\d+)?[eE]\+\d\d)")  # How pandas, NumPy and spreadsheets may write an id.


@functools.lru_cache(maxsize=2**14)
def class_key(name: str) -> str:
    """What is left of a name without its case, its Unicode form and the separators between its words."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    return _SEPARATORS.sub(lambda found: "-" if found[1] else "", _DASHES.sub("-", folded)) or folded


def is_missing_mark(name: str) -> bool:
    """As R, pandas, databases and spreadsheets write an empty cell. Such a name may still be a class."""
    return bool(_MISSING.fullmatch(name))


def class_name(value: object) -> str | None:
    """The class that a cell names, or None for an empty cell, -1 or -100."""
    text = "" if value is None or value != value else unicodedata.normalize("NFC", str(value)).strip("\0").strip()
    if _FLOAT.fullmatch(text) and float(text).is_integer():
        text = str(int(float(text)))
    return None if text in ("", "-1", "-100") else text


def unknown_id(names: Iterable[str]) -> int | None:
    return next((index for index, name in enumerate(names) if class_key(name) == UNKNOWN), None)


def spelling_in(names: Sequence[str]) -> Callable[[str], str | None]:
    """Finds the name that a label means, also where a spreadsheet has made `007` into `7`."""
    numbers = [name for name in names if name.isdecimal()]
    by_value = {str(int(name)): name for name in numbers} if len(set(map(int, numbers))) == len(numbers) else {}
    by_key = by_value | {class_key(name): name for name in names}
    return lambda label: by_key.get(class_key(label))


def are_ids(classes: Iterable[str | None]) -> bool:
    return all(name.isdecimal() for name in set(classes) if name)


def ids_by_key(names: Iterable[str]) -> dict[str, int]:
    """Each name's position, by `class_key`. Names that share a key cannot be matched across domains."""
    names = list(names)
    ids: dict[str, int] = {}
    for position, name in enumerate(names):
        first = ids.setdefault(class_key(name), position)
        if first != position:
            raise FairDAError(
                f"The classes '{names[first]}' and '{name}' differ only in case, spaces, hyphens or underscores. "
                "Merge them or rename one."
            )
    return ids


def row_classes(dataset: Dataset, column: str = "label") -> list[str | None]:
    """Each row's class name, from a column of ClassLabel ids, strings or numbers."""
    feature, values = dataset.features[column], read_column(dataset, column)
    if pa.types.is_nested(values.type):
        raise FairDAError(f"The column '{column}' holds several values a row. Give each image one class.")
    cells = values.to_pylist()
    if isinstance(feature, ClassLabel):
        names: dict[object, str | None] = dict(enumerate(feature.names))
    else:
        names = {cell: class_name(cell) for cell in set(cells)}
    return [names.get(cell) for cell in cells]


def present_classes(classes: Iterable[str | None]) -> list[str]:
    """Numbers first and by value, so that a user's own ids stay the model's, and then words."""
    names = sorted(name for name in set(classes) if name is not None)
    return sorted(names, key=lambda name: float(name) if _NUMBER.fullmatch(name) else math.inf)


def label_ids(dataset: Dataset) -> np.ndarray:
    """The `label` column as int64, with -1 for an unlabelled row. Strings are numbered in sorted order."""
    _require_labels(dataset)
    values = read_column(dataset, "label")
    if pa.types.is_integer(values.type):
        return values.cast(pa.int64()).fill_null(UNLABELLED).to_numpy().copy()
    classes = row_classes(dataset)
    return _ids_in(present_classes(classes), classes)


def align_labels(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Renumber `label` to follow `names`. Other classes become -1; with none in common the column is dropped."""
    _require_labels(dataset)
    feature = dataset.features["label"]
    if isinstance(feature, ClassLabel) and feature.names == list(names):
        return dataset
    aligned, problems = label_rows(dataset, row_classes(dataset), names)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return aligned


def label_rows(
    dataset: Dataset, classes: Sequence[str | None], names: Sequence[str] | None, count_images: bool = True
) -> tuple[Dataset, list[str]]:
    """Label each row by its class name, following `names` or else sorted order. Also says what did not match."""
    present = present_classes(classes)
    names = present if names is None else names
    ids, known = _ids_in(names, classes), ids_by_key(names)
    unknown = [name for name in present if class_key(name) not in known]
    # People also give that name to a folder of images that no one has labelled.
    if all(class_key(name) == UNKNOWN or class_key(name) not in known for name in present):
        problem = f"None of the labels ({listed(unknown)}) is a known class ({listed(names)}), so nothing is scored."
        return without_labels(dataset), [problem] if unknown else []
    ids_by_key(present)
    if UNKNOWN in known:
        ids[(ids == UNLABELLED) & [name is not None for name in classes]] = known[UNKNOWN]
        return with_labels(dataset, ids, names), []
    labelled = with_labels(dataset, ids, names)
    if not unknown:
        return labelled, []
    count = f" ({counted(int((ids == UNLABELLED).sum()) - classes.count(None), 'image')})" * count_images
    return labelled, [f"Classes that the source lacks are not scored: {listed(unknown, 20)}{count}."]


def class_names(labels: Iterable[object]) -> list[str]:
    """The names that a user gave as `labels`. Numbers become names, as they do in a table."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise FairDAError(f"labels takes the classes' names, such as ['cat', 'dog'], not {labels!r}.")
    return [str(label) if isinstance(label, str) else class_name(label) or str(label) for label in labels]


def labels_of(dataset: Dataset, names: Sequence[str]) -> np.ndarray | None:
    """Ids into `names`, matched by name, with -1 for no label; `None` where no row has one."""
    if "label" in dataset.column_names:
        dataset = align_labels(dataset, names)
    labels = label_ids(dataset) if "label" in dataset.column_names else None
    return labels if labels is not None and (labels >= 0).any() else None


def _ids_in(names: Sequence[str], classes: Sequence[str | None]) -> np.ndarray:
    known = ids_by_key(names)
    ids = {name: UNLABELLED if name is None else known.get(class_key(name), UNLABELLED) for name in set(classes)}
    return np.fromiter(map(ids.__getitem__, classes), np.int64, len(classes))


def _require_labels(dataset: Dataset) -> None:
    if "label" not in dataset.column_names:
        raise FairDAError(f"The dataset has no 'label' column, only: {listed(dataset.column_names)}.")
