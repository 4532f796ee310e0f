"""centroIDA: aligns accumulated class centroids, then the features of each class, across the domains."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.methods.base import Batch, Method, Predictor, Schedule, Task
from hf_fairda.methods.functional import certainty_weights, ramp, squared_distances, weighted_mean

_EPOCH_STEPS = 1000


class Centroida(Method):
    name: ClassVar[str] = "centroida"
    citation: ClassVar[str] = "centroIDA: accumulative class-centroids alignment for imbalanced domain adaptation"

    balanced_source: bool = True
    #: The paper's lambda, on loss_c.
    centroid_weight: float = 5.0
    #: On loss_d, times the paper's ramp.
    pair_weight: float = 1.0
    temperature: float = 2.0
    #: Let the gradient through Eq. 5's denominator, as the paper does and its code does not.
    repel_centroids: bool = False
    #: Steps between resets of the centroids; 0 is classes x largest source class / batch size.
    reset_steps: int = 0

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule(batch_size=50, learning_rate=0.01 if frozen else 5e-3)

    def setup(self, task: Task, feature_dim: int) -> None:
        largest_class = int(task.source_labels.bincount().max())
        self.period = self.reset_steps or max(1, round(task.num_classes * largest_class / task.batch_size))
        self.centroids = nn.Buffer(torch.zeros(2, task.num_classes, feature_dim))
        self.masses = nn.Buffer(torch.zeros(2, task.num_classes))

    def after_step(self, step: int, predict: Predictor) -> None:
        if step % _EPOCH_STEPS == 0 or (step - 1) % _EPOCH_STEPS % self.period == 0:
            self.centroids.zero_()
            self.masses.zero_()

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        features = torch.stack([batch.source.features, batch.target.features])
        predictions = (torch.stack([batch.source.logits, batch.target.logits]) / self.temperature).softmax(2)
        centroids, filled = self._accumulate(features, predictions)
        pair_loss = self._pair_loss(features, predictions.detach(), centroids[1].detach(), filled[1])
        return {
            "centroids": self.centroid_weight * self._centroid_loss(centroids, filled.all(0)),
            "pairs": self.pair_weight * ramp(10 * batch.progress) * pair_loss,
        }

    def _accumulate(self, features: Tensor, predictions: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 3-4, from features [2, B, d] and predictions [2, B, C], with u the largest probability:

        C_k = (P_k C_k + sum_{i predicted k} u_i f_i) / (P_k + sum u_i). Only the numerator's batch has gradient.
        """
        confidence, labels = predictions.max(2)
        weights = F.one_hot(labels, predictions.shape[2]) * confidence[..., None]
        masses = self.masses + weights.detach().sum(1)
        centroids = (self.masses[..., None] * self.centroids + weights.mT @ features) / (masses[..., None] + 1e-5)
        if self.training:
            self.centroids.copy_(centroids.detach())
            self.masses.copy_(masses)
        return centroids, masses > 0

    def _centroid_loss(self, centroids: Tensor, filled: Tensor) -> Tensor:
        """Eq. 5 over the K classes that both domains have filled: K sum_k |C^s_k - C^t_k| / sum_kl |C^s_k - C^t_l|."""
        distances = _distances(centroids[0], centroids[1]) * (filled[:, None] & filled)
        spread = distances.sum().clamp(min=1e-12)
        return filled.sum() * distances.diagonal().sum() / (spread if self.repel_centroids else spread.detach())

    def _pair_loss(self, features: Tensor, predictions: Tensor, target_centroids: Tensor, filled: Tensor) -> Tensor:
        """Eq. 6-11: d_same / d_diff, the means of |f^s_i - f^t_j| under sqrt(W_i W_j); 0 without both kinds of pair.

        Source rows go by their predicted class and target rows by their nearest target centroid.
        """
        to_centroids = squared_distances(features[1].detach(), target_centroids).masked_fill(~filled, torch.inf)
        labels = predictions[0].argmax(1), to_centroids.argmin(1)
        source, target = (
            certainty_weights(domain) * domain.gather(1, assigned[:, None]).squeeze(1)
            for domain, assigned in zip(predictions, labels, strict=True)
        )
        weights, same = (source[:, None] * target).sqrt(), labels[0][:, None] == labels[1]
        distances = _distances(features[0], features[1])
        different = weighted_mean(distances, weights * ~same)
        return weighted_mean(distances, weights * same) * (different > 0) / different.clamp(min=1e-6)


def _distances(rows: Tensor, columns: Tensor) -> Tensor:
    return (squared_distances(rows, columns) + 5e-4).sqrt()
