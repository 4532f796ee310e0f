import dataclasses

import pytest
import torch
from gaussian import World

from hf_fairda.errors import FairDAError
from hf_fairda.fairem import Encoded, FairEM, FairEMSettings, Labelling, centred, fit_probe
from hf_fairda.fairem.geometry import cluster_balanced_mean
from hf_fairda.fairem.head import fit_head
from hf_fairda.fairem.priors import absence_bias, share_bias
from hf_fairda.fairem.pseudo_labels import pseudo_label
from hf_fairda.fairem.regression import regress
from hf_fairda.fairem.ridge import Ridge
from hf_fairda.fairem.sampling import balanced_rows
from hf_fairda.fairem.sources import SourceRows

DEFAULTS = FairEMSettings()
GUARDS = ("shift_test", "mute_absent")  # They act only in the cases that they guard.
EVEN = [40] * 8
TAIL = [120, 80, 50, 32, 20, 14, 9, 6]


def fit(source, labels, target, classes=8, settings=DEFAULTS):
    labelling = pseudo_label([Encoded(source, target)], labels, classes, settings)
    return fit_head(source, SourceRows.every(labels, None), target, labelling, settings)


def posterior_of(source, labels, target, classes=8, settings=DEFAULTS, zero_shot=None):
    return pseudo_label([Encoded(source, target, 1, zero_shot)], labels, classes, settings).posterior


def predict(head, rows):
    return torch.nn.functional.linear(rows, *head).argmax(1)


def accuracy(predictions, labels):
    return float((predictions == labels).float().mean())


@pytest.mark.parametrize(
    ("source_counts", "target_counts"),
    [
        pytest.param(EVEN, EVEN, id="even"),
        pytest.param(TAIL, TAIL, id="same tail"),
        pytest.param(TAIL[::-1], TAIL, id="reversed tail"),
        pytest.param(EVEN, [0, 60, 0, 60, 0, 60, 60, 0], id="absent classes"),
        pytest.param([40, 2, 40, 40, 2, 40, 40, 40], EVEN, id="two source rows"),
        pytest.param(EVEN, [6] * 8, id="small target"),
    ],
)
def test_beats_the_probe_on_new_target_rows(source_counts, target_counts):
    gains = []
    for seed in range(4):
        world = World(seed)
        source, labels = world.source(source_counts)
        rows, truth = world.target([100 * (count > 0) for count in target_counts])
        adapted = predict(fit(source, labels, world.target(target_counts)[0]), rows)
        gains.append(accuracy(adapted, truth) - accuracy(predict(fit_probe(source, labels, 8), rows), truth))
    assert sum(gains) / len(gains) > 0.02


@pytest.mark.parametrize("same_rows", [True, False])
def test_is_the_probe_when_the_domains_are_the_same(same_rows):
    world = World(0)
    source, labels = world.source(EVEN)
    target = source if same_rows else world.source(TAIL)[0]
    torch.testing.assert_close(fit(source, labels, target), fit_probe(source, labels, 8))


def test_repeats_itself_and_leaves_inputs_and_global_random_state_alone():
    world = World(0)
    (source, labels), (target, _) = world.source(TAIL), world.target(TAIL)
    settings = FairEMSettings(max_rows=200, dimensions=16)
    before = source.clone(), target.clone(), torch.get_rng_state()
    first = fit(source, labels, target, settings=settings)
    torch.testing.assert_close((source, target, torch.get_rng_state()), before, rtol=0, atol=0)
    torch.testing.assert_close(fit(source, labels, target, settings=settings), first, rtol=0, atol=0)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_the_unit_of_the_features_does_not_matter(factor):
    world = World(1)
    (source, labels), (target, _) = world.source(EVEN), world.target(EVEN)
    scaled = predict(fit(source * factor, labels, target * factor), target * factor)
    assert accuracy(scaled, predict(fit(source, labels, target), target)) > 0.99


def test_rows_beyond_the_sample_are_labelled_as_well():
    world = World(0)
    (source, labels), (target, truth) = world.source(EVEN), world.target([400] * 8)
    whole = posterior_of(source, labels, target)
    sampled = posterior_of(source, labels, target, settings=FairEMSettings(max_rows=500))
    torch.testing.assert_close(sampled.sum(1), torch.ones(len(target)))
    assert accuracy(sampled.argmax(1), truth) > accuracy(whole.argmax(1), truth) - 0.03


