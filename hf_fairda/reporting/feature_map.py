"""The report's 2-D view of both domains, from a sample whose size does not depend on the data's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hf_fairda.reporting.evidence import ReportEvidence
from hf_fairda.reporting.projection import project

POINTS_PER_DOMAIN = 320
MAX_CLASSES = 32  # With more, a class would have too few points to form a cluster.


class Point(NamedTuple):
    x: float
    y: float
    class_name: str
    is_target: bool
    taken_for: str | None  # the prediction, where it is known to be wrong


def feature_map(evidence: ReportEvidence, class_names: Sequence[str], worst_first: Sequence[str]) -> list[Point]:
    """Equally many points of each class; of many classes, the worst and an even spread of the others."""
    ids = {name: class_id for class_id, name in enumerate(class_names)}
    ranked = [ids[name] for name in dict.fromkeys([*worst_first, *class_names]) if name in ids]
    if len(ranked) > MAX_CLASSES:
        worst = MAX_CLASSES // 2
        ranked = ranked[:worst] + [ranked[i] for i in np.linspace(worst, len(ranked) - 1, worst, dtype=int)]

    predictions = evidence.eval_logits.argmax(axis=1)
    target_classes = predictions if evidence.eval_labels is None else evidence.eval_labels
    source_rows, target_rows = _sample(evidence.source_labels, ranked), _sample(target_classes, ranked)
    if not len(source_rows) or not len(target_rows):
        return []
    places = project(np.concatenate([evidence.source_features[source_rows], evidence.eval_features[target_rows]]))
    described: list[tuple[str, bool, str | None]] = [
        (class_names[label], False, None) for label in evidence.source_labels[source_rows]
    ]
    described += [
        (class_names[label], True, None if label == prediction else class_names[prediction])
        for label, prediction in zip(target_classes[target_rows], predictions[target_rows], strict=True)
    ]
    points = [Point(x, y, *about) for (x, y), about in zip(places.tolist(), described, strict=True)]
    # Shuffled, or one domain would be painted over the other.
    return [points[index] for index in np.random.default_rng(0).permutation(len(points))]


def _sample(labels: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    rng, each = np.random.default_rng(0), POINTS_PER_DOMAIN // len(classes)
    return np.concatenate([rng.permutation(np.flatnonzero(labels == class_id))[:each] for class_id in classes])
