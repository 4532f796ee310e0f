"""From the cells of a table or a Dataset to one class for each row, or none."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from hf_fairda.data.labels import class_key, class_name, is_missing_mark
from hf_fairda.data.readers.nesting import Folder
from hf_fairda.errors import FairDAError, counted, listed

Classes = list[str | None]
_AGREEMENT = 0.9  # Published lists have a few images filed under another class.
_CODE = re.compile(r"[A-Z]{2}")
_A_LIST = re.compile(r"""[\[{]\s*["'\d].*[\]}]""", re.DOTALL)


def classes_in(
    cells: Sequence[str],
    folders: Sequence[Folder],
    known: Sequence[str] | None,
    place: Callable[[int], str],
    are_tags: bool,
    problems: list[str],
) -> Classes:
    """A cell that looks like a missing value, or like several classes, is a class only if the other data says so."""
    names = {cell: class_name(cell) for cell in set(cells)}
    present = set(filter(None, names.values()))
    vouched = set(map(class_key, {*(known or ()), *(name for folder in set(folders) for name in folder)}))
    if "-1" in vouched or (known is None and present == {"1"}):
        names |= {cell: "-1" for cell in names if cell in ("-1", "-1.0")}
    doubtful = {name for name in present if class_key(name) not in vouched}
    marks = set(filter(is_missing_mark, doubtful))
    if len(present - marks) > 1 and all(map(_CODE.fullmatch, present - marks)):
        marks.discard("NA")  # North America or Namibia.
    classes = [None if names[cell] in marks else names[cell] for cell in cells]
    if marks:
        count = sum(names[cell] in marks for cell in cells)
        problems.append(f"Took {listed(sorted(marks))} to mean no label, in {counted(count, 'row')}.")
    if known is None and (several := {name for name in doubtful - marks if _names_several(name, present, are_tags)}):
        row = next(row for row, name in enumerate(classes) if name in several)
        raise _several(place(row), f"{classes[row]}", " If that is one class, join its words with underscores.")
    return classes


def _names_several(name: str, present: set[str], are_tags: bool) -> bool:
    words, items, options = (set(re.split(rf"\s*{mark}\s*", name)) for mark in (r"[\s,]", ",", "[;|]"))
    shares_a_tag = are_tags and len(words) > 1 and any(words & set(other.split()) for other in present - {name})
    all_classes = any(len(parts) > 1 and parts <= present for parts in (words, items))
    return bool(all_classes or shares_a_tag or (len(options) > 1 and options & present) or _A_LIST.fullmatch(name))


def one_hot_classes(bits: Mapping[str, list[bool]], place: Callable[[int], str], is_source: bool) -> Classes:
    names = [None if class_key(name) in ("unlabeled", "unlabelled") else class_name(name) or name for name in bits]
    classes: Classes = []
    for row, marks in enumerate(zip(*bits.values(), strict=True)):
        chosen = [name for name, mark in zip(names, marks, strict=True) if mark and name]
        if len(chosen) > 1 and is_source:
            raise _several(place(row), listed(chosen))
        classes.append(chosen[0] if len(chosen) == 1 else None)
    return classes


def _several(place: str, labels: str, advice: str = "") -> FairDAError:
    return FairDAError(f"{place}, has several labels ({labels:.80}). Give each image one.{advice}")


def follows_folders(cells: Sequence[str], folders: Sequence[Folder]) -> bool:
    pairs = Counter(zip(cells, folders, strict=True))
    agreeing = sum(count for (cell, folder), count in pairs.items() if class_key(cell) in map(class_key, folder))
    return agreeing >= _AGREEMENT * len(cells)


def names_for_ids(ids: Classes, folders: Sequence[Folder], labels: Sequence[str]) -> Classes:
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
