"""A domain that is a `path label` list, a CSV or a TSV."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hf_fairda.data.columns import list_by_column
from hf_fairda.data.labels import are_ids, class_key, class_name
from hf_fairda.data.layout import Folder
from hf_fairda.data.list_paths import find_files, split_path
from hf_fairda.data.list_text import read_table
from hf_fairda.data.listing import Listing
from hf_fairda.data.storage import from_files
from hf_fairda.errors import FairDAError

_AGREEMENT = 0.9  # Published lists have a few images filed under another class.
_NO_VALUE = re.compile(r"nan|n/a|null|-?inf|#.+", re.IGNORECASE)


def read_list(file: Path, data_root: Path | None, labels: Sequence[str] | None) -> Listing:
    written, columns = read_table(file)
    paths = find_files(written, file, data_root)
    if paths is None:
        raise FairDAError(
            f"The images that {file} lists, such as {written[0]}, are not under {data_root or file.parent}. "
            "Set --data_root to the folder that holds them."
        )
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
