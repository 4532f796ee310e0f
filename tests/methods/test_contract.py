"""What every method promises, with and without VILL. Their equations are checked in test_equations.py."""

import copy

import numpy as np
import pytest
import torch
from tiny import same_state

from hf_fairda import load_domain, load_model
from hf_fairda.methods import METHODS

EVERY_METHOD = [*METHODS, *(f"{name}+vill" for name in METHODS)]
WITH_VILL = [f"{name}+vill" for name in METHODS]
BOTH_MODES = [(name, frozen) for name in WITH_VILL for frozen in (True, False) if frozen or name != "pda+vill"]


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_steps_train_the_head_and_log_their_terms(trainer_for, method):
    trainer = trainer_for(method, logging_steps=3, max_steps=6)
    untrained = copy.deepcopy(trainer.model.head.state_dict())
    trainer.train()
    assert any(not torch.equal(value, untrained[name]) for name, value in trainer.classifier.head.named_parameters())
    logged = trainer.state.log_history[0]
    terms = {name: value for name, value in logged.items() if name.startswith("loss_")}
    assert sum(terms.values()) == pytest.approx(logged["loss"], rel=1e-4, abs=1e-5)
    assert ("loss_rebalance" in terms) == method.endswith("+vill")


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_evaluation_changes_nothing_and_the_export_gives_its_predictions(trainer_for, tmp_path, method):
    trainer = trainer_for(method)
    assert (trainer.train().global_step == 0) == method.startswith("fairem")
    state = copy.deepcopy(trainer.model.state_dict())
    logits = trainer.predict(trainer.eval_dataset).predictions
    trainer.evaluate()
    with trainer.model.evaluating():
        trainer.model(**trainer.batches[0], step=5)
    assert all(torch.equal(value, state[name]) for name, value in trainer.model.state_dict().items())

    trainer.save_model(tmp_path / "model")
    export = load_model(tmp_path / "model")
    preprocessing = export.backbone.preprocessing
    pixels = torch.stack([preprocessing.test_view(image) for image in trainer.eval_dataset["image"]])
    np.testing.assert_allclose(export(preprocessing.normalize(pixels)).logits.detach(), logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("method", "frozen"), BOTH_MODES)
def test_resuming_gives_the_same_bits(trainer_for, tmp_path, method, frozen):
    settings = {"frozen": frozen, "max_steps": 8, "save_strategy": "steps", "save_steps": 3, "save_total_limit": None}
    whole = trainer_for(method, output_dir=tmp_path / "whole", **settings)
    whole.train()
    for step in (3, 6):
        resumed = trainer_for(method, **settings)
        resumed.train(tmp_path / f"whole/checkpoint-{step}")
        assert same_state(resumed.model, whole.model)


@pytest.mark.parametrize("method", ["fairem", "fairem+vill"])
def test_a_run_without_steps_resumes_to_the_same_bits(trainer_for, tmp_path, method):
    first, second = (trainer_for(method, output_dir=tmp_path) for _ in range(2))
    for trainer in (first, second):
        assert trainer.train(True).global_step == 0
        trainer.save_run()
    assert same_state(first.model, second.model)


@pytest.mark.parametrize(("method", "frozen"), BOTH_MODES)
@pytest.mark.parametrize("bf16", [False, True])
def test_gradients_are_finite_on_degenerate_batches(trainer_for, method, frozen, bf16):
    trainer = trainer_for(method, frozen=frozen, bf16=bf16, max_steps=2)
    trainer.train()
    batch = trainer.batches[0]
    by_group = ("inputs", "crops", "looks")
    first_row = {key: value[:, :1] if key in by_group else value[:1] for key, value in batch.items()}
    repeated = {key: torch.cat([value] * 4, dim=int(key in by_group)) for key, value in first_row.items()}
    cases = [first_row, repeated, repeated | {"inputs": torch.zeros_like(repeated["inputs"])}]
    if "crops" not in batch:
        cases.append(batch | {"inputs": 1e3 * batch["inputs"]})
    for case in cases:
        trainer.model.train().zero_grad()
        with trainer.task.runtime.autocast():
            terms = trainer.model(**case, step=2)
        sum(terms.values()).backward()
        assert all(term.dtype == torch.float32 and term.isfinite() for term in terms.values())
        assert all(p.grad.isfinite().all() for p in trainer.model.parameters() if p.requires_grad)


@pytest.mark.parametrize(
    ("method", "frozen"), [*((name, True) for name in ["fairem", *WITH_VILL]), ("centroida+vill", False)]
)
def test_target_labels_and_order_change_no_prediction(trainer_for, domains, method, frozen):
    target = load_domain(domains[1])
    unlabelled = target.remove_columns("label")
    shuffled = np.random.default_rng(0).permutation(target["label"][:]).tolist()
    relabelled = unlabelled.add_column("label", shuffled, feature=target.features["label"])
    predictions = []
    for variant in (target, relabelled, unlabelled.shuffle(seed=1)):
        trainer = trainer_for(method, target=variant, frozen=frozen, eval_strategy="steps", eval_steps=2)
        trainer.train()
        predictions.append(trainer.predict(target).predictions)
    assert np.array_equal(predictions[0], predictions[1]) and np.array_equal(predictions[0], predictions[2])
