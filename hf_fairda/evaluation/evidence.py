"""What a finished run hands over: plain arrays and a description. Nothing here leads back to a trainer."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from hf_fairda.evaluation.judge import Judge
from hf_fairda.evaluation.results import Findings, RunDescription
from hf_fairda.features.rows import DomainImages


@dataclass(frozen=True)
class Predicted:
    """A domain as the model saw it, row by row. Labels are for scoring, with -1 for none."""

    images: DomainImages
    features: Tensor
    logits: Tensor
    labels: np.ndarray | None = None


@dataclass(frozen=True)
class Evidence:
    class_names: list[str]
    source_features: Tensor
    source_labels: Tensor
    #: By class, with the rows that were not encoded.
    source_counts: Tensor
    target: Predicted
    evaluation: Predicted
    judge: Judge
    #: The target's rows to label next.
    review: list[int]
    #: An affine head on the same features that shows what adaptation added, where they are a frozen backbone's.
    baseline: tuple[Tensor, Tensor] | None
    worst_n: list[int] | None
    run: RunDescription
    findings: Findings
    identity: dict[str, Any]
    log_history: list[dict[str, Any]] = field(default_factory=list)
