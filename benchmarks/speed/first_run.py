"""Times whole default runs with no features cached, against a stock DINOv2-base that only encodes the same images.

The models must already be downloaded. The stock model is timed on a sample of the images.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from benchmarks.harness import isolated, print_table, spread
from benchmarks.speed.commands import seconds

STOCK, STOCK_IMAGES, BATCH_SIZES = "facebook/dinov2-base", 32, (4, 16)


@torch.inference_mode()
def stock_seconds_an_image(paths: list[str]) -> float:
    """Warm, at the better of the batch sizes."""
    from transformers import AutoImageProcessor, AutoModel

    processor, model = AutoImageProcessor.from_pretrained(STOCK), AutoModel.from_pretrained(STOCK)

    def encode(files: list[str], size: int) -> float:
        started = time.perf_counter()
        for start in range(0, len(files), size):
            images = [Image.open(path).convert("RGB") for path in files[start : start + size]]
            model(**processor(images, return_tensors="pt"))
        return (time.perf_counter() - started) / len(files)

    encode(paths[:2], 2)
    return min(encode(paths, size) for size in BATCH_SIZES)


def first_run(source: Path, target: Path) -> tuple[float, float]:
    """The process's seconds, and its per-class mean."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        os.environ["FAIRDA_CACHE"] = cache
        taken = seconds("-m", "hf_fairda", "train", "--source", source, "--target", target, "--output_dir", folder)
        return taken, 100 * json.loads(Path(folder, "results.json").read_bytes())["mean_class_accuracy"]


def row(source: Path, target: Path) -> list[Any]:
    paths = sorted(str(path) for domain in (source, target) for path in domain.rglob("*") if path.is_file())
    stock = len(paths) * isolated(stock_seconds_an_image, spread(paths, STOCK_IMAGES))[0]
    ours, score = first_run(source, target)
    return [f"{source.name}→{target.name}", len(paths), round(ours), round(stock), f"{stock / ours:.2f}x", score]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="a source and its target, once or several times")
    folders = parser.parse_args().folders
    header = ["", "Images", "Whole run, s", "Stock encoding, s", "Faster by", "Per-class mean"]
    print_table(header, map(row, folders[::2], folders[1::2]))


if __name__ == "__main__":
    main()
