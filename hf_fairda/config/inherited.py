"""The settings of `Trainer` and `TrainingArguments` that a run would not honour, each with what to do instead."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from hf_fairda.errors import FairDAError

_ADVICE = {
    "load_best_model_at_end": "It chooses with target labels, which takes --checkpoint_selection oracle.",
    "auto_find_batch_size": "The losses depend on the batch size, so set --per_device_train_batch_size yourself.",
    "label_smoothing_factor compute_loss_func": "Each method defines its own losses: subclass `Method` to change them.",
    "ignore_data_skip": "Resuming skips to its place at no cost.",
    "save_only_model": "Checkpoints are for resuming; the export is the model alone.",
    "save_on_each_node": "Give all machines one shared --output_dir.",
    "enable_jit_checkpoint": "One process already writes a checkpoint on SIGTERM.",
    "fsdp fsdp_config deepspeed parallelism_config": "Use plain data parallelism.",
    "hub_strategy hub_always_push": "Only the finished export is uploaded.",
    "bf16_full_eval fp16_full_eval": "--bf16 and --fp16 set the backbone's precision in evaluation too.",
    "use_liger_kernel liger_kernel_config neftune_noise_alpha use_cache include_num_input_tokens_seen": (
        "It is for language models."
    ),
    "gradient_checkpointing_kwargs activation_checkpointing_kwargs": "Give --gradient_checkpointing alone.",
    "prediction_loss_only batch_eval_metrics include_for_metrics eval_do_concat_batches": (
        "`compute_metrics` gets all logits and labels at once, and evaluation has no loss."
    ),
    "train_sampling_strategy length_column_name": "The method draws its rows: see its setting balanced_source.",
    "label_names": "Name the column of classes `label`.",
    "data_collator processing_class": (
        "Images are read from the `image` column and prepared as the backbone expects. See the options image_size, "
        "crop_pct, squash and augmentation."
    ),
    "model_init": "Make a trainer for each model.",
    "optimizers": "The method's layers do not exist yet. Pass optimizer_cls_and_kwargs, and set lr_scheduler_type.",
}
_UNUSED = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def refuse_unused_settings(args: Any) -> None:
    for field in fields(args):
        value, default = getattr(args, field.name), None if field.default is MISSING else field.default
        if field.name in _UNUSED and value != default and (value or default):
            raise FairDAError(f"{field.name} is not supported. {_UNUSED[field.name]}")


def refuse_unused_options(trainer_options: Mapping[str, Any]) -> None:
    for name, value in trainer_options.items():
        if name in _UNUSED and value is not None and value != (None, None):
            raise FairDAError(f"{name} is not supported. {_UNUSED[name]}")
