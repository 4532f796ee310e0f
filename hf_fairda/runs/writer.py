"""The one writer of what a run delivers. It gets a model and plain evidence, and nothing that leads to a trainer."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from hf_fairda.evaluation.evidence import Evidence
from hf_fairda.evaluation.prediction_file import PredictionRow, prediction_rows, write_predictions
from hf_fairda.evaluation.results import RESULTS, Results, write_results
from hf_fairda.evaluation.summary import summarise
from hf_fairda.hub import WEIGHTS
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.models.export.writing import export_model
from hf_fairda.reporting.card import write_card
from hf_fairda.reporting.report import write_report
from hf_fairda.runs.label_files import next_command, write_review, write_taught
from hf_fairda.runs.ownership import IDENTITY, MODEL, PREDICTIONS, RECIPE, REPORT, TAUGHT, export_files
from hf_fairda.runtime.files import explaining_a_full_disk, remove, write_text
from hf_fairda.runtime.swap import swap_in, undo_swap
from hf_fairda.training.checkpoints import write_manifest

_PROBED_ROWS = 8
_CHUNK_ROWS = 4096


@dataclass
class RunWriter:
    classifier: ImageClassifier
    evidence: Evidence
    hub_model_id: str | None = None
    recipe: dict[str, Any] | None = None

    @cached_property
    def results(self) -> Results:
        return summarise(self.evidence)

    def prediction_rows(self, top_k: int = 1) -> Iterator[PredictionRow]:
        evaluation = self.evidence.evaluation
        rows = evaluation.images.dataset_rows()
        logits = (evaluation.logits[chunk] for chunk in np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS))
        return prediction_rows(evaluation.images, logits, self.evidence.class_names, evaluation.labels, top_k)

    def next_command(self, folder: Path | None = None) -> str:
        return next_command(folder, self.recipe, bool(self.results["run"]["taught_images"]))

    def write_run(self, draft: Path) -> Results:
        self._write_export(draft / MODEL)
        write_predictions(draft / PREDICTIONS, self.prediction_rows(), self.evidence.evaluation.labels is not None)
        write_review(draft, self.results)
        write_report(draft / REPORT, self.results, self.evidence, self.next_command())
        return self.write_scores(draft)

    def write_scores(self, draft: Path) -> Results:
        write_taught(draft, self.evidence)
        if self.recipe:
            # The run's own copy of the labels, once it has moved up from the draft, outlasts their first files.
            labels = [str(draft.parent.absolute() / TAUGHT)] if (draft / TAUGHT).exists() else None
            text = yaml.safe_dump(self.recipe | {"target_labels": labels}, sort_keys=False, allow_unicode=True)
            write_text(draft / RECIPE, text)
        write_results(draft / RESULTS, self.results)
        return self.results

    def write_model(self, draft: Path) -> None:
        self._write_export(draft / MODEL)
        write_manifest(draft / IDENTITY, self.evidence.identity)

    def export_to(self, folder: Path) -> None:
        """Outside a run's folder. An earlier export there is replaced, and any other model refused."""
        draft = folder / ".fairda-staging"
        undo_swap(draft, folder)
        earlier = export_files(folder)
        with explaining_a_full_disk(folder):
            try:
                remove(draft)
                self._write_export(draft)
                swap_in(draft, folder, earlier, last=WEIGHTS)
            finally:
                undo_swap(draft, folder)
                remove(draft)

    def _write_export(self, folder: Path) -> None:
        domains = self.evidence.evaluation.images, self.evidence.target.images
        model = self.classifier.with_parts(self.classifier.backbone, self.classifier.head)
        model.scales = domains[0].scales or model.scales
        unusual = [(images, row) for images in domains for row in images.unusual_rows()]
        model.needs_own_loader |= bool(unusual)
        usual = ((domains[0], row) for row in range(len(domains[0])))
        files = (images.read(row) for images, row in islice(chain(unusual, usual), _PROBED_ROWS))
        self.results["run"]["export"] = export_model(model, folder, files)
        write_card(folder, self.results, self.hub_model_id)
