"""The one table reader, for image lists, labels and predictions. The `csv` module parses; this finds the header."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_path

from hf_fairda.data.decoding import is_image_name
from hf_fairda.data.labels import class_key
from hf_fairda.data.readers.columns import find_heading
from hf_fairda.errors import FairDAError

_DELIMITERS = (",", ";", "\t", "|")
_TOP_ROWS = 200
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Table:
    """Under a header, every row has its number of cells. Without one, `header` is empty."""

    file: Path
    header: list[str]
    rows: list[Row]

    def column(self, position: int) -> list[str]:
        return [row.cells[position] for row in self.rows]


def read_table(file: Path, headings: Sequence[Sequence[str]], is_data: Callable[[str], object]) -> Table:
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
        if (decoded := from_path(file, cp_isolation=_ENCODINGS).best()) is None:
            raise FairDAError(f"{file} is not a zip, a tar or text that can be read. Save a table as 'CSV UTF-8'.")
        text = str(decoded)
        rows = list(_rows(text, max((None, *_DELIMITERS), key=set_apart), strict=True))
    except OSError as error:
        raise FairDAError(f"Cannot read {file}: {error.strerror}.") from error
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
    return Table(file, header, [_fitted(file, row, len(header)) for row in rows[at + 1 :] if row.cells != header])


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
