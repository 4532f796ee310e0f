"""The columns of a `path label` list, a CSV or a TSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hf_fairda.data.columns import IMAGE_HEADINGS, LABEL_HEADINGS, find_heading
from hf_fairda.data.decoding import IMAGE_SUFFIXES, is_image_name
from hf_fairda.errors import FairDAError

Row = tuple[int, list[str]]  # A line number and its cells.
Table = tuple[list[str], dict[str, list[str]]]  # The paths as written, and the other columns by heading.

_DELIMITERS = ",;\t|"
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_PATH_THEN_LABEL = re.compile(rf"""["']?(.+(?:{_SUFFIX}))["']?(?:\s+"?(.*?)"?)?""", re.IGNORECASE)
_SWALLOWED_PATH = re.compile(rf"\n.*(?:{_SUFFIX})", re.IGNORECASE)
_SEVERAL_NUMBERS = re.compile(r"[-\d.]+(\s+[-\d.]+)+")
_SAMPLE_CHARACTERS = 20_000


def read_table(file: Path) -> Table:
    try:
        content = file.read_bytes()
        text = content.decode(json.detect_encoding(content))
        if delimiter := _delimiter(text[:_SAMPLE_CHARACTERS]):
            paths, columns = _read_cells(file, _rows(text, delimiter))
        else:
            paths, columns = _read_lines(file, enumerate(text.splitlines(), start=1))
    except OSError as error:
        raise FairDAError(f"Cannot read {file}: {error.strerror}. Check its permissions.") from error
    except UnicodeError as error:
        raise FairDAError(
            f"{file} is not a zip, a tar or UTF-8 text. Save a list or a spreadsheet as 'CSV UTF-8'."
        ) from error
    except csv.Error as error:
        raise FairDAError(f"{file} is not a valid table: {error}. Look for a quote that is not closed.") from error
    if not paths:
        raise FairDAError(
            f"{file} lists no image. Give each row the path of one, with its extension, and optionally a label."
        )
    return paths, columns


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("# ")]


def _sets_a_path_apart(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(map(is_image_name, cells))


def _delimiter(sample: str) -> str | None:
    """The one that sets an image's path apart in most rows, or None for a list that spaces divide."""
    counts = {mark: sum(_sets_a_path_apart(cells) for _, cells in _rows(sample, mark)) for mark in _DELIMITERS}
    spaced = sum(bool(_PATH_THEN_LABEL.fullmatch(line.strip())) for line in sample.splitlines())
    best = max(counts, key=counts.__getitem__)
    return best if 2 * counts[best] > spaced else None


def _read_lines(file: Path, lines: Iterable[tuple[int, str]]) -> Table:
    paths, labels = [], []
    for number, padded in lines:
        line = padded.strip()
        match = _PATH_THEN_LABEL.fullmatch(line)
        if match and not line.startswith("# "):
            if _SEVERAL_NUMBERS.fullmatch(label := match[2] or ""):
                raise FairDAError(f"{file}, line {number}, has several labels ({label}). Give each image one.")
            paths.append(match[1])
            labels.append(label)
        elif paths and line and not line.startswith("#"):
            raise _no_image(file, number, line)
    return paths, {"label": labels}


def _read_cells(file: Path, rows: Sequence[Row]) -> Table:
    for line, cells in rows:  # An open quote swallows the rows below it.
        if any(_SWALLOWED_PATH.search(cell) for cell in cells if "\n" in cell):
            raise FairDAError(f"{file} has a quote that is not closed, above line {line}. Close or remove it.")
    first = next(i for i, (_, cells) in enumerate(rows) if any(map(_PATH_THEN_LABEL.fullmatch, cells)))
    header = _header([cells for _, cells in rows[:first]])
    if header is None:
        return _read_without_header(file, rows[first:])
    body = [(line, cells + [""] * (len(header) - len(cells))) for line, cells in rows[first:] if cells != header]
    with_images = [i for i, cell in enumerate(body[0][1][: len(header)]) if is_image_name(cell)] or [0]
    named = find_heading([header[i] for i in with_images], IMAGE_HEADINGS)
    path_at = header.index(named) if named else with_images[0]

    for line, cells in body:
        if any(cells[len(header) :]):
            raise FairDAError(
                f"{file}, line {line}, has more cells than the header. Name every column, "
                "and put quotes around a cell that holds the separator."
            )
        if not is_image_name(cells[path_at]):
            raise _no_image(file, line, " ".join(cells).strip())
    if (label := find_heading(header, LABEL_HEADINGS)) and header.count(label) > 1:
        raise FairDAError(f"{file} has two columns named '{label}'. Remove or rename one.")
    columns = {name: [cells[i] for _, cells in body] for i, name in enumerate(header) if i not in with_images}
    return [cells[path_at] for _, cells in body], columns


def _read_without_header(file: Path, rows: Sequence[Row]) -> Table:
    lines = []
    for line, cells in rows:
        filled = sorted(filter(None, cells), key=lambda cell: not is_image_name(cell))
        if len(filled) > 2:
            raise FairDAError(f"{file}, line {line}, has over two cells. Add a header with the columns path and label.")
        lines.append((line, " ".join(filled)))
    return _read_lines(file, lines)


def _header(rows_above: Sequence[list[str]]) -> list[str] | None:
    """Of the rows above the first image, the one that names the columns. The others are titles."""
    candidates = [cells for cells in reversed(rows_above) if sum(map(bool, cells)) > 1]
    named = [cells for cells in reversed(rows_above) if find_heading(cells, IMAGE_HEADINGS)]
    return next(iter(named + candidates), None)


def _no_image(file: Path, line: int, text: str) -> FairDAError:
    return FairDAError(f"{file}, line {line}, names no image file: '{text[:80]}'. Correct or remove the line.")
