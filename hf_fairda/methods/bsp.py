"""BSP: DANN, with a penalty on each batch's largest singular value."""

from typing import ClassVar

import torch
from torch import Tensor

from hf_fairda.methods.base import Batch, Schedule
from hf_fairda.methods.dann import Dann


class Bsp(Dann):
    name: ClassVar[str] = "bsp"
    citation: ClassVar[str] = "Chen et al. 2019 (BSP)"

    penalty: float = 2e-4
    #: Steps of source-only training before adaptation starts.
    pretrain_steps: int = 0

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule() if frozen else Schedule(learning_rate=3e-3)

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """DANN's loss, and penalty (s1(F_s)^2 + s1(F_t)^2) for the uncentred feature matrices [B, d]."""
        features = torch.stack([batch.source.features, batch.target.features])
        # s1^2 = |F^T u|^2 for the top eigenvector u of F F^T. Holding u fixed gives the exact gradient, and a
        # finite one when singular values repeat.
        with torch.no_grad():
            top = torch.linalg.eigh((features @ features.mT).nan_to_num().cpu().double()).eigenvectors[..., -1:]
        step = batch.step - self.pretrain_steps
        terms = {
            "domain": self.domain_loss(features.flatten(0, 1), max(0, step)),
            "spectral": self.penalty * (features.mT @ top.to(features)).square().sum(),
        }
        return {name: term * (step >= 0) for name, term in terms.items()}
