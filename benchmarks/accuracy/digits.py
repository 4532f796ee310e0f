"""Two published experiments on real digits, with the DANN paper's small network from random weights.

One is DANN on MNIST to MNIST-M. The other is the centroIDA paper's first figure: USPS to MNIST under label shift.
"""

import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset, disable_progress_bars
from PIL import ImageOps

from benchmarks.accuracy.digit_network import WIDTH, PapersDann
from benchmarks.accuracy.tasks import TAIL_RATIO, Case, data_parser, domain, run_on
from benchmarks.harness import in_parallel, print_table
from hf_fairda.data.labels import label_ids
from hf_fairda.data.views import CROP_SHARE
from hf_fairda.runs.demo import write_network

SEEDS, CLASSES = (0, 1, 2), np.arange(10)
#: As in the DANN paper. Mirroring would change a digit's class.
SETTINGS = {"freeze_backbone": False, "optim": "sgd", "learning_rate": 0.01, "backbone_lr_scale": 1}
SETTINGS |= {"augmentation": "none", "save_strategy": "no"}
VIEW = {"crop_pct": CROP_SHARE, "mean": [0.5] * 3, "std": [0.5] * 3}
MNIST_M = "mnist-m"
#: Where each of the source's classes stands in the target's tail, from the largest.
SHIFTS = {"no-shift": CLASSES, "moderate": np.roll(CLASSES.reshape(2, 5), 2, 1).ravel(), "severe": CLASSES[::-1]}


def tailed(images: Dataset, ranks: np.ndarray, rng: np.random.Generator) -> Dataset:
    labels = label_ids(images)
    counts = (np.bincount(labels).min() * TAIL_RATIO ** (ranks / ranks.max())).round().astype(int)
    kept = [rng.permutation(np.flatnonzero(labels == label))[:count] for label, count in enumerate(counts)]
    return images.select(np.concatenate(kept))


def padded(images: Dataset) -> Dataset:
    """MNIST-M has a margin of 2 pixels round each digit, which the network's view crops. MNIST needs the same."""
    return images.map(lambda row: {"image": ImageOps.expand(row["image"], 2)}, keep_in_memory=True)


def case_of(root: Path, experiment: str, seed: int) -> Case:
    """The seed also decides which classes are the rare ones. The whole target is scored."""
    mnist = domain(root / "digits/mnist.zip")
    if experiment == MNIST_M:
        return Case(padded(mnist), *[domain(root / "digits/mnist_m.zip")] * 2)
    rng = np.random.default_rng(seed)
    ranks = rng.permutation(CLASSES)
    source = tailed(domain(root / "digits/usps.zip"), ranks, rng)
    return Case(source, tailed(mnist, SHIFTS[experiment][ranks], rng), mnist)


def methods_of(experiment: str) -> dict[str, dict[str, Any]]:
    """The papers' layers and batch for MNIST-M. Under label shift, every method has the library's head."""
    if experiment == MNIST_M:
        return {
            "source_only": {"method": PapersDann(weight=0), "max_steps": 2000, "per_device_train_batch_size": 64},
            "dann": {"method": PapersDann(), "max_steps": 10_000, "per_device_train_batch_size": 64},
        }
    methods = {"source_only": {}, "dann": {"method_args": {"discriminator_dim": WIDTH}}, "centroida": {}}
    shared = {"max_steps": 1500, "per_device_train_batch_size": 32}
    return {name: shared | {"method": name} | options for name, options in methods.items()}


def score(root: Path, experiment: str, method: str, seed: int) -> float:
    disable_progress_bars()
    with tempfile.TemporaryDirectory() as folder:
        write_network(network := Path(folder, "network"), "dann_digits", {"batch_norm": experiment != MNIST_M}, VIEW)
        options = SETTINGS | methods_of(experiment)[method] | {"backbone": str(network), "seed": seed}
        return 100 * run_on(case_of(root, experiment, seed), **options).results["mean_class_accuracy"]


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[MNIST_M, *SHIFTS], default=[MNIST_M, *SHIFTS])
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    rows = [(experiment, method) for experiment in args.only for method in methods_of(experiment)]
    jobs = [(args.data, *row, seed) for row, seed in product(rows, SEEDS)]
    scores = np.reshape(in_parallel(score, jobs, args.workers), (len(rows), -1))
    cells = [f"{seeds.mean():.1f} ± {seeds.std(ddof=1):.1f}" for seeds in scores]
    print_table(["", "Method", "Per-class mean"], ([*row, cell] for row, cell in zip(rows, cells, strict=True)))


if __name__ == "__main__":
    main()
