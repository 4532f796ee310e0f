"""`adapt`, `embed` and what trackers receive."""

import json
import logging
import random
import warnings

import numpy as np
import pytest
import torch
import transformers
from own_methods import Entropy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import CLASSES, files_in, write_domain

from hf_fairda import FairDAError, FairEM, embed, load_domain
from hf_fairda.cli import main


def test_adapt_writes_what_the_command_does(adapt_tiny, backbone, domains, tmp_path):
    run = adapt_tiny()
    words = ["--source", domains[0], "--target", domains[1], "--backbone", backbone("dinov2"), "--bf16", "false"]
    assert main(["train", *map(str, words), "--output_dir", str(tmp_path / "typed")]) == 0
    assert files_in(tmp_path / "out") == files_in(tmp_path / "typed")
    assert run.results == json.loads((tmp_path / "out/results.json").read_bytes())


def test_without_a_folder_nothing_is_written_until_it_is_saved(adapt_tiny, domains, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = adapt_tiny(*map(load_domain, domains), output_dir=None)
    assert not list(tmp_path.iterdir())
    own, again = run.predict(), run.predict(domains[1])
    assert own.prediction.equals(again.prediction) and (own.prediction == own.label).mean() == run.results["accuracy"]
    assert (run.save("saved") / "model/model.safetensors").exists()
    with pytest.raises(FairDAError, match="finished run"):
        run.save("saved")
    with pytest.raises(FairDAError, match="needs an output_dir"):
        adapt_tiny(output_dir=None, push_to_hub=True)
    with pytest.raises(FairDAError, match="Did you mean 'backbone'"):
        adapt_tiny(output_dir=None, backbon="x")


def test_a_run_shows_as_a_summary_and_as_a_table_whose_names_stay_text(adapt_tiny, tmp_path):
    names = ["<script>", "a\x1b[2Jb", "c"]
    run = adapt_tiny(*(write_domain(tmp_path / name, (4, 4, 4), seed=len(name), names=names) for name in ("s", "tt")))
    text, table = repr(run), run._repr_html_()
    assert f"{100 * run.results['accuracy']:.1f}" in text and "\x1b" not in text
    assert "<table" in table and "&lt;script&gt;" in table and "<script>" not in table


def test_the_default_run_builds_no_trainer_and_runs_em_once(adapt_tiny, monkeypatch):
    calls, label_target = [], FairEM.label_target
    monkeypatch.setattr(FairEM, "label_target", lambda *given: calls.append(1) or label_target(*given))
    monkeypatch.delattr(transformers.Trainer, "__init__")
    assert adapt_tiny().results["estimates"] and len(calls) == 1


def test_settings_of_steps_are_named_where_no_step_is_taken(adapt_tiny, tmp_path):
    assert "learning_rate" in repr(adapt_tiny(learning_rate=0.5))
    assert not adapt_tiny(output_dir=tmp_path / "plain").results["notes"]
    assert not adapt_tiny(output_dir=None, recipe=tmp_path / "plain/run.yaml").results["notes"]


def test_ones_own_method_runs_but_a_recipe_alone_imports_nothing(adapt_tiny, tmp_path):
    first = adapt_tiny(method=Entropy(weight=0.3), max_steps=3).results["run"]
    assert (first["method"], first["method_args"]["weight"]) == ("entropy", 0.3)
    with pytest.raises(FairDAError, match="never imports code"):
        adapt_tiny(output_dir=None, recipe=tmp_path / "out/run.yaml")
    again = adapt_tiny(output_dir=None, recipe=tmp_path / "out/run.yaml", method="own_methods.Entropy")
    assert again.results["run"]["method_args"] == first["method_args"]


@pytest.mark.parametrize("options", [{}, {"method": "cdan", "max_steps": 4}], ids=["no steps", "steps"])
def test_tensorboard_gets_each_class_the_baseline_and_the_estimates(adapt_tiny, tmp_path, options):
    results = adapt_tiny(report_to="tensorboard", **options).results
    logged = {}
    for path in (tmp_path / "out").rglob("events.out.*"):
        events = EventAccumulator(str(path)).Reload()
        logged |= {tag: events.Scalars(tag)[-1].value for tag in events.Tags()["scalars"]}
    expected = {f"eval/class_accuracy/{name}": results["per_class"][name]["accuracy"] for name in CLASSES}
    expected |= {f"eval/estimated_risk/{entry['class']}": entry["risk"] for entry in results["estimates"]["classes"]}
    expected |= {"eval/baseline_worst_1": results["baseline"]["worst_1"], "eval/worst_1": results["worst_1"]}
    assert {name: logged[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_evaluating_an_unlabelled_target_gives_the_estimates(trainer_for, domains):
    trainer = trainer_for("fairem", target=load_domain(domains[1]).remove_columns("label"))
    trainer.train()
    metrics, estimates = trainer.evaluate(), trainer.save_run()["estimates"]["classes"]
    assert all(metrics[f"eval_estimated_risk/{entry['class']}"] == entry["risk"] for entry in estimates)
    assert metrics["eval_estimated_highest_risk"] == estimates[0]["risk"]


def process_state():
    cudnn, loggers = torch.backends.cudnn, [logging.getLogger(name) for name in ("", "transformers", "timm")]
    return (
        *(torch.get_num_threads(), cudnn.benchmark, cudnn.deterministic, torch.get_deterministic_debug_mode()),
        *([(logger.level, list(logger.filters)) for logger in loggers], list(warnings.filters)),
        *(random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
    )


@pytest.mark.parametrize("options", [{}, {"method": "dann", "max_steps": 2, "freeze_backbone": False}])
def test_a_call_leaves_the_process_as_it_found_it(adapt_tiny, tmp_path, options):
    adapt_tiny(output_dir=tmp_path / "imports", **options)  # Libraries add filters as they are imported.
    before = process_state()
    adapt_tiny(cpu_threads=torch.get_num_threads() + 1, full_determinism=True, **options)
    assert process_state() == before


def test_embed_keeps_the_domains_order_and_feeds_the_estimator(adapt_tiny, backbone, domains):
    source, target = map(load_domain, domains)
    features = [embed(domain, backbone("timm_vit"), bf16=False) for domain in (source, target)]
    np.testing.assert_array_equal(embed(target.select([5, 0]), backbone("timm_vit"), bf16=False), features[1][[5, 0]])
    model = FairEM().fit(np.vstack(features), [*source["label"], *[-1] * len(target)])
    predictions = adapt_tiny(family="timm_vit").predict().prediction
    assert [CLASSES[index] for index in model.predict(features[1])] == predictions.tolist()
