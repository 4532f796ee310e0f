"""`Results` is the one shape of results.json."""

import json
from typing import Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

from hf_fairda.cli import main
from hf_fairda.evaluation.results import Results, as_metrics, worst_size


def check(value, kind):
    if is_typeddict(kind):
        hints = get_type_hints(kind)
        assert kind.__required_keys__ <= value.keys()
        for key, item in value.items():
            check(item, float if worst_size(key) else hints[key])
    elif get_origin(kind) in (list, dict):
        assert isinstance(value, get_origin(kind))
        for item in value.values() if isinstance(value, dict) else value:
            check(item, get_args(kind)[-1])
    elif get_origin(kind) is Literal:
        assert value in get_args(kind)
    elif kind is not Any:
        assert isinstance(value, kind), (value, kind)


def test_train_evaluate_and_benchmark_write_it(adapt_tiny, backbone, domains, tmp_path):
    adapt_tiny()
    grid = ["--data", domains[0].parent, "--backbone", backbone(), "--methods", "fairem", "--seeds", 0]
    for words in (
        ["evaluate", "--model", tmp_path / "out/model", "--data", domains[1], "--output", tmp_path / "a/results.json"],
        ["evaluate", "--predictions", tmp_path / "out/predictions.csv", "--output", tmp_path / "b/results.json"],
        ["benchmark", *grid, "--output_dir", tmp_path / "c"],
    ):
        assert main(list(map(str, words))) == 0
    assert len(written := list(tmp_path.rglob("results.json"))) == 5
    for path in written:
        check(json.loads(path.read_bytes()), Results)


def test_class_names_stay_apart_in_the_characters_that_trackers_take():
    names = as_metrics({"per_class": {name: {"accuracy": 1.0} for name in ("a+", "a/", "a b", "é")}}, "eval")
    assert len(names) == 4 and not any("+" in name or name.count("/") > 1 for name in names)
