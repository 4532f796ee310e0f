import numpy as np
import pytest
from datasets import ClassLabel, Dataset

from hf_fairda.data.imbalance import make_imbalanced
from hf_fairda.data.labels import label_ids
from hf_fairda.errors import FairDAError


def with_counts(counts, names="abcdefghij"):
    ids = np.repeat(np.arange(len(counts)), counts)
    dataset = Dataset.from_dict({"label": ids, "row": range(len(ids))})
    return dataset.cast_column("label", ClassLabel(names=list(names[: len(counts)])))


def counts_of(dataset):
    return np.bincount(label_ids(dataset)).tolist()


def test_the_tail_is_geometric_and_capped_by_what_there_is():
    assert counts_of(make_imbalanced(with_counts([60, 100, 80]), 0.25)) == [25, 100, 50]
    assert counts_of(make_imbalanced(with_counts([10, 100, 0, 30]), 0.25)) == [10, 100, 0, 30]


def test_a_reversed_tail():
    dataset = with_counts([60, 100, 80])
    assert counts_of(make_imbalanced(dataset, 0.25, "reversed")) == [60, 25, 50]
    reference = with_counts([1, 2, 3], names="BCA")
    assert counts_of(make_imbalanced(dataset, 0.25, "reversed", reference=reference)) == [25, 100, 50]


def test_reversal_is_exact_when_counts_tie():
    dataset = with_counts([100] * 5)
    natural = counts_of(make_imbalanced(dataset, 0.1))
    assert counts_of(make_imbalanced(dataset, 0.1, "reversed", reference=dataset)) == natural[::-1]


def test_the_seed_picks_the_rows_and_not_the_counts():
    dataset = with_counts([60, 100, 80])
    first, again, other = (make_imbalanced(dataset, 0.1, seed=seed) for seed in (0, 0, 1))
    assert first["row"][:] == again["row"][:] != other["row"][:] and counts_of(first) == counts_of(other)


@pytest.mark.parametrize("seed", range(10))
def test_no_class_is_emptied_and_the_order_stays(seed):
    rng = np.random.default_rng(seed)
    dataset = with_counts(rng.integers(1, 30, rng.integers(1, 10)))
    cut = make_imbalanced(dataset, 10 ** rng.uniform(-4, 0), ("natural", "reversed")[seed % 2], seed)
    assert set(label_ids(cut)) == set(label_ids(dataset)) and cut["row"][:] == sorted(set(cut["row"][:]))
    assert len(make_imbalanced(dataset, 1)) == len(dataset)


@pytest.mark.parametrize(("big", "small", "none"), [(7, 3, -1), ("cat", "dog", None)])
def test_plain_labels_are_enough_and_unlabelled_rows_stay(big, small, none):
    dataset = Dataset.from_dict({"label": [big] * 10 + [small] * 9 + [none] * 20})
    assert make_imbalanced(dataset, 0.2)["label"][:] == [big] * 10 + [small] * 2 + [none] * 20


@pytest.mark.parametrize(
    ("options", "message"),
    [({"ratio": ratio}, "use 0.05") for ratio in (0, 20, float("nan"))]
    + [({"ratio": 0.1, "tail": "reverse"}, "Did you mean 'reversed'")],
)
def test_bad_settings(options, message):
    with pytest.raises(FairDAError, match=message):
        make_imbalanced(with_counts([2, 2]), **options)
