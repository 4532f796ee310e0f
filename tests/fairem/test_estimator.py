"""`FairEM` as a scikit-learn classifier."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from hf_fairda import FairDAError, FairEM


@parametrize_with_checks(
    [FairEM()], expected_failed_checks=lambda _: {"check_classifiers_classes": "-1 marks an unlabelled row"}
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def shifted(width, seed=0, rows=60):
    """Both domains' rows, their true classes, and the classes with the target's at -1."""
    rng = np.random.default_rng(seed)
    means, truth = 3 * np.linalg.qr(rng.normal(size=(width, 4)))[0].T, np.tile(np.arange(4), 2 * rows)
    in_target = np.arange(len(truth)) >= 4 * rows
    features = means[truth] + rng.normal(size=(len(truth), width)) + in_target[:, None] * 0.7 * (means[0] - means[1])
    return features, truth, np.where(in_target, -1, truth)


@pytest.mark.parametrize("width", [4, 12, 64])
def test_in_a_pipeline_it_beats_a_regression_on_the_source(width):
    features, truth, given = shifted(width)
    target = features[given < 0], truth[given < 0]
    plain = LogisticRegression().fit(features[given >= 0], truth[given >= 0])
    assert make_pipeline(StandardScaler(), FairEM()).fit(features, given).score(*target) > plain.score(*target) + 0.03


def test_names_and_skadas_domains_give_the_same_model():
    features, _, given = shifted(40)
    plain, names = FairEM().fit(features, given), np.array(["a", "b", "c", "d", -1], object)[given]
    named = FairEM().fit(features, names, sample_domain=np.where(given < 0, -2, 3))
    assert named.classes_.tolist() == ["a", "b", "c", "d"]
    np.testing.assert_array_equal(named.predict_proba(features), plain.predict_proba(features))


def test_a_labelled_target_row_teaches():
    features, truth, given = shifted(40)
    domain, last = np.where(given < 0, -1, 1), len(given) - 1
    given[last] = (truth[last] + 1) % 4
    assert FairEM().fit(features, given, domain).label_distributions_[last].argmax() == given[last]


def test_input_that_cannot_be_fitted_is_named():
    features, _, given = shifted(40)
    with pytest.raises(FairDAError, match="two classes"):
        FairEM().fit(features, np.minimum(given, 0))
    with pytest.raises(FairDAError, match="never 0"):
        FairEM().fit(features, given, np.zeros(len(given)))
