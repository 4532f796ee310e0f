"""Feature extraction and its cache."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from PIL import Image
from tiny import CLASSES

from hf_fairda import FairDAError, load_domain, load_model
from hf_fairda.features import encoder, store
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
from hf_fairda.runtime.devices import Runtime
from hf_fairda.runtime.folding import fold_batch_norms

CPU = torch.device("cpu")


@pytest.fixture
def folder(domains, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRDA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "_SHARD_ROWS", 4)
    return Path(shutil.copytree(domains[0], tmp_path / "images"))


@pytest.fixture
def decoded(monkeypatch):
    paths, view = [], encoder.test_view
    monkeypatch.setattr(encoder, "test_view", lambda *call: paths.append(call[0].path(call[1])) or view(*call))
    return paths


def features(model, folder, dtype=torch.float32):
    model = load_model(model, CLASSES) if isinstance(model, Path) else model
    images = DomainImages(load_domain(folder))
    return images.restore(FeatureStore(model.backbone, Runtime(CPU, dtype, 4), quiet=True).cached(images))


@pytest.mark.parametrize("family", ["timm_cnn", "timm_clip", "dinov2", "transformers_cnn", "transformers_clip"])
def test_fast_features_are_the_plain_forwards(backbone, folder, family):
    model = load_model(backbone(family), CLASSES)
    view = model.backbone.preprocessing
    plain = model.backbone(
        view.normalize(torch.stack([view.test_view(image) for image in load_domain(folder)["image"]]))
    )
    torch.testing.assert_close(features(model, folder), plain, atol=1e-4, rtol=1e-4)
    assert (features(model, folder, torch.bfloat16) - plain).norm() < 0.03 * plain.norm()


def test_only_changed_images_are_encoded_again(backbone, folder, decoded, tmp_path):
    before = features(backbone(), folder)
    decoded.clear()
    assert torch.equal(features(backbone(), shutil.copytree(folder, tmp_path / "moved")), before) and not decoded
    path = folder / "blue/0.png"
    times = path.stat()
    Image.new("RGB", (45, 37), "white").save(path)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = features(backbone(), folder)
    assert decoded == [str(path)] and not torch.equal(after[0], before[0]) and torch.equal(after[1:], before[1:])


def test_weights_preprocessing_and_precision_each_have_their_own_features(backbone, folder):
    original, nudged = features(backbone(), folder), load_model(backbone(), CLASSES)
    nudged.backbone.network.conv1.weight[0, 0, 0, 0] += 1
    assert not torch.equal(features(nudged, folder), original)
    assert not torch.equal(features(load_model(backbone(), CLASSES, crop_pct=0.5), folder), original)
    assert not torch.equal(features(backbone(), folder, torch.bfloat16), original)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:40] + b"\x01\x02" + data[42:], None])
def test_a_damaged_or_missing_shard_is_recomputed_to_the_same_bits(backbone, folder, decoded, tmp_path, damage):
    before = features(backbone(), folder, torch.bfloat16)
    shard = min((tmp_path / "cache").rglob("*.rows"), key=lambda path: path.stat().st_size)
    shard.write_bytes(damage(shard.read_bytes())) if damage else shard.unlink()
    decoded.clear()
    assert torch.equal(features(backbone(), folder, torch.bfloat16), before)
    assert len(decoded) == 2


def test_a_full_disk_costs_only_the_cache(backbone, folder, tmp_path, monkeypatch, caplog):
    def write_half(path, content, write=Path.write_bytes):
        write(path, content[: len(content) // 2])
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        uncached = features(backbone(), folder)
    assert "No space left" in caplog.text and not list((tmp_path / "cache").glob("features/*/*"))
    assert torch.equal(features(backbone(), folder), uncached)


def test_runs_can_fill_one_cache_at_once(backbone, folder, decoded):
    models = [load_model(backbone(), CLASSES) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda model: features(model, folder), models))
    decoded.clear()
    assert all(torch.equal(result, features(backbone(), folder)) for result in results) and not decoded


def test_a_convolution_with_a_second_reader_is_not_folded():
    class Skip(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = torch.nn.Conv2d(3, 3, 1), torch.nn.BatchNorm2d(3)
            self.norm.running_mean.fill_(2)

        def forward(self, pixels):
            hidden = self.conv(pixels)
            return self.norm(hidden) + hidden

    model, pixels = Skip().eval(), torch.randn(1, 3, 4, 4)
    expected = model(pixels)
    fold_batch_norms(model, (1, 3, 4, 4), CPU)
    assert torch.equal(model(pixels), expected)


def test_packed_class_prompts_equal_open_clips_own_encoding(backbone):
    import json

    import open_clip
    from safetensors.torch import load_file

    names, folder = ["cat", "desk_lamp", "a very long class name indeed"], backbone("timm_clip")
    clip = open_clip.CLIP(**json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]).eval()
    clip.load_state_dict(load_file(folder / "open_clip_model.safetensors"))
    ours, pixels = load_model(folder, names).backbone, torch.randn(2, 3, 32, 32)
    tokens = open_clip.tokenize([f"a photo of a {name.replace('_', ' ')}." for name in names])
    text, expected = ours.text.load(names), clip.encode_text(tokens, normalize=True)
    torch.testing.assert_close(text(), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(text(clip.token_embedding(tokens[:1, 1:3])), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(ours(pixels), clip.encode_image(pixels), atol=1e-5, rtol=0)


def test_a_model_that_needs_its_own_code_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}')
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(FairDAError, match="its code is not run"):
        load_model(tmp_path, CLASSES)
    assert not (tmp_path / "ran").exists()
