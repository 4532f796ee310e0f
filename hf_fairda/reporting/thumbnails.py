"""The images that the report shows: the worst classes' mistakes, those to label, and those of no class."""

import base64
import io
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np

from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.evidence import Evidence
from hf_fairda.evaluation.mistakes import surest_mistakes
from hf_fairda.evaluation.summary import target_image
from hf_fairda.evaluation.unknown_groups import unknown_groups
from hf_fairda.features.rows import DomainImages

THUMBNAIL_SIDE = 176
MISTAKEN_CLASSES, MISTAKES_PER_CLASS = 6, 6
_LEAST_REVIEW_SIDE, _MOST_REVIEW_SIDE, _REVIEW_PIXELS = 128, 384, 6_000_000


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


def review_thumbnails(evidence: Evidence) -> list[Thumbnail]:
    """Large enough to label by, as far as their number allows."""
    side = int(np.clip((_REVIEW_PIXELS / len(evidence.review)) ** 0.5, _LEAST_REVIEW_SIDE, _MOST_REVIEW_SIDE))
    return [_of_target(evidence, row, side) for row in evidence.review]


def unknown_thumbnails(evidence: Evidence) -> list[tuple[float, list[Thumbnail]]]:
    """For each group of images that seem to be of no class: its share of the target, and typical ones."""
    return [
        (group.share, [_of_target(evidence, row, THUMBNAIL_SIDE) for row in group.rows[:MISTAKES_PER_CLASS]])
        for group in unknown_groups(evidence.judge.labelling)
    ]


def _of_target(evidence: Evidence, row: int, side: int) -> Thumbnail:
    return Thumbnail(_data_uri(evidence.target.images, row, side), **target_image(evidence, row))


def _data_uri(images: DomainImages, row: int, longest: int = THUMBNAIL_SIDE) -> str | None:
    try:
        image = images.open(row, longest)
    except FairDAError:  # A file that went away during training must not cost the report.
        return None
    factor = min(1, longest / max(image.size))  # Pillow's `thumbnail` rounds a thin image's side to 0.
    image = image.resize([max(1, round(side * factor)) for side in image.size], reducing_gap=2)
    image.info.clear()  # Pillow would copy the file's comment.
    content = io.BytesIO()
    image.save(content, "JPEG", quality=78)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
