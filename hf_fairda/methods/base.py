"""The one class that every method extends, and the objects it is given."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self, dataclass_transform

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.fairem import Earlier, FairEM, Labelling
from hf_fairda.methods.vill import Vill
from hf_fairda.models.heads import Head, MLPHead, Outputs
from hf_fairda.runtime.devices import Runtime

if TYPE_CHECKING:
    from hf_fairda.models.clip.text import ClipText

Domain = Literal["source", "target"]
BOTTLENECK_DIM = 256


@dataclass(frozen=True)
class Task:
    """Tell a method what it may know before training.

    Args:
        input_dim: The width of the backbone's features.
        class_names: The classes, by id.
        source_labels: The class of each source row, [N].
        target_size: The number of target rows.
        frozen: Whether the backbone stays as it is.
        steps: The optimiser steps of the run.
        batch_size: Rows of each domain in a step, over all processes.
        steps_per_epoch: The steps of one pass over the source.
        runtime: The device and the backbone's precision.
        teacher_labels: A teacher's pseudo-label for each target row, where there is one, or -100 to leave it out.
        source_domains: Each source row's source from 0, or below 0 for one that was borrowed from the target.
        earlier: The head to improve on, in a run without a source.
        clip_text: The text tower, where the backbone is a timm CLIP.
        prompt_shape: (blocks, width), where the backbone takes visual prompts.

    Example:
        >>> def setup(self, task, feature_dim):
        ...     self.centres = nn.Buffer(torch.zeros(task.num_classes, feature_dim))
    """

    input_dim: int
    class_names: list[str]
    source_labels: Tensor
    target_size: int
    frozen: bool
    steps: int
    batch_size: int
    steps_per_epoch: int
    runtime: Runtime
    teacher_labels: Tensor | None = None
    source_domains: Tensor | None = None
    earlier: Earlier | None = None
    clip_text: "ClipText | None" = None
    prompt_shape: tuple[int, int] | None = None

    @property
    def num_classes(self) -> int:
        """Count the classes."""
        return len(self.class_names)


@dataclass
class Batch:
    """Hold one step's tensors, in fp32 and gathered from all processes: B source rows and B target rows.

    Args:
        source: `.features` [B, d] and `.logits` [B, C].
        target: The same for the target.
        source_labels: [B].
        target_rows: Which target rows these are, [B]. They index per-image state, such as a memory bank.
        step: The steps taken so far.
        progress: Their share of the run, from 0 to 1.
        target_views: Outputs for each strong view, if the method sets `extra_views`.
        teacher_labels: The target rows' pseudo-labels, where there is a teacher.

    Example:
        >>> def adaptation_losses(self, batch):
        ...     return {"means": (batch.source.features.mean(0) - batch.target.features.mean(0)).norm()}
    """

    source: Outputs
    target: Outputs
    source_labels: Tensor
    target_rows: Tensor
    step: int
    progress: float
    target_views: tuple[Outputs, ...] = ()
    teacher_labels: Tensor | None = None


class Predictor(Protocol):
    """The model in evaluation mode and without gradient. Whole domains are seen in their test view."""

    head: Head

    def logits(self, domain: Domain) -> Tensor:
        """[N, C], on the CPU."""

    def backbone_features(self, domain: Domain) -> Tensor:
        """[N, D], on the CPU, without any prompts."""

    def labelling(self) -> Labelling:
        """FairEM's for the target: from the teachers, or else from the backbone as it was before training."""

    def fresh_labelling(self) -> Labelling:
        """The same from the backbone as it is now. It encodes both domains."""

    def restore_backbone(self) -> None:
        """Give the backbone its weights from before training. Only `Method.finish` may, and must refit the head."""

    def last_target_batch(self) -> tuple[Tensor, Outputs]:
        """The target rows of the step just taken, and the updated model's outputs on the same views."""


@dataclass(frozen=True)
class Schedule:
    """A method's default training settings. It trains for `steps` or `epochs`, whichever is longer."""

    steps: int = 1500
    epochs: float = 2
    batch_size: int = 32
    learning_rate: float = 0.01
    weight_decay: float = 1e-3
    decay: str = "inverse"
    augmentation: str = "gentle"
    max_grad_norm: float = 0.0
    freeze_batch_norm: bool = False
    optim: str = "sgd"


#: For fine-tuning where no paper's settings are to be kept.
TUNING = Schedule(
    steps=400,
    epochs=8,
    optim="adamw_torch_fused",
    learning_rate=1e-3,
    weight_decay=0.01,
    decay="cosine",
    max_grad_norm=1.0,
)


@dataclass_transform(eq_default=False, kw_only_default=True)
class _Configured(nn.Module):
    """Each subclass is a dataclass: its annotated attributes are its settings."""

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, kw_only=True)(cls)

    def __post_init__(self) -> None:
        nn.Module.__init__(self)


