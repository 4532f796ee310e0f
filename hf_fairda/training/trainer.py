"""The gradient steps of an `Adaptation`, and its evaluation, as a `transformers.Trainer`."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import EarlyStoppingCallback, EvalPrediction, Trainer, TrainerState
from transformers.trainer_pt_utils import nested_numpify
from transformers.trainer_utils import PredictionOutput, TrainOutput, speed_metrics

from hf_fairda.config.arguments import FairDAArguments
from hf_fairda.config.inherited import refuse_unused_options
from hf_fairda.data.load import Spec, as_dataset
from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.evidence import Predicted
from hf_fairda.evaluation.results import Scores, as_metrics, headline_of
from hf_fairda.evaluation.scores import class_scores
from hf_fairda.evaluation.summary import summarise
from hf_fairda.evaluation.verdict import estimates_of
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.models.heads import MLPHead
from hf_fairda.runtime.determinism import restoring_flags
from hf_fairda.runtime.files import read_record
from hf_fairda.runtime.memory import keeping_freed_memory
from hf_fairda.runtime.processes import from_all, wait_for_all
from hf_fairda.runtime.threads import one_thread
from hf_fairda.training import checkpoints
from hf_fairda.training.adaptation import Adaptation
from hf_fairda.training.batches import PairedBatches
from hf_fairda.training.callbacks import BetweenSteps, is_display, trackers
from hf_fairda.training.findings import gather_evidence
from hf_fairda.training.loss_log import LossLog
from hf_fairda.training.module import AdaptationModel
from hf_fairda.training.optimization import build_optimizer, rate_factor
from hf_fairda.training.selection import Candidates
from hf_fairda.training.setup import build_batches


class AdaptationTrainer(Trainer):
    """It names no method and owns no folder: `FairDATrainer` tells it where its checkpoints go."""

    # The losses are batch means, which Trainer must still divide by the accumulation steps.
    loss_is_scaled_for_ga = False
    args: FairDAArguments
    model: AdaptationModel
    control: Any
    state: Any

    def __init__(self, adaptation: Adaptation, eval_dataset: Any = None, **trainer_options: Any) -> None:
        refuse_unused_options(trainer_options)
        self.adaptation, self.method, self.task = adaptation, adaptation.method, adaptation.task
        args = adaptation.args
        self.candidates = Candidates(Path(args.output_dir), args.max_steps)
        self.loss_log, self.between_steps = LossLog(), BetweenSteps(self)
        # Only the backbone is compiled: the losses take the step as a number, and would recompile for each.
        args.torch_compile, compiles = False, args.torch_compile
        backend, mode, args.torch_compile_backend = args.torch_compile_backend, args.torch_compile_mode, None
        self.compile_options = {"backend": backend, "mode": mode} if compiles else None
        with restoring_flags():
            super().__init__(adaptation.module, args, eval_dataset=self._datasets(eval_dataset), **trainer_options)
        # After Trainer's own, which says when to log and save, and before the trackers, which close at the end.
        self.callback_handler.callbacks.insert(1, self.between_steps)
        self.model_accepts_loss_kwargs = False
        adaptation.check_evaluation(self.main_eval_dataset)
        stops_early = any(isinstance(item, EarlyStoppingCallback) for item in self.callback_handler.callbacks)
        if stops_early and args.checkpoint_selection != "oracle":
            raise FairDAError("Early stopping uses target labels: add checkpoint_selection='oracle'.")

    def _datasets(self, specs: Any) -> Any:
        if isinstance(specs, Mapping):
            return {name: as_dataset(spec, self.adaptation.class_names) for name, spec in specs.items()}
        return None if specs is None else as_dataset(specs, self.adaptation.class_names)

    @property
    def classifier(self) -> ImageClassifier:
        """Give the model as it stands: the one passed in until `train`, and then the adapted one."""
        return self.adaptation.classifier

    @property
    def main_eval_dataset(self) -> Dataset | None:
        """Give the evaluation data that the results describe: of several, the first."""
        evaluation = self.eval_dataset
        return next(iter(evaluation.values())) if isinstance(evaluation, dict) else evaluation

    @cached_property
    def batches(self) -> PairedBatches:
        return build_batches(self.model, self.adaptation.data_for_steps(), self.adaptation.store, self.args)

    def train_in(self, folder: Path, checkpoint: Path | None) -> TrainOutput:
        """Train, from `checkpoint` if there is one, and write new checkpoints to `folder`."""
        started, steps = time.time(), self.task.steps
        taken = read_record(checkpoint / checkpoints.STATE)["global_step"] if checkpoint else 0
        if taken > steps:
            raise FairDAError(f"{checkpoint} is at step {taken}, past this run's {steps}. Raise --max_steps.")
        with self.args.applied(), self._checkpoints_in(folder):
            self.adaptation.start(checkpoint)
            if taken < steps:
                return self._take_steps(checkpoint)
            if checkpoint:  # Trainer would take one step more.
                self.state = TrainerState.load_from_json(str(checkpoint / checkpoints.STATE))
            return self._announce_the_fit(started)

    @contextmanager
    def _checkpoints_in(self, folder: Path) -> Iterator[None]:
        """Trainer's own rotation would delete any folder that is named like a checkpoint, so `BetweenSteps` does it."""
        args, usual = self.args, (self.args.output_dir, self.args.save_total_limit)
        self.candidates, self.between_steps.kept_checkpoints = Candidates(folder, self.task.steps), usual[1]
        args.output_dir, args.save_total_limit = str(folder), None
        try:
            yield
        finally:
            args.output_dir, args.save_total_limit = usual

    def _take_steps(self, checkpoint: Path | None) -> TrainOutput:
        self.batches.balance_target(self.method.target_groups())
        if self.compile_options:
            self.classifier.backbone.network.compile(**self.compile_options)
        torch.backends.cudnn.benchmark = not self.args.full_determinism
        # Processes could hear a signal at different steps; theirs is the last periodic checkpoint.
        stopping = self.between_steps.stopping_on_signals(enabled=self.args.world_size == 1)
        # A small head's steps are too short to share: threads gain little, and stall when a core is busy.
        is_small = self.model.trains_on_features and isinstance(self.classifier.head, MLPHead)
        with stopping, one_thread() if is_small else nullcontext(), keeping_freed_memory():
            return super().train(checkpoint and str(checkpoint))

    def _announce_the_fit(self, started: float) -> TrainOutput:
        """Callbacks hear of a run without steps too, but there is no progress to show."""
        handler, metrics = self.callback_handler, speed_metrics("train", started)
        handler.callbacks = [callback for callback in handler.callbacks if not is_display(callback)]
        self.control = handler.on_train_begin(self.args, self.state, self.control)
        self.log(metrics)
        self.control = handler.on_train_end(self.args, self.state, self.control)
        return TrainOutput(self.state.global_step, 0.0, metrics)

    def finish(self) -> None:
        """Choose the model to deliver, and tell the trackers all about it."""
        adaptation, step = self.adaptation, self.state.global_step
        adaptation.steps_taken = adaptation.selected_step = step
        adaptation.log_history = self.state.log_history
        if step and self.args.checkpoint_selection != "last":
            wait_for_all()
            adaptation.selected_step = self.candidates.choose(self.args.checkpoint_selection, step)
            if adaptation.selected_step != step:
                self.candidates.restore(adaptation.selected_step, self.model)
                adaptation.predictor.model_changed()
        self.model.eval()
        adaptation.finish()
        if any(from_all(bool(trackers(self.callback_handler)))):
            results = summarise(gather_evidence(adaptation, self.main_eval_dataset))
            self._track(as_metrics(results, "eval") | as_metrics(results.get("baseline", {}), "eval_baseline"))

    def _track(self, metrics: dict[str, float]) -> None:
        """Hundreds of numbers are for trackers, not for the terminal or the checkpoints' history."""
        for tracker in trackers(self.callback_handler) if metrics else ():
            tracker.on_log(self.args, self.state, self.control, logs=dict(metrics), model=self.model)

    def get_train_dataloader(self) -> DataLoader:
        """Each process builds its own share of a batch, so Accelerate has nothing to shard."""
        pinned = self.args.dataloader_pin_memory and self.args.device.type == "cuda"
        return DataLoader(self.batches, collate_fn=itemgetter(0), pin_memory=pinned, generator=torch.Generator())

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: torch.device) -> tuple[list, None]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        overlaps, predictor = device.type == "cuda", self.adaptation.predictor
        predictor.batches = [{key: batch[key].to(device, non_blocking=overlaps) for key in batch} for batch in batches]
        return list(predictor.batches), None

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
            try:
                kind, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(
                    self.args, self.model
                )
            except (ImportError, ValueError) as error:
                raise FairDAError(f"Cannot use this --optim: {error}") from error
            self.optimizer = build_optimizer(kind, options, self.model, self.args)
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.lr_scheduler is None and self.args.lr_scheduler_type is None:  # type: ignore[has-type]
            factor = rate_factor(self.adaptation.schedule.decay, self.args, self.task)
            self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer or self.optimizer, factor)
        return super().create_scheduler(num_training_steps, optimizer)

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Write the model's part of a checkpoint."""
        if self.args.should_save and output_dir:
            checkpoints.start_checkpoint(self.model, Path(output_dir), self.adaptation.identity, self.args.world_size)
        wait_for_all()  # The other processes' files must not be there before the manifest.

    def init_hf_repo(self, token: str | None = None) -> None:
        """Create nothing until there is a model to upload."""
        self.push_in_progress = None

    def add_candidate(self, step: int) -> None:
        score = None
        if self.args.checkpoint_selection == "oracle":
            name = (self.args.metric_for_best_model or "mean_class_accuracy").removeprefix("eval_")
            scores = self.predict(self.main_eval_dataset).metrics
            if f"test_{name}" not in scores:
                raise FairDAError(f"metric_for_best_model is '{name}', which this run does not compute.")
            score = scores[f"test_{name}"] * (-1 if self.args.greater_is_better is False else 1)
        logits = self.adaptation.predictor.logits("target")
        if self.args.should_save:
            self.candidates.add(step, self.model, logits, score)

    def predict(self, test_dataset: Spec, ignore_keys: Any = None, metric_key_prefix: str = "test") -> Any:
        """Classify a domain's images.

        Args:
            test_dataset: A Dataset, or anything else that `load_domain` takes. Labels are matched by name.
            ignore_keys: Has no effect, since the model's only output is its logits.
            metric_key_prefix: Starts each metric's name.

        Returns:
            A `PredictionOutput`: the logits in the dataset's order and, where it has labels, their ids and the scores.

        Example:
            >>> trainer.predict("photos/").predictions.argmax(1)
        """
        with self.args.applied():
            return self._predict(test_dataset, metric_key_prefix)[0]

    def _predict(self, spec: Spec, prefix: str) -> tuple[PredictionOutput, Predicted, Scores]:
        started, names = time.time(), self.adaptation.class_names
        predicted = self.adaptation.predicted(as_dataset(spec, names))
        logits, labels = predicted.images.restore(predicted.logits), None
        scores, metrics = Scores(), dict[str, float]()
        if predicted.labels is not None:
            labels = predicted.images.restore(predicted.labels)
            scores = class_scores(logits.argmax(1).numpy(), labels, names, self.args.worst_n)
            metrics = headline_of(scores)
            if self.compute_metrics:
                prepare = self.preprocess_logits_for_metrics or (lambda logits, labels: logits)
                prepared = nested_numpify(prepare(logits, torch.from_numpy(labels)))
                metrics |= self.compute_metrics(EvalPrediction(prepared, labels))
        metrics = {f"{prefix}_{name}": value for name, value in metrics.items()}
        output = PredictionOutput(logits.numpy(), labels, metrics | speed_metrics(prefix, started, len(logits)))
        return output, predicted, scores

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Score the model where there are labels, and otherwise estimate its accuracy and each class's risk.

        Args:
            eval_dataset: A domain, a dict of them, or a key of the trainer's dict. By default, the trainer's own.
            ignore_keys: Has no effect, since the model's only output is its logits.
            metric_key_prefix: Starts each metric's name.

        Returns:
            `eval_accuracy`, `eval_mean_class_accuracy` and each `eval_worst_<n>`. Without labels,
            `eval_estimated_accuracy`, `eval_estimated_risk/<class>` and the other estimates.

        Example:
            >>> trainer.evaluate()["eval_worst_5"]
        """
        own, specs = self.eval_dataset, self.eval_dataset if eval_dataset is None else eval_dataset
        if specs is None:
            raise FairDAError("Evaluation needs an eval_dataset.")
        specs = own.get(specs, specs) if isinstance(specs, str) and isinstance(own, dict) else specs
        parts = {f"_{name}": part for name, part in specs.items()} if isinstance(specs, Mapping) else {"": specs}
        metrics, details, estimated = (dict[str, float]() for _ in range(3))
        with self.args.applied():
            for suffix, part in parts.items():
                output, predicted, scores = self._predict(part, prefix := metric_key_prefix + suffix)
                metrics |= output.metrics
                details |= as_metrics(scores, prefix)
                estimated |= {} if scores else as_metrics(self._estimates(predicted), prefix)
        self.log(metrics)
        self._track({name: value for name, value in (details | estimated).items() if name not in metrics})
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics | estimated)
        return metrics | estimated

    def _estimates(self, predicted: Predicted) -> Scores:
        judge = self.adaptation.judge(predicted.images)
        return {"estimates": estimates_of(predicted.logits, judge, self.adaptation.class_names)}

    def hyperparameter_search(self, *_: Any, **__: Any) -> Any:
        """Refuse: a search would choose with target labels."""
        raise FairDAError(
            "hyperparameter_search would choose with target labels. Compare runs with `hf-fairda benchmark`."
        )
