"""Things that look like classes and are none, and classes that look like something else."""

import json
import re

import datasets
import pytest
from domain_files import classes_of, noise, tree, write

from hf_fairda import FairDAError, load_domain
from hf_fairda.cli import main
from hf_fairda.data import labels
from hf_fairda.data.domains import prepare_domains
from hf_fairda.evaluation.prediction_scores import score_predictions_file

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def labelled(tmp_path):
    def written(*cells, header="path,label"):
        tree(tmp_path, names := [f"{row}.jpg" for row in range(len(cells))])
        return write(tmp_path / "t.csv", "\n".join([header, *map(",".join, zip(names, cells, strict=True))]))

    return written


@pytest.mark.parametrize(
    ("folders", "meant"),
    [
        (["train/cat", "train/dog", "unlabeled"], "train"),
        (["train/cat", "train/dog", "test1"], "train"),
        (["images/cat", "images/dog", "docs"], "images"),
        (["pets/cat", "pets/dog", "screenshots"], "pets"),
        (["seg_train/seg_train/cat", "seg_train/seg_train/dog", "seg_pred/seg_pred"], "seg_train"),
        (["top/train", "top/test"], "top/train"),
        (["images", "masks"], "images"),
        (["data/cat", "data/dog", "a", "b", "c", "d"], "data"),
    ],
)
def test_parts_of_a_dataset_are_refused_as_classes(tmp_path, folders, meant):
    with pytest.raises(FairDAError, match=f"such as {tmp_path / meant}\\."):
        load_domain(tree(tmp_path, [f"{folder}/1.jpg" for folder in folders]))


@pytest.mark.parametrize(
    "folders",
    [
        ["benign/p1", "benign/p2", "malignant/p3", "malignant/p4"],
        ["bus", "car", "train"],
        ["cat", "cat/extra", "cat/more", "dog"],
        ["raw", "cooked"],
        ["-1", "1"],
        ["A", "A+", "A-"],
        ["1-2", "12"],
    ],
)
def test_such_folders_are_classes(tmp_path, folders):
    tree(tmp_path, [f"{folder}/1.jpg" for folder in folders])
    expected = sorted(folder.split("/")[0] for folder in folders)
    domains = prepare_domains(tmp_path, tmp_path)
    assert sorted(classes_of(domains.sources[0])) == sorted(classes_of(domains.evaluation)) == expected


def test_a_folder_named_unlabeled_is_no_class(tmp_path):
    assert classes_of(load_domain(tree(tmp_path, ["cat/1.jpg", "dog/2.jpg", "unlabeled/3.jpg"]))) == [
        "cat",
        "dog",
        None,
    ]


@pytest.mark.parametrize("mark", ["NA", "#N/A", "NULL", "nan", "N/A", "<NA>", "#REF!", "?"])
@pytest.mark.parametrize("others", [("cat", "dog"), ("0", "1")])
def test_a_missing_value_is_unlabelled_and_counted(labelled, mark, others):
    with pytest.warns(UserWarning, match="to mean no label, in 2 rows"):
        assert classes_of(load_domain(labelled(*others, mark, mark))) == [*others, None, None]


def test_na_is_a_class_where_the_rest_shows_it(labelled, tmp_path):
    assert classes_of(load_domain(labelled("EU", "NA", "SA"))) == ["EU", "NA", "SA"]
    assert classes_of(load_domain(labelled("cat", "NA"), labels=["NA", "cat"])) == ["cat", "NA"]
    file = write(tree(tmp_path, ["NA/1.jpg", "cat/2.jpg"]) / "list.txt", "NA/1.jpg NA\ncat/2.jpg cat")
    assert classes_of(load_domain(file)) == ["NA", "cat"]


def test_minus_one_is_a_class_only_as_one_of_two_signs(labelled):
    assert classes_of(load_domain(labelled("-1", "1"))) == ["-1", "1"]
    assert classes_of(load_domain(labelled("-1", "1"), labels=["-1", "1"])) == ["-1", "1"]
    assert classes_of(load_domain(labelled("-1", "1"), labels=["0", "1"])) == [None, "1"]


