"""Lays weights out for oneDNN once. A stock layer does so on every call, which small batches cannot pay off."""

import torch
from torch import Tensor, nn

from hf_fairda.runtime.devices import Runtime, has_native_bf16
from hf_fairda.runtime.fast_paths import usable

_NO_ACTIVATION = ("none", [], "")  # type: ignore[var-annotated]


def is_x86(runtime: Runtime) -> bool:
    return runtime.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def can_pack(runtime: Runtime) -> bool:
    native = runtime.dtype == torch.float32 or (runtime.dtype == torch.bfloat16 and has_native_bf16(runtime.device))
    return is_x86(runtime) and native and usable(_packed_layers_agree, runtime.dtype)


@torch.no_grad()
def _packed_layers_agree(dtype: torch.dtype) -> bool:
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(16, 4)).to(dtype)
    pixels = torch.randn(2, 3, 4, 4, dtype=dtype)
    expected = model(pixels)
    pack_weights(model)
    return torch.allclose(model(pixels), expected, atol=0.05)


def pack_weights(model: nn.Module) -> None:
    """For inference with fixed weights. The layers stay in place, since some models read a layer's weight directly."""
    # With only AVX2, the stock fp32 product is a tenth faster than oneDNN's.
    wide_vectors = torch.backends.cpu.get_cpu_capability() != "AVX2"
    for layer in model.modules():
        if type(layer) is nn.Linear and (wide_vectors or layer.weight.dtype != torch.float32):
            layer.forward = _PackedLinear(layer)  # type: ignore[method-assign]
        elif type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
            layer.forward = _PackedConvolution(layer)  # type: ignore[method-assign]


class _PackedLinear:
    def __init__(self, layer: nn.Linear) -> None:
        self.weight, self.bias = layer.weight, layer.bias
        self.packed: Tensor | None = None

    def __call__(self, input: Tensor) -> Tensor:
        if self.packed is None:
            self.packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, input.shape[:-1].numel())
        return torch.ops.mkldnn._linear_pointwise(input.to(self.weight.dtype), self.packed, self.bias, *_NO_ACTIVATION)


class _PackedConvolution:
    def __init__(self, layer: nn.Conv2d) -> None:
        self.weight, self.bias = layer.weight, layer.bias
        self.geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        self.packed: Tensor | None = None

    def __call__(self, input: Tensor) -> Tensor:
        if self.packed is None:  # The best layout depends on the input's shape.
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, input.shape)
        return torch.ops.mkldnn._convolution_pointwise(
            input.to(self.weight.dtype), self.packed, self.bias, *self.geometry, *_NO_ACTIVATION
        )
