"""Each loss against its equations written out with loops, in value and in gradient."""

import itertools
import math
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

from hf_fairda import Batch, Task
from hf_fairda.methods import build_method
from hf_fairda.models.heads import Outputs
from hf_fairda.runtime.devices import Runtime

B, C, D, ROWS, STEP, STEPS = 8, 3, 5, 20, 40, 100
TARGET_WEIGHT = (STEP / STEPS - 0.35) / 0.2
pytestmark = pytest.mark.parametrize("seed", range(3))


@pytest.fixture(autouse=True)
def double_precision(seed):
    torch.manual_seed(seed)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def build(name, settings=None):
    runtime = Runtime(torch.device("cpu"), torch.float32)
    task = Task(D, list("abc"), torch.arange(ROWS) % C, ROWS, False, STEPS, B, 3, runtime)
    method = build_method(name, settings)
    method.setup(task, D)
    if method.vill:
        method.vill.setup(C, STEPS)
    return method


def outputs():
    shapes = (B, D), (B, C), (B, 2, C)
    return Outputs(*((3 * torch.randn(shape)).requires_grad_() for shape in shapes))


def random_batch():
    views = tuple(outputs() for _ in range(3))
    return Batch(outputs(), outputs(), torch.randint(C, (B,)), torch.randperm(ROWS)[:B], STEP, STEP / STEPS, views)


def assert_same(actual, expected, batch, reversal=None):
    """`reversal` is the strength by which the features' gradient must be reversed."""
    torch.testing.assert_close(actual, expected)
    for part, name in itertools.product([batch.source, batch.target, *batch.target_views], vars(batch.source)):
        ours, naive = (
            torch.autograd.grad(loss, getattr(part, name), retain_graph=True, materialize_grads=True)[0]
            for loss in (actual, expected)
        )
        torch.testing.assert_close(ours, -reversal * naive if reversal and name == "features" else naive)


def ramp(u):
    return 2 / (1 + math.exp(-u)) - 1


def mean(values):
    values = list(values)
    return sum(values) / len(values)


def nll(logits, label):
    return -logits.softmax(0)[label].log()


def entropy(p):
    return -sum(value * torch.log(value + 1e-5) for value in p)


def certainty(rows):
    weights = [1 + torch.exp(-entropy(p.detach())) for p in rows]
    return [weight / mean(weights) for weight in weights]


def domain_loss(method, inputs, weights=None):
    is_source = method.discriminator(torch.stack(inputs)).sigmoid()[:, 0]
    losses = [-torch.log(p if index < B else 1 - p) for index, p in enumerate(is_source)]
    return mean(weight * loss for weight, loss in zip(weights or [1] * 2 * B, losses, strict=True))


def quadratic_mmd(kernel, s, t):
    pairs = list(itertools.permutations(range(B), 2))
    within = mean(kernel(s[i], s[j]) + kernel(t[i], t[j]) for i, j in pairs)
    return within - 2 * mean(kernel(a, b) for a in s for b in t)


def test_source_only():
    batch = random_batch()
    (term,) = build("source_only")(batch).values()
    assert_same(term, mean(map(nll, batch.source.logits, batch.source_labels)), batch)


def test_vill():
    method, batch, whole_target = build("source_only+vill", "alpha=3,beta=0.2"), random_batch(), torch.randn(ROWS, C)
    assert method.vill.weights.tolist() == pytest.approx([1 / C] * C)
    method.vill.refresh(whole_target)
    raw = [1 + 3 * math.exp(-C * sum(int(row.argmax()) == c for row in whole_target) / ROWS) for c in range(C)]
    w = [value / sum(raw) for value in raw]
    terms, labels = method(batch), batch.source_labels
    weighted = sum(w[y] * nll(z, y) for z, y in zip(batch.source.logits, labels, strict=True))
    assert_same(terms["source"], weighted / sum(w[y] for y in labels), batch)
    p = mean(z.softmax(0) for z in batch.target.logits)
    assert_same(terms["rebalance"], 0.2 * sum(p[c] * torch.log(p[c] / w[c]) for c in range(C)), batch)


def test_vill_with_both_parts_off_is_the_plain_method():
    method, batch = build("mcc+vill", "reweight=false,rebalance=false"), random_batch()
    method.vill.refresh(torch.randn(ROWS, C))
    assert method(batch) == build("mcc")(batch)


