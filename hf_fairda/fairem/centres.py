"""EM on one encoder, and the model that it refines: a shift between the domains, class centres and a metric."""

import torch.nn.functional as F
from torch import Tensor

from .geometry import class_means, cluster_balanced_mean, one_hot, scatter, whitener
from .priors import share_bias, softmax
from .products import mapped
from .settings import FairEMSettings

_COSINE_SCALE = 28.0
_ANCHOR_ROWS = 2.5
_ANCHOR_SHARE = 0.25
_DRIFT_WEIGHT = 0.3
_START_SHARE = 0.5  # Label shift moves the target's mean too, and no start can tell the two apart.
_MOST_TARGET_SHARE = 0.5
_PRIOR_STRENGTH, _FINAL_PRIOR_STRENGTH = 0.7, 0.5
_FINAL_SHARPNESS = 0.35


def cluster(source: Tensor, labels: Tensor, target: Tensor, certain: Tensor, settings: FairEMSettings) -> Tensor:
    """The target's [M, C] posterior after `rounds` rounds, softened. Within them, `certain` is added to its logits."""
    model = CentreModel(source, labels, target, settings)

    def logits(prior_strength: float, sharpness: float = 1.0) -> Tensor:
        found = sharpness * model.logits(target)
        return found + share_bias(found + certain, prior_strength) if settings.adapt_shares else found

    for step in range(settings.rounds):
        # The first counts are too rough for a prior: a class that they miss would never come back.
        model.update(target, softmax(logits(_PRIOR_STRENGTH if step else 0) + certain))
    return softmax(logits(_FINAL_PRIOR_STRENGTH, _FINAL_SHARPNESS))


class CentreModel:
    """Scores target rows by their cosine, after shifting and whitening, to one centre per class.

    Rows of both domains come centred on the mean of the source's class means. Every class has a source row.
    """

    def __init__(self, source: Tensor, labels: Tensor, target: Tensor, settings: FairEMSettings) -> None:
        self.settings = settings
        source = F.normalize(source)
        self.anchors = class_means(source, one_hot(labels, int(labels.max()) + 1))
        self.source_scatter = scatter(source - self.anchors[labels])
        self.shift = _START_SHARE * cluster_balanced_mean(target) if settings.density_start else target.mean(0)
        self._place(self.anchors, self.source_scatter)

    def logits(self, target: Tensor) -> Tensor:
        return mapped(F.normalize(mapped(target - self.shift, self.whitener)), self.weight.T)

    def update(self, target: Tensor, posterior: Tensor) -> None:
        """The M step. Rows count by their posterior times the square of their confidence."""
        membership = posterior * posterior.amax(1, keepdim=True).square()
        mass = membership.sum(0)
        rows = F.normalize(target - self.shift)
        centres = (membership.T @ rows + _ANCHOR_ROWS * self.anchors) / (mass + _ANCHOR_ROWS)[:, None]
        # Whitening by a few rows' residuals would erase the very evidence that those rows are mislabelled.
        target_share = len(rows) / (len(rows) / _MOST_TARGET_SHARE + rows.shape[1])
        covariance = self.source_scatter.lerp(scatter(rows - mapped(posterior, centres)), target_share)
        if self.settings.discount_drift:
            covariance += _DRIFT_WEIGHT * scatter(centres - self.anchors)
        self._place(centres.lerp(self.anchors, _ANCHOR_SHARE), covariance)

    def _place(self, centres: Tensor, covariance: Tensor) -> None:
        self.whitener = whitener(covariance, self.settings.shrinkage)
        self.weight = _COSINE_SCALE * F.normalize(centres @ self.whitener)
