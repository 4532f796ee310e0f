"""What this machine does fastest, chosen without asking the user."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

# mallopt's options, each with the value that glibc settles on by itself and the one that keeps memory.
_MALLOC_OPTIONS = {
    -4: (65536, 0),  # M_MMAP_MAX
    -3: (2**25, 2**25),  # M_MMAP_THRESHOLD, which stops adjusting itself once any option is set
    -2: (2**17, 2**26),  # M_TOP_PAD, which at this size keeps the threads' heaps too
    -1: (2**26, -1),  # M_TRIM_THRESHOLD
    1: (128, 0),  # M_MXFAST: small blocks kept for reuse stop the large ones between them from merging
}
_keepers: list[None] = []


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


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc returning each batch's activations to the kernel, which then has to zero them for the next batch.

    What was kept is returned on the way in and out, since other work would not fit the same holes.
    """
    try:
        _keepers.append(None)
        _tune_allocator()
        yield
    finally:
        _keepers.pop()
        _tune_allocator()


def _tune_allocator() -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, (usual, keeping) in _MALLOC_OPTIONS.items():
            libc.mallopt(option, keeping if _keepers else usual)
        libc.malloc_trim(0)
