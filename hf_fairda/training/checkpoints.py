"""Checkpoints that are either whole or ignored, and that only resume the run which wrote them."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from hf_fairda.data.depth import FULL_RANGE
from hf_fairda.errors import FairDAError
from hf_fairda.hub import WEIGHTS
from hf_fairda.runtime.files import (
    FORMAT_VERSION,
    abandoned_drafts,
    check_format_version,
    read_record,
    remove,
    remove_empty_folders,
    staged,
    write_text,
)

MANIFEST, STATE = "fairda.json", "trainer_state.json"
PIXEL_RANGES = "pixel ranges"
_FILE = re.compile(rf"{WEIGHTS}|{STATE}|{MANIFEST}|(optimizer|scheduler|scaler)\.pt|rng_state(_\d+)?\.pth")


def save_weights(model: nn.Module, path: Path) -> None:
    with staged(path) as draft:
        save_file({name: tensor.contiguous() for name, tensor in model.state_dict().items()}, draft, {"format": "pt"})


def load_weights(model: nn.Module, path: Path) -> None:
    try:
        model.load_state_dict(load_file(path), strict=True)
    except (SafetensorError, RuntimeError, OSError) as error:
        raise FairDAError(f"{path} is damaged or from another model: {error}") from error


def write_manifest(path: Path, identity: dict[str, Any], processes: int = 1) -> None:
    manifest = {"format_version": FORMAT_VERSION, "processes": processes, "identity": identity}
    write_text(path, json.dumps(manifest, indent=2))


def start_checkpoint(model: nn.Module, folder: Path, identity: dict[str, Any], processes: int) -> None:
    """The manifest comes first, and marks the folder as ours. Trainer's state comes last, and marks it as whole."""
    (folder / STATE).unlink(missing_ok=True)
    write_manifest(folder / MANIFEST, identity, processes)
    save_weights(model, folder / WEIGHTS)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def list_checkpoints(output_dir: Path) -> list[Path]:
    """Latest first, whoever wrote them."""
    found = [path for path in output_dir.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=step_of, reverse=True)


def files_of(checkpoint: Path) -> list[Path]:
    """The files with a checkpoint's names, the manifest last."""
    found = [path for path in checkpoint.glob("*") if _FILE.fullmatch(path.name)]
    return sorted(found, key=lambda path: path.name == MANIFEST)


def remove_checkpoint(checkpoint: Path) -> None:
    """Only if it is ours, and not what anyone else has put in it."""
    if (checkpoint / MANIFEST).exists():
        for path in [*abandoned_drafts(checkpoint), *files_of(checkpoint)]:
            remove(path)
        remove_empty_folders([checkpoint])


def is_whole(folder: Path) -> bool:
    if not (manifest := read_record(folder / MANIFEST)) or not read_record(folder / STATE):
        return False
    processes = manifest.get("processes", 1)
    generators = [f"rng_state_{index}.pth" for index in range(processes)] if processes > 1 else ["rng_state.pth"]
    archives = ["optimizer.pt", "scheduler.pt", *generators]
    return (folder / WEIGHTS).exists() and all(zipfile.is_zipfile(folder / name) for name in archives)


def latest_checkpoint(output_dir: Path) -> Path | None:
    return next(filter(is_whole, list_checkpoints(output_dir)), None)


def differences(record: Path, identity: dict[str, Any]) -> list[str]:
    """Name what differs between this run and the one in `record`, a manifest or a run's results."""
    content = read_record(record)
    check_format_version(content.get("format_version", 0), record)
    stored = content.get("identity", {"method": None})
    if PIXEL_RANGES not in stored:
        # Release 0.1.0 read deep images by their type's range, and had mute_absent on by default.
        ranges = [pair for pair in identity[PIXEL_RANGES] if pair in ([0, 1], [0, FULL_RANGE.white])]
        settings = {name: value for name, value in stored.get("method_args", {}).items() if name != "mute_absent"}
        stored = stored | {PIXEL_RANGES: ranges, "method_args": settings}
        # It also knew teachers by the labels that its own solver made.
        stored |= {"teacher": None} if identity["teachers"] else {}
    return [name for name, value in stored.items() if not _agrees(value, identity.get(name))]


def _agrees(stored: Any, current: Any) -> bool:
    """A setting added or dropped since the record was written is not a difference."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return all(_agrees(stored[name], current[name]) for name in stored.keys() & current.keys())
    return stored == current
