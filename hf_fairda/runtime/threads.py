"""How many threads torch uses, changed only for the length of a call."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_lock = threading.Lock()
#: The threads inside `one_thread`, once for each entry, each with the count that it goes back to.
_limited: list[tuple[int, int]] = []


def cores_per_process() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def usual_threads() -> int:
    """torch's thread count, as it is outside `one_thread`."""
    return next((usual for _, usual in _limited[:1]), None) or torch.get_num_threads()


@contextmanager
def cpu_threads(count: int | None) -> Iterator[None]:
    """Use `count` threads. Without one, undo the launchers' default of one, which leaves a CPU run's cores idle."""
    launched = "ACCELERATE_MIXED_PRECISION" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ
    if not count and launched and os.environ.get("OMP_NUM_THREADS") == "1":
        count = cores_per_process()
    before = torch.get_num_threads()
    if not count or count == before or _limited:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def one_thread() -> Iterator[None]:
    """Use one thread. Entries may overlap in any order, as generators' do: the last to leave restores the count."""
    with _lock:
        entry = thread, usual = threading.get_ident(), usual_threads()
        _limited.append(entry)
        use_one_thread()
    try:
        yield
    finally:
        with _lock:
            _limited.remove(entry)
            if all(other != thread for other, _ in _limited):
                torch.set_num_threads(usual)


def use_one_thread() -> None:
    torch.get_num_threads()  # A thread's first call takes the process-wide count, which must come before ours.
    torch.set_num_threads(1)
