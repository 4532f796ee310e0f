"""Everything that a trained run delivers: results, predictions, the export with its card, and the report."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from hf_fairda import __version__
from hf_fairda.fairem import fit_probe
from hf_fairda.files import FORMAT_VERSION, write_text
from hf_fairda.models.export import export_model
from hf_fairda.reporting.predictions import write_predictions
from hf_fairda.reporting.risk import ClassRisk, estimate_risk, reference_posterior, rows_to_review
from hf_fairda.reporting.scores import score_predictions
from hf_fairda.training.checkpoints import RESULTS
from hf_fairda.training.setup import labels_of

if TYPE_CHECKING:
    from hf_fairda.training.trainer import FairDATrainer

_ESTIMATES_NOTE = "Estimated without target labels. Risk orders the classes; it is not an error rate."


class Outcome:
    """Every process must create it, since they share the passes over the images; only the first one writes."""

    def __init__(self, trainer: "FairDATrainer") -> None:
        self.trainer, self.class_names, data = trainer, trainer.classifier.labels, trainer.data
        evaluation, predictor = trainer.main_eval_dataset, trainer.predictor
        self.images = data.target if evaluation is None else trainer.images_of(evaluation)
        labels = None if evaluation is None else labels_of(evaluation, self.class_names)
        self.labels = None if labels is None else labels[self.images.order]
        self.source_features, self.target_features = map(predictor.features_of, (data.source, data.target))
        self.features, self.logits = predictor.features_of(self.images), predictor.logits_of(self.images)
        same_images = self.images.fingerprint == data.target.fingerprint
        self.target_logits = self.logits if same_images else predictor.logits("target")

    def scores(self, logits: Tensor | None = None) -> dict[str, Any]:
        if self.labels is None:
            return {}
        predictions = (self.logits if logits is None else logits).argmax(1).numpy()
        return score_predictions(predictions, self.labels, self.class_names, self.trainer.args.worst_n)

    @cached_property
    def risk(self) -> ClassRisk:
        return estimate_risk(self.target_logits, self._posterior)

    @cached_property
    def review_rows(self) -> list[int]:
        return rows_to_review(self.target_logits, self.risk)

    @cached_property
    def _posterior(self) -> Tensor:
        labels = self.trainer.data.source_labels
        return reference_posterior(self.target_features, self.source_features, labels, len(self.class_names))

    def estimates(self, risk: ClassRisk | None = None) -> dict[str, Any]:
        risk = risk or self.risk
        classes = [
            {
                "class": self.class_names[index],
                "risk": float(risk.risk[index]),
                "likely_confusion": self.class_names[risk.confused_with[index]],
                "target_share": float(risk.shares[index]),
            }
            for index in np.argsort(-risk.risk, kind="stable")
        ]
        return {"note": _ESTIMATES_NOTE, "classes": classes}

    def _baseline(self) -> dict[str, Any]:
        """A source-only linear probe on the same frozen features."""
        probe = fit_probe(self.source_features, self.trainer.data.source_labels, len(self.class_names))
        estimates = self.estimates(estimate_risk(F.linear(self.target_features, *probe), self._posterior))
        return self.scores(F.linear(self.features, *probe)) | {"estimates": estimates}

    def run_section(self) -> dict[str, Any]:
        trainer, data = self.trainer, self.trainer.data
        method, classifier = trainer.method, trainer.classifier
        run = {
            "method": method.full_name,
            "method_args": method.settings,
            "citations": [part.citation for part in (method, method.vill) if part and part.citation],
            "backbone": classifier.name,
            "base_model": classifier.hub_id,
            "freeze_backbone": classifier.frozen,
            "teacher": [] if data.teacher_labels is None else ["a pseudo_label column"],
            "source": "a labelled dataset",
            "target": "an unlabelled dataset",
            "eval_data": "an evaluation dataset",
            "source_images": len(data.all_source_labels),
            "target_images": len(data.target),
            "imbalance_ratio": None,
            "tail": "natural",
            "seed": trainer.args.seed,
            "steps": trainer.state.global_step,
            "checkpoint_selection": trainer.args.checkpoint_selection if trainer.task.steps else "last",
            "selected_step": trainer.selected_step,
            "version": __version__,
        }
        return run | trainer.description

    def results(self, export: str) -> dict[str, Any]:
        trainer, data, names = self.trainer, self.trainer.data, self.class_names
        shares = data.all_source_labels.bincount(minlength=len(names)) / len(data.all_source_labels)
        confidences, predictions = self.target_logits[self.review_rows].softmax(1).max(1)
        paths = data.target.images.paths
        review = [
            {"path": paths[data.target.order[row]], "prediction": names[prediction], "confidence": confidence}
            for row, prediction, confidence in zip(self.review_rows, predictions, confidences.tolist(), strict=True)
        ]
        return {
            "format_version": FORMAT_VERSION,
            **self.scores(),
            "class_names": names,
            "run": self.run_section() | {"export": export},
            "source_shares": dict(zip(names, shares.tolist(), strict=True)),
            "estimates": self.estimates(),
            "review": review,
            **({"baseline": self._baseline()} if trainer.model.trains_on_features else {}),
            **{"unreadable": {}, "duplicates": [], "notes": []} | trainer.findings,
            "identity": trainer.identity,
        }

    def export(self, folder: Path) -> dict[str, Any]:
        from hf_fairda.reporting.card import write_card

        trainer, results = self.trainer, {}
        if trainer.args.should_save:
            probes = [domain.images.open(int(domain.order[0])) for domain in (trainer.data.source, trainer.data.target)]
            results = self.results(export_model(trainer.classifier, folder, probes))
            write_card(folder, results, trainer.args.hub_model_id)
        trainer.accelerator.wait_for_everyone()
        return results

    def write(self, output_dir: Path) -> dict[str, Any]:
        """`results.json` goes first and comes last: while it exists, the files beside it belong to it."""
        if self.trainer.args.should_save:
            (output_dir / RESULTS).unlink(missing_ok=True)
        results = self.export(output_dir / "model")
        if self.trainer.args.should_save:
            self._write_predictions(output_dir / "predictions.csv")
            self._write_report(output_dir / "report.html", results)
            write_text(output_dir / RESULTS, json.dumps(results, indent=2, ensure_ascii=False) + "\n")
        return results

    def _write_predictions(self, path: Path) -> None:
        from hf_fairda.prediction import prediction_rows

        back = self.images.order.argsort()
        labels = None if self.labels is None else self.labels[back]
        batches = (self.logits[rows] for rows in np.array_split(back, 1 + len(back) // 4096))
        rows = prediction_rows(self.images.images.paths, batches, self.class_names, labels)
        write_predictions(path, rows, labelled=labels is not None)

    def _write_report(self, path: Path, results: dict[str, Any]) -> None:
        from hf_fairda.reporting.report import ReportEvidence, write_report

        data = self.trainer.data
        evidence = ReportEvidence(
            source_features=self.source_features.numpy(),
            source_labels=data.source_labels.numpy(),
            eval_features=self.features.numpy(),
            eval_logits=self.logits.numpy(),
            eval_labels=self.labels,
            open_eval_image=lambda row: self.images.images.open(int(self.images.order[row]), 128),
            open_review_image=lambda at: data.target.images.open(int(data.target.order[self.review_rows[at]]), 128),
            log_history=self.trainer.state.log_history,
        )
        write_report(path, results, evidence)
