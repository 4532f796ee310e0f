"""Text towers, which place a sentence among their own image tower's features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_fairda.models.repository import Repository, quiet_loading
from hf_fairda.runtime.devices import CPU, Runtime
from hf_fairda.runtime.packing import can_pack, pack_weights

TEXTS_AT_ONCE = 64
_TOKENIZER = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]


class TextTower(ABC):
    """Knows where a tower is, so that it is loaded only when wanted."""

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """The weights."""

    @abstractmethod
    def embed(self, texts: Sequence[str]) -> Tensor:
        """[K, D], as long as the model's logit scale: a product with a unit image feature is a logit."""


class TransformersText(TextTower):
    """SigLIP's or CLIP's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, repository: Repository) -> "TransformersText | None":
        reads_text = repository.config.get("model_type") in ("siglip", "clip")
        return (
            cls(repository.folder) if reads_text and (repository.fetch(_TOKENIZER) / _TOKENIZER[0]).exists() else None
        )

    @property
    def files(self) -> list[Path]:
        return sorted(path for path in self.folder.iterdir() if path.suffix in (".safetensors", ".bin"))

    @torch.no_grad()
    @quiet_loading()
    def embed(self, texts: Sequence[str]) -> Tensor:
        from transformers import AutoModel, PreTrainedTokenizerFast

        model = AutoModel.from_pretrained(self.folder, dtype=torch.float32)
        if can_pack(Runtime(CPU, torch.float32)):
            pack_weights(model)
        # SigLIP was trained on lower case, padded to the full length, and reads its last place.
        length = model.config.text_config.max_position_embeddings
        tokenizer = PreTrainedTokenizerFast.from_pretrained(self.folder)
        tokens = tokenizer([text.lower() for text in texts], padding="max_length", truncation=True, max_length=length)
        chunks = torch.tensor(tokens["input_ids"]).split(TEXTS_AT_ONCE)
        embedded = torch.cat([model.get_text_features(input_ids=chunk).pooler_output for chunk in chunks])
        return model.logit_scale.exp() * F.normalize(embedded)
