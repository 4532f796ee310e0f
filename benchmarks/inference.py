"""Times `predict` against transformers' pipeline at its best batch size, on the same export and image files."""

import tempfile
import time
from pathlib import Path

from benchmarks.harness import isolated, office31_parser, print_table

BATCH_SIZES = (1, 4, 16)


def export(backbone: str, image: str, folder: Path) -> None:
    from PIL import Image

    from hf_fairda import load_model
    from hf_fairda.models.export import export_model

    export_model(load_model(backbone, ["a", "b"]), folder, [Image.open(image).convert("RGB")])


def ours(folder: Path, paths: list[str]) -> float:
    """Checking the files, preparing the encoder and writing the CSV are all on the clock."""
    from datasets import Dataset, Image

    from hf_fairda import load_model
    from hf_fairda.hardware import Runtime
    from hf_fairda.prediction import Prediction

    model, images = load_model(folder), Dataset.from_dict({"image": paths}).cast_column("image", Image())
    started = time.perf_counter()
    Prediction(model, images, None, Runtime.best()).write(folder / "predictions.csv")
    return len(paths) / (time.perf_counter() - started)


def pipeline_rates(folder: Path, paths: list[str]) -> dict[int, float]:
    from transformers import pipeline

    classify, rates = pipeline("image-classification", model=str(folder)), {}
    for size in BATCH_SIZES:
        classify(paths[:size], batch_size=size)
        started = time.perf_counter()
        classify(paths, batch_size=size)
        rates[size] = len(paths) / (time.perf_counter() - started)
    return rates


def main() -> None:
    parser = office31_parser(__doc__)
    parser.add_argument("--backbones", nargs="+", default=["timm/resnet50.tv_in1k", "facebook/dinov2-base"])
    parser.add_argument("--images", type=int, default=512, help="the pipeline gets every eighth, at each batch size")
    args = parser.parse_args()
    everything = sorted(map(str, args.office31.resolve().rglob("*.jpg")))
    paths, rows = everything[:: len(everything) // args.images][: args.images], []
    for backbone in args.backbones:
        with tempfile.TemporaryDirectory() as name:
            isolated(export, backbone, paths[0], Path(name))
            rate, rates = isolated(ours, Path(name), paths)[0], isolated(pipeline_rates, Path(name), paths[::8])[0]
        best = max(rates, key=rates.__getitem__)
        rows.append((backbone, rate, rates[best], best, rate / rates[best]))
    print_table(["Model", "hf_fairda, images/s", "pipeline, images/s", "Its best batch size", "Ratio"], rows)


if __name__ == "__main__":
    main()
