"""Checkpoints that are either whole or ignored, and that only resume the run which wrote them."""

import json
import logging
import re
import zipfile
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from hf_fairda.errors import FairDAError
from hf_fairda.files import FORMAT_VERSION, check_format_version, remove, staged, write_text

WEIGHTS, MANIFEST, STATE = "model.safetensors", "fairda.json", "trainer_state.json"
CANDIDATES, RESULTS = "candidates", "results.json"

# Trainer says this whenever checkpoints come within a second of each other, as they do on cached features.
logging.getLogger("transformers.trainer_utils").addFilter(lambda record: "mtime may not" not in record.getMessage())


def save_weights(model: nn.Module, path: Path) -> None:
    with staged(path) as draft:
        save_file({name: tensor.contiguous() for name, tensor in model.state_dict().items()}, draft, {"format": "pt"})


def load_weights(model: nn.Module, path: Path) -> None:
    try:
        model.load_state_dict(load_file(path), strict=True)
    except (SafetensorError, RuntimeError, OSError) as error:
        raise FairDAError(f"{path} is damaged or from another model: {error}") from error


def start_checkpoint(model: nn.Module, folder: Path, identity: dict[str, Any], processes: int) -> None:
    """Trainer adds the optimiser and writes its state last, which marks the checkpoint as whole."""
    (folder / STATE).unlink(missing_ok=True)
    save_weights(model, folder / WEIGHTS)
    manifest = {"format_version": FORMAT_VERSION, "processes": processes, "identity": identity}
    write_text(folder / MANIFEST, json.dumps(manifest, indent=2))


def list_checkpoints(output_dir: Path) -> list[Path]:
    """Latest first."""
    found = [path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=lambda path: -int(path.name.removeprefix("checkpoint-")))


def is_whole(folder: Path) -> bool:
    try:
        json.loads((folder / STATE).read_bytes())
        processes = json.loads((folder / MANIFEST).read_bytes()).get("processes", 1)
    except (OSError, ValueError):
        return False
    generators = [f"rng_state_{index}.pth" for index in range(processes)] if processes > 1 else ["rng_state.pth"]
    archives = ["optimizer.pt", "scheduler.pt", *generators]
    return (folder / WEIGHTS).exists() and all(zipfile.is_zipfile(folder / name) for name in archives)


def find_checkpoint(output_dir: Path, wanted: str | Path | bool | None) -> Path | None:
    """`True` is the latest whole checkpoint, if there is one."""
    if wanted is True or str(wanted).lower() == "true":
        return next(filter(is_whole, list_checkpoints(output_dir)), None)
    if not wants_resume(wanted):
        return None
    if not is_whole(Path(str(wanted))):
        raise FairDAError(f"{wanted} is not a whole checkpoint. --resume_from_checkpoint true takes the latest one.")
    return Path(str(wanted))


def wants_resume(wanted: str | Path | bool | None) -> bool:
    return bool(wanted) and str(wanted).lower() != "false"


def check_identity(record: Path, identity: dict[str, Any]) -> None:
    """`record` is a checkpoint's manifest or a run's results."""
    content = json.loads(record.read_bytes())
    check_format_version(content["format_version"], record)
    stored, current = content.get("identity", {"method": None}), json.loads(json.dumps(identity))
    # A setting added or dropped since the record was written is not a difference.
    if changed := [name for name, value in stored.items() if not _agrees(value, current.get(name))]:
        raise FairDAError(
            f"Cannot resume {record.parent}, which differs from this run in its {' and '.join(changed)}. "
            "Use the same data and settings, or another --output_dir."
        )


def _agrees(stored: Any, current: Any) -> bool:
    if isinstance(stored, dict) and isinstance(current, dict):
        return all(_agrees(stored[name], current[name]) for name in stored.keys() & current.keys())
    return stored == current


def check_output_dir(output_dir: Path, resume: str | Path | bool | None, overwrite: bool) -> None:
    """Refuse to replace earlier work unless the user has asked to."""
    if output_dir.exists() and not output_dir.is_dir():
        raise FairDAError(f"--output_dir {output_dir} is a file. Name a folder.")
    if overwrite or wants_resume(resume):
        return
    if (output_dir / RESULTS).exists() or (output_dir / "model" / WEIGHTS).exists():
        raise FairDAError(f"{output_dir} holds a finished run. Use another --output_dir, or --overwrite_output_dir.")
    if list_checkpoints(output_dir):
        raise FairDAError(
            f"{output_dir} holds an earlier run's checkpoints. Continue it with --resume_from_checkpoint true, "
            "or start again with --overwrite_output_dir."
        )
    patterns = ("predictions.csv", "report.html", "run.yaml", "model/[!.]*")
    if theirs := [path for pattern in patterns for path in output_dir.glob(pattern)]:
        raise FairDAError(f"{theirs[0]} exists. Use another --output_dir, or --overwrite_output_dir.")


def resume_point(
    output_dir: Path, resume: str | Path | bool | None, overwrite: bool, identity: dict[str, Any]
) -> Path | None:
    """The checkpoint to continue from, once all that this run would replace is known to be its own."""
    check_output_dir(output_dir, resume, overwrite)
    checkpoint = find_checkpoint(output_dir, resume)
    records = [checkpoint / MANIFEST] if checkpoint else []
    if not overwrite:
        records += [output_dir / RESULTS, *(path / MANIFEST for path in list_checkpoints(output_dir))]
    for record in filter(Path.exists, records):
        check_identity(record, identity)
    return checkpoint


def clear_leftovers(output_dir: Path, keep_checkpoints: bool) -> None:
    stale = [*output_dir.glob(".*.partial"), *output_dir.glob("model/.*.partial")]
    stale += [path for path in list_checkpoints(output_dir) if not keep_checkpoints]
    stale += [] if keep_checkpoints else output_dir.glob(f"{CANDIDATES}/step-*.safetensors")
    for path in stale:
        remove(path)
