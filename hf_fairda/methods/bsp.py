"""BSP: DANN, with a penalty on each batch's largest singular value."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_fairda.methods.base import Batch, Schedule
from hf_fairda.methods.dann import Dann

_SQUARINGS = 16


class Bsp(Dann):
    name: ClassVar[str] = "bsp"
    citation: ClassVar[str] = "Chen et al. 2019 (BSP)"
    frozen_dropout: ClassVar[float] = 0.0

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
        top = _top_eigenvector((features @ features.mT).detach())
        step = batch.step - self.pretrain_steps
        terms = {
            "domain": self.domain_loss(features.flatten(0, 1), max(0, step)),
            "spectral": self.penalty * (features.mT @ top).square().sum(),
        }
        return {name: term * (step >= 0) for name, term in terms.items()}


def _top_eigenvector(gram: Tensor) -> Tensor:
    """[..., B, B] to [..., B, 1], by repeated squaring: `eigh` would make a GPU report to the host at every step."""
    for _ in range(_SQUARINGS):
        gram = F.normalize(gram, p=1, dim=(-2, -1), eps=1e-30)  # type: ignore[arg-type]
        gram = gram @ gram
    longest = gram.diagonal(dim1=-2, dim2=-1).argmax(-1)
    return F.normalize(gram.take_along_dim(longest[..., None, None], dim=-1), dim=-2)
