"""Replays a network's training pass as a CUDA graph. Launched one by one, its kernels leave a fast GPU waiting."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def as_graph(network: nn.Module, inputs: Tensor) -> Callable[[Tensor], Tensor]:
    """`network` for inputs of this shape, in its present mode and precision; itself, where it cannot be recorded.

    Each replay writes the gradients to the same memory, so they must be used and dropped before the next.
    """
    buffers = [buffer.clone() for buffer in network.buffers()]
    autocast = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
    replayed: Any = network
    # The trial passes must leave no trace, or a resumed run would differ from an unbroken one.
    with torch.random.fork_rng(devices=[inputs.device]), autocast:
        if _stays_on_the_device(network, inputs):
            replayed = torch.cuda.make_graphed_callables(nn.Sequential(network), (inputs,), allow_unused_input=True)
    for buffer, before in zip(network.buffers(), buffers, strict=True):
        buffer.copy_(before)
    return replayed


@torch.no_grad()
def _stays_on_the_device(network: nn.Module, inputs: Tensor) -> bool:
    """A graph holds neither a value that Python reads back, nor a choice that it draws, such as a layer to skip."""
    mode, generator = torch.cuda.get_sync_debug_mode(), torch.get_rng_state()
    with warnings.catch_warnings(action="ignore"):  # It calls itself a prototype.
        torch.cuda.set_sync_debug_mode("error")
        try:
            network(inputs)
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return torch.equal(generator, torch.get_rng_state())
