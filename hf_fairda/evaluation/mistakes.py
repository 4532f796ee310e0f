"""The wrong predictions that a model was surest of."""

from typing import NamedTuple

import numpy as np
import torch

from hf_fairda.evaluation.evidence import Predicted


class Mistake(NamedTuple):
    row: int
    prediction: int
    confidence: float


def surest_mistakes(evaluation: Predicted, label: int) -> tuple[int, list[Mistake]]:
    """How many images of a class are wrong, and each different one of them, surest first."""
    rows = torch.from_numpy(np.flatnonzero(evaluation.labels == label))
    rows = rows[evaluation.logits[rows].argmax(1) != label]
    confidences, predictions = evaluation.logits[rows].softmax(1).max(1)
    mistakes = map(Mistake, rows.tolist(), predictions.tolist(), confidences.tolist())
    distinct = {evaluation.images.digests[mistake.row]: mistake for mistake in mistakes}
    return len(rows), sorted(distinct.values(), key=lambda mistake: -mistake.confidence)
