"""`hf-fairda demo`: two ordinary runs on digits, with nothing to download."""

import json
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import save_file

from hf_fairda.data.digits import write_digits
from hf_fairda.evaluation.results import Results, headline_of, metric_title
from hf_fairda.hub import CONFIG, WEIGHTS
from hf_fairda.reporting.terminal import format_verdict
from hf_fairda.runs.adapt import train
from hf_fairda.runs.settings import resolve_options
from hf_fairda.runtime.files import staged

_NETWORK = {"channels": [16, 32, 64, 64], "layers": [1, 1, 1, 1]}
_VIEW = {"crop_pct": 1.0, "mean": [0.3] * 3, "std": [0.35] * 3}


def write_demo_files(folder: Path) -> Path:
    """`rendered/` and `handwritten/` images, and a small untrained `network/`, unless they are there."""
    if not folder.exists():
        with staged(folder) as draft:
            write_digits(draft)
            write_network(draft / "network", "resnet18", _NETWORK, _VIEW)
    return folder


def write_network(folder: Path, architecture: str, model_args: dict[str, Any], view: dict[str, Any]) -> None:
    """A timm model for digits of 28 pixels, with seeded random weights."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = timm.create_model(architecture, num_classes=10, **model_args)
    folder.mkdir()
    save_file(network.state_dict(), folder / WEIGHTS)
    view = {"input_size": [3, 28, 28], "interpolation": "bilinear"} | view
    config = {"architecture": architecture, "num_classes": 10, "model_args": model_args, "pretrained_cfg": view}
    (folder / CONFIG).write_text(json.dumps(config), encoding="utf-8")


def run_demo(output_dir: Path | None, seed: int) -> list[Results]:
    output_dir = output_dir or Path(tempfile.mkdtemp(prefix="hf-fairda-demo-"))
    digits = write_demo_files(output_dir / "digits")
    shared = {"recipe": "digits", "seed": seed, "logging_steps": 25, "backbone": digits / "network"}
    shared |= {"source": digits / "rendered", "target": digits / "handwritten"}
    print("Adapting from digits rendered in fonts to handwritten digits, whose labels are used only for scoring.")
    runs = []
    for name, options in (("source_only", {"method": "source_only"}), ("adapted", {})):
        print(f"Training {name.replace('_', ' ')} ...", flush=True)
        runs.append(train(resolve_options(shared | options | {"output_dir": output_dir / name}), quiet=True).results)
    print(f"\n{'':16}{'source only':>12}{runs[1]['run']['method']:>17}")
    before, after = map(headline_of, runs)
    for key in ("accuracy", "mean_class_accuracy", "worst_3", "worst_1"):
        print(f"{metric_title(key):16}{before[key]:12.1%}{after[key]:17.1%}")
    print(f"\nFrom the unlabelled images alone, the run says:\n{format_verdict(runs[1])}")
    print(f"\nOpen {output_dir / 'adapted' / 'report.html'}")
    return runs
