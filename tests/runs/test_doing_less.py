"""The shortcuts that are checked on the user's own images: int8 in `predict`, and a part of a large source."""

import copy
from collections import Counter

import pytest
import torch
from tiny import CLASSES, COLOURS, write_domain, write_timm
from torch import nn

from hf_fairda import load_domain, load_model
from hf_fairda.fairem import enough_rows, first_rows, sufficiency
from hf_fairda.features import checked, store
from hf_fairda.features.checked import CheckedClassifier
from hf_fairda.features.encoder import Encoder
from hf_fairda.features.rows import DomainImages
from hf_fairda.runtime import fast_paths
from hf_fairda.runtime.devices import CPU, Runtime
from hf_fairda.runtime.int8 import can_quantize, quantize
from hf_fairda.runtime.progress import image_bar

FP32 = Runtime(CPU, torch.float32)
needs_int8 = pytest.mark.skipif(not can_quantize(FP32), reason="needs an x86 CPU")


@needs_int8
@pytest.mark.parametrize("seed", range(3))
def test_int8_survives_huge_channels_and_tokens(seed):
    torch.manual_seed(seed)
    layer, tokens = nn.Linear(256, 64), torch.randn(4, 32, 256)
    tokens[..., 5], tokens[:, 0] = tokens[..., 5] + 300, tokens[:, 0] * 50
    assert quantize(rounded := copy.deepcopy(layer), tokens[:2])
    with torch.no_grad():
        expected, found = layer(tokens[2:])[:, 1:], rounded(tokens[2:])[:, 1:]
    assert 0 < (found - expected).norm() < 0.05 * (expected - expected.mean(1, keepdim=True)).norm()


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """An encoder that is wide enough for int8, and enough images for it."""
    root = tmp_path_factory.mktemp("wide")
    torch.manual_seed(0)
    write_timm(root, "vit_tiny_patch16_224", {"img_size": 32, "patch_size": 8, "depth": 2})
    images = DomainImages(load_domain(write_domain(root / "images", (100, 100, 100))))
    return load_model(root, CLASSES).backbone, images


def both_ways(backbone, images, monkeypatch):
    """By a head with many near ties."""
    features = store.FeatureStore(backbone, FP32).fresh(images)
    encoder = Encoder(backbone, FP32)
    mean, weight = features.mean(0), torch.randn(features.shape[1], 4, generator=torch.Generator().manual_seed(0))

    def logits():
        return CheckedClassifier(encoder, lambda rows: (rows - mean) @ weight).logits(images, image_bar(0, "", True))

    fast = logits()
    monkeypatch.setenv("FAIRDA_FAST_PATHS", "0")
    return fast, logits()


@needs_int8
def test_near_ties_are_done_again_exactly(wide, monkeypatch):
    fast, exact = both_ways(*wide, monkeypatch)
    is_exact = (fast == exact).all(1)
    assert checked._CHECKED < is_exact.sum() < 100 and fast.argmax(1).equal(exact.argmax(1))
    lead = -exact.topk(2).values.diff()[:, 0]
    assert is_exact[lead.argsort()[:3]].all()


@needs_int8
def test_int8_that_spoils_the_features_is_dropped(wide, monkeypatch):
    monkeypatch.setattr("hf_fairda.runtime.int8._LARGEST", 1)
    fast, exact = both_ways(*wide, monkeypatch)
    assert fast.equal(exact)


def test_predictions_are_exact_without_torchs_int8_kernels(wide, monkeypatch):
    monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", None, raising=False)
    fast_paths._passes.cache_clear()
    fast, exact = both_ways(*wide, monkeypatch)
    fast_paths._passes.cache_clear()
    assert fast.equal(exact)


def test_the_source_grows_with_what_halving_it_changes_in_the_rarest_class_too():
    assert (first_rows(10_000, 31, 1), first_rows(10_000, 3, 2), first_rows(500, 3, 1)) == (372, 720, 500)
    same = torch.tensor([0] * 990 + [1] * 10)
    common, rare = same.index_fill(0, torch.arange(5), 1), same.index_fill(0, torch.tensor(999), 0)
    assert [enough_rows(100_000, 400, same, other) for other in (same, common)] == [400, 400]
    assert enough_rows(100_000, 400, same, rare) == pytest.approx(25 * 400, abs=1)
    assert enough_rows(12_000, 400, same, rare) == 12_000


@pytest.mark.parametrize(("names", "encoded"), [(CLASSES, 36), (["blue", "navy", "red"], 150)])
def test_only_a_source_of_easy_classes_is_cut_short(adapt_tiny, tmp_path, monkeypatch, names, encoded):
    monkeypatch.setattr(sufficiency, "_FIRST_ROWS", 1)
    monkeypatch.setenv("FAIRDA_CACHE", str(tmp_path / "cache"))
    if "navy" in names:
        monkeypatch.setitem(COLOURS, "green", (40, 48, 200))
    source = write_domain(tmp_path / "lab", (50, 50, 50), names=names)
    target, counts, encode = write_domain(tmp_path / "field", (20, 20, 20), 10, 1, names), [], store.encode
    monkeypatch.setattr(store, "encode", lambda *given: counts.append(len(given[2])) or encode(*given))
    run = adapt_tiny(source, target, None)
    assert sum(counts) == encoded + 60 and run.results["run"]["source_images"] == 150
    assert any("The fit uses 36 of" in note for note in run.results["notes"]) == (encoded == 36)
    monkeypatch.setenv("FAIRDA_FAST_PATHS", "0")
    whole = adapt_tiny(source, target, None)
    assert sum(counts) == 210 and whole.results["identity"] == run.results["identity"]
    assert whole.predict().prediction.equals(run.predict().prediction)


def test_only_one_teacher_encodes_a_target_beyond_the_rows_that_vote(adapt_tiny, backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRDA_CACHE", str(tmp_path / "cache"))
    source, target = write_domain(tmp_path / "lab", (8, 8, 8)), write_domain(tmp_path / "field", (50, 50, 50), 10, 1)
    counts, encode = Counter(), store.encode

    def counting(encoder, images, rows, *others):
        counts[encoder.backbone.library] += len(rows)
        return encode(encoder, images, rows, *others)

    monkeypatch.setattr(store, "encode", counting)
    teachers = [backbone("dinov2"), backbone("timm_clip")]
    run = adapt_tiny(source, target, None, teacher=teachers, method_args={"max_rows": 60})
    assert counts == {"transformers": 24 + 150, "timm": 24 + 60}
    assert run.results["accuracy"] > 0.9
