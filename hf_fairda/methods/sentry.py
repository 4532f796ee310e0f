"""SENTRY: lowers the entropy of target images whose augmented views agree, and raises it on the rest."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from hf_fairda.methods.base import Batch, Method, Predictor, Schedule, Task
from hf_fairda.methods.functional import entropy
from hf_fairda.models.heads import Head, MLPHead


class Sentry(Method):
    name: ClassVar[str] = "sentry"
    citation: ClassVar[str] = "Prabhu et al. 2021 (SENTRY)"
    extra_views: ClassVar[int] = 3

    balanced_source: bool = True
    #: The share of the run that trains on the source alone: 20 epochs of 70, as published.
    source_share: float = 2 / 7
    diversity_weight: float = 0.1
    temperature: float = 0.05
    queue_size: int = 256
    #: Steps between re-balancing the target by its pseudo-labels; 0 is one pass over it, or less in a short run.
    resample_steps: int = 0

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule(batch_size=32 if frozen else 16, learning_rate=0.01 if frozen else 1e-3, weight_decay=5e-4)

    def build_head(self, task: Task) -> Head:
        return MLPHead(task.input_dim, task.num_classes, cosine_temperature=self.temperature)

    def setup(self, task: Task, feature_dim: int) -> None:
        self.pseudo_labels = nn.Buffer(torch.zeros(task.target_size, dtype=torch.long))
        # The latest predictions; the number of classes marks an empty place.
        self.empty = task.num_classes
        self.queue = nn.Buffer(torch.full((self.queue_size,), self.empty))
        # Adaptation starts on a refresh, so that its first batches are already balanced.
        source_steps, interval = int(self.source_share * task.steps), self.refresh_steps(task)
        self.start = source_steps // interval * interval

    def refresh_steps(self, task: Task) -> int:
        one_pass = -(-task.target_size // task.batch_size)
        return self.resample_steps or max(1, min(one_pass, task.steps // 14))

    def refresh(self, step: int, predict: Predictor) -> None:
        if step >= self.start:
            self.pseudo_labels.copy_(predict.logits("target").argmax(1))
            self.queue.fill_(self.empty)

    def target_groups(self) -> Tensor:
        return self.pseudo_labels

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """With p [B, C] and q the class shares of the queue: diversity = mean_i sum_c p_ic log(q_c + 1e-12).

        selective = mean_i of +H(last agreeing view) where most views agree with the prediction, and otherwise
        -H(last disagreeing view).
        """
        predictions = batch.target.logits.softmax(1)
        labels = predictions.argmax(1)
        queue = torch.cat([self.queue, labels])[-self.queue_size :]
        if self.training:
            self.queue.copy_(queue)
        shares = (queue[:, None] == torch.arange(self.empty, device=queue.device)).sum(0) / self.queue_size
        views = torch.stack([view.logits for view in batch.target_views], dim=1)
        agrees = views.argmax(2) == labels[:, None]
        consistent = 2 * agrees.sum(1) > agrees.shape[1]
        last = (agrees == consistent[:, None]).cumsum(1).argmax(1)
        chosen = views.take_along_dim(last[:, None, None], dim=1).squeeze(1)
        terms = {
            "diversity": self.diversity_weight * (predictions * (shares + 1e-12).log()).sum(1).mean(),
            "selective": ((2 * consistent - 1) * entropy(chosen.softmax(1))).mean(),
        }
        return {name: term * (batch.step >= self.start) for name, term in terms.items()}
