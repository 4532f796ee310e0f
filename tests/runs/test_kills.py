"""SIGKILL at random moments, and while each kind of file is being written."""

import glob
import multiprocessing
import random
import time

import pytest

pytestmark = pytest.mark.slow
WRITES = [
    "cache/features/*/.*.partial",
    "out/checkpoint-*/.*.partial",
    "out/checkpoint-*/optimizer.pt",
    "out/.fairda-staging/model/*",
    "out/model/*",
]
RUN = "import os, hf_fairda.cli as cli; os.environ['FAIRDA_CACHE'] = cache; raise SystemExit(cli.main(words))"


@pytest.mark.parametrize("family", ["dinov2", "timm_cnn"])
@pytest.mark.parametrize("frozen", ["true", "false"])
def test_a_killed_run_resumes_to_the_same_bits(backbone, domains, tmp_path, family, frozen):
    # Forking from a server that has the imports puts every kill inside the run's own work.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["hf_fairda.runs.adapt", "hf_fairda.models.export.portable", "timm", "transformers.pipelines"]
    )

    def start(folder):
        words = ["train", "--source", domains[0], "--target", domains[1], "--backbone", backbone(family)]
        words += ["--freeze_backbone", frozen, "--method", "centroida+vill", "--max_steps", 60, "--save_steps", 4]
        words += ["--save_total_limit", 1, "--per_device_train_batch_size", 4, "--resume_from_checkpoint", "true"]
        words += ["--disable_tqdm", "true", "--output_dir", folder / "out"]
        process = context.Process(
            target=exec, args=(RUN, {"words": list(map(str, words)), "cache": str(folder / "cache")})
        )
        process.start()
        return process

    def outcome(folder):
        process = start(folder)
        process.join()
        assert process.exitcode == 0
        return [(folder / "out" / name).read_bytes() for name in ("model/model.safetensors", "predictions.csv")]

    expected, started = outcome(tmp_path / "whole"), time.monotonic()
    assert outcome(tmp_path / "timed") == expected
    duration, rng = time.monotonic() - started, random.Random(0)
    watched = [pattern for pattern in WRITES if frozen == "true" or not pattern.startswith("cache")]
    moments, attempts = watched + [None] * (20 - len(watched)), 0
    while moments:
        attempts += 1
        assert attempts < 60, f"the run kept finishing before {moments[0]}"
        folder = tmp_path / str(attempts)
        process = start(folder)
        if moments[0] is None:
            process.join(rng.uniform(0, duration))
        while moments[0] and process.is_alive() and not glob.glob(moments[0], root_dir=folder):
            pass
        process.kill()
        process.join()
        if process.exitcode == -9:
            assert outcome(folder) == expected
            moments.pop(0)
