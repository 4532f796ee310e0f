"""Times whole processes, as users start them, with the features already cached."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import isolated, office31_parser, print_table


def seconds(*words: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - started


def metric(count: int) -> float:
    """Loading included, on the lists that `evaluate` is usually given."""
    os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
    import evaluate
    import numpy as np

    from hf_fairda import WORST_N

    predictions, references = np.random.default_rng(0).integers(345, size=(2, count)).tolist()
    started = time.perf_counter()
    evaluate.load(WORST_N).compute(predictions=predictions, references=references)
    return time.perf_counter() - started


def main() -> None:
    root = office31_parser(__doc__).parse_args().office31
    with tempfile.TemporaryDirectory() as folder:
        rows = []
        run = [
            "--source",
            root / "amazon",
            "--target",
            root / "webcam",
            "--output_dir",
            folder,
            "--overwrite_output_dir",
        ]
        seconds("-m", "hf_fairda", "train", *run, "--method", "cdan", "--max_steps", 1)  # Fills the cache.
        for method in ("fairem", "cdan", "centroida"):
            rows.append(
                (f"`hf-fairda train --method {method}`", seconds("-m", "hf_fairda", "train", *run, "--method", method))
            )
        review = Path(folder, "labels.txt")
        review.write_text(
            "".join(f"{path} {path.parent.name}\n" for path in sorted((root / "webcam").rglob("*.jpg"))[::9])
        )
        for flag, value in (("--open_set", "true"), ("--target_labels", str(review))):
            rows.append((f"`hf-fairda train {flag}`", seconds("-m", "hf_fairda", "train", *run, flag, value)))
        script = Path(__file__).parents[2] / "scripts/train.py"
        rows.append(("`accelerate launch scripts/train.py`", seconds("-m", "accelerate.commands.launch", script, *run)))
        predict = ["predict", "--model", Path(folder, "model"), "--output", Path(folder, "one.csv")]
        image = min((root / "webcam").rglob("*.jpg"))
        rows.append(("`hf-fairda predict` on one image", seconds("-m", "hf_fairda", *predict, "--data", image)))
    rows.append(("Worst-N of a million predictions through `evaluate`", isolated(metric, 1_000_000)[0]))
    rows.append(("`import hf_fairda`", seconds("-c", "import hf_fairda")))
    rows.append(("`hf-fairda --help`", seconds("-m", "hf_fairda", "--help")))
    print_table(["Amazon to Webcam, default backbone", "Seconds"], rows, digits=2)


if __name__ == "__main__":
    main()
