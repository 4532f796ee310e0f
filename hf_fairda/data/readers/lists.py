"""A domain that is a `path label` list, a CSV or a TSV."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from hf_fairda.data.decoding import IMAGE_SUFFIXES, is_image_name
from hf_fairda.data.labels import are_ids, class_key, class_name
from hf_fairda.data.readers.columns import IMAGE_HEADINGS, LABEL_HEADINGS, REVIEW_COLUMNS, find_heading, list_by_column
from hf_fairda.data.readers.list_paths import find_files, split_path
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.nesting import Folder
from hf_fairda.data.readers.table import Table, read_table
from hf_fairda.data.storage import from_files
from hf_fairda.errors import FairDAError

_AGREEMENT = 0.9  # Published lists have a few images filed under another class.
_NO_VALUE = re.compile(r"nan|n/a|null|-?inf|#.+", re.IGNORECASE)
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
PATH_THEN_LABEL = re.compile(rf"""["']?(.+(?:{_SUFFIX}))["']?(?:\s+"?(.*?)"?)?""", re.IGNORECASE)
_SEVERAL_NUMBERS = re.compile(r"[-\d.]+(\s+[-\d.]+)+")

Columns = tuple[list[str], dict[str, list[str]]]  # The paths as written, and the other columns by heading.


def read_list(file: Path, data_root: Path | None, labels: Sequence[str] | None, split: str = "train") -> Listing:
    written, columns = read_columns(file)
    paths = find_files(written, file, data_root)
    if paths is None:
        raise FairDAError(
            f"The images that {file} lists, such as {written[0]}, are not under {data_root or file.parent}. "
            "Set --data_root to the folder that holds them."
        )
    if find_heading(list(columns), REVIEW_COLUMNS[-1:]) and (labels is not None or split == "test"):
        problem = (
            f"{file.name} lists images picked for being hard, so they are not scored. --target_labels learns them."
        )
        return Listing(from_files(paths), [None] * len(paths), [problem])
    listing = list_by_column(from_files(paths), list(columns), lambda name: list(map(class_name, columns[name])))
    folders = [split_path(path)[0] for path in written]
    if are_ids(listing.classes):
        listing.classes = _names_for_ids(listing.classes, folders, labels or ())
    elif rows := _stray_text_among_ids(listing.classes, folders):
        raise FairDAError(
            f"The labels in {file} are numbers, but {written[rows[0]]} has '{listing.classes[rows[0]]}'. "
            "Give it its class's number, or -1 for none."
        )
    return listing


def read_columns(file: Path) -> Columns:
    table = read_table(file, [IMAGE_HEADINGS, LABEL_HEADINGS], PATH_THEN_LABEL.fullmatch)
    paths, columns = _under_header(table) if table.header and table.rows else _path_then_label(table)
    if not paths:
        raise FairDAError(
            f"{file} lists no image. Give each row the path of one, with its extension, and optionally a label."
        )
    return paths, columns


def _under_header(table: Table) -> Columns:
    with_images = [i for i, cell in enumerate(table.rows[0].cells) if is_image_name(cell)] or [0]
    named = find_heading([table.header[i] for i in with_images], IMAGE_HEADINGS)
    path_at = table.header.index(named) if named else with_images[0]
    for line, cells in table.rows:
        if not is_image_name(cells[path_at]):
            raise _no_image(table.file, line, cells)
    columns = {name: table.column(i) for i, name in enumerate(table.header) if i not in with_images}
    return table.column(path_at), columns


def _path_then_label(table: Table) -> Columns:
    paths, labels = [], []
    for line, cells in table.rows:
        filled = sorted(filter(None, cells), key=lambda cell: not is_image_name(cell))
        if len(filled) > 2:
            raise FairDAError(
                f"{table.file}, line {line}, has over two cells. Add a header with the columns path and label."
            )
        if match := PATH_THEN_LABEL.fullmatch(" ".join(filled)):
            if _SEVERAL_NUMBERS.fullmatch(label := match[2] or ""):
                raise FairDAError(f"{table.file}, line {line}, has several labels ({label}). Give each image one.")
            paths.append(match[1])
            labels.append(label)
        elif not filled[0].startswith("#"):
            raise _no_image(table.file, line, filled)
    return paths, {"label": labels}


def _no_image(file: Path, line: int, cells: Iterable[str]) -> FairDAError:
    text = " ".join(cells).strip()
    return FairDAError(f"{file}, line {line}, names no image file: '{text[:80]}'. Correct or remove the line.")


def _stray_text_among_ids(classes: list[str | None], folders: Sequence[Folder]) -> list[int]:
    """The rows with text that cannot be a class: the other labels stand for folders, or it marks a missing value."""
    ids = [label if label and label.isdecimal() else None for label in classes]
    rows = [row for row, label in enumerate(classes) if label and not ids[row]]
    if len(set(ids) - {None}) < 2:
        return []
    if _names_for_ids(ids, folders, ()) != ids:
        return rows
    return [row for row in rows if _NO_VALUE.fullmatch(str(classes[row]))]


def _names_for_ids(ids: list[str | None], folders: Sequence[Folder], labels: Sequence[str]) -> list[str | None]:
    """Lists number their classes differently, so an id takes the name of the folder that it stands for, if any."""
    pairs = Counter((label, folder) for label, folder in zip(ids, folders, strict=True) if label)
    deepest = max((len(folder) for _, folder in pairs), default=0)
    readings = [names for up in range(1, deepest + 1) if (names := _folder_of_each_id(pairs, up))]
    readings.append({label: label for label, _ in pairs})
    known = set(map(class_key, labels))
    # With several ids, folders that follow them are the classes, even if the bare ids would match `labels`.
    candidates = readings[:-1] if len(readings[-1]) > 1 and len(readings) > 1 else readings
    names = max(candidates, key=lambda names: sum(class_key(name) in known for name in names.values()))
    return [label and names[label] for label in ids]


def _folder_of_each_id(pairs: Counter[tuple[str, Folder]], up: int) -> dict[str, str] | None:
    """None unless the ids and the folders `up` levels above the images go together one to one."""
    votes: Counter[tuple[str, str]] = Counter()
    for (label, folder), count in pairs.items():
        votes[label, folder[-up] if len(folder) >= up else ""] += count
    names = {label: name for (label, name), _ in reversed(votes.most_common())}
    agreeing = sum(votes[pair] for pair in names.items())
    one_to_one = len(set(names.values()) - {""}) == len(names)
    return names if one_to_one and agreeing >= _AGREEMENT * votes.total() else None
