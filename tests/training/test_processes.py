"""Real launches of two CPU processes over loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from process_worker import CASES, train_case
from tiny import write_domain

from hf_fairda import FairDAArguments, FairDAError, adapt

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="names the loopback device"),
    pytest.mark.xdist_group("processes"),
]
TESTS = Path(__file__).parents[1] / "support"


def launch(script, *words, port, machines=1, rank=0, **environment):
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
    command += ["--num_machines", machines, "--machine_rank", rank, "--same_network"]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, script, *words]
    environment |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.Popen(list(map(str, command)), env=os.environ | environment)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def finish(*launches):
    try:
        return [process.wait(timeout=400) for process in launches]
    finally:
        for process in launches:
            process.terminate()


@pytest.fixture(scope="module")
def root(backbone, domains, tmp_path_factory):
    root = shutil.copytree(domains[0].parent, tmp_path_factory.mktemp("processes") / "root")
    for _, family, *_ in CASES.values():
        shutil.copytree(backbone(family), root / family, dirs_exist_ok=True)
    return root


@pytest.fixture(scope="module")
def ranks(root):
    assert finish(
        launch(TESTS / "process_worker.py", root / "two", port=free_port(), FAIRDA_CACHE=str(root / "cache"))
    ) == [0]
    return [torch.load(root / f"two/rank{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", CASES)
def test_state_is_equal_on_both_ranks(ranks, name):
    torch.testing.assert_close(ranks[0][name], ranks[1][name], atol=0, rtol=0)


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("batch norm", "resumed")])
def test_two_processes_match_one_with_the_doubled_batch(ranks, root, name):
    torch.testing.assert_close(ranks[0][name], train_case(name, root / "one", 8), atol=2e-4, rtol=2e-3)


def test_two_processes_resume_exactly(ranks):
    torch.testing.assert_close(ranks[1]["resumed"], ranks[1]["tuned atdoc"], atol=0, rtol=0)


def test_each_image_is_encoded_by_one_process(ranks):
    first, second = ranks[0]["decoded"], ranks[1]["decoded"]
    assert (len(first), len(second)) == (18, 17) and len({*first, *second}) == 35


def test_two_machines_with_caches_of_their_own(root):
    words = ["--source", root / "studio", "--target", root / "street", "--backbone", root / "dinov2"]
    words += ["--method", "centroida+vill", "--max_steps", 4, "--output_dir", root / "machines"]
    script, port = TESTS.parents[1] / "scripts/train.py", free_port()
    machines = [
        launch(script, *words, port=port, machines=2, rank=rank, FAIRDA_CACHE=str(root / f"cache{rank}"))
        for rank in range(2)
    ]
    assert finish(*machines) == [0, 0]
    results = json.loads((root / "machines/results.json").read_bytes())
    assert results["num_scored"] == 17 and results["identity"]["batch size"] == [100, 1]


def test_processes_that_have_not_joined_up_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(FairDAArguments, "world_size", 1)
    monkeypatch.setattr("accelerate.state.PartialState._prepare_backend", lambda *_, **__: (None, "NO"))
    with pytest.raises(FairDAError, match="not joined up"):
        FairDAArguments(tmp_path)


SLOW_FIRST = """
import sys, time
from hf_fairda.cli import main
from hf_fairda.runs import job
from hf_fairda.runtime.processes import process_index

read = job.prepare_domains
job.prepare_domains = lambda *given, **named: time.sleep(0 if process_index() else 20) or read(*given, **named)
sys.exit(main(["train", *sys.argv[1:]]))
"""


def test_the_others_wait_out_a_download_that_outlasts_the_timeout(root, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_FIRST)
    words = ["--source", root / "studio", "--target", root / "street", "--backbone", root / "timm_cnn"]
    words += ["--output_dir", tmp_path / "out", "--ddp_timeout", 15]
    assert finish(launch(tmp_path / "slow.py", *words, port=free_port())) == [0]
    assert (tmp_path / "out/results.json").exists()


def test_two_processes_choose_the_encoder_and_predict_as_one_does(hub_stand_ins, domains, tmp_path):
    target = write_domain(tmp_path / "street", (16, 16, 16), shift=30, seed=1)
    words = ["--source", domains[0], "--target", target, "--output_dir", "two", "--bf16", "false"]
    assert finish(launch(TESTS.parents[1] / "scripts/train.py", *words, port=free_port())) == [0]
    one, two = adapt(domains[0], target, bf16=False).results, json.loads((tmp_path / "two/results.json").read_bytes())
    assert (two["run"]["labelled_by"], two["per_class"]) == (one["run"]["labelled_by"], one["per_class"])
