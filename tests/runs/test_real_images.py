"""A pretrained backbone on real images."""

import csv
import json

import numpy as np
from transformers import pipeline

from hf_fairda import adapt, load_domain
from hf_fairda.cli import main


def test_adapting_amazon_to_webcam_beats_the_source_probe_and_the_export_agrees(real_data, tmp_path):
    data = ["--source", "office31:A", "--target", "office31:W", "--data_root", str(real_data / "office31")]
    model = ["--backbone", "timm/resnet18.a1_in1k", "--image_size", "128"]
    assert main(["train", *data, *model, "--output_dir", str(tmp_path)]) == 0
    results = json.loads((tmp_path / "results.json").read_bytes())
    assert (
        results["num_scored"] == 795
        and results["mean_class_accuracy"] > results["baseline"]["mean_class_accuracy"] + 0.03
    )
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text(encoding="utf-8").splitlines()))[::10]
    answers = pipeline("image-classification", model=str(tmp_path / "model"))([row["path"] for row in rows], top_k=1)
    assert np.mean([row["prediction"] == answer[0]["label"] for row, answer in zip(rows, answers, strict=True)]) > 0.95


def test_a_target_of_one_class_leaves_a_model_for_all_of_them(real_data):
    webcam, amazon = (load_domain(real_data / "office31" / name) for name in ("webcam", "amazon"))
    source, labels = webcam.select(np.flatnonzero(np.array(webcam["label"]) < 10)), np.array(amazon["label"])
    bikes = np.flatnonzero(labels == amazon.features["label"].str2int("bike"))[:50]
    new = amazon.select(np.setdiff1d(np.flatnonzero(labels < 10), bikes)[::3])
    options = {"backbone": "timm/resnet18.a1_in1k", "image_size": 128, "eval_data": new}
    adapted, unadapted = (
        adapt(source, amazon.select(bikes), method=method, **options).results for method in ("fairem", "source_only")
    )
    assert adapted["mean_class_accuracy"] > unadapted["mean_class_accuracy"] - 0.03
