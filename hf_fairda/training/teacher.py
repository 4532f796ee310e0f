"""Pseudo-labels from large frozen encoders, for a smaller model to learn from."""

from collections.abc import Sequence

import torch
from datasets import ClassLabel, Dataset

from hf_fairda.data.labels import UNLABELLED, label_ids
from hf_fairda.data.storage import with_column
from hf_fairda.fairem import FairEMSettings, balanced_rows, pseudo_label
from hf_fairda.hardware import Runtime
from hf_fairda.models.classifier import load_model
from hf_fairda.training.inputs import DomainImages, FeatureStore

PSEUDO_LABEL = "pseudo_label"


def add_pseudo_labels(
    source: Dataset,
    target: Dataset,
    teachers: str | Sequence[str],
    *,
    runtime: Runtime | None = None,
    token: str | None = None,
    quiet: bool = False,
) -> Dataset:
    """`target` with a `pseudo_label` column from FairEM on the teachers' features. `FairDATrainer` learns from it."""
    names = source.features["label"].names
    source_images, target_images = DomainImages(source), DomainImages(target)
    labels = torch.from_numpy(label_ids(source)[source_images.order])
    sampled = balanced_rows(labels, FairEMSettings.max_rows)
    source_images, labels = source_images.select(sampled), labels[sampled]
    sources, targets, zero_shots = (list[torch.Tensor]() for _ in range(3))
    for teacher in [teachers] if isinstance(teachers, str) else teachers:
        backbone = load_model(teacher, names, token=token).backbone
        store = FeatureStore(backbone, runtime or Runtime.best(), quiet)
        sources += store.cached(source_images).chunk(backbone.parts, dim=1)
        targets += store.cached(target_images).chunk(backbone.parts, dim=1)
        if backbone.clip_text:
            zero_shots.append(backbone.clip_text.load(names).zero_shot(store.cached(target_images)))
    zero_shot = torch.stack(zero_shots).mean(0).log_softmax(1) if zero_shots else None
    posterior = pseudo_label(sources, labels, targets, len(names), FairEMSettings(), zero_shot)
    column = target_images.in_dataset_order(posterior.argmax(1)).numpy()
    return with_column(target, PSEUDO_LABEL, column, ClassLabel(names=names), blank=UNLABELLED)
