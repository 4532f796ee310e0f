"""What `--freeze_backbone false` does with no other option."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from hf_fairda import FairDAError, load_model
from hf_fairda.data.gentle import apply_looks, draw_looks, draw_warps
from hf_fairda.features.encoder import test_view as view_of
from hf_fairda.training.optimization import usual_backbone_scale


def test_the_default_augmentation_never_mirrors_and_keeps_most_of_the_image():
    warps = draw_warps(np.random.default_rng(0), 2000)
    areas = np.linalg.det(warps[:, :, :2])
    assert areas.min() > 0.45 and areas.max() < 2.2 and (warps[:, 0, 0] > 0).all() and (warps[:, 1, 1] > 0).all()


def test_it_keeps_a_colour_and_zeros_change_nothing():
    pixels = torch.tensor([200.0, 60, 60]).view(1, 3, 1, 1).expand(500, 3, 64, 64)
    means = apply_looks(pixels, torch.from_numpy(draw_looks(np.random.default_rng(0), 500))).mean((2, 3))
    assert (means.argmax(1) == 0).all() and means.std(0).min() > 5
    noise = 255 * torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(apply_looks(noise, torch.zeros(2, 9)), noise, atol=1e-3, rtol=0)


def test_the_plain_view_is_what_the_export_will_see(trainer_for):
    with pytest.raises(FairDAError, match="for fine-tuning"):
        trainer_for("fairem", method_args="consistency=true")
    trainer = trainer_for("fairem", frozen=False, method_args="consistency=true")
    batch, seen = trainer.batches[0], []
    backbone, target = trainer.model.backbone, trainer.adaptation.data.target
    backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    trainer.model(**batch)
    views = torch.stack([view_of(target, row, backbone.preprocessing) for row in batch["target_rows"].tolist()])
    torch.testing.assert_close(seen[0][-len(views) :], backbone.preprocessing.normalize(views), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("settings", "optim", "rate"),
    [
        ({}, "adamw_torch_fused", 1e-3),
        ({"learning_rate": 0.02}, "sgd", 0.02),
        ({"optim": "sgd"}, "sgd", 0.01),
        ({"optim": "adamw_torch", "learning_rate": 3e-4}, "adamw_torch", 3e-4),
    ],
)
def test_a_rate_without_an_optimiser_is_still_sgds(trainer_for, settings, optim, rate):
    trainer = trainer_for("fairem", frozen=False, **settings)
    assert (trainer.args.optim, trainer.args.learning_rate) == (optim, rate)
    assert ("chose SGD" in str(trainer.adaptation.findings)) == (settings.keys() == {"learning_rate"})


def test_adams_rate_follows_the_size_of_the_weights(trainer_for, backbone):
    args, network = trainer_for("fairem", frozen=False).args, load_model(backbone(), ["a", "b"]).backbone
    assert usual_backbone_scale(network, args) == args.backbone_lr_scale
    for weight in network.parameters():
        weight.mul_(10)
    assert usual_backbone_scale(network, args) == pytest.approx(10 * args.backbone_lr_scale)


def test_a_checkpoint_without_the_running_mean_resumes(trainer_for, tmp_path):
    trainer_for("fairem", frozen=False, output_dir=tmp_path / "first", save_strategy="steps", save_steps=3).train()
    weights = load_file(path := tmp_path / "first/checkpoint-3/model.safetensors")
    del weights["method.mean_prediction"]
    save_file(weights, path)
    assert trainer_for("fairem", frozen=False).train(path.parent).global_step == 6
