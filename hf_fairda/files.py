"""Where cached files live, and writes that a kill or a full disk cannot leave half done."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_fairda.errors import FairDAError

FORMAT_VERSION = 1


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
        if draft.is_dir() and destination.exists():
            replaced = destination.rename(draft.with_suffix(".old.partial"))
            draft.rename(destination)
            remove(replaced)
        else:
            draft.replace(destination)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(destination: Path, text: str) -> None:
    with staged(destination) as draft:
        draft.write_text(text, encoding="utf-8")


def check_format_version(version: int, stored: object) -> None:
    if version > FORMAT_VERSION:
        raise FairDAError(f"{stored} has format version {version}, from a newer release. Upgrade hf-fairda to open it.")
