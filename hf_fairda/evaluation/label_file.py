"""Tables of labels for some of the target's images: writing `review.csv`, and reading it back however it was saved."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hf_fairda.data.decoding import is_image_name
from hf_fairda.data.labels import UNLABELLED, class_key, class_name, is_missing_mark, spelling_in
from hf_fairda.data.readers.columns import IMAGE_HEADINGS, LABEL_HEADINGS, REVIEW_COLUMNS, find_heading
from hf_fairda.data.readers.lists import read_paths_table
from hf_fairda.data.readers.path_matching import match_paths
from hf_fairda.data.readers.table import Table
from hf_fairda.errors import FairDAError, counted
from hf_fairda.evaluation.prediction_file import original_text, spreadsheet_text
from hf_fairda.features.rows import DomainImages
from hf_fairda.runtime.files import staged

_NO_ANSWER = {"none", "skip", "unsure", "-1"}
_FORMAT = "Give it the columns path and label, as review.csv has."


class Lesson(NamedTuple):
    """One filled row. `place` names its file and line."""

    path: str
    label: str
    place: str


def write_label_file(path: Path, rows: Iterable[tuple[str, str, str]]) -> None:
    with staged(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([REVIEW_COLUMNS, *(map(spreadsheet_text, row) for row in rows)])


def read_lessons(files: Sequence[str]) -> list[Lesson]:
    """The filled rows of all the files."""
    lessons = []
    for name in files:
        if not (file := Path(name).expanduser()).is_file():
            raise FairDAError(f"--target_labels {name} is not a file. Name a table with the columns path and label.")
        if not (filled := filled_rows(file)):
            raise FairDAError(
                f"{name} has no label yet. Fill its column `label`, or label the images in report.html and save the "
                "file from there. A `suggestion` counts only once it is copied into `label`."
            )
        lessons += filled
    return lessons


def filled_rows(file: Path) -> list[Lesson]:
    table = read_paths_table(file)
    lessons = []
    for row, (path, label) in enumerate(_paths_and_labels(table)):
        # Files that were joined repeat their header, perhaps with a byte order mark before it.
        if (name := label if label == "-1" else class_name(original_text(label))) and not find_heading(
            [path], IMAGE_HEADINGS
        ):
            lessons.append(Lesson(original_text(path), name, table.place(row)))
    return lessons


def _paths_and_labels(table: Table) -> Iterable[tuple[str, str]]:
    if table.header:
        path, label = (find_heading(table.header, headings) for headings in (IMAGE_HEADINGS, LABEL_HEADINGS))
        if not (path and label):
            raise FairDAError(f"It is not clear which columns of {table.file} hold the paths and labels. {_FORMAT}")
        yield from zip(*(table.column(table.header.index(name)) for name in (path, label)), strict=True)
        return
    for line, cells in table.rows:
        if len(cells) == 1 and not is_image_name(cells[0]):
            cells = cells[0].rsplit(maxsplit=1)
        if len(cells) > 2 and any(cells[2:]):
            raise FairDAError(f"{table.file}, line {line}, has over two cells, and the file has no header. {_FORMAT}")
        yield cells[0], "".join(cells[1:])


def answered(lessons: Sequence[Lesson], source_classes: Sequence[str]) -> list[Lesson]:
    """With the source's spelling of its classes, and without marks such as `?` and `n/a` that are none of them."""
    spelt = spelling_in(source_classes)
    found = [
        lesson._replace(label=spelt(lesson.label) or lesson.label)
        for lesson in lessons
        if spelt(lesson.label) or not (is_missing_mark(lesson.label) or class_key(lesson.label) in _NO_ANSWER)
    ]
    if lessons and not found:
        raise FairDAError(f"--target_labels names no class, only marks such as '{lessons[0].label}'.")
    return found


def taught_classes(lessons: Sequence[Lesson], target: DomainImages, class_names: Sequence[str]) -> np.ndarray:
    """For each of the target's rows, the id of the class that it was given, or -1. Copies share their label."""
    ids = {class_key(name): index for index, name in enumerate(class_names)}
    by_digest, used = dict[str, Lesson](), set[int]()
    paths = [target.path(row) for row in range(len(target))] if lessons else []
    for row, found in enumerate(match_paths([lesson.path for lesson in lessons], paths, longest_only=False)):
        used.update(found)
        for lesson in (lessons[position] for position in found):
            first = by_digest.setdefault(target.digests[row], lesson)
            if class_key(first.label) != class_key(lesson.label):
                raise FairDAError(
                    f"One image has two labels: '{first.label}' ({first.place}) and '{lesson.label}' ({lesson.place}). "
                    "Remove one of those rows."
                )
    if strays := [lesson for position, lesson in enumerate(lessons) if position not in used]:
        raise FairDAError(
            f"--target_labels has {counted(len(strays), 'labelled row')} for no readable image of the target, such as "
            f"'{strays[0].path[:200]}' ({strays[0].place}). Correct or remove them, or check --target."
        )
    return np.array(
        [ids[class_key(by_digest[one].label)] if one in by_digest else UNLABELLED for one in target.digests]
    )
