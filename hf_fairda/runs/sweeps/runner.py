"""Runs a benchmark's cells, in this process or on several, and never repeats a finished one."""

import gc
import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import torch

from hf_fairda.config.values import convert
from hf_fairda.errors import FairDAError, printable
from hf_fairda.evaluation.results import RESULTS, Results, read_results
from hf_fairda.evaluation.summary import confusion_matrix
from hf_fairda.evaluation.sweep import Cell, reportable
from hf_fairda.reporting.plots import write_plots
from hf_fairda.reporting.tables import write_tables
from hf_fairda.runs.job import Job
from hf_fairda.runs.ownership import RECIPE, TAUGHT
from hf_fairda.runs.sweeps.grid import plan
from hf_fairda.runs.writer import RunWriter
from hf_fairda.runtime.files import explaining_a_full_disk, remove
from hf_fairda.runtime.threads import cores_per_process
from hf_fairda.training.checkpoints import list_checkpoints, remove_checkpoint
from hf_fairda.training.selection import candidate_files

_TABLES_AND_PLOTS = ("tables.md", "tables.tex", "tables.csv", "runs.csv", "worst_n.png", "ratios.png", "confusion.png")
_MOST_CLASSES_IN_A_MATRIX = 20


def run_benchmark(flags: dict[str, Any]) -> int:
    """Returns the exit status: 1 if any run failed."""
    flags = dict(flags)
    output_dir = Path(flags.pop("output_dir")).expanduser()
    workers = convert(flags.pop("workers", max(1, torch.cuda.device_count())), int, "workers")
    if workers < 1 or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise FairDAError("Start a benchmark as one process, with --workers 1 or more.")
    _refuse_other_files(output_dir)
    cells, metrics = plan(flags, output_dir)
    waiting = list({cell.folder: cell for cell in cells if not (cell.folder / RESULTS).exists()}.values())
    print(f"{len(cells)} runs, {len(waiting)} of them still to do", flush=True)
    failures = []
    for count, (cell, problem) in enumerate(_attempt_all(waiting, min(workers, len(waiting))), 1):
        print(printable(f"[{count}/{len(waiting)}] {cell}: {problem or 'done'}"), flush=True)
        failures += [f"{cell}: {problem}"] if problem else []
    finished = [(cell, read_results(path)) for cell in cells if (path := cell.folder / RESULTS).exists()]
    if finished:
        metrics = reportable(metrics, finished)
        with explaining_a_full_disk(output_dir):
            tables = write_tables(output_dir, cells, finished, metrics)
            write_plots(output_dir, finished, metrics)
        print(f"\n{tables}\nThe tables and plots are in {output_dir}")
    if failures:
        print(f"\nFailed runs: {len(failures)}", *map(printable, failures), sep="\n")
    return 1 if failures else 0


def _refuse_other_files(output_dir: Path) -> None:
    """The tables and plots are replaced without asking, so they must be a benchmark's: its tables.md tells."""
    tables = output_dir / _TABLES_AND_PLOTS[0]
    is_ours = tables.is_file() and tables.read_bytes().startswith(b"Percent; mean")
    if not is_ours and (theirs := [name for name in _TABLES_AND_PLOTS if (output_dir / name).exists()]):
        raise FairDAError(
            f"{output_dir / theirs[0]} is in the way, and is not a benchmark's. Use another --output_dir."
        )


def _attempt_all(cells: list[Cell], workers: int) -> Iterator[tuple[Cell, str | None]]:
    if workers <= 1:
        yield from ((cell, _attempt(cell)) for cell in cells)
        return
    context = multiprocessing.get_context("spawn")
    places = context.Queue()
    for place in range(workers):
        places.put(worker_place(place, workers, torch.cuda.device_count()))
    pool = ProcessPoolExecutor(workers, context, _take_place, (places,))
    try:
        futures = {pool.submit(_attempt, cell): cell for cell in cells}
        for future in as_completed(futures):
            died = isinstance(future.exception(), BrokenProcessPool)
            yield futures[future], "a worker was killed; run the command again" if died else future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def worker_place(index: int, workers: int, gpus: int) -> tuple[str | None, int]:
    """The GPU that a worker sees, and its share of the cores."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(gpu) for gpu in range(gpus)]
    return names[index % gpus] if gpus else None, max(1, cores_per_process() // workers)


def _take_place(places: Any) -> None:
    gpu, threads = places.get()
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    torch.set_num_threads(threads)


def _attempt(cell: Cell) -> str | None:
    try:
        _run(cell)
    except Exception as error:
        return str(error) if isinstance(error, FairDAError) else repr(error)
    finally:
        gc.collect()  # A trainer and its callbacks refer to each other, and hold a whole model.
    return None


def _run(cell: Cell) -> None:
    """Scores only: `run.yaml` repeats the run for anyone who wants its export."""
    if (cell.folder / RESULTS).exists():
        return  # Another command on the same folder has finished it meanwhile.
    started = time.perf_counter()

    def write(writer: RunWriter, draft: Path) -> Results:
        if len(writer.evidence.class_names) <= _MOST_CLASSES_IN_A_MATRIX:
            writer.results["confusion_matrix"] = confusion_matrix(writer.evidence)
        writer.results["seconds"] = time.perf_counter() - started
        return writer.write_scores(draft)

    launch = {"disable_tqdm": True, "output_dir": str(cell.folder), "resume_from_checkpoint": "true"}
    for name in (RECIPE, TAUGHT):  # Left when its results were deleted, to have the run repeated.
        remove(cell.folder / name)
    job = Job(cell.options | launch, quiet=True)
    domains = job.read_domains()
    if "label" not in domains.evaluation.column_names:
        raise FairDAError("the target has no labels to score with")
    job.execute(write, domains)
    for checkpoint in list_checkpoints(cell.folder):
        remove_checkpoint(checkpoint)
    for path in candidate_files(cell.folder):
        remove(path)
