"""The report's 2-D view of both domains, from a sample whose size does not depend on the data's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.manifold import TSNE
from sklearn.preprocessing import minmax_scale, normalize

from hf_fairda.evaluation.evidence import Evidence

POINTS_PER_DOMAIN = 320
MAX_CLASSES = 32  # With more, a class would have too few points to form a cluster.
_PERPLEXITY, _ITERATIONS = 20, 350


class Point(NamedTuple):
    x: float
    y: float
    class_name: str
    is_target: bool
    taken_for: str | None  # the prediction, where it is known to be wrong


def feature_map(evidence: Evidence, worst_first: Sequence[str]) -> list[Point]:
    """Equally many points of each class; of many classes, the worst and an even spread of the others."""
    class_names, evaluation, source_labels = evidence.class_names, evidence.evaluation, evidence.source_labels.numpy()
    ids = {name: class_id for class_id, name in enumerate(class_names)}
    ranked = [ids[name] for name in dict.fromkeys([*worst_first, *class_names]) if name in ids]
    if len(ranked) > MAX_CLASSES:
        worst = MAX_CLASSES // 2
        ranked = ranked[:worst] + [ranked[i] for i in np.linspace(worst, len(ranked) - 1, worst, dtype=int)]

    predictions = evaluation.logits.argmax(1).numpy()
    target_classes = predictions if evaluation.labels is None else evaluation.labels
    source_rows, target_rows = _sample(source_labels, ranked), _sample(target_classes, ranked)
    if not len(source_rows) or not len(target_rows):
        return []
    places = _project(np.concatenate([evidence.source_features[source_rows], evaluation.features[target_rows]]))
    described: list[tuple[str, bool, str | None]] = [
        (class_names[label], False, None) for label in source_labels[source_rows]
    ]
    described += [
        (class_names[label], True, None if label == prediction else class_names[prediction])
        for label, prediction in zip(target_classes[target_rows], predictions[target_rows], strict=True)
    ]
    points = [Point(x, y, *about) for (x, y), about in zip(places.tolist(), described, strict=True)]
    # Shuffled, or one domain would be painted over the other.
    return [points[index] for index in np.random.default_rng(0).permutation(len(points))]


def _project(features: np.ndarray) -> np.ndarray:
    """A place in the unit square for each row, such that rows with a high cosine similarity lie together."""
    rows = normalize(np.nan_to_num(features, posinf=0, neginf=0))
    perplexity = min(_PERPLEXITY, len(rows) / 4)
    tsne = TSNE(perplexity=perplexity, max_iter=_ITERATIONS, angle=0.8, init="random", random_state=0)
    return minmax_scale(tsne.fit_transform(rows))


def _sample(labels: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    rng, each = np.random.default_rng(0), POINTS_PER_DOMAIN // len(classes)
    return np.concatenate([rng.permutation(np.flatnonzero(labels == class_id))[:each] for class_id in classes])
