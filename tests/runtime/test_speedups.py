"""What makes a run fast or small must not change its result."""

import copy
import mmap
import platform
from contextlib import nullcontext
from pathlib import Path

import pytest
import timm
import torch
from tiny import CLASSES, same_state
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from hf_fairda import load_model
from hf_fairda.fairem import FairEMSettings
from hf_fairda.features import encoder
from hf_fairda.features.encoder import Encoder
from hf_fairda.runtime.devices import Runtime
from hf_fairda.runtime.memory import keeping_freed_memory
from hf_fairda.runtime.packing import can_pack, pack_weights
from hf_fairda.runtime.recompute import recomputing_cheap_activations

CPU = torch.device("cpu")


def small_resnet():
    options = {"layers": [2, 1, 1, 1], "channels": [16, 32, 64, 128], "zero_init_last": False}
    return timm.create_model("resnet50", num_classes=3, **options)


def awkward_layers():
    frozen = nn.BatchNorm2d(16).requires_grad_(False)
    nn.init.normal_(frozen.bias)
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, bias=False), nn.Conv2d(8, 16, 1, bias=False), frozen, nn.ReLU()),
        *(nn.Conv2d(16, 32, 1), nn.BatchNorm2d(32, affine=False), nn.ReLU(inplace=True)),
        *(nn.Conv2d(32, 64, 3, padding="same", groups=2, bias=False), nn.SiLU(inplace=True)),
        *(nn.Conv2d(64, 128, 1, bias=False), nn.BatchNorm2d(128, track_running_stats=False), nn.ReLU()),
        *(nn.Conv2d(128, 4, 3, stride=2, padding=1, padding_mode="reflect"), nn.Flatten(2), nn.Linear(225, 2, False)),
    )


def mobilenet():
    return timm.create_model("mobilenetv3_small_050", num_classes=3)


@pytest.mark.parametrize("network", [small_resnet, awkward_layers, mobilenet])
@pytest.mark.parametrize(("training", "bf16"), [(True, False), (True, True), (False, False)])
def test_recomputing_gives_the_same_gradients_and_statistics(network, training, bf16):
    torch.manual_seed(0)
    plain, pixels = network().train(training).to(memory_format=torch.channels_last), torch.randn(4, 3, 32, 32)
    lean = copy.deepcopy(plain)
    for model, context in ((plain, nullcontext()), (lean, recomputing_cheap_activations())):
        with torch.autocast("cpu", enabled=bf16), context:
            loss = model(pixels).float().square().sum()
        loss.backward()
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in (lean, plain)), atol=0, rtol=0)
    assert same_state(lean, plain)


class Outputs(TorchDispatchMode):
    """Watches the storage of every tensor made, without keeping any alive."""

    def __init__(self, existing):
        super().__init__()
        self.sizes = {StorageWeakRef(tensor.untyped_storage()): 0 for tensor in existing}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for tensor in result if isinstance(result, tuple) else [result]:
            if isinstance(tensor, torch.Tensor):
                self.sizes.setdefault(StorageWeakRef(tensor.untyped_storage()), tensor.untyped_storage().nbytes())
        return result

    def alive(self):
        return sum(size for storage, size in self.sizes.items() if not storage.expired())


def test_recomputing_frees_half_of_a_resnets_activations_and_all_of_them_afterwards():
    model, pixels, kept = small_resnet(), torch.randn(4, 3, 64, 64), []
    for context in (nullcontext(), recomputing_cheap_activations()):
        with Outputs([pixels, *model.state_dict().values()]) as outputs:
            with context:
                loss = model(pixels).sum()
            kept.append(outputs.alive())
            loss.backward()
            model.zero_grad()
        assert outputs.alive() < 0.01 * kept[0]
    assert kept[1] < 0.55 * kept[0]


@pytest.mark.parametrize("network", [small_resnet, awkward_layers, mobilenet])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_packed_layers_compute_what_stock_ones_do(network, dtype):
    if not can_pack(Runtime(CPU, dtype)):
        pytest.skip("this CPU runs the stock layers")
    torch.manual_seed(0)
    model = network().eval().to(dtype, memory_format=torch.channels_last)
    packed = copy.deepcopy(model)
    pack_weights(packed)
    for rows in (4, 1):
        pixels = torch.randn(rows, 3, 32, 32).to(dtype)
        expected = model(pixels)
        assert (packed(pixels) - expected).norm() <= (1e-5 if dtype == torch.float32 else 2e-2) * expected.norm()


@pytest.mark.parametrize("family", ["timm_cnn", "dinov2", "transformers_cnn"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_encoder_leaves_its_backbone_as_it_was(backbone, family, dtype):
    original = load_model(backbone(family), CLASSES, freeze_backbone=False).backbone.train()
    before = copy.deepcopy(original)
    list(Encoder(original, Runtime(CPU, dtype, 2))(lambda row: torch.full((3, 32, 32), row), range(3)))
    torch.testing.assert_close(original.state_dict(), before.state_dict(), atol=0, rtol=0, check_stride=True)
    assert original.training and all(weight.requires_grad for weight in original.parameters())


def test_fine_tuning_avoids_the_convolution_that_corrupts_memory_and_keeps_the_function(trainer_for, backbone):
    class Kernels(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten.convolution_backward.default:
                seen.add((*args[2].shape[1:], *args[4]))
            return function(*args, **(kwargs or {}))

    seen, pixels = set(), torch.randn(2, 3, 37, 45)
    trainer = trainer_for(frozen=False, max_steps=1)
    untouched = load_model(backbone(), CLASSES).backbone
    torch.testing.assert_close(trainer.classifier.backbone.eval()(pixels), untouched(pixels))
    recomputing_cheap_activations()  # Its one-off check has convolutions of its own.
    with Kernels():
        trainer.train()
    # Inputs, kernel and stride: only the wide shortcut is left with its stride.
    assert {kernel for kernel in seen if kernel[1] == 1 and kernel[0] <= 16} == {(8, 1, 1, 1, 1), (16, 1, 1, 2, 2)}


def test_fairem_encodes_only_the_source_rows_that_it_samples(trainer_for, tmp_path, monkeypatch):
    settings = {"method": "fairem", "family": "dinov2", "method_args": "max_rows=9", "max_steps": -1}
    whole = trainer_for(**settings)
    whole.train()
    encoded, view = [], encoder.test_view
    monkeypatch.setattr(encoder, "test_view", lambda *call: encoded.append(call[1]) or view(*call))
    monkeypatch.setattr(FairEMSettings, "max_rows", 9)
    monkeypatch.setenv("FAIRDA_CACHE", str(tmp_path / "empty"))
    sampled = trainer_for(**settings)
    sampled.train()
    results = sampled.save_run()
    assert len(encoded) == 9 + 17 and same_state(sampled.model, whole.model)
    assert results["run"]["source_images"] == 18 and results["source_shares"]["blue"] == 0.5


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc")
def test_freed_memory_is_kept_only_until_the_outermost_work_ends():
    def kept_after_use():
        before = resident_bytes()
        torch.ones(2**26)
        return resident_bytes() - before > 2**27

    with keeping_freed_memory():
        with keeping_freed_memory():
            assert kept_after_use()
        assert kept_after_use()
        busy = resident_bytes()
    assert busy - resident_bytes() > 2**27


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
