"""`review.csv` out, and `--target_labels` in."""

import csv
import json
import shlex
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny import CLASSES, files_in, write_domain

from hf_fairda import FairDAError, load_domain
from hf_fairda.cli import main
from hf_fairda.features import store


def rows_of(file):
    with open(file, encoding="utf-8", newline="") as opened:
        return list(csv.DictReader(opened))


def true_class(path):
    return Path(path).parent.name


def fill(file, label=true_class, count=None):
    """As a person does, in place."""
    rows = rows_of(file)
    with open(file, "w", encoding="utf-8", newline="") as opened:
        filled = (
            [row["path"], label(row["path"]) * (at < (count or 999)), row["suggestion"]] for at, row in enumerate(rows)
        )
        csv.writer(opened).writerows([rows[0], *filled])
    return {row["path"] for row in rows[:count]}


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("loop") / "street", (30, 30, 30), shift=30, seed=1)


@pytest.fixture
def run(adapt_tiny, street):
    return lambda **options: adapt_tiny(**{"target": street, "review_size": 12} | options)


@pytest.fixture
def teach(run, tmp_path):
    def with_text(text, encoding="utf-8", **options):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return run(target_labels=tmp_path / "labels.csv", **{"output_dir": None} | options)

    return with_text


def test_the_printed_command_continues_without_encoding_and_keeps_every_round(run, tmp_path, capsys, monkeypatch):
    printed, taught = repr(run()), set()
    assert (
        printed.startswith("Verdict: ") and [row["label"] for row in rows_of(tmp_path / "out/review.csv")] == [""] * 12
    )
    monkeypatch.setattr(store, "encode", None)
    for before, after in (("out", "out-round2"), ("out-round2", "out-round3")):
        taught |= fill(tmp_path / before / "review.csv", count=5)
        assert main(shlex.split(printed.splitlines()[-1])[1:]) == 0
        printed, results = capsys.readouterr().out, json.loads((tmp_path / after / "results.json").read_bytes())
        assert results["run"]["taught_images"] == len(taught) and results["num_scored"] == 90 - len(taught)
        assert {row["path"] for row in rows_of(tmp_path / after / "taught.csv")} == taught
        assert not taught & {row["path"] for row in rows_of(tmp_path / after / "review.csv")}
        assert {row["path"] for row in rows_of(tmp_path / after / "predictions.csv") if not row["label"]} == taught
    assert len(taught) == 10
    words = ["--model", tmp_path / after / "model", "--data", Path(min(taught)).parents[1], "--bf16", "false"]
    monkeypatch.undo()
    assert main(["evaluate", *map(str, words)]) == 0 and "80 labelled images" in capsys.readouterr().out
    assert main(["evaluate", "--predictions", str(tmp_path / after / "predictions.csv"), *map(str, words[2:4])]) == 0
    assert "80 labelled images" in capsys.readouterr().out


@pytest.mark.parametrize(
    "options", [{}, {"method": "source_only", "max_steps": 80}, {"method": "cdan", "max_steps": 80}]
)
def test_labels_overrule_the_source_for_any_method(run, street, tmp_path, options):
    shutil.copytree(street, target := tmp_path / "swapped")
    for old, new in (("red", "was"), ("blue", "red"), ("was", "blue")):
        (target / old).rename(target / new)
    assert run(target=target, **options).results["accuracy"] < 0.5
    fill(tmp_path / "out/review.csv")
    results = run(target=target, target_labels=tmp_path / "out/review.csv", output_dir=None, **options).results
    assert results["accuracy"] > 0.8 and "blue, red look like each other" in " ".join(results["estimates"]["reasons"])


def test_the_targets_own_labels_change_nothing_but_the_scores(run, street, tmp_path):
    labelled = load_domain(street)
    first, second = (run(target=target, output_dir=None) for target in (labelled, labelled.remove_columns("label")))
    assert all(first.results[key] == second.results[key] for key in ("estimates", "review"))
    assert first.predict().confidence.tolist() == second.predict().confidence.tolist()


def test_a_filled_review_outlives_any_run_in_its_folder(run, tmp_path):
    run()
    taught = fill(review := tmp_path / "out/review.csv", count=4)
    filled = review.read_bytes()
    run(overwrite_output_dir=True)
    assert (tmp_path / "out/review-1.csv").read_bytes() == filled
    fill(review, count=4)
    run(overwrite_output_dir=True, target_labels=review)
    assert {row["path"] for row in rows_of(tmp_path / "out/taught.csv")} == taught
    assert main(["train", "--recipe", str(tmp_path / "out/run.yaml"), "--output_dir", str(tmp_path / "again")]) == 0
    assert (tmp_path / "again/predictions.csv").read_bytes() == (tmp_path / "out/predictions.csv").read_bytes()
    run(overwrite_output_dir=True)
    assert sorted(path.name for path in (tmp_path / "out").glob("[rt]*.csv")) == [
        "review-1.csv",
        "review.csv",
        "taught-1.csv",
    ]


