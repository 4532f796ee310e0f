"""The one model class for exports that no stock classifier can express."""

from typing import Any

from torch import Tensor, nn
from transformers import AutoModelForImageClassification, PreTrainedModel
from transformers.modeling_outputs import ImageClassifierOutput

from hf_fairda.models.backbones import build_backbone
from hf_fairda.models.clip.prompts import AlignedHead
from hf_fairda.models.export.portable_config import FairDAConfig
from hf_fairda.models.heads import MLPHead

HEADS = {head.__name__: head for head in (MLPHead, AlignedHead)}


class FairDAForImageClassification(PreTrainedModel):
    config_class = FairDAConfig
    main_input_name = "pixel_values"
    _supports_sdpa = True

    def __init__(self, config: FairDAConfig) -> None:
        super().__init__(config)
        assert config.encoder and config.head
        head = dict(config.head)
        self.backbone = build_backbone(config.encoder)
        self.head = HEADS[head.pop("type")](**head)
        # from_pretrained builds on the meta device, so a buffer that is not in the file would hold garbage.
        for module in self.modules():
            module._non_persistent_buffers_set.clear()
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Every tensor comes from the export."""

    def forward(self, pixel_values: Tensor, labels: Tensor | None = None, **_: Any) -> ImageClassifierOutput:
        logits = self.head(self.backbone(pixel_values, self.head.visual_prompts())).logits
        loss = None if labels is None else nn.functional.cross_entropy(logits, labels)
        return ImageClassifierOutput(loss=loss, logits=logits)


AutoModelForImageClassification.register(FairDAConfig, FairDAForImageClassification, exist_ok=True)
