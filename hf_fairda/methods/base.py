"""The one class that every method extends, and the objects it is given."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self, dataclass_transform

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_fairda.hardware import Runtime
from hf_fairda.methods.vill import Vill
from hf_fairda.models.heads import Head, MLPHead, Outputs

if TYPE_CHECKING:
    from hf_fairda.models.clip_text import ClipText

Domain = Literal["source", "target"]


@dataclass(frozen=True)
class Task:
    """What a method may know before training. `batch_size` is per domain, over all processes."""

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
    feature_parts: int = 1
    clip_text: "ClipText | None" = None
    prompt_shape: tuple[int, int] | None = None

    @property
    def num_classes(self) -> int:
        return len(self.class_names)


@dataclass
class Batch:
    """One step's tensors, in fp32 and gathered from all processes: B source rows and B target rows."""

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

    def logits(self, domain: Domain) -> Tensor:
        """[N, C], on the CPU."""

    def backbone_features(self, domain: Domain) -> Tensor:
        """[N, D], on the CPU, without any prompts."""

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
    augmentation: str = "resized_crop"
    max_grad_norm: float = 0.0
    freeze_batch_norm: bool = False


@dataclass_transform(eq_default=False, kw_only_default=True)
class _Configured(nn.Module):
    """Each subclass is a dataclass: its annotated attributes are its settings."""

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, kw_only=True)(cls)

    def __post_init__(self) -> None:
        nn.Module.__init__(self)


class Method(_Configured):
    """Named loss terms from a `Batch`. It never holds the backbone, and all its state is in its `state_dict`."""

    name: ClassVar[str] = "custom"
    citation: ClassVar[str] = ""
    uses_target: ClassVar[bool] = True
    #: Strongly augmented copies of the target batch, which arrive as `Batch.target_views`.
    extra_views: ClassVar[int] = 0

    #: Draw every source class equally often.
    balanced_source: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.vill: Vill | None = None

    def with_vill(self, **settings: Any) -> Self:
        self.vill = Vill(**settings)
        return self

    @property
    def full_name(self) -> str:
        return f"{self.name}+vill" if self.vill else self.name

    @property
    def settings(self) -> dict[str, Any]:
        parts: list[Any] = [self, self.vill] if self.vill else [self]
        return {field.name: getattr(part, field.name) for part in parts for field in fields(part)}

    def schedule(self, frozen: bool) -> Schedule:
        return Schedule()

    def build_head(self, task: Task) -> Head:
        return MLPHead(task.input_dim, task.num_classes, bottleneck_dim=256)

    def fitted_source_rows(self, source_labels: Tensor) -> Tensor:
        """In a run without steps: the source rows that `prepare` needs, ascending. No others are encoded."""
        return torch.arange(len(source_labels))

    def setup(self, task: Task, feature_dim: int) -> None:
        """Create parameters and buffers. `feature_dim` is the width of the features that batches will hold."""

    def prepare(self, task: Task, head: Head, predict: Predictor) -> None:
        """Runs once before the first step, and not again on resuming."""
        # Only when frozen: in training, a backbone's BatchNorm can give features of quite another length.
        if task.frozen and isinstance(head, MLPHead) and head.depends_on_scale:
            head.match_scale(predict.backbone_features("source"))

    def refresh_steps(self, task: Task) -> int:
        """How often `refresh` runs; 0 for never."""
        return 0

    def refresh(self, step: int, predict: Predictor) -> None:
        """Runs after every `refresh_steps` steps."""

    def after_step(self, step: int, predict: Predictor) -> None:
        """Runs after each optimiser step; `step` counts the steps taken."""

    def target_groups(self) -> Tensor | None:
        """A group for each target row, to draw every group equally often. Read after `prepare` and `refresh`."""
        return None

    def source_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Per-sample losses [B] on the source labels, which VILL weights by class."""
        return {"source": F.cross_entropy(batch.source.logits, batch.source_labels, reduction="none")}

    def adaptation_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Scalar terms, each already multiplied by its weight."""
        return {}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        terms = {
            name: self.vill.weighted_mean(losses, batch.source_labels) if self.vill else losses.mean()
            for name, losses in self.source_losses(batch).items()
        }
        terms |= self.adaptation_losses(batch)
        if batch.teacher_labels is not None:
            terms["teacher"] = F.cross_entropy(batch.target.logits, batch.teacher_labels)
        if self.vill and self.vill.rebalance:
            terms["rebalance"] = self.vill.rebalance_loss(batch.target.logits)
        return terms
