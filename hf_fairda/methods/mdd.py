"""MDD: an adversarial second classifier measures the margin disparity between the domains."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.methods.base import Batch, Method, Schedule, Task
from hf_fairda.methods.functional import ramp, reverse_gradient
from hf_fairda.models.heads import Head, MLPHead, hidden_layer


class Mdd(Method):
    name: ClassVar[str] = "mdd"
    citation: ClassVar[str] = "Zhang et al. 2019 (MDD)"

    margin: float = 4.0
    #: 0 is 256 on a frozen backbone and 1024 otherwise.
    bottleneck_dim: int = 0
    #: The reversal's strength is reversal * ramp(step / ramp_steps); 0 steps is a tenth of the run.
    reversal: float = 0.1
    ramp_steps: int = 0

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule() if frozen else Schedule(learning_rate=4e-3, weight_decay=5e-4)

    def build_head(self, task: Task) -> Head:
        width = self.bottleneck_dim or (256 if task.frozen else 1024)
        head = MLPHead(task.input_dim, task.num_classes, width, dropout=0.5, two_layers=True)
        # The published weights start so small that a narrow head needs far more steps to reach rare classes.
        if not task.frozen:
            _initialise(head, deviation=0.01, bias=0.0)
            _initialise(head.bottleneck, deviation=0.005, bias=0.1)
        return head

    def setup(self, task: Task, feature_dim: int) -> None:
        self.ramp_length = self.ramp_steps or max(1, task.steps) / 10
        self.adversary = hidden_layer(feature_dim, 0.5).append(nn.Linear(feature_dim, task.num_classes))
        _initialise(self.adversary, deviation=0.01, bias=0.0)

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """With z' [B, C] the adversary's logits and y the main head's predictions:

        margin CE(z'_s, y_s) - mean log min(1, 1 - softmax(z'_t)[y_t] + 1e-6).
        """
        features = torch.cat([batch.source.features, batch.target.features])
        strength = self.reversal * ramp(batch.step / self.ramp_length)
        source, target = self.adversary(reverse_gradient(features, strength)).chunk(2)
        agreement = target.softmax(1).gather(1, batch.target.logits.argmax(1, keepdim=True))
        source_term = self.margin * F.cross_entropy(source, batch.source.logits.argmax(1))
        return {"disparity": source_term - (1 - agreement + 1e-6).clamp(max=1).log().mean()}


def _initialise(module: nn.Module, deviation: float, bias: float) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=deviation)
            nn.init.constant_(layer.bias, bias)
