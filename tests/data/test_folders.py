import os
import unicodedata

import datasets
import pytest
from domain_files import PET_CLASSES, PET_ROWS, PETS, classes_of, noise, rows_of, tree, write

from hf_fairda.data.labels import label_ids
from hf_fairda.data.load import load_domain
from hf_fairda.errors import FairDAError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_class_folders_give_an_ordinary_dataset(tmp_path):
    dataset = load_domain(tree(tmp_path))
    assert dataset.features == {"image": datasets.Image(), "label": datasets.ClassLabel(names=PET_CLASSES)}
    assert dataset[2]["image"].size == (8, 8) and dataset[2]["label"] == 1
    assert rows_of(dataset) == PET_ROWS


@pytest.mark.parametrize("labels", [None, PET_CLASSES])
@pytest.mark.parametrize("layout", ["images/{}/{}", "top/images/{}/{}", "train/{}/{}", "{}/images/{}", "{}/train/{}"])
def test_wrapping_and_inner_folders_are_not_classes(tmp_path, layout, labels):
    tree(tmp_path, [layout.format(*name.split("/")) for name in PETS])
    assert rows_of(load_domain(tmp_path, labels=labels)) == PET_ROWS


def test_clutter_is_ignored(tmp_path):
    tree(tmp_path, [*PETS, "__MACOSX/cat/._1.jpg", "cat/._1.jpg", ".ipynb_checkpoints/1.jpg", "cat/@eaDir/1.jpg"])
    for name in (".DS_Store", "cat/Thumbs.db", "README.txt", "dog/notes.txt", "docs/licence.txt", "metadata.csv"):
        write(tmp_path / name, "text")
    (tmp_path / "empty").mkdir()
    dataset = load_domain(tmp_path)
    assert rows_of(dataset) == PET_ROWS and dataset.features["label"].names == PET_CLASSES


@pytest.mark.parametrize("given", [False, True])
def test_odd_names_are_kept_as_they_are(tmp_path, given):
    names = ["2", "10", "NA", "test", "test tube", "train", "кошка", "猫"]
    tree(tmp_path, [f"{name}/my test_фото.JPG" for name in names])
    dataset = load_domain(tmp_path, labels=names if given else None)
    assert dataset.features["label"].names == names
    assert rows_of(dataset) == [("my test_фото.JPG", name) for name in sorted(names)]


def test_links_are_followed_but_not_in_circles(tmp_path):
    store, root = tree(tmp_path / "store"), tmp_path / "links"
    (root / "dog").mkdir(parents=True)
    (root / "cat").symlink_to(store / "cat")
    (root / "owl").symlink_to(store / "owl")
    (root / "dog/3.jpg").symlink_to(store / "dog/3.jpg")
    (root / "dog/up").symlink_to(root)
    (root / "dog/further up").symlink_to(tmp_path)
    (root / "itself").symlink_to(root / "itself")
    assert rows_of(load_domain(root)) == PET_ROWS


@pytest.mark.parametrize("names", [["1.jpg", "2.jpg"], ["photos/1.jpg", "photos/2.jpg"]])
@pytest.mark.parametrize("labels", [None, PET_CLASSES])
def test_a_flat_folder_is_unlabelled(tmp_path, names, labels):
    dataset = load_domain(tree(tmp_path, names), labels=labels)
    assert dataset.column_names == ["image"] and len(dataset) == 2


def test_a_single_image_is_an_unlabelled_domain(tmp_path):
    assert rows_of(load_domain(tree(tmp_path) / "cat/1.jpg")) == [("1.jpg", None)]


def test_loose_images_beside_the_classes_are_unlabelled(tmp_path):
    tree(tmp_path, ["preview.jpg", *(f"images/{name}" for name in PETS)])
    assert rows_of(load_domain(tmp_path)) == [("preview.jpg", None), *PET_ROWS]


def test_spellings_of_a_class_match_across_domains(tmp_path):
    labels = ["desk_lamp", "Back-Pack", "Café"]
    tree(tmp_path, ["backpack/1.jpg", "Desk Lamp/2.jpg", unicodedata.normalize("NFD", "café/3.jpg")])
    dataset = load_domain(tmp_path, labels=labels)
    assert dataset.features["label"].names == labels
    assert sorted(rows_of(dataset)) == [("1.jpg", "Back-Pack"), ("2.jpg", "desk_lamp"), ("3.jpg", "Café")]


