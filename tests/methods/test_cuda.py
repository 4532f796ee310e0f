"""Every method on a GPU, where there is one."""

from unittest import mock

import pytest
import torch
from tiny import same_state
from torch.nn.utils import parameters_to_vector

from hf_fairda import adapt
from hf_fairda.methods import METHODS
from hf_fairda.runtime.graphs import as_graph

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


@pytest.mark.parametrize("family", ["timm_cnn", "timm_vit", "dinov2", "siglip"])
def test_replayed_steps_are_the_eager_ones(trainer_for, monkeypatch, family):
    def trained():
        trainer = trainer_for("source_only", family, frozen=False, use_cpu=False, max_steps=3, learning_rate=1e-3)
        before = parameters_to_vector(trainer.classifier.backbone.parameters()).detach()
        trainer.train()
        backbone = trainer.classifier.backbone
        return parameters_to_vector(backbone.parameters()) - before, [*backbone.buffers()]

    with mock.patch("torch.cuda.make_graphed_callables", wraps=torch.cuda.make_graphed_callables) as record:
        change, buffers = trained()
        monkeypatch.setenv("FAIRDA_FAST_PATHS", "0")
        eager_change, eager_buffers = trained()
    assert record.call_count == 1
    assert (change - eager_change).norm() < 0.05 * eager_change.norm()
    torch.testing.assert_close(buffers, eager_buffers, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("factor", [lambda inputs: inputs.sum().item(), lambda _: torch.rand(()).item()])
def test_a_network_that_decides_in_python_is_not_replayed(factor):
    network = torch.nn.Linear(2, 2).cuda()
    network.register_forward_hook(lambda _, inputs, output: output * factor(inputs[0]))
    assert as_graph(network, torch.ones(1, 2).cuda()) is network
