"""Trades a little arithmetic for half of a convolutional network's activations, with the very same gradients."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional as F

from hf_fairda.runtime.fast_paths import usable

Recipe = Callable[[], Tensor]

_MAX_FAN_IN = 256
_MIN_WIDENING = 2


def recomputing_cheap_activations() -> AbstractContextManager:
    """Within this, two kinds of activation are made again in the backward pass, from what autograd keeps anyway.

    They are a ReLU of a BatchNorm, and the output of a small convolution that is much larger than its input.
    """
    return _hooks() if usable(_gradients_agree) else nullcontext()


@torch.enable_grad()
def _gradients_agree() -> bool:
    def gradient(model: nn.Module, context: AbstractContextManager) -> Tensor:
        with context:
            loss = model(pixels).square().sum()
        return torch.autograd.grad(loss, next(model.parameters()))[0]

    pixels = torch.randn(2, 2, 3, 3)
    model = nn.Sequential(nn.Conv2d(2, 8, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 2, 1))
    return all(
        torch.allclose(gradient(model.train(mode), _hooks()), gradient(model, nullcontext())) for mode in (True, False)
    )


def _hooks() -> saved_tensors_hooks:
    # An activation with several readers is made once, and lives until the last of them is done.
    shared: WeakValueDictionary[Any, Recipe] = WeakValueDictionary()

    def recipe(tensor: Tensor) -> Recipe:
        node: Any = tensor.grad_fn
        if _is(node, "ConvolutionBackward0") and _is_cheap_and_wide(node):
            return shared.setdefault(node, cache(partial(_convolution, node)))
        if _is(node, "ReluBackward0") and _is_learnt_norm(norm := node.next_functions[0][0]):
            return shared.setdefault(norm, cache(partial(_rectified_norm, norm)))
        return tensor.detach().detach

    return saved_tensors_hooks(recipe, lambda make: make())


def _is(node: Any, name: str) -> bool:
    return node is not None and node.name() == name


def _is_cheap_and_wide(node: Any) -> bool:
    """Autograd does not keep a convolution's bias, so one that has a bias cannot be repeated."""
    outputs, inputs, *kernel = node._saved_weight.shape
    widening = outputs / (inputs * node._saved_groups * math.prod(node._saved_stride))
    cheap = inputs * math.prod(kernel) <= _MAX_FAN_IN
    return cheap and widening >= _MIN_WIDENING and node._saved_bias_sym_sizes_opt == (0,)


def _convolution(node: Any) -> Tensor:
    names = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
    return torch.convolution(node._saved_input, node._saved_weight, None, *_saved(node, names))


def _is_learnt_norm(node: Any) -> bool:
    """A BatchNorm's bias can only be found as the parameter that its gradient goes to."""
    return _is(node, "NativeBatchNormBackward0") and hasattr(node.next_functions[2][0], "variable")


def _rectified_norm(node: Any) -> Tensor:
    # The running statistics are left out in training, where they would be updated a second time.
    mean, variance = (None, None) if node._saved_training else _saved(node, ("running_mean", "running_var"))
    weight, bias = node._saved_weight, node.next_functions[2][0].variable
    return F.batch_norm(
        node._saved_input, mean, variance, weight, bias, node._saved_training, 0, node._saved_eps
    ).relu_()


def _saved(node: Any, names: tuple[str, ...]) -> list[Any]:
    return [getattr(node, f"_saved_{name}") for name in names]
