import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from tiny import write_domain

from hf_fairda.cli import main
from hf_fairda.evaluation.sweep import Cell
from hf_fairda.reporting.tables import write_tables
from hf_fairda.runs.sweeps.runner import worker_place


@pytest.fixture
def benchmark(backbone, domains, tmp_path):
    data = shutil.copytree(domains[0].parent, tmp_path / "data")
    fixed = ["--data", data, "--backbone", backbone(), "--output_dir", tmp_path / "out", "--max_steps", 3]
    return lambda *words: main(["benchmark", *map(str, [*fixed, *words])])


def test_tables_hold_the_runs_means_and_finished_runs_are_kept(benchmark, tmp_path, capsys):
    grid = [
        "--methods",
        "source_only",
        "cdan+vill:alpha=2",
        "--seeds",
        0,
        1,
        "--metrics",
        "worst_2",
        "--ratios",
        1,
        0.5,
    ]
    assert benchmark(*grid) == 0
    runs = list(csv.DictReader((tmp_path / "out/runs.csv").read_text(encoding="utf-8").splitlines()))
    chosen = [run for run in runs if (run["method"], run["ratio"]) == ("cdan+vill:alpha=2", "0.5")]
    by_seed = [100 * np.mean([float(run["worst_2"]) for run in chosen if run["seed"] == seed]) for seed in "01"]
    assert len(runs) == 16
    for name in ("tables.md", "tables.csv"):
        assert f"{np.mean(by_seed):.1f} ± {np.std(by_seed, ddof=1):.1f}" in (tmp_path / "out" / name).read_text("utf-8")
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {"worst_n.png", "ratios.png"}

    next((tmp_path / "out/runs").glob("*/results.json")).unlink()
    capsys.readouterr()
    assert benchmark(*grid) == 0 and "16 runs, 1 of them still to do" in capsys.readouterr().out
    Image.new("RGB", (9, 9)).save(tmp_path / "data/street/red/0.png")
    assert benchmark("--methods", "source_only", "--seeds", 0) == 0 and "2 of them still" in capsys.readouterr().out


def test_a_failed_run_is_named_and_the_rest_finish_on_several_workers(benchmark, tmp_path, capsys):
    assert benchmark("--methods", "pda", "mcc", "--tasks", "studio:street", "--seeds", 0, "--workers", 2) == 1
    assert "pda on studio→street, ratio 1, seed 0: pda needs a timm CLIP" in capsys.readouterr().out
    (finished,) = (tmp_path / "out/runs").glob("*/results.json")
    assert np.sum(json.loads(finished.read_bytes())["confusion_matrix"]) == 17
    assert (tmp_path / "out/confusion.png").exists()


def test_domain_names_stay_text(benchmark, tmp_path):
    write_domain(tmp_path / "data/=a|$\\x$_%", (2, 2, 2), seed=5, names=["blue", "green", "red"])
    assert benchmark("--methods", "source_only", "--seeds", 0) == 0
    markdown, latex, table = ((tmp_path / f"out/tables.{kind}").read_text("utf-8") for kind in ("md", "tex", "csv"))
    assert "a|" not in markdown and r"\${\textbackslash}x\$\_\%" in latex
    assert not any(cell.startswith("=") for row in csv.reader(table.splitlines()) for cell in row)


def test_published_figures_are_marked_and_only_stand_beside_their_own_setting(tmp_path):
    run = {"backbone": "mine", "freeze_backbone": True, "teacher": [], "checkpoint_selection": "last"}
    for ratio, published in ((0.05, True), (0.3, False)):
        cell = Cell("office-home", "Cl→Pr", "centroida", ratio, 0, {}, tmp_path)
        table = write_tables(
            tmp_path, [cell], [(cell, {"mean_class_accuracy": 0.5, "run": run})], ["mean_class_accuracy"]
        )
        assert "| centroida | mine, frozen | 50.0 |" in table
        assert ("| centroida | ResNet-50, fine-tuned (published: centroIDA) | 62.9 |" in table) == published


