"""Fast paths give way to stock layers, and devices that cannot work are passed over."""

from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional as F

from hf_fairda import FairDAArguments, load_domain, load_model
from hf_fairda.data import storage
from hf_fairda.features.encoder import Encoder, encode
from hf_fairda.features.rows import DomainImages
from hf_fairda.runtime import devices, fast_paths, packing, recompute
from hf_fairda.runtime.determinism import RepeatableResize
from hf_fairda.runtime.devices import CPU, Runtime
from hf_fairda.runtime.threads import cpu_threads


@pytest.fixture(autouse=True)
def fresh_probes():
    yield [cached.cache_clear() for cached in (fast_paths._passes, devices._has_cuda_kernels)]
    fast_paths._passes.cache_clear(), devices._has_cuda_kernels.cache_clear()


def missing(*_, **__):
    raise AttributeError("gone in this release")


def test_a_run_gives_the_same_model_without_torchs_private_names(trainer_for, monkeypatch):
    def logits():
        (trainer := trainer_for("mcc", frozen=False, max_steps=2)).train()
        return torch.tensor(trainer.predict(trainer.eval_dataset).predictions)

    usual = logits()
    fast_paths._passes.cache_clear()
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    for name in ("_linear_pointwise", "_convolution_pointwise"):
        monkeypatch.setattr(torch.ops.mkldnn, name, missing, raising=False)
    monkeypatch.setattr(recompute, "_saved", missing)
    assert FairDAArguments(use_cpu=True).bf16 is False and not packing.can_pack(Runtime(CPU, torch.float32))
    assert isinstance(recompute.recomputing_cheap_activations(), nullcontext)
    torch.testing.assert_close(logits(), usual, atol=1e-3, rtol=1e-3)


def test_a_selection_gives_the_same_run_without_the_private_names_of_datasets(adapt_tiny, domains, monkeypatch):
    def predictions():
        source, target = (load_domain(domain).shuffle(seed=0).select(range(15)) for domain in domains)
        return adapt_tiny(source, target, None).predict()

    usual = predictions()
    for name in ("_INDICES", "_FINGERPRINT"):
        monkeypatch.setattr(storage, name, "gone_in_this_release")
    assert predictions().equals(usual)


def test_a_probe_is_tried_once_and_can_be_switched_off(monkeypatch):
    calls = []

    def probe():
        return calls.append(1) or True

    assert fast_paths.usable(probe) and fast_paths.usable(probe) and len(calls) == 1
    monkeypatch.setenv("FAIRDA_FAST_PATHS", "0")
    assert not fast_paths.usable(probe)


def test_two_interleaved_encoders_give_the_threads_back(backbone, domains):
    images, encoder = DomainImages(load_domain(domains[0])), load_model(backbone(), ["a", "b"]).backbone
    with cpu_threads(3):
        first, second = (encode(Encoder(encoder, Runtime(CPU, torch.float32, 2)), images, range(6)) for _ in "ab")
        next(first), next(second), list(first), list(second)
        assert torch.get_num_threads() == 3


def test_a_gpu_without_kernels_is_passed_over(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch, "ones", fail)
    assert devices.best_device() == CPU


@pytest.mark.parametrize(("version", "layout"), [("2.13.1", torch.contiguous_format), ("2.14.0", torch.channels_last)])
def test_apples_gpus_train_channels_last_only_where_its_gradients_are_right(monkeypatch, version, layout):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    assert Runtime(torch.device("mps"), torch.float32).training_layout == layout


@pytest.mark.parametrize("how", [{"size": (5, 9)}, {"scale_factor": 0.6}, {"size": (4, 4), "antialias": True}])
def test_the_repeatable_resize_has_the_bicubic_ones_values_and_gradient(how):
    grid = torch.randn(1, 3, 7, 7, generator=torch.Generator().manual_seed(0), requires_grad=True)
    expected = F.interpolate(grid, mode="bicubic", **how)
    with RepeatableResize():
        found = F.interpolate(grid, mode="bicubic", **how)
    assert "Bicubic" not in found.grad_fn.name()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), grid)[0] for each in (found, expected)))
