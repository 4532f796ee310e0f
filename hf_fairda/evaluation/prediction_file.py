"""`predictions.csv`: writing ours, and reading one from any tool."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hf_fairda.data.decoding import is_image_name
from hf_fairda.data.readers.columns import IMAGE_HEADINGS, LABEL_HEADINGS, find_heading
from hf_fairda.data.readers.table import read_table
from hf_fairda.errors import FairDAError
from hf_fairda.runtime.files import staged

if TYPE_CHECKING:
    from torch import Tensor

    from hf_fairda.features.rows import DomainImages

NUMBER = re.compile(r"-?\d+([.,]\d*)?([eE][-+]?\d+)?")
# What a spreadsheet would run as a formula; a plain negative number is harmless. Quotes in front are matched too, so
# that removing one on reading always gives the original back. The report's script uses this pattern too.
FORMULA = re.compile(r"'*(?!-\d+(\.\d+)?(?![\s\S]))(\s*[=+\-@]|[\t\r\n])")
_HEADINGS = {
    "path": IMAGE_HEADINGS,
    "prediction": (
        *("prediction", "predictions", "predicted", "predictedlabel", "predictedclass"),
        *("pred", "preds", "predlabel", "predclass", "ypred"),
    ),
    "confidence": ("confidence", "score", "probability", "prob"),
    # Where there are both `true_label` and `label`, the first is surely the truth.
    "label": (
        *("truelabel", "trueclass", "ytrue", "groundtruth", "gt", "truth", "true", "actual"),
        *("reference", "references", *LABEL_HEADINGS),
    ),
}


class PredictionRow(NamedTuple):
    path: str
    prediction: str
    confidence: float | None
    label: str | None = None
    #: The next most likely classes, with their probabilities.
    others: tuple[tuple[str, float], ...] = ()

    def cells(self, labelled: bool) -> list[str | float | None]:
        others: list[str | float] = [cell for name, share in self.others for cell in (name, share)]
        return [self.path, self.prediction, self.confidence, *[self.label] * labelled, *others]


def prediction_rows(
    images: "DomainImages",
    logits: Iterable["Tensor"],
    class_names: Sequence[str],
    labels: np.ndarray | None,
    top_k: int = 1,
) -> Iterator[PredictionRow]:
    """In the dataset's order, which the batches of `logits` must follow."""
    rows = iter(images.dataset_rows().tolist())
    for batch in logits:
        # By the logits, in a stable order, so that the first is `argmax`'s even in a tie.
        order = batch.argmax(1, keepdim=True) if top_k == 1 else batch.argsort(dim=1, descending=True, stable=True)
        shares = batch.softmax(1).gather(1, order := order[:, :top_k])
        for ids, confidences, row in zip(order.tolist(), shares.tolist(), rows, strict=False):
            label = class_names[labels[row]] if labels is not None and labels[row] >= 0 else None
            best, *others = ((class_names[index], share) for index, share in zip(ids, confidences, strict=True))
            yield PredictionRow(images.path(row), *best, label, tuple(others))


def write_predictions(path: str | Path, rows: Iterable[PredictionRow], labelled: bool, top_k: int = 1) -> None:
    """Write the rows as they come. The file appears only once it is complete."""
    with staged(Path(path)) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(prediction_columns(labelled, top_k))
        for row in rows:
            cells = (f"{cell:.6f}" if isinstance(cell, float) else cell or "" for cell in row.cells(labelled))
            writer.writerow(map(spreadsheet_text, cells))


def prediction_columns(labelled: bool, top_k: int) -> list[str]:
    others = (f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("prediction", "confidence"))
    return ["path", "prediction", "confidence", *["label"] * labelled, *others]


def read_predictions(path: str | Path) -> list[PredictionRow]:
    """The rows of a CSV or TSV from any tool. A missing path or prediction is "", a missing label None."""
    table = read_table(Path(path), list(_HEADINGS.values()), is_image_name)
    if not find_heading(table.header, _HEADINGS["prediction"]):
        raise FairDAError(
            f"{path} has no column named 'prediction'. Give it a header with 'prediction' and 'label' or 'path', "
            "separated by commas, semicolons or tabs."
        )
    found = (find_heading(table.header, names) for names in _HEADINGS.values())
    columns = [table.column(table.header.index(name)) if name else [""] * len(table.rows) for name in found]
    rows = [
        PredictionRow(original_text(image), original_text(prediction), _number(score), original_text(label) or None)
        for image, prediction, score, label in zip(*columns, strict=True)
    ]
    if any(is_image_name(row.path) for row in rows):
        for at, row in enumerate(rows):
            if row.label and not row.prediction and not {".", "/"} & set(row.path):
                raise FairDAError(f"{table.place(at)}, names no image. Remove it, or start a comment with '# '.")
    if not any(row.prediction for row in rows):
        raise FairDAError(f"{path} has a header but no predictions.")
    return rows


def spreadsheet_text(cell: str) -> str:
    return f"'{cell}" if FORMULA.match(cell) else cell


def original_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else None
