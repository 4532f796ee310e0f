"""FairEM as a method: a fitted head and, in fine-tuning, pseudo-labels that are renewed as the features improve."""

import math
from dataclasses import fields
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.fairem import (
    ENOUGH_COVERAGE,
    UNUSED,
    FairEM,
    FairEMSettings,
    Labelling,
    balanced_rows,
    ramp,
    surest_labels,
)
from hf_fairda.methods.base import TUNING, Batch, Method, Predictor, Schedule, Task
from hf_fairda.models.heads import Head, MLPHead

_FEWEST_LABELLINGS, _MOST_LABELLINGS = 6, 24
_SMOOTHING = 0.1
# Shares of the run. Labels from features that have not yet learnt the source would be learnt for good.
_TARGET_JOINS, _FULL_WEIGHT, _ALL_ROWS = 0.35, 0.55, 0.85
_FIRST_SHARE = 0.3
# Of the way from the untrained backbone's transfer to 1. Learning wrong labels raises the transfer too, but by less.
_ENOUGH_PROGRESS = 0.63


class FairEMMethod(Method, FairEMSettings):
    name: ClassVar[str] = "fairem"
    citation: ClassVar[str] = "FairEM, the default method of hf_fairda"
    retired_settings: ClassVar[tuple[str, ...]] = ("source_vote", "soft_labels", "consistency")
    finishing_settings: ClassVar[tuple[str, ...]] = ("undo_doubtful",)

    balanced_source: bool = True
    undo_doubtful: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check()
        self.solver = FairEM(**{field.name: getattr(self, field.name) for field in fields(FairEMSettings)})

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule(steps=0, epochs=0) if frozen else TUNING

    def build_head(self, task: Task) -> Head:
        return MLPHead(task.input_dim, task.num_classes)

    def fitted_source_rows(self, source_labels: Tensor) -> Tensor:
        # Never fewer than the default, which the baseline and the estimates sample.
        return balanced_rows(source_labels, max(self.solver.max_rows, FairEMSettings.max_rows))

    def setup(self, task: Task, feature_dim: int) -> None:
        self.task = task
        self.pseudo_labels = nn.Buffer(torch.zeros(task.target_size, dtype=torch.long))

    def prepare(self, task: Task, head: Head, predict: Predictor) -> None:
        """A backbone that teaches itself starts under a fresh head: one fitted to its first guesses holds it back."""
        self.pseudo_labels.fill_(UNUSED)
        if task.frozen or task.teacher_labels is not None:
            self._take(labelling := predict.labelling())
            self._fit(head, predict, labelling)

    def refresh_steps(self, task: Task) -> int:
        """Once in each pass over both domains, so that encoding them adds about a third to the steps' cost."""
        one_pass = (min(len(task.source_labels), self.solver.max_rows) + task.target_size) / (2 * task.batch_size)
        interval = min(max(one_pass, task.steps / _MOST_LABELLINGS), task.steps / _FEWEST_LABELLINGS)
        return 0 if task.frozen else math.ceil(interval)

    def refresh(self, step: int, predict: Predictor) -> None:
        task = self.task
        if task.teacher_labels is not None or step + self.refresh_steps(task) <= _TARGET_JOINS * task.steps:
            return
        if self._take(labelling := predict.fresh_labelling()):
            share = _FIRST_SHARE + (1 - _FIRST_SHARE) * ramp(step / task.steps, _TARGET_JOINS, _ALL_ROWS)
            self.pseudo_labels.copy_(surest_labels(labelling, predict.logits("target"), share, self.adapt_shares))
        elif (self.pseudo_labels == UNUSED).all():
            self._take(predict.labelling())  # The source alone has led the features away from the target.

    def after_step(self, step: int, predict: Predictor) -> None:
        if step == self.task.steps and not self.task.frozen:
            labelling = predict.fresh_labelling()
            if self._take(labelling) or (self.pseudo_labels == UNUSED).all():
                self._fit(predict.head, predict, labelling)

    def finish(self, predict: Predictor) -> None:
        """Deliver the frozen model where nothing shows that fine-tuning has paid. Teachers' labels are trusted."""
        if self.task.frozen or self.task.teacher_labels is not None or not self.undo_doubtful:
            return
        untrained = predict.labelling()
        before, now = untrained.transfers[0], predict.fresh_labelling().transfers[0]
        if now - before < _ENOUGH_PROGRESS * (1 - before):
            predict.restore_backbone()
            self._fit(predict.head, predict, untrained)

    def _take(self, labelling: Labelling) -> bool:
        """Not where the target seems to lack most classes: steps would learn that all its images are of the few.

        Features in mid-training can look like that too, so earlier pseudo-labels then stay.
        """
        if is_whole := labelling.coverage >= ENOUGH_COVERAGE or self.mute_absent:
            self.pseudo_labels.copy_(labelling.hard_labels())
        return is_whole

    def _fit(self, head: Head, predict: Predictor, labelling: Labelling) -> None:
        assert isinstance(head, MLPHead)
        source, target = predict.backbone_features("source"), predict.backbone_features("target")
        labels, domains = self.task.source_labels, self.task.source_domains
        head.set_affine(*self.solver.fit_head(source, labels, target, labelling, domains, self.task.earlier))

    def labeller(self) -> FairEM:
        return self.solver

    def target_groups(self) -> Tensor:
        return self.pseudo_labels

    def source_losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"source": _smoothed_losses(batch.source.logits, batch.source_labels)}

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """The mean of CE(z_t [B, C], y). Both domains are drawn class-balanced, so no weights are needed.

        y is FairEM's pseudo-label. In fine-tuning, the term is weighted up from 35% to 55% of the run.
        """
        if batch.teacher_labels is not None:
            return {}  # They are the pseudo-labels, and every method has a term for them.
        labels = self.pseudo_labels[batch.target_rows]
        weight = 1 if self.task.frozen else ramp(batch.progress, _TARGET_JOINS, _FULL_WEIGHT)
        return {"target": weight * _smoothed_losses(batch.target.logits, labels).mean()}


def _smoothed_losses(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, ignore_index=UNUSED, reduction="none", label_smoothing=_SMOOTHING)