@pytest.mark.parametrize("linear", [True, False])
def test_dan(linear):
    batch = random_batch()
    s, t = list(batch.source.features), list(batch.target.features)
    m = mean((a - b).square().sum().item() for a in s + t for b in s + t)

    def k(a, b):
        return sum(torch.exp(-(a - b).square().sum() / (2 * alpha * m)) for alpha in (1 / 8, 1 / 4, 1 / 2, 1, 2))

    neighbours = [(i, (i + 1) % B) for i in range(B)]
    estimate = mean(k(s[i], s[j]) + k(t[i], t[j]) - k(s[i], t[j]) - k(s[j], t[i]) for i, j in neighbours)
    assert_same(build("dan", {"linear": linear})(batch)["mmd"], estimate if linear else quadratic_mmd(k, s, t), batch)


@pytest.mark.parametrize("name", ["dann", "bsp"])
def test_dann(name):
    method, batch = build(name, "ramp_steps=1000"), random_batch()
    expected = domain_loss(method, [*batch.source.features, *batch.target.features])
    assert_same(method(batch)["domain"], expected, batch, ramp(STEP / 1000))


def test_bsp():
    batch = random_batch()
    expected = 2e-4 * sum(torch.linalg.svdvals(part.features)[0] ** 2 for part in (batch.source, batch.target))
    assert_same(build("bsp")(batch)["spectral"], expected, batch)
    assert build("bsp", {"pretrain_steps": STEP + 1})(batch)["spectral"] == 0


@pytest.mark.parametrize(("randomized", "weighted"), list(itertools.product([False, True], repeat=2)))
def test_cdan(randomized, weighted):
    method, batch = build("cdan", {"randomized": randomized, "entropy": weighted}), random_batch()
    features = [*batch.source.features, *batch.target.features]
    predictions = [z.detach().softmax(0) for z in (*batch.source.logits, *batch.target.logits)]
    inputs = [
        (f @ method.feature_map) * (p @ method.class_map) / math.sqrt(1024) if randomized else torch.kron(p, f)
        for f, p in zip(features, predictions, strict=True)
    ]
    expected = domain_loss(method, inputs, certainty(predictions) if weighted else None)
    assert_same(method(batch)["domain"], expected, batch, ramp(10 * STEP / STEPS))


def test_mdd():
    method, batch = build("mdd").eval(), random_batch()
    for parameter in method.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    source = mean(nll(method.adversary(batch.source.features[i]), batch.source.logits[i].argmax()) for i in range(B))
    agreement = [
        method.adversary(batch.target.features[i]).softmax(0)[batch.target.logits[i].argmax()] for i in range(B)
    ]
    expected = 4 * source - mean(torch.log(torch.clamp(1 - p + 1e-6, max=1)) for p in agreement)
    assert_same(method(batch)["disparity"], expected, batch, 0.1 * ramp(10 * STEP / STEPS))


def test_mcc():
    batch = random_batch()
    q = [(z / 2.5).softmax(0) for z in batch.target.logits]
    w = certainty(q)
    m = [[sum(w[i] * q[i][a] * q[i][b] for i in range(B)) for b in range(C)] for a in range(C)]
    expected = sum(m[a][b] / sum(m[a]) for a, b in itertools.permutations(range(C), 2)) / C
    assert_same(build("mcc")(batch)["confusion"], expected, batch)


def test_atdoc():
    method, batch, earlier = build("atdoc"), random_batch(), random_batch()
    with torch.no_grad():
        method.after_step(1, SimpleNamespace(last_target_batch=lambda: (earlier.target_rows, earlier.target)))
    p = earlier.target.logits.softmax(1)
    for i, row in enumerate(earlier.target_rows):
        feature = earlier.target.features[i]
        torch.testing.assert_close(method.bank_features[row], feature / feature.norm())
        torch.testing.assert_close(method.bank_scores[row], p[i] ** 2 / sum(other**2 for other in p))
    total = weights = 0
    for f, z, row in zip(batch.target.features, batch.target.logits, batch.target_rows, strict=True):
        nearest = sorted((j for j in range(ROWS) if j != row), key=lambda j, f=f: -f @ method.bank_features[j])[:5]
        q = mean(method.bank_scores[j] for j in nearest)
        total, weights = total + q.max() * nll(z, q.argmax()), weights + q.max()
    terms = method(batch)
    assert_same(terms["neighbours"], 0.2 * STEP / STEPS * total / weights, batch)
    rows = zip(batch.source.logits, batch.source_labels, strict=True)
    assert_same(
        terms["source"], mean(0.9 * nll(z, y) + 0.1 * mean(nll(z, c) for c in range(C)) for z, y in rows), batch
    )


