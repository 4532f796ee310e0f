"""Folds each BatchNorm into the convolution before it, which saves a pass over every activation at inference."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


@torch.no_grad()
def fold_batch_norms(model: nn.Module, input_shape: tuple[int, ...], device: torch.device) -> None:
    """Pairs are found by watching one forward pass, and stay folded only if the output is then unchanged."""
    norms = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.BatchNorm2d)}
    if not norms:
        return
    convolutions = {name: layer for name, layer in model.named_modules() if type(layer) is nn.Conv2d}
    names = {layer: name for name, layer in (norms | convolutions).items()}
    pairs: dict[str, str] = {}
    latest: list[Any] = [None, None]

    def after_convolution(layer: nn.Module, _: Any, output: Tensor) -> None:
        latest[:] = names[layer], output  # type: ignore[index]

    def before_norm(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        if inputs[0] is latest[1]:
            pairs[latest[0]] = names[layer]  # type: ignore[index]

    hooks = [layer.register_forward_hook(after_convolution) for layer in convolutions.values()]
    hooks += [layer.register_forward_pre_hook(before_norm) for layer in norms.values()]
    probe = torch.randn(input_shape, generator=torch.Generator().manual_seed(0)).to(device)
    expected = model(probe)
    for hook in hooks:
        hook.remove()
    for convolution, norm in pairs.items():
        model.set_submodule(convolution, fuse_conv_bn_eval(convolutions[convolution], norms[norm]))
        # timm keeps the activation inside some of its norm layers.
        model.set_submodule(norm, getattr(norms[norm], "act", nn.Identity()))
    if not (model(probe) - expected).norm() <= 1e-2 * expected.norm():
        for convolution, norm in pairs.items():
            model.set_submodule(convolution, convolutions[convolution])
            model.set_submodule(norm, norms[norm])
