"""Keeps freed memory for the next batch, on Linux."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# mallopt's options, each with the value that glibc settles on by itself and the one that keeps memory.
_MALLOC_OPTIONS = {
    -4: (65536, 0),  # M_MMAP_MAX
    -3: (2**25, 2**25),  # M_MMAP_THRESHOLD, which stops adjusting itself once any option is set
    -2: (2**17, 2**26),  # M_TOP_PAD, which at this size keeps the threads' heaps too
    -1: (2**26, -1),  # M_TRIM_THRESHOLD
    1: (128, 0),  # M_MXFAST: small blocks kept for reuse stop the large ones between them from merging
}
_keepers: list[None] = []


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc returning each batch's activations to the kernel, which then has to zero them for the next batch.

    What was kept is returned on the way in and out, since other work would not fit the same holes.
    """
    try:
        _keepers.append(None)
        return_freed_memory()
        yield
    finally:
        _keepers.pop()
        return_freed_memory()


def return_freed_memory() -> None:
    """To the kernel, before work that would not fit the holes which earlier work has left."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, (usual, keeping) in _MALLOC_OPTIONS.items():
            libc.mallopt(option, keeping if _keepers else usual)
        libc.malloc_trim(0)