def test_two_encoders_beat_either_alone():
    world = World(0)
    (source, labels), (target, truth) = world.source(EVEN), world.target(EVEN)
    encoders = [Encoded(source[:, :24], target[:, :24]), Encoded(100 * source[:, 24:], 100 * target[:, 24:])]
    first, second, both = (
        accuracy(pseudo_label(encoders[used], labels, 8, DEFAULTS).posterior.argmax(1), truth)
        for used in (slice(0, 1), slice(1, 2), slice(0, 2))
    )
    assert both > max(first, second) + 0.03


@pytest.mark.parametrize(
    ("source_counts", "target_counts"),
    [([20, 20], [20, 20]), ([1, 1], [5, 5]), ([20, 1, 20], [9, 9, 9]), ([9, 0, 9], [9, 9, 9]), ([9, 9], [0, 1])]
    + [([0, 1], [1, 0])],
)
@pytest.mark.parametrize("constant", [None, 0.0, 0.3])
def test_degenerate_inputs_give_a_sound_model(source_counts, target_counts, constant):
    classes = len(source_counts)
    world = World(0, classes, width=300)
    (source, labels), (target, _) = world.source(source_counts), world.target(target_counts)
    if constant is not None:
        source, target = torch.full_like(source, constant), torch.full_like(target, constant)
    zero_shot = world.noise(len(target), classes).log_softmax(1)
    posterior = posterior_of(source, labels, target, classes, zero_shot=zero_shot)
    unseen = torch.tensor(source_counts) == 0
    torch.testing.assert_close(posterior.sum(1), torch.ones(len(target)))
    assert not posterior[:, unseen].any()
    trusted = Labelling.given(posterior.argmax(1), classes)._replace(posterior=posterior, coverage=1.0)
    for head in FairEM().fit_head(source, labels, target, trusted), fit_probe(source, labels, classes):
        assert head[0].isfinite().all() and head[1].isfinite().all()
        assert not unseen[predict(head, target)].any()
        if constant is None:
            assert accuracy(predict(head, source), labels) > 0.9


def label_with_names(meaningful):
    """Accuracy without and with zero-shot scores that know the given classes, and the latter's worst recall."""
    world = World(0, width=20)
    (source, labels), (target, truth) = world.source([5] * 8), world.target([60] * 8)
    zero_shot = world.noise(len(truth), 8) + 5 * (torch.eye(8)[truth] - 0.5) * meaningful + 2.5 * meaningful
    plain, named = (
        posterior_of(source, labels, target, zero_shot=scores).argmax(1) for scores in (None, zero_shot.log_softmax(1))
    )
    return accuracy(plain, truth), accuracy(named, truth), float(truth.bincount((named == truth).float()).min()) / 60


def test_meaningful_class_names_help():
    plain, named, _ = label_with_names(torch.ones(8))
    assert named > plain + 0.05


def test_meaningless_class_names_change_nothing():
    plain, named, _ = label_with_names(torch.zeros(8))
    assert named == plain


def test_one_meaningless_name_does_not_empty_its_class():
    assert label_with_names(torch.tensor([1, 1, 1, 0, 1, 1, 1, 1]))[2] > 0.6


@pytest.mark.parametrize(
    "change",
    [{field.name: False} for field in dataclasses.fields(DEFAULTS) if field.type is bool and field.name not in GUARDS]
    + [{"rounds": 0}, {"shrinkage": 1}, {"dimensions": 16}, {"source_share": 1}],
    ids=str,
)
def test_each_setting_changes_the_model_and_leaves_it_working(change):
    world = World(0)
    (source, labels), (target, truth) = world.source(EVEN), world.target(EVEN)
    head = fit(source, labels, target, settings=FairEMSettings(**change))
    assert not torch.equal(head[1], fit(source, labels, target)[1])
    assert accuracy(predict(head, target), truth) > 0.7


@pytest.mark.parametrize("change", [{"rounds": -1}, {"shrinkage": 0}, {"source_share": float("nan")}, {"max_rows": 0}])
def test_impossible_settings_are_named(change):
    with pytest.raises(FairDAError, match=next(iter(change))):
        FairEMSettings(**change).check()


def test_a_balanced_sample_keeps_small_classes_whole():
    labels = torch.tensor([0] * 100 + [1] * 3 + [2] * 50)
    assert labels[balanced_rows(labels, 43)].bincount().tolist() == [20, 3, 20]
    assert labels[balanced_rows(labels, 1)].tolist() == [0, 1, 2]


def test_the_cluster_balanced_mean_ignores_class_sizes():
    rows = torch.eye(3).repeat_interleave(torch.tensor([200, 40, 10]), 0)
    torch.testing.assert_close(cluster_balanced_mean(rows), torch.full((3,), 1 / 3), atol=0.03, rtol=0)


