"""A backbone with a head, and `load_model`."""

import os
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import ImageClassifierOutput

from hf_fairda.errors import FairDAError
from hf_fairda.models.backbones import Backbone
from hf_fairda.models.heads import Head, MLPHead
from hf_fairda.models.preprocessing import Geometry, ProcessorPreprocessing, TimmPreprocessing
from hf_fairda.models.repository import Repository

DEFAULT_BACKBONE = "facebook/dinov2-base"


class ImageClassifier(nn.Module):
    """Normalised pixels to logits over `labels`. The trainer gives it the head that its method asks for."""

    def __init__(
        self, backbone: Backbone, head: Head, labels: Sequence[str], frozen: bool, name: str, hub_id: str | None
    ) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head
        self.labels, self.frozen, self.name, self.hub_id = list(labels), frozen, name, hub_id

    def forward(self, pixel_values: Tensor) -> ImageClassifierOutput:
        return ImageClassifierOutput(logits=self.head(self.backbone(pixel_values, self.head.visual_prompts())).logits)


def load_model(
    name: str | os.PathLike[str] = DEFAULT_BACKBONE,
    labels: Sequence[str] | None = None,
    *,
    freeze_backbone: bool = True,
    image_size: int | None = None,
    crop_pct: float | None = None,
    squash: bool = False,
    token: str | None = None,
) -> ImageClassifier:
    """Load a timm, transformers or CLIP model, or an export, from a Hub id or a folder.

    With `labels` it is a backbone to adapt, under a new head. Without them it keeps its own classes and head.
    `image_size`, `crop_pct` (the share of the resized image that the centre crop keeps) and `squash` (resize to a
    square first) change the backbone's own preprocessing.
    """
    if labels is not None and len(set(labels)) < max(2, len(labels)):
        raise FairDAError(f"A classifier needs two or more classes with different names, not {list(labels)}.")
    if (image_size is not None and image_size < 1) or (crop_pct is not None and not 0 < crop_pct <= 1):
        raise FairDAError("image_size must be positive, and crop_pct above 0 and at most 1.")
    repository = Repository(name, token)
    with torch.random.fork_rng(devices=[]):
        backbone, head = _load_parts(repository, Geometry(image_size, crop_pct, squash))
        backbone.dim = _measure_width(backbone.eval(), repository.name)
        if labels is not None:
            head = MLPHead(backbone.dim, len(labels))
    if labels is None:
        names = repository.config.get("label_names") or repository.config.get("id2label")
        if head is None or not names:
            raise FairDAError(f"{name} has no trained classifier with class names. To adapt it, pass its labels.")
        labels = [names[str(index)] for index in range(len(names))] if isinstance(names, dict) else names
    assert head is not None
    backbone.requires_grad_(not freeze_backbone)
    return ImageClassifier(backbone, head, labels, freeze_backbone, repository.name, repository.hub_id).eval()


def _load_parts(repository: Repository, geometry: Geometry) -> tuple[Backbone, Head | None]:
    backbone: Backbone
    if repository.config.get("model_type") == "hf_fairda":
        from hf_fairda.models.portable import FairDAForImageClassification

        model, report = FairDAForImageClassification.from_pretrained(repository.folder, output_loading_info=True)
        if report["missing_keys"]:
            raise FairDAError(f"{repository.name} is damaged: it lacks {sorted(report['missing_keys'])[0]}.")
        timm_config = repository.config.get("pretrained_cfg")
        model.backbone.preprocessing = (
            TimmPreprocessing(timm_config, geometry)
            if timm_config
            else ProcessorPreprocessing(repository.folder, geometry)
        )
        return model.backbone, model.head
    if repository.is_timm:
        from hf_fairda.models.backbones.timm import TimmBackbone

        backbone, layer = TimmBackbone.load(repository, geometry)
    else:
        from hf_fairda.models.backbones.transformers import TransformersBackbone

        backbone, layer = TransformersBackbone.load(repository, geometry)
    if layer is None:
        return backbone, None
    return backbone, MLPHead(layer.in_features, layer.out_features).set_affine(layer.weight, layer.bias)


@torch.no_grad()
def _measure_width(backbone: Backbone, name: str) -> int:
    height, width = backbone.preprocessing.size
    try:
        return backbone(torch.zeros(1, 3, height, width)).shape[1]
    except (ValueError, AssertionError, RuntimeError) as error:
        raise FairDAError(f"{name} cannot take {height} x {width} images ({error}). Change --image_size.") from error
