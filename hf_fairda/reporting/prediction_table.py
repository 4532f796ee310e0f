"""The columns of a predictions file. Unlike an image list it need not hold paths, so its header is what is sought."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from hf_fairda.data.columns import IMAGE_HEADINGS, LABEL_HEADINGS, find_heading
from hf_fairda.data.labels import class_key
from hf_fairda.errors import FairDAError

HEADINGS = {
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
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50


def read_columns(file: Path) -> dict[str, list[str]]:
    """The cells of each column in `HEADINGS` that the file has. It must have the predictions."""
    try:
        content = file.read_bytes()
        lines = io.StringIO(content.decode(json.detect_encoding(content)), newline="").readlines()
    except OSError as error:
        raise FairDAError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeError as error:
        raise FairDAError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    try:
        header_line, delimiter, header = _find_header(file, lines)
        positions = _positions(file, header)
        rows = list(_rows_below(file, lines, header_line, delimiter, header))
    except csv.Error as error:
        raise FairDAError(f"{file} is not a valid table: {error}. Look for a quote that is not closed.") from error
    if not any(cells[positions["prediction"]] for cells in rows):
        raise FairDAError(f"{file} has a header but no predictions.")
    return {column: [cells[position] for cells in rows] for column, position in positions.items()}


def _find_header(file: Path, lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line with the most known headings, since a title may well say "Predictions"."""
    candidates = [
        (number, delimiter, [cell.strip() for cell in cells])
        for number, line in enumerate(lines[:_TITLE_LINES], start=1)
        for delimiter in _DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if find_heading(cells, HEADINGS["prediction"])
    ]
    if not candidates:
        raise FairDAError(
            f"{file} has no column named 'prediction'. Give it a header with 'prediction' and 'label' or 'path', "
            "separated by commas, semicolons or tabs."
        )
    return max(candidates, key=lambda found: sum(bool(find_heading(found[2], names)) for names in HEADINGS.values()))


def _positions(file: Path, header: list[str]) -> dict[str, int]:
    found = {column: heading for column, names in HEADINGS.items() if (heading := find_heading(header, names))}
    for heading in found.values():
        if list(map(class_key, header)).count(class_key(heading)) > 1:
            raise FairDAError(f"{file} has two columns named '{heading}'. Remove or rename one.")
    return {column: header.index(heading) for column, heading in found.items()}


def _rows_below(file: Path, lines: Sequence[str], start: int, delimiter: str, header: list[str]) -> Iterator[list[str]]:
    reader = csv.reader(islice(lines, start, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells[len(header) :]):
            raise FairDAError(
                f"{file}, line {start + reader.line_num}, has more cells than the header. Name every column, "
                "and put quotes around a cell that holds the separator."
            )
        if any(cells) and cells != header and cells != ["```"]:
            yield cells + [""] * (len(header) - len(cells))
