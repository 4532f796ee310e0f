"""A run's `review.csv` and `taught.csv`, which may hold a person's work, and the command that continues from them."""

import itertools
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.evidence import Evidence
from hf_fairda.evaluation.label_file import filled_rows, write_label_file
from hf_fairda.evaluation.results import Results
from hf_fairda.methods import imports_code
from hf_fairda.runs.ownership import RECIPE, REVIEW, TAUGHT
from hf_fairda.runs.settings import IN_MEMORY


def write_review(folder: Path, results: Results) -> None:
    write_label_file(folder / REVIEW, ((entry["path"], "", entry["prediction"]) for entry in results["review"]))


def write_taught(folder: Path, evidence: Evidence) -> None:
    witness, images = evidence.judge.witness, evidence.target.images
    lessons = zip(witness.rows.tolist(), witness.taught.tolist(), strict=True)
    if rows := sorted((images.path(row), evidence.class_names[label], "") for row, label in lessons if label >= 0):
        write_label_file(folder / TAUGHT, rows)


def make_room(folder: Path, draft: Path) -> list[Path]:
    """List the label files that the `draft`'s may replace. One with a label that the draft lacks gets a new name."""
    replaceable, kept = [], _labels_in(draft / TAUGHT) or set()
    for path in (folder / name for name in (REVIEW, TAUGHT) if (draft / REVIEW).exists() or (draft / name).exists()):
        if not path.exists():
            continue
        if (labels := _labels_in(path)) is not None and labels <= kept and _is_plain(path):
            replaceable.append(path)
        else:
            names = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(1))
            path.rename(next(name for name in names if not name.exists()))
    return replaceable


def _labels_in(file: Path) -> set[tuple[str, str]] | None:
    with suppress(FairDAError):
        return {lesson[:2] for lesson in filled_rows(file)}
    return None


def _is_plain(file: Path) -> bool:
    """A file that has other columns or titles holds more than its labels."""
    return file.read_bytes().splitlines()[:1] == [b"path,label,suggestion"]


def forgotten_rounds(files: Iterable[str]) -> list[str]:
    """A note for each earlier round's labels that lie beside a review, and are not passed with it."""
    given = [Path(name).expanduser().resolve() for name in files]
    passed = set().union(*(_labels_in(file) or () for file in given))
    beside = {file.with_name(TAUGHT) for file in given if file.name == REVIEW}
    missed = [file for file in sorted(beside) if not (_labels_in(file) or set()) <= passed]
    return [f"{file} has labels of earlier rounds, which are not used. Add it to --target_labels." for file in missed]


def next_command(folder: Path | None, recipe: dict[str, Any] | None, was_taught: bool) -> str:
    """What adapts again with the filled review; without `folder`, from inside it.

    That is a command, or a call where the run's inputs were Python objects.
    """
    here = Path() if folder is None else folder.absolute() if str(folder).startswith(("-", "~", ".")) else folder
    files = [str(here / name) for name in (*[TAUGHT] * was_taught, REVIEW)]
    if recipe is None or IN_MEMORY in str(recipe) or recipe["method"].startswith("__main__."):
        return f"adapt(..., target_labels={files!r})"
    stem = re.sub(r"-round\d+$", "", here.name)
    later = (here.parent / f"{stem}-round{number}" for number in itertools.count(2))
    output = "next-round" if folder is None else next(path for path in later if not path.exists())
    words = ["hf-fairda", "train", "--recipe", str(here / RECIPE), "--target_labels", *files]
    words += ["--method", recipe["method"]] * imports_code(recipe["method"])
    return shlex.join([*words, "--output_dir", str(output)])