@pytest.mark.parametrize("labels", [None, ["desklamp", "cat"]])
def test_colliding_classes_are_an_error(tmp_path, labels):
    tree(tmp_path, ["desk_lamp/1.jpg", "Desk Lamp/2.jpg", "cat/3.jpg"])
    with pytest.raises(FairDAError, match="'Desk Lamp' and 'desk_lamp'"):
        load_domain(tmp_path, labels=labels)


@pytest.mark.parametrize(("names", "ids"), [(["cat/1.jpg", "owl/2.jpg"], [0, 2]), (["top/owl/1.jpg"], [2])])
def test_missing_classes_do_not_shift_the_ids(tmp_path, names, ids):
    assert label_ids(load_domain(tree(tmp_path, names), labels=PET_CLASSES)).tolist() == ids


def test_unknown_classes_are_named_and_unlabelled(tmp_path):
    tree(tmp_path, ["bee/0.jpg", *PETS])
    with pytest.warns(UserWarning, match=r"bee \(1 image\)"):
        assert rows_of(load_domain(tmp_path, labels=PET_CLASSES)) == [("0.jpg", None), *PET_ROWS]


@pytest.mark.parametrize(
    "folders",
    [
        ["2024-1-11", "2024-11-1"],
        ["camera 1", "camera 2/night"],
        ["2023/10", "2023/11"],
        ["2023/10", "2024/03", "2024/04"],
        ["train/monday", "holdout/tuesday", "spare"],
    ],
)
def test_folders_that_are_not_classes_leave_a_target_unlabelled(tmp_path, folders):
    tree(tmp_path, [f"{folder}/1.jpg" for folder in folders])
    with pytest.warns(UserWarning, match="count as unlabelled"):
        dataset = load_domain(tmp_path, labels=["10", "cat", "train"])
    assert dataset.column_names == ["image"] and len(dataset) == len(folders)


@pytest.mark.parametrize(
    ("names", "example"),
    [
        (["train/cat/1.jpg", "train/dog/2.jpg", "test/cat/3.jpg", "test/dog/4.jpg"], "train"),
        (["top/Train/cat/1.jpg", "top/Train/dog/2.jpg", "top/Test/3.jpg"], "top/Train"),
        (["photo/cat/1.jpg", "photo/dog/2.jpg", "sketch/cat/3.jpg", "sketch/dog/4.jpg"], "photo"),
        (["a/images/cat/1.jpg", "a/images/dog/2.jpg", "w/images/cat/3.jpg", "w/images/dog/4.jpg"], "a"),
    ],
)
def test_splits_or_domains_are_never_learnt_as_classes(tmp_path, names, example):
    with pytest.raises(FairDAError, match=f"such as {tmp_path / example}\\."):
        load_domain(tree(tmp_path, names))


@pytest.mark.parametrize("labels", [["cat", "train"], ["cat", "test", "train"]])
def test_a_target_with_splits_above_its_classes_is_read_whole(tmp_path, labels):
    tree(tmp_path, ["test/cat/1.jpg", "test/train/2.jpg", "train/cat/3.jpg", "train/train/4.jpg"])
    assert classes_of(load_domain(tmp_path, labels=labels)) == ["cat", "train", "cat", "train"]


@pytest.mark.parametrize("folders", [["train", "test"], ["train"], ["train", "holdout"]])
def test_flat_splits_are_not_scored_as_the_class_train(tmp_path, folders, recwarn):
    tree(tmp_path, [f"{folder}/1.jpg" for folder in folders])
    assert load_domain(tmp_path, labels=["bus", "car", "train"]).column_names == ["image"]


def test_a_folder_without_images_says_so(tmp_path):
    write(tmp_path / "notes.txt", "text")
    with pytest.raises(FairDAError, match="holds no images"):
        load_domain(tmp_path)


def test_a_file_name_that_is_not_unicode_is_named(tmp_path):
    write(tmp_path / os.fsdecode(b"caf\xe9.jpg"), noise(0))
    with pytest.raises(FairDAError, match="caf.*Rename"):
        load_domain(tmp_path)
