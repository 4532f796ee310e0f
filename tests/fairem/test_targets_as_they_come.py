"""Taught rows, unknown classes, several sources and no source, through the estimator."""

import numpy as np
import pytest
import torch
from gaussian import World

from hf_fairda import FairEM
from hf_fairda.fairem import Summary

EVEN = [40] * 8
SEEDS = pytest.mark.parametrize("seed", range(3))


def fit(sources, target, taught=None, **settings):
    """`sources` are pairs of rows and labels."""
    taught = torch.full((len(target),), -1) if taught is None else taught
    rows, labels = (torch.cat(parts).numpy() for parts in zip(*sources, (target, taught), strict=True))
    domains = np.repeat([*range(1, len(sources) + 1), -1], [*(len(own) for _, own in sources), len(target)])
    return FairEM(**settings).fit(rows, labels, domains)


def recall(model, rows, truth):
    return float(np.mean(model.predict(rows.numpy()) == truth.numpy()))


def first_of_each(truth, count, classes):
    taught = torch.full_like(truth, -1)
    for label in classes:
        taught[(truth == label).nonzero()[:count, 0]] = label
    return taught


@SEEDS
def test_three_labels_a_class_overrule_swapped_clusters(seed):
    world = World(seed, spread=1)
    source = world.source(EVEN)
    world.target_means[[0, 1]] = world.target_means[[1, 0]]
    (target, truth), fresh = world.target(EVEN), world.target([50, 50])
    assert recall(fit([source], target), *fresh) < 0.2
    assert recall(fit([source], target, first_of_each(truth, 3, range(8))), *fresh) > 0.9


@SEEDS
def test_one_wrong_label_overrules_nothing(seed):
    world = World(seed, spread=1)
    source, (target, truth), fresh = world.source(EVEN), world.target(EVEN), world.target(EVEN)
    taught = first_of_each(truth, 1, range(8))
    taught[0] = 1
    assert recall(fit([source], target, taught), *fresh) > 0.95


@SEEDS
def test_a_class_that_only_taught_rows_have_is_learnt(seed):
    world = World(seed, spread=1)
    source, (target, truth), fresh = world.source(EVEN[:7]), world.target(EVEN), world.target([0] * 7 + [50])
    assert recall(fit([source], target, first_of_each(truth, 3, [7])), *fresh) > 0.8


@SEEDS
@pytest.mark.parametrize("max_rows", [25_000, 400])
def test_unknown_rows_are_counted_and_on_request_predicted(seed, max_rows):
    world = World(seed, classes=11, width=96, spread=1)
    source, (target, _), (fresh, truth) = world.source(EVEN), world.target([60] * 11), world.target([50] * 11)
    closed, opened = (fit([source], target, open_set=is_open, max_rows=max_rows) for is_open in (False, True))
    assert closed.unknown_share_ == pytest.approx(3 / 11, abs=0.1)
    assert closed.classes_.tolist() == [*range(8)] and opened.classes_.tolist() == [*range(8), -1]
    known = truth < 8
    assert min(recall(model, fresh[known], truth[known]) for model in (closed, opened)) > 0.9
    assert recall(opened, fresh[~known], torch.tensor(-1)) > 0.8


@SEEDS
def test_without_unknown_rows_the_open_set_costs_nothing(seed):
    world = World(seed)
    source, (target, _), fresh = world.source(EVEN), world.target(EVEN), world.target(EVEN)
    closed, opened = (fit([source], target, open_set=is_open) for is_open in (False, True))
    assert closed.unknown_share_ == 0 and recall(opened, *fresh) >= recall(closed, *fresh) - 0.01
    assert opened.predict(10 * world.noise(5, 48).numpy()).tolist() == [-1] * 5


@SEEDS
def test_a_class_that_has_shifted_far_as_a_whole_is_not_unknown(seed):
    world = World(seed, width=96, spread=1)
    world.target_means[0] += 2.5 * world.noise(96)
    assert fit([world.source(EVEN)], world.target([150] + EVEN[1:])[0]).unknown_share_ < 0.02


