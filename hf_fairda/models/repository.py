"""Finds a model's files, in a folder or on the Hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils import tqdm
from transformers.utils import logging

from hf_fairda.errors import FairDAError
from hf_fairda.hub import CONFIG, PROCESSOR_CONFIG, WEIGHTS, limit_timeout
from hf_fairda.runtime.files import check_format_version, read_record
from hf_fairda.runtime.progress import is_watched, without_bars

CLIP_WEIGHTS = "open_clip_model.safetensors"
_CONFIGS = [CONFIG, PROCESSOR_CONFIG, "processor_config.json", "open_clip_config.json"]

#: The key in `config.json` that marks an export as ours, and holds its format version.
VERSION_KEY = "fairda_format_version"


@contextmanager
def quiet_loading() -> Iterator[None]:
    """Without transformers' advice and bars, for loads whose outcome we check ourselves."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        with without_bars(logging):
            yield
    finally:
        logging.set_verbosity(verbosity)


class _LateBar(tqdm):
    """Shows only for a real download, not for a look into the cache."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"delay": 1} | ({} if is_watched() else {"disable": True}))


class Repository:
    """A model's folder. From the Hub, only configs and one set of weights are fetched, never code."""

    def __init__(self, name: str | os.PathLike[str], token: str | None = None) -> None:
        local = Path(name).expanduser()
        if local.is_file():
            raise FairDAError(
                f"{name} is a file, and weights alone do not say what model they fit. Pass a folder with {CONFIG} and "
                f"{WEIGHTS}, such as `timm.models.save_for_hf` or `save_pretrained` writes."
            )
        self.hub_id = None if local.is_dir() else str(name)
        self.name = self.hub_id or local.resolve().name
        self._token = token
        self.folder = self._download(_CONFIGS) if self.hub_id else local
        if not (self.folder / CONFIG).exists():
            hint = f" Did you mean {local / 'model'}?" if (local / "model" / CONFIG).exists() else ""
            raise FairDAError(f"{name} has no {CONFIG}, so it is not a timm or transformers model.{hint}")
        self.config = self._read(CONFIG)
        check_format_version(self.config.get(VERSION_KEY, 0), name)
        self.clip_config = self._read_clip_config()
        if self.hub_id:
            self._download([CLIP_WEIGHTS] if self.clip_config else ["model*.safetensors", "model.safetensors.*json"])
            if not any(self.folder.glob("*.safetensors")):
                self._download(["pytorch_model.bin"])

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.config and self.config.get("model_type") in (None, "timm_wrapper")

    def fetch(self, patterns: list[str]) -> Path:
        """The folder, with those of these files that the model has."""
        return self._download(patterns) if self.hub_id else self.folder

    def _read(self, name: str) -> dict[str, Any]:
        if not (record := read_record(self.folder / name)):
            raise FairDAError(f"{self.folder / name} is damaged: it is not a JSON object.")
        return record

    def _read_clip_config(self) -> dict[str, Any] | None:
        """The open_clip config, where the text tower is the original CLIP's."""
        if not self.is_timm or not (self.folder / "open_clip_config.json").exists():
            return None
        config = self._read("open_clip_config.json")["model_cfg"]
        original = {"context_length", "vocab_size", "width", "heads", "layers"}
        return config if set(config["text_cfg"]) <= original and not config.get("custom_text") else None

    def _download(self, patterns: list[str]) -> Path:
        assert self.hub_id
        limit_timeout()
        try:
            return Path(snapshot_download(self.hub_id, allow_patterns=patterns, token=self._token, tqdm_class=_LateBar))
        except LocalEntryNotFoundError as error:
            if isinstance(refusal := error.__cause__, HfHubHTTPError):
                raise FairDAError(
                    f"'{self.hub_id}' is not a folder or in the cache, and the Hub answered with HTTP "
                    f"{refusal.response.status_code} when asked for its files. Try again later, or pass a folder."
                ) from error
            raise FairDAError(
                f"'{self.hub_id}' is not a folder or in the cache, and the Hub cannot be reached. "
                "Connect once to download it, or pass a folder."
            ) from error
        except (HFValidationError, HfHubHTTPError) as error:
            raise FairDAError(
                f"'{self.hub_id}' is neither a folder nor a Hub model that you can read. "
                "Check the spelling; for a private model, run `hf auth login`."
            ) from error
