import numpy as np
import pytest
import torch

from hf_fairda.evaluation.risk import ClassRisk, estimate_risk, reference_posterior, rows_to_review


def risk_of(logits, *features_and_labels):
    return estimate_risk(logits, reference_posterior(*features_and_labels, logits.shape[1]))


COUNTS = [100, 60, 60, 40, 20]


@pytest.fixture
def task():
    """Five clear classes, and a model that calls half of class 1 class 3, and a quarter of class 2 class 0."""
    generator = torch.Generator().manual_seed(0)
    means = 2 * torch.randn(5, 24, generator=generator)
    source_labels, truth = torch.arange(5).repeat(20), torch.arange(5).repeat_interleave(torch.tensor(COUNTS))
    source, target = (means[y] + torch.randn(len(y), 24, generator=generator) for y in (source_labels, truth))
    predictions = truth.clone()
    predictions[100:130], predictions[160:175] = 3, 0
    return 9 * torch.eye(5)[predictions], target + 0.5, source, source_labels


def test_finds_confident_mistakes_their_confusions_and_the_true_shares(task):
    estimate = risk_of(*task)
    np.testing.assert_allclose(estimate.risk, [0, 0.5, 0.25, 0, 0], atol=0.05)
    assert estimate.confused_with[1:3].tolist() == [3, 0]
    np.testing.assert_allclose(estimate.shares, np.array(COUNTS) / sum(COUNTS), atol=0.01)


def test_the_scale_and_precision_of_the_inputs_do_not_matter(task):
    logits, target, source, labels = task
    estimate = risk_of(logits.bfloat16() / 100, target.half(), source.half(), labels)
    np.testing.assert_allclose(estimate.risk, risk_of(*task).risk, atol=1e-3)


@pytest.mark.parametrize("rows", [1, 280])
def test_a_class_without_source_rows_has_the_highest_risk(task, rows):
    logits, target, source, labels = task
    estimate = risk_of(logits[:rows], target[:rows], source[labels != 4], labels[labels != 4])
    assert estimate.risk[4] == 1 and estimate.risk.min() >= 0
    assert (estimate.confused_with != np.arange(5)).all()
    assert estimate.shares.sum() == pytest.approx(1)


def test_review_takes_boundary_rows_of_the_risky_classes_in_turn():
    logits = torch.tensor([[9, 0, 0], [5, 4, 0], [0, 9, 0], [5, 0, 4.5], [0, 0, 9], [3, 5, 0], [2, 0, 5]])
    risk = ClassRisk(np.array([0.1, 0.8, 0.5]), np.array([1, 0, 0]), np.full(3, 1 / 3))
    assert rows_to_review(logits, risk, count=4) == [1, 3, 5, 6]


def test_review_passes_over_classes_that_the_target_lacks():
    logits = torch.tensor([[5, 0, 4.9], [5, 4, 0]])
    risk = ClassRisk(np.array([0.1, 0.2, 1.0]), np.array([1, 0, 0]), np.array([0.5, 0.5, 0]))
    assert rows_to_review(logits, risk, count=1) == [1]


@pytest.mark.parametrize("count", [0, 1, 30, 280, 1000])
def test_review_lists_each_row_once(task, count):
    rows = rows_to_review(task[0], risk_of(*task), count)
    assert len(set(rows)) == len(rows) == min(count, 280)
