"""A domain that is a folder of images."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hf_fairda.data.decoding import is_image, is_image_name, may_be_image
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.metadata import TABLE_NAMES, Place, ending, list_tree, passed_over
from hf_fairda.data.readers.nesting import Folder, check_depth, is_clutter
from hf_fairda.data.readers.shards import read_shards
from hf_fairda.data.storage import from_files
from hf_fairda.errors import FairDAError, listed

MAX_ROUTES = 100


@dataclass
class Others:
    """A folder's files that are no images."""

    tables: dict[Place, Path] = field(default_factory=dict)
    shards: list[Path] = field(default_factory=list)
    endings: Counter[str] = field(default_factory=Counter)


def read_folder(root: Path, labels: Sequence[str] | None) -> Listing:
    others = Others()
    found = sorted(walk(root, others))
    if not found and others.shards:
        return read_shards(sorted(others.shards), root, labels)
    if not found:
        raise no_images(root, others)
    try:
        notes = {place: path.read_bytes() for place, path in others.tables.items()}
    except OSError as error:
        raise FairDAError(f"Cannot read {error.filename}: {error.strerror}.") from error
    places = [(folder, os.path.basename(path)) for folder, path in found]
    listing = list_tree(from_files([path for _, path in found]), places, notes, str(root), labels)
    listing.provenance += passed_over(others.endings)
    return listing


def no_images(root: Path, others: Others) -> FairDAError:
    held = f", only {listed([name or 'other' for name, _ in others.endings.most_common()])} files" * bool(
        others.endings
    )
    return FairDAError(f"{root} holds no images{held}. Pass a folder of JPEG, PNG or other image files.")


def walk(root: Path, others: Others) -> Iterator[tuple[Folder, str]]:
    """Each image's folder below `root` and its path, in no order. Any other file goes to `others`."""
    for folder, entry in _walk(str(root), (), frozenset(), Counter()):
        if is_image_name(entry.name) or (may_be_image(entry.name) and os.path.isfile(entry) and is_image(entry.path)):
            yield folder, entry.path
        elif entry.name.lower() in TABLE_NAMES and os.path.isfile(entry):
            others.tables[folder, entry.name] = Path(entry.path)
        else:
            others.endings[ending(entry.name)] += 1
            others.shards += [Path(entry.path)] if entry.name.lower().endswith((".parquet", ".tar")) else []


def _walk(
    path: str, folder: Folder, ancestors: frozenset[Path], visits: Counter[Path]
) -> Iterator[tuple[Folder, os.DirEntry[str]]]:
    """Follows links, except those that lead back up to a folder that holds them."""
    real = Path(path).resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        return
    check_depth(folder)
    visits[real] += 1
    if visits[real] > MAX_ROUTES:  # Two links at each of 30 levels make a billion routes.
        raise FairDAError(f"Links lead to {real} by over the limit of {MAX_ROUTES} routes. Remove them.")
    try:
        entries = os.scandir(path)
    except OSError as error:
        raise FairDAError(f"Cannot list the folder {path}: {error.strerror}. Check its permissions.") from error
    with entries:
        for entry in (entry for entry in entries if not is_clutter(entry.name)):
            if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                yield from _walk(entry.path, (*folder, entry.name), ancestors | {real}, visits)
            else:
                yield folder, entry
