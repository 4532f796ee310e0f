"""TIToK: class-wise alignment, a ranking loss and a source teacher's soft labels, for two imbalanced domains."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.fairem import fit_probe
from hf_fairda.methods.base import Batch, Method, Predictor, Schedule, Task
from hf_fairda.methods.functional import gaussian_kernels, ramp, squared_distances, unbiased_mmd, weighted_mean
from hf_fairda.models.heads import Head, MLPHead


class Titok(Method):
    name: ClassVar[str] = "titok"
    citation: ClassVar[str] = "Wang et al. 2023 (TIToK)"

    alignment_weight: float = 0.3
    ranking_weight: float = 0.01
    soft_weight: float = 0.25
    temperature: float = 2.0
    threshold: float = 0.7725

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule(batch_size=50, learning_rate=0.01 if frozen else 3e-3, weight_decay=5e-4)

    def build_head(self, task: Task) -> Head:
        return MLPHead(task.input_dim, task.num_classes, 256, batch_norm=False, relu=False)

    def setup(self, task: Task, feature_dim: int) -> None:
        self.soft_labels = nn.Buffer(torch.eye(task.num_classes))

    def prepare(self, task: Task, head: Head, predict: Predictor) -> None:
        """The teacher is a linear probe of the source. Row c of its table is its mean soft prediction on class c."""
        super().prepare(task, head, predict)
        features, labels = predict.backbone_features("source"), task.source_labels
        soft = (F.linear(features, *fit_probe(features, labels, task.num_classes)) / self.temperature).softmax(1)
        totals = (1e-6 * torch.eye(task.num_classes)).index_add(0, labels, soft)
        self.soft_labels.copy_(F.normalize(totals, p=1))

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        members = F.one_hot(batch.source_labels, len(self.soft_labels)).to(batch.source.logits.dtype)
        return {
            "alignment": self.alignment_weight * ramp(10 * batch.progress) * self._alignment(batch, members),
            "ranking": self.ranking_weight * self._ranking(batch, members),
            "soft": self.soft_weight * self._soft(batch.target.logits),
        }

    def _alignment(self, batch: Batch, members: Tensor) -> Tensor:
        """LMMD - MMD. LMMD is the mean, over classes in both batches, of a^T K_ss a + b^T K_tt b - 2 a^T K_st b,
        with a [B] the class's source rows and b [B] its detached target probabilities, each summing to 1.
        """
        features = torch.cat([batch.source.features, batch.target.features])
        distances = squared_distances(features, features)
        kernel = gaussian_kernels(distances, distances.sum() / (len(features) * (len(features) - 1)))
        predictions = batch.target.logits.detach().softmax(1)
        shared = members.any(0) & F.one_hot(predictions.argmax(1), members.shape[1]).any(0)
        signed = torch.cat([F.normalize(members, p=1, dim=0), -F.normalize(predictions, p=1, dim=0)])
        return weighted_mean((signed * (kernel @ signed)).sum(0), shared.to(kernel.dtype)) - unbiased_mmd(kernel)

    def _ranking(self, batch: Batch, members: Tensor) -> Tensor:
        """The sum over pairs of classes c != c' of the mean, over i in c and j in c', of exp(-(p_ic - p_jc) / 2)."""
        labels = batch.source_labels
        on_class_of = batch.source.logits.softmax(1)[:, labels].T
        share = 1 / members.sum(0)[labels]
        pairs = (labels[:, None] != labels) * share[:, None] * share
        return (pairs * torch.exp(-0.5 * (on_class_of.diagonal()[:, None] - on_class_of))).sum()

    def _soft(self, logits: Tensor) -> Tensor:
        """The mean, over confident target rows, of -sum_k Q[y, k] log softmax(z / T)_k."""
        confidence, labels = logits.detach().softmax(1).max(1)
        losses = F.cross_entropy(logits / self.temperature, self.soft_labels[labels], reduction="none")
        return weighted_mean(losses, (confidence >= self.threshold).to(logits.dtype))
