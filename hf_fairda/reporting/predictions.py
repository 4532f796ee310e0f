"""`predictions.csv`: writing ours, and reading and scoring one from any tool."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hf_fairda.files import staged

# What a spreadsheet would run as a formula; a plain negative number is harmless. Quotes in front are matched too, so
# that removing one on reading always gives the original back.
_FORMULA = re.compile(r"'*(?!-\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r\n])")


class PredictionRow(NamedTuple):
    path: str
    prediction: str
    confidence: float | None
    label: str | None = None


def write_predictions(path: str | Path, rows: Iterable[PredictionRow], labelled: bool) -> None:
    """Write the rows as they come. The file appears only once it is complete."""
    columns = PredictionRow._fields if labelled else PredictionRow._fields[:-1]
    with staged(Path(path)) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for row in rows:
            confidence = "" if row.confidence is None else f"{row.confidence:.6f}"
            cells = _as_text(row.path), _as_text(row.prediction), confidence, _as_text(row.label or "")
            writer.writerow(cells[: len(columns)])


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell
