"""Channels-last memory, in which convolutions train fastest."""

from functools import partial

import torch
from torch import Tensor, nn

_VECTOR_WIDTH = 16


def use_channels_last(model: nn.Module) -> None:
    """In place. The model computes the same function afterwards."""
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and _overruns_memory(layer):
            layer.register_forward_pre_hook(partial(_subsample, layer.stride))
            layer.stride = (1, 1)


def _overruns_memory(layer: nn.Conv2d) -> bool:
    """In this layout, oneDNN's weight gradient of a narrow, strided 1 x 1 convolution writes past its buffer.

    RepVGG, MobileOne and FastViT start with one.
    """
    pointwise = layer.kernel_size == (1, 1) and layer.padding == (0, 0)
    return pointwise and max(layer.stride) > 1 and layer.weight.shape[1] < _VECTOR_WIDTH


def _subsample(stride: tuple[int, ...], _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]
