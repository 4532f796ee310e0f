"""Repeated options, and what the commands print."""

import os
import subprocess
import sys

import pytest
import torch
from domain_files import write
from hub_stand_in import HubStandIn
from tiny import write_domain

from hf_fairda.cli import main
from hf_fairda.cli.flags import merge_repeats, parse_flags
from hf_fairda.config.values import parse_pairs
from hf_fairda.runs import prediction
from hf_fairda.runtime import devices


@pytest.mark.parametrize("again", ["--target=b", "--target b", "--eval-data b"])
def test_a_second_input_is_refused(again, capsys):
    assert main(["train", "--source", "a", "--target", "a", "--eval_data", "a", *again.split()]) == 2
    assert "given twice" in capsys.readouterr().err


def test_repeated_lists_and_settings_add_up():
    words = ["--teacher=a", "--method_args", "x=1", "--teacher", "b", "c", "--method_args", "y=2"]
    flags = parse_flags(merge_repeats(words))
    assert flags["teacher"] == ["a", "b", "c"] and parse_pairs(flags["method_args"]) == {"x": "1", "y": "2"}


def test_escapes_in_names_never_reach_the_terminal(backbone, tmp_path, capsys):
    source = write_domain(tmp_path / "s", (3, 3, 3), names=["a\x1b[2J", "b", "c"])
    target = write_domain(tmp_path / "t", (3, 3, 3), seed=1, names=["b", "c", "d\x1b]0;x\x07"])
    write(target / "b/\x1b[31m.png", "broken")
    out = ["--backbone", backbone(), "--output_dir", tmp_path / "out"]
    for words in (
        ["train", "--source", source, "--target", target, *out],
        ["predict", "--model", tmp_path / "out/model", "--data", target, "--output", tmp_path / "p.csv"],
        ["evaluate", "--model", tmp_path / "out/model", "--data", source],
    ):
        assert main(list(map(str, words))) == 0
        printed = "".join(capsys.readouterr())
        assert "\\x1b" in printed and "\x1b" not in printed and "\x07" not in printed


def test_a_log_in_a_windows_code_page_gets_the_tables_and_no_bars(backbone, domains, tmp_path):
    data = ["--backbone", backbone("dinov2"), "--max_steps", 3]
    grid = ["benchmark", "--data", domains[0].parent, "--methods", "mcc", "--seeds", 0, "--output_dir", tmp_path / "a"]
    train = ["train", "--source", domains[0], "--target", domains[1], "--method", "mcc", "--output_dir", tmp_path / "b"]
    commands = [list(map(str, words + data)) for words in (grid, train)]
    program = f"from hf_fairda.cli import main; assert not any(map(main, {commands}))"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, check=True)
    assert b"| mcc |" in output.stdout and b"%|" not in output.stdout + output.stderr
    assert b"leaked" not in output.stderr


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_the_device_and_threads_can_be_chosen(adapt_tiny, domains, tmp_path, monkeypatch, command):
    adapt_tiny()
    seen, encoder, before = [], prediction.Encoder, torch.get_num_threads()
    monkeypatch.setattr(devices, "best_device", lambda: torch.device("meta"))
    monkeypatch.setattr(prediction, "Encoder", lambda *given: seen.append(given[1].threads) or encoder(*given))
    words = [command, "--model", tmp_path / "out/model", "--data", domains[1], "--output", tmp_path / "new"]
    assert main([*map(str, words), "--use_cpu", "--cpu_threads", "3"]) == 0
    assert seen == [3] and torch.get_num_threads() == before


def test_a_run_asks_the_hub_who_it_is_once(adapt_tiny, tmp_path, monkeypatch):
    with HubStandIn() as hub:
        hub.use_in_process(monkeypatch, tmp_path)
        assert adapt_tiny(push_to_hub=True).url.endswith("tester/out")
    assert sum("whoami" in str(request) for request in hub.requests) == 1
