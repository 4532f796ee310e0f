"""Runs a trained model over images, a batch at a time."""

import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import datasets
import torch
from torch import Tensor

from hf_fairda.data.labels import UNLABELLED, labels_of
from hf_fairda.data.load import DataRoot, Spec, load_domain
from hf_fairda.data.readability import ReadabilityCheck, digests_of
from hf_fairda.errors import FairDAError, listed
from hf_fairda.evaluation.prediction_file import PredictionRow, prediction_rows, write_predictions
from hf_fairda.evaluation.results import Results
from hf_fairda.features.encoder import Encoder, encode, logits_from
from hf_fairda.features.rows import DomainImages
from hf_fairda.models.classifier import ImageClassifier, load_model
from hf_fairda.runtime.devices import Runtime
from hf_fairda.runtime.files import FORMAT_VERSION
from hf_fairda.training.memory import tempered

if TYPE_CHECKING:
    from pandas import DataFrame


class Pipeline:
    """Classify images as the run that made the model did. `pipeline` makes one."""

    def __init__(self, model: ImageClassifier, runtime: Runtime) -> None:
        self.model = model
        self._encoder = Encoder(model.backbone, runtime, model.head.visual_prompts())
        self._head = model.head.for_inference()

    def logits(self, images: DomainImages) -> Iterator[Tensor]:
        """Yield the logits a batch at a time, in the dataset's order."""
        for features in encode(self._encoder, images, images.dataset_rows().tolist()):
            yield tempered(self.model, logits_from(self._head, features), features)

    def __call__(self, inputs: Any, top_k: int | None = 5) -> Any:
        """Classify a path, a PIL image or a list of them, and give each its `top_k` labels and scores."""
        several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes)
        items = [
            os.fspath(item) if isinstance(item, os.PathLike) else item for item in (inputs if several else [inputs])
        ]
        dataset = datasets.Dataset.from_dict({"image": items}, datasets.Features(image=datasets.Image()))
        labels = self.model.labels
        top = torch.cat(list(self.logits(DomainImages(dataset, self.model.scales)))).softmax(1).sort(descending=True)
        answers = [
            [{"label": labels[index], "score": score} for index, score in zip(indices, scores, strict=True)][:top_k]
            for indices, scores in zip(top.indices.tolist(), top.values.tolist(), strict=True)
        ]
        return answers if several else answers[0]


def pipeline(
    model: str | os.PathLike[str], *, bf16: bool | None = None, use_cpu: bool = False, token: str | None = None
) -> Pipeline:
    """Load any export as a classifier that reads image files as its run did, transparent and 16-bit ones too.

    Args:
        model: An export: a folder or a Hub id.
        bf16: The backbone's precision. By default, bf16 where the hardware has it.
        use_cpu: Leave any GPU alone.
        token: For a private model. By default, that of `hf auth login`.

    Returns:
        A function of a path, a PIL image or a list of them, and of `top_k`. It answers as transformers'
        image-classification pipeline does.

    Example:
        >>> pipeline("out/model")("scan.tif", top_k=1)
        [{'label': 'crack', 'score': 0.93}]
    """
    return Pipeline(load_model(model, token=token), Runtime.best(bf16, use_cpu=use_cpu))


class Prediction:
    """A model on the readable images of a domain; DomainNet's is its test split."""

    def __init__(
        self, model: ImageClassifier, data: Spec, data_root: DataRoot, runtime: Runtime, taught: Collection[str] = ()
    ) -> None:
        """The images whose digests are among those that `taught` lose their labels."""
        dataset, self.unreadable = ReadabilityCheck().split(
            load_domain(data, data_root, labels=model.labels, split="test")
        )
        if not len(dataset):
            raise FairDAError(f"No image of {data} can be read, {self.unreadable[0]} for one. Check those files.")
        self.images, self._names = DomainImages(dataset, model.scales), model.labels
        self._labels, self._pipeline = labels_of(dataset, model.labels), Pipeline(model, runtime)
        if self._labels is not None:
            self._labels[[digest in taught for digest in digests_of(dataset)]] = UNLABELLED

    def rows(self) -> Iterator[PredictionRow]:
        labels = None if self._labels is None else self.images.arrange(self._labels)
        return prediction_rows(self.images, self._pipeline.logits(self.images), self._names, labels)

    def write(self, path: Path) -> None:
        write_predictions(path, self.rows(), labelled=self._labels is not None)

    def frame(self) -> "DataFrame":
        if self.unreadable:
            warnings.warn(f"These images cannot be read, and have no row: {listed(self.unreadable)}.", stacklevel=3)
        return as_frame(self.rows())

    def score(self, worst_n: Sequence[int] | None) -> Results:
        from hf_fairda.evaluation.scores import check_worst_n, score_predictions  # It imports evaluate, which is slow.

        if self._labels is None:
            raise FairDAError("These images have no labels among the model's classes. Use `hf-fairda predict`.")
        check_worst_n(worst_n, self._labels)
        predictions = torch.cat([logits.argmax(1) for logits in self._pipeline.logits(self.images)]).numpy()
        unscored = int((self._labels < 0).sum())
        return {
            "format_version": FORMAT_VERSION,
            **score_predictions(predictions, self._labels, self._names, worst_n),
            "unreadable": {"evaluation": self.unreadable} if self.unreadable else {},
            "notes": [f"Images that taught or have no known class, left out of the scores: {unscored:,}."]
            if unscored
            else [],
        }


def as_frame(rows: Iterable[PredictionRow]) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(rows).dropna(axis="columns", how="all")
