"""The papers' parameter groups and learning-rate schedules."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from hf_fairda.config.arguments import FairDAArguments
from hf_fairda.methods.base import Task
from hf_fairda.training.module import AdaptationModel

PAPERS_SCALE = 0.1
_FIRST_EPOCH_RATE = 1e-5
_USUAL_WEIGHT_SIZE, _WITHOUT_BATCH_NORM = 0.25, 0.3
_WARM_SHARE = 0.1


def usual_backbone_scale(backbone: nn.Module, args: FairDAArguments) -> float:
    """Adam's step is as long whatever the weights' size, and that differs tenfold between two ResNets."""
    if args.optim == "sgd":
        return PAPERS_SCALE
    sizes = torch.stack([weight.detach().std() for weight in backbone.parameters() if weight.squeeze().ndim > 1])
    normalised = any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules())
    scale = float(sizes.median()) / _USUAL_WEIGHT_SIZE * (1 if normalised else _WITHOUT_BATCH_NORM)
    return float(f"{scale:.2g}")  # Rounded, so that another machine resumes with the same.


def build_optimizer(
    kind: type[torch.optim.Optimizer], options: dict[str, Any], model: AdaptationModel, args: FairDAArguments
) -> torch.optim.Optimizer:
    if kind is torch.optim.SGD:
        # With fp16, a first step that overflows is skipped, and leaves the fused kernel's momentum uninitialised.
        fused = args.device.type in ("cpu", "cuda") and not args.fp16
        nesterov = args.nesterov and args.momentum > 0
        options = {"momentum": args.momentum, "nesterov": nesterov, "fused": fused} | options
    return kind(_parameter_groups(model, args), **options)


def _parameter_groups(model: AdaptationModel, args: FairDAArguments) -> list[dict[str, Any]]:
    """New layers first, so that theirs is the rate that is logged."""
    assert args.learning_rate is not None and args.backbone_lr_scale is not None
    rates = {args.learning_rate: [*model.head.parameters(), *model.method.parameters()]}
    if model.backbone is not None:
        rates.setdefault(args.learning_rate * args.backbone_lr_scale, []).extend(model.backbone.parameters())
    return [
        {"params": [p for p in parameters if p.requires_grad], "lr": rate, "weight_decay": args.weight_decay}
        for rate, parameters in rates.items()
    ]


def rate_factor(decay: str, args: FairDAArguments, task: Task) -> Callable[[int], float]:
    """`inverse` is (1 + gamma t)^-0.75; `epoch_cosine` is PDA's cosine per epoch, after one nearly still epoch."""
    gamma = 10 / max(1, task.steps) if args.lr_gamma is None else args.lr_gamma
    warmup = args.get_warmup_steps(task.steps)
    epochs = math.ceil(task.steps / task.steps_per_epoch)

    def inverse(step: int) -> float:
        return min(1, (step + 1) / max(1, warmup)) * (1 + gamma * step) ** -0.75

    def cosine(step: int) -> float:
        warming = min(1, (step + 1) / max(1, warmup or _WARM_SHARE * task.steps))
        return warming * (1 + math.cos(math.pi * step / max(1, task.steps))) / 2

    def epoch_cosine(step: int) -> float:
        epoch = step // task.steps_per_epoch
        if epoch == 0 and epochs > 1 and args.learning_rate:
            return _FIRST_EPOCH_RATE / args.learning_rate
        return (1 + math.cos(math.pi * epoch / epochs)) / 2

    if decay == "cosine" and (args.optim == "sgd" or args.lr_gamma is not None):
        return inverse
    return {"inverse": inverse, "cosine": cosine, "epoch_cosine": epoch_cosine}[decay]
