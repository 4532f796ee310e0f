"""ATDOC-NA: pseudo-labels from each target image's nearest neighbours in a memory bank."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.methods.base import Batch, Method, Predictor, Schedule, Task
from hf_fairda.methods.functional import weighted_mean
from hf_fairda.models.heads import Head, MLPHead


class Atdoc(Method):
    name: ClassVar[str] = "atdoc"
    citation: ClassVar[str] = "Liang et al. 2021 (ATDOC)"

    weight: float = 0.2
    neighbours: int = 5
    smoothing: float = 0.1

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule(batch_size=36)

    def build_head(self, task: Task) -> Head:
        head = MLPHead(task.input_dim, task.num_classes, 256, batch_norm=False, relu=False)
        for layer in head.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)
                nn.init.zeros_(layer.bias)
        return head

    def setup(self, task: Task, feature_dim: int) -> None:
        self.bank_features = nn.Buffer(F.normalize(torch.rand(task.target_size, feature_dim)))
        self.bank_scores = nn.Buffer(torch.full((task.target_size, task.num_classes), 1 / task.num_classes))

    def source_losses(self, batch: Batch) -> dict[str, Tensor]:
        logits, labels = batch.source.logits, batch.source_labels
        return {"source": F.cross_entropy(logits, labels, reduction="none", label_smoothing=self.smoothing)}

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """With q [B, C] the mean score of each row's K nearest other bank entries and w = max q:

        weight (t / T) sum_i w_i CE(z_i, argmax q_i) / sum_i w_i.
        """
        similarity = batch.target.features.detach() @ self.bank_features.T
        similarity.scatter_(1, batch.target_rows[:, None], -torch.inf)
        nearest = similarity.topk(max(1, min(self.neighbours, len(self.bank_features) - 1))).indices
        confidence, labels = self.bank_scores[nearest].mean(1).max(1)
        losses = F.cross_entropy(batch.target.logits, labels, reduction="none")
        return {"neighbours": self.weight * batch.progress * weighted_mean(losses, confidence)}

    def after_step(self, step: int, predict: Predictor) -> None:
        """Store unit features, and squared probabilities that each class divides by its sum over the batch."""
        rows, outputs = predict.last_target_batch()
        sharpened = outputs.logits.softmax(1).square()
        # A row drawn twice stores its first view both times: the order of parallel writes is arbitrary.
        first = (rows[:, None] == rows).int().argmax(1)
        self.bank_features[rows] = F.normalize(outputs.features)[first]
        self.bank_scores[rows] = (sharpened / sharpened.sum(0).clamp(min=1e-30))[first]
