"""Every method on a GPU, where there is one."""

import pytest
import torch

from hf_fairda.methods import METHODS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_trains_resumes_and_exports(trainer_for, tmp_path, method, frozen):
    settings = {"frozen": frozen or method == "pda", "use_cpu": False, "bf16": None, "save_strategy": "steps"}
    trainer_for(f"{method}+vill", output_dir=tmp_path / "first", save_steps=3, **settings).train()
    trainer = trainer_for(f"{method}+vill", **settings)
    assert trainer.train(tmp_path / "first/checkpoint-3").global_step == 6
    assert all(tensor.is_cuda for tensor in trainer.model.state_dict().values())
    assert trainer.save_run()["num_scored"] == 17
