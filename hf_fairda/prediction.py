"""Runs an export over a domain, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from hf_fairda.data.domains import drop_unreadable
from hf_fairda.data.images import ImageRows
from hf_fairda.data.labels import label_ids
from hf_fairda.data.load import load_domain
from hf_fairda.errors import FairDAError
from hf_fairda.hardware import Runtime
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.models.inference import Encoder, test_view
from hf_fairda.reporting.predictions import PredictionRow, write_predictions


class Prediction:
    """An export on the readable images of a domain; DomainNet's is its test split."""

    def __init__(self, model: ImageClassifier, data: Any, data_root: str | None, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        dataset, self.unreadable = drop_unreadable(load_domain(data, data_root, labels=model.labels, split="test"))
        if not len(dataset):
            raise FairDAError(f"No image of {data} can be read, {self.unreadable[0]} for one. Check those files.")
        self.images = ImageRows(dataset)
        self.labels = label_ids(dataset) if "label" in dataset.column_names else None

    def logits(self) -> Iterator[Tensor]:
        backbone, head = self.model.backbone, self.model.head.eval()
        encode = Encoder(backbone, self.runtime, head.visual_prompts())
        batches = encode(lambda row: test_view(self.images, row, backbone.preprocessing), range(len(self.images)))
        with tqdm(total=len(self.images), desc="Predicting", unit="image", leave=False) as bar:
            for features in batches:
                bar.update(len(features))
                with torch.no_grad():
                    logits = head(features).logits
                yield logits

    def write(self, path: Path) -> None:
        rows = prediction_rows(self.images.paths, self.logits(), self.model.labels, self.labels)
        write_predictions(path, rows, labelled=self.labels is not None)

    def score(self, worst_n: Sequence[int] | None) -> dict[str, Any]:
        from hf_fairda.reporting.scores import check_worst_n, score_predictions

        if self.labels is None:
            raise FairDAError("These images have no labels among the model's classes. Use `hf-fairda predict`.")
        check_worst_n(worst_n, len(set(self.labels[self.labels >= 0])))
        predictions = torch.cat([logits.argmax(1) for logits in self.logits()]).numpy()
        scores = score_predictions(predictions, self.labels, self.model.labels, worst_n)
        unscored = int((self.labels < 0).sum())
        notes = [f"Images with no known class, left out of the scores: {unscored:,}."] if unscored else []
        return scores | {"unreadable": {"evaluation": self.unreadable} if self.unreadable else {}, "notes": notes}


def prediction_rows(
    paths: Sequence[str], logits: Iterable[Tensor], class_names: Sequence[str], labels: np.ndarray | None
) -> Iterator[PredictionRow]:
    row = 0
    for batch in logits:
        confidences, predictions = batch.softmax(1).max(1)
        for confidence, prediction in zip(confidences.tolist(), predictions.tolist(), strict=True):
            label = class_names[labels[row]] if labels is not None and labels[row] >= 0 else None
            yield PredictionRow(paths[row], class_names[prediction], confidence, label)
            row += 1
