"""A domain that is a table of paths: a `path label` list, a CSV or JSON records."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from datasets import Dataset

from hf_fairda.data.decoding import IMAGE_SUFFIXES, is_image_name
from hf_fairda.data.labels import are_ids, class_key
from hf_fairda.data.readers.cells import names_for_ids
from hf_fairda.data.readers.columns import (
    ID_HEADINGS,
    IMAGE_HEADINGS,
    LABEL_HEADINGS,
    REVIEW_COLUMNS,
    Columns,
    find_heading,
)
from hf_fairda.data.readers.list_paths import find_files, split_path
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.table import Table, read_table
from hf_fairda.data.storage import from_files
from hf_fairda.errors import FairDAError, counted

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
PATH_THEN_LABEL = re.compile(rf"""["']?(.+(?:{_SUFFIX})(?:\?\S*)?)["']?(?:\s+"?(.*?)"?)?""", re.IGNORECASE)
_SEVERAL_NUMBERS = re.compile(r"[-\d.]+(\s+[-\d.]+)+")


def read_paths_table(file: Path, content: bytes | None = None) -> Table:
    return read_table(file, [(*IMAGE_HEADINGS, *ID_HEADINGS), LABEL_HEADINGS], PATH_THEN_LABEL.fullmatch, content)


def read_list(table: Table, data_root: Path | None, labels: Sequence[str] | None, split: str = "train") -> Listing:
    file, (written, columns) = table.file, paths_and_columns(table)
    paths = located(written, file, data_root)
    if sum(map(is_image_name, written)) > len(written) / 2:
        for row, path in enumerate(written):
            if not is_image_name(path) and not os.path.isfile(paths[row]):
                raise _no_image(columns.place(row), [path])
    if find_heading(list(columns.cells), REVIEW_COLUMNS[-1:]) and (labels is not None or split == "test"):
        problem = (
            f"{file.name} lists images picked for being hard, so they are not scored. --target_labels learns them."
        )
        return Listing(from_files(paths), [None] * len(paths), [problem])
    return list_rows(from_files(paths), paths, columns, labels)


def located(written: Sequence[str], file: Path, data_root: Path | None) -> list[str]:
    if paths := find_files(written, file, data_root):
        return paths
    raise FairDAError(
        f"The images that {file.name} lists, such as {written[0]}, are not under {data_root or file.parent}. "
        "Set --data_root to the folder that holds them."
    )


def list_rows(images: Dataset, paths: Sequence[str], columns: Columns, labels: Sequence[str] | None) -> Listing:
    """Classes for rows that may name one image twice, and whose numbers may stand for its folders."""
    listing = columns.listing(images, labels)
    ids = [name if name and name.isdecimal() else None for name in listing.classes]
    names = names_for_ids(ids, columns.folders, labels or ())
    if are_ids(listing.classes):
        listing.classes = names
    elif names != ids and len(set(ids) - {None}) > 1:
        row = next(row for row, name in enumerate(listing.classes) if name and not ids[row])
        raise FairDAError(
            f"{columns.place(row)}, has '{listing.classes[row]}' among numbers. Give its number, or -1 for none."
        )
    classes, first, disputed = listing.classes, dict[str, int](), set[str]()
    for row in (row for row, name in enumerate(classes) if name):
        earlier = first.setdefault(paths[row], row)
        if earlier != row and class_key(str(classes[earlier])) != class_key(str(classes[row])):
            if labels is None:
                raise FairDAError(
                    f"{paths[row]} has two labels: '{classes[earlier]}' ({columns.place(earlier)}) and "
                    f"'{classes[row]}' ({columns.place(row)}). Remove one of those rows."
                )
            disputed.add(paths[row])
    if disputed:
        listing.classes = [None if path in disputed else name for path, name in zip(paths, classes, strict=True)]
        listing.problems.append(
            f"Not scored for having two labels: {counted(len(disputed), 'image')}, as {min(disputed)}."
        )
    return listing


def paths_and_columns(table: Table) -> tuple[list[str], Columns]:
    """The paths as they are written, and the other columns."""
    table = table if table.header else _path_then_label(table)
    if not table.rows:
        raise FairDAError(f"{table.file} lists no image. Give it the column path, and optionally the column label.")
    with_images = [name for name, cell in zip(table.header, table.rows[0].cells, strict=True) if is_image_name(cell)]
    headings = with_images or table.header
    path_at = table.header.index(find_heading(headings, (*IMAGE_HEADINGS, *ID_HEADINGS)) or headings[0])
    written = table.column(path_at)
    if "" in written:
        raise _no_image(table.place(row := written.index("")), table.rows[row].cells)
    cells = {name: table.column(i) for i, name in enumerate(table.header) if i != path_at and name not in with_images}
    return written, Columns(cells, [split_path(path)[0] for path in written], table.place)


def _path_then_label(table: Table) -> Table:
    rows = []
    for at, row in enumerate(table.rows):
        filled = sorted(filter(None, row.cells), key=lambda cell: not is_image_name(cell))
        if len(filled) > 2:
            raise FairDAError(f"{table.place(at)}, has over two cells. Add a header with the columns path and label.")
        if match := PATH_THEN_LABEL.fullmatch(" ".join(filled)):
            if _SEVERAL_NUMBERS.fullmatch(label := match[2] or ""):
                raise FairDAError(f"{table.place(at)}, has several labels ({label}). Give each image one.")
            rows.append(row._replace(cells=[match[1], label]))
        elif not filled[0].startswith("#"):
            raise _no_image(table.place(at), filled)
    return Table(table.file, ["path", "label"], rows)


def _no_image(place: str, cells: Iterable[str]) -> FairDAError:
    return FairDAError(f"{place}, names no image file: '{' '.join(cells).strip()[:80]}'. Correct or remove the line.")
