"""Affine heads on raw features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .settings import FairEMSettings


def _balanced(labels: Tensor, num_classes: int) -> Tensor:
    rows = F.one_hot(labels, num_classes).float()
    rows = rows / rows.sum(0).clamp(min=1)
    return rows / rows.sum()


def _regress(features: Tensor, targets: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
    scale = (features - origin).norm(dim=1).mean().clamp(min=1e-6)
    x = (features - origin) / scale
    weight = x.new_zeros(targets.shape[1], x.shape[1], requires_grad=True)
    bias = x.new_zeros(targets.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=40, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        loss = -(targets * F.linear(10 * x, weight, bias).log_softmax(1)).sum() + 1e-3 * weight.square().sum()
        loss.backward()
        return loss

    optimiser.step(closure)
    raw = weight.detach() * 10 / scale
    return raw, bias.detach() - raw @ origin


def fit_probe(source: Tensor, source_labels: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    return _regress(source, _balanced(source_labels, num_classes), source.mean(0))


def fit_head(
    source: Tensor, source_labels: Tensor, target: Tensor, posterior: Tensor, settings: FairEMSettings
) -> tuple[Tensor, Tensor]:
    classes, share = posterior.shape[1], settings.source_share
    targets = [share * _balanced(source_labels, classes), (1 - share) * _balanced(posterior.argmax(1), classes)]
    return _regress(torch.cat([source, target]), torch.cat(targets), target.mean(0))
