"""Runs each contestant in a process of its own, so that memory and allocator settings do not carry over."""

import argparse
import multiprocessing
import resource
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from hf_fairda.runtime.threads import use_one_thread


def office31_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("office31", type=Path, help="the folder with amazon/, dslr/ and webcam/")
    return parser


def isolated(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The work's result, and the process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, work, *arguments).result()


def _with_peak_memory(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    return work(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def in_parallel(work: Callable[..., Any], jobs: Iterable[Sequence[Any]], workers: int) -> list[Any]:
    """`work(*job)` for each job, in processes of one thread."""
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), use_one_thread) as pool:
        return [future.result() for future in [pool.submit(work, *job) for job in jobs]]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], digits: int = 1) -> None:
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def spread(paths: list[str], count: int) -> list[str]:
    return paths[:: max(1, len(paths) // count)][:count]
