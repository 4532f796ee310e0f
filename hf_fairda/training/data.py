"""All that training sees of the data."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
import xxhash
from datasets import Dataset
from torch import Tensor

from hf_fairda.data.labels import labels_of
from hf_fairda.errors import FairDAError
from hf_fairda.fairem import ENOUGH_COVERAGE, Labelling
from hf_fairda.features.rows import DomainImages, paired_domains

PSEUDO_LABEL = "pseudo_label"


@dataclass(frozen=True)
class TrainingData:
    """The target is images and, with a teacher, pseudo-labels: never its own labels."""

    source: DomainImages
    source_labels: Tensor
    target: DomainImages
    teaching: Labelling | None
    #: By class, with the rows that `with_source_rows` leaves out.
    source_counts: Tensor
    #: Identifies the encoders that made `teaching`. Their labels may differ in a near tie on another machine.
    teachers: str | None = None

    @classmethod
    def read(cls, source: Dataset, target: Dataset, class_names: list[str]) -> "TrainingData":
        labels = labels_of(source, class_names)
        if labels is None or ((labels < 0) | (labels >= len(class_names))).any():
            raise FairDAError("Every source image needs a `label` that is one of the model's classes.")
        teacher = None
        if PSEUDO_LABEL in target.column_names:
            teacher = labels_of(target.select_columns(PSEUDO_LABEL).rename_column(PSEUDO_LABEL, "label"), class_names)
            if teacher is None or (teacher < 0).any():
                raise FairDAError(f"Every `{PSEUDO_LABEL}` must be one of the model's classes.")
        source_images, target_images = paired_domains(source, target)
        taught = None if teacher is None else torch.from_numpy(target_images.arrange(teacher))
        teaching = None if taught is None else Labelling.given(taught, len(class_names))
        source_labels = torch.from_numpy(source_images.arrange(labels))
        counts = source_labels.bincount(minlength=len(class_names))
        return cls(source_images, source_labels, target_images, teaching, counts)

    @cached_property
    def teacher_labels(self) -> Tensor | None:
        """For steps, which from our own teachers would learn that all images are of a target's few classes."""
        if self.teaching is None or (self.teachers and self.teaching.coverage < ENOUGH_COVERAGE):
            return None
        return self.teaching.posterior.argmax(1)

    def with_source_rows(self, rows: Tensor) -> "TrainingData":
        return replace(self, source=self.source.select(rows), source_labels=self.source_labels[rows])

    def identity(self) -> dict[str, object]:
        def digest(labels: Tensor | None) -> str | None:
            return None if labels is None else xxhash.xxh3_64_hexdigest(labels.numpy().tobytes())

        return {
            "source images": self.source.fingerprint,
            "source labels": digest(self.source_labels),
            "target images": self.target.fingerprint,
            "teacher": None if self.teachers else digest(self.teacher_labels),
            "teachers": self.teachers,
        }
