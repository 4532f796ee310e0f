"""The commands, as users type them."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from filelock import FileLock
from hub_stand_in import TOKEN, HubStandIn
from tiny import write_domain

from hf_fairda.cli import main
from hf_fairda.data import readability


def run(*words):
    """A later `--source` or `--target` stands in for an earlier one."""
    words = [str(word) for word in words]
    for flag in ("--source", "--target"):
        if words.count(flag) > 1:
            del words[words.index(flag) : words.index(flag) + 2]
    return main(words)


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def results(folder):
    return json.loads((folder / "results.json").read_bytes())


@pytest.fixture
def train(backbone, domains, tmp_path):
    """The words of a training command; later flags override these."""
    data = ["--source", domains[0], "--target", domains[1]]
    return ["train", *data, "--backbone", backbone("dinov2"), "--output_dir", tmp_path / "out", "--bf16", "false"]


def test_a_run_writes_its_files_and_predict_and_evaluate_agree_with_them(train, domains, tmp_path, capsys):
    out = tmp_path / "out"
    assert run(*train, "--method", "cdan+vill", "--max_steps", 5) == 0
    assert "worst" in capsys.readouterr().out.lower()
    assert {"results.json", "predictions.csv", "run.yaml", "report.html", "model"} <= {p.name for p in out.iterdir()}
    written, scores = rows(out / "predictions.csv"), results(out)
    assert [row["label"] for row in written] == [Path(row["path"]).parent.name for row in written]
    assert scores["accuracy"] == pytest.approx(sum(row["label"] == row["prediction"] for row in written) / 17)
    assert scores["worst_1"] == min(entry["accuracy"] for entry in scores["per_class"].values())

    model = ["--model", out / "model", "--data", domains[1], "--bf16", "false"]
    assert run("predict", *model, "--output", tmp_path / "again.csv") == 0
    for row, again in zip(written, rows(tmp_path / "again.csv"), strict=True):
        assert float(again.pop("confidence")) == pytest.approx(float(row.pop("confidence")), abs=1e-4) and again == row
    assert run("predict", *model, "--output", tmp_path / "again.csv") == 2
    for index, scored in enumerate([model, ["--predictions", out / "predictions.csv"]]):
        assert run("evaluate", *scored, "--output", tmp_path / f"{index}/results.json") == 0
        assert results(tmp_path / f"{index}")["per_class"] == scores["per_class"]


def test_an_unlabelled_target_gives_the_same_predictions_and_estimates(train, domains, tmp_path):
    (flat := tmp_path / "flat").mkdir()
    for index, path in enumerate(sorted(domains[1].rglob("*.png"))):
        shutil.copy(path, flat / f"{index:02}.png")
    assert run(*train) == run(*train, "--target", flat, "--output_dir", tmp_path / "blind") == 0
    blind, labelled = (rows(tmp_path / name / "predictions.csv") for name in ("blind", "out"))
    assert [(r["prediction"], r["confidence"]) for r in blind] == [(r["prediction"], r["confidence"]) for r in labelled]
    assert "label" not in blind[0] and "accuracy" not in results(tmp_path / "blind")
    assert results(tmp_path / "blind")["estimates"] == results(tmp_path / "out")["estimates"]
    assert {Path(item["path"]).parent for item in results(tmp_path / "blind")["review"]} == {flat}


def test_run_yaml_repeats_the_run_from_another_folder(train, domains, tmp_path, monkeypatch):
    monkeypatch.chdir(domains[0].parent)
    options = ["--method", "centroida+vill", "--method_args", "alpha=2", "--num_train_epochs", 3, "--seed", 3]
    assert run(*train, "--source", domains[0].name, *options, "--imbalance_ratio", 0.5, "--save_strategy", "no") == 0
    monkeypatch.chdir(tmp_path)
    assert run("train", "--recipe", "out/run.yaml", "--output_dir", "again") == 0
    for name in ("model/model.safetensors", "predictions.csv", "run.yaml"):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "out" / name).read_bytes()
    assert yaml.safe_load((tmp_path / "out/run.yaml").read_bytes())["method_args"]["alpha"] == 2
    assert run("train", "--recipe", "out/run.yaml", "--output_dir", "other", "--method", "mcc") == 0


def test_a_finished_run_is_replaced_only_on_request(train, tmp_path, capsys):
    assert run(*train) == 0
    assert run(*train) == 2 and "finished run" in capsys.readouterr().err
    other = [*train, "--method", "mcc", "--max_steps", 1]
    assert run(*other, "--resume_from_checkpoint", "true") == 2 and "Cannot resume" in capsys.readouterr().err
    assert run(*train, "--resume_from_checkpoint", "true") == 0
    with FileLock(tmp_path / "out/.lock"):
        assert run(*other, "--overwrite_output_dir") == 2 and "Another run" in capsys.readouterr().err
    assert results(tmp_path / "out")["run"]["method"] == "fairem"
    assert run(*other, "--overwrite_output_dir") == 0
    assert results(tmp_path / "out")["run"]["method"] == "mcc"


def test_awkward_names_and_unreadable_files_go_through_a_whole_run(train, tmp_path):
    names = ["=1+1", "<script>", "кошка NA"]
    source, target = (write_domain(tmp_path / name, (4, 4, 4), seed=len(name), names=names) for name in ("s", "tt"))
    (target / names[0] / "broken.jpg").write_bytes(b"not an image")
    assert run(*train, "--source", source, "--target", target) == 0
    scores = results(tmp_path / "out")
    assert set(scores["per_class"]) == set(names) and scores["num_scored"] == 12
    assert scores["unreadable"]["target"] == [str(target / names[0] / "broken.jpg")]
    assert "<script>" not in (tmp_path / "out/model/README.md").read_text(encoding="utf-8")
    scored = ["--predictions", tmp_path / "out/predictions.csv", "--data", target]
    assert run("evaluate", *scored, "--output", tmp_path / "scored/results.json") == 0
    assert results(tmp_path / "scored")["per_class"] == scores["per_class"]
    assert results(tmp_path / "scored")["unreadable"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--max_step", 3], "Did you mean 'max_steps'"),
        (["--method", "centriodA+vill"], "Did you mean 'centroida+vill'"),
        (["--method", "cdan", "--method_args", "entopy=true"], "Did you mean 'entropy'"),
        (["--method", "cdan", "--method_args", "alpha=1"], "cdan+vill"),
        (["--method", "mcc", "--method_args", "temperature=0"], "positive"),
        (["--method_args", "rounds"], "name=value"),
        (["--tail", "reverse"], "Did you mean 'reversed'"),
        (["--max_steps", "1.5"], "whole number"),
        (["--freeze_backbone", "maybe"], "true or false"),
        (["--recipe", "vill-ofice31"], "Did you mean 'vill-office31'"),
        (["--target", "office31:webcm"], "Did you mean 'webcam'"),
        (["--worst_n", 1, 5], "worst_n"),
        (["--imbalance_ratio", 5], "ratio"),
    ],
)
def test_mistakes_are_named_before_any_model_is_loaded(train, tmp_path, capsys, words, message):
    assert run(*train, "--backbone", tmp_path, *words) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_misspelt_commands_and_their_options(capsys):
    assert run("predcit") == run("predict", "--modle", "x") == run("train", "--source", "x") == 2
    errors = capsys.readouterr().err
    assert "mean 'predict'" in errors and "mean '--model'" in errors and "--target and --output_dir" in errors


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "hf_fairda", "train", "--help"]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--source" in output.stdout and "torch" not in output.stderr and "numpy" not in output.stderr


def test_pushing_uploads_only_the_export_and_no_token_reaches_the_disk(train, tmp_path, monkeypatch, capsys):
    pushing = [*train, "--method", "cdan", "--max_steps", 2, "--push_to_hub"]
    with HubStandIn() as hub:
        hub.use_in_process(monkeypatch, tmp_path, token=None)
        assert run(*pushing) == 2 and not (tmp_path / "out").exists()
        hub.failures["/commit/"] = 409
        assert run(*pushing, "--hub_token", TOKEN) == 2
        error = capsys.readouterr().err
        assert "hf-fairda push" in error and TOKEN not in error and results(tmp_path / "out")
        hub.failures.clear()
        assert run("push", "--model", tmp_path / "out/model", "--hub_model_id", "tester/out", "--hub_token", TOKEN) == 0
        repo = hub.repos["tester/out"]
    assert repo.private and {"model.safetensors", "config.json", "README.md"} <= repo.files.keys()
    assert repo.files.keys() <= {path.name for path in (tmp_path / "out/model").iterdir()}
    assert not any(str(tmp_path.parent).encode() in content for content in repo.files.values())
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


BY_ID = """
import sys
from huggingface_hub import constants
from hf_fairda.cli import main
from transformers import pipeline

