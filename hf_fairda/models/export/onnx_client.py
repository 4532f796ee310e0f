"""Classify image files with an ONNX export of hf-fairda. This needs only onnxruntime and Pillow."""

import json

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def pixels(file: str, view: dict) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    short = view.get("shortest_side")
    size = [int(short * side / min(image.size)) for side in image.size] if short else view["resize"]
    (width, height), cut = view["crop"], round if view["round_crop"] else int
    left, top = cut((size[0] - width) / 2), cut((size[1] - height) / 2)
    return np.asarray(image.resize(size, view["resample"]).crop((left, top, left + width, top + height)))


def classify(session: onnxruntime.InferenceSession, files: list[str]) -> list[dict[str, float]]:
    """Each file's probability of each class."""
    about = session.get_modelmeta().custom_metadata_map
    batch = np.stack([pixels(file, json.loads(about["preprocessing"])) for file in files])
    probabilities = session.run(["probabilities"], {"pixels": batch})[0]
    return [dict(zip(json.loads(about["class_names"]), row.tolist(), strict=True)) for row in probabilities]
