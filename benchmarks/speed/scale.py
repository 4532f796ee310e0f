"""Runs every stage at a tenth of DomainNet's size and at its full size, on generated files and features."""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import isolated, print_table

CLASSES, STEPS = 345, 30


def write_lists(root: Path, size: int) -> None:
    """Tiny distinct images, whose first two pixel values hold their class."""
    for shade, domain in enumerate(("source", "target")):
        lines = []
        for row in range(size):
            label = row % CLASSES
            path = root / domain / f"class{label}" / f"{row}.bmp"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.frombytes("RGB", (2, 1), label.to_bytes(2) + shade.to_bytes() + row.to_bytes(3)).save(path)
            lines.append(f"{path.relative_to(root)} {label}\n")
        (root / f"{domain}.txt").write_text("".join(lines))


def generate_features(store: Any, images: Any, labels: np.ndarray, seed: int) -> None:
    """Put noisy class centres, shifted by domain, where the backbone's features would be cached."""
    cache, dim = store.disk_cache(), store.backbone.dim
    centres = torch.randn(CLASSES, dim, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(seed)
    centres += torch.randn(dim, generator=generator) + torch.randn(CLASSES, dim, generator=generator)
    labels = images.arrange(labels)
    for start in range(0, len(images), 256):
        rows = labels[start : start + 256]
        cache.add(
            images.digests[start : start + 256], centres[rows] + 4 * torch.randn(len(rows), dim, generator=generator)
        )


def stages(root: Path, method: str) -> dict[str, float]:
    os.environ["FAIRDA_CACHE"] = str(root / "cache")
    from transformers import PrinterCallback

    from hf_fairda import FairDAArguments, FairDATrainer, load_model
    from hf_fairda.data.domains import prepare_domains
    from hf_fairda.data.labels import label_ids

    seconds: dict[str, float] = {}

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        seconds[name] = time.perf_counter() - started

    with timed("Scan, hash and check the files"):
        domains = prepare_domains(root / "source.txt", root / "target.txt")
    steps = -1 if method == "fairem" else STEPS
    args = FairDAArguments(str(root / method), max_steps=steps, disable_tqdm=True, save_strategy="no")
    model = load_model(labels=domains.class_names)
    with timed("Build the trainer"):
        datasets = {
            "train_dataset": domains.sources[0],
            "target_dataset": domains.target,
            "eval_dataset": domains.evaluation,
        }
        trainer = FairDATrainer(model, args, method=method, **datasets)
    trainer.remove_callback(PrinterCallback)
    adaptation = trainer.adaptation
    if method == "fairem":
        with timed("Generate features and write the cache"):
            generate_features(
                adaptation.store, adaptation.images_of(domains.sources[0]), label_ids(domains.sources[0]), 1
            )
            generate_features(adaptation.store, adaptation.data.target, label_ids(domains.evaluation), 2)
    with timed("Read the cache"):
        adaptation.predictor.backbone_features("source"), adaptation.predictor.backbone_features("target")
    with timed("Fit" if method == "fairem" else f"{STEPS} steps of {method}"):
        trainer.train()
    if method != "fairem":
        return dict([seconds.popitem()])
    with timed("Evaluate"):
        accuracy = trainer.evaluate()["eval_accuracy"]
    with timed("Estimates, baseline, export, predictions and report"):
        trainer.save_run()
    return seconds | {"Accuracy on the generated features, %": 100 * accuracy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[17_000, 170_000], help="images a domain")
    sizes, columns = parser.parse_args().sizes, []
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            write_lists(Path(name), size)
            column, memory = isolated(stages, Path(name), "fairem")
            column["Peak memory of all the above, GB"] = memory
            for method in ("atdoc", "cdan"):
                column |= isolated(stages, Path(name), method)[0]
        columns.append(column)
    print_table(["Seconds", *(f"{size:,}" for size in sizes)], ([k, *(c[k] for c in columns)] for k in columns[0]))


if __name__ == "__main__":
    main()
