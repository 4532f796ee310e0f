"""Which classes are likely to be a model's worst, estimated without target labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hf_fairda.evaluation.results import Estimates
from hf_fairda.fairem import Encoded, FairEM

_NOTE = "Estimated without target labels. Risk orders the classes; it is not an error rate."
_REFERENCE_ROWS = 15_000
_ROWS_PER_CLASS = 3


@dataclass(frozen=True)
class ClassRisk:
    """Estimates, one per class."""

    risk: np.ndarray
    """From 0 to 1, higher is worse. It ranks the classes; it is not a calibrated error rate."""
    confused_with: np.ndarray
    """The id of the other class that is likely to be predicted most often for this class's images."""
    shares: np.ndarray
    """The class's share of the target."""

    def as_estimates(self, names: list[str]) -> Estimates:
        return {
            "note": _NOTE,
            "classes": [
                {
                    "class": names[index],
                    "risk": float(self.risk[index]),
                    "likely_confusion": names[self.confused_with[index]],
                    "target_share": float(self.shares[index]),
                }
                for index in np.argsort(-self.risk, kind="stable")
            ],
        }


def reference_posterior(
    target_features: Tensor, source_features: Tensor, source_labels: Tensor, num_classes: int
) -> Tensor:
    """EM's [N, C] posterior for the target, on a model's own features."""
    source, target = (features.detach().float().cpu() for features in (source_features, target_features))
    solver = FairEM(max_rows=_REFERENCE_ROWS)
    clusters = solver.label_target([Encoded(source, target)], source_labels.cpu(), num_classes).clusters
    assert clusters is not None
    return clusters


def estimate_risk(target_logits: Tensor, posterior: Tensor) -> ClassRisk:
    """Score a model's predictions against the `reference_posterior`, as if that were the truth.

    A class's risk is the share of its posterior mass on rows predicted as another class. Only the predictions are used,
    so it does not matter how a method scales its logits. A mistake that the features themselves make stays unseen, and
    a class that the target lacks looks risky: its share tells the two apart.
    """
    num_classes = target_logits.shape[1]
    confusion = torch.zeros(num_classes, num_classes).index_add_(0, target_logits.argmax(1).cpu(), posterior).T.double()
    mass = confusion.sum(1)
    risk = 1 - confusion.diagonal() / mass.clamp(min=1e-30)
    # Soft mass overstates rare classes, so the shares count each row once, for its most likely class.
    shares = posterior.argmax(1).bincount(minlength=num_classes).double() / len(posterior)
    return ClassRisk(risk.numpy(), confusion.fill_diagonal_(-1).argmax(1).numpy(), shares.numpy())


def rows_to_review(target_logits: Tensor, risk: ClassRisk, count: int = 30) -> list[int]:
    """The target rows most worth labelling: for the riskiest classes in turn, the row nearest that class's boundary."""
    logits = target_logits.detach().float().cpu()
    count = min(count, len(logits))
    if count <= 0:
        return []
    # Classes that the target seems to lack come last.
    classes = np.lexsort((-risk.risk, risk.shares == 0))[: -(-count // _ROWS_PER_CLASS)].tolist()
    top = logits.topk(min(2, logits.shape[1]))
    queues = []
    for label in classes:
        rival = torch.where(top.indices[:, 0] == label, top.values[:, -1], top.values[:, 0])
        queues.append(iter((logits[:, label] - rival).abs().argsort(stable=True)[:count].tolist()))
    chosen: dict[int, None] = {}
    for turn in range(count):
        chosen[next(row for row in queues[turn % len(queues)] if row not in chosen)] = None
    return list(chosen)
