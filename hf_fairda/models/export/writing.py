"""Writes a classifier in the most portable form that reproduces it."""

import copy
import io
import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save
from transformers import AutoImageProcessor, AutoModelForImageClassification
from transformers.image_utils import load_image

from hf_fairda.data.decoding import decode
from hf_fairda.errors import FairDAError
from hf_fairda.hub import CONFIG, MEMORY, PROCESSOR_CONFIG, WEIGHTS
from hf_fairda.models.classifier import OWN_LOADER_TYPE, SCALES_KEY, ImageClassifier, load_model
from hf_fairda.models.preprocessing import is_thin
from hf_fairda.models.repository import VERSION_KEY, quiet_loading
from hf_fairda.runtime.files import FORMAT_VERSION, read_record

_LOGIT_TOLERANCE = 1e-4
_RELATIVE_TOLERANCE = 1e-5  # fp32 itself resolves no better on very large logits.
_PIXEL_TOLERANCE = 3.5  # In levels of 255.
_PROBES = 2


@torch.no_grad()
@quiet_loading()
def export_model(classifier: ImageClassifier, folder: Path, files: Iterable[bytes]) -> str:
    """Write into the empty `folder`, and check that the export answers as the model does on some of `files`.

    Returns how it loads: `transformers`, `timm`, `hf_fairda` (after importing it) or `hf_fairda.pipeline`.
    """
    head = classifier.head.eval().for_inference().eval()
    trained = classifier.with_parts(classifier.backbone.light_copy().cpu(), copy.deepcopy(head).cpu()).eval()
    # A stock processor would need gigabytes for a very thin image.
    probes = list(islice((file for file in files if not is_thin(decode(file, min_side=1))), _PROBES)) or [_plain_file()]
    folder.mkdir(parents=True, exist_ok=True)
    affine = None if trained.needs_own_loader else trained.head.affine()
    if affine and trained.backbone.save_stock(folder, *affine, trained.labels) and not _check(trained, folder, probes):
        loader = "timm" if "architecture" in read_record(folder / CONFIG) else "transformers"
    else:
        loader = "hf_fairda.pipeline" if trained.needs_own_loader else "hf_fairda"
        (folder / PROCESSOR_CONFIG).unlink(missing_ok=True)
        _save_portable(trained, folder)
        if problem := _check(trained, folder, probes):
            raise FairDAError(f"The export does not reproduce the trained model: {problem}.")
    if classifier.memory:
        (folder / MEMORY).write_bytes(save(classifier.memory))
    # safetensors makes its files private, which would keep a server's account from reading the model.
    shutil.copymode(folder / CONFIG, folder / WEIGHTS)
    return loader


def _plain_file() -> bytes:
    file = io.BytesIO()
    Image.linear_gradient("L").convert("RGB").save(file, "PNG")
    return file.getvalue()


def _save_portable(classifier: ImageClassifier, folder: Path) -> None:
    from hf_fairda.models.export.portable import FairDAForImageClassification
    from hf_fairda.models.export.portable_config import FairDAConfig

    config = FairDAConfig(
        encoder=classifier.backbone.describe(),
        head={"type": type(classifier.head).__name__, **classifier.head.settings},
        id2label=dict(enumerate(classifier.labels)),
        label2id={label: index for index, label in enumerate(classifier.labels)},
        **classifier.backbone.preprocessing.save(folder),
    )
    with torch.device("meta"):
        model = FairDAForImageClassification(config)
    tensors = dict(classifier.named_buffers(remove_duplicate=False)) | classifier.state_dict()
    model.load_state_dict({name: tensor.contiguous() for name, tensor in tensors.items()}, assign=True)
    model.save_pretrained(folder)


def _complete_config(classifier: ImageClassifier, folder: Path) -> None:
    ours = {VERSION_KEY: FORMAT_VERSION, SCALES_KEY: [scale._asdict() for scale in classifier.scales]}
    # timm, like transformers, quotes the name that it does not know.
    refusal = {"model_type": OWN_LOADER_TYPE, "architecture": OWN_LOADER_TYPE} if classifier.needs_own_loader else {}
    (folder / CONFIG).write_text(json.dumps(read_record(folder / CONFIG) | ours | refusal, indent=2), encoding="utf-8")


def _check(classifier: ImageClassifier, folder: Path, files: list[bytes]) -> str | None:
    """Finish the config, load the export and the files as its users will, and say how it differs."""

    def own_pixels(model: ImageClassifier) -> torch.Tensor:
        views = [model.backbone.preprocessing.test_view(decode(file, scales=model.scales)) for file in files]
        return model.backbone.preprocessing.normalize(torch.stack(views))

    _complete_config(classifier, folder)
    if classifier.needs_own_loader:
        model = load_model(folder)
        labels, pixels = model.labels, own_pixels(model)
    else:
        model = AutoModelForImageClassification.from_pretrained(folder)
        labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
        images = [_stock_image(file) for file in files]
        pixels = AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")["pixel_values"]
    if labels != classifier.labels:
        return "its class names differ"
    wanted, level = own_pixels(classifier), classifier.backbone.preprocessing.scale.max()
    if pixels.shape != wanted.shape or not (pixels - wanted).abs().max() <= _PIXEL_TOLERANCE * level:
        return "its preprocessing differs"
    expected = classifier(pixels).logits
    error = (model(pixel_values=pixels).logits - expected).abs().max()
    allowed = max(_LOGIT_TOLERANCE, _RELATIVE_TOLERANCE * expected.abs().max().item())
    return None if error <= allowed else f"its logits differ by {error:.2g}"


def _stock_image(file: bytes) -> Image.Image:
    with suppress(Exception):  # A file that the stock loader refuses, for its damaged metadata, misleads no one.
        return load_image(Image.open(io.BytesIO(file)))
    return decode(file)
