"""What happens between steps: the method's hooks, the NaN guard, old checkpoints and signals."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from transformers import PrinterCallback, ProgressCallback, TrainerCallback, TrainerControl, TrainerState

from hf_fairda.runtime.processes import wait_for_all
from hf_fairda.training.checkpoints import is_whole, list_checkpoints, remove_checkpoint, step_of
from hf_fairda.training.loss_log import diverged

if TYPE_CHECKING:
    from hf_fairda.training.trainer import AdaptationTrainer

_STEPS_BETWEEN_NAN_CHECKS = 25


class BetweenSteps(TrainerCallback):
    """All state changes come before the step's checkpoint, so a resumed run repeats none and misses none."""

    def __init__(self, trainer: "AdaptationTrainer") -> None:
        self.trainer = trainer
        self.interrupted = False
        self.kept_checkpoints: int | None = None

    def on_epoch_begin(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        batches = self.trainer.batches
        batches.first = state.global_step // self.trainer.task.steps_per_epoch * len(batches)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        trainer, step = self.trainer, state.global_step
        method, predictor = trainer.method, trainer.adaptation.predictor
        if self.interrupted:
            control.should_save = control.should_training_stop = True
        predictor.model_changed()
        unfinished = step < trainer.task.steps
        interval = method.refresh_steps(trainer.task)
        refreshes = unfinished and interval > 0 and step % interval == 0
        reweights = unfinished and method.vill is not None and step % method.vill.interval == 0
        is_candidate = args.checkpoint_selection != "last" and step in trainer.candidates.steps
        uses_weights = control.should_save or refreshes or reweights or is_candidate or not unfinished
        if uses_weights or control.should_log or step % _STEPS_BETWEEN_NAN_CHECKS == 0:
            trainer.loss_log.check(step)
        if uses_weights and not torch.nn.utils.get_total_norm(trainer.model.parameters()).isfinite():
            raise diverged("A weight", step)
        with torch.no_grad():
            method.after_step(step, predictor)
            predictor.batches.clear()
            if refreshes:
                method.refresh(step, predictor)
                trainer.batches.balance_target(method.target_groups())
            if reweights and method.vill:
                method.vill.refresh(predictor.logits("target"))
        if is_candidate:
            trainer.add_candidate(step)

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        wait_for_all()  # Until then, the new checkpoint is not whole.
        if args.should_save and self.kept_checkpoints and self.kept_checkpoints > 0:
            so_far = [path for path in list_checkpoints(Path(args.output_dir)) if step_of(path) <= state.global_step]
            kept = [path for path in so_far if is_whole(path)][: self.kept_checkpoints]
            for path in so_far:
                if path not in kept and step_of(path) != state.best_global_step:
                    remove_checkpoint(path)

    def on_train_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if not self.interrupted:
            self.trainer.finish()

    @contextmanager
    def stopping_on_signals(self, enabled: bool) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM finishes the step and writes a checkpoint; a second acts as usual."""
        self.interrupted = False
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        handlers = {number: signal.getsignal(number) for number in numbers if enabled}

        def restore() -> None:
            for number, handler in handlers.items():
                signal.signal(number, handler)

        def interrupt(*_: Any) -> None:
            self.interrupted = True
            restore()

        for number in handlers:
            signal.signal(number, interrupt)
        try:
            yield
        finally:
            restore()
        if self.interrupted:
            raise KeyboardInterrupt


def is_display(callback: TrainerCallback) -> bool:
    return isinstance(callback, PrinterCallback | ProgressCallback) or "Notebook" in type(callback).__name__


def trackers(handler: Any) -> list[TrainerCallback]:
    """The callbacks that listen to the logs and do not print them."""
    listening = [callback for callback in handler.callbacks if type(callback).on_log is not TrainerCallback.on_log]
    return [callback for callback in listening if not is_display(callback)]


class _BarOnly(ProgressCallback):
    def on_log(self, *_: Any, **__: Any) -> None:
        """The losses are in the report."""


def hide_logs(trainer: "AdaptationTrainer") -> None:
    trainer.remove_callback(PrinterCallback)
    if trainer.pop_callback(ProgressCallback):
        trainer.add_callback(_BarOnly)
