"""The settings of a run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from transformers import TrainingArguments
from transformers.trainer_utils import SchedulerType, enable_full_determinism
from transformers.training_args import OptimizerNames

from hf_fairda.config.inherited import refuse_unused_settings
from hf_fairda.config.values import convert
from hf_fairda.errors import FairDAError
from hf_fairda.runtime.determinism import restoring_flags, restoring_generators
from hf_fairda.runtime.devices import CPU, Runtime, best_device, has_native_bf16
from hf_fairda.runtime.progress import is_watched
from hf_fairda.runtime.threads import cpu_threads

DEFAULT_METHOD = "fairem"
AUTO = "auto"
#: For `load_model` and `embed`, which have no pair of domains to choose by.
DEFAULT_BACKBONE = "facebook/dinov2-base"
MAX_REVIEW_SIZE = 2000
_COUNTS = ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps", "cpu_threads")


@dataclass
class FairDAArguments(TrainingArguments):
    """Configure a run: `TrainingArguments` with each method's own defaults.

    The optimiser, steps, batch size, rate, weight decay and clipping are the method's unless you give them. An
    inherited field that a run cannot honour is refused. docs/options.md lists every changed default.

    Args:
        output_dir: Where the checkpoints, the export and the results go.
        backbone_lr_scale: A fine-tuned backbone's learning rate over that of the new layers. By default 0.1 with
            SGD, and otherwise in proportion to the size of its weights.
        momentum: SGD's momentum.
        nesterov: Use Nesterov's momentum.
        lr_gamma: The rate falls as (1 + gamma t)^-0.75. By default, gamma is 10 over the number of steps.
        augmentation: `gentle`, `resized_crop`, `crop` or `none`. Cached features are not augmented.
        freeze_batch_norm: Keep a fine-tuned backbone's BatchNorm statistics.
        checkpoint_selection: `last`, `ensv` (which needs no labels) or `oracle` (which reads the target's).
        worst_n: The N of each worst-N score. By default 1, 5 and 10, less those above the number of classes.
        review_size: Rows of `review.csv`. By default 3 for each class, at least 30 and at most 300.
        cpu_threads: Threads for torch while the run works. By default, all cores.
        overwrite_output_dir: Replace an earlier run in `output_dir`, once this one is whole.

    Example:
        >>> args = FairDAArguments("out", max_steps=500, worst_n=[3], report_to="tensorboard")
    """

    output_dir: str = "trainer_output"
    per_device_train_batch_size: int | None = None
    per_device_eval_batch_size: int | None = None
    num_train_epochs: float | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    optim: OptimizerNames | str | None = None
    lr_scheduler_type: SchedulerType | str | None = None
    max_grad_norm: float | None = None
    bf16: bool | None = None
    logging_steps: float = 0.05
    logging_nan_inf_filter: bool = False
    save_total_limit: int | None = 2
    ddp_find_unused_parameters: bool | None = None
    ddp_broadcast_buffers: bool | None = False
    remove_unused_columns: bool = False
    hub_token: str | None = field(default=None, repr=False)
    hub_private_repo: bool | None = True
    hub_strategy: str = "end"

    backbone_lr_scale: float | None = None
    momentum: float = 0.9
    nesterov: bool = True
    lr_gamma: float | None = None
    augmentation: Literal["gentle", "resized_crop", "crop", "none"] | None = None
    freeze_batch_norm: bool | None = None
    checkpoint_selection: Literal["last", "ensv", "oracle"] = "last"
    worst_n: list[int] | None = None
    review_size: int | None = None
    cpu_threads: int | None = None
    overwrite_output_dir: bool = False

    def __post_init__(self) -> None:
        self.output_dir = os.path.expanduser(self.output_dir)
        self._check()
        self.use_cpu: bool = self.use_cpu or best_device().type == "cpu"
        if self.bf16 is None:
            asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
            self.fp16: bool = self.fp16 or asked == "fp16"
            self.bf16 = not self.fp16 and (asked == "bf16" or has_native_bf16(CPU if self.use_cpu else best_device()))
        self.disable_tqdm: bool | None = True if self.disable_tqdm is None and not is_watched() else self.disable_tqdm
        scheduler, self.lr_scheduler_type = self.lr_scheduler_type, self.lr_scheduler_type or "constant"
        optim, self.optim = self.optim, self.optim or "sgd"
        super().__post_init__()
        self.optim = optim and self.optim
        self.lr_scheduler_type = scheduler and self.lr_scheduler_type
        self._check_trackers()
        launched = int(os.environ.get("WORLD_SIZE", 1))
        if launched != self.world_size:
            raise FairDAError(
                f"{launched} processes were launched, but they have not joined up, and would all write to "
                f"{self.output_dir}. Start them with `accelerate launch --multi_gpu` or `torchrun`."
            )

    def _check(self) -> None:
        refuse_unused_settings(self)
        for name in ("augmentation", "checkpoint_selection", "worst_n"):
            setattr(self, name, convert(getattr(self, name), FairDAArguments.__annotations__[name], name))
        for name in _COUNTS:
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise FairDAError(f"{name} must be 1 or more.")
        if not 0 <= (self.review_size or 0) <= MAX_REVIEW_SIZE:
            raise FairDAError(f"review_size must be from 0 to the limit of {MAX_REVIEW_SIZE:,}.")
        if min(self.worst_n or [1]) < 1:
            raise FairDAError("worst_n must be 1 or more.")
        if self.checkpoint_selection != "oracle" and (self.metric_for_best_model or self.save_strategy == "best"):
            raise FairDAError("Ranking checkpoints by a score uses target labels: add --checkpoint_selection oracle.")
        if self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"):
            raise FairDAError(f"The {self.lr_scheduler_type} schedule would steer training with target labels.")

    def _check_trackers(self) -> None:
        for name in self.report_to or ():
            from transformers.integrations import get_reporting_integration_callbacks

            try:
                for tracker in get_reporting_integration_callbacks([name]):
                    tracker()
            except (ImportError, RuntimeError, ValueError) as error:
                raise FairDAError(f"Cannot report to {name}: {error} Install it, or change --report_to.") from error

    @property
    def n_gpu(self) -> int:
        """Count at most one GPU for each process: DataParallel would give each its own copy of a method's state."""
        return min(super().n_gpu, 1)

    @property
    def runtime(self) -> Runtime:
        """Say where and how the backbone runs."""
        dtype = torch.bfloat16 if self.bf16 else torch.float16 if self.fp16 and not self.use_cpu else torch.float32
        return Runtime(self.device, dtype, self.per_device_eval_batch_size, self.dataloader_num_workers)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the process-wide settings in force for the length of a call."""
        with cpu_threads(self.cpu_threads), restoring_flags():
            if self.full_determinism:
                with restoring_generators():
                    enable_full_determinism(self.seed)
            yield

    def __getstate__(self) -> dict[str, Any]:
        """Some loggers pickle the arguments; the token must not reach their files."""
        return self.__dict__ | {"hub_token": None}


@dataclass
class RunArguments:
    """What a run adapts: its data, model and method. From Python, a domain or a method may also be an object."""

    source: list[str] | str | None = None
    target: str = ""
    eval_data: str | None = None
    target_labels: list[str] | None = None
    open_set: bool = False
    data_root: str | None = None
    imbalance_ratio: float | None = None
    tail: Literal["natural", "reversed"] = "natural"
    method: str = DEFAULT_METHOD
    method_args: dict[str, Any] | str | None = None
    teacher: list[str] | None = None
    backbone: str = AUTO
    class_prompts: dict[str, Any] | str | None = None
    freeze_backbone: bool = True
    image_size: int | None = None
    crop_pct: float | None = None
    squash: bool = False

    @property
    def sources(self) -> list[Any]:
        """None of them, where an export is adapted again."""
        return self.source if isinstance(self.source, list) else [] if self.source is None else [self.source]
