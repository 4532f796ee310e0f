"""What the trainer accepts works, the rest is refused, and a model changes only when it is trained."""

import copy
import sys

import numpy as np
import pytest
import torch
from datasets import ClassLabel, DatasetDict
from tiny import CLASSES, same_state

from hf_fairda import FairDAArguments, FairDAError, FairDATrainer, add_pseudo_labels, load_domain, load_model
from hf_fairda.training.optimization import build_optimizer


@pytest.fixture
def build(backbone, domains, tmp_path):
    def trainer(model=None, folder="out", steps=-1, **options):
        args = FairDAArguments(str(tmp_path / folder), bf16=False, max_steps=steps, save_strategy="no")
        data = {"train_dataset": domains[0], "target_dataset": domains[1], "eval_dataset": domains[1]}
        return FairDATrainer(model or load_model(backbone(), CLASSES), args, **data | options)

    return trainer


def test_a_new_trainer_scores_the_model_that_it_was_given(build, tmp_path, domains):
    (first := build()).train()
    first.save_model()
    model = load_model(tmp_path / "out/model")
    before = copy.deepcopy(model)
    second = build(model, "second", method="cdan")
    np.testing.assert_allclose(second.predict(domains[1]).predictions, first.predict(domains[1]).predictions, atol=1e-3)
    assert same_state(model, before)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_second_trainer_on_one_model_leaves_the_first_ones_export_alone(build, backbone, domains, tmp_path, frozen):
    model = load_model(backbone(), CLASSES, freeze_backbone=frozen)
    (first := build(model, steps=3, method="mcc")).train()
    logits = first.predict(domains[1]).predictions
    build(model, "second", steps=3, method="dann").train()
    first.save_model()
    exported = build(load_model(tmp_path / "out/model"), "third").predict(domains[1]).predictions
    np.testing.assert_allclose(exported, logits, atol=1e-3)


def test_a_random_head_is_never_exported(build):
    with pytest.raises(FairDAError, match="train"):
        build().save_model()


@pytest.mark.parametrize("name", ["compute_loss_func", "data_collator", "processing_class", "model_init"])
def test_trainer_options_that_would_not_be_called_are_refused(build, name):
    with pytest.raises(FairDAError, match=f"{name} is not supported"):
        build(**{name: lambda *_: None})


@pytest.mark.parametrize("name", ["bf16_full_eval", "prediction_loss_only", "hub_always_push", "save_only_model"])
def test_arguments_that_would_do_nothing_are_refused(name):
    with pytest.raises(FairDAError, match=f"{name} is not supported"):
        FairDAArguments(**{name: True})


def test_logits_are_prepared_for_the_users_metrics(build):
    trainer = build(
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(1),
        compute_metrics=lambda seen: {"mine": float((seen.predictions == seen.label_ids).mean())},
    )
    trainer.train()
    assert (metrics := trainer.evaluate())["eval_mine"] == pytest.approx(metrics["eval_accuracy"])


@pytest.mark.parametrize("role", ["train_dataset", "target_dataset", "eval_dataset"])
def test_a_transform_is_refused(build, domains, role):
    with pytest.raises(FairDAError, match="transform"):
        build(**{role: load_domain(domains[0]).with_transform(lambda rows: rows)})


def test_a_dataset_dict_works_and_other_things_are_named(build, domains):
    trainer = build(train_dataset=DatasetDict(train=load_domain(domains[0])))
    trainer.train()
    assert trainer.predict(str(domains[1])).predictions.shape == (17, 3)
    for wrong in ([1, 2], torch.utils.data.TensorDataset(torch.zeros(2)), None):
        with pytest.raises(FairDAError, match="A domain is"):
            build(target_dataset=wrong)


def test_a_tracker_without_its_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(FairDAError, match="Cannot report to wandb"):
        FairDAArguments(report_to="wandb")


def test_unlabelled_source_rows_teach_no_class(backbone, domains):
    source, target = map(load_domain, domains)
    labels = [-1 if index < 6 else label for index, label in enumerate(source["label"])]
    holed = source.remove_columns("label").add_column("label", labels, feature=ClassLabel(names=CLASSES))
    taught = (add_pseudo_labels(part, target, backbone()) for part in (holed, source.select(range(6, len(source)))))
    assert list(next(taught)["pseudo_label"]) == list(next(taught)["pseudo_label"])


def test_an_overflow_in_the_first_fp16_step_leaves_the_momentum_sound(trainer_for):
    trainer = trainer_for("source_only")
    trainer.args.fp16 = True
    optimizer = build_optimizer(torch.optim.SGD, {}, trainer.model, trainer.args)
    weights, scaler = optimizer.param_groups[0]["params"], torch.amp.GradScaler("cpu")
    for factor in (float("inf"), 1.0):
        assert not any(state for state in optimizer.state.values())
        optimizer.zero_grad()
        scaler.scale(factor * sum(weight.sum() for weight in weights)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert all(torch.allclose(optimizer.state[w]["momentum_buffer"], w.grad, atol=0.01) for w in weights)


@pytest.mark.parametrize("settings", ["reweight=false,rebalance=false", "reweight=false,beta=0"])
def test_vill_with_both_parts_off_changes_nothing(trainer_for, settings):
    plain, switched_off = trainer_for("fairem"), trainer_for("fairem+vill", method_args=settings)
    plain.train(), switched_off.train()
    assert same_state(plain.classifier, switched_off.classifier)
