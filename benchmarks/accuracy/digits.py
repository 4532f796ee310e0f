"""DANN on MNIST to MNIST-M, and the centroIDA paper's first figure on USPS to MNIST, with a small untrained network."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.accuracy.tasks import data_parser
from benchmarks.harness import print_table
from hf_fairda import adapt
from hf_fairda.runs.demo import write_network

SEEDS = range(3)
# Ganin et al.'s optimiser. Their network is no timm model, so a four-block ResNet stands in for it.
SETTINGS = {"recipe": "centroida-digits", "max_steps": 3000, "per_device_train_batch_size": 64, "learning_rate": 0.01}
SETTINGS |= {"image_size": 56, "logging_strategy": "no"}
ROWS = [("mnist", "mnist_m", method, None) for method in ("source_only", "dann")]
ROWS += [("usps", "mnist", method, ratio) for ratio in (None, 0.05) for method in ("source_only", "dann", "centroida")]


def scores(root: Path, row: tuple[Any, ...], seed: int) -> list[float]:
    source, target, method, ratio = row
    with tempfile.TemporaryDirectory() as folder:
        write_network(network := Path(folder, "network"))
        options: dict[str, Any] = {"backbone": network, "method": method, "imbalance_ratio": ratio, "seed": seed}
        results = adapt(root / f"{source}.zip", root / f"{target}.zip", **SETTINGS | options).results
    return [100 * results["accuracy"], 100 * results["mean_class_accuracy"], 100 * results["worst_3"]]  # type: ignore[typeddict-item]


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--workers", type=int, default=1, help="runs at a time")
    args = parser.parse_args()
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        jobs = [[pool.submit(scores, args.data / "digits", row, seed) for seed in SEEDS] for row in ROWS]
        runs = (np.array([job.result() for job in seeds]) for seeds in jobs)
        cells = ([f"{one.mean():.1f} ± {one.std(ddof=1):.1f}" for one in seeds.T] for seeds in runs)
        rows = ([f"{row[0]}→{row[1]}", row[3] or 1, row[2], *own] for row, own in zip(ROWS, cells, strict=True))
        print_table(["Task", "Ratio", "Method", "Accuracy", "Per-class mean", "Worst-3"], rows, digits=2)


if __name__ == "__main__":
    main()
