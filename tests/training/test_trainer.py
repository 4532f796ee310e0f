"""`FairDATrainer` behaves as `Trainer`'s users expect."""

import json
import os
import pickle
import signal

import numpy as np
import pytest
import torch
from datasets import ClassLabel
from safetensors.torch import load_file
from tiny import CLASSES, same_state, write_domain
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback

from hf_fairda import (
    FairDAArguments,
    FairDAError,
    FairDATrainer,
    Method,
    add_pseudo_labels,
    drop_unreadable,
    load_domain,
)
from hf_fairda.training.checkpoints import list_checkpoints

SAVING = {"save_strategy": "steps", "save_steps": 2}


class AtStep(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action()


def test_no_private_trainer_method_is_overridden():
    assert issubclass(FairDATrainer, Trainer)
    overridden = [name for kind in FairDATrainer.__mro__[:2] for name in vars(kind) if hasattr(Trainer, name)]
    assert [name for name in overridden if name.startswith("_") and not name.startswith("__")] == []


def test_the_papers_optimiser_and_schedule(trainer_for):
    trainer = trainer_for(frozen=False, max_steps=4, logging_steps=1)
    trainer.train()
    head, backbone = trainer.optimizer.param_groups
    assert (head["initial_lr"], backbone["initial_lr"]) == pytest.approx((0.01, 0.001))
    assert (head["momentum"], head["nesterov"], head["weight_decay"]) == (0.9, True, 1e-3)
    assert {id(p) for p in head["params"] + backbone["params"]} == {id(p) for p in trainer.model.parameters()}
    rates = [entry["learning_rate"] for entry in trainer.state.log_history[:4]]
    assert rates == pytest.approx([0.01 * (1 + 10 * step / 4) ** -0.75 for step in range(4)])


def test_other_optimisers_schedules_and_epochs(trainer_for):
    settings = {"optim": "adamw_torch", "lr_scheduler_type": "linear", "eval_strategy": "epoch"}
    trainer = trainer_for(max_steps=-1, num_train_epochs=2, **settings)
    trainer.train()
    assert isinstance(trainer.optimizer.optimizer, torch.optim.AdamW)
    assert trainer.lr_scheduler.get_last_lr() == [0]
    assert [entry["step"] for entry in trainer.state.log_history if "eval_worst_1" in entry] == [5, 10]


def test_accumulation_equals_the_larger_batch_for_a_per_sample_loss(trainer_for):
    large = trainer_for("source_only", per_device_train_batch_size=8)
    accumulated = trainer_for("source_only", per_device_train_batch_size=2, gradient_accumulation_steps=4)
    large.train(), accumulated.train()
    torch.testing.assert_close(accumulated.model.state_dict(), large.model.state_dict())


def test_a_frozen_backbone_stays_as_it_is_and_a_fine_tuned_one_learns(trainer_for):
    original = trainer_for().classifier.backbone
    for frozen in (True, False):
        trainer = trainer_for(frozen=frozen)
        trainer.train()
        assert same_state(trainer.classifier.backbone, original) == frozen


def test_one_forward_covers_both_domains_and_source_only_never_sees_the_target(trainer_for):
    for method, rows in (("cdan", 8), ("source_only", 4)):
        trainer, seen = trainer_for(method, frozen=False, max_steps=2), []
        trainer.classifier.backbone.register_forward_pre_hook(
            lambda layer, inputs, seen=seen: seen.extend([len(inputs[0])] * layer.training)
        )
        trainer.train()
        assert seen == [rows, rows]


@pytest.mark.parametrize("family", ["timm_vit", "dinov2"])
@pytest.mark.parametrize("option", [{"gradient_checkpointing": True}, {"torch_compile_backend": "eager"}])
def test_checkpointing_activations_and_compiling_change_no_weight(trainer_for, family, option):
    plain, other = (trainer_for(family=family, frozen=False, max_steps=2, **settings) for settings in ({}, option))
    for trainer in (plain, other):
        trainer.train()
    torch.testing.assert_close(other.model.state_dict(), plain.model.state_dict())


def test_labels_are_matched_by_name(trainer_for, domains):
    trainer, target = trainer_for("fairem", "dinov2", max_steps=-1), load_domain(domains[1])
    trainer.train()
    backwards = ClassLabel(names=[name.upper() for name in reversed(CLASSES)])
    renumbered = target.remove_columns("label").add_column("label", [2 - y for y in target["label"]], feature=backwards)
    assert trainer.evaluate(renumbered)["eval_worst_1"] == trainer.evaluate()["eval_worst_1"] > 0.5
    assert "eval_street_accuracy" in trainer.evaluate({"street": target})


def test_vill_adds_its_log_weights_to_a_fitted_bias(trainer_for):
    plain, fair = (trainer_for(method, max_steps=-1) for method in ("fairem", "fairem+vill"))
    plain.train(), fair.train()
    before, after = (trainer.classifier.head.classifier for trainer in (plain, fair))
    shift = after.bias * before.weight.norm() / after.weight.norm() - before.bias
    shift *= fair.method.vill.weights.log().norm() / shift.norm()  # Calibration scales each head as a whole.
    torch.testing.assert_close(shift, fair.method.vill.weights.log())
    assert fair.method.vill.weights[0] > fair.method.vill.weights[2]


@pytest.mark.parametrize("frozen", [True, False])
def test_a_teacher_trains_another_backbone(trainer_for, backbone, domains, frozen):
    source, target = map(load_domain, domains)
    teachers = [str(backbone("dinov2")), str(backbone("timm_clip"))]
    taught = add_pseudo_labels(source, target.remove_columns("label"), teachers)
    assert np.mean(np.array(taught["pseudo_label"][:]) == target["label"][:]) > 0.8
    wrong = [(label + 1) % 3 for label in target["label"]]
    misled = target.add_column("pseudo_label", wrong, feature=target.features["label"])
    scores = []
    for data in (taught, misled):
        trainer = trainer_for("fairem", "timm_vit", target=data, frozen=frozen, max_steps=-1 if frozen else 10)
        trainer.train()
        scores.append(trainer.evaluate(target)["eval_accuracy"])
    assert scores[0] > scores[1] + 0.3


@pytest.mark.parametrize("rule", ["ensv", "oracle"])
def test_selection_delivers_the_chosen_model_and_survives_resuming(trainer_for, tmp_path, rule):
    settings = {"checkpoint_selection": rule, "max_steps": 10, "output_dir": tmp_path, "learning_rate": 0.3, **SAVING}
    trainer = trainer_for(**settings)
    trainer.train()
    evidence = {step: trainer.candidates.evidence(step) for step in range(1, 11)}
    consensus = sum(item["predictions"].float() for item in evidence.values()).argmax(1)
    merit = {
        step: item["oracle_score"] if rule == "oracle" else (item["predictions"].argmax(1) == consensus).sum()
        for step, item in evidence.items()
    }
    assert merit[trainer.adaptation.selected_step] == max(merit.values())
    chosen = load_file(tmp_path / f"candidates/step-{trainer.adaptation.selected_step}-weights.safetensors")
    for name, tensor in trainer.model.head.bottleneck.state_dict().items():
        assert torch.equal(tensor, chosen[f"head.bottleneck.{name}"])
    delivered = trainer.adaptation.predictor.logits("target").argmax(1)
    assert torch.equal(delivered, evidence[trainer.adaptation.selected_step]["predictions"].argmax(1))
    resumed = trainer_for(**settings)
    resumed.train(tmp_path / "checkpoint-8")
    assert same_state(resumed.model, trainer.model)
    assert resumed.save_run()["run"]["checkpoint_selection"] == rule
    assert ("oracle" in (tmp_path / "model/README.md").read_text().lower()) == (rule == "oracle")


@pytest.mark.parametrize(
    "settings",
    [
        {"load_best_model_at_end": True},
        {"metric_for_best_model": "accuracy"},
        {"lr_scheduler_type": "reduce_lr_on_plateau"},
        {"callbacks": [EarlyStoppingCallback()]},
    ],
)
def test_target_labels_cannot_steer_a_run_unnoticed(trainer_for, settings):
    with pytest.raises(FairDAError, match="target labels"):
        trainer_for(**settings)


def test_the_token_is_in_no_pickle_or_text_of_the_arguments(tmp_path):
    args = FairDAArguments(tmp_path, hub_token="hf_made_up")
    assert args.hub_token == "hf_made_up"
    assert b"hf_made_up" not in pickle.dumps(args) + f"{args} {args!r} {args.to_json_string()}".encode()


class BreaksAtFive(Method):
    def adaptation_losses(self, batch):
        return {"fragile": batch.target.logits.mean() * (float("nan") if batch.step == 4 else 0)}


def test_a_nan_names_its_term_and_keeps_the_last_good_checkpoint(trainer_for, tmp_path):
    trainer = trainer_for(BreaksAtFive(), output_dir=tmp_path, max_steps=20, save_strategy="steps", save_steps=4)
    with pytest.raises(FairDAError, match="term 'fragile' became NaN"):
        trainer.train()
    assert [path.name for path in list_checkpoints(tmp_path)] == ["checkpoint-4"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_checkpoint_that_resumes_exactly(trainer_for, tmp_path, number):
    whole, folder = trainer_for("centroida+vill", "dinov2", frozen=False), tmp_path / "stopped"
    whole.train()
    stop = AtStep(2, lambda: os.kill(os.getpid(), number))
    with pytest.raises(KeyboardInterrupt):
        trainer_for("centroida+vill", "dinov2", frozen=False, output_dir=folder, callbacks=[stop]).train()
    assert [path.name for path in list_checkpoints(folder)] == ["checkpoint-3"]
    resumed = trainer_for("centroida+vill", "dinov2", frozen=False, output_dir=folder)
    resumed.train(True)
    assert same_state(resumed.model, whole.model)


@pytest.mark.parametrize("name", ["trainer_state.json", "optimizer.pt", "rng_state.pth"])
def test_resuming_passes_over_a_half_written_checkpoint(trainer_for, tmp_path, name):
    whole = trainer_for(output_dir=tmp_path, **SAVING)
    whole.train()
    damaged = tmp_path / "checkpoint-6" / name
    damaged.write_bytes(damaged.read_bytes()[:100])
    steps = []
    callbacks = [AtStep(step, lambda step=step: steps.append(step)) for step in range(6)]
    resumed = trainer_for(output_dir=tmp_path, callbacks=callbacks, **SAVING)
    resumed.train(True)
    assert steps == [4, 5] and same_state(resumed.model, whole.model)


def test_resuming_another_run_is_refused(trainer_for, tmp_path):
    folder = tmp_path / "run"
    trainer_for(output_dir=folder, **SAVING).train()
    other = write_domain(tmp_path / "other", (4, 5, 8), seed=7)
    changes = {
        "method": {"method": "dann"},
        "method_args": {"method_args": "entropy=true"},
        "target images": {"target": other},
        "source images": {"source": other},
        "backbone": {"family": "timm_vit"},
        "seed": {"seed": 1},
    }
    for named, change in changes.items():
        with pytest.raises(FairDAError, match=f"Cannot resume .* {named}"):
            trainer_for(output_dir=folder, **change).train(True)
    with pytest.raises(FairDAError, match="earlier run's checkpoints"):
        trainer_for(output_dir=folder).train()
    assert len(list_checkpoints(folder)) == 2


def test_a_checkpoint_cannot_run_code(trainer_for, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    trainer_for(output_dir=tmp_path, **SAVING).train()
    assert not list(tmp_path.rglob("*.bin"))
    torch.save(Touch(), tmp_path / "checkpoint-6/optimizer.pt")
    with pytest.raises(pickle.UnpicklingError):
        trainer_for(output_dir=tmp_path, max_steps=8).train(True)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("method", ["fairem", "centroida+vill", "atdoc", "sentry", "titok", "pda"])
@pytest.mark.parametrize(("source", "target"), [((1, 1), (1,)), ((5, 1, 1), (0, 2, 1))])
def test_very_small_runs(trainer_for, tmp_path, method, source, target):
    source, target = write_domain(tmp_path / "s", source), write_domain(tmp_path / "t", target, seed=1)
    for batch_size in (1, 32):
        target_rows = load_domain(target, labels=CLASSES[: len(list(source.iterdir()))])
        settings = {"per_device_train_batch_size": batch_size, "max_steps": -1 if method == "fairem" else 4}
        trainer = trainer_for(method, source=source, target=target_rows, **settings)
        trainer.train()
        results = trainer.save_run()
        json.dumps(results, allow_nan=False)
        assert "worst_1" in results and "worst_5" not in results


def test_an_unreadable_image_is_named_before_training(trainer_for, tmp_path):
    target = write_domain(tmp_path / "target", (2, 2, 2))
    (target / "red/0.png").write_bytes((target / "red/0.png").read_bytes()[:200])
    with pytest.raises(FairDAError, match=r"red.0\.png"):
        trainer_for(target=target, frozen=False)
    assert len(trainer_for(target=drop_unreadable(load_domain(target))[0]).adaptation.data.target) == 5


def test_frozen_batch_norm_keeps_its_statistics_while_the_weights_learn(trainer_for):
    trainer = trainer_for("fairem", frozen=False, freeze_batch_norm=True, method_args="undo_doubtful=false")
    before = trainer_for().classifier.backbone.network
    trainer.train()
    after = trainer.classifier.backbone.network
    assert torch.equal(after.bn1.running_mean, before.bn1.running_mean)
    assert not torch.equal(after.conv1.weight, before.conv1.weight)


@pytest.mark.parametrize("method", ["source_only", "dan", "atdoc", "titok"])
def test_a_head_without_batch_norm_learns_alike_from_small_features(trainer_for, method):
    predictions = []
    for factor in (1, 2**-6):
        trainer = trainer_for(method, "timm_vit")
        for parameter in trainer.classifier.backbone.network.norm.parameters():
            parameter.data *= factor
        trainer.train()
        predictions.append(trainer.predict(trainer.eval_dataset).predictions)
    np.testing.assert_allclose(*predictions, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["run.yaml", "predictions.csv", "model/config.json"])
def test_the_users_own_files_are_not_replaced(trainer_for, tmp_path, name):
    (tmp_path / "model").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(FairDAError, match="overwrite_output_dir"):
        trainer_for(output_dir=tmp_path).train()


def test_a_method_that_needs_steps_is_never_delivered_untrained(trainer_for):
    with pytest.raises(FairDAError, match="max_steps is 0"):
        trainer_for("cdan", max_steps=0)


def test_a_fine_tuned_backbones_features_are_not_rescaled(trainer_for):
    trainer = trainer_for("source_only", frozen=False, max_steps=1)
    trainer.train()
    assert trainer.classifier.head.input_scale == 1


def test_only_a_frozen_dann_has_dropout_and_its_checkpoints_keep_their_keys(trainer_for):
    runs = [("dann", True), ("dann", False), ("cdan", True), ("bsp", True)]
    heads = [trainer_for(method, frozen=frozen).model.head for method, frozen in runs]
    assert [head.settings["dropout"] for head in heads] == [0.5, 0, 0, 0]
    assert heads[0].state_dict().keys() == heads[1].state_dict().keys()
