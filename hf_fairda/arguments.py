"""The settings of a run."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from transformers import TrainingArguments
from transformers.trainer_utils import SchedulerType
from transformers.training_args import OptimizerNames

from hf_fairda.errors import FairDAError
from hf_fairda.hardware import best_device, has_native_bf16, use_cpu_threads
from hf_fairda.methods import DEFAULT_METHOD
from hf_fairda.models.classifier import DEFAULT_BACKBONE
from hf_fairda.values import convert

_UNSUPPORTED = {
    "load_best_model_at_end": "It chooses with target labels, which takes --checkpoint_selection oracle.",
    "auto_find_batch_size": "The losses depend on the batch size, so set --per_device_train_batch_size yourself.",
    "label_smoothing_factor": "Each method defines its own source loss.",
    "ignore_data_skip": "Resuming skips to its place at no cost.",
    "save_only_model": "Checkpoints are for resuming; the export is the model alone.",
    "fsdp": "Use plain data parallelism.",
    "deepspeed": "Use plain data parallelism.",
}


@dataclass
class FairDAArguments(TrainingArguments):
    """`TrainingArguments` with the papers' optimiser. A setting left at `None` takes the method's default.

    Every field is described in docs/options.md.
    """

    output_dir: str = "trainer_output"
    per_device_train_batch_size: int | None = None
    per_device_eval_batch_size: int | None = None
    num_train_epochs: float | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    optim: OptimizerNames | str = "sgd"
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

    backbone_lr_scale: float = 0.1
    momentum: float = 0.9
    nesterov: bool = True
    lr_gamma: float | None = None
    augmentation: Literal["resized_crop", "crop", "none"] | None = None
    freeze_batch_norm: bool | None = None
    checkpoint_selection: Literal["last", "ensv", "oracle"] = "last"
    worst_n: list[int] | None = None
    cpu_threads: int | None = None
    overwrite_output_dir: bool = False

    def __post_init__(self) -> None:
        self.output_dir = os.fspath(self.output_dir)
        self._check()
        use_cpu_threads(self.cpu_threads)
        self.use_cpu: bool = self.use_cpu or best_device().type == "cpu"
        if self.bf16 is None:
            asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
            self.fp16: bool = self.fp16 or asked == "fp16"
            device = torch.device("cpu") if self.use_cpu else best_device()
            self.bf16 = not self.fp16 and (asked == "bf16" or has_native_bf16(device))
        # Only the finished export is ever uploaded.
        self.hub_strategy = "end"
        scheduler, self.lr_scheduler_type = self.lr_scheduler_type, self.lr_scheduler_type or "constant"
        super().__post_init__()
        self.lr_scheduler_type = scheduler and self.lr_scheduler_type
        # DataParallel would give each GPU its own copy of a method's state; many GPUs take many processes.
        self._n_gpu: int = min(self._n_gpu, 1)
        launched = int(os.environ.get("WORLD_SIZE", 1))
        if launched != self.world_size:
            raise FairDAError(
                f"{launched} processes were launched, but they have not joined up, and would all write to "
                f"{self.output_dir}. Start them with `accelerate launch --multi_gpu` or `torchrun`."
            )

    def _check(self) -> None:
        for name, advice in _UNSUPPORTED.items():
            if getattr(self, name):
                raise FairDAError(f"{name} is not supported. {advice}")
        for name in ("augmentation", "checkpoint_selection", "worst_n"):
            setattr(self, name, convert(getattr(self, name), FairDAArguments.__annotations__[name], name))
        for name in ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"):
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise FairDAError(f"{name} must be 1 or more.")
        if min(self.worst_n or [1]) < 1:
            raise FairDAError("worst_n must be 1 or more.")
        if self.checkpoint_selection != "oracle" and (self.metric_for_best_model or self.save_strategy == "best"):
            raise FairDAError("Ranking checkpoints by a score uses target labels: add --checkpoint_selection oracle.")
        if self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"):
            raise FairDAError(f"The {self.lr_scheduler_type} schedule would steer training with target labels.")

    @property
    def folder_name(self) -> str:
        """Names the Hub repository where `hub_model_id` does not."""
        return Path(self.output_dir).resolve().name

    def __getstate__(self) -> dict[str, Any]:
        """Some loggers pickle the arguments; the token must not reach their files."""
        return self.__dict__ | {"hub_token": None}


@dataclass
class RunArguments:
    """What a run adapts: its data, model and method."""

    source: str = ""
    target: str = ""
    eval_data: str | None = None
    data_root: str | None = None
    imbalance_ratio: float | None = None
    tail: Literal["natural", "reversed"] = "natural"
    method: str = DEFAULT_METHOD
    method_args: dict[str, Any] | str | None = None
    teacher: list[str] | None = None
    backbone: str = DEFAULT_BACKBONE
    freeze_backbone: bool = True
    image_size: int | None = None
    crop_pct: float | None = None
    squash: bool = False
