"""Runs a benchmark's cells, in this process or on several, and never repeats a finished one."""

import gc
import json
import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hf_fairda.benchmark.grid import Cell, plan
from hf_fairda.benchmark.plots import write_plots
from hf_fairda.benchmark.tables import write_tables
from hf_fairda.errors import FairDAError
from hf_fairda.files import FORMAT_VERSION, remove, write_text
from hf_fairda.hardware import cores_per_process
from hf_fairda.options import build_arguments, run_recipe
from hf_fairda.run import build_trainer, only_writer
from hf_fairda.training.checkpoints import RESULTS, list_checkpoints
from hf_fairda.training.outcome import Outcome
from hf_fairda.values import convert

_MOST_CLASSES_IN_A_MATRIX = 20


def run_benchmark(flags: dict[str, Any]) -> int:
    """Returns the exit status: 1 if any run failed."""
    flags = dict(flags)
    output_dir = Path(flags.pop("output_dir")).expanduser()
    workers = convert(flags.pop("workers", max(1, torch.cuda.device_count())), int, "workers")
    if workers < 1 or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise FairDAError("Start a benchmark as one process, with --workers 1 or more.")
    cells, metrics = plan(flags, output_dir)
    waiting = list({cell.folder: cell for cell in cells if not (cell.folder / RESULTS).exists()}.values())
    print(f"{len(cells)} runs, {len(waiting)} of them still to do", flush=True)
    failures = []
    for count, (cell, problem) in enumerate(_attempt_all(waiting, min(workers, len(waiting))), 1):
        print(f"[{count}/{len(waiting)}] {cell}: {problem or 'done'}", flush=True)
        failures += [f"{cell}: {problem}"] if problem else []
    finished = [(cell, json.loads(path.read_bytes())) for cell in cells if (path := cell.folder / RESULTS).exists()]
    if finished:
        print(f"\n{write_tables(output_dir, cells, finished, metrics)}")
        write_plots(output_dir, finished, metrics)
        print(f"The tables and plots are in {output_dir}")
    if failures:
        print(f"\nFailed runs: {len(failures)}", *failures, sep="\n")
    return 1 if failures else 0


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
    quiet = {"disable_tqdm": True, "output_dir": str(cell.folder), "resume_from_checkpoint": "true"}
    run, args = build_arguments(cell.options | quiet)
    trainer = build_trainer(run, args, quiet=True)
    if "label" not in trainer.eval_dataset.column_names:
        raise FairDAError("the target has no labels to score with")
    with only_writer(cell.folder, True):
        trainer.train()
        outcome = Outcome(trainer)
        results = {"format_version": FORMAT_VERSION, **outcome.scores(), "class_names": outcome.class_names}
        results |= {"run": outcome.run_section(), "estimates": outcome.estimates(), **trainer.findings}
        if (classes := len(outcome.class_names)) <= _MOST_CLASSES_IN_A_MATRIX and outcome.labels is not None:
            pairs = (classes * outcome.labels + outcome.logits.argmax(1).numpy())[outcome.labels >= 0]
            results["confusion_matrix"] = np.bincount(pairs, minlength=classes**2).reshape(classes, -1).tolist()
        results["seconds"] = time.perf_counter() - started
        write_text(cell.folder / "run.yaml", run_recipe(cell.options, run, trainer.args, trainer.method))
        write_text(cell.folder / RESULTS, json.dumps(results, indent=2) + "\n")
    for path in [*list_checkpoints(cell.folder), *trainer.candidates.folder.glob("*-weights.safetensors")]:
        remove(path)
