"""Times whole runs and the estimator at DomainNet's size, on generated files and features."""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import isolated, print_table

CLASSES, TAUGHT, SHARD, NOISE = 345, 300, 256, 4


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


def generated(labels: np.ndarray, dim: int, seed: int) -> Iterator[torch.Tensor]:
    """Noisy class centres, shifted by domain, a shard at a time."""
    centres = torch.randn(CLASSES, dim, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(seed)
    centres += torch.randn(dim, generator=generator) + torch.randn(CLASSES, dim, generator=generator)
    for rows in torch.from_numpy(labels).split(SHARD):
        yield centres[rows] + NOISE * torch.randn(len(rows), dim, generator=generator)


def fill_cache(root: Path) -> None:
    """Put generated features where those of `auto`'s encoders would be."""
    from hf_fairda import load_domain
    from hf_fairda.data.labels import label_ids
    from hf_fairda.features.rows import DomainImages
    from hf_fairda.features.store import FeatureStore
    from hf_fairda.runtime.devices import Runtime
    from hf_fairda.training.committee import QUICK, THOROUGH, Loader

    backbones = [Loader(["a", "b"], None).candidate(one).backbone for one in (*QUICK, THOROUGH)]
    for seed, name in enumerate(("source.txt", "target.txt"), 1):
        images = DomainImages(domain := load_domain(root / name))
        for backbone in backbones:
            cache = FeatureStore(backbone, Runtime.best()).disk_cache()
            for shard, rows in enumerate(generated(images.arrange(label_ids(domain)), backbone.dim, seed)):
                cache.add(images.digests[shard * SHARD : (shard + 1) * SHARD], rows)


def whole_run(root: Path, options: dict[str, Any]) -> tuple[float, float]:
    """The seconds of reading the domains, and of all the rest."""
    from hf_fairda import adapt
    from hf_fairda.runs.job import Job

    read, marks = Job.read_domains, [time.perf_counter()]

    def timed(job: Job) -> Any:
        domains = read(job)
        marks.append(time.perf_counter())
        return domains

    with mock.patch.object(Job, "read_domains", timed):
        adapt(root / "source.txt", root / "target.txt", root / "out", overwrite_output_dir=True, **options)
    return marks[1] - marks[0], time.perf_counter() - marks[1]


def estimator(size: int) -> tuple[float, float]:
    """The seconds of `FairEM.fit`, and of adapting that again without its source."""
    from hf_fairda import FairEM

    labels, width = np.arange(size) % CLASSES, 768
    rows = np.empty((2 * size, width), np.float32)
    for seed, domain in enumerate(np.split(rows, 2), 1):
        for shard, values in enumerate(generated(labels, width, seed)):
            domain[shard * SHARD : (shard + 1) * SHARD] = values
    started = time.perf_counter()
    model = FairEM().fit(rows, np.r_[labels, np.full(size, -1)])
    fitted = time.perf_counter()
    model.adapt(rows[size:])
    return fitted - started, time.perf_counter() - fitted


def rows_at(size: int, root: Path) -> Iterator[list[Any]]:
    os.environ["FAIRDA_CACHE"] = str(root / "cache")
    write_lists(root, size)
    isolated(fill_cache, root)
    (root / "taught.txt").write_text("".join(f"target/class{row}/{row}.bmp class{row}\n" for row in range(TAUGHT)))
    runs: dict[str, dict[str, Any]] = {
        "The default, which also encodes the class names": {},
        "The same again": {},
        "With a review's labels and `--open_set`": {"target_labels": root / "taught.txt", "open_set": True},
    }
    for name, options in runs.items():
        (reading, rest), memory = isolated(whole_run, root, options)
        yield [name, f"{size:,}", reading, rest, memory]
    (fit, again), memory = isolated(estimator, size)
    yield ["`FairEM.fit` on arrays", f"{size:,}", "", fit, memory]
    yield ["`FairEM.adapt`, without a source", f"{size:,}", "", again, memory]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=170_000, help="images a domain")
    with tempfile.TemporaryDirectory() as folder:
        header = ["", "Images a domain", "Reading, s", "After features, s", "Peak GB"]
        print_table(header, rows_at(parser.parse_args().size, Path(folder)))


if __name__ == "__main__":
    main()
