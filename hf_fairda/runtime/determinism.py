"""Seeds and cuDNN's switches for the length of a call, and a resize whose gradient is repeatable on a GPU."""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_SET_FOR_DETERMINISM = (
    *("CUDA_LAUNCH_BLOCKING", "CUBLAS_WORKSPACE_CONFIG", "FLASH_ATTENTION_DETERMINISTIC"),
    *("ASCEND_LAUNCH_BLOCKING", "HCCL_DETERMINISTIC"),
)


@contextmanager
def restoring_flags() -> Iterator[None]:
    """Undo whatever happens to the switches that `transformers.enable_full_determinism` sets."""
    cudnn = torch.backends.cudnn
    flags, environment = (cudnn.benchmark, cudnn.deterministic), dict(os.environ)
    mode = torch.get_deterministic_debug_mode()
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.deterministic = flags
        torch.set_deterministic_debug_mode(mode)
        for name in _SET_FOR_DETERMINISM:
            os.environ.pop(name, None)
            os.environ.update({name: environment[name]} if name in environment else {})


@contextmanager
def restoring_generators() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


class RepeatableResize(TorchFunctionMode):
    """Turns a bicubic resize, as of a ViT's positions, into two matrix products. CUDA's has no repeatable gradient."""

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        if function is not F.interpolate or options.get("mode") != "bicubic" or not args[0].requires_grad:
            return function(*args, **options)
        grid: Tensor = args[0]
        extent = "size" if options.get("size") is not None else "scale_factor"
        wanted = np.broadcast_to(options[extent], 2).tolist()

        def resizing(axis: int) -> Tensor:
            """[new, old]: what the resize does to each row of an identity matrix, whose columns it leaves alone."""
            old = grid.shape[2 + axis]
            identity = torch.eye(old, dtype=grid.dtype, device=grid.device)[None, None]
            return function(identity, **options | {extent: (wanted[axis], old if extent == "size" else 1.0)})[0, 0]

        with torch.autocast(grid.device.type, enabled=False):
            return resizing(0) @ grid @ resizing(1).T