def test_undone_fine_tuning_is_counted_in_the_tables_that_show_it(tmp_path):
    run = {"backbone": "mine", "freeze_backbone": False, "teacher": [], "checkpoint_selection": "last", "steps": 9}
    selected = {(1.0, 0): 9, (1.0, 1): 9, (0.5, 0): 0, (0.5, 1): 9}
    cells = [Cell("data", "a→b", "fairem", ratio, seed, {}, tmp_path) for ratio, seed in selected]
    finished = [(c, {"accuracy": 0.5, "run": run | {"selected_step": selected[c.ratio, c.seed]}}) for c in cells]
    lines = write_tables(tmp_path, cells, finished, ["accuracy"]).splitlines()
    assert [line.split(" | ")[1] for line in lines if line.startswith("| fairem")] == [
        "mine, fine-tuned, then undone in 1 of 4 runs",
        "mine, fine-tuned",
        "mine, fine-tuned, then undone in 1 of 2 runs",
    ]
    runs = csv.DictReader((tmp_path / "runs.csv").read_text("utf-8").splitlines())
    assert [row["backbone"].endswith("undone") for row in runs] == [False, False, True, False]


def test_workers_take_turns_over_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert [worker_place(index, 3, gpus=2)[0] for index in range(3)] == ["2", "5", "2"]
    assert worker_place(0, 3, gpus=0)[0] is None


@pytest.mark.parametrize("changed", ["eval_data", "backbone", "a domain with a dangling link"])
def test_a_result_is_not_reused_once_its_files_change(benchmark, backbone, domains, tmp_path, capsys, changed):
    held_out, model = shutil.copytree(domains[1], tmp_path / "held"), shutil.copytree(backbone(), tmp_path / "net")
    (tmp_path / "data/street/red/gone.png").symlink_to(tmp_path / "nowhere")
    grid = ["--methods", "mcc", "--tasks", "studio:street", "--seeds", 0, "--eval_data", held_out, "--backbone", model]
    assert benchmark(*grid) == benchmark(*grid) == 0 and "0 of them still" in capsys.readouterr().out
    if changed == "backbone":
        shutil.copytree(backbone("timm_vit"), model, dirs_exist_ok=True)
    else:
        Image.new("RGB", (9, 9)).save((held_out if changed == "eval_data" else tmp_path / "data/street") / "red/0.png")
    assert benchmark(*grid) == 0 and "1 of them still" in capsys.readouterr().out


def test_ones_own_method_gets_a_row_and_a_worst_n_above_the_class_count_no_column(benchmark, tmp_path):
    assert benchmark("--methods", "own_methods.Entropy:weight=2", "--tasks", "studio:street", "--seeds", 0) == 0
    table = (tmp_path / "out/tables.md").read_text("utf-8")
    assert "Entropy:weight=2" in table and "Per-class mean" in table and "Worst-5" not in table


def test_latex_has_booktabs_and_the_best_score_in_bold(tmp_path):
    run = {"backbone": "mine", "freeze_backbone": True, "teacher": [], "checkpoint_selection": "last"}
    cells = [Cell("data", "a→b", method, 1.0, 0, {}, tmp_path) for method in ("dann", "mcc")]
    finished = [(cell, {"accuracy": score, "run": run}) for cell, score in zip(cells, (0.09, 0.8), strict=True)]
    write_tables(tmp_path, cells, finished, ["accuracy"])
    latex = (tmp_path / "tables.tex").read_text("utf-8")
    assert r"\toprule" in latex and r"\bfseries 80.0" in latex and latex.count("bfseries") == 1


def test_someone_elses_tables_are_kept(benchmark, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/tables.tex").write_text("mine")
    assert benchmark("--seeds", 0) == 2 and (tmp_path / "out/tables.tex").read_text() == "mine"
