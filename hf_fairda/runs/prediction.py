"""Runs a trained model over images, a batch at a time."""

import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import datasets
import numpy as np
from torch import Tensor
from tqdm.auto import tqdm

from hf_fairda.data.labels import UNLABELLED, label_ids
from hf_fairda.data.load import DataRoot, Spec, describe_spec
from hf_fairda.data.readability import ReadabilityCheck, digests_of
from hf_fairda.data.storage import with_labels
from hf_fairda.data.stream import CHUNK_ROWS, Stream
from hf_fairda.errors import FairDAError, listed
from hf_fairda.evaluation.prediction_file import PredictionRow, prediction_columns, prediction_rows, write_predictions
from hf_fairda.evaluation.results import Results
from hf_fairda.features.checked import CheckedClassifier
from hf_fairda.features.encoder import Encoder, logits_from
from hf_fairda.features.rows import DomainImages
from hf_fairda.models.classifier import ImageClassifier, load_model
from hf_fairda.runtime.devices import Runtime
from hf_fairda.runtime.files import FORMAT_VERSION
from hf_fairda.runtime.progress import image_bar
from hf_fairda.training.memory import tempering

if TYPE_CHECKING:
    from pandas import DataFrame


class Pipeline:
    """Classify images as the run that made the model did. `pipeline` makes one."""

    def __init__(self, model: ImageClassifier, runtime: Runtime) -> None:
        self.model = model
        head, temper = model.head.for_inference(), tempering(model)
        encoder = Encoder(model.backbone, runtime, model.head.visual_prompts())
        self._classifier = CheckedClassifier(encoder, lambda features: temper(logits_from(head, features), features))

    def logits(self, images: DomainImages, bar: tqdm) -> Tensor:
        """Give [N, C] in the dataset's order."""
        return images.restore(self._classifier.logits(images, bar))

    def __call__(self, inputs: Any, top_k: int | None = 5) -> Any:
        """Classify a path, a PIL image or a list of them, and give each its `top_k` labels and scores."""
        several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes)
        items = [
            os.fspath(item) if isinstance(item, os.PathLike) else item for item in (inputs if several else [inputs])
        ]
        dataset = datasets.Dataset.from_dict({"image": items}, datasets.Features(image=datasets.Image()))
        labels = self.model.labels
        with image_bar(len(items), "Predicting") as bar:
            top = self.logits(DomainImages(dataset, self.model.scales), bar).softmax(1).sort(descending=True)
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
    """A model on the readable images of a domain, a chunk at a time and once. DomainNet's is its test split.

    The images whose digests are among those that `taught` lose their labels.
    """

    def __init__(
        self, model: ImageClassifier, data: Spec, data_root: DataRoot, runtime: Runtime, taught: Collection[str] = ()
    ) -> None:
        self._stream, self._name, self._taught = Stream(data, data_root, model.labels), describe_spec(data), taught
        self._names, self._pipeline = model.labels, Pipeline(model, runtime)
        self._labelled = bool(len(self._stream.classes))
        #: Complete once all rows are out.
        self.unreadable: list[str] = []
        self.count = 0

    def _chunks(self) -> Iterator[tuple[DomainImages, Tensor, np.ndarray]]:
        """With their logits and labels, both in the dataset's order."""
        check = ReadabilityCheck(remembers=self._stream.size <= CHUNK_ROWS)
        with image_bar(self._stream.size, "Predicting") as bar:
            for chunk, labels in self._stream:
                dataset, unreadable = check.split(with_labels(chunk, labels, self._names))
                self.unreadable, self.count = self.unreadable + unreadable, self.count + len(dataset)
                if len(dataset):
                    images, labels = DomainImages(dataset, self._pipeline.model.scales), label_ids(dataset)
                    labels[[digest in self._taught for digest in digests_of(dataset)]] = UNLABELLED
                    yield images, self._pipeline.logits(images, bar), labels
        if not self.count:
            raise FairDAError(
                f"No image of {self._name} can be read ({listed(self.unreadable, 1)}). Check those files."
            )

    def _rows(self, top_k: int) -> Iterator[PredictionRow]:
        for images, logits, labels in self._chunks():
            yield from prediction_rows(images, [logits], self._names, images.arrange(labels), top_k)

    def write(self, path: Path, top_k: int = 1) -> None:
        top_k = checked_top_k(top_k, self._names)
        write_predictions(path, self._rows(top_k), self._labelled, top_k)

    def frame(self, top_k: int = 1) -> "DataFrame":
        top_k = checked_top_k(top_k, self._names)
        frame = as_frame(self._rows(top_k), self._labelled, top_k)
        if self.unreadable:
            warnings.warn(f"These images cannot be read, and have no row: {listed(self.unreadable)}.", stacklevel=3)
        return frame

    def score(self, worst_n: Sequence[int] | None) -> Results:
        from hf_fairda.evaluation.scores import check_worst_n, score_predictions  # It imports evaluate, which is slow.

        if not self._labelled:
            raise FairDAError("These images have no labels among the model's classes. Use `hf-fairda predict`.")
        check_worst_n(worst_n, self._stream.classes)
        pairs = [(logits.argmax(1), ids) for _, logits, ids in self._chunks()]
        predictions, labels = map(np.concatenate, zip(*pairs, strict=True))
        unscored = int((labels < 0).sum())
        note = f"Images that taught or have no known class, left out of the scores: {unscored:,}."
        return {
            "format_version": FORMAT_VERSION,
            **score_predictions(predictions, labels, self._names, worst_n),
            "unreadable": {"evaluation": self.unreadable} if self.unreadable else {},
            "notes": [note] if unscored else [],
        }


def checked_top_k(top_k: int, class_names: Sequence[str]) -> int:
    """A model with fewer classes lists them all."""
    if not isinstance(top_k, Integral) or top_k < 1:
        raise FairDAError(f"top_k must be 1 or more, not {top_k!r}.")
    return min(top_k, len(class_names))


def as_frame(rows: Iterable[PredictionRow], labelled: bool, top_k: int) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame([row.cells(labelled) for row in rows], columns=prediction_columns(labelled, top_k))
