"""The values of the state that methods keep between steps."""

import pytest
import torch
from torch.nn import functional as F

from hf_fairda.fairem import fit_probe


@pytest.mark.parametrize(("settings", "period"), [("", 7), ("reset_steps=3", 3)])
def test_centroida_resets_after_the_first_step_of_each_period_and_at_each_epochs_end(trainer_for, settings, period):
    method, resets = trainer_for("centroida", method_args=settings).method, []  # 3 classes x 9 images / 4 a batch
    for step in range(1, 1010):
        method.centroids.fill_(1), method.masses.fill_(1)
        method.after_step(step, None)
        assert method.centroids.any() == method.masses.any()
        resets += [] if method.masses.any() else [step]
    assert resets == sorted({*range(1, 1001, period), 1000, *range(1001, 1010, period)})


def test_sentry_refreshes_its_groups_and_empties_its_queue_once_it_adapts(trainer_for):
    trainer = trainer_for("sentry", max_steps=70, method_args="resample_steps=3")
    method, predictor = trainer.method, trainer.adaptation.predictor
    trainer.adaptation.start()
    assert method.start == 18
    method.pseudo_labels.fill_(-1), method.queue.fill_(0)
    method.refresh(15, predictor)
    assert (method.target_groups() == -1).all() and not method.queue.any()
    method.refresh(18, predictor)
    assert method.target_groups().equal(predictor.logits("target").argmax(1)) and (method.queue == 3).all()


def test_pdas_banks_hold_each_classs_most_confident_features(trainer_for):
    trainer = trainer_for("pda", method_args="bank_size=2")
    trainer.adaptation.start()
    head, labels = trainer.classifier.head, trainer.task.source_labels
    for bank, domain in zip(head.attention.banks, ("source", "target"), strict=True):
        features = trainer.adaptation.predictor.backbone_features(domain)
        chances, expected = head.text.zero_shot(features).exp(), torch.zeros_like(bank)
        for label in range(3):
            rows = [row for row in range(len(features)) if chances[row].argmax() == label]
            rows = [row for row in rows if domain == "target" or labels[row] == label]
            for row in sorted(rows, key=lambda row: -chances[row, label])[:2]:
                expected[label] += features[row] / features[row].norm() / 2
        assert expected.any()
        torch.testing.assert_close(bank, expected)


def test_titoks_teacher_is_the_probes_mean_soft_prediction_on_each_class(trainer_for):
    trainer = trainer_for("titok", method_args="temperature=3")
    trainer.adaptation.start()
    features, labels = trainer.adaptation.predictor.backbone_features("source"), trainer.task.source_labels
    soft = (F.linear(features, *fit_probe(features, labels, 3)) / 3).softmax(1)
    expected = torch.stack([soft[labels == label].mean(0) for label in range(3)])
    torch.testing.assert_close(trainer.method.soft_labels, expected, atol=1e-5, rtol=0)
