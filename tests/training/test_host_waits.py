"""A step must never make the host wait for the device. These checks need no GPU."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformers import TrainerCallback

from hf_fairda.methods import METHODS

READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__", "__index__"}


@pytest.mark.parametrize("method", METHODS)
def test_a_step_runs_on_a_device_whose_values_cannot_be_read(trainer_for, method):
    """On the meta device, reading a value, a shape that depends on values, and a stray CPU tensor are all errors."""
    trainer = trainer_for(f"{method}+vill", frozen=method == "pda")
    trainer.adaptation.start()
    batch = {key: value.to("meta") for key, value in trainer.batches[0].items()}
    trainer.classifier.to("meta")
    if method == "pda":
        trainer.classifier.head.text.to("meta")
    model, trainer.adaptation.predictor.batches = trainer.model.to("meta").train(), [batch]
    for step in (1, 2):
        trainer.compute_loss(model, batch).backward()
        with torch.no_grad():
            trainer.method.after_step(step, trainer.adaptation.predictor)
    assert all(weight.grad.is_meta for weight in model.head.parameters() if weight.requires_grad)


class Reads(TorchFunctionMode, TrainerCallback):
    def __init__(self):
        super().__init__()
        self.step, self.steps = 0, set()

    def on_step_begin(self, args, state, control, **_):
        self.step = state.global_step + 1

    def __torch_function__(self, function, types, args=(), kwargs=None):
        # Each epoch's loader draws an integer seed, on the host.
        if function.__name__ in READS and args[0].dtype != torch.int64:
            self.steps.add(self.step)
        return function(*args, **(kwargs or {}))


def test_the_training_loop_reads_values_only_to_check_them_every_25_steps(trainer_for):
    reads = Reads()
    trainer = trainer_for("cdan", frozen=False, max_steps=30, logging_steps=1000, callbacks=[reads])
    with reads:
        trainer.train()
    assert reads.steps - {0} == {25, 30}
