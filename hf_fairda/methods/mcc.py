"""MCC: minimises the confusion between classes in the target's predictions."""

from typing import ClassVar

from torch import Tensor

from hf_fairda.methods.base import Batch, Method, Schedule, Task
from hf_fairda.methods.functional import certainty_weights
from hf_fairda.models.heads import Head, MLPHead


class Mcc(Method):
    name: ClassVar[str] = "mcc"
    citation: ClassVar[str] = "Jin et al. 2020 (MCC)"

    weight: float = 1.0
    temperature: float = 2.5
    #: 0 is 256 on a frozen backbone and 1024 otherwise.
    bottleneck_dim: int = 0

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule(batch_size=36, learning_rate=0.01 if frozen else 5e-3)

    def build_head(self, task: Task) -> Head:
        return MLPHead(task.input_dim, task.num_classes, self.bottleneck_dim or (256 if task.frozen else 1024))

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """With q = softmax(z / T) [B, C] and M = q^T diag(w) q, each row summing to 1: (sum M - trace M) / C."""
        predictions = (batch.target.logits / self.temperature).softmax(1)
        confusion = (predictions * certainty_weights(predictions)[:, None]).T @ predictions
        confusion = confusion / confusion.sum(1, keepdim=True).clamp(min=1e-12)
        return {"confusion": self.weight * (confusion.sum() - confusion.diagonal().sum()) / len(confusion)}
