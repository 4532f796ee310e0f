"""All that training sees of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
import xxhash
from datasets import Dataset
from torch import Tensor

from hf_fairda.data.blanks import blank_images
from hf_fairda.data.labels import UNLABELLED, labels_of, unknown_id
from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.judge import Basis
from hf_fairda.fairem import ENOUGH_COVERAGE, GUESSED, TAUGHT, Earlier, Labelling, balanced_in_domains
from hf_fairda.features.joined import joined
from hf_fairda.features.rows import DomainImages, paired_domains
from hf_fairda.features.store import FeatureStore

PSEUDO_LABEL = "pseudo_label"
_TAUGHT_SHARE, _MOST_REPEATS = 0.25, 50


@dataclass(frozen=True)
class TrainingData:
    """The target is images, the labels that the user passed to teach, and any teacher's: never its own labels."""

    #: Every labelled image: the sources', and then those borrowed from the target.
    source: DomainImages
    source_labels: Tensor
    #: Each of those rows' source, from 0, or `TAUGHT` or `GUESSED`.
    source_domains: Tensor
    target: DomainImages
    #: For each of the target's rows, the class that the user gave it, or -1.
    taught: Tensor
    #: The sources' images by class, with the rows that `with_source_rows` leaves out.
    source_counts: Tensor
    unknown_class: int | None
    teaching: Labelling | None = None
    #: Identifies the encoders that made `teaching`. Their labels may differ in a near tie on another machine.
    teachers: str | None = None
    #: What other encoders than the model's make of the target, whether or not they teach.
    judgement: tuple[Labelling, Basis] | None = None
    #: Without a source: the head to improve on and, by a store's fingerprint, features for the first labelled rows.
    earlier: Earlier | None = None
    recalled: Mapping[str, Tensor] = field(default_factory=dict)
    #: How accurate those labels are. They hold an earlier run's mistakes, which they would only confirm.
    reliability: float = 1.0

    @classmethod
    def read(cls, sources: Sequence[Dataset], target: Dataset, class_names: list[str]) -> Self:
        parts, target_images = paired_domains(sources, target)
        labels = [_source_labels(*source, class_names) for source in zip(sources, parts, strict=True)]
        every = torch.cat([torch.zeros(0, dtype=torch.long), *labels])
        domains = torch.arange(len(parts)).repeat_interleave(torch.tensor([*map(len, parts)], dtype=torch.long))
        taught, counts = torch.full((len(target_images),), UNLABELLED), every.bincount(minlength=len(class_names))
        teaching = _given_teaching(target, target_images, class_names)
        data = cls(joined(parts), every, domains, target_images, taught, counts, unknown_id(class_names), teaching)
        if data.unknown_class is None or counts[data.unknown_class]:
            return data
        blanks = DomainImages(blank_images())
        return data.with_images(blanks, torch.full((len(blanks),), data.unknown_class), GUESSED)

    def with_images(self, images: DomainImages, labels: Tensor, mark: int) -> Self:
        return replace(
            self,
            source=joined([self.source, images]),
            source_labels=torch.cat([self.source_labels, labels]),
            source_domains=torch.cat([self.source_domains, torch.full_like(labels, mark)]),
        )

    def with_taught(self, taught: Tensor) -> Self:
        rows = (taught >= 0).nonzero()[:, 0]
        return replace(self, taught=taught).with_images(self.target.select(rows), taught[rows], TAUGHT)

    def with_source_rows(self, rows: Tensor) -> Self:
        if self.earlier:  # What stands in for the source is small already.
            return self
        labels, domains = self.source_labels[rows], self.source_domains[rows]
        return replace(self, source=self.source.select(rows), source_labels=labels, source_domains=domains)

    def with_few_source_rows(self, limit: int) -> Self:
        return self.with_source_rows(balanced_in_domains(self.source_labels, self.source_domains, limit))

    def with_target(self, target: DomainImages, taught: Tensor | None = None) -> Self:
        taught = torch.full((len(target),), UNLABELLED) if taught is None else taught
        return replace(self, target=target, taught=taught, teaching=None, judgement=None)

    def source_features(self, store: FeatureStore) -> Tensor:
        features = store.cached(self.source)
        return torch.cat([self.recalled[store.fingerprint], features]) if self.recalled else features

    @property
    def is_one_source(self) -> bool:
        """Whether steps can take the labelled rows as they are."""
        return not self.source_domains.any()

    def for_steps(self, labelling: Labelling) -> Self:
        """With the rows that `labelling` finds worth learning, and the few taught ones repeated so that they count."""
        kept, stand_ins = labelling.rows_to_learn(self.source_labels, self.source_domains)
        lessons = (self.source_domains == TAUGHT).nonzero()[:, 0]
        repeats = min(int(_TAUGHT_SHARE * len(kept)) // max(len(lessons), 1), _MOST_REPEATS)
        data = self.with_source_rows(torch.cat([kept, lessons.repeat(repeats)]))
        return data.with_images(self.target.select(stand_ins), labelling.posterior[stand_ins].argmax(1), GUESSED)

    @cached_property
    def teacher_labels(self) -> Tensor | None:
        """For steps, which from our own teachers would learn that all images are of a target's few classes."""
        if self.teaching is None or (self.teachers and self.teaching.coverage < ENOUGH_COVERAGE):
            return None
        return self.teaching.hard_labels().where(self.taught < 0, self.taught)

    @cached_property
    def taught_digests(self) -> set[str]:
        return {self.target.digests[row] for row in (self.taught >= 0).nonzero()[:, 0].tolist()}

    def identity(self) -> dict[str, object]:
        def digest(values: Tensor | None) -> str | None:
            return None if values is None else xxhash.xxh3_64_hexdigest(values.numpy().tobytes())

        # Guesses are the run's own, and may differ in a near tie on another machine.
        given = self if not self.earlier else replace(self, source=self.target, source_labels=self.taught)
        return {
            "source images": given.source.fingerprint,
            "source labels": digest(given.source_labels),
            "target images": self.target.fingerprint,
            "teacher": None if self.teachers else digest(self.teacher_labels),
            "teachers": self.teachers,
            "sources": None if self.is_one_source or self.earlier else digest(self.source_domains),
            "earlier head": digest(self.earlier and self.earlier.head[0]),
        }


def _source_labels(source: Dataset, images: DomainImages, class_names: list[str]) -> Tensor:
    labels = labels_of(source, class_names)
    if labels is None or ((labels < 0) | (labels >= len(class_names))).any():
        raise FairDAError("Every source image needs a `label` that is one of the model's classes.")
    return torch.from_numpy(images.arrange(labels))


def _given_teaching(target: Dataset, images: DomainImages, class_names: list[str]) -> Labelling | None:
    if PSEUDO_LABEL not in target.column_names:
        return None
    labels = labels_of(target.select_columns(PSEUDO_LABEL).rename_column(PSEUDO_LABEL, "label"), class_names)
    if labels is None or (labels < 0).any():
        raise FairDAError(f"Every `{PSEUDO_LABEL}` must be one of the model's classes.")
    return Labelling.given(torch.from_numpy(images.arrange(labels)), len(class_names))
