"""Turns a trainer's arguments into the settings, model and batches that it trains with."""

import copy
import math
from dataclasses import fields, replace

import torch
from transformers import set_seed
from transformers.training_args import OptimizerNames

from hf_fairda.config.arguments import FairDAArguments
from hf_fairda.data.pairing import RowStream
from hf_fairda.errors import FairDAError
from hf_fairda.features.store import FeatureStore
from hf_fairda.methods.base import Method, Schedule, Task
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.models.clip.text import ClipText
from hf_fairda.runtime.channels_last import use_channels_last
from hf_fairda.training.batches import FeatureInputs, ImageInputs, Inputs, PairedBatches
from hf_fairda.training.data import TrainingData
from hf_fairda.training.module import AdaptationModel
from hf_fairda.training.optimization import PAPERS_SCALE, usual_backbone_scale

_SETTINGS_OF_STEPS = {
    *("per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate", "backbone_lr_scale", "lr_gamma"),
    *("lr_scheduler_type", "warmup_steps", "weight_decay", "optim", "momentum", "nesterov", "max_grad_norm"),
    *("augmentation", "freeze_batch_norm", "checkpoint_selection", "torch_compile"),
}
_OF_SGD = ("momentum", "nesterov")


def idle_settings(args: FairDAArguments, schedule: Schedule) -> list[str]:
    """The user's changes that matter only to steps. A recipe may hold them for its other methods."""
    usual = vars(schedule) | {"per_device_train_batch_size": schedule.batch_size, "backbone_lr_scale": PAPERS_SCALE}
    return [
        field.name
        for field in fields(args)
        if field.name in _SETTINGS_OF_STEPS and getattr(args, field.name) not in (field.default, usual.get(field.name))
    ]


def resolve_arguments(args: FairDAArguments, schedule: Schedule, source_size: int) -> tuple[FairDAArguments, int]:
    """A copy of `args` with the method's defaults filled in, and the steps in an epoch (a pass over the source)."""
    given, args = args, copy.copy(args)
    args.hub_token = given.hub_token
    args.per_device_train_batch_size = args.per_device_train_batch_size or schedule.batch_size
    # A rate that suits SGD would wreck a backbone under Adam, and release 0.1.0 knew only SGD.
    of_sgd = args.learning_rate is not None or any(
        getattr(args, name) != getattr(FairDAArguments, name) for name in _OF_SGD
    )
    args.optim = OptimizerNames(args.optim or ("sgd" if of_sgd else schedule.optim))
    if args.optim == OptimizerNames.SGD and schedule.optim != "sgd":
        schedule = replace(schedule, learning_rate=Schedule.learning_rate, weight_decay=Schedule.weight_decay)
    for name in ("learning_rate", "weight_decay", "max_grad_norm", "augmentation", "freeze_batch_norm"):
        if getattr(args, name) is None:
            setattr(args, name, getattr(schedule, name))
    rows_per_step = args.per_device_train_batch_size * args.world_size * args.gradient_accumulation_steps
    steps_per_epoch = math.ceil(source_size / rows_per_step)
    if args.max_steps < 0 and args.num_train_epochs is not None:
        args.max_steps = math.ceil(args.num_train_epochs * steps_per_epoch)
    elif args.max_steps < 0:
        args.max_steps = max(schedule.steps, math.ceil(schedule.epochs * steps_per_epoch))
    if schedule.steps and not args.max_steps:
        raise FairDAError("This method learns in steps, and max_steps is 0. Use --max_steps -1 for its default.")
    args.num_train_epochs = args.max_steps / steps_per_epoch
    return args, steps_per_epoch


def build_model(
    classifier: ImageClassifier, method: Method, data: TrainingData, args: FairDAArguments, steps_per_epoch: int
) -> AdaptationModel:
    """Puts the method's head on `classifier`'s backbone, and fills in the `args` that depend on the backbone."""
    backbone = classifier.backbone
    assert args.per_device_train_batch_size
    task = Task(
        input_dim=backbone.dim,
        class_names=classifier.labels,
        source_labels=data.source_labels,
        target_size=len(data.target),
        frozen=classifier.frozen,
        steps=args.max_steps,
        batch_size=args.per_device_train_batch_size * args.world_size,
        steps_per_epoch=steps_per_epoch,
        runtime=args.runtime,
        teacher_labels=data.teacher_labels,
        source_domains=data.source_domains,
        earlier=data.earlier,
        clip_text=backbone.text if isinstance(backbone.text, ClipText) else None,
        prompt_shape=backbone.prompt_shape(),
    )
    set_seed(args.seed)
    classifier = classifier.with_parts(backbone, method.build_head(task))
    method.setup(task, classifier.head.feature_dim)
    if method.vill:
        method.vill.setup(task.num_classes, task.steps)
    classifier.to(args.device)
    module = AdaptationModel(classifier, method, task, bool(args.freeze_batch_norm), args.full_determinism).to(
        args.device
    )
    if not module.trains_on_features and task.runtime.training_layout == torch.channels_last:
        use_channels_last(backbone)
    # Trainer would look for the switch on a PreTrainedModel; its name differs between releases.
    for name in ("gradient_checkpointing", "activation_checkpointing"):
        if getattr(args, name, False):
            backbone.checkpoint_activations()
            setattr(args, name, False)
    if args.backbone_lr_scale is None:
        args.backbone_lr_scale = usual_backbone_scale(backbone, args)
    if args.ddp_find_unused_parameters is None:
        # Some transformers encoders have parameters that classification never uses, such as a mask token.
        args.ddp_find_unused_parameters = not classifier.frozen and backbone.library != "timm"
    return module


def build_batches(
    model: AdaptationModel, data: TrainingData, store: FeatureStore, args: FairDAArguments
) -> PairedBatches:
    method, task = model.method, model.task
    rebalances = method.vill is not None and method.vill.rebalance
    uses_target = method.uses_target or rebalances or data.teacher_labels is not None
    assert args.per_device_train_batch_size and args.augmentation
    inputs: Inputs
    if model.trains_on_features:
        views = range(1 + method.extra_views if uses_target else 0)
        inputs = FeatureInputs(store.cached(data.source), [store.cached(data.target, view) for view in views])
    else:
        domains = [data.source, data.target] if uses_target else [data.source]
        inputs = ImageInputs(domains, store.backbone.preprocessing, args.augmentation, method, task)
    seed = (args.seed if args.data_seed is None else args.data_seed,)
    source = RowStream(len(data.source), seed, data.source_labels.numpy() if method.balanced_source else None)
    length = task.steps_per_epoch * args.gradient_accumulation_steps
    target_size = len(data.target) if uses_target else 0
    return PairedBatches(inputs, source, target_size, data.source_labels, args.per_device_train_batch_size, length)