def test_titok():
    method, batch = build("titok"), random_batch()
    method.soft_labels.copy_(torch.randn(C, C).softmax(1))
    terms, y = method(batch), batch.source_labels.tolist()
    s, t = list(batch.source.features), list(batch.target.features)
    bandwidth = mean((a - b).square().sum().item() for a, b in itertools.permutations(s + t, 2))

    def k(a, b):
        return sum(torch.exp(-(a - b).square().sum() / (2**m * bandwidth)) for m in range(-2, 3))

    p, per_class = batch.target.logits.detach().softmax(1), []
    for c in set(y) & set(p.argmax(1).tolist()):
        a, b = [(label == c) / y.count(c) for label in y], p[:, c] / p[:, c].sum()
        per_class.append(
            sum(
                a[i] * a[j] * k(s[i], s[j]) + b[i] * b[j] * k(t[i], t[j]) - 2 * a[i] * b[j] * k(s[i], t[j])
                for i, j in itertools.product(range(B), repeat=2)
            )
        )
    assert_same(terms["alignment"], 0.3 * ramp(10 * STEP / STEPS) * (mean(per_class) - quadratic_mmd(k, s, t)), batch)
    ps = batch.source.logits.softmax(1)
    ranking = sum(
        mean(torch.exp(-0.5 * (ps[i, c] - ps[j, c])) for i in range(B) for j in range(B) if (y[i], y[j]) == (c, other))
        for c, other in itertools.permutations(set(y), 2)
    )
    assert_same(terms["ranking"], 0.01 * ranking, batch)
    confident = [z for z in batch.target.logits if z.softmax(0).max() >= 0.7725]
    soft = mean(sum(method.soft_labels[z.argmax(), c] * nll(z / 2, c) for c in range(C)) for z in confident)
    assert_same(terms["soft"], 0.25 * soft, batch)


def test_sentry():
    method, earlier, batch = build("sentry"), random_batch(), random_batch()
    method(earlier)
    terms = method(batch)
    seen = [int(z.argmax()) for z in (*earlier.target.logits, *batch.target.logits)]
    logs = [math.log(seen.count(c) / 256 + 1e-12) for c in range(C)]
    diversity = mean(sum(z.softmax(0)[c] * logs[c] for c in range(C)) for z in batch.target.logits)
    assert_same(terms["diversity"], 0.1 * diversity, batch)
    signed = []
    for i, z in enumerate(batch.target.logits):
        views = [view.logits[i] for view in batch.target_views]
        agree, disagree = ([v for v in views if (v.argmax() == z.argmax()) == same] for same in (True, False))
        signed.append(entropy(agree[-1].softmax(0)) if len(agree) >= 2 else -entropy(disagree[-1].softmax(0)))
    assert_same(terms["selective"], mean(signed), batch)


