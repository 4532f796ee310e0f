"""CDAN: DANN with a discriminator that also sees the predictions."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from hf_fairda.methods.base import Batch, Schedule, Task
from hf_fairda.methods.dann import Dann
from hf_fairda.methods.functional import certainty_weights

# Admits Office-Home's 65 x 256, as published; DomainNet's 345 x 256 would need a 90-million-weight layer.
_LARGEST_OUTER_PRODUCT = 20_000


class Cdan(Dann):
    name: ClassVar[str] = "cdan"
    citation: ClassVar[str] = "Long et al. 2018 (CDAN)"
    frozen_dropout: ClassVar[float] = 0.0

    #: CDAN+E: weight each sample by the certainty of its prediction.
    entropy: bool = False
    #: A random map in place of the outer product. By default: on a frozen backbone, or with many classes.
    randomized: bool | None = None
    #: 0 is 512 on a frozen backbone and 1024 otherwise.
    random_dim: int = 0

    def schedule(self, frozen: bool) -> Schedule:
        # With the papers' decay, a frozen head loses more of a long tail's rare classes.
        return Schedule(weight_decay=1e-4) if frozen else Schedule()

    def setup(self, task: Task, feature_dim: int) -> None:
        width = feature_dim * task.num_classes
        self.uses_map = task.frozen or width > _LARGEST_OUTER_PRODUCT if self.randomized is None else self.randomized
        if self.uses_map:
            width = self.random_dim or (512 if task.frozen else 1024)
            self.feature_map = nn.Buffer(torch.randn(feature_dim, width))
            self.class_map = nn.Buffer(torch.randn(task.num_classes, width))
        super().setup(task, width)

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """DANN's loss on h = vec(p (x) f), or (f R_f) * (p R_p) / sqrt(width), for f [2B, d] and detached p [2B, C]."""
        features = torch.cat([batch.source.features, batch.target.features])
        predictions = torch.cat([batch.source.logits, batch.target.logits]).detach().softmax(1)
        if self.uses_map:
            joint = (features @ self.feature_map) * (predictions @ self.class_map) / self.class_map.shape[1] ** 0.5
        else:
            joint = (predictions[:, :, None] * features[:, None]).flatten(1)
        return {"domain": self.domain_loss(joint, batch.step, certainty_weights(predictions) if self.entropy else None)}
