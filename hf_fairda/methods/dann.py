"""DANN: features that a domain discriminator cannot tell apart."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.methods.base import BOTTLENECK_DIM, Batch, Method, Task
from hf_fairda.methods.functional import ramp, reverse_gradient
from hf_fairda.models.heads import Head, MLPHead


class Dann(Method):
    name: ClassVar[str] = "dann"
    citation: ClassVar[str] = "Ganin et al. 2016 (DANN)"
    #: Cached features have no augmentation, and class-blind alignment does not keep the bottleneck from overfitting.
    frozen_dropout: ClassVar[float] = 0.5

    weight: float = 1.0
    #: 0 is 256 on a frozen backbone and 1024 otherwise.
    discriminator_dim: int = 0
    #: The reversal's strength is reversal * ramp(step / ramp_steps); 0 steps is a tenth of the run.
    #: By default it is 1, or 0.3 on a frozen backbone, where one thin layer has to absorb all of it.
    reversal: float | None = None
    ramp_steps: int = 0

    def build_head(self, task: Task) -> Head:
        return MLPHead(task.input_dim, task.num_classes, BOTTLENECK_DIM, dropout=self.frozen_dropout * task.frozen)

    def setup(self, task: Task, feature_dim: int) -> None:
        width = self.discriminator_dim or (256 if task.frozen else 1024)
        self.strength = (0.3 if task.frozen else 1.0) if self.reversal is None else self.reversal
        self.ramp_length = self.ramp_steps or max(1, task.steps) / 10
        self.discriminator = nn.Sequential(
            *(nn.Linear(feature_dim, width), nn.BatchNorm1d(width), nn.ReLU()),
            *(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU()),
            nn.Linear(width, 1),
        )

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"domain": self.domain_loss(torch.cat([batch.source.features, batch.target.features]), batch.step)}

    def domain_loss(self, inputs: Tensor, step: int, weights: Tensor | None = None) -> Tensor:
        """From inputs [2B, d], source first: the mean of BCE(D(GRL(source)), 1) and BCE(D(GRL(target)), 0)."""
        strength = self.strength * ramp(step / self.ramp_length)
        logits = self.discriminator(reverse_gradient(inputs, strength)).squeeze(1)
        is_source = torch.arange(len(logits), device=logits.device) < len(logits) // 2
        return self.weight * F.binary_cross_entropy_with_logits(logits, is_source.to(logits.dtype), weights)
