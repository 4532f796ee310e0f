"""What `--freeze_backbone false` does with no other option."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import same_state

from hf_fairda import load_model
from hf_fairda.data.gentle import apply_looks, draw_looks, draw_warps
from hf_fairda.data.paint import apply_paints, draw_paints, lacks_colour
from hf_fairda.fairem import UNUSED, Labelling, Witness, surest_labels
from hf_fairda.training.committee import Committee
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


@pytest.mark.parametrize(("images", "steps", "interval"), [(320, 480, 20), (3200, 1200, 100), (32_000, 600, 100)])
def test_the_labels_are_renewed_once_a_pass_within_bounds(trainer_for, images, steps, interval):
    trainer = trainer_for("fairem", frozen=False)
    task = replace(trainer.task, source_labels=torch.zeros(images), target_size=images, steps=steps, batch_size=32)
    assert trainer.method.refresh_steps(task) == interval
    assert trainer.method.refresh_steps(replace(task, frozen=True)) == 0


def test_the_target_waits_for_the_source_and_then_joins_by_its_surest_rows(trainer_for):
    trainer, used = trainer_for("fairem", frozen=False, max_steps=24, method_args="mute_absent=true"), []
    fresh = trainer.model.head.classifier.weight.clone()

    def record(method, _):
        assert used or trainer.model.head.classifier.weight.equal(fresh)
        used.append(int((method.pseudo_labels != UNUSED).sum()))

    trainer.method.register_forward_pre_hook(record)
    trainer.train()
    assert not any(used[:7]) and 0 < used[9] < used[16] < used[-1] == trainer.task.target_size


def test_the_first_labels_stand_in_where_training_has_lost_the_targets_classes(trainer_for):
    trainer = trainer_for("fairem", frozen=False, max_steps=24)
    first = Labelling.given(torch.arange(trainer.task.target_size) % 3, 3)._replace(transfers=[0.5])
    lost = first._replace(posterior=first.posterior.roll(1, 1), coverage=0.0)
    trainer.adaptation.predictor.labelling, trainer.adaptation.predictor.fresh_labelling = lambda: first, lambda: lost
    trainer.train()
    assert trainer.method.pseudo_labels.equal(first.hard_labels())


@pytest.fixture
def transfers(monkeypatch):
    """Set the transfer that the backbone has before training, and that which it has from then on."""
    label, label_by = Committee.label, Committee.label_by

    def set_to(before, now):
        monkeypatch.setattr(Committee, "label", lambda *given: label(*given)._replace(transfers=[before]))
        monkeypatch.setattr(Committee, "label_by", lambda *given: label_by(*given)._replace(transfers=[now]))

    return set_to


@pytest.mark.parametrize(
    ("before", "now", "options", "is_undone"),
    [
        (0.4, 0.7, {}, True),
        (0.4, 0.85, {}, False),
        (0.85, 0.92, {}, True),
        (0.85, 0.97, {}, False),
        (0.4, 0.7, {"method_args": "undo_doubtful=false"}, False),
        (0.4, 0.7, {"checkpoint_selection": "ensv"}, False),
    ],
)
def test_fine_tuning_that_shows_too_little_gain_gives_the_frozen_runs_model(
    adapt_tiny, transfers, tmp_path, before, now, options, is_undone
):
    transfers(before, now)
    frozen = adapt_tiny(output_dir=tmp_path / "frozen")
    tuned = adapt_tiny(freeze_backbone=False, max_steps=4, **options)
    assert (
        same_state(tuned.model, frozen.model)
        == same_state(load_model(tmp_path / "out/model"), load_model(tmp_path / "frozen/model"))
        == is_undone
    )
    assert ("was undone" in str(tuned)) == (tuned.results["run"]["selected_step"] == 0) == is_undone
    assert (", frozen |" in (tmp_path / "out/model/README.md").read_text(encoding="utf-8")) == is_undone
    assert (tuned.results["estimates"]["accuracy"] == frozen.results["estimates"]["accuracy"]) == is_undone
    assert not any("--freeze_backbone false" in reason for reason in tuned.results["estimates"]["reasons"])


def test_undone_fine_tuning_comes_back_from_its_checkpoint(adapt_tiny, transfers, tmp_path):
    transfers(0.4, 0.7)
    options = {"freeze_backbone": False, "max_steps": 4}
    kept = adapt_tiny(output_dir=tmp_path / "kept", method_args="undo_doubtful=false", **options)
    undone = adapt_tiny(**options)
    assert same_state(adapt_tiny(resume_from_checkpoint=True, **options).model, undone.model)
    resumed = adapt_tiny(resume_from_checkpoint=True, method_args="undo_doubtful=false", **options)
    assert same_state(resumed.model, kept.model) and not same_state(undone.model, kept.model)
    assert resumed.results["run"]["method_args"]["undo_doubtful"] is False


def test_each_class_keeps_its_share_and_the_users_labels_stand():
    votes = torch.tensor([0] * 8 + [1] * 2)
    logits = torch.stack([torch.arange(10.0) / 10, torch.zeros(10)], 1)
    labelling = Labelling.given(votes, 2)
    assert surest_labels(labelling, logits, 0.25, False).tolist() == [UNUSED] * 6 + [0, 0, 1, UNUSED]

    logits[0, 1], labelling.unknown[7] = 10, True
    assert surest_labels(labelling, logits, 1, False).tolist() == [1, *[0] * 6, UNUSED, 1, 1]
    taught = Witness(torch.tensor([0]), None, None, torch.tensor([0]), None)
    assert surest_labels(labelling._replace(witness=taught), logits, 0.1, False)[0] == 0


def test_paint_leaves_half_of_the_images_alone_and_keeps_the_others_shapes():
    pixels = torch.zeros(400, 3, 16, 16, dtype=torch.uint8)
    pixels[..., ::2] = 255
    painted = apply_paints(pixels, draw_paints(np.random.default_rng(0), 400))
    assert 0.4 < (painted == pixels).flatten(1).all(1).float().mean() < 0.6
    contrast = (painted[..., ::2].float() - painted[..., 1::2]).abs().mean((1, 2, 3))
    assert contrast.min() > 30


def test_only_a_wholly_grey_source_is_painted_and_only_for_a_colourful_target(trainer_for, domains, tmp_path):
    grey, red = np.full((4, 4, 3), 90, np.uint8), np.full((4, 4, 3), (200, 40, 40), np.uint8)
    assert lacks_colour([grey] * 3, [red, red, grey])
    assert not lacks_colour([grey, grey, red], [red]) and not lacks_colour([grey], [grey, grey, red])

    for path in domains[0].glob("*/*.png"):
        (folder := tmp_path / "grey" / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).convert("L").save(folder / path.name)
    for augmentation, is_painted in (("gentle", True), ("none", False)):
        trainer = trainer_for("fairem", source=tmp_path / "grey", frozen=False, augmentation=augmentation)
        source = torch.cat([trainer.batches[index]["inputs"][0] for index in range(4)])
        assert (source[:, 0] != source[:, 1]).any() == is_painted
