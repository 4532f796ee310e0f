"""What the rest of the package needs from an image encoder."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
import xxhash
from torch import Tensor, nn

from hf_fairda.models.preprocessing import Preprocessing
from hf_fairda.models.text import TextTower


class Backbone(nn.Module, ABC):
    """Normalised pixels [N, 3, H, W] to features [N, dim]."""

    library: str
    network: Any
    preprocessing: Preprocessing
    dim: int
    text: TextTower | None = None
    #: How many pooled vectors of equal width stand side by side in the features.
    parts = 1

    @abstractmethod
    def forward(self, pixel_values: Tensor, prompts: Tensor | None = None) -> Tensor: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """JSON values from which `build_backbone` makes the same architecture."""

    @abstractmethod
    def save_stock(self, folder: Path, weight: Tensor, bias: Tensor, labels: Sequence[str]) -> bool:
        """Save as a timm or transformers classifier with this affine head; `False` where there is none."""

    @abstractmethod
    def checkpoint_activations(self) -> None: ...

    def prompt_shape(self) -> tuple[int, int] | None:
        """(blocks, width), where the encoder takes visual prompts."""
        return None

    def light_copy(self, trainable: bool = False) -> Self:
        """A copy on the same storage. Its layers and weights may be replaced or converted, not written to."""
        shared: dict[int, Any] = {
            id(weight): nn.Parameter(weight.data, trainable and weight.requires_grad) for weight in self.parameters()
        }
        return copy.deepcopy(self, shared | {id(self.preprocessing): self.preprocessing})

    def fingerprint(self) -> str:
        """Changes whenever the features could."""
        architecture = {key: value for key, value in self.describe().items() if key != "transformers_version"}
        text = json.dumps([architecture, self.preprocessing.describe()], sort_keys=True, default=str)
        return self.weights_digest(text)

    def weights_digest(self, salt: str = "") -> str:
        digest = xxhash.xxh3_128(salt.encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()


@torch.no_grad()
def as_one_layer(layers: Sequence[nn.Module]) -> nn.Linear | None:
    """A checkpoint's classifier as one linear layer: a 1 x 1 convolution is one, and so are two equal layers."""
    linear = [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not linear or len(linear) < len(layers) or any(not layer.weight.equal(linear[0].weight) for layer in linear):
        return None
    weight, bias = linear[0].weight.flatten(1), linear[0].bias
    merged = nn.Linear(weight.shape[1], len(weight))
    merged.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight)) if bias is None else bias})
    return merged
