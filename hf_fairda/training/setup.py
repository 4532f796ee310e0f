"""Turns a trainer's arguments into the settings, model and batches that it trains with."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import xxhash
from datasets import Dataset
from torch import Tensor
from transformers import set_seed

from hf_fairda.arguments import FairDAArguments
from hf_fairda.data.labels import align_labels, label_ids
from hf_fairda.data.pairing import RowStream
from hf_fairda.data.storage import without_labels
from hf_fairda.errors import FairDAError
from hf_fairda.hardware import Runtime
from hf_fairda.methods.base import Method, Schedule, Task
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.models.layout import use_channels_last
from hf_fairda.training.batches import FeatureInputs, ImageInputs, Inputs, PairedBatches
from hf_fairda.training.inputs import DomainImages, FeatureStore
from hf_fairda.training.module import AdaptationModel
from hf_fairda.training.teacher import PSEUDO_LABEL


@dataclass(frozen=True)
class TrainingData:
    """All that training sees. The target is images and, with a teacher, pseudo-labels: never its own labels."""

    source: DomainImages
    source_labels: Tensor
    target: DomainImages
    teacher_labels: Tensor | None
    #: Those of the rows that `with_source_rows` leaves out too.
    all_source_labels: Tensor

    @classmethod
    def read(cls, source: Dataset, target: Dataset, class_names: list[str]) -> "TrainingData":
        labels = labels_of(source, class_names)
        if labels is None or (labels < 0).any():
            raise FairDAError("Every source image needs a `label` that is one of the model's classes.")
        teacher = None
        if PSEUDO_LABEL in target.column_names:
            column = target.select_columns(PSEUDO_LABEL).rename_column(PSEUDO_LABEL, "label")
            teacher = labels_of(column, class_names)
            if teacher is None or (teacher < 0).any():
                raise FairDAError(f"Every `{PSEUDO_LABEL}` must be one of the model's classes.")
        source_images, target_images = DomainImages(source), DomainImages(without_labels(target))
        teacher_labels = None if teacher is None else torch.from_numpy(teacher[target_images.order])
        source_labels = torch.from_numpy(labels[source_images.order])
        return cls(source_images, source_labels, target_images, teacher_labels, source_labels)

    def with_source_rows(self, rows: Tensor) -> "TrainingData":
        return replace(self, source=self.source.select(rows), source_labels=self.source_labels[rows])

    def identity(self) -> dict[str, str | None]:
        def digest(labels: Tensor | None) -> str | None:
            return None if labels is None else xxhash.xxh3_64_hexdigest(labels.numpy().tobytes())

        return {
            "source images": self.source.fingerprint,
            "source labels": digest(self.source_labels),
            "target images": self.target.fingerprint,
            "teacher": digest(self.teacher_labels),
        }


def labels_of(dataset: Dataset, class_names: list[str]) -> np.ndarray | None:
    """Ids into `class_names`, matched by name, with -1 for no label; `None` where no row has one."""
    if "label" in dataset.column_names:
        dataset = align_labels(dataset, class_names)
    labels = label_ids(dataset) if "label" in dataset.column_names else None
    return labels if labels is not None and (labels >= 0).any() else None


def resolve_arguments(args: FairDAArguments, schedule: Schedule, source_size: int) -> tuple[FairDAArguments, int]:
    """A copy of `args` with the method's defaults filled in, and the steps in an epoch (a pass over the source)."""
    given, args = args, copy.copy(args)
    args.hub_token = given.hub_token
    args.per_device_train_batch_size = args.per_device_train_batch_size or schedule.batch_size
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


def runtime_of(args: FairDAArguments) -> Runtime:
    dtype = torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 and not args.use_cpu else torch.float32
    return Runtime(args.device, dtype, args.per_device_eval_batch_size, args.dataloader_num_workers)


def build_model(
    classifier: ImageClassifier, method: Method, data: TrainingData, args: FairDAArguments, steps_per_epoch: int
) -> AdaptationModel:
    """Gives `classifier` the method's head, and fills in the `args` that depend on the backbone."""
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
        runtime=runtime_of(args),
        teacher_labels=data.teacher_labels,
        feature_parts=backbone.parts,
        clip_text=backbone.clip_text,
        prompt_shape=backbone.prompt_shape(),
    )
    set_seed(args.seed)
    classifier.head = method.build_head(task)
    method.setup(task, classifier.head.feature_dim)
    if method.vill:
        method.vill.setup(task.num_classes, task.steps)
    classifier.to(args.device)
    module = AdaptationModel(classifier, method, task, bool(args.freeze_batch_norm))
    if not module.trains_on_features:
        use_channels_last(backbone)
        torch.backends.cudnn.benchmark = not args.full_determinism
    # Trainer would look for the switch on a PreTrainedModel; its name differs between releases.
    for name in ("gradient_checkpointing", "activation_checkpointing"):
        if getattr(args, name, False):
            backbone.checkpoint_activations()
            setattr(args, name, False)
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
        size = store.backbone.preprocessing.size
        inputs = ImageInputs(domains, size, args.augmentation, method.extra_views, task.runtime)
    seed = (args.seed if args.data_seed is None else args.data_seed,)
    source = RowStream(len(data.source), seed, data.source_labels.numpy() if method.balanced_source else None)
    length = task.steps_per_epoch * args.gradient_accumulation_steps
    target_size = len(data.target) if uses_target else 0
    return PairedBatches(inputs, source, target_size, data.source_labels, args.per_device_train_batch_size, length)
