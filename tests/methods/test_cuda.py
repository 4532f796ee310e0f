"""Every method on a GPU, where there is one."""

import pytest
import torch
from tiny import same_state

from hf_fairda import adapt
from hf_fairda.methods import METHODS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_trains_resumes_and_exports(trainer_for, tmp_path, method, frozen):
    settings = {"frozen": frozen or method == "pda", "use_cpu": False, "bf16": None, "save_strategy": "steps"}
    settings["max_steps"] = 6
    trainer_for(f"{method}+vill", output_dir=tmp_path / "first", save_steps=3, **settings).train()
    trainer = trainer_for(f"{method}+vill", **settings)
    assert trainer.train(tmp_path / "first/checkpoint-3").global_step == 6
    assert all(tensor.is_cuda for tensor in trainer.model.state_dict().values())
    assert trainer.save_run()["num_scored"] == 17


@pytest.mark.parametrize("method", ["fairem", "fairem+vill"])
def test_the_default_fits_without_steps_and_exports(trainer_for, method):
    trainer = trainer_for(method, "dinov2", use_cpu=False, bf16=None)
    assert trainer.train().global_step == 0
    assert trainer.save_run()["accuracy"] > 0.6


def test_full_determinism_fine_tunes_through_a_position_resize(backbone, domains):
    options = {"backbone": backbone("dinov2"), "image_size": 48, "freeze_backbone": False, "max_steps": 2}
    first, second = (adapt(*domains, full_determinism=True, **options).model for _ in range(2))
    assert same_state(first, second)
