"""From a run's evidence to its `Results`."""

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from hf_fairda.evaluation.evidence import Evidence
from hf_fairda.evaluation.results import Results, ReviewImage, Scores
from hf_fairda.evaluation.risk import estimate_risk, reference_posterior, rows_to_review
from hf_fairda.evaluation.scores import score_predictions
from hf_fairda.fairem import centred, fit_probe
from hf_fairda.runtime.files import FORMAT_VERSION


def summarise(evidence: Evidence) -> Results:
    names, target, evaluation = evidence.class_names, evidence.target, evidence.evaluation
    source = evidence.source_features, evidence.source_labels, len(names)
    posterior = reference_posterior(target.features, *source) if evidence.posterior is None else evidence.posterior

    def measured(logits: Tensor) -> Scores:
        if evaluation.labels is None:
            return {}
        return score_predictions(logits.argmax(1).numpy(), evaluation.labels, names, evidence.worst_n)

    risk = estimate_risk(target.logits, posterior)
    shares = evidence.source_counts / evidence.source_counts.sum()
    results: Results = {
        "format_version": FORMAT_VERSION,
        **measured(evaluation.logits),
        "class_names": names,
        "run": evidence.run,
        "source_shares": dict(zip(names, shares.tolist(), strict=True)),
        "estimates": risk.as_estimates(names),
        "review": [_review_image(evidence, row) for row in rows_to_review(target.logits, risk)],
        **evidence.findings,
        "identity": evidence.identity,
    }
    if evidence.has_baseline:
        probe, results["run"]["baseline"] = centred(fit_probe(*source), source[0], target.features), "centred probe"
        estimates = estimate_risk(F.linear(target.features, *probe), posterior).as_estimates(names)
        results["baseline"] = {**measured(F.linear(evaluation.features, *probe)), "estimates": estimates}
    return results


def confusion_matrix(evidence: Evidence) -> list[list[int]]:
    """Images by true class and prediction."""
    labels, classes = evidence.evaluation.labels, len(evidence.class_names)
    assert labels is not None
    pairs = (classes * labels + evidence.evaluation.logits.argmax(1).numpy())[labels >= 0]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, -1).tolist()


def _review_image(evidence: Evidence, row: int) -> ReviewImage:
    confidence, prediction = evidence.target.logits[row].softmax(0).max(0)
    path = evidence.target.images.path(row)
    return {"path": path, "prediction": evidence.class_names[prediction], "confidence": confidence.item()}
