"""`FairDATrainer`."""

import json
import time
from collections.abc import Mapping
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import EarlyStoppingCallback, EvalPrediction, PrinterCallback, ProgressCallback, Trainer
from transformers.trainer_utils import PredictionOutput, TrainOutput, speed_metrics

from hf_fairda.arguments import FairDAArguments
from hf_fairda.errors import FairDAError
from hf_fairda.hardware import keeping_freed_memory, one_thread
from hf_fairda.methods import DEFAULT_METHOD, build_method
from hf_fairda.methods.base import Method
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.models.heads import MLPHead
from hf_fairda.reporting.scores import check_worst_n, headline_scores
from hf_fairda.training import checkpoints
from hf_fairda.training.batches import PairedBatches
from hf_fairda.training.callbacks import BetweenSteps
from hf_fairda.training.distributed import copy_buffers_from_first
from hf_fairda.training.inputs import DomainImages, FeatureStore
from hf_fairda.training.loss_log import LossLog
from hf_fairda.training.module import AdaptationModel
from hf_fairda.training.optimization import parameter_groups, rate_factor
from hf_fairda.training.outcome import Outcome
from hf_fairda.training.predictor import DomainPredictor
from hf_fairda.training.selection import Candidates
from hf_fairda.training.setup import TrainingData, build_batches, build_model, labels_of, resolve_arguments


