"""Writes a classifier in the most portable form that reproduces it."""

import copy
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

from hf_fairda.errors import FairDAError
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.models.repository import quiet_loading

LOGIT_TOLERANCE = 1e-4
_FILES = ("preprocessor_config.json", "config.json", "model.safetensors")


@torch.no_grad()
def export_model(classifier: ImageClassifier, folder: Path, probes: Sequence[Image.Image]) -> str:
    """Export to `folder` once a reloaded copy agrees on `probes`. Returns the library that loads it.

    Other files in `folder` are left alone. The weights are removed first and arrive last, so that a killed export
    never leaves one model's weights beside another's config.
    """
    backbone, head = classifier.backbone.eval(), classifier.head.eval().for_inference().eval()
    backbone, head = backbone.light_copy().cpu(), copy.deepcopy(head).cpu()
    trained = ImageClassifier(backbone, head, classifier.labels, True, classifier.name, None)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".export.", folder, ignore_cleanup_errors=True) as scratch:
        draft, library = Path(scratch), backbone.library
        affine = head.affine()
        if not (affine and backbone.save_stock(draft, *affine, trained.labels)) or _mismatch(trained, draft, probes):
            library = "hf_fairda"
            _save_portable(trained, draft)
            if problem := _mismatch(trained, draft, probes):
                raise FairDAError(f"The export does not reproduce the trained model: {problem}.")
        # safetensors makes its files private, which would keep a server's account from reading the model.
        shutil.copymode(draft / "config.json", draft / "model.safetensors")
        for name in reversed(_FILES):
            (folder / name).unlink(missing_ok=True)
        for name in _FILES:
            if (draft / name).exists():
                (draft / name).replace(folder / name)
    return library


def _save_portable(classifier: ImageClassifier, folder: Path) -> None:
    from hf_fairda.models.portable import FairDAForImageClassification
    from hf_fairda.models.portable_config import FairDAConfig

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


@quiet_loading()
def _mismatch(classifier: ImageClassifier, folder: Path, probes: Sequence[Image.Image]) -> str | None:
    """Load the export as its users will, and say how it differs."""
    model = AutoModelForImageClassification.from_pretrained(folder)
    pixels = AutoImageProcessor.from_pretrained(folder)(list(probes), return_tensors="pt")["pixel_values"]
    preprocessing = classifier.backbone.preprocessing
    own_pixels = preprocessing.normalize(torch.stack([preprocessing.test_view(image) for image in probes]))
    if [model.config.id2label[index] for index in range(model.config.num_labels)] != classifier.labels:
        return "its class names differ"
    if pixels.shape != own_pixels.shape or not (pixels - own_pixels).abs().max() <= preprocessing.scale.max():
        return "its preprocessing differs"
    expected = classifier(pixels).logits
    error = (model(pixel_values=pixels).logits - expected).abs().max()
    # fp32 itself resolves no better than this on very large logits.
    allowed = max(LOGIT_TOLERANCE, 1e-5 * expected.abs().max().item())
    return None if error <= allowed else f"its logits differ by {error:.2g}"
