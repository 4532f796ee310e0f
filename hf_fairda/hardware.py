"""What this machine does fastest, chosen without asking the user."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4


@dataclass(frozen=True)
class Runtime:
    """Where and how a backbone runs."""

    device: torch.device
    dtype: torch.dtype
    batch_size: int | None = None
    decoding_threads: int = 0

    @classmethod
    def best(cls, bf16: bool | None = None, batch_size: int | None = None) -> "Runtime":
        device = best_device()
        bf16 = has_native_bf16(device) if bf16 is None else bf16
        return cls(device, torch.bfloat16 if bf16 else torch.float32, batch_size)

    @property
    def threads(self) -> int:
        return self.decoding_threads or (torch.get_num_threads() if self.device.type == "cpu" else cores_per_process())

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if enabled else None, enabled=enabled)


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is several times slower than fp32, so only real instructions count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    # The second check is false where the user has limited oneDNN to AVX2.
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def cores_per_process() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def use_cpu_threads(count: int | None) -> None:
    """`accelerate launch` and `torchrun` default to one thread a process, which leaves a CPU run's cores idle."""
    launched = "ACCELERATE_MIXED_PRECISION" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ
    if count:
        torch.set_num_threads(count)
    elif launched and os.environ.get("OMP_NUM_THREADS") == "1":
        torch.set_num_threads(cores_per_process())


@contextmanager
def one_thread(enabled: bool = True) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if enabled else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@cache
def keep_freed_memory() -> None:
    """Stop glibc returning each step's activations to the kernel, which then has to zero them for the next step."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)
        _GLIBC.mallopt(_M_MXFAST, 0)  # Small blocks kept for reuse would stop the large ones between them merging.


def return_freed_memory() -> None:
    """For when the work changes, and what was kept no longer fits it."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
