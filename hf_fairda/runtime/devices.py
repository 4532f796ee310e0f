"""Where a backbone runs, and in which precision, chosen without asking the user."""

import logging
import os
from dataclasses import dataclass
from functools import cache

import torch

from hf_fairda.runtime.fast_paths import usable
from hf_fairda.runtime.threads import cores_per_process, usual_threads

logger = logging.getLogger(__name__)
CPU = torch.device("cpu")
_NO_KERNELS = ("no kernel image", "invalid device function")


@dataclass(frozen=True)
class Runtime:
    """Where and how a backbone runs."""

    device: torch.device
    dtype: torch.dtype
    batch_size: int | None = None
    decoding_threads: int = 0

    @classmethod
    def best(cls, bf16: bool | None = None, batch_size: int | None = None, use_cpu: bool = False) -> "Runtime":
        device = CPU if use_cpu else best_device()
        bf16 = has_native_bf16(device) if bf16 is None else bf16
        return cls(device, torch.bfloat16 if bf16 else torch.float32, batch_size)

    @property
    def threads(self) -> int:
        return self.decoding_threads or (usual_threads() if self.device.type == "cpu" else cores_per_process())

    @property
    def training_layout(self) -> torch.memory_format:
        """Channels-last is the fastest, but before torch 2.14 its BatchNorm gradients are wrong on Apple's GPUs."""
        faulty = self.device.type == "mps" and torch.__version__ < "2.14"
        return torch.contiguous_format if faulty else torch.channels_last

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if enabled else None, enabled=enabled)


def best_device() -> torch.device:
    device = torch.accelerator.current_accelerator(check_available=True) or CPU
    return CPU if device.type == "cuda" and not _has_cuda_kernels() else device


@cache
def _has_cuda_kernels() -> bool:
    """A GPU that is older or newer than the installed torch counts as available, and fails on its first kernel."""
    own_gpu = int(os.environ.get("LOCAL_RANK", 0)) % max(1, torch.cuda.device_count())
    try:
        torch.ones(1, device=f"cuda:{own_gpu}").add(1).item()
    except RuntimeError as error:
        if not any(words in str(error) for words in _NO_KERNELS):
            raise
        logger.warning("This build of torch has no kernels for the GPU, so the CPU is used. See pytorch.org.")
        return False
    return True


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is several times slower than fp32, so only real instructions count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and usable(_cpu_has_bf16)


def _cpu_has_bf16() -> bool:
    # The second check is false where the user has limited oneDNN to AVX2.
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
