"""The config of exports that no stock classifier can express. Importing this registers it with `AutoConfig`."""

from importlib import import_module
from typing import Any

from transformers.configuration_utils import PreTrainedConfig
from transformers.models.auto.configuration_auto import AutoConfig

from hf_fairda.runtime.files import FORMAT_VERSION, check_format_version


class FairDAConfig(PreTrainedConfig):
    """`encoder` and `head` describe the two parts well enough to build them without their weights."""

    model_type = "hf_fairda"

    def __init__(
        self,
        encoder: dict[str, Any] | None = None,
        head: dict[str, Any] | None = None,
        fairda_format_version: int = FORMAT_VERSION,
        **kwargs: Any,
    ) -> None:
        check_format_version(fairda_format_version, "This export")
        self.encoder, self.head, self.fairda_format_version = encoder, head, fairda_format_version
        super().__init__(**kwargs)
        # The model class is slow to import, so it registers itself only once a config calls for it.
        import_module("hf_fairda.models.export.portable")


AutoConfig.register(FairDAConfig.model_type, FairDAConfig, exist_ok=True)
