"""timm encoders, timm's CLIP image towers among them."""

import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import save_file
from timm.models import VisionTransformer
from torch import Tensor, nn

from hf_fairda.errors import FairDAError
from hf_fairda.hub import CONFIG, WEIGHTS
from hf_fairda.models.backbones.base import Backbone, as_one_layer
from hf_fairda.models.clip.text import ClipText
from hf_fairda.models.preprocessing import Geometry, TimmPreprocessing
from hf_fairda.models.repository import CLIP_WEIGHTS, Repository

_WEIGHT_FILES = (WEIGHTS, "pytorch_model.bin", "*.safetensors", "*.pth", "*.pt")


class TimmBackbone(Backbone):
    library = "timm"

    def __init__(self, network: Any, architecture: str, model_args: dict[str, Any], projection: nn.Module) -> None:
        super().__init__()
        self.network, self.architecture, self.model_args = network, architecture, model_args
        self.projection = projection

    @classmethod
    def load(cls, repository: Repository, geometry: Geometry) -> tuple["TimmBackbone", nn.Linear | None]:
        """The encoder, and the checkpoint's own classifier where that is one linear layer."""
        config, clip = repository.config, repository.clip_config
        architecture = config["architecture"]
        if clip and clip.get("quick_gelu") and timm.is_model(quick := architecture.replace("clip_", "clip_quickgelu_")):
            architecture = quick
        model_args = {key: value for key, value in (config.get("model_args") or {}).items() if key != "num_classes"}
        pretrained_cfg = dict(config.get("pretrained_cfg", config))
        preprocessing = TimmPreprocessing(pretrained_cfg, geometry)
        if geometry.image_size and pretrained_cfg.get("fixed_input_size"):
            model_args["img_size"] = geometry.image_size
        names = [CLIP_WEIGHTS] if clip else _WEIGHT_FILES
        weights = next(filter(None, (list(repository.folder.glob(name)) for name in names)), [])
        if len(weights) != 1:
            raise FairDAError(
                f"{repository.name} needs one file of weights, and has {len(weights)}. Name it {names[0]}."
            )
        num_classes = config.get("num_classes", len(config.get("label_names", ())))
        known = timm.models.PretrainedCfg.__dataclass_fields__.keys() - {"url", "hf_hub_id", "source", "state_dict"}
        pretrained_cfg = {key: value for key, value in pretrained_cfg.items() if key in known}
        pretrained_cfg |= {
            "file": str(weights[0]),
            "num_classes": num_classes,
            "custom_load": False,
        }
        network = timm.create_model(architecture, pretrained=True, pretrained_cfg=pretrained_cfg, **model_args)
        classifier = network.get_classifier()
        classifier = as_one_layer(classifier if isinstance(classifier, tuple) else [classifier])
        network.reset_classifier(0)
        # A CLIP tower's "classifier" is its projection into the space that it shares with text.
        backbone = cls(network, architecture, model_args, classifier if clip and classifier else nn.Identity())
        backbone.preprocessing = preprocessing
        backbone.text = ClipText(repository.folder / CLIP_WEIGHTS, clip) if clip else None
        return backbone, None if clip else classifier

    @classmethod
    def build(cls, description: dict[str, Any]) -> "TimmBackbone":
        network = timm.create_model(description["architecture"], **description["model_args"])
        network.reset_classifier(0)
        projection = nn.Linear(*description["projection"]) if description["projection"] else nn.Identity()
        return cls(network, description["architecture"], description["model_args"], projection)

    def describe(self) -> dict[str, Any]:
        layer = self.projection
        shape = [layer.in_features, layer.out_features] if isinstance(layer, nn.Linear) else None
        return {
            "library": self.library,
            "architecture": self.architecture,
            "model_args": self.model_args,
            "projection": shape,
        }

    def forward(self, pixel_values: Tensor, prompts: Tensor | None = None) -> Tensor:
        return self.projection(self.network(pixel_values) if prompts is None else self._prompted(pixel_values, prompts))

    def prompt_shape(self) -> tuple[int, int] | None:
        network = self.network
        takes_prompts = type(network) is VisionTransformer and network.global_pool == "token"
        return (len(network.blocks), network.embed_dim) if takes_prompts else None

    def _prompted(self, pixel_values: Tensor, prompts: Tensor) -> Tensor:
        """Before each block, that block's prompts [blocks, K, width] take the K places after the class token."""
        network = self.network
        stem = copy.copy(network)  # timm has no public call for the first block's input.
        vars(stem).update(blocks=nn.Sequential(), norm=nn.Identity())
        tokens = stem.forward_features(pixel_values)
        for depth, (block, prompt) in enumerate(zip(network.blocks, prompts, strict=True)):
            prompt, patches_from = (prompt, 1 + len(prompt)) if depth else (network.norm_pre(prompt), 1)
            prompt = prompt.to(tokens.dtype).expand(len(tokens), -1, -1)
            tokens = block(torch.cat([tokens[:, :1], prompt, tokens[:, patches_from:]], dim=1))
        return network.forward_head(network.norm(tokens))

    def checkpoint_activations(self) -> None:
        self.network.set_grad_checkpointing()

    def save_stock(self, folder: Path, weight: Tensor, bias: Tensor, labels: Sequence[str]) -> bool:
        if isinstance(self.projection, nn.Linear):
            weight, bias = weight @ self.projection.weight, weight @ self.projection.bias + bias
        network = self.light_copy().network
        network.reset_classifier(len(labels))
        classifiers = network.get_classifier()
        # A distilled model averages two classifiers, which is one classifier on the average of their inputs.
        for layer in classifiers if isinstance(classifiers, tuple) else [classifiers]:
            if not isinstance(layer, nn.Linear | nn.Conv2d) or layer.bias is None:
                return False
            layer.weight.data, layer.bias.data = weight.reshape_as(layer.weight).clone(), bias.clone()
        tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
        save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})
        kept = ("fixed_input_size", "first_conv", "classifier", "license")
        pretrained_cfg = {key: value for key in kept if (value := network.pretrained_cfg.get(key)) is not None}
        config = {
            "architecture": self.architecture,
            "num_classes": len(labels),
            "label_names": list(labels),
            "model_args": self.model_args,
            "pretrained_cfg": pretrained_cfg | self.preprocessing.describe() | {"num_classes": len(labels)},
        }
        (folder / CONFIG).write_text(json.dumps(config, indent=2), encoding="utf-8")
        return True
