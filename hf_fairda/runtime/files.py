"""Where cached files live, and writes that a kill or a full disk cannot leave half done."""

import errno
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from hf_fairda.errors import FairDAError

FORMAT_VERSION = 1

_DRAFT_NAME = re.compile(r"\.(.+\.[0-9a-f]{8}(\.old)?|export\.\w{8})\.partial")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# How safetensors and torch.save, which raise no OSError, word a failed write.
_FAILED_WRITE = re.compile(r"Error while serializing.*I/?[Oo] ?[Ee]rror|PytorchStreamWriter|inline_container")


def cache_dir() -> Path:
    """`FAIRDA_CACHE`, or a folder beside the other Hugging Face caches."""
    from huggingface_hub.constants import HF_HOME

    return Path(os.environ.get("FAIRDA_CACHE") or Path(HF_HOME, "hf_fairda"))


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield a hidden sibling path to write a file or folder to; on success it replaces `destination`."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(f".{destination.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        draft.replace(destination)
    finally:
        remove(draft)


def abandoned_drafts(folder: Path) -> list[Path]:
    """What `staged` has left in `folder` when it was killed."""
    return [path for path in folder.glob(".*.partial") if _DRAFT_NAME.fullmatch(path.name)]


@contextmanager
def explaining_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if getattr(error, "errno", None) not in _NO_ROOM and not _FAILED_WRITE.search(str(error)):
            raise
        raise FairDAError(
            f"There is no room to write in {folder} ({error}). What was there is as it was. "
            "Free some space, or write to another disk."
        ) from error


def remove_empty_folders(folders: Iterable[Path]) -> None:
    for folder in sorted(set(folders), reverse=True):
        with suppress(OSError):
            folder.rmdir()


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(destination: Path, text: str) -> None:
    with staged(destination) as draft:
        draft.write_text(text, encoding="utf-8")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()  # type: ignore[arg-type]


def as_json(values: dict[str, Any]) -> dict[str, Any]:
    """As they will be read back from a file."""
    return json.loads(json.dumps(values, default=str))


def read_record(path: Path) -> dict[str, Any]:
    """A JSON object, or an empty one where the file is missing or holds something else."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(record := json.loads(path.read_bytes()), dict):
            return record
    return {}


def check_format_version(version: int, stored: object) -> None:
    if version > FORMAT_VERSION:
        raise FairDAError(f"{stored} has format version {version}, from a newer release. Upgrade hf-fairda to open it.")
