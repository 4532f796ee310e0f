import numpy as np
import pytest
from datasets import ClassLabel, Dataset, Features

from hf_fairda.data.labels import align_labels, class_key, label_ids
from hf_fairda.errors import FairDAError


def labelled(ids, names):
    return Dataset.from_dict({"label": ids}, features=Features({"label": ClassLabel(names=names)}))


def test_class_key():
    assert len(set(map(class_key, ["Desk Lamp", "desk_lamp", "DESK-LAMP", "desk\u00a0lamp", "ｄｅｓｋ–lamp"]))) == 1
    assert class_key("Straße") == class_key("STRASSE") and class_key("cafe\u0301") == class_key("Café")
    assert len(set(map(class_key, ["cafe", "café", "1.0", "10", "-", "_"]))) == 6


def test_label_ids_follow_a_selection_and_ignore_its_transform():
    dataset = labelled([0, 1, None, -1], ["a", "b"]).select([3, 1, 2, 1]).with_transform(lambda batch: 1 / 0)
    assert label_ids(dataset).tolist() == [-1, 1, -1, 1] and label_ids(dataset).dtype == np.int64
    assert label_ids(dataset.select([])).tolist() == []


@pytest.mark.parametrize("seed", range(5))
def test_aligning_keeps_each_rows_class(seed):
    rng = np.random.default_rng(seed)
    dataset = (
        labelled(rng.integers(0, 5, 30), list("abcde")).add_column("row", range(30)).select(rng.integers(0, 30, 40))
    )
    names = rng.permutation(list("ABCDEFG")).tolist()
    aligned = align_labels(dataset, names)
    assert [names[i] for i in aligned["label"][:]] == ["ABCDE"[i] for i in dataset["label"][:]]
    assert aligned["row"][:] == dataset["row"][:] and aligned.features["label"].names == names
    assert align_labels(aligned, names) is aligned


def test_aligning_keeps_the_transform():
    dataset = labelled([0, 1], ["a", "b"]).with_transform(lambda batch: {"y": batch["label"]})
    assert align_labels(dataset, ["b", "a"])[:] == {"y": [1, 0]}


def test_unknown_classes_are_never_matched_by_id():
    with pytest.warns(UserWarning, match="fox"):
        assert label_ids(align_labels(Dataset.from_dict({"label": ["fox", "b", None]}), ["a", "b"])).tolist() == [
            -1,
            1,
            -1,
        ]
    with pytest.warns(UserWarning, match="None of the labels"):
        assert align_labels(Dataset.from_dict({"label": [0, 1], "row": [0, 1]}), ["a", "b"]).column_names == ["row"]


def test_a_missing_label_column_is_an_error():
    with pytest.raises(FairDAError, match="no 'label' column"):
        label_ids(Dataset.from_dict({"class": [0]}))