class Method(_Configured):
    """Turn a `Batch` into named loss terms. Subclass it, and override only the hooks that you need.

    A method never holds the backbone, and keeps all its state in parameters and buffers. Its annotated attributes
    are its settings, and the constructor's keywords.

    Args:
        balanced_source: Draw every source class equally often.

    Example:
        >>> class MinimumEntropy(Method):
        ...     weight: float = 0.1
        ...
        ...     def adaptation_losses(self, batch):
        ...         log_p = batch.target.logits.log_softmax(1)
        ...         return {"entropy": -self.weight * (log_p.exp() * log_p).sum(1).mean()}
        >>> adapt("lab/", "field/", method=MinimumEntropy(weight=0.3))
    """

    name: ClassVar[str] = "custom"
    citation: ClassVar[str] = ""
    uses_target: ClassVar[bool] = True
    #: Strongly augmented copies of the target batch, which arrive as `Batch.target_views`.
    extra_views: ClassVar[int] = 0
    #: What `--backbone auto` means for a method that does not work on every backbone.
    usual_backbone: ClassVar[str | None] = None
    #: Settings of earlier releases, which their recipes still hold.
    retired_settings: ClassVar[tuple[str, ...]] = ()
    #: Those that only `finish` reads, so a resumed run may change them.
    finishing_settings: ClassVar[tuple[str, ...]] = ()

    balanced_source: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.vill: Vill | None = None

    def with_vill(self, **settings: Any) -> Self:
        """Add VILL, which favours the classes that the model rarely predicts on the target.

        Args:
            **settings: `alpha`, `beta`, `reweight`, `rebalance` and `vill_steps`.

        Returns:
            This method.

        Example:
            >>> MinimumEntropy().with_vill(alpha=2)
        """
        self.vill = Vill(**settings)
        return self

    @property
    def full_name(self) -> str:
        """Give the name, with `+vill` where that is added."""
        return f"{self.name}+vill" if self.vill else self.name

    @property
    def settings(self) -> dict[str, Any]:
        """Give the settings' values, VILL's included."""
        parts: list[Any] = [self, self.vill] if self.vill else [self]
        return {field.name: getattr(part, field.name) for part in parts for field in fields(part)}

    def schedule(self, frozen: bool) -> Schedule:
        """Give the default steps, batch size and rate, for a frozen or a fine-tuned backbone."""
        return Schedule()

    def build_head(self, task: Task) -> Head:
        """Make the layers between the backbone and the logits. To be exported, they must be an `MLPHead`."""
        return MLPHead(task.input_dim, task.num_classes, bottleneck_dim=BOTTLENECK_DIM)

    def fitted_source_rows(self, source_labels: Tensor) -> Tensor:
        """List the source rows that `prepare` needs in a run without steps, ascending. No others are encoded."""
        return torch.arange(len(source_labels))

    def setup(self, task: Task, feature_dim: int) -> None:
        """Create parameters and buffers. `feature_dim` is the width of the features that batches will hold."""

    def prepare(self, task: Task, head: Head, predict: Predictor) -> None:
        """Set the method up from the data, once before the first step and not again on resuming."""
        # Only when frozen: in training, a backbone's BatchNorm can give features of quite another length.
        if task.frozen and isinstance(head, MLPHead) and head.depends_on_scale:
            head.match_scale(predict.backbone_features("source"))

    def refresh_steps(self, task: Task) -> int:
        """Say how often `refresh` runs; 0 for never."""
        return 0

    def refresh(self, step: int, predict: Predictor) -> None:
        """Update the state from whole domains, after every `refresh_steps` steps."""

    def after_step(self, step: int, predict: Predictor) -> None:
        """Update the state after each optimiser step; `step` counts the steps taken."""

    def finish(self, predict: Predictor) -> None:
        """Change the last model before it is delivered. No checkpoint holds the change, so a resumed run repeats it."""

    def target_groups(self) -> Tensor | None:
        """Group the target's rows, to draw every group equally often. It is read after `prepare` and `refresh`."""
        return None

    def labeller(self) -> FairEM | None:
        """Offer a solver, to be taught by all the encoders of `--backbone auto`. Otherwise it only chooses one."""
        return None

    def source_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Compute per-sample losses [B] on the source labels, which VILL weights by class."""
        return {"source": F.cross_entropy(batch.source.logits, batch.source_labels, reduction="none")}

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Compute scalar terms, each already multiplied by its weight."""
        return {}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Gather every term, with VILL's and the teacher's. The trainer minimises their sum."""
        terms = {
            name: self.vill.weighted_mean(losses, batch.source_labels) if self.vill else losses.mean()
            for name, losses in self.source_losses(batch).items()
        }
        terms |= self.adaptation_losses(batch)
        if batch.teacher_labels is not None:
            terms["teacher"] = F.cross_entropy(batch.target.logits, batch.teacher_labels, reduction="none").mean()
        if self.vill and self.vill.rebalance:
            terms["rebalance"] = self.vill.rebalance_loss(batch.target.logits)
        return terms
