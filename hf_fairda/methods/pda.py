"""PDA: adapts a frozen CLIP through learnt prompts and attention over each domain's most typical features."""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.errors import FairDAError
from hf_fairda.methods.base import Batch, Method, Predictor, Schedule, Task
from hf_fairda.methods.functional import weighted_mean
from hf_fairda.models.clip.prompts import PromptHead
from hf_fairda.models.heads import Head, Outputs


class Pda(Method):
    name: ClassVar[str] = "pda"
    citation: ClassVar[str] = "Bai et al. 2024 (PDA)"
    usual_backbone: ClassVar[str] = "timm/resnet50_clip.openai"

    #: Where target labels come from. "learnt" ones start after the first epoch.
    pseudo_labels: Literal["learnt", "zero_shot"] = "learnt"
    threshold: float = 0.9
    prompt_tokens: Literal[1, 2, 3, 4] = 2
    deep_prompts: bool = True
    #: Used where the image tower is a ViT. Without them, its features are cached.
    visual_prompts: bool = True
    bank_size: int = 5

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule(steps=300, epochs=10, learning_rate=3e-3, weight_decay=5e-4, decay="epoch_cosine")

    def build_head(self, task: Task) -> Head:
        if task.clip_text is None:
            raise FairDAError(
                "pda needs a timm CLIP with its text tower, such as --backbone timm/resnet50_clip.openai."
            )
        if not task.frozen:
            raise FairDAError("pda keeps CLIP frozen and learns prompts. Leave out --freeze_backbone false.")
        visual_shape = task.prompt_shape if self.visual_prompts else None
        text = task.clip_text.load(task.class_names)
        return PromptHead(text, task.runtime, self.prompt_tokens, self.deep_prompts, visual_shape)

    def setup(self, task: Task, feature_dim: int) -> None:
        self.first_epoch_steps = task.steps_per_epoch
        self.zero_shot_confidence = nn.Buffer(torch.zeros(task.target_size))
        self.zero_shot_labels = nn.Buffer(torch.zeros(task.target_size, dtype=torch.long))

    def prepare(self, task: Task, head: Head, predict: Predictor) -> None:
        assert isinstance(head, PromptHead)
        source, target = predict.backbone_features("source"), predict.backbone_features("target")
        confidence, labels = head.text.zero_shot(source).exp().max(1)
        right = labels == task.source_labels
        head.attention.banks[0] = self._bank(source[right], confidence[right], labels[right], task.num_classes)
        confidence, labels = head.text.zero_shot(target).exp().max(1)
        head.attention.banks[1] = self._bank(target, confidence, labels, task.num_classes)
        self.zero_shot_confidence.copy_(confidence)
        self.zero_shot_labels.copy_(labels)

    def _bank(self, features: Tensor, confidence: Tensor, labels: Tensor, num_classes: int) -> Tensor:
        """[C, d]: the mean of each class's most confident unit features, with empty places counted as zeros."""
        order = confidence.argsort(descending=True, stable=True)
        kept = (order[labels[order] == label][: self.bank_size] for label in range(num_classes))
        return torch.stack([F.normalize(features[rows]).sum(0) for rows in kept]) / self.bank_size

    def source_losses(self, batch: Batch) -> dict[str, Tensor]:
        base, aligned = _branch_losses(batch.source, batch.source_labels)
        return {"source": base, "source_aligned": aligned}

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """CE(z, y) + CE(z_a, y) for both branches [B, C], over the target rows whose pseudo-label y is confident."""
        assert batch.target.branches is not None
        if self.pseudo_labels == "learnt":
            confidence, labels = batch.target.branches[:, 0].detach().softmax(1).max(1)
            kept = (confidence >= self.threshold) & (batch.step >= self.first_epoch_steps)
        else:
            labels = self.zero_shot_labels[batch.target_rows]
            kept = self.zero_shot_confidence[batch.target_rows] >= self.threshold
        base, aligned = _branch_losses(batch.target, labels)
        return {"target": weighted_mean(base + aligned, kept.to(base.dtype))}


def _branch_losses(outputs: Outputs, labels: Tensor) -> list[Tensor]:
    assert outputs.branches is not None
    return [F.cross_entropy(logits, labels, reduction="none") for logits in outputs.branches.unbind(1)]
