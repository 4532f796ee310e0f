"""The label-free estimates and the review, on made-up features whose truth is known."""

import numpy as np
import pytest
import torch
from gaussian import World

from hf_fairda.evaluation.judge import Basis, Judge
from hf_fairda.evaluation.review import picked_for_review, rows_to_review, usual_review_size
from hf_fairda.evaluation.verdict import estimates_of
from hf_fairda.fairem import Encoded, FairEM

NAMES, COUNTS = "abcde", [100, 60, 60, 40, 20]


def labelled(seed=0, spread=2.0, counts=COUNTS, taught=None):
    """The labelling and the truth. `taught` picks rows from an untaught labelling."""
    world = World(seed, classes=5, spread=spread, gap=0.5)
    (source, labels), (target, truth) = world.source([40] * 5), world.target(counts)
    labelling = FairEM().label_target([Encoded(source, target)], labels, 5)
    if taught:
        lessons = torch.full_like(truth, -1)
        rows = taught(labelling)
        lessons[rows] = truth[rows]
        labelling = FairEM().label_target([Encoded(source, target)], labels, 5, lessons)
    return labelling, truth


def estimates(labelling, predictions, basis=Basis.ENCODERS):
    return estimates_of(9 * torch.eye(5)[predictions], Judge(labelling, basis), NAMES)


def test_a_models_confident_mistakes_are_found_with_their_rates_and_confusions():
    labelling, truth = labelled()
    predictions = truth.clone()
    predictions[100:136], predictions[160:175] = 3, 0
    found = estimates(labelling, predictions)
    assert [(one["class"], one["likely_confusion"]) for one in found["classes"][:2]] == [("b", "d"), ("c", "a")]
    assert [one["risk"] for one in found["classes"]] == pytest.approx([0.6, 0.25, 0, 0, 0], abs=0.03)
    shares = {one["class"]: one["target_share"] for one in found["classes"]}
    assert [shares[name] for name in NAMES] == pytest.approx(np.divide(COUNTS, 280), abs=0.01)
    assert found["accuracy"]["value"] == pytest.approx(229 / 280, abs=0.02)
    assert found["verdict"] == "poor" and "Do not ship" in found["reasons"][-1]
    assert estimates(labelling, truth)["verdict"] == "good"


def test_a_model_that_guesses_is_estimated_at_chance():
    labelling, truth = labelled(spread=0.4)
    guesses = torch.randint(5, truth.shape, generator=torch.Generator().manual_seed(0))
    assert estimates(labelling, guesses)["accuracy"]["value"] == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("counts", [[2, 2, 2, 2, 2], [100, 0, 0, 0, 0], [1, 0, 0, 0, 0]])
def test_a_target_too_small_to_judge_by_is_never_good(counts):
    labelling, truth = labelled(counts=counts)
    found = estimates(labelling, truth)
    assert found["verdict"] != "good" and "too few images or classes" in " ".join(found["reasons"])
    assert 0 <= found["accuracy"]["low"] <= found["accuracy"]["value"] <= found["accuracy"]["high"] <= 1


def test_less_independent_evidence_widens_the_interval_and_says_so():
    labelling, truth = labelled(spread=0.4)
    found = [estimates(labelling, truth, basis) for basis in Basis]
    widths = [one["accuracy"]["high"] - one["accuracy"]["low"] for one in found]
    assert widths == sorted(set(widths))
    assert ["less sure" in " ".join(one["reasons"]) for one in found] == [basis != Basis.ENCODERS for basis in Basis]


@pytest.mark.parametrize("factor", [0.05, 1, 30])
def test_calibration_brings_any_scale_to_the_estimated_accuracy(factor):
    labelling, _ = labelled(spread=0.4, counts=[200] * 5)
    judge, logits = Judge(labelling, Basis.ENCODERS), factor * labelling.witness.logits
    confidence = (judge.calibration(logits) * logits).softmax(1).amax(1).mean()
    assert confidence == pytest.approx(judge.accuracy(logits).value, abs=0.02)


def test_labels_of_hard_images_tighten_the_interval_without_dragging_it_down():
    widths, holds = [], []
    for seed in range(8):
        for taught in (None, lambda labelling: rows_to_review(labelling, 40)):
            labelling, truth = labelled(seed, spread=0.35, taught=taught)
            predictions, others = labelling.posterior.argmax(1), labelling.witness.taught < 0
            _, low, high = estimates(labelling, predictions, Basis.BACKBONE)["accuracy"].values()
            widths.append(high - low)
            holds.append(low <= (predictions == truth)[others].float().mean() <= high)
    assert np.mean(widths[1::2]) < 0.9 * np.mean(widths[::2]) and sum(holds[1::2]) >= 7


@pytest.mark.parametrize("count", [0, 1, 30, 280, 1000])
def test_a_review_lists_each_row_once_and_none_that_taught(count):
    labelling, _ = labelled(spread=0.4, taught=lambda _: [0, 1, 2])
    rows = rows_to_review(labelling, count)
    assert len(set(rows)) == len(rows) == min(count, 277) and not {0, 1, 2} & set(rows)


def test_a_review_is_the_greedy_choice_of_its_definition():
    labelling, _ = labelled(spread=0.4)
    likeness = (labelling.witness.directions @ labelling.witness.directions.T).relu().square()
    doubt, chosen = 1 - labelling.posterior.amax(1), []
    for _ in range(8):
        chosen.append(max(range(280), key=lambda row: doubt @ likeness[[*chosen, row]].amax(0)))
    assert rows_to_review(labelling, 8) == chosen
    assert [usual_review_size(classes) for classes in (2, 31, 345)] == [30, 93, 300]


def test_a_reviews_images_are_told_from_a_random_sample():
    target, review = [str(row) for row in range(500)], {str(row) for row in range(30)}
    assert picked_for_review(target[10:40], review, set(target)).all()
    assert picked_for_review(target[:130], review, set(target)).tolist() == [True] * 30 + [False] * 100
    for size in (1, 30, 100, 500):
        for seed in range(20):
            sample = np.random.default_rng(seed).permutation(target)[:size].tolist()
            assert not picked_for_review(sample, review, set(target)).any()


@pytest.mark.parametrize(
    ("transfer", "frozen", "is_advised"), [(0.5, True, True), (0.7, True, False), (0.5, False, False)]
)
def test_fine_tuning_is_advised_where_frozen_features_transfer_poorly(transfer, frozen, is_advised):
    labelling, truth = labelled()
    judge = Judge(labelling._replace(transfers=[0.2, transfer]), Basis.ENCODERS, frozen)
    reasons = estimates_of(9 * torch.eye(5)[truth], judge, NAMES)["reasons"]
    assert any("--freeze_backbone false" in reason for reason in reasons) == is_advised
