"""What the report shows beyond `results.json`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image


@dataclass
class ReportEvidence:
    """Arrays have one row for each image. Labels index `results["class_names"]`, with -1 for none."""

    source_features: np.ndarray
    source_labels: np.ndarray
    eval_features: np.ndarray
    eval_logits: np.ndarray
    eval_labels: np.ndarray | None
    open_eval_image: Callable[[int], Image.Image]
    open_review_image: Callable[[int], Image.Image]  # by position in `results["review"]`
    log_history: list[dict[str, Any]] = field(default_factory=list)
