"""Which classes are likely to be the worst, estimated without target labels."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class ClassRisk:
    risk: np.ndarray
    confused_with: np.ndarray
    shares: np.ndarray


def estimate_risk(
    target_logits: Tensor, target_features: Tensor, source_features: Tensor, source_labels: Tensor
) -> ClassRisk:
    posterior = target_logits.softmax(1)
    confusion = posterior.T @ F.one_hot(posterior.argmax(1), posterior.shape[1]).float()
    risk = 1 - confusion.diagonal() / confusion.sum(1).clamp(min=1e-9)
    return ClassRisk(risk.numpy(), confusion.fill_diagonal_(-1).argmax(1).numpy(), posterior.mean(0).numpy())


def rows_to_review(target_logits: Tensor, risk: ClassRisk, count: int = 30) -> list[int]:
    posterior = target_logits.softmax(1)
    doubt = (posterior * (1 - posterior)) @ torch.from_numpy(risk.risk).float()
    return doubt.argsort(descending=True, stable=True)[:count].tolist()
