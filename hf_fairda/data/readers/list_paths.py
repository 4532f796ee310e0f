"""Find the files that a list names, although it was written on another machine."""

import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from hf_fairda.data.decoding import is_image_name
from hf_fairda.data.labels import class_key
from hf_fairda.data.readers.nesting import Folder, check_depth

Parts = tuple[Folder, str]
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:/")
_SAMPLE_ROWS = 32
_OPTIONAL_LEVEL = "images"  # Copies of Office-31 differ in whether they have it.
# Label Studio serves a local file through the first, and puts the second before the name of an uploaded one.
_SERVED, _UPLOADED = re.compile(r".*/data/local-files/\?d="), re.compile(r"^[0-9a-f]{8}-")


def split_path(written: str) -> Parts:
    written = unquote(_SERVED.sub("/", written)) if "?d=" in written else written
    *folders, name = written.replace("\\", "/").split("/")
    check_depth(folders)
    return tuple(folder for folder in folders if folder not in ("", ".")), name


def find_files(written: Sequence[str], file: Path, data_root: Path | None) -> list[str] | None:
    """An absolute path for each row, or None when no image is found. Rows whose file is missing keep their place."""
    disk = _Disk()
    roots = [str(root) for root in (data_root, file.parent) if root]
    split = next((word for word in ("test", "val") if word in file.stem.lower()), "train")
    names = (file.stem, _OPTIONAL_LEVEL, f"{file.stem}_images", split, f"{split}/{split}")
    beside = [str(file.parent / name) for name in names]
    paths, any_found = list(written), False
    absolute = [bool(_ABSOLUTE.match(path.replace("\\", "/"))) for path in written]
    for is_absolute in set(absolute):
        rows = [row for row, kind in enumerate(absolute) if kind == is_absolute]
        parts = [split_path(os.path.expanduser(written[row])) for row in rows]
        as_written = [file.anchor] if is_absolute else [*roots, *beside, os.getcwd(), str(file.parent.parent)]
        base, skipped = _best_base(disk, parts, as_written, roots + [*filter(os.path.isdir, beside[:2])]) or (None, 0)
        any_found |= base is not None
        for row, (folder, name) in zip(rows, parts, strict=True):
            paths[row] = disk.file(disk.folder(base or as_written[0], folder[skipped:]), name)
    return paths if any_found else None


def _best_base(
    disk: "_Disk", parts: Sequence[Parts], as_written: Sequence[str], roots: Sequence[str]
) -> tuple[str, int] | None:
    """The folder that the paths start from, and how many of their leading folders to drop."""
    prefix = os.path.commonprefix([folder for folder, _ in parts])
    candidates = [(base, 0) for base in as_written] + [
        (root, skipped)
        for skipped in range(len(prefix) + 1)
        for root in roots
        if not _is_another_domain(disk, root, prefix[:skipped])
    ]
    sample = parts[:: max(1, len(parts) // _SAMPLE_ROWS)]
    best, most = None, 0
    for base, skipped in candidates:
        found = sum(os.path.isfile(disk.file(disk.folder(base, folder[skipped:]), name)) for folder, name in sample)
        if 2 * found > len(sample):
            return base, skipped
        if found > most:
            best, most = (base, skipped), found
    return best


def _is_another_domain(disk: "_Disk", root: str, dropped: Sequence[str]) -> bool:
    """Domains often share file names, so `amazon/pen/1.jpg` must not be looked for in its neighbour `webcam`."""
    here = Path(root).parent if Path(root).name == _OPTIONAL_LEVEL else Path(root)
    named = next((folder for folder in reversed(dropped) if folder != _OPTIONAL_LEVEL), None)
    neighbour = disk.folder(str(here.parent), (named,)) if named else str(here)
    return os.path.isdir(neighbour) and not os.path.samefile(neighbour, here)


class _Disk:
    """Looks names up, each folder once, forgiving the changes of spelling that copying between systems brings."""

    def __init__(self) -> None:
        self._folders: dict[tuple[str, Folder], str] = {}
        self._entries: dict[str, set[str]] = {}
        self._by_spelling: dict[str, dict[str, str | None]] = {}

    def folder(self, base: str, parts: Folder) -> str:
        if not parts:
            return base
        if (base, parts) not in self._folders:
            self._folders[base, parts] = self._child(self.folder(base, parts[:-1]), parts[-1])
        return self._folders[base, parts]

    def file(self, folder: str, name: str) -> str:
        if name not in self._list(folder):
            plain = unquote(name)
            keys = _stem_key(name.removesuffix(".0")), *map(_spelling_key, (name, plain, _UPLOADED.sub("", plain)))
            name = next(filter(None, map(self._spellings(folder).get, keys)), name)
        return os.path.join(folder, name)

    def _child(self, parent: str, name: str) -> str:
        for folder in (parent, os.path.join(parent, _OPTIONAL_LEVEL)):
            if os.path.isdir(path := os.path.join(folder, name)):
                return os.path.normpath(path)
            if respelt := self._spellings(folder).get(_spelling_key(name)):
                return os.path.join(folder, respelt)
        return parent if name == _OPTIONAL_LEVEL else os.path.join(parent, name)

    def _list(self, folder: str) -> set[str]:
        if folder not in self._entries:
            self._entries[folder] = set()
            with suppress(OSError, ValueError):
                self._entries[folder].update(os.listdir(folder))
        return self._entries[folder]

    def _spellings(self, folder: str) -> dict[str, str | None]:
        """By key, the only entry that has it. An image also goes by its name without the extension."""
        if folder not in self._by_spelling:
            spellings = self._by_spelling[folder] = {}
            for entry in self._list(folder):
                for key in (_spelling_key(entry), *[_stem_key(entry.rpartition(".")[0])] * is_image_name(entry)):
                    spellings[key] = None if key in spellings else entry
        return self._by_spelling[folder]


def _stem_key(stem: str) -> str:
    # A spreadsheet drops the zeros before a number. No other key starts with a slash.
    return "/" + (stem.lstrip("0") if stem.isdecimal() else stem.casefold())


def _spelling_key(name: str) -> str:
    # In an image's name the separators count: 1_11.jpg is not 11_1.jpg.
    return unicodedata.normalize("NFC", name).casefold() if is_image_name(name) else class_key(name)