@pytest.mark.parametrize("repel", [False, True])
def test_centroida(repel):
    method = build("centroida", {"repel_centroids": repel})
    centroids, masses = [{}, {}], [{}, {}]

    def distance(a, b):
        return torch.sqrt((a - b).square().sum() + 5e-4)

    for step in range(3):
        batch = random_batch()
        if step == 0:
            batch.target.logits.data[:, 0] = -20  # Leaves one target centroid empty.
        f = batch.source.features, batch.target.features
        q = [(part.logits / 2).softmax(1) for part in (batch.source, batch.target)]
        for domain, k in itertools.product(range(2), range(C)):
            rows = [i for i in range(B) if q[domain][i].argmax() == k]
            if rows or k in masses[domain]:
                mass = masses[domain].get(k, 0)
                history = mass * centroids[domain].get(k, torch.zeros(D)).detach()
                masses[domain][k] = mass + sum(q[domain][i, k].item() for i in rows)
                total = history + sum(q[domain][i, k] * f[domain][i] for i in rows)
                centroids[domain][k] = total / (masses[domain][k] + 1e-5)
        filled = centroids[0].keys() & centroids[1].keys()
        spread = sum(distance(centroids[0][k], centroids[1][other]) for k in filled for other in filled)
        pull = len(filled) * sum(distance(centroids[0][k], centroids[1][k]) for k in filled)
        terms = method(batch)
        assert_same(terms["centroids"], 5 * pull / (spread if repel else spread.detach()), batch)

        nearest = [min(centroids[1], key=lambda k, row=row: distance(row, centroids[1][k])) for row in f[1]]
        labels = q[0].argmax(1).tolist(), nearest
        w = [[e * q[d][i, labels[d][i]].item() for i, e in enumerate(certainty(q[d]))] for d in range(2)]
        means = []
        for same in (True, False):
            pairs = [(i, j) for i in range(B) for j in range(B) if (labels[0][i] == labels[1][j]) == same]
            total = sum(torch.sqrt(w[0][i] * w[1][j]) * distance(f[0][i], f[1][j]) for i, j in pairs)
            means.append(total / sum(torch.sqrt(w[0][i] * w[1][j]) for i, j in pairs))
        assert_same(terms["pairs"], ramp(10 * STEP / STEPS) * means[0] / means[1], batch)


@pytest.mark.parametrize("target_class", [0, 1])
def test_centroida_pairs_are_zero_with_only_one_kind_of_pair(target_class):
    batch = random_batch()
    batch.source.logits.data[:, 0] = batch.target.logits.data[:, target_class] = 50
    assert build("centroida")(batch)["pairs"] == 0


@pytest.mark.parametrize("labels_from", ["learnt", "zero_shot"])
def test_pda(labels_from):
    method, batch = build("pda", {"pseudo_labels": labels_from, "threshold": 0.7}), random_batch()
    zero_shot = (3 * torch.randn(ROWS, C)).softmax(1)
    method.zero_shot_confidence, method.zero_shot_labels = zero_shot.max(1)
    terms = method(batch)
    for branch, name in enumerate(["source", "source_aligned"]):
        assert_same(terms[name], mean(map(nll, batch.source.branches[:, branch], batch.source_labels)), batch)
    guesses = batch.target.branches[:, 0].softmax(1) if labels_from == "learnt" else zero_shot[batch.target_rows]
    kept = [(z, p.argmax()) for z, p in zip(batch.target.branches, guesses, strict=True) if p.max() >= 0.7]
    assert_same(terms["target"], mean(nll(z[0], y) + nll(z[1], y) for z, y in kept), batch)


def test_pda_attention():
    from hf_fairda.models.clip.prompts import BankAttention

    block, images, classes = BankAttention(16, C, 30.0).eval(), torch.randn(B, 16), F.normalize(torch.randn(C, 16))
    block.banks.normal_()
    for image, logits in zip(images, block(images, classes).logits, strict=True):
        v, aligned = image / image.norm(), 0
        for bank in block.banks:
            query, projected = block.project(v[None])[0, :16], block.project(bank)
            attention = torch.stack([0.1 * query @ row[16:32] for row in projected]).softmax(0)
            moved = v + block.mix(sum(a * row[32:] for a, row in zip(attention, projected, strict=True)))
            aligned = aligned + moved / moved.norm()
        torch.testing.assert_close(logits, 30 * classes @ v + 0.5 * 0.1 * 30 * classes @ aligned)


def smoothed_nll(logits, label):
    return 0.9 * nll(logits, label) + 0.1 * mean(nll(logits, other) for other in range(C))


def test_fairem_and_the_teachers_term():
    method, batch = build("fairem"), random_batch()
    method.pseudo_labels.random_(C)
    rows = batch.target.logits, method.pseudo_labels[batch.target_rows]
    assert_same(method(batch)["target"], TARGET_WEIGHT * mean(map(smoothed_nll, *rows)), batch)
    assert_same(method(batch)["source"], mean(map(smoothed_nll, batch.source.logits, batch.source_labels)), batch)
    expected = mean(map(nll, *rows))
    batch.teacher_labels = method.pseudo_labels[batch.target_rows]
    for taught in (method, build("source_only")):
        assert taught(batch).keys() == {"source", "teacher"}
        assert_same(taught(batch)["teacher"], expected, batch)
