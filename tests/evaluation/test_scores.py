import json

import numpy as np
import pytest

from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.intervals import score_intervals
from hf_fairda.evaluation.results import headline_of
from hf_fairda.evaluation.scores import class_scores, score_predictions
from hf_fairda.metrics.worst_n.worst_n import scores_from_counts

NAMES = ["ant", "bee", "cat", "absent"]
PREDICTIONS, REFERENCES = [0, 0, 0, 1, 3, 2, 1], [0, 1, 1, 1, 2, 2, -1]


def test_unlabelled_rows_and_absent_classes_do_not_count():
    results = score_predictions(PREDICTIONS, REFERENCES, NAMES, [1, 2])
    headline = {"accuracy": 0.5, "mean_class_accuracy": 11 / 18, "worst_1": 1 / 3, "worst_2": 5 / 12}

    assert headline_scores(PREDICTIONS, REFERENCES, [1, 2]) == pytest.approx(headline)
    assert {key: results[key] for key in results["intervals"]} == pytest.approx(headline)
    assert results["num_scored"] == 6
    assert results["per_class"] == {
        "ant": {"accuracy": 1.0, "images": 1},
        "bee": {"accuracy": 1 / 3, "images": 3},
        "cat": {"accuracy": 0.5, "images": 2},
    }
    assert results["confusions"] == [
        {"label": "bee", "prediction": "ant", "images": 2},
        {"label": "cat", "prediction": "absent", "images": 1},
    ]
    assert json.loads(json.dumps(results)) == results


def test_default_n_follows_the_classes_present():
    assert list(headline_scores(PREDICTIONS, REFERENCES, None)) == ["accuracy", "mean_class_accuracy", "worst_1"]


def test_what_cannot_be_scored_is_the_users_error():
    with pytest.raises(FairDAError, match="--worst_n: Worst-4 needs 4 classes"):
        headline_scores(PREDICTIONS, REFERENCES, [4])
    with pytest.raises(FairDAError, match="no image has a label"):
        headline_scores([0], [-1], None)


@pytest.mark.parametrize("seed", range(5))
def test_intervals_hold_the_score_and_ignore_class_numbering(seed):
    rng = np.random.default_rng(seed)
    totals = rng.integers(1, 30, 12)
    correct, order = rng.binomial(totals, rng.random(12) ** 0.3), rng.permutation(12)
    intervals = score_intervals(correct, totals, None)

    assert intervals == score_intervals(correct[order], totals[order], None)
    for name, score in scores_from_counts(correct, totals).items():
        assert 0 <= intervals[name][0] <= score <= intervals[name][1] <= 1


def test_one_class_gets_about_the_textbook_interval():
    intervals = score_intervals(np.array([70]), np.array([100]), None)
    assert intervals["accuracy"] == pytest.approx([0.6002, 0.7876], abs=1e-4)  # Clopper and Pearson
    assert intervals["worst_1"] == pytest.approx([0.605, 0.783], abs=0.015)


def test_seven_out_of_seven_is_no_certainty():
    low, high = score_intervals(np.full(3, 7), np.full(3, 7), None)["worst_1"]
    assert low < 0.8 and high == 1


@pytest.mark.parametrize(
    "accuracies",
    [np.full(31, 0.85), np.linspace(0.4, 1, 31), np.r_[0.3, 0.6, np.full(29, 0.97)]],
    ids=["all alike", "spread out", "two bad classes"],
)
def test_intervals_cover_the_true_scores(accuracies):
    """A plain percentile bootstrap almost never covers worst-5 when the classes are alike."""
    rng = np.random.default_rng(0)
    totals = rng.integers(7, 40, 31)
    trials = [score_intervals(rng.binomial(totals, accuracies), totals, [5]) for _ in range(60)]
    for name, truth in scores_from_counts(accuracies * totals, totals, [5]).items():
        low, high = np.transpose([trial[name] for trial in trials])
        assert np.mean((low <= truth) & (truth <= high)) >= 0.88
        assert np.mean(high - low) < 0.35


def test_a_small_classes_confusion_is_listed_behind_the_commonest():
    names = [f"class {index}" for index in range(50)]
    references, predictions = [0] * 80 + [49], [*range(1, 41)] * 2 + [7]
    confusions = score_predictions(predictions, references, names, None)["confusions"]
    assert [pair["images"] for pair in confusions] == [2] * 30 + [1]
    assert confusions[-1] == {"label": "class 49", "prediction": "class 7", "images": 1}


def headline_scores(predictions, references, worst_n):
    return headline_of(class_scores(predictions, references, "abcde", worst_n))


@pytest.mark.parametrize("images", [30, 60, 100])
@pytest.mark.parametrize("accuracies", [np.linspace(0.2, 1, 11), np.linspace(0.85, 1, 31)], ids=["weak", "strong"])
def test_a_small_random_sample_is_covered_95_times_in_100(images, accuracies, monkeypatch):
    monkeypatch.setattr("hf_fairda.evaluation.intervals._highest_plausible_worst", lambda *_: 1.0)
    monkeypatch.setattr("hf_fairda.evaluation.intervals._DRAWS", 200)
    rng, held = np.random.default_rng(0), []
    for _ in range(400):
        totals = rng.multinomial(images, np.full(len(accuracies), 1 / len(accuracies)))
        found = score_intervals(rng.binomial(totals, accuracies)[totals > 0], totals[totals > 0], [1])
        truths = {"accuracy": accuracies.mean(), "mean_class_accuracy": accuracies[totals > 0].mean()}
        held.append([found[name][0] <= truth <= found[name][1] for name, truth in truths.items()])
    assert (np.mean(held, axis=0) >= 0.95).all()


def test_the_h_score_is_the_harmonic_mean_of_known_and_unknown_recall():
    scores = class_scores([0, 0, 1, 2, 2, 0, 0, 0], [0, 0, 1, 1, 2, 2, 2, 2], ["ant", "bee", "unknown"])
    assert scores["h_score"] == pytest.approx(2 * 0.75 * 0.25 / (0.75 + 0.25))
    assert "h_score" not in class_scores([0, 2], [0, 1], ["ant", "bee", "unknown"])
