"""Image encoders from timm and transformers behind one interface."""

from typing import Any

from hf_fairda.models.backbones.base import Backbone


def build_backbone(description: dict[str, Any]) -> Backbone:
    """The architecture that `Backbone.describe` describes, with arbitrary weights and no preprocessing."""
    if description["library"] == "timm":
        from hf_fairda.models.backbones.timm import TimmBackbone

        return TimmBackbone.build(description)
    from hf_fairda.models.backbones.transformers import TransformersBackbone

    return TransformersBackbone.build(description)