@pytest.mark.parametrize(("counts", "favoured"), [([60, 50, 40], 2), ([200, 30, 5], 0)])
def test_nearly_even_shares_are_evened_and_uneven_ones_believed(counts, favoured):
    logits = 8 * torch.eye(3).repeat_interleave(torch.tensor(counts), 0)
    assert share_bias(logits, 0.4).argmax() == favoured


def test_the_regression_reaches_the_minimum_of_its_loss():
    world = World(0)
    rows, targets = world.noise(3000, 5) / 2, world.noise(3000, 3).softmax(1) / 3000
    targets[rows[:, 0] > 0.3, 0] *= 2
    weight, bias = (part.clone().requires_grad_() for part in regress(rows, targets, 0.03, 100))
    (0.01 * (weight / 10).square().sum() - (targets * (rows @ weight.T + bias).log_softmax(1)).sum()).backward()
    assert max(weight.grad.abs().max(), bias.grad.abs().max()) < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_on_request_classes_that_the_target_lacks_stop_taking_its_rows(seed):
    world, counts = World(seed), [60, 60, 60, 0, 0, 0, 0, 0]
    (source, labels), (target, _), (fresh, truth) = world.source(EVEN), world.target(counts), world.target(counts)
    heads = fit(source, labels, target, settings=FairEMSettings(mute_absent=True)), fit_probe(source, labels, 8)
    adapted, probed = ((predict(head, fresh) == truth).float().mean() for head in heads)
    assert adapted >= probed


@pytest.mark.parametrize(
    ("counts", "muted"),
    [([50, 40, 60, 1, 0, 0, 0, 0], True), (TAIL, False), (EVEN, False), ([2, 1, 0, 1, 0, 3, 0, 1], False)],
)
def test_absence_is_told_from_a_long_tail_and_from_a_small_sample(counts, muted):
    bias = absence_bias(torch.tensor(counts).float())
    assert bias[0] == 0 and (bias[-1] < -3 if muted else not bias.any())


@pytest.mark.parametrize("present", [1, 2, 3, 5, 7])
@pytest.mark.parametrize("rows", [12, 60])
@pytest.mark.parametrize("gap", [0.5, 1.0])
def test_whatever_the_target_lacked_the_model_knows_every_class(present, rows, gap, request):
    if (present, rows, gap) in {(1, 60, 0.5), (2, 60, 0.5)}:
        request.applymarker(pytest.mark.xfail(strict=True, reason="a known miss: this much noise passes for classes"))
    for seed in range(3):
        world = World(seed, gap=gap)
        (source, labels), (fresh, truth) = world.source(EVEN), world.target([200] * 8)
        target, _ = world.target([0] * (8 - present) + [rows] * present)
        heads = fit(source, labels, target), fit_probe(source, labels, 8)
        adapted, probed = (accuracy(predict(head, fresh), truth) for head in heads)
        assert adapted > probed - 0.03


def test_a_held_out_score_is_that_of_the_regression_without_its_row():
    world = World(0)
    rows, targets, weights = world.noise(30, 6) / 3, world.noise(30, 2), world.noise(30).exp()
    ridge = Ridge(rows, weights)
    weight = ridge.weight(targets[:25]) + ridge.weight(targets[25:], 25)
    for row, score in enumerate(ridge.held_out(weight, targets[25:]), start=25):
        others = torch.arange(30) != row
        weighted = rows[others].T * weights[others]
        naive = torch.linalg.solve(weighted @ rows[others] + 0.3 * torch.eye(6), weighted @ targets[others])
        torch.testing.assert_close(score, rows[row] @ naive, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_an_encoder_that_clusters_by_background_is_outvoted(seed):
    world = World(seed)
    (source, labels), (target, truth) = world.source(EVEN), world.target(EVEN)
    backgrounds = 2 * world.noise(8, 48)[torch.randint(8, (len(truth),), generator=world.generator)]
    good, blind = Encoded(source, target), Encoded(source, backgrounds + world.noise(*target.shape))
    alone, together = (pseudo_label(encoders, labels, 8, DEFAULTS) for encoders in ([good], [blind, good]))
    assert together.weights[1] > 0.5 and together.agreement < 0.5
    assert accuracy(together.posterior.argmax(1), truth) > accuracy(alone.posterior.argmax(1), truth) - 0.05


def test_the_centred_probe_is_the_probe_on_a_moved_target():
    world = World(0)
    (source, labels), (target, _) = world.source(TAIL), world.target(EVEN)
    probe = fit_probe(source, labels, 8)
    moved = torch.nn.functional.linear(target - target.mean(0) + source.mean(0), *probe)
    torch.testing.assert_close(torch.nn.functional.linear(target, *centred(probe, source, target)), moved)
