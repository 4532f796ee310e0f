"""Times `predict` against transformers' pipeline and ONNX Runtime, on one export and the same image files."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from benchmarks.harness import isolated, print_table, spread

ON_GPU = torch.cuda.is_available()
BATCH_SIZES, PEER_IMAGES = ((32, 128), 512) if ON_GPU else ((1, 4, 8), 24)


def ours(model: Path, paths: list[str], exact: bool) -> tuple[float, Any]:
    """Checking the files, preparing the encoder and making the table are on the clock, and loading is not."""
    if exact:
        os.environ["FAIRDA_FAST_PATHS"] = "0"
    from hf_fairda import load_model
    from hf_fairda.data.storage import from_files
    from hf_fairda.runs.prediction import Prediction
    from hf_fairda.runtime.devices import Runtime

    loaded, images, runtime, started = load_model(model), from_files(paths), Runtime.best(), time.perf_counter()
    table = Prediction(loaded, images, None, runtime).frame()
    return len(paths) / (time.perf_counter() - started), table


def best_rate(classify: Callable[[list[str]], object], paths: list[str]) -> float:
    """Warm, at the best of the batch sizes."""
    rates = []
    for size in BATCH_SIZES:
        classify(paths[:size])
        started = time.perf_counter()
        for start in range(0, len(paths), size):
            classify(paths[start : start + size])
        rates.append(len(paths) / (time.perf_counter() - started))
    return max(rates)


def pipeline_rate(model: Path, paths: list[str], dtype: str) -> float:
    from transformers import pipeline

    classify = pipeline("image-classification", model=str(model), dtype=dtype)
    return best_rate(lambda batch: classify(batch, batch_size=len(batch)), paths)


def onnx_rate(model: Path, paths: list[str], folder: Path) -> float:
    import onnxruntime

    from hf_fairda.models.export.onnx_client import classify
    from hf_fairda.runs.onnx import export_onnx

    export_onnx(str(model), folder / "model.onnx", paths[0])
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return best_rate(lambda batch: classify(session, batch), paths)


def enlarged(paths: list[str], folder: Path) -> list[str]:
    """As a phone's camera would save them: 12 megapixels."""
    copies = [str(folder / f"{row}.jpg") for row in range(len(paths))]
    for path, copy in zip(paths, copies, strict=True):
        Image.open(path).resize((4000, 3000), Image.Resampling.BILINEAR).save(copy, quality=92)
    return copies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a run's model/")
    parser.add_argument("data", type=Path, help="a folder of images")
    parser.add_argument("--images", type=int, default=4096 if ON_GPU else 512, help=f"peers get {PEER_IMAGES} of them")
    parser.add_argument("--photos", action="store_true", help="enlarge the images to 12 megapixels")
    parser.add_argument("--pipeline_dtypes", nargs="*", default=["float32"])
    args = parser.parse_args()
    paths = spread(sorted(str(path) for path in args.data.resolve().rglob("*") if path.is_file()), args.images)
    with tempfile.TemporaryDirectory() as name:
        paths = enlarged(paths, Path(name)) if args.photos else paths
        (rate, table), (exact_rate, exact) = (isolated(ours, args.model, paths, off)[0] for off in (False, True))
        rates, sample = {"predict": rate, "predict, no fast paths": exact_rate}, spread(paths, PEER_IMAGES)
        for dtype in args.pipeline_dtypes:
            rates[f"pipeline, {dtype}"] = isolated(pipeline_rate, args.model, sample, dtype)[0]
        if not ON_GPU:
            rates["ONNX Runtime, float32"] = isolated(onnx_rate, args.model, sample, Path(name))[0]
    print_table(["", "Images/s", "predict is faster by"], ([key, one, rate / one] for key, one in rates.items()), 2)
    moved = (table.confidence.astype(float) - exact.confidence.astype(float)).abs()
    print(f"\nThe fast paths changed {(table.prediction != exact.prediction).sum()} of {len(table)} predictions,")
    print(f"and the confidence by {moved.mean():.4f} on average and {moved.max():.3f} at most.")


if __name__ == "__main__":
    main()
