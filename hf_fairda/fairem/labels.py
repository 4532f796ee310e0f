"""Pseudo-labels for the target."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .settings import FairEMSettings


def pseudo_label(
    source: Sequence[Tensor],
    source_labels: Tensor,
    target: Sequence[Tensor],
    num_classes: int,
    settings: FairEMSettings,
    zero_shot: Tensor | None = None,
) -> Tensor:
    xs, xt = (torch.cat([F.normalize(part) for part in domain], 1) for domain in (source, target))
    xs, xt = F.normalize(xs - xs.mean(0)), F.normalize(xt - xt.mean(0))
    anchors = F.normalize(F.one_hot(source_labels, num_classes).float().T @ xs)
    prior = 0 if zero_shot is None else zero_shot / 2
    posterior = (20 * xt @ anchors.T + prior).softmax(1)
    for _ in range(settings.rounds):
        posterior = (20 * xt @ F.normalize(posterior.T @ xt + 3 * anchors).T + prior).softmax(1)
    return posterior
