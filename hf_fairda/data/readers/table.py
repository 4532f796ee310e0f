"""The one table reader, for image lists, labels and predictions. Libraries parse; this finds the header."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from charset_normalizer import CharsetMatch, from_bytes
from pyarrow import parquet

from hf_fairda.data.decoding import is_image_name
from hf_fairda.data.labels import class_key
from hf_fairda.data.readers.columns import find_heading
from hf_fairda.errors import FairDAError

_DELIMITERS = (",", ";", "\t", "|")
_TOP_ROWS = 200
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
_NO_WORD = re.compile(r"[À-ÿ]{4}")  # What another alphabet comes out as in Windows-1252.
_OTHER_FORMATS = {
    (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"): "a spreadsheet's workbook. Save its sheet as 'CSV UTF-8'",
    (".rar", ".7z", ".gz", ".bz2", ".xz", ".zst"): "compressed, but neither a zip nor a tar. Unpack it",
    (".npy", ".npz", ".pt", ".pkl", ".h5", ".mat", ".rds", ".rdata", ".tfrecord"): "arrays. Save them as image files",
}


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Table:
    """Under a header, every row has its number of cells. Without one, `header` is empty."""

    file: Path
    header: list[str]
    rows: list[Row]
    unit: str = "line"

    @classmethod
    def of_records(cls, file: Path, records: Iterable[Mapping[Any, Any]]) -> "Table":
        records = [dict(record.items()) for record in records]
        keys = list(dict.fromkeys(key for record in records for key in record))
        rows = [Row(at, [cell_text(record.get(key)) for key in keys]) for at, record in enumerate(records, 1)]
        return cls(file, list(map(str, keys)), [row for row in rows if any(row.cells)], "row")

    def place(self, row: int) -> str:
        return f"{self.file}, {self.unit} {self.rows[row].line}"

    def column(self, position: int) -> list[str]:
        return [row.cells[position] for row in self.rows]


def best_reading(content: bytes, encodings: list[str]) -> CharsetMatch | None:
    """Short names look like noise to the library, so it may refuse none, and valid UTF-8 is never doubted."""
    readings = from_bytes(content, cp_isolation=encodings, threshold=math.inf)
    return min(readings, key=lambda one: one.encoding != "utf_8" or b"\0" in content, default=None)


def cell_text(value: object) -> str:
    return "" if value is None or value != value else str(value).strip()


def read_table(
    file: Path, headings: Sequence[Sequence[str]], is_data: Callable[[str], object], content: bytes | None = None
) -> Table:
    """A CSV, a list, JSON records or Parquet. `content` stands for a file that is not on the disk."""
    suffix = file.suffix.lower()
    if other := next((what for suffixes, what in _OTHER_FORMATS.items() if suffix in suffixes), None):
        raise FairDAError(f"{file} is {other}.")
    try:
        content = file.read_bytes() if content is None else content
        if suffix == ".parquet":
            return Table.of_records(file, parquet.read_table(pa.BufferReader(content)).to_pylist())
    except (OSError, pa.ArrowException) as error:
        raise FairDAError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}.") from error
    decoded = best_reading(content, _ENCODINGS)
    if decoded is None or "\x01" in str(decoded) or (decoded.encoding == "cp1252" and _NO_WORD.search(str(decoded))):
        raise FairDAError(f"{file} is not a zip, a tar or text that can be read. Save a table as 'CSV UTF-8'.")
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _read_json(file, str(decoded))
    return _read_delimited(file, str(decoded), headings, is_data)


def _read_json(file: Path, text: str) -> Table:
    try:
        is_array = text.lstrip().startswith("[")
        return Table.of_records(
            file, json.loads(text) if is_array else map(json.loads, filter(str.strip, re.split("[\r\n]", text)))
        )
    except (ValueError, AttributeError, RecursionError) as error:
        raise FairDAError(
            f"{file} is not JSON with one flat record for each image. Write it so, or export a CSV."
        ) from error


def _read_delimited(
    file: Path, text: str, headings: Sequence[Sequence[str]], is_data: Callable[[str], object]
) -> Table:
    """Read the rows below any titles, without empty ones and `# ` comments.

    `headings` are the spellings of each column sought. The header is the row with most of them, above the first row
    that has a cell which `is_data`. The delimiter is the one that sets most headings and image names apart.
    """

    def known(cells: Sequence[str]) -> list[str]:
        return [heading for names in headings if (heading := find_heading(cells, names))]

    def set_apart(delimiter: str | None) -> float:
        top = [row.cells for row in islice(_rows(text, delimiter, strict=False), _TOP_ROWS)]
        if delimiter is None:  # Lines that spaces divide, whose paths may hold a comma. They win a tie.
            return sum(bool(is_data(cells[0])) for cells in top) / 2
        return sum(len(known(cells)) or any(map(is_image_name, cells)) for cells in top if len(cells) > 1)

    try:
        rows = list(_rows(text, max((None, *_DELIMITERS), key=set_apart), strict=True))
    except csv.Error as error:
        raise FairDAError(f"{file} is not a valid table: {error}. Look for a quote that is not closed.") from error

    first = next((at for at, row in enumerate(rows) if any(map(is_data, row.cells))), len(rows))
    above = [(len(known(row.cells)), at) for at, row in enumerate(rows[: min(first, _TOP_ROWS)])]
    above = [(count, at) for count, at in above if count or sum(map(bool, rows[at].cells)) > 1]
    # Without a known heading it is the row just above the data; with them, the first, as a header may be repeated.
    count, at = max(above, key=lambda found: (found[0], -found[1] if found[0] else found[1]), default=(0, -1))
    if at < 0 or (first < len(rows) and len(rows[at].cells) == 1 and not is_image_name(rows[first].cells[0])):
        return Table(file, [], rows[first:])
    header = rows[at].cells
    for heading in known(header):
        if list(map(class_key, header)).count(class_key(heading)) > 1:
            raise FairDAError(f"{file} has two columns named '{heading}'. Remove or rename one.")
    body = (row for row in rows[at + 1 :] if row.cells != header and not _is_remark(row.cells, len(header)))
    return Table(file, header, [_fitted(file, row, len(header)) for row in body])


def _is_remark(cells: Sequence[str], width: int) -> bool:
    """Without a space after it, `#` may also start an id, a colour or a spreadsheet's error."""
    return cells[0].startswith("#") and sum(map(bool, cells)) < width and not any(map(is_image_name, cells))


def _rows(text: str, delimiter: str | None, strict: bool) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter or ",", skipinitialspace=True)
    numbered = ((reader.line_num, row) for row in reader) if delimiter else enumerate(([line] for line in lines), 1)
    for line, row in numbered:
        cells = [cell.strip() for cell in row]
        # A quote that is not closed swallows the rows below it, as far as the next quote or the end.
        if strict and any(_holds_rows(cell, delimiter or ",", text) for cell in cells if "\n" in cell):
            raise csv.Error(f"a cell that ends on line {line} holds whole rows")
        if any(cells) and not cells[0].startswith(("# ", "```")):
            yield Row(line, cells)


def _holds_rows(cell: str, delimiter: str, text: str) -> bool:
    below = cell.partition("\n")[2].replace(delimiter, "\n").splitlines()
    return any(map(is_image_name, below)) or (text.rstrip().endswith(cell) and text.count('"') % 2 == 1)


def _fitted(file: Path, row: Row, width: int) -> Row:
    if any(row.cells[width:]):
        raise FairDAError(
            f"{file}, line {row.line}, has more cells than the header. Name every column, "
            "and put quotes around a cell that holds the separator."
        )
    return Row(row.line, (row.cells + [""] * width)[:width])
