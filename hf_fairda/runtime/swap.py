"""Replaces several files as one: after a failure or a kill, the earlier ones are all there again."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from hf_fairda.runtime.files import remove, remove_empty_folders, write_text

_JOURNAL, _ASIDE = ".swap.json", ".earlier"


def swap_in(draft: Path, folder: Path, outdated: Sequence[Path], last: str) -> None:
    """Move every file of `draft` into `folder`, and remove the `outdated` ones. Only those may be replaced.

    The file named `last` leaves first and arrives last, so that it never stands beside another's files.
    """
    leaving = sorted((str(path.relative_to(folder)) for path in outdated), key=lambda name: name != last)
    arriving = [str(path.relative_to(draft)) for path in sorted(draft.rglob("*")) if not path.is_dir()]
    arriving.sort(key=lambda name: name == last)
    write_text(draft / _JOURNAL, json.dumps([leaving, arriving]))
    try:
        for origin, destination in _moves(draft, folder, leaving, arriving):
            _move(origin, destination)
    except BaseException:
        undo_swap(draft, folder)
        raise
    (draft / _JOURNAL).unlink()
    remove(draft)
    remove_empty_folders(path.parent for path in outdated if path.parent != folder)


def undo_swap(draft: Path, folder: Path) -> None:
    """Take back a swap that did not finish. It may itself be broken off and repeated."""
    if (draft / _JOURNAL).exists():
        for origin, destination in reversed(_moves(draft, folder, *json.loads((draft / _JOURNAL).read_bytes()))):
            if destination.exists() and not origin.exists():
                _move(destination, origin)
        (draft / _JOURNAL).unlink()
    remove(draft / _ASIDE)


def _moves(draft: Path, folder: Path, leaving: Sequence[str], arriving: Sequence[str]) -> list[tuple[Path, Path]]:
    return [(folder / name, draft / _ASIDE / name) for name in leaving] + [
        (draft / name, folder / name) for name in arriving
    ]


def _move(origin: Path, destination: Path) -> None:
    if destination.exists():
        raise FileExistsError(f"{destination} is in the way")
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(origin, destination)
