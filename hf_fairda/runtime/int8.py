"""Linear layers in 8-bit integers, which an x86 CPU multiplies twice as fast as fp32. The results are approximate."""

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from hf_fairda.runtime.devices import Runtime
from hf_fairda.runtime.fast_paths import usable
from hf_fairda.runtime.packing import is_x86

_LARGEST, _ZERO = 127, 128
_BLOCK, _WIDE_BLOCK = 32, 64
_NARROWEST, _FEWEST_TOKENS = 192, 16  # Below these, rounding costs more time than it saves.
_FLOOR = 0.1  # Of the mean spread, so that a channel which the examples leave quiet is not blown up.
_TINY = 1e-12


def can_quantize(runtime: Runtime) -> bool:
    return is_x86(runtime) and runtime.dtype == torch.float32 and usable(_int8_layer_agrees)


@torch.no_grad()
def _int8_layer_agrees() -> bool:
    layer, tokens = nn.Linear(_NARROWEST, 8), torch.randn(1, _FEWEST_TOKENS, _NARROWEST)
    expected = layer(tokens)
    return quantize(layer, tokens) and (layer(tokens) - expected).norm() < 0.05 * expected.norm()


@torch.no_grad()
def quantize(model: nn.Module, *examples: Tensor | None) -> bool:
    """In place and for inference, by what the layers see in `model(*examples)`. Tells whether any layer changed."""
    forwards: dict[nn.Linear, _Int8Linear] = {}
    assert examples[0] is not None
    fewest_rows = _FEWEST_TOKENS * len(examples[0])

    def study(layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        if len(rows := inputs[0].reshape(-1, layer.in_features)) >= fewest_rows:
            forwards[layer] = _Int8Linear(layer, rows)

    layers = [layer for layer in model.modules() if type(layer) is nn.Linear]
    wide = [layer for layer in layers if layer.in_features >= _NARROWEST and not layer.in_features % _WIDE_BLOCK]
    hooks = [layer.register_forward_pre_hook(study) for layer in wide]
    if hooks:
        model(*examples)
    for hook in hooks:
        hook.remove()
    for layer, forward in forwards.items():
        layer.forward = forward  # type: ignore[method-assign]
    return bool(forwards)


class _Int8Linear:
    """A transformer's few huge activations would round all others to zero, so the input is evened out first.

    Each channel is centred and shares its range with the weights (SmoothQuant, Xiao et al. 2023). Blocks of channels
    are then mixed by a Hadamard rotation (QuaRot, Ashkboos et al. 2024), and each token is rounded on its own scale.
    The weights undo all three.
    """

    def __init__(self, layer: nn.Linear, rows: Tensor) -> None:
        weight, mean = layer.weight, rows.mean(0)
        self.bias = weight @ mean + (0 if layer.bias is None else layer.bias)
        inputs, weights = (spread + _FLOOR * spread.mean() + _TINY for spread in (rows.std(0), weight.std(0)))
        self.gain = (weights / inputs).sqrt()
        self.offset = -mean * self.gain
        # The layer after the activation, which narrows the tokens again, has the most uneven input.
        block = _WIDE_BLOCK if layer.in_features > layer.out_features else _BLOCK
        self.rotation = torch.tensor(hadamard(block)).float() / block**0.5
        weight = self._rotated(weight / self.gain)
        # Without VNNI, the CPU adds each two neighbouring products in 16 bits, which must not overflow.
        pairs = weight.unflatten(1, (-1, 2)).sum(2)
        self.steps = torch.maximum(_peaks(weight), _peaks(pairs))[:, 0] / _LARGEST
        levels = (weight / self.steps[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(levels, rows.shape)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)

    def _rotated(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self.rotation)) @ self.rotation).view(rows.shape)

    def __call__(self, input: Tensor) -> Tensor:
        rows = self._rotated(torch.addcmul(self.offset, input, self.gain))
        steps = _peaks(rows) / _LARGEST
        # Through int8, since torch's conversion of floats to uint8 is six times slower.
        levels = rows.mul_(1 / steps).round_().to(torch.int8).view(torch.uint8).add_(_ZERO)
        output = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, _ZERO, self.packed, self.steps, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, output, steps, out=output)


def _peaks(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)) + _TINY