def test_someone_elses_review_is_in_the_way(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/review.csv").write_text("film,stars\n")
    with pytest.raises(FairDAError, match="in the way"):
        run(overwrite_output_dir=True)
    assert files_in(tmp_path / "out") == {"review.csv": b"film,stars\n"}


def test_a_reviews_images_are_never_a_test_set(run, street, tmp_path):
    run(review_size=20)
    picked = fill(tmp_path / "out/review.csv")
    lines = (f"{path},{true_class(path) * (str(path) in picked)}\n" for path in street.rglob("*.png"))
    (tmp_path / "all.csv").write_text("path,label\n" + "".join(lines))
    for options in ({"target": tmp_path / "all.csv"}, {"eval_data": tmp_path / "out/review.csv"}):
        results = run(output_dir=None, review_size=20, **options).results
        assert "accuracy" not in results and "--target_labels" in " ".join(results["notes"])


SAVED = {
    "excel": "Round 1;;\r\n\r\nPath;Label;Suggestion\r\nred/0.png; RED ;\r\n;;\r\nblue/1.png;blue;red\r\nred/2.png;;",
    "another machine": "label\tfile\nred\tC:\\street\\red\\0.png\nblue\tC:\\street\\blue\\1.png\n?\tgreen/2.png\n",
    "joined": "path,label\nred/0.png,red\nblue/1.png,\n\ufeffpath,label\nblue/1.png,blue\nstreet/red/0.png,Red",
    "no header": "red/0.png,red\nblue/1.png,blue\ngreen/2.png,\n",
    "a list": "red/0.png red\nblue/1.png blue\ngreen/2.png\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_teaches_the_same_however_it_was_saved(teach, text, encoding):
    clean = teach("path,label\nred/0.png,red\nblue/1.png,blue\n").results
    assert teach(text, encoding).results == clean and clean["run"]["taught_images"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label,suggestion\nred/0.png,,red\n", "no label yet"),
        ("path,label\nred/0.png,red\nstreet/red/0.png,blue\n", r"two labels: 'red' \(.*line 2\) and 'blue' \(.*line 3"),
        ("path,label\nred/0.png,red\nred/99.png,red\n", r"'red/99.png' \(.*line 3"),
        ("path,label\n0.png,red\n", "fits 3 images"),
        ("path,label\nred/0.png,2\n", "Write the names"),
        ("path,label\nred/0.png,greeen\n", "Did you mean 'green'"),
        ("path,label\nred/0.png,unknwon\n", "Did you mean 'unknown'"),
        ("path,label\nred/0.png,red or blue?\n", "Did you mean 'red'"),
        ("path,label\nred/0.png,n/a\n", "names no class"),
        ("path,remark\nred/0.png,red\n", "which columns"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(teach, text, message):
    with pytest.raises(FairDAError, match=message):
        teach(text)


@pytest.mark.parametrize(("form", "encoding"), [("NFC", "cp1252"), ("NFD", "utf-8")])
def test_accents_survive_a_spreadsheet(teach, tmp_path, form, encoding):
    source, target = (write_domain(tmp_path / name, (4, 4, 4), names=["blé", "grün", "red"]) for name in "ab")
    text = unicodedata.normalize(form, "path;label\r\nblé/0.png;blé\r\ngrün/1.png;Grün\r\n")
    results = teach(text, encoding, source=source, target=target).results
    assert results["run"]["taught_images"] == 2 and len(results["class_names"]) == 3


def test_a_new_class_and_unknown_are_learnt(teach, street, tmp_path):
    shutil.copytree(street, target := tmp_path / "wider")
    rng = np.random.default_rng(0)
    for name, colour in (("yellow", (240, 240, 0)), ("violet", (240, 0, 240))):
        (target / name).mkdir()
        for index in range(20):
            pixels = (colour + rng.normal(0, 20, (37, 45, 3))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(target / name / f"{index}.png")
    lines = (f"yellow/{index}.png,yellow\nviolet/{index}.png,Unknown\n" for index in range(3))
    results = teach("".join(lines), target=target).results
    assert results["class_names"] == [*CLASSES, "yellow", "unknown"]
    assert min(results["per_class"][name]["accuracy"] for name in ("yellow", "unknown")) > 0.8


def test_images_without_files_are_reviewed_by_their_rows(run, street, tmp_path):
    target = load_domain(street).map(lambda row: {"image": row["image"].copy()}, keep_in_memory=True)
    assert "adapt(..., target_labels=" in repr(run(target=target))
    fill(tmp_path / "out/review.csv", lambda path: CLASSES[int(path.rpartition("-")[2]) // 30])
    results = run(target=target, target_labels=tmp_path / "out/review.csv", output_dir=None).results
    assert results["run"]["taught_images"] == 12 and results["accuracy"] > 0.8