def test_a_few_taught_unknowns_find_a_group_too_small_to_be_noticed():
    world = World(0, classes=9, width=96, spread=1)
    (source, labels), (target, truth) = world.source(EVEN), world.target([60] * 8 + [15])
    names = np.array([*"abcdefgh", "unknown", -1], object)
    rows, domains = torch.cat([source, target]).numpy(), np.repeat([1, -1], [len(source), len(target)])
    untaught, taught = (
        FairEM(open_set=True).fit(rows, names[torch.cat([labels, first_of_each(truth, count, [8])])], domains)
        for count in (0, 2)
    )
    assert untaught.unknown_share_ == 0
    assert np.mean(taught.predict(world.target([0] * 8 + [40])[0].numpy()) == "unknown") > 0.8


@SEEDS
def test_a_useless_source_gets_no_weight_and_does_no_harm(seed):
    world, other = World(seed), World(seed + 10)
    good, useless, (target, _), fresh = world.source(EVEN), other.source(EVEN), world.target(EVEN), world.target(EVEN)
    both = fit([useless, good], target)
    assert both.source_weights_[1] > 0.9 and recall(both, *fresh) >= recall(fit([good], target), *fresh) - 0.01


@SEEDS
def test_sources_with_their_own_shifts_and_classes_complete_each_other(seed):
    world = World(seed, spread=1)
    first, (rows, labels) = world.source([40] * 6), world.source([0] * 3 + [40] * 5)
    model = fit([first, (rows + 2 * world.noise(48), labels)], world.target(EVEN)[0])
    assert min(recall(model, *world.target([0] * label + [50])) for label in range(8)) > 0.85


@SEEDS
@pytest.mark.parametrize("remembers", [True, False])
def test_without_its_source_it_adapts_nearly_as_well(seed, remembers):
    world = World(seed, gap=1.5)
    source, (target, _), fresh = world.source(EVEN), world.target(EVEN), world.target([100] * 8)
    model = FairEM().fit(*(part.numpy() for part in source))
    alone, model.summary_ = recall(model, *fresh), model.summary_ if remembers else None
    again = recall(model.adapt(target.numpy()), *fresh)
    assert again > max(alone, recall(fit([source], target), *fresh) - 0.03)


@SEEDS
@pytest.mark.parametrize("remembers", [True, False])
def test_adapting_again_to_two_classes_keeps_the_others(seed, remembers):
    world = World(seed, gap=0.3, spread=1)
    model, fresh = FairEM().fit(*(part.numpy() for part in world.source(EVEN))), world.target(EVEN)
    alone, model.summary_ = recall(model, *fresh), model.summary_ if remembers else None
    assert recall(model.adapt(world.target([60, 60])[0].numpy()), *fresh) >= alone - 0.01


def test_adapting_again_takes_labels_of_old_and_new_classes():
    world, names = World(0, spread=1), np.array([*"bcdefgh", "a", -1], object)
    (source, labels), (target, truth) = world.source(EVEN[:7]), world.target(EVEN)
    model = FairEM(open_set=True).fit(source.numpy(), names[labels])
    model.adapt(target.numpy(), names[first_of_each(truth, 3, [0, 7])])
    assert model.classes_.tolist() == [*"abcdefgh", "unknown"]
    assert np.mean(model.predict(target.numpy()) == names[truth]) > 0.9


@SEEDS
def test_a_summary_holds_nothing_of_a_single_row(seed):
    world = World(seed, width=300)
    rows, labels = world.source([40, 40, 1, 4, 1])
    rows[0] += 20 * world.noise(300)
    rows, labels = torch.cat([rows, rows[-1:].repeat(9, 1)]), torch.cat([labels, labels[-1:].repeat(9)])
    summary = Summary.of(rows, labels, rows[:0], labels[:0])
    assert summary.classes.tolist() == [0, 1]
    residuals = rows[:80] - summary.means[labels[:80]]
    assert torch.cosine_similarity(summary.directions[:, None], residuals, dim=2).abs().max() < 0.7
    assert Summary.of(rows[:19], labels[:19], rows[:0], labels[:0]) is None


def test_strange_rows_get_flat_logits_and_usual_ones_keep_theirs():
    world = World(0)
    summary, usual = Summary.of(*world.source(EVEN), *world.target(EVEN)).familiarity(), world.target(EVEN)[0]
    logits = 5 * world.noise(len(usual), 8)
    assert (summary.tempered(logits, usual) == logits).all(1).float().mean() > 0.97
    flat = summary.tempered(logits, usual + 3 * world.noise(*usual.shape))
    assert flat.softmax(1).amax(1).quantile(0.99) < 0.2 and torch.equal(flat.argmax(1), logits.argmax(1))
