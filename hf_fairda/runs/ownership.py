"""Tells a run's files from anyone else's that have the same names, by what they hold."""

from pathlib import Path

from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.results import RESULTS
from hf_fairda.hub import CONFIG, EXPORT_FILES
from hf_fairda.models.repository import VERSION_KEY
from hf_fairda.runtime.files import abandoned_drafts, read_record
from hf_fairda.training import checkpoints
from hf_fairda.training.selection import candidate_files

MODEL, PREDICTIONS, REPORT, RECIPE = "model", "predictions.csv", "report.html", "run.yaml"
REVIEW, TAUGHT = "review.csv", "taught.csv"
#: The record of a run that has saved its model but no results.
IDENTITY = ".fairda.json"
LOCK = ".lock"
_OPENING_BYTES = 2**16
_HEADER = b"path,prediction,confidence"


def delivered_files(folder: Path) -> list[Path]:
    """Every path that a finished run may write, its checkpoints aside."""
    names = (RESULTS, IDENTITY, PREDICTIONS, REPORT, RECIPE)
    return [*(folder / name for name in names), *(folder / MODEL / name for name in EXPORT_FILES)]


def own_files(folder: Path) -> list[Path]:
    """List an earlier run's files. A file that is in a run's way, and is not a run's, is refused."""
    export = export_files(folder / MODEL)
    has_results = is_run_record(folder / RESULTS)
    has_run = has_results or bool(export) or any(folder.glob(f"checkpoint-*/{checkpoints.MANIFEST}"))
    # `predict` and users write files like these too, so they count only beside the rest of a run.
    ours = {
        RESULTS: has_results,
        IDENTITY: "identity" in read_record(folder / IDENTITY),
        PREDICTIONS: (has_results or bool(export)) and _opening(folder / PREDICTIONS).startswith(_HEADER),
        REPORT: b"hf-fairda run report" in _opening(folder / REPORT),
        RECIPE: _opening(folder / RECIPE).startswith(b"format_version: ")
        and (has_run or _was_exporting(folder / MODEL)),
    }
    files = [folder / name for name in ours if (folder / name).exists()]
    theirs = [path for path in files if not ours[path.name]] + [folder / LOCK] * bool(
        _opening(folder / LOCK).strip(b"0123456789\r\n")
    )
    # Beside a run these are its own, whatever was filled in: `make_room` keeps that.
    theirs += [folder / name for name in (REVIEW, TAUGHT) if (folder / name).exists() and not has_run]
    for checkpoint in checkpoints.list_checkpoints(folder):
        found = checkpoints.files_of(checkpoint) if checkpoint.is_dir() else [checkpoint]
        (files if (checkpoint / checkpoints.MANIFEST).exists() else theirs).extend(found)
    if theirs:
        raise _in_the_way(theirs[0])
    return files + export + candidate_files(folder)


def export_files(folder: Path) -> list[Path]:
    """List the files of an export of ours. Another model's, or a README that is no export's card, are refused."""
    files = [folder] if folder.is_file() else [folder / name for name in EXPORT_FILES if (folder / name).exists()]
    # Trainer keeps our config's keys when it fine-tunes an export, but leaves its own file beside them.
    is_ours = VERSION_KEY in read_record(folder / CONFIG) and not (folder / "training_args.bin").exists()
    if files and not is_ours and not _was_exporting(folder):
        raise _in_the_way(files[0])
    return files


def is_run_record(path: Path) -> bool:
    record = read_record(path)
    return "format_version" in record and isinstance(record.get("run"), dict) and "method" in record["run"]


def taught_beside(name: str) -> set[str]:
    """The digests of the images that taught a run whose export or predictions are still in its folder."""
    path = Path(name).expanduser().resolve()
    return set(read_record(path.parent / RESULTS).get("taught", ()) if path.name in (MODEL, PREDICTIONS) else ())


def _was_exporting(folder: Path) -> bool:
    return any(path.name.startswith(".export.") for path in abandoned_drafts(folder))


def _opening(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_OPENING_BYTES)


def _in_the_way(path: Path) -> FairDAError:
    return FairDAError(
        f"{path} is in the way, and is not part of a run of hf-fairda. Nothing was changed. Move it, or use another "
        "--output_dir: even --overwrite_output_dir replaces only a run's own files."
    )
