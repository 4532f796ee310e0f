"""What users stored with any release still opens."""

import json

import pytest
import torch
from stored_examples import PIXELS, STORED, restore
from transformers import AutoModelForImageClassification

from hf_fairda import FairDAError, load_model
from hf_fairda.cli import main
from hf_fairda.reporting.card import write_card
from hf_fairda.reporting.terminal import format_summary
from hf_fairda.runtime.files import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return restore(STORED / f"v{request.param}", tmp_path)


def test_exports_give_their_recorded_logits(stored):
    recorded = json.loads((stored / "logits.json").read_bytes())
    assert len(recorded) >= 5
    for name, logits in recorded.items():
        folder = stored / "exports" / name
        for model in (load_model(folder), AutoModelForImageClassification.from_pretrained(folder)):
            torch.testing.assert_close(model(pixel_values=PIXELS).logits, torch.tensor(logits), atol=1e-3, rtol=1e-3)


def test_a_recipe_resumes_its_checkpoint(stored):
    assert main(["train", "--recipe", "out/run.yaml", "--output_dir", "out", "--resume_from_checkpoint", "true"]) == 0
    before, after = (json.loads((stored / f"out/checkpoint-{n}/trainer_state.json").read_bytes()) for n in (2, 4))
    assert after["global_step"] == 4 and after["log_history"][:2] == before["log_history"]


def test_results_still_make_a_summary_and_a_card(stored):
    results = json.loads((stored / "out/results.json").read_bytes())
    write_card(stored / "exports/timm", results)
    for text in (format_summary(results), (stored / "exports/timm/README.md").read_text(encoding="utf-8")):
        assert f"{100 * results['accuracy']:.1f}" in text


@pytest.mark.parametrize("name", ["timm", "transformers", "pda"])
def test_an_export_from_a_newer_release_is_refused(stored, name):
    path = stored / "exports" / name / "config.json"
    config = json.loads(path.read_bytes())
    config["fairda_format_version"] += 99
    path.write_text(json.dumps(config))
    with pytest.raises(FairDAError, match="newer release"):
        load_model(path.parent)
