"""From a run's evidence to its `Results`."""

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from hf_fairda.evaluation.evidence import Evidence
from hf_fairda.evaluation.results import Results, ReviewImage, Scores
from hf_fairda.evaluation.scores import score_predictions
from hf_fairda.evaluation.verdict import estimates_of
from hf_fairda.runtime.files import FORMAT_VERSION


def summarise(evidence: Evidence) -> Results:
    names, target, evaluation = evidence.class_names, evidence.target, evidence.evaluation

    def scores(evaluation_logits: Tensor, target_logits: Tensor) -> Scores:
        measured: Scores = {}
        if evaluation.labels is not None:
            measured = score_predictions(
                evaluation_logits.argmax(1).numpy(), evaluation.labels, names, evidence.worst_n
            )
        return {**measured, "estimates": estimates_of(target_logits, evidence.judge, names)}

    results: Results = {
        "format_version": FORMAT_VERSION,
        **scores(evaluation.logits, target.logits),
        "class_names": names,
        "run": evidence.run,
        "review": [target_image(evidence, row) for row in evidence.review],
        **evidence.findings,
        "identity": evidence.identity,
    }
    if total := evidence.source_counts.sum():
        results["source_shares"] = dict(zip(names, (evidence.source_counts / total).tolist(), strict=True))
    if evidence.baseline:
        logits = F.linear(target.features, *evidence.baseline)
        is_target = evaluation.features is target.features
        results["baseline"] = scores(logits if is_target else F.linear(evaluation.features, *evidence.baseline), logits)
    return results


def confusion_matrix(evidence: Evidence) -> list[list[int]]:
    """Images by true class and prediction."""
    labels, classes = evidence.evaluation.labels, len(evidence.class_names)
    assert labels is not None
    pairs = (classes * labels + evidence.evaluation.logits.argmax(1).numpy())[labels >= 0]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, -1).tolist()


def target_image(evidence: Evidence, row: int) -> ReviewImage:
    confidence, prediction = evidence.target.logits[row].softmax(0).max(0)
    path = evidence.target.images.path(row)
    return {"path": path, "prediction": evidence.class_names[prediction], "confidence": confidence.item()}
