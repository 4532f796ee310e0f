import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import evaluate
import numpy as np
import pytest
import torch
from PIL import Image
from sample_results import save_tiny_classifier
from sklearn.metrics import recall_score

from hf_fairda.metrics import worst_n

FOLDER = str(Path(worst_n.__file__).parent)
ROWS = {"predictions": [0, 1, 1, 3], "references": [0, 1, 2, 3]}


@pytest.fixture
def metric():
    return evaluate.load(FOLDER)


@pytest.mark.parametrize("seed", range(10))
def test_it_agrees_with_scikit_learn(metric, seed):
    rng = np.random.default_rng(seed)
    references = rng.choice([0, 2, 3, 7, 11, 40, 10**12], 300, p=rng.dirichlet([5] * 7))
    predictions = np.where(rng.random(300) < 0.6, references, rng.integers(-1, 12, 300))
    recalls = np.sort(recall_score(references, predictions, labels=np.unique(references), average=None))

    assert metric.compute(predictions=predictions, references=references, n=[3, 1]) == pytest.approx(
        {
            "worst_1": recalls[0],
            "worst_3": recalls[:3].mean(),
            "mean_class_accuracy": recalls.mean(),
            "accuracy": np.mean(predictions == references),
        }
    )


@pytest.mark.parametrize(("classes", "sizes"), [(1, [1]), (4, [1]), (5, [1, 5]), (10, [1, 5, 10])])
def test_default_n_fits_the_class_count(metric, classes, sizes):
    scores = metric.compute(predictions=list(range(classes)), references=list(range(classes)))
    assert list(scores) == [*(f"worst_{n}" for n in sizes), "mean_class_accuracy", "accuracy"]
    assert {type(score) for score in scores.values()} == {float}


def test_n_at_compute_overrides_n_at_load_for_one_call():
    metric = evaluate.load(FOLDER, n=2)
    assert metric.compute(**ROWS, n=np.int64(4)) == {"worst_4": 0.75, "mean_class_accuracy": 0.75, "accuracy": 0.75}
    assert metric.compute(**ROWS) == {"worst_2": 0.5, "mean_class_accuracy": 0.75, "accuracy": 0.75}


def test_rows_of_any_container_add_up(metric):
    table = datasets.Dataset.from_dict({"ids": [4, 4]})
    metric.add(prediction=torch.tensor(0), reference=np.int32(0))
    metric.add_batch(predictions=torch.tensor([1, 1]), references=np.array([1, 2], dtype=np.uint8))
    metric.add_batch(predictions=[], references=[])
    metric.add(prediction=3, reference=3)
    metric.add_batch(predictions=(4, 0), references=table["ids"])
    assert metric.compute(predictions=[0], references=[0], n=2) == pytest.approx(
        {"worst_2": 0.25, "mean_class_accuracy": 0.7, "accuracy": 5 / 7}
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictions": [0.9, 1.0], "references": [0, 1]}, "predictions must be integer class ids, but are floats"),
        ({"predictions": [0, 1], "references": torch.ones(2)}, "references must be integer"),
        ({"predictions": torch.ones(2, dtype=torch.bfloat16), "references": [0, 1]}, "are floats"),
        ({"predictions": [[0.1, 0.9]], "references": [1]}, "argmax"),
        ({"predictions": ["cat"], "references": [0]}, "label_mapping"),
        ({"predictions": [0, None], "references": [0, 1]}, "missing values"),
        ({"predictions": [0, 1], "references": [0]}, "2 predictions but 1 references"),
        ({"predictions": [0, 1], "references": [0, -1]}, "without a label"),
        ({"predictions": [], "references": []}, "empty"),
        ({}, "empty"),
        ({**ROWS, "n": [1, 5]}, "Worst-5 needs 5 classes, but the references hold 4"),
        *(({**ROWS, "n": n}, "whole number of at least 1") for n in (0, -1, 1.5, "2", True, [])),
    ],
)
def test_bad_input_is_explained_and_leaves_the_metric_usable(metric, arguments, message):
    with pytest.raises(ValueError, match=message):
        metric.compute(**arguments)
    assert metric.compute(**ROWS)["accuracy"] == 0.75


def test_a_float_is_refused_row_by_row_too(metric):
    with pytest.raises(ValueError, match="floats"):
        metric.add(prediction=0.9, reference=0)


def test_it_combines_with_other_metrics():
    combined = evaluate.combine({"few": evaluate.load(FOLDER, n=2), "all": FOLDER})
    combined.add_batch(**ROWS)
    scores = combined.compute()
    assert (scores["worst_2"], scores["worst_1"], scores["few_accuracy"]) == (0.5, 0.0, 0.75)


def test_two_processes_share_one_score(tmp_path):
    halves = [evaluate.load(FOLDER, num_process=2, process_id=rank, cache_dir=str(tmp_path)) for rank in range(2)]

    def compute(rank):
        return halves[rank].compute(**{name: ids[rank::2] for name, ids in ROWS.items()}, n=2)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(compute, range(2))
    assert (first["worst_2"], second) == (0.5, None)


def test_the_image_classification_evaluator_takes_it(tmp_path):
    save_tiny_classifier(tmp_path, ["ant", "bee"])
    data = datasets.Dataset.from_dict({"image": [Image.new("RGB", (8, 8))] * 4, "label": [0, 1, 1, 1]})
    scores = evaluate.evaluator("image-classification").compute(
        str(tmp_path), data, metric=evaluate.load(FOLDER, n=1), label_mapping={"ant": 0, "bee": 1}, device=-1
    )
    assert (scores["worst_1"], scores["mean_class_accuracy"], scores["accuracy"]) == (0.0, 0.5, 0.75)


def test_the_cards_example_gives_what_it_shows():
    example = re.search(r"```python\n(.*?)```", Path(FOLDER, "README.md").read_text(encoding="utf-8"), re.S)[1]
    *setup, call, shown = example.replace('"user/worst_n"', repr(FOLDER)).splitlines()
    names = {}
    exec("\n".join(setup), names)
    assert shown == f"# {eval(call, names)}"
