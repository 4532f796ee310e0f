"""FairEM as a method: a fitted head, and its pseudo-labels as targets when the backbone is fine-tuned."""

from dataclasses import fields
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.fairem import ENOUGH_COVERAGE, UNUSED, FairEM, FairEMSettings, balanced_rows
from hf_fairda.methods.base import Batch, Method, Predictor, Schedule, Task
from hf_fairda.models.heads import Head, MLPHead


class FairEMMethod(Method, FairEMSettings):
    name: ClassVar[str] = "fairem"
    citation: ClassVar[str] = "FairEM, the default method of hf_fairda"
    retired_settings: ClassVar[tuple[str, ...]] = ("source_vote", "soft_labels")

    balanced_source: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check()
        self.solver = FairEM(**{field.name: getattr(self, field.name) for field in fields(FairEMSettings)})

    def schedule(self, frozen: bool) -> Schedule:
        if frozen:
            return Schedule(steps=0, epochs=0)
        # The head starts out fitted to the test view and the stored BatchNorm statistics, so both stay close.
        return Schedule(steps=200, epochs=5, augmentation="crop", max_grad_norm=5.0, freeze_batch_norm=True)

    def build_head(self, task: Task) -> Head:
        return MLPHead(task.input_dim, task.num_classes)

    def fitted_source_rows(self, source_labels: Tensor) -> Tensor:
        # Never fewer than the default, which the baseline and the estimates sample.
        return balanced_rows(source_labels, max(self.solver.max_rows, FairEMSettings.max_rows))

    def setup(self, task: Task, feature_dim: int) -> None:
        self.pseudo_labels = nn.Buffer(torch.zeros(task.target_size, dtype=torch.long))

    def prepare(self, task: Task, head: Head, predict: Predictor) -> None:
        assert isinstance(head, MLPHead)
        source, target = predict.backbone_features("source"), predict.backbone_features("target")
        labelling = predict.labelling()
        self.pseudo_labels.copy_(labelling.hard_labels())
        if labelling.coverage < ENOUGH_COVERAGE and not self.mute_absent:
            self.pseudo_labels.fill_(UNUSED)  # Steps would learn that all the target's images are of its few classes.
        labels, domains = task.source_labels, task.source_domains
        head.set_affine(*self.solver.fit_head(source, labels, target, labelling, domains, task.earlier))

    def labeller(self) -> FairEM:
        return self.solver

    def target_groups(self) -> Tensor:
        return self.pseudo_labels

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """CE(z_t [B, C], pseudo-labels). Both domains are drawn class-balanced, so no weights are needed."""
        if batch.teacher_labels is not None:
            return {}  # They are the pseudo-labels, and every method has a term for them.
        labels = self.pseudo_labels[batch.target_rows]
        losses = F.cross_entropy(batch.target.logits, labels, ignore_index=UNUSED, reduction="none")
        return {"target": losses.mean()}
