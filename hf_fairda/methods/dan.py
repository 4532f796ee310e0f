"""DAN: matches the domains' feature distributions by multi-kernel MMD."""

from typing import ClassVar

import torch
from torch import Tensor

from hf_fairda.methods.base import Batch, Method, Schedule, Task
from hf_fairda.methods.functional import gaussian_kernels, squared_distances, unbiased_mmd
from hf_fairda.models.heads import Head, MLPHead


class Dan(Method):
    name: ClassVar[str] = "dan"
    citation: ClassVar[str] = "Long et al. 2015 (DAN)"

    weight: float = 1.0
    #: The linear-time estimate, as published; otherwise the quadratic one.
    linear: bool = True

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule() if frozen else Schedule(learning_rate=3e-3, weight_decay=5e-4)

    def build_head(self, task: Task) -> Head:
        return MLPHead(task.input_dim, task.num_classes, 256, batch_norm=False, dropout=0.5)

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """From features [B, d]: MMD = mean_i k(s_i, s_i+1) + k(t_i, t_i+1) - k(s_i, t_i+1) - k(s_i+1, t_i).

        k sums Gaussians exp(-|a - b|^2 / (2 a m)) over a = 1/8..2, with m the joint batch's mean squared distance.
        """
        features = torch.cat([batch.source.features, batch.target.features])
        distances = squared_distances(features, features)
        kernel = gaussian_kernels(distances, distances.mean())
        if not self.linear:
            return {"mmd": self.weight * unbiased_mmd(kernel)}
        size = len(kernel) // 2
        signed = kernel[:size, :size] + kernel[size:, size:] - kernel[:size, size:] - kernel[size:, :size]
        return {"mmd": self.weight * signed.roll(-1, dims=1).diagonal().mean()}
