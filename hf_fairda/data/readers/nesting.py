"""Tell which level of a tree of folders, on disk or in an archive, holds the classes."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NoReturn

from datasets import Dataset

from hf_fairda.data.labels import are_ids, class_key
from hf_fairda.data.readers.listing import Listing
from hf_fairda.errors import FairDAError, listed

Folder = tuple[str, ...]
SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation", "eval", "dev"}
_UNLABELLED = {"unlabeled", "unlabelled", "unsorted"}
_PART_WORDS = {
    *(*SPLIT_NAMES, *_UNLABELLED, "labeled", "labelled", "holdout", "pred", "predict", "seg", "set", "split", "fold"),
    *("image", "images", "img", "imgs", "data", "dataset", "docs", "doc", "figures", "assets", "samples", "examples"),
    *("masks", "annotations", "labels", "thumbnails", "raw", "processed", "source", "target"),
}
_FEW_GROUPS = 4
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
MAX_DEPTH = 64


def check_depth(folder: Sequence[str]) -> None:
    if len(folder) > MAX_DEPTH:
        raise FairDAError(f"The folders {'/'.join(folder[:4])}/... are nested over the limit of {MAX_DEPTH} deep.")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def list_by_folder(images: Dataset, folders: Sequence[Folder], root: str, labels: Sequence[str] | None) -> Listing:
    """Name each image's class from its folders below `root`."""
    distinct = set(folders)
    top = _first_branching_level(distinct)
    names = sorted(_names_at(distinct, top))
    if labels is None:
        _refuse_groups_above_classes(distinct, top, root)
        level = top if len(names) > 1 else None
    else:
        level = _level_of_known_classes(distinct, top, {class_key(label) for label in labels})
    if level is None:
        problem = f"The folders ({listed(names)}) are not the source's classes, so the images count as unlabelled."
        return Listing(images, [None] * len(folders), [problem] if len(names) > 1 else [])
    named = {name: None if class_key(name) in _UNLABELLED else name for name in _names_at(distinct, level)}
    return Listing(images, [named[folder[level]] if len(folder) > level else None for folder in folders])


def _names_at(folders: set[Folder], level: int) -> set[str]:
    return {folder[level] for folder in folders if len(folder) > level}


def _first_branching_level(folders: set[Folder]) -> int:
    """Skip wrappers, such as an archive's top folder or Office-31's `images`."""
    level = 0
    while len(_names_at(folders, level)) == 1 and _names_at(folders, level + 1):
        level += 1
    return level


def _level_of_known_classes(folders: set[Folder], top: int, known: set[str]) -> int | None:
    """The level with the most known classes, unless the match looks like chance, as with a month named `10`."""
    best, most, depth = None, 0, max(map(len, folders))
    for level in sorted(range(depth), key=lambda level: level != top):
        keys = {class_key(name) for name in _names_at(folders, level)}
        matched = keys & known
        if matched <= SPLIT_NAMES:
            convincing = len(matched) > 1 and level == depth - 1
        elif are_ids(matched):
            convincing = 2 * len(matched) > len(keys)
        else:
            convincing = len(matched) > 1 or len(keys) <= (2 if level == top else 1)
        if convincing and len(matched) > most:
            best, most = level, len(matched)
    return best


def words_in(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())


def is_split(name: str) -> bool:
    """Also with a number or a second word, as in `test1` and `seg_train`."""
    return _is_part(name) and not SPLIT_NAMES.isdisjoint(words_in(name))


def _is_part(name: str) -> bool:
    """Of a dataset: a split, or a folder named for the kind of its files."""
    words = words_in(name)
    return bool(words) and _PART_WORDS.issuperset(words)


def _refuse_groups_above_classes(folders: set[Folder], level: int, root: str) -> None:
    """Splits, domains or other parts of a dataset would otherwise be learnt as the classes."""
    groups = sorted(_names_at(folders, level))
    nested = [folder[level:] for folder in folders if len(folder) > level + 1]
    below = Counter(tuple(map(class_key, folder[1:])) for folder in nested)
    repeated = [keys for keys, count in below.items() if count > 1 and not (is_split(keys[0]) or _is_part(keys[-1]))]
    children = Counter(group for group, child in {folder[:2] for folder in nested} if not _is_part(child))
    branching = [group for group, count in children.items() if count > 1]
    # Every class may have a folder for each patient or day. Where few have, they are what holds the classes.
    with_own_images = {folder[level] for folder in folders if len(folder) == level + 1}
    few = len(groups) <= _FEW_GROUPS and 2 * len(branching) <= len(groups) and set(branching) - with_own_images
    lone_part = len(branching) < len(groups) and any(map(_is_part, branching))
    if len(groups) > 1 and (all(map(_is_part, groups)) or len(repeated) > 1 or few or lone_part):
        wrappers = next(folder[:level] for folder in folders if len(folder) > level)
        refuse_groups(root, wrappers, groups, branching)


def refuse_groups(root: str, wrappers: Folder, groups: Sequence[str], with_classes: Sequence[str] = ()) -> NoReturn:
    example = min(with_classes or groups, key=lambda group: ("train" not in group.lower(), group))
    raise FairDAError(
        f"The folders in {root} ({listed(groups)}) look like splits, domains or other parts of a dataset, and not "
        f"like classes. Pass the one that has the labelled images, such as {'/'.join((root, *wrappers, example))}. "
        "If they are the classes, list the images in a CSV with the columns path and label."
    )
