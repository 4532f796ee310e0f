"""Times `predict` and feature extraction against transformers' pipeline, on the same export and image files."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.harness import isolated, office31_parser, print_table

BATCH_SIZES = (1, 2, 4, 8, 16)
PIPELINE_IMAGES = 32


def export(backbone: str, image: str, folder: Path) -> None:
    from hf_fairda import load_model
    from hf_fairda.models.export.writing import export_model

    export_model(load_model(backbone, ["a", "b"]), folder, [Path(image).read_bytes()])


def ours(folder: Path, paths: list[str], work: str) -> float:
    """From an empty cache. Checking the files, preparing the encoder and writing the result are on the clock."""
    os.environ["FAIRDA_CACHE"] = tempfile.mkdtemp(dir=folder)
    from hf_fairda import load_model
    from hf_fairda.data.storage import from_files
    from hf_fairda.features.rows import DomainImages
    from hf_fairda.features.store import FeatureStore
    from hf_fairda.runs.prediction import Prediction
    from hf_fairda.runtime.devices import Runtime

    model, images, started = load_model(folder), from_files(paths), time.perf_counter()
    if work == "predict":
        Prediction(model, images, None, Runtime.best()).write(folder / "predictions.csv")
    else:
        FeatureStore(model.backbone, Runtime.best()).cached(DomainImages(images))
    return len(paths) / (time.perf_counter() - started)


def best_pipeline_rate(folder: Path, paths: list[str], dtype: str) -> float:
    """Warm, at the best of the batch sizes."""
    from transformers import pipeline

    classify, rates = pipeline("image-classification", model=str(folder), dtype=dtype), []
    for size in BATCH_SIZES:
        classify(paths[:size], batch_size=size)
        started = time.perf_counter()
        classify(paths, batch_size=size)
        rates.append(len(paths) / (time.perf_counter() - started))
    return max(rates)


def enlarged(paths: list[str], folder: Path) -> list[str]:
    """As a phone's camera would save them: 12 megapixels."""
    copies = [str(folder / f"{row}.jpg") for row in range(len(paths))]
    for path, copy in zip(paths, copies, strict=True):
        Image.open(path).resize((4000, 3000), Image.Resampling.BILINEAR).save(copy, quality=92)
    return copies


def spread(paths: list[str], count: int) -> list[str]:
    return paths[:: max(1, len(paths) // count)][:count]


def main() -> None:
    parser = office31_parser(__doc__)
    parser.add_argument("--backbones", nargs="+", default=["timm/resnet50.tv_in1k", "facebook/dinov2-base"])
    parser.add_argument("--images", type=int, default=512, help=f"the pipeline gets {PIPELINE_IMAGES} of them")
    parser.add_argument("--photos", action="store_true", help="enlarge the images to 12 megapixels")
    parser.add_argument("--pipeline_dtypes", nargs="+", default=["float32", "bfloat16"])
    args = parser.parse_args()
    paths = spread(sorted(map(str, args.office31.resolve().rglob("*.jpg"))), args.images)
    rows: list[list[Any]] = []
    with tempfile.TemporaryDirectory() as name:
        paths = enlarged(paths, Path(name)) if args.photos else paths
        for backbone in args.backbones:
            folder, sample = Path(name, backbone), spread(paths, PIPELINE_IMAGES)
            isolated(export, backbone, paths[0], folder)
            rates = [isolated(ours, folder, paths, work)[0] for work in ("predict", "features")]
            theirs = [isolated(best_pipeline_rate, folder, sample, dtype)[0] for dtype in args.pipeline_dtypes]
            rows.append([backbone, *rates, *(f"{rate:.1f} ({min(rates) / rate:.1f}x)" for rate in theirs)])
    pipelines = (f"pipeline, {dtype} (our slower rate over it)" for dtype in args.pipeline_dtypes)
    print_table(["Images/s", "predict", "Feature extraction", *pipelines], rows)


if __name__ == "__main__":
    main()
