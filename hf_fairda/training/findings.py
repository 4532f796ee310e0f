"""From a fitted `Adaptation` to the plain `Evidence` that its results are made of."""

from dataclasses import replace

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor

from hf_fairda import __version__
from hf_fairda.errors import FairDAError, counted
from hf_fairda.evaluation.evidence import Evidence, Predicted
from hf_fairda.evaluation.results import Findings, RunDescription
from hf_fairda.evaluation.review import picked_for_review, rows_to_review, usual_review_size
from hf_fairda.evaluation.scores import without_rows
from hf_fairda.fairem import centred, fit_probe
from hf_fairda.runtime.files import as_json
from hf_fairda.training.adaptation import Adaptation
from hf_fairda.training.memory import tempering

_TEMPERED_ROWS = 4096
_UNDONE = (
    "Fine-tuning was undone: it did too little to line the target's clusters up with the source's classes, and such "
    "runs are often less accurate than a frozen one. The model has the backbone that it started with. To keep the "
    "fine-tuned one, resume with --method_args undo_doubtful=false."
)


def gather_evidence(adaptation: Adaptation, evaluation: Dataset | None) -> Evidence:
    """Every process must ask for it, since they share the passes over the images."""
    data, classifier, predictor, args = adaptation.data, adaptation.classifier, adaptation.predictor, adaptation.args
    if not classifier.trained:
        raise FairDAError("This model's head is still random. Call train() before saving it.")
    features, judge = predictor.features_of(data.target), adaptation.judge()
    scored = None if evaluation is None else adaptation.predicted(evaluation)
    logits = scored.logits if scored and scored.features is features else predictor.logits("target")
    target = Predicted(data.target, features, logits)
    size = usual_review_size(len(adaptation.class_names)) if args.review_size is None else args.review_size
    review = rows_to_review(judge.labelling, size)
    findings: Findings = {"unreadable": {}, "duplicates": [], "notes": [], **adaptation.findings}
    findings["notes"] = findings["notes"] + [_UNDONE] * adaptation.is_undone
    scored = _without_picked(scored or target, adaptation, review, findings)
    present = np.inf if scored.labels is None else len(np.unique(scored.labels[scored.labels >= 0]))

    source, labels = predictor.features("source"), data.source_labels
    if data.earlier or not data.is_one_source:
        of_sources = (data.source_domains >= 0) & (data.earlier is None)
        source, labels = source[of_sources], labels[of_sources]
    run = _description(adaptation)
    baseline: tuple[Tensor, Tensor] | None = None
    if data.earlier:
        baseline, run["baseline"] = data.earlier.head, "earlier model"
    elif adaptation.module.trains_on_features:
        baseline = centred(fit_probe(source, labels, len(adaptation.class_names)), source, features)
        run["baseline"] = "centred probe"
    temper = tempering(classifier)
    chunks = zip(scored.logits.split(_TEMPERED_ROWS), scored.features.split(_TEMPERED_ROWS), strict=True)
    reported = torch.empty_like(scored.logits)
    for rows, chunk in zip(reported.split(_TEMPERED_ROWS), chunks, strict=True):
        rows.copy_(temper(*chunk))
    return Evidence(
        class_names=adaptation.class_names,
        source_features=source,
        source_labels=labels,
        source_counts=data.source_counts,
        target=target,
        evaluation=replace(scored, logits=reported),
        judge=judge,
        review=review,
        baseline=baseline,
        worst_n=[n for n in args.worst_n or () if n <= present],
        run=run,
        findings=findings,
        identity=adaptation.identity | ({} if adaptation.started else {"method": None}),
        log_history=adaptation.log_history,
    )


def _without_picked(scored: Predicted, adaptation: Adaptation, review: list[int], findings: Findings) -> Predicted:
    """Images that were picked for being hard are no test set."""
    if scored.labels is None:
        return scored
    digests, rows = adaptation.data.target.digests, np.flatnonzero(scored.labels >= 0)
    labelled = [scored.images.digests[row] for row in rows]
    picked = rows[picked_for_review(labelled, {digests[row] for row in review}, set(digests))]
    if len(picked):
        note = (
            f"Evaluation: The scores leave out {counted(len(picked), 'labelled image')} that a review picked for being "
            "hard. Pass those labels as --target_labels, and label a random sample to score with."
        )
        findings["notes"] = [*findings["notes"], note]
    return replace(scored, labels=without_rows(scored.labels, picked))


def _description(adaptation: Adaptation) -> RunDescription:
    method, classifier, data, started = adaptation.method, adaptation.classifier, adaptation.data, adaptation.started
    run: RunDescription = {
        "method": method.full_name if started else "none",
        "method_args": as_json(method.settings) if started else {},
        "citations": [part.citation for part in (method, method.vill) if started and part and part.citation],
        "backbone": classifier.name,
        "base_model": classifier.hub_id,
        "freeze_backbone": classifier.frozen,
        "teacher": [] if data.teaching is None else ["a pseudo_label column"],
        "source": "a labelled dataset",
        "target": "an unlabelled dataset",
        "eval_data": "an evaluation dataset",
        "source_images": int(data.source_counts.sum()),
        "target_images": len(data.target),
        "taught_images": int((data.taught >= 0).sum()),
        "open_set": data.unknown_class is not None,
        "imbalance_ratio": None,
        "tail": "natural",
        "seed": adaptation.args.seed,
        "steps": adaptation.steps_taken,
        "checkpoint_selection": adaptation.args.checkpoint_selection if adaptation.task.steps else "last",
        "selected_step": adaptation.selected_step,
        "version": __version__,
        **adaptation.described,
    }
    if "sources" in run:
        weights = adaptation.labelling().source_weights
        run["sources"] = [use | {"weight": weight} for use, weight in zip(run["sources"], weights, strict=True)]
    return run
