"""Pseudo-labels from large frozen encoders, for a smaller model to learn from."""

import os
from collections.abc import Sequence

import numpy as np
from datasets import ClassLabel, Dataset

from hf_fairda.config.arguments import AUTO
from hf_fairda.data.labels import UNLABELLED, present_classes, row_classes
from hf_fairda.data.load import Spec, as_dataset
from hf_fairda.data.prompts import class_prompts
from hf_fairda.data.storage import take_rows, with_column
from hf_fairda.errors import FairDAError
from hf_fairda.fairem import FairEM
from hf_fairda.runtime.devices import Runtime
from hf_fairda.training.committee import Committee, Loader
from hf_fairda.training.data import PSEUDO_LABEL, TrainingData


def add_pseudo_labels(
    source: Spec,
    target: Spec,
    teachers: str | Sequence[str],
    *,
    runtime: Runtime | None = None,
    token: str | None = None,
    quiet: bool = False,
) -> Dataset:
    """Label the target with FairEM on the features of frozen teachers. `FairDATrainer` then learns those labels.

    Args:
        source: The labelled domain. Rows without a label are left out.
        target: The domain to label. Its own labels are not read.
        teachers: One backbone or several, as `load_model` takes them, or `"auto"`.
        runtime: The device and precision. By default, the fastest.
        token: For a private model.
        quiet: Show no progress bar.

    Returns:
        `target` with a `pseudo_label` column.

    Example:
        >>> taught = add_pseudo_labels(source, target, "auto")
    """
    source, teachers = as_dataset(source), [teachers] if isinstance(teachers, str | os.PathLike) else teachers
    if "label" not in source.column_names or not teachers:
        raise FairDAError("Pseudo-labels need a source with labels, and at least one teacher.")
    classes = row_classes(source)
    names = getattr(source.features["label"], "names", None) or present_classes(classes)
    source = take_rows(source, np.flatnonzero([name is not None for name in classes]))
    target = as_dataset(target, names)
    untaught = target.remove_columns(PSEUDO_LABEL) if PSEUDO_LABEL in target.column_names else target
    data = TrainingData.read([source], untaught, names)
    committee = Committee(data, class_prompts(names), FairEM(), runtime or Runtime.best(), quiet)
    loader = Loader(names, token)
    models = [loader.named(name) for name in teachers if name != AUTO]
    models += committee.choose(loader.candidate, described=False)[0].values() if AUTO in teachers else []
    column = data.target.restore(committee.label([model.backbone for model in models]).posterior.argmax(1).numpy())
    return with_column(target, PSEUDO_LABEL, column, ClassLabel(names=names), blank=UNLABELLED)