def predict(model):
    return main(["predict", "--model", model, "--data", sys.argv[1], "--output", sys.argv[2], "--overwrite"])

print(pipeline("image-classification", model="tester/relu")(sys.argv[1] + "/red/0.png")[0]["label"])
online = predict("tester/relu"), predict("tester/absent")
constants.HF_HUB_OFFLINE = True
print(*online, predict("tester/relu"), predict("tester/other"))
"""


def test_a_model_pushed_from_python_loads_by_id_and_then_offline(trainer_for, domains, tmp_path, monkeypatch):
    with HubStandIn() as hub:
        hub.use_in_process(monkeypatch, tmp_path)
        trainer = trainer_for("cdan", output_dir=tmp_path / "relu", max_steps=40)
        trainer.train()
        assert trainer.push_to_hub().endswith("tester/relu")
        command = [sys.executable, "-c", BY_ID, domains[1], tmp_path / "predicted.csv"]
        output = subprocess.run(command, env=hub.environment(tmp_path), capture_output=True, text=True, check=True)
    expected = [trainer.classifier.labels[i] for i in trainer.predict(trainer.eval_dataset).predictions.argmax(1)]
    lines = output.stdout.splitlines()
    assert (lines[0], lines[-1]) == (expected[9], "0 2 0 2")
    assert "cannot be reached" in output.stderr and "nor a Hub model" in output.stderr
    assert len(rows(tmp_path / "predicted.csv")) == 17


def test_a_hub_that_answers_with_an_error_is_not_called_unreachable(tmp_path):
    with HubStandIn() as hub:
        hub.failures["tester/broken"] = 404
        command = [sys.executable, "-c", "from hf_fairda.models.repository import Repository as R; R('tester/broken')"]
        output = subprocess.run(command, env=hub.environment(tmp_path), capture_output=True, text=True, check=False)
    assert "answered with HTTP 404" in output.stderr.splitlines()[-1]


def test_a_run_hashes_each_image_once(train, monkeypatch):
    hashed, digest = [], readability.xxh3_128_hexdigest
    monkeypatch.setattr(readability, "xxh3_128_hexdigest", lambda content: hashed.append(content) or digest(content))
    assert run(*train) == 0
    assert len(hashed) == len(set(hashed)) == 18 + 17
