"""Which row of a table belongs to which image, when the file was written in another folder or machine."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from hf_fairda.data.readers.list_paths import split_path
from hf_fairda.errors import FairDAError

Parts = tuple[str, ...]


def match_paths(written: Sequence[str], images: Sequence[str], longest_only: bool = True) -> list[list[int]]:
    """For each image, the positions in `written` whose ending agrees with its path: for longest, or at all."""
    image_parts = [_parts(path) for path in images]
    root_depth = len(os.path.commonprefix([parts[:-1] for parts in image_parts]))
    below_root = {parts[root_depth:]: parts for parts in image_parts}
    by_short_ending: dict[Parts, list[Parts]] = defaultdict(list)
    for relative, image in below_root.items():
        for start in range(1, len(relative)):
            by_short_ending[relative[start:]].append(image)

    rows_by_depth: dict[Parts, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, path in enumerate(written):
        parts = _parts(path)
        # Folders may differ above the data's own root only: cat/1.jpg is not dog/1.jpg.
        longest = next((below_root[parts[start:]] for start in range(len(parts)) if parts[start:] in below_root), None)
        fitting = [longest] if longest else by_short_ending.get(parts, [])
        if len(fitting) > 1:
            raise FairDAError(f"The path '{path}' fits {len(fitting)} images. Write it with its folders.")
        for image in fitting:
            rows_by_depth[image][len(os.path.commonprefix([image[::-1], parts[::-1]]))].append(position)
    found = (rows_by_depth.get(parts) or {0: []} for parts in image_parts)
    return [rows[max(rows)] if longest_only else [*chain(*rows.values())] for rows in found]


def _parts(path: str) -> Parts:
    folders, name = split_path(unicodedata.normalize("NFC", path))
    return (*folders, name)
