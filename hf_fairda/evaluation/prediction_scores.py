"""Scores a predictions file from any tool."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from datasets import Dataset

from hf_fairda.data.images import ImageRows
from hf_fairda.data.labels import (
    UNKNOWN,
    UNLABELLED,
    class_key,
    class_name,
    is_missing_mark,
    present_classes,
    row_classes,
)
from hf_fairda.data.readers.path_matching import match_paths
from hf_fairda.errors import FairDAError, counted, listed
from hf_fairda.evaluation.prediction_file import NUMBER, PredictionRow, read_predictions
from hf_fairda.evaluation.results import Results
from hf_fairda.evaluation.scores import score_predictions
from hf_fairda.runtime.files import FORMAT_VERSION


def score_predictions_file(
    path: str | Path, worst_n: Sequence[int] | None = None, data: Dataset | None = None
) -> Results:
    """The labels come from `data`, by path, or else from the file."""
    rows = read_predictions(path)
    notes: list[str] = []
    if data is None:
        # -1 marks no label, unless it is both predicted and one of two labels, as with -1 and 1.
        signed = any(row.prediction == "-1" for row in rows) and {row.label for row in rows} <= {"-1", "1", None}
        predictions = _class_names((row.prediction for row in rows), signed)
        labels = _class_names((row.label for row in rows), signed)
        if not any(labels):
            raise FairDAError(f"{path} has no labels. Add a column 'label', or give the labelled images with --data.")
        _refuse_stray_labels(path, predictions, labels)
        if repeats := sum(bool(row.path) for row in rows) - len({row.path for row in rows if row.path}):
            notes.append(f"Rows that repeat an earlier path, and are counted again: {repeats:,}.")
    else:
        predictions, labels = _join_by_path(path, rows, data, notes)

    spellings = {class_key(name): name for name in reversed(dict.fromkeys(labels)) if name}
    unknown = sorted(name for name in set(predictions) if name and class_key(name) not in spellings)
    _refuse_other_units(path, set(filter(None, predictions)), unknown, sorted(spellings.values()))
    if unknown:
        notes.append(f"Predictions that are no class among the labels count as wrong: {listed(unknown)}.")
    if empty := sum(bool(label) and not prediction for prediction, label in zip(predictions, labels, strict=True)):
        notes.append(f"Counted as wrong for want of a prediction: {counted(empty, 'row')}.")
    if unlabelled := labels.count(None):
        notes.append(f"Not scored for want of a label: {counted(unlabelled, 'row')}.")

    names = present_classes(spellings.values()) + unknown
    id_of_key = {class_key(name): position for position, name in enumerate(names)}
    ids = {name: id_of_key[class_key(name)] if name else UNLABELLED for name in {*predictions, *labels}}
    scores = score_predictions([ids[name] for name in predictions], [ids[name] for name in labels], names, worst_n)
    return {"format_version": FORMAT_VERSION, **scores, "notes": notes}


def _join_by_path(
    file: str | Path, rows: Sequence[PredictionRow], data: Dataset, notes: list[str]
) -> tuple[list[str | None], list[str | None]]:
    """The prediction and the label of every image in `data`."""
    if not any(row.path for row in rows):
        raise FairDAError(f"{file} has no column 'path' to match with the images. Add one, or leave out --data.")
    labels = row_classes(data) if "label" in data.column_names else []
    if not any(labels):
        raise FairDAError("The images given with --data have no labels. Give class folders or a labelled list.")
    images = ImageRows(data).paths
    matches = match_paths([row.path for row in rows], images)
    if missing := [image for image, label, found in zip(images, labels, matches, strict=True) if label and not found]:
        raise FairDAError(
            f"{file} has no row for {counted(len(missing), 'labelled image')}, such as {missing[0]}. "
            "Add the rows (an empty prediction counts as wrong), or give only the images that were predicted."
        )
    predicted = _class_names((row.prediction for row in rows), "-1" in labels)
    for image, found in zip(images, matches, strict=True):
        if len(found) > 1 and len({class_key(predicted[position] or "") for position in found}) > 1:
            raise FairDAError(f"{file} has different predictions for {image}. Keep one row for each image.")
    if others := len(rows) - len({position for found in matches for position in found}):
        notes.append(f"Not scored, since they are for other images than those given: {counted(others, 'row')}.")
    # Only the file knows which of the classes its model lacks.
    lacked = {label for label, found in zip(labels, matches, strict=True) if found and rows[found[0]].label == UNKNOWN}
    labels = [UNKNOWN if label and label in lacked else label for label in labels]
    return [predicted[found[0]] if found else None for found in matches], labels


def _refuse_stray_labels(file: str | Path, predictions: list[str | None], labels: list[str | None]) -> None:
    """A missing-value mark or a row of totals would become a class, and the worst one at that."""
    counts, predicted = Counter(filter(None, labels)), set(predictions)
    strays = [label for label in counts if is_missing_mark(label) and label not in predicted]
    numbers = [label for label in counts if NUMBER.fullmatch(label)]
    words = list(counts.keys() - numbers)
    if len(words) == 1 and len(numbers) > 1 and counts[words[0]] == 1:
        strays += words
    if len(numbers) == 1 and words and counts[numbers[0]] == 1 and not predictions[labels.index(numbers[0])]:
        strays += numbers
    if strays:
        raise FairDAError(
            f"{file} has the label '{strays[0]}', which seems no class. Empty that cell or remove the row."
        )


def _refuse_other_units(file: str | Path, predicted: set[str], unknown: list[str], classes: list[str]) -> None:
    """Ids against names, or probabilities against either, would score as a model that is always wrong."""
    numbers = [name for name in unknown if NUMBER.fullmatch(name)]
    if fractions := [number for number in numbers if not number.lstrip("-").isdigit()]:
        raise FairDAError(f"{file} has predictions such as {fractions[0]}. Give each image's class, not a score.")
    numbered_classes = all(map(NUMBER.fullmatch, classes))
    if unknown and len(unknown) == len(predicted) and len(numbers) == (0 if numbered_classes else len(unknown)):
        raise FairDAError(
            f"The predictions in {file} ({listed(unknown)}) are not written like the labels ({listed(classes)}). "
            "Use class names for both, or ids for both."
        )


def _class_names(cells: Iterable[str | None], minus_one: bool) -> list[str | None]:
    cells = list(cells)
    names = {cell: class_name(cell) for cell in set(cells)} | ({"-1": "-1"} if minus_one else {})
    return [names[cell] for cell in cells]
