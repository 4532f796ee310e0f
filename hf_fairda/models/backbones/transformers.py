"""transformers encoders, its CLIP among them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING, AutoConfig

from hf_fairda.errors import FairDAError
from hf_fairda.models.backbones.base import Backbone, as_one_layer
from hf_fairda.models.preprocessing import Geometry, ProcessorPreprocessing
from hf_fairda.models.repository import Repository, quiet_loading
from hf_fairda.models.text import TransformersText

# How features are read: the input of the stock classifier's last layer, CLIP's embedding, or a bare model's pooling.
_LOADERS = {
    "classifier": "AutoModelForImageClassification",
    "clip": "CLIPVisionModelWithProjection",
    "pooled": "AutoModel",
}
_SIGLIP = "siglip_vision_model"
_NOT_ARCHITECTURE = {"_name_or_path", "id2label", "label2id", "architectures", "transformers_version", "problem_type"}


class TransformersBackbone(Backbone):
    library = "transformers"

    def __init__(self, network: Any, reading: str) -> None:
        super().__init__()
        self.network, self.reading = network, reading
        self.last_layers = _last_layers(network) if reading == "classifier" else []
        for name in self.last_layers:
            network.set_submodule(name, nn.Identity())
        self.parts = 2 if reading == "classifier" and network.config.model_type.startswith("dinov2") else 1

    @classmethod
    def load(cls, repository: Repository, geometry: Geometry) -> tuple["TransformersBackbone", nn.Linear | None]:
        """The encoder, and the checkpoint's own classifier where it has one."""
        if repository.config.get("model_type") not in transformers.CONFIG_MAPPING:
            raise FairDAError(f"transformers does not know the model type of {repository.name}; its code is not run.")
        config = AutoConfig.from_pretrained(repository.folder, trust_remote_code=False)
        if config.model_type == "clip":
            config.vision_config.projection_dim = config.projection_dim
        config = getattr(config, "vision_config", config)
        if hasattr(config, "mask_ratio"):  # A masked autoencoder hides patches even in evaluation.
            config.mask_ratio = 0.0
        has_classifier = type(config) in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        reading = "clip" if config.model_type == "clip_vision_model" else "classifier" if has_classifier else "pooled"
        with quiet_loading():  # A missing classifier is expected; anything else is checked below.
            network, report = getattr(transformers, _LOADERS[reading]).from_pretrained(
                repository.folder, config=config, dtype=torch.float32, output_loading_info=True
            )
        last_layers = _last_layers(network) if reading == "classifier" else []
        missing = [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]
        if lost := [key for key in missing if key.rpartition(".")[0] not in last_layers]:
            raise FairDAError(f"{repository.name} lacks {len(lost)} of its encoder's tensors, such as {lost[0]}.")
        classifier = None if missing else as_one_layer([network.get_submodule(name) for name in last_layers])
        if config.model_type == _SIGLIP and geometry.image_size:
            from hf_fairda.models.backbones.siglip import resize_positions

            resize_positions(network, geometry.image_size)
        backbone = cls(network, reading)
        backbone.preprocessing = ProcessorPreprocessing(repository.folder, geometry)
        backbone.text = TransformersText.of(repository)
        return backbone, classifier

    @classmethod
    def build(cls, description: dict[str, Any]) -> "TransformersBackbone":
        config = AutoConfig.for_model(**description["config"])
        loader = getattr(transformers, _LOADERS[description["reading"]])
        return cls(getattr(loader, "from_config", loader)(config), description["reading"])

    def describe(self) -> dict[str, Any]:
        config = {key: value for key, value in self.network.config.to_dict().items() if key not in _NOT_ARCHITECTURE}
        return {"library": self.library, "reading": self.reading, "config": config}

    def forward(self, pixel_values: Tensor, prompts: Tensor | None = None) -> Tensor:
        config, options = self.network.config, {}
        if config.model_type == "vit_mae":  # It shuffles the patches too, by this noise.
            patches = pixel_values[0, 0].numel() // config.patch_size**2
            options["noise"] = torch.arange(patches, device=pixel_values.device).expand(len(pixel_values), -1)
        output = self.network(pixel_values=pixel_values, **options)
        if self.reading != "pooled":
            return output.logits if self.reading == "classifier" else output.image_embeds
        pooled = output.get("pooler_output")
        return output.last_hidden_state.mean(1) if pooled is None else pooled.flatten(1)

    def checkpoint_activations(self) -> None:
        # transformers is renaming this, and warns of the older name.
        network = self.network
        (getattr(network, "activation_checkpointing_enable", None) or network.gradient_checkpointing_enable)()

    def save_stock(self, folder: Path, weight: Tensor, bias: Tensor, labels: Sequence[str]) -> bool:
        if self.network.config.model_type == _SIGLIP and isinstance(self.preprocessing, ProcessorPreprocessing):
            from hf_fairda.models.backbones.siglip import as_timm

            twin = as_timm(self.network, self.preprocessing)
            return twin is not None and twin.save_stock(folder, weight, bias, labels)
        if len(self.last_layers) != 1:
            return False
        network = self.light_copy().network.to(memory_format=torch.contiguous_format)
        for name in self.last_layers:
            layer = nn.Linear(weight.shape[1], len(labels), device="meta")
            layer.load_state_dict({"weight": weight.clone(), "bias": bias.clone()}, assign=True)
            network.set_submodule(name, layer)
        network.config.id2label = dict(enumerate(labels))
        network.config.label2id = {label: index for index, label in enumerate(labels)}
        network.config.problem_type = "single_label_classification"
        network.save_pretrained(folder)
        self.preprocessing.save(folder)
        return True


def _last_layers(network: Any) -> list[str]:
    """The linear layers outside the encoder that give the logits: one, or two in a distilled model."""
    return [
        name
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear)
        and layer.out_features == network.config.num_labels
        and not name.startswith(f"{network.base_model_prefix}.")
    ]
