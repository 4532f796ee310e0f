"""`hf-fairda export`: a model as one ONNX file, checked against `predict` on real files."""

import contextlib
import inspect
import io
import json
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hf_fairda.data.decoding import Traits, decode
from hf_fairda.data.decoding import inspect as traits_in
from hf_fairda.data.images import ImageRows
from hf_fairda.data.load import DataRoot, load_domain
from hf_fairda.data.storage import from_files
from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.prediction_file import read_predictions
from hf_fairda.models.classifier import ImageClassifier, load_model
from hf_fairda.models.preprocessing import is_thin
from hf_fairda.runs.ownership import PREDICTIONS
from hf_fairda.runtime.files import staged
from hf_fairda.training.memory import tempering

_CHECKED_FILES = 16
_PROBABILITY_TOLERANCE = 1e-3
_PIXEL_TOLERANCE = 1.0  # In levels of 255, on average: Pillow and torchvision round a resize differently.
_MOST_BYTES = 2**31


class _Deployed(nn.Module):
    """RGB pixels [N, H, W, 3] in uint8, to the probabilities that `predict` gives and the head's own logits."""

    def __init__(self, model: ImageClassifier) -> None:
        super().__init__()
        self.model, self.temper = model, tempering(model)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        backbone, head = self.model.backbone, self.model.head
        inputs = backbone.preprocessing.normalize(pixels.permute(0, 3, 1, 2))
        features = backbone(inputs.contiguous(), head.visual_prompts())
        logits = head(features).logits
        return self.temper(logits, features).softmax(1), logits


def export_onnx(name: str, output: Path, data: str | None = None, data_root: DataRoot = None) -> int:
    """Write `output`, and give the number of files that it was checked on."""
    if missing := [package for package in ("onnx", "onnxruntime", "onnxscript") if not find_spec(package)]:
        raise FairDAError(f'ONNX export needs {", ".join(missing)}. In a clone, run: pip install ".[onnx]"')
    files = _files_to_check(name, data, data_root)
    model = load_model(name)
    if model.needs_own_loader:
        raise FairDAError(
            f"{name} is for transparent images or those of over 8 bits, which Pillow alone would show it wrongly. "
            "Serve it with hf_fairda.pipeline."
        )
    if sum(tensor.nbytes for tensor in model.state_dict().values()) >= _MOST_BYTES:
        raise FairDAError(f"{name} is over the limit of 2 GiB for one ONNX file.")
    with staged(output) as draft:
        _write(model, draft)
        _check(model, draft, files)
    return len(files)


def usage(output: Path) -> str:
    """A program that classifies a file with `output`."""
    from hf_fairda.models.export import onnx_client

    call = f'print(classify(onnxruntime.InferenceSession({str(output)!r}), ["image.jpg"]))'
    return f"{inspect.getsource(onnx_client)}\n\n{call}"


def _files_to_check(name: str, data: str | None, data_root: DataRoot) -> list[bytes]:
    """Some of `data`, or else of the images that the export's own run predicted."""
    predictions = Path(name).expanduser().resolve().parent / PREDICTIONS
    if data:
        rows = ImageRows(load_domain(data, data_root, split="test"))
    else:
        rows = ImageRows(
            from_files([row.path for row in read_predictions(predictions)] if predictions.is_file() else [])
        )
    step = max(1, len(rows) // (2 * _CHECKED_FILES))
    files = list(islice(filter(None, (_plain_file(rows, row) for row in range(0, len(rows), step))), _CHECKED_FILES))
    if not files:
        raise FairDAError("The ONNX file is checked on real images, and none was found. Name some with --data.")
    return files


def _plain_file(rows: ImageRows, row: int) -> bytes | None:
    """One that Pillow alone reads as a run does."""
    with contextlib.suppress(Exception):  # Decoders report damage with many exception types.
        content = rows.read(row)
        return content if traits_in(content) == Traits() and not is_thin(decode(content, min_side=1)) else None
    return None


def _write(model: ImageClassifier, path: Path) -> None:
    height, width = model.backbone.preprocessing.size
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            program: Any = torch.onnx.export(
                _Deployed(model).eval(),
                (torch.zeros(2, height, width, 3, dtype=torch.uint8),),
                input_names=["pixels"],
                output_names=["probabilities", "logits"],
                dynamic_shapes=({0: "images"},),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise FairDAError(f"torch cannot export {model.name} to ONNX: {str(error.__cause__)[:300]}") from error
    about = {"class_names": model.labels, "preprocessing": model.backbone.preprocessing.plain_steps()}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in about.items()})
    for node in program.model.graph.all_nodes():  # They hold the stack traces of the export, with local paths.
        node.metadata_props.clear()
    program.save(path, external_data=False)


@torch.no_grad()
def _check(model: ImageClassifier, path: Path, files: Sequence[bytes]) -> None:
    """The printed program must see the run's pixels, and give the run's probabilities for them."""
    import onnxruntime

    from hf_fairda.models.export.onnx_client import pixels

    session, preprocessing = onnxruntime.InferenceSession(path), model.backbone.preprocessing
    deployed = _Deployed(model).eval()
    for file in files:
        theirs = torch.tensor(pixels(io.BytesIO(file), preprocessing.plain_steps()))[None]  # type: ignore[arg-type]
        ours = preprocessing.test_view(decode(file)).permute(1, 2, 0)
        if not (theirs.float() - ours).abs().mean() <= _PIXEL_TOLERANCE:
            raise FairDAError(
                f"{model.name}'s preprocessing is more than a resize and a centre crop, so it has no ONNX form."
            )
        found = torch.from_numpy(session.run(["probabilities"], {"pixels": theirs.numpy()})[0])
        if not (error := (found - deployed(theirs)[0]).abs().max()) <= _PROBABILITY_TOLERANCE:
            raise FairDAError(f"The ONNX file does not reproduce {model.name}: a probability differs by {error:.2g}.")
