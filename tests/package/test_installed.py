"""The wheel, away from the checkout, and the demo."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hf_fairda.runs.demo import run_demo

ROOT = Path(__file__).parents[2]
DEMO_AND_METRIC = """
import evaluate, hf_fairda
from hf_fairda.cli import main

assert hf_fairda.__file__.startswith(__import__("os").getcwd())
assert evaluate.load(hf_fairda.WORST_N).compute(predictions=[0, 1, 1], references=[0, 1, 2], n=2)["worst_2"] == 0.5
raise SystemExit(main(["demo", "--output_dir", "demo"]))
"""


def test_the_wheel_runs_the_demo_offline_and_adaptation_helps_the_worst_classes(tmp_path):
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", tmp_path, ROOT]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_EVALUATE_OFFLINE": "1", "HF_HOME": str(tmp_path / "home")}
    output = subprocess.run(
        [sys.executable, "-c", DEMO_AND_METRIC], cwd=tmp_path, env=offline, capture_output=True, text=True
    )
    assert output.returncode == 0, output.stderr
    (row,) = (line for line in output.stdout.splitlines() if line.startswith("Worst-3"))
    before, after = (float(cell.rstrip("%")) for cell in row.split()[1:])
    assert after > before + 10 and "Verdict: " in output.stdout
    assert (tmp_path / "demo/adapted/report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_the_demos_gain_holds_over_seeds(tmp_path, seed):
    before, after = run_demo(tmp_path, seed)
    assert all(after[key] >= before[key] + 0.1 for key in ("worst_1", "worst_3", "accuracy"))
