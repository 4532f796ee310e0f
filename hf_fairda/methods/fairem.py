"""FairEM as a method: a fitted head and, in fine-tuning, pseudo-labels that are renewed as the features improve."""

import math
from dataclasses import fields
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.errors import FairDAError
from hf_fairda.fairem import ENOUGH_COVERAGE, UNUSED, FairEM, FairEMSettings, Labelling, balanced_rows
from hf_fairda.methods.base import TUNING, Batch, Method, Predictor, Schedule, Task
from hf_fairda.models.heads import Head, MLPHead

_LABELLINGS = 6
_SMOOTHING, _SURE = 0.1, 0.8
_QUICKEST_MEAN, _REMEMBERED_PER_CLASS = 0.1, 10


class FairEMMethod(Method, FairEMSettings):
    name: ClassVar[str] = "fairem"
    citation: ClassVar[str] = "FairEM, the default method of hf_fairda"
    retired_settings: ClassVar[tuple[str, ...]] = ("source_vote", "soft_labels")

    balanced_source: bool = True
    #: In fine-tuning, learn the model's own sure predictions in place of FairEM's pseudo-labels.
    consistency: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check()
        self.solver = FairEM(**{field.name: getattr(self, field.name) for field in fields(FairEMSettings)})

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule(steps=0, epochs=0) if frozen else TUNING

    def wants_plain_view(self, task: Task) -> bool:
        return self.consistency

    def build_head(self, task: Task) -> Head:
        return MLPHead(task.input_dim, task.num_classes)

    def fitted_source_rows(self, source_labels: Tensor) -> Tensor:
        # Never fewer than the default, which the baseline and the estimates sample.
        return balanced_rows(source_labels, max(self.solver.max_rows, FairEMSettings.max_rows))

    def setup(self, task: Task, feature_dim: int) -> None:
        if self.consistency and (task.frozen or task.teacher_labels is not None):
            raise FairDAError("consistency is for fine-tuning without a teacher. Name a backbone, and unfreeze it.")
        self.task = task
        self.pseudo_labels = nn.Buffer(torch.zeros(task.target_size, dtype=torch.long))
        #: The running mean of the predictions for plain target images.
        self.mean_prediction = nn.Buffer(torch.full((task.num_classes,), 1 / task.num_classes))
        self.register_load_state_dict_pre_hook(_add_mean_prediction)

    def prepare(self, task: Task, head: Head, predict: Predictor) -> None:
        self.pseudo_labels.fill_(UNUSED)
        self._take(labelling := predict.labelling())
        self._fit(head, predict, labelling)

    def refresh_steps(self, task: Task) -> int:
        return 0 if task.frozen else math.ceil(task.steps / _LABELLINGS)

    def refresh(self, step: int, predict: Predictor) -> None:
        self._take(predict.fresh_labelling())

    def after_step(self, step: int, predict: Predictor) -> None:
        if step == self.task.steps and not self.task.frozen:
            labelling = predict.fresh_labelling()
            if self._take(labelling) or (self.pseudo_labels == UNUSED).all():
                self._fit(predict.head, predict, labelling)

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

        y is FairEM's pseudo-label. With `consistency`, it is the sure class of the same image without augmentation, as
        in AdaMatch (Berthelot et al. 2022). In fine-tuning, the term is weighted up over half of the run.
        """
        if batch.teacher_labels is not None:
            return {}  # They are the pseudo-labels, and every method has a term for them.
        labels = self.pseudo_labels[batch.target_rows]
        if batch.plain_target is not None:
            sureness, guesses = self._evened(batch.plain_target.logits.detach().softmax(1)).max(1)
            labels = guesses.where((sureness > _SURE) & (labels != UNUSED), UNUSED)
        weight = 1 if self.task.frozen else (1 - math.cos(math.pi * min(1, 2 * batch.progress))) / 2
        return {"target": weight * _smoothed_losses(batch.target.logits, labels).mean()}

    def _evened(self, predictions: Tensor) -> Tensor:
        """[B, C], over their running mean: every class with a pseudo-label is drawn as often, so none may starve."""
        rows, classes = predictions.shape
        self.mean_prediction.lerp_(predictions.mean(0), min(_QUICKEST_MEAN, rows / (_REMEMBERED_PER_CLASS * classes)))
        is_labelled = (self.pseudo_labels != UNUSED).to(predictions.dtype)
        present = torch.zeros_like(self.mean_prediction).index_add_(0, self.pseudo_labels.clamp(min=0), is_labelled) > 0
        return F.normalize(predictions * present / self.mean_prediction.clamp(min=1e-6), p=1)


def _smoothed_losses(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, ignore_index=UNUSED, reduction="none", label_smoothing=_SMOOTHING)


def _add_mean_prediction(method: FairEMMethod, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Checkpoints of release 0.1.0 lack it."""
    state.setdefault(f"{prefix}mean_prediction", method.mean_prediction)
