"""The images that the report shows: the worst classes' mistakes, and those worth checking."""

import base64
import io
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.evidence import Evidence
from hf_fairda.evaluation.mistakes import surest_mistakes
from hf_fairda.evaluation.results import Results
from hf_fairda.features.rows import DomainImages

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


def worst_mistakes(evidence: Evidence, worst: Sequence[str]) -> list[Mistakes]:
    """For each of the worst classes, the wrong predictions that the model was surest of."""
    names, evaluation, groups = evidence.class_names, evidence.evaluation, []
    for name in worst[:MISTAKEN_CLASSES]:
        count, mistakes = surest_mistakes(evaluation, names.index(name))
        thumbnails = [
            Thumbnail(_data_uri(evaluation.images, row), names[prediction], confidence)
            for row, prediction, confidence in mistakes[:MISTAKES_PER_CLASS]
        ]
        groups += [Mistakes(name, count, thumbnails)] if count else []
    return groups


def review_thumbnails(evidence: Evidence, results: Results) -> list[Thumbnail]:
    images = evidence.target.images
    rows = {images.path(row): row for row in range(len(images))}
    return [
        Thumbnail(_data_uri(images, rows[entry["path"]]), entry["prediction"], entry["confidence"], entry["path"])
        for entry in results.get("review", [])[:MAX_REVIEW_IMAGES]
    ]


def _data_uri(images: DomainImages, row: int) -> str | None:
    try:
        image = images.open(row, THUMBNAIL_SIDE)
    except FairDAError:  # A file that went away during training must not cost the report.
        return None
    factor = min(1, THUMBNAIL_SIDE / max(image.size))  # Pillow's `thumbnail` rounds a thin image's side to 0.
    image = image.resize([max(1, round(side * factor)) for side in image.size], reducing_gap=2)
    image.info.clear()  # Pillow would copy the file's comment.
    content = io.BytesIO()
    image.save(content, "JPEG", quality=78)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
