import csv
import random

import datasets
import pytest
from sample_results import HOSTILE_NAMES

from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.prediction_file import PredictionRow, read_predictions, write_predictions
from hf_fairda.evaluation.prediction_scores import score_predictions_file

CLEAN = "path,prediction,label\na.jpg,cat,cat\nb.jpg,cat,big dog\nc.jpg,big dog,big dog\nd.jpg,cat,cat\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "predictions.csv"


def score(file, text, data=None, encoding="utf-8"):
    file.write_bytes(text.encode(encoding))
    return score_predictions_file(file, None, data)


def images(labels_by_path):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog", "owl"]))
    return datasets.Dataset.from_dict({"image": list(labels_by_path), "label": list(labels_by_path.values())}, features)


PETS = {"/data/home/cat/1.jpg": 0, "/data/home/cat/2.jpg": 0, "/data/home/dog/1.jpg": 1}


@pytest.mark.parametrize(("labelled", "header"), [(True, ",label"), (False, "")])
def test_columns(file, labelled, header):
    write_predictions(file, iter([PredictionRow("/a.jpg", "cat", 0.5, "dog")]), labelled)
    assert file.read_text().splitlines() == [
        f"path,prediction,confidence{header}",
        "/a.jpg,cat,0.500000" + header.replace("label", "dog"),
    ]


def test_any_name_comes_back_and_none_is_a_formula(file):
    rng = random.Random(0)
    names = HOSTILE_NAMES + ["-2", "'-2", "-2+3", "@SUM(A1)"]
    names += ["".join(rng.choices("=+-@'\",;\t\n 1a", k=rng.randint(1, 6))).strip() or "a" for _ in range(500)]
    rows = [PredictionRow(name, name, 0.25, name) for name in names] + [PredictionRow("/a.jpg", "a", 1.0, None)]
    write_predictions(file, rows, labelled=True)

    assert read_predictions(file) == rows
    with file.open(encoding="utf-8", newline="") as text:
        risky = {cell for row in csv.reader(text) for cell in row if cell.startswith(("=", "+", "-", "@"))}
    assert all(cell[0] == "-" and cell[1:].isdigit() for cell in risky)


def test_a_failure_midway_keeps_the_old_file(file):
    def rows():
        yield PredictionRow("a", "b", 1.0)
        raise OSError("disk full")

    file.write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_predictions(file, rows(), labelled=False)
    assert (file.read_text(), list(file.parent.iterdir())) == ("old", [file])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace(",", ";").replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("a.jpg", "# checked, twice\na.jpg"), "utf-8"),
        (f"```csv\n{CLEAN}```", "utf-8"),
        (CLEAN.replace(",", " , ").replace("\n", "\r"), "utf-8"),
        ("Predictions,,\nRun of 3 May\n\n" + CLEAN.replace("\n", "\n,,\n"), "utf-8"),
        (CLEAN.replace("path,prediction,label", "File Name,Predicted Class,True_Label"), "utf-8"),
        (CLEAN.replace(".jpg,cat", ".jpg,CAT").replace(".jpg,big dog", ".jpg,Big_Dog"), "utf-8"),
        (CLEAN.replace("c.jpg", "path,prediction,label\nc.jpg"), "utf-8"),
        (",y_true,y_pred\n0,cat,cat\n1,big dog,cat\n2,big dog,big dog\n3,cat,cat", "utf-8"),
    ],
)
def test_files_as_people_save_them_score_alike(file, text, encoding):
    results = score(file, text, encoding=encoding)
    assert results == score(file, CLEAN)
    assert (results["accuracy"], results["worst_1"], results["notes"]) == (0.75, 0.5, [])


def test_ids_that_pandas_wrote_as_floats_are_ids(file):
    assert score(file, "label,prediction\n1,1.0\n2,1.0\n-1,2.0")["per_class"] == {
        "1": {"accuracy": 1.0, "images": 1},
        "2": {"accuracy": 0.0, "images": 1},
    }


def test_odd_but_real_class_names_are_classes(file):
    results = score(file, "label,prediction\n0,0\n1,A\nA,A\nNa,Na\nnone,A")
    assert list(results["per_class"]) == ["0", "1", "A", "Na", "none"]


def test_unknown_and_empty_predictions_are_wrong_and_every_oddity_is_noted(file):
    results = score(file, CLEAN + "e.jpg,owl,cat\nf.jpg,,cat\na.jpg,cat,\n")
    assert results["per_class"]["cat"] == {"accuracy": 0.5, "images": 4}
    assert list(results["per_class"]) == ["big dog", "cat"]
    assert [note.rpartition(": ")[2] for note in results["notes"]] == ["1.", "owl.", "1 row.", "1 row."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column named 'prediction'"),
        ("a.jpg,cat,cat", "no column named 'prediction'"),
        ("prediction,label\n", "no predictions"),
        ("path,prediction\na.jpg,cat", "no labels"),
        ("prediction,label,Label\na,a,b", "two columns named"),
        ("prediction,label\na,a\na,b,c", "line 3, has more cells"),
        ('prediction,label\na,"a\nb,b', "quote that is not closed"),
        ("prediction,label\n,a\n,b", "no predictions"),
        ("prediction,label\ncat,cat\ncat,NA\ncat,NA", "label 'NA', which seems no class"),
        ("label,prediction\n0,0\n1,1\nTotal,2", "label 'Total'"),
        (CLEAN + "Total,,4", "line 6, names no image"),
        ("prediction,label\n0.93,1\n1,1", "not a score"),
        ("prediction,label\n0,cat\n1,dog", "names for both"),
        ("prediction,label\ncat,0\ndog,1", "names for both"),
    ],
)
def test_what_is_ambiguous_is_refused(file, text, message):
    with pytest.raises(FairDAError, match=message):
        score(file, text)


@pytest.mark.parametrize("folder", ["/data/home/", "", "./", "../home/", "/mnt/copy/", "D:\\copy\\"])
def test_labels_come_from_the_images_wherever_the_file_was_written(file, folder):
    text = f"path,prediction\n{folder}dog/1.jpg,dog\n{folder}cat/2.jpg,owl\n{folder}cat/1.jpg,cat\n"
    assert score(file, text, images(PETS))["per_class"] == {
        "cat": {"accuracy": 0.5, "images": 2},
        "dog": {"accuracy": 1.0, "images": 1},
    }


def test_rows_of_another_domain_with_the_same_file_names_are_set_aside(file):
    rows = [
        f"/x/{domain}/{name}.jpg,{guess}"
        for name in ("cat/1", "cat/2", "dog/1")
        for domain, guess in [("shop", "dog"), ("home", "cat")]
    ]
    results = score(file, "\n".join(["path,prediction", *rows]), images(PETS))
    assert results["accuracy"] == 2 / 3
    assert results["notes"] == ["Not scored, since they are for other images than those given: 3 rows."]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("cat/1.jpg,cat\ndog/1.jpg,dog", "no row for 1 labelled image, such as /data/home/cat/2.jpg"),
        ("cat/1.jpg,cat\ndog/1.jpg,dog\nowl/2.jpg,cat", "no row for 1 labelled image"),
        ("1.jpg,cat\n2.jpg,cat", "'1.jpg' fits 2 images"),
        ("cat/1.jpg,cat\ndog/1.jpg,dog\n2.jpg,cat\n2.jpg,dog", "different predictions for /data/home/cat/2.jpg"),
        (",cat", "no column 'path'"),
    ],
)
def test_rows_that_do_not_pair_with_the_images_are_refused(file, rows, message):
    with pytest.raises(FairDAError, match=message):
        score(file, f"path,prediction\n{rows}", images(PETS))