class FairDATrainer(Trainer):
    """Adapts `model`, in place, from the labelled `train_dataset` to `target_dataset`, whose labels are never read.

    `method` is a name such as `"cdan+vill"`, with its settings in `method_args`, or a `Method` of your own.
    Other keyword arguments (`callbacks`, `compute_metrics`, `optimizer_cls_and_kwargs`) are `Trainer`'s.
    """

    # The losses are batch means, which Trainer must still divide by the accumulation steps.
    loss_is_scaled_for_ga = False
    args: FairDAArguments
    model: AdaptationModel
    control: Any

    def __init__(
        self,
        model: ImageClassifier,
        args: FairDAArguments | None = None,
        *,
        train_dataset: Dataset,
        target_dataset: Dataset,
        eval_dataset: Dataset | dict[str, Dataset] | None = None,
        method: str | Method = DEFAULT_METHOD,
        method_args: str | Mapping[str, Any] | None = None,
        **trainer_options: Any,
    ) -> None:
        args = args or FairDAArguments()
        if not isinstance(model, ImageClassifier) or not isinstance(args, FairDAArguments):
            raise FairDAError("FairDATrainer takes a model from `load_model` and `FairDAArguments`.")
        self.classifier, self.method = model, build_method(method, method_args)
        self.data = TrainingData.read(train_dataset, target_dataset, model.labels)
        self.schedule = self.method.schedule(model.frozen)
        args, steps_per_epoch = resolve_arguments(args, self.schedule, len(self.data.source))
        if not args.max_steps:
            self.data = self.data.with_source_rows(self.method.fitted_source_rows(self.data.source_labels))
        module = build_model(model, self.method, self.data, args, steps_per_epoch)
        self.task = module.task
        self.store = FeatureStore(model.backbone, self.task.runtime, args.disable_tqdm or args.process_index > 0)
        self.predictor = DomainPredictor(module, self.store, {"source": self.data.source, "target": self.data.target})
        self.candidates = Candidates(Path(args.output_dir), args.max_steps)
        self.loss_log, self.between_steps = LossLog(), BetweenSteps(self)
        self.selected_step = 0
        #: Entries for the results that the datasets do not carry: the `run` section's, and the top level's.
        self.description: dict[str, Any] = {}
        self.findings: dict[str, Any] = {}
        self._images_of = {id(target_dataset): (target_dataset, self.data.target)}
        callbacks = [self.between_steps, *(trainer_options.pop("callbacks", None) or [])]
        # Only the backbone is compiled: the losses take the step as a number, and would recompile for each.
        args.torch_compile, compiles = False, args.torch_compile
        backend, mode, args.torch_compile_backend = args.torch_compile_backend, args.torch_compile_mode, None
        self.compile_options = {"backend": backend, "mode": mode} if compiles else None
        super().__init__(
            module, args, train_dataset=train_dataset, eval_dataset=eval_dataset, callbacks=callbacks, **trainer_options
        )
        self.model_accepts_loss_kwargs = False
        self._check_evaluation()

    def _check_evaluation(self) -> None:
        """Fail now, not after training."""
        oracle = self.args.checkpoint_selection == "oracle"
        if self.main_eval_dataset:
            self.images_of(self.main_eval_dataset)
        labels = labels_of(self.main_eval_dataset, self.classifier.labels) if self.main_eval_dataset else None
        if labels is not None:
            check_worst_n(self.args.worst_n, len(set(labels[labels >= 0])))
        elif oracle:
            raise FairDAError("--checkpoint_selection oracle needs labelled evaluation data.")
        if not oracle and any(isinstance(item, EarlyStoppingCallback) for item in self.callback_handler.callbacks):
            raise FairDAError("Early stopping uses target labels: add checkpoint_selection='oracle'.")

    @property
    def main_eval_dataset(self) -> Dataset | None:
        evaluation = self.eval_dataset
        return next(iter(evaluation.values())) if isinstance(evaluation, dict) else evaluation

    @cached_property
    def batches(self) -> PairedBatches:
        return build_batches(self.model, self.data, self.store, self.args)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What a run must share with a checkpoint to resume from it."""
        return self.data.identity() | {
            "classes": self.classifier.labels,
            "method": self.method.full_name,
            "method_args": self.method.settings,
            "backbone": self.classifier.backbone.weights_digest(),
            "preprocessing": json.loads(json.dumps(self.classifier.backbone.preprocessing.describe(), default=str)),
            "freeze_backbone": self.classifier.frozen,
            "batch size": [self.task.batch_size, self.args.gradient_accumulation_steps],
            "seed": [self.args.seed, self.args.data_seed],
        }

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **options: Any) -> TrainOutput:
        """`resume_from_checkpoint=True` continues from the latest whole checkpoint, or starts when there is none."""
        args, output_dir = self.args, Path(self.args.output_dir)
        resume = args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        checkpoint = checkpoints.resume_point(output_dir, resume, args.overwrite_output_dir, self.identity)
        if checkpoint:
            checkpoints.load_weights(self.model, checkpoint / checkpoints.WEIGHTS)
            self.predictor.model_changed()
        self.accelerator.wait_for_everyone()
        if args.should_save:
            checkpoints.clear_leftovers(output_dir, keep_checkpoints=checkpoint is not None)
        started = time.time()
        if not checkpoint:
            self.method.prepare(self.task, self.classifier.head, self.predictor)
            # Unlike machines round differently; all start from the first one's fit.
            copy_buffers_from_first(self.model)
        if not self.task.steps:
            return self._finish_without_steps(started)
        self.batches.balance_target(self.method.target_groups())
        if self.compile_options:
            self.classifier.backbone.network.compile(**self.compile_options)
        # Processes could hear a signal at different steps; theirs is the last periodic checkpoint.
        stopping = self.between_steps.stopping_on_signals(enabled=args.world_size == 1)
        # A small head's steps are too short to share: threads gain little, and stall when a core is busy.
        threads = one_thread(self.model.trains_on_features and isinstance(self.classifier.head, MLPHead))
        with stopping, threads, keeping_freed_memory():
            output = super().train(checkpoint and str(checkpoint), **options)
        self.selected_step = self.state.global_step
        if args.checkpoint_selection != "last":
            self.accelerator.wait_for_everyone()
            self.selected_step = self.candidates.choose(args.checkpoint_selection, self.state.global_step)
            if self.selected_step != self.state.global_step:
                self.candidates.restore(self.selected_step, self.model)
                self.predictor.model_changed()
        self.model.eval()
        return output

    def _finish_without_steps(self, started: float) -> TrainOutput:
        head, vill = self.classifier.head, self.method.vill
        self.pop_callback(ProgressCallback)
        self.pop_callback(PrinterCallback)
        self.control = self.callback_handler.on_train_begin(self.args, self.state, self.control)
        if vill and isinstance(head, MLPHead) and head.classifier.bias is not None:
            vill.refresh(self.predictor.logits("target"))
            head.classifier.bias.data += vill.weights.log()
        metrics = speed_metrics("train", started)
        self.log(metrics)
        self.control = self.callback_handler.on_train_end(self.args, self.state, self.control)
        self.model.eval()
        return TrainOutput(0, 0.0, metrics)

    def get_train_dataloader(self) -> DataLoader:
        """Each process builds its own share of a batch, so Accelerate has nothing to shard."""
        pinned = self.args.dataloader_pin_memory and self.args.device.type == "cuda"
        return DataLoader(self.batches, collate_fn=itemgetter(0), pin_memory=pinned, generator=torch.Generator())

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: torch.device) -> tuple[list, None]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        overlaps = device.type == "cuda"
        self.predictor.batches = [
            {key: batch[key].to(device, non_blocking=overlaps) for key in batch} for batch in batches
        ]
        return list(self.predictor.batches), None

    def compute_loss(self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, **_: Any) -> Any:
        terms = model(**inputs, step=self.state.global_step)
        self.loss_log.add(terms)
        loss = sum(terms.values())
        return (loss, terms) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs.update(self.loss_log.pop_means())
        super().log(logs, start_time)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None:  # type: ignore[has-type]
            args = self.args
            kind, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(args, self.model)
            if kind is torch.optim.SGD:
                fused = args.device.type in ("cpu", "cuda")
                nesterov = args.nesterov and args.momentum > 0
                options = {"momentum": args.momentum, "nesterov": nesterov, "fused": fused} | options
            self.optimizer = kind(parameter_groups(self.model, args), **options)
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.lr_scheduler is None and self.args.lr_scheduler_type is None:  # type: ignore[has-type]
            factor = rate_factor(self.schedule.decay, self.args, self.task)
            self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer or self.optimizer, factor)
        return super().create_scheduler(num_training_steps, optimizer)

    def add_candidate(self, step: int) -> None:
        score = None
        if self.args.checkpoint_selection == "oracle":
            name = (self.args.metric_for_best_model or "mean_class_accuracy").removeprefix("eval_")
            scores = self.predict(self.main_eval_dataset).metrics
            if f"test_{name}" not in scores:
                raise FairDAError(f"metric_for_best_model is '{name}', which this run does not compute.")
            score = scores[f"test_{name}"] * (-1 if self.args.greater_is_better is False else 1)
        logits = self.predictor.logits("target")
        if self.args.should_save:
            self.candidates.add(step, self.model, logits, score)

    def images_of(self, dataset: Dataset) -> DomainImages:
        if id(dataset) not in self._images_of:
            self._images_of[id(dataset)] = dataset, DomainImages(dataset)
        return self._images_of[id(dataset)][1]

    def predict(self, test_dataset: Dataset, ignore_keys: Any = None, metric_key_prefix: str = "test") -> Any:
        """Logits in the dataset's order and, where it has labels, worst-N and the other scores."""
        started, images = time.time(), self.images_of(test_dataset)
        logits: np.ndarray = images.in_dataset_order(self.predictor.logits_of(images)).numpy()
        labels, scores = labels_of(test_dataset, self.classifier.labels), {}
        if labels is not None:
            scores = headline_scores(logits.argmax(1), labels, self.args.worst_n)
            scores |= self.compute_metrics(EvalPrediction(logits, labels)) if self.compute_metrics else {}
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in scores.items()}
        return PredictionOutput(logits, labels, metrics | speed_metrics(metric_key_prefix, started, len(logits)))

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if dataset is None:
            raise FairDAError("Evaluation needs an eval_dataset.")
        named = {f"_{name}": part for name, part in dataset.items()} if isinstance(dataset, dict) else {"": dataset}
        metrics: dict[str, float] = {}
        for suffix, part in named.items():
            metrics |= self.predict(part, metric_key_prefix=metric_key_prefix + suffix).metrics
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Export the model with its card, to `OUT/model` by default."""
        folder = Path(output_dir or Path(self.args.output_dir, "model"))
        if not _internal_call:
            Outcome(self).export(folder)
        elif self.args.should_save:
            checkpoints.start_checkpoint(self.model, folder, self.identity, self.args.world_size)

    def save_run(self) -> dict[str, Any]:
        """Write `model/`, `predictions.csv`, `report.html` and `results.json`, and return the results."""
        return Outcome(self).write(Path(self.args.output_dir))

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """The card is part of the export."""
        self.save_model()

    def init_hf_repo(self, token: str | None = None) -> None:
        """Check the credentials before training. Nothing is created until there is a model to upload."""
        from hf_fairda.hub import check_access

        self.push_in_progress = None
        if self.is_world_process_zero():
            check_access(self.args.hub_model_id, token or self.args.hub_token, default_name=self.args.folder_name)

    def push_to_hub(  # type: ignore[override]
        self, commit_message: str | None = None, token: str | None = None, revision: str | None = None, **_: Any
    ) -> str | None:
        """Export, then upload the weights, configs and card. Returns the repository's address."""
        self.save_model()
        return self.upload_export(commit_message, token, revision)

    def upload_export(
        self, commit_message: str | None = None, token: str | None = None, revision: str | None = None
    ) -> str | None:
        from hf_fairda.hub import push_model

        args = self.args
        if not self.is_world_process_zero():
            return None
        return push_model(
            Path(args.output_dir, "model"),
            args.hub_model_id,
            default_name=args.folder_name,
            token=token or args.hub_token,
            private=args.hub_private_repo is not False,
            revision=revision or args.hub_revision,
            commit_message=commit_message,
        )