@pytest.mark.parametrize(
    "cell", ["bike mug", '"bike, mug"', "bike|red", "\"['bike', 'mug']\"", '"{""choices"": [""bike"", ""mug""]}"']
)
def test_several_labels_in_a_cell_name_their_row(labelled, cell):
    with pytest.raises(FairDAError, match="line 3, has several labels"):
        load_domain(labelled("bike", cell, "mug"))


def test_tags_that_never_stand_alone_are_several_labels_and_a_name_of_two_words_is_not(labelled):
    with pytest.raises(FairDAError, match="line 2, has several labels"):
        load_domain(labelled("haze primary", "clear primary", header="path,tags"))
    assert classes_of(load_domain(labelled("mouse", "mouse pad"))) == ["mouse", "mouse pad"]


def test_an_image_with_two_labels_is_neither_learnt_nor_scored(tmp_path):
    file = write(tree(tmp_path) / "t.csv", "path,label\ncat/1.jpg,cat\ndog/3.jpg,dog\n./cat/1.jpg,dog")
    with pytest.raises(FairDAError, match="two labels: 'cat' .*line 2.*'dog' .*line 4"):
        load_domain(file)
    with pytest.warns(UserWarning, match="two labels: 1 image"):
        assert classes_of(load_domain(file, labels=["cat", "dog"])) == [None, "dog", None]


def test_a_copy_in_another_class_is_named(tmp_path):
    write(tree(tmp_path) / "dog/copy.jpg", (tmp_path / "cat/1.jpg").read_bytes())
    assert "a copy of 1 image, as with cat/1.jpg and dog/copy.jpg" in " ".join(
        prepare_domains(tmp_path, tmp_path).notes
    )


def test_one_hot_columns_are_told_from_a_label_with_flags(labelled):
    assert classes_of(load_domain(labelled("1,0", "0,1", header="path,label,box"))) == ["label", "box"]
    assert classes_of(load_domain(labelled("1,1", "0,1", "0,0", header="path,label,is_valid"))) == ["1", "0", "0"]
    with pytest.raises(FairDAError, match=r"line 3, has several labels \(cat, dog\)"):
        load_domain(labelled("1,0", "1,1", "0,1", header="path,cat,dog"))


def test_the_only_other_column_is_no_proof_of_classes():
    images = [{"bytes": noise(row), "path": None} for row in range(4)]
    photos = datasets.Dataset.from_dict({"image": images, "photographer": list("abab")})
    photos = photos.cast_column("image", datasets.Image())
    with pytest.raises(FairDAError, match=r"which column holds the classes \(photographer\)"):
        prepare_domains(photos, photos)
    with pytest.warns(UserWarning, match="Took the classes from the column 'photographer'"):
        load_domain(photos.class_encode_column("photographer"))


def test_numbers_are_their_own_ids(labelled):
    order = [10, 2, 11, 0, 1, 3, 4, 5, 6, 7, 8, 9]
    assert load_domain(labelled(*map(str, order)))["label"][:] == order


def test_a_checkpoint_with_numbers_sorted_as_text_keeps_its_ids(labelled, adapt_tiny, tmp_path, monkeypatch):
    file, out = labelled("2", "10", "2", "10"), tmp_path / "out"
    with monkeypatch.context() as as_before:
        as_before.setattr(labels, "_NUMBER", re.compile("never"))
        assert adapt_tiny(file, file, method="mcc", max_steps=2, save_steps=2).model.labels == ["10", "2"]
    again = ["train", "--recipe", f"{out}/run.yaml", "--output_dir", str(out), "--max_steps", "3"]
    assert main([*again, "--resume_from_checkpoint", "true"]) == 0
    assert json.loads((out / "model/config.json").read_bytes())["id2label"] == {"0": "10", "1": "2"}


@pytest.mark.parametrize("comment", ["# checked, twice", "#checked, twice"])
def test_a_comment_among_predictions_is_no_class(tmp_path, comment):
    file = write(tmp_path / "p.csv", f"path,label,prediction\n{comment}\n1.jpg,-1,-1\n2.jpg,1,1")
    scores = score_predictions_file(file, [1])
    assert scores["worst_1"] == 1 and list(scores["per_class"]) == ["-1", "1"]
    with pytest.raises(FairDAError, match="line 2, names no image"):
        score_predictions_file(write(file, file.read_text().replace(comment, "checked, twice")))
