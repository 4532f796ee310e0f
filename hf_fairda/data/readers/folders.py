"""A domain that is a folder of images."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from hf_fairda.data.decoding import is_image_name
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.nesting import Folder, check_depth, is_clutter, list_by_folder
from hf_fairda.data.storage import from_files
from hf_fairda.errors import FairDAError

MAX_ROUTES = 100


def read_folder(root: Path, labels: Sequence[str] | None) -> Listing:
    found = sorted(walk(root))
    if not found:
        raise no_images(root)
    images = from_files([path for _, path in found])
    return list_by_folder(images, [folder for folder, _ in found], str(root), labels)


def no_images(root: Path) -> FairDAError:
    return FairDAError(f"{root} holds no images. Pass a folder of JPEG, PNG or other image files.")


def walk(root: Path) -> Iterator[tuple[Folder, str]]:
    """Each image's folder below `root` and its path, in no order."""
    return _walk(str(root), (), frozenset(), Counter())


def _walk(path: str, folder: Folder, ancestors: frozenset[Path], visits: Counter[Path]) -> Iterator[tuple[Folder, str]]:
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
            elif is_image_name(entry.name):
                yield folder, entry.path
