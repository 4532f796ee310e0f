"""ONNX, `--top_k`, streaming, the forecast and the cache's limit."""

import csv
import os
import subprocess
import sys
import tracemalloc

import onnxruntime
import pytest
import torch
from pandas.testing import assert_frame_equal
from PIL import Image
from tiny import CLASSES, write_domain

from hf_fairda import FairDAError, embed, load_domain, pipeline
from hf_fairda.cli import main
from hf_fairda.data import stream
from hf_fairda.data.images import ImageRows
from hf_fairda.features import forecast
from hf_fairda.features.cache import FeatureCache, trim_cache
from hf_fairda.models.export.onnx_client import classify
from hf_fairda.models.preprocessing import ProcessorPreprocessing


def command(*words):
    return main(list(map(str, words)))


def rows_of(file):
    return list(csv.DictReader(file.read_text("utf-8").splitlines()))


@pytest.mark.parametrize(
    ("family", "options"),
    [("dinov2", {"open_set": True}), ("siglip", {}), ("timm_cnn", {"method": "cdan", "max_steps": 3})],
)
def test_an_onnx_file_answers_as_predict_does(adapt_tiny, domains, tmp_path, family, options):
    adapt_tiny(family=family, **options)
    assert command("export", "--model", tmp_path / "out/model", "--output", file := tmp_path / "model.onnx") == 0
    Image.new("RGB", (61, 40)).save(tmp_path / "black.png")
    files = [str(path) for path in (tmp_path / "black.png", domains[1] / "red/0.png", domains[1] / "blue/1.png")]
    ours = pipeline(tmp_path / "out/model", bf16=False)(files, top_k=None)
    for found, wanted in zip(classify(onnxruntime.InferenceSession(file), files), ours, strict=True):
        assert found == pytest.approx({entry["label"]: entry["score"] for entry in wanted}, abs=0.02)
    assert os.fsencode(os.path.dirname(torch.__file__)) not in file.read_bytes()


def test_the_printed_program_runs_without_torch(adapt_tiny, domains, tmp_path, capsys):
    adapt_tiny(family="transformers_cnn")
    assert command("export", "--model", tmp_path / "out/model", "--output", tmp_path / "it's.onnx") == 0
    Image.open(domains[1] / "red/0.png").save(tmp_path / "image.jpg")
    program = capsys.readouterr().out.partition("To use it:")[2] + "\nimport sys; assert 'torch' not in sys.modules"
    printed = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert all(f"'{name}': " in printed.stdout for name in CLASSES)


def test_an_onnx_file_that_cannot_be_checked_or_fails_is_not_written(
    adapt_tiny, domains, tmp_path, capsys, monkeypatch
):
    adapt_tiny()
    (tmp_path / "out/predictions.csv").unlink()
    words = ["export", "--model", tmp_path / "out/model", "--output", tmp_path / "onnx/model.onnx"]
    assert command(*words) == 2 and "--data" in capsys.readouterr().err
    usual = ProcessorPreprocessing.plain_steps
    monkeypatch.setattr(ProcessorPreprocessing, "plain_steps", lambda self: usual(self) | {"shortest_side": 40})
    assert command(*words, "--data", domains[1]) == 2 and "centre crop" in capsys.readouterr().err
    assert not list((tmp_path / "onnx").iterdir())


def test_top_k_lists_the_next_classes_in_order(adapt_tiny, domains, tmp_path):
    run, words = adapt_tiny(), ["predict", "--model", tmp_path / "out/model", "--data", domains[1], "--bf16", "false"]
    assert command(*words, "--top_k", 9, "--output", tmp_path / "top.csv") == 0
    for row, plain in zip(rows_of(tmp_path / "top.csv"), rows_of(tmp_path / "out/predictions.csv"), strict=True):
        assert [row[name] for name in ("path", "prediction", "label")] == [
            plain[name] for name in ("path", "prediction", "label")
        ]
        shares = [float(row[f"confidence{rank}"]) for rank in ("", "_2", "_3")]
        assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1, abs=1e-5)
        assert sorted(row[f"prediction{rank}"] for rank in ("", "_2", "_3")) == CLASSES
    assert command("evaluate", "--predictions", tmp_path / "top.csv") == 0
    assert command(*words, "--top_k", 0, "--output", tmp_path / "none.csv") == 2
    assert run.predict(top_k=2).prediction_2.tolist() == run.predict(domains[1], top_k=2).prediction_2.tolist()


@pytest.mark.parametrize("as_list", [False, True])
def test_chunks_change_no_prediction(adapt_tiny, tmp_path, monkeypatch, as_list):
    run, data = adapt_tiny(), write_domain(tmp_path / "new", (5, 4, 3), seed=3, names=["blue", "blue green", "Red"])
    for name in ("0.png", "1.png", "2.png"):
        (data / "Red" / name).write_bytes(b"cut")
    paths = ImageRows(load_domain(data)).paths
    if as_list:
        (data := tmp_path / "list.csv").write_text("".join(f"{path},{path.split('/')[-2]}\n" for path in paths))
    with pytest.warns(UserWarning):
        whole = run.predict(data)
        monkeypatch.setattr(stream, "CHUNK_ROWS", 3)
        assert_frame_equal(run.predict(data), whole)
    assert whole.path.tolist() == paths[3:] and whole.label.count() == 5


def test_a_folders_listing_does_not_grow_with_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "CHUNK_ROWS", 100)
    peaks = []
    for count in (10, 500, 10_000):
        for index in range(count):
            (tmp_path / f"{index}.jpg").touch()
        tracemalloc.start()
        assert sum(len(chunk) for chunk, _ in stream.Stream(tmp_path, None, CLASSES)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 50 * 10_000


def test_a_run_says_how_long_encoding_will_take_unless_it_is_cached(adapt_tiny, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FAIRDA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(forecast, "_WORTH_SAYING", 1e-9)
    for is_said in (True, False):
        adapt_tiny(output_dir=None, per_device_eval_batch_size=2, dataloader_num_workers=1)
        assert ("Encoding 35 images with 1 encoder will take about" in capsys.readouterr().err) == is_said
    assert [forecast.duration(seconds) for seconds in (1, 100, 200, 9000)] == [
        "1 second",
        "100 seconds",
        "3 minutes",
        "2 hours",
    ]


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRDA_CACHE", str(tmp_path))
    caches = [FeatureCache(name, 8) for name in "abc"]
    for age, cache in enumerate(caches):
        cache.add(["image"], torch.ones(1, 8))
        os.utime(next(cache.folder.iterdir()), (age, age))
    caches[0].read_into(torch.empty(1, 8), ["image"])
    trim_cache(2 * caches[0].record.itemsize)
    assert [cache.held() for cache in caches] == [{b"image"}, set(), {b"image"}]


def test_the_limit_holds_after_encoding_and_a_bad_one_is_named(backbone, domains, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRDA_CACHE", str(tmp_path))
    monkeypatch.setenv("FAIRDA_CACHE_GB", "0")
    assert len(embed(domains[0], backbone=backbone())) == 18 and not list(tmp_path.rglob("*.rows"))
    monkeypatch.setenv("FAIRDA_CACHE_GB", "5GB")
    with pytest.raises(FairDAError, match="FAIRDA_CACHE_GB takes a number"):
        embed(domains[0], backbone=backbone())
