"""Unknown classes, several sources and no source, through whole runs."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load, load_file, save_file
from stored_examples import STORED, restore
from tiny import CLASSES, files_in, write_domain

from hf_fairda import FairDAError, adapt, embed, load_domain, pipeline
from hf_fairda.cli import main
from hf_fairda.training import committee

MEMORY = "class_statistics.safetensors"


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("come") / "street", (30, 30, 30), shift=30, seed=1)


@pytest.fixture
def stripes(tmp_path):
    pixels = np.tile(np.array([[0], [255]], np.uint8).repeat(8, 0), (3, 48))
    Image.fromarray(pixels).save(tmp_path / "stripes.png")
    return str(tmp_path / "stripes.png")


def test_an_unrelated_image_gets_low_confidence_and_a_usual_one_the_stock_models(adapt_tiny, street, stripes, tmp_path):
    adapt_tiny(target=street)
    ours, stock = (
        pipeline(tmp_path / "out/model", bf16=False),
        transformers.pipeline(model=str(tmp_path / "out/model"), task="image-classification"),
    )
    assert ours(stripes)[0]["score"] < 0.4 and ours(stripes)[0]["label"] == stock(stripes)[0]["label"]
    usual = str(street / "red/0.png")
    assert ours(usual)[0]["score"] == pytest.approx(stock(usual)[0]["score"], abs=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"method": "source_only", "max_steps": 60}, {"freeze_backbone": False, "max_steps": 3}]
)
def test_an_open_set_model_is_stock_and_scores_other_classes_as_unknown(
    adapt_tiny, street, stripes, tmp_path, options, capsys
):
    shutil.copytree(street, tmp_path / "test")
    (tmp_path / "test/zebra").mkdir()
    shutil.copy(stripes, tmp_path / "test/zebra")
    results = adapt_tiny(target=street, eval_data=tmp_path / "test", open_set=True, **options).results
    assert results["class_names"] == [*CLASSES, "unknown"] and results["run"]["export"] == "transformers"
    assert results["per_class"]["unknown"] == {"accuracy": 1.0, "images": 1} and results["h_score"] > 0.8
    for words in (
        ["--model", tmp_path / "out/model", "--data", tmp_path / "test", "--bf16", "false"],
        ["--predictions", tmp_path / "out/predictions.csv"],
        ["--predictions", tmp_path / "out/predictions.csv", "--data", tmp_path / "test"],
    ):
        assert main(["evaluate", *map(str, words)]) == 0
        line = next(line for line in capsys.readouterr().out.splitlines() if "H-score" in line)
        assert line.split()[1] == f"{100 * results['h_score']:.1f}"


def test_a_folder_named_unknown_alone_is_no_label(adapt_tiny, street, tmp_path):
    shutil.copytree(street / "red", tmp_path / "dump/unknown")
    assert "accuracy" not in adapt_tiny(target=tmp_path / "dump", open_set=True).results


@pytest.mark.parametrize("options", [[], ["--method", "dann", "--max_steps", "80"]])
def test_sources_are_matched_by_name_and_each_is_accounted_for(backbone, street, tmp_path, options, capsys):
    first = write_domain(tmp_path / "first", (12, 12))
    second = write_domain(tmp_path / "second", (1, 12, 12), shift=-20, names=["gone", "GREEN", "red"])
    shutil.rmtree(second / "gone")
    words = ["--source", first, "--target", street, "--source", second, "--backbone", backbone("dinov2"), *options]
    assert main(["train", *map(str, words), "--output_dir", str(tmp_path / "out")]) == 0
    results = json.loads((tmp_path / "out/results.json").read_bytes())
    assert results["class_names"] == CLASSES and results["worst_1"] > 0.6
    uses = results["run"]["sources"]
    assert [(use["name"], use["images"], use["own_classes"]) for use in uses] == [
        ("first", 24, ["blue"]),
        ("second", 24, ["red"]),
    ]
    assert sum(use["weight"] for use in uses) == pytest.approx(1) and "alone has red" in capsys.readouterr().out
    assert main(["train", "--recipe", str(tmp_path / "out/run.yaml"), "--output_dir", str(tmp_path / "again")]) == 0
    assert files_in(tmp_path / "again/model") == files_in(tmp_path / "out/model")


def test_sources_may_be_datasets_but_not_ids_beside_names(adapt_tiny, domains, tmp_path):
    assert len(adapt_tiny([load_domain(domains[0]), domains[1]], output_dir=None).results["run"]["sources"]) == 2
    with pytest.raises(FairDAError, match="One source numbers"):
        adapt_tiny([domains[0], write_domain(tmp_path / "ids", (2, 2, 2), names="012")])


@pytest.mark.parametrize("remembers", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"open_set": True},
        {"method": "cdan", "max_steps": 80},
    ],
)
def test_an_export_adapts_again_without_its_source(adapt_tiny, street, tmp_path, options, remembers):
    before = adapt_tiny(target=street, **options).results
    if not remembers:
        (tmp_path / "out/model" / MEMORY).unlink()
    night = write_domain(tmp_path / "night", (25, 25, 25), shift=-50, seed=2)
    run = adapt(target=night, output_dir=tmp_path / "next", backbone=tmp_path / "out/model", bf16=False)
    assert run.results["class_names"] == before["class_names"] and run.results["run"]["source_images"] == 0
    assert run.results["accuracy"] >= run.results["baseline"]["accuracy"] - 0.02
    assert run.results["run"]["export"] in ("timm", "transformers") and (tmp_path / "next/model" / MEMORY).exists()
    assert "with no source images" in (tmp_path / "next/model/README.md").read_text("utf-8")


def test_an_export_cannot_vouch_for_itself(adapt_tiny, street, tmp_path):
    adapt_tiny(target=street)
    stored = load((file := tmp_path / "out/model" / MEMORY).read_bytes())
    verdicts = []
    for change in (lambda: None, lambda: save_file(stored | {"reliability": torch.tensor(0.6)}, file), file.unlink):
        change()
        estimates = adapt(None, street, backbone=tmp_path / "out/model", bf16=False).results["estimates"]
        verdicts.append(estimates["verdict"] == "good")
    assert verdicts == [True, False, False] and "remembers nothing" in " ".join(estimates["reasons"])


def test_without_a_source_the_loop_goes_on_and_the_other_encoders_help(
    hub_stand_ins, domains, street, tmp_path, monkeypatch
):
    monkeypatch.setattr(committee, "_LEAST_WEIGHT", 0)
    first = adapt(domains[0], street, "out", bf16=False).results["run"]["labelled_by"]
    (tmp_path / "labels.csv").write_text("red/0.png,red\nblue/0.png,blue\n")
    words = ["--backbone", "out/model", "--target", str(street), "--target_labels", "labels.csv", "--bf16", "false"]
    assert main(["train", *words, "--output_dir", "next"]) == 0
    assert main(["train", "--recipe", "next/run.yaml", "--output_dir", "again"]) == 0
    assert files_in(tmp_path / "again/model") == files_in(tmp_path / "next/model")
    results = json.loads((tmp_path / "next/results.json").read_bytes())
    assert results["run"]["labelled_by"] == ["model", *first[1:]] and len(first) > 1
    assert results["num_scored"] == 88 and results["accuracy"] > 0.8


@pytest.mark.parametrize("name", ["timm", "transformers", "relu_timm", "pda"])
def test_an_export_of_the_first_release_adapts_again(street, tmp_path, name):
    export = restore(STORED / "v1", tmp_path) / "exports" / name
    assert len(adapt(None, street, backbone=export, bf16=False).predict()) == 90


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "auto"}, "needs --source"),
        ({}, "no trained classifier"),
        ({"method": "cdan"}, "--method cdan needs --source"),
        ({"freeze_backbone": False}, "--freeze_backbone false needs --source"),
        ({"teacher": "auto"}, "--teacher needs --source"),
    ],
)
def test_what_needs_a_source_says_so(adapt_tiny, options, message):
    with pytest.raises(FairDAError, match=message):
        adapt_tiny(None, **options)


def test_the_export_holds_no_feature_of_a_single_image(adapt_tiny, backbone, tmp_path):
    source, target = write_domain(tmp_path / "a", (20, 20, 1)), write_domain(tmp_path / "b", (30, 30), seed=1)
    adapt_tiny(source, target)
    features = torch.cat(
        [torch.from_numpy(embed(one, backbone=backbone("dinov2"), bf16=False)) for one in (source, target)]
    )
    stored = load_file(tmp_path / "out/model" / MEMORY)
    assert stored["own:classes"].tolist() == [0, 1]
    for means in (stored["own:means"], stored["own:means"] - stored["own:shift"]):
        assert torch.cdist(means, features).min() > 0.02 * features.std(0).norm()


def test_damaged_statistics_are_named(adapt_tiny, street, tmp_path):
    adapt_tiny(target=street)
    (tmp_path / "out/model" / MEMORY).write_bytes(b"cut")
    with pytest.raises(FairDAError, match=f"{MEMORY} is damaged"):
        pipeline(tmp_path / "out/model")
