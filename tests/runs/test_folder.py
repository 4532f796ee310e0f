"""A run removes only its own files, and an earlier run stays whole until the new one is."""

import json
import resource
import shutil
import signal

import pytest
from domain_files import write
from own_methods import Entropy
from tiny import files_in

from hf_fairda import FairDAError
from hf_fairda.runs import writer
from hf_fairda.runtime import swap

STEPS = {"method": "mcc", "max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 4}
THEIRS = {
    "a Trainer's checkpoint": {"checkpoint-500/trainer_state.json": "{}", "checkpoint-500/model.safetensors": "w"},
    "a model": {"model/config.json": "{}", "model/model.safetensors": "w"},
    "a model's notes": {"model/README.md": "mine"},
    "predictions": {"predictions.csv": "path,prediction,confidence\n"},
    "results": {"results.json": '{"f1": 0.5}'},
    "results that are a list": {"results.json": "[1]"},
    "results that are no JSON": {"results.json": "f1: 0.5"},
    "a report": {"report.html": "<p>mine"},
    "a recipe": {"run.yaml": "method: mcc"},
}


@pytest.mark.parametrize("flag", ["resume_from_checkpoint", "overwrite_output_dir"])
@pytest.mark.parametrize("files", THEIRS.values(), ids=THEIRS)
def test_anyone_elses_files_are_refused_and_kept(adapt_tiny, tmp_path, files, flag):
    for name, content in files.items():
        write(tmp_path / "out" / name, content)
    before = files_in(tmp_path / "out")
    with pytest.raises(FairDAError, match="in the way"):
        adapt_tiny(**{flag: True})
    assert files_in(tmp_path / "out") == before


@pytest.mark.parametrize("place", ["checkpoint-1", "checkpoint-2", "model", "candidates"])
def test_a_source_inside_the_folder_survives_overwriting_and_rotation(adapt_tiny, domains, tmp_path, place):
    source = shutil.copytree(domains[0], tmp_path / "out" / place)
    images = files_in(source)
    for _ in range(2):
        adapt_tiny(source, **STEPS, save_total_limit=1, checkpoint_selection="ensv", overwrite_output_dir=True)
        assert images.items() <= files_in(source).items()


def test_overwriting_leaves_the_new_run_and_the_users_files_alone(adapt_tiny, tmp_path):
    adapt_tiny(**STEPS)
    mine = [write(tmp_path / "out" / name, "mine") for name in ("notes.txt", "model/model.onnx", "checkpoint-2/a.txt")]
    adapt_tiny(family="timm_cnn", overwrite_output_dir=True)
    adapt_tiny(family="timm_cnn", output_dir=tmp_path / "fresh")
    assert all(path.read_text() == "mine" for path in mine)
    assert len(files_in(tmp_path / "out").keys() ^ files_in(tmp_path / "fresh").keys()) == len(mine)


class Diverges(Entropy):
    def adaptation_losses(self, batch):
        return {"entropy": batch.target.logits.sum() * (float("nan") if batch.step > 2 else 0)}


def interrupt(*_):
    raise KeyboardInterrupt


def visible(folder):
    return {name: content for name, content in files_in(folder).items() if not name.startswith(".")}


def test_an_overwrite_that_diverges_keeps_the_earlier_run(adapt_tiny, tmp_path):
    adapt_tiny(**STEPS)
    before = visible(tmp_path / "out")
    with pytest.raises(FairDAError, match="entropy"):
        adapt_tiny(**STEPS | {"method": Diverges()}, overwrite_output_dir=True)
    assert visible(tmp_path / "out") == before


def test_an_interrupted_overwrite_keeps_the_earlier_run_and_resumes(adapt_tiny, tmp_path, monkeypatch):
    adapt_tiny(**STEPS)
    before, other = visible(tmp_path / "out"), STEPS | {"method": "dann", "overwrite_output_dir": True}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer, "write_report", interrupt)
        adapt_tiny(**other)
    assert visible(tmp_path / "out") == before
    assert adapt_tiny(**other, resume_from_checkpoint=True).results["run"]["method"] == "dann"
    assert files_in(tmp_path / "out").keys() == before.keys()


@pytest.mark.parametrize("options", [{}, STEPS], ids=["exporting", "checkpointing"])
def test_a_full_disk_is_explained_and_keeps_the_earlier_run(adapt_tiny, tmp_path, options):
    adapt_tiny(**STEPS)
    before, limits = visible(tmp_path / "out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(FairDAError, match="full"):
            adapt_tiny(**options, seed=1, overwrite_output_dir=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert visible(tmp_path / "out") == before


@pytest.mark.parametrize("moves", range(5))
def test_a_swap_killed_after_any_move_is_taken_back(tmp_path, monkeypatch, moves):
    old = [write(tmp_path / name, "old") for name in ("results.json", "model/a")]
    for name in ("results.json", "model/a", "model/b"):
        write(tmp_path / ".draft" / name, "new")
    before, move, left = files_in(tmp_path), swap._move, iter(range(moves))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(swap, "_move", lambda *paths: interrupt() if next(left, None) is None else move(*paths))
        patch.setattr(swap, "undo_swap", lambda *_: None)  # A killed process cleans nothing up.
        swap.swap_in(tmp_path / ".draft", tmp_path, old, last="results.json")
    assert not moves or not (tmp_path / "results.json").exists()
    swap.undo_swap(tmp_path / ".draft", tmp_path)
    assert files_in(tmp_path) == before


def test_a_saved_model_without_results_is_a_finished_run(trainer_for, tmp_path):
    first = trainer_for("fairem", output_dir=tmp_path / "out")
    first.train()
    first.save_model()
    before = files_in(tmp_path / "out")
    for resume in (None, True):
        with pytest.raises(FairDAError, match="finished run|Cannot resume"):
            trainer_for("mcc", output_dir=tmp_path / "out").train(resume)
    assert files_in(tmp_path / "out") == before


def test_saving_elsewhere_replaces_an_export_and_no_other_model(trainer_for, backbone, tmp_path):
    trainer = trainer_for("fairem")
    trainer.train()
    for _ in range(2):
        trainer.save_model(tmp_path / "export")
    theirs = shutil.copytree(backbone("dinov2"), tmp_path / "theirs")
    with pytest.raises(FairDAError, match="in the way"):
        trainer.save_model(theirs)
    assert files_in(theirs) == files_in(backbone("dinov2"))


@pytest.mark.parametrize(
    ("change", "message"), [({"learning_rate": 0.5}, "learning_rate"), ({"max_steps": 3}, "Raise --max_steps")]
)
def test_a_setting_that_resuming_would_ignore_is_refused(adapt_tiny, change, message):
    adapt_tiny(**STEPS)
    with pytest.raises(FairDAError, match=message):
        adapt_tiny(**STEPS | change, resume_from_checkpoint=True)


def test_a_default_run_of_the_first_release_resumes_with_todays_defaults(adapt_tiny, tmp_path):
    results = adapt_tiny().results
    del results["identity"]["pixel ranges"]
    results["identity"]["method_args"]["mute_absent"] = True
    (tmp_path / "out/results.json").write_text(json.dumps(results))
    assert adapt_tiny(resume_from_checkpoint=True).results["per_class"] == results["per_class"]


def test_resuming_a_finished_run_takes_no_further_step(adapt_tiny, tmp_path):
    adapt_tiny(**STEPS)
    before = files_in(tmp_path / "out")
    assert adapt_tiny(**STEPS, resume_from_checkpoint=True).results["run"]["steps"] == 4
    assert files_in(tmp_path / "out") == before
