"""The images that the report shows: the worst classes' mistakes, and those worth checking."""

import base64
import io
from collections.abc import Callable, Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from hf_fairda.errors import FairDAError
from hf_fairda.reporting.evidence import ReportEvidence
from hf_fairda.reporting.results import Results

THUMBNAIL_SIDE = 176
MISTAKEN_CLASSES, MISTAKES_PER_CLASS = 6, 6
MAX_REVIEW_IMAGES = 36


class Thumbnail(NamedTuple):
    uri: str | None  # None if the image can no longer be read
    prediction: str
    confidence: float
    path: str = ""

    @property
    def file_name(self) -> str:
        return PureWindowsPath(self.path).name


class Mistakes(NamedTuple):
    class_name: str
    wrong_images: int
    thumbnails: list[Thumbnail]


def worst_mistakes(evidence: ReportEvidence, class_names: Sequence[str], worst: Sequence[str]) -> list[Mistakes]:
    """For each of the worst classes, the wrong predictions that the model was surest of."""
    if evidence.eval_labels is None:
        return []
    groups = []
    for name in worst[:MISTAKEN_CLASSES]:
        label = class_names.index(name)
        rows = np.flatnonzero(evidence.eval_labels == label)
        rows = rows[evidence.eval_logits[rows].argmax(axis=1) != label]
        logits = evidence.eval_logits[rows].astype(np.float32)
        confidences = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
        # Copies of one image have equal logits, and are shown once.
        distinct = np.sort(np.unique(logits, axis=0, return_index=True)[1])
        thumbnails = [
            Thumbnail(
                _data_uri(evidence.open_eval_image, int(rows[i])),
                class_names[logits[i].argmax()],
                float(confidences[i]),
            )
            for i in distinct[np.argsort(-confidences[distinct], kind="stable")][:MISTAKES_PER_CLASS]
        ]
        if thumbnails:
            groups.append(Mistakes(name, len(rows), thumbnails))
    return groups


def review_thumbnails(evidence: ReportEvidence, results: Results) -> list[Thumbnail]:
    return [
        Thumbnail(_data_uri(evidence.open_review_image, index), row["prediction"], row["confidence"], row["path"])
        for index, row in enumerate((results.get("review") or [])[:MAX_REVIEW_IMAGES])
    ]


def _data_uri(open_image: Callable[[int], Image.Image], index: int) -> str | None:
    try:
        image = open_image(index).convert("RGB")
    except (FairDAError, OSError):  # A file that went away during training must not cost the report.
        return None
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.info.clear()  # Pillow would copy the file's comment.
    content = io.BytesIO()
    image.save(content, "JPEG", quality=78)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
