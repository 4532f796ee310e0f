"""Which column of a table or a Dataset holds the images, and which the classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from datasets import Dataset

from hf_fairda.data.labels import are_ids, class_key, class_name
from hf_fairda.data.readers.cells import Classes, classes_in, follows_folders, one_hot_classes
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.nesting import Folder
from hf_fairda.errors import listed

IMAGE_HEADINGS = ("path", "imagepath", "filepath", "image", "img", "filename", "file")
#: Kaggle's tables name their images by these, often without the extension.
ID_HEADINGS = ("imagename", "imageid", "imgname", "imgid", "idcode", "id")
_NAME_HEADINGS = ("labelname", "labeltext", "classname", "categoryname")
LABEL_HEADINGS = ("label", "labels", "class", *_NAME_HEADINGS, "labelid", "classid", "category", "target", "choice")
#: The header of `review.csv`, whose last column tells it from any other list.
REVIEW_COLUMNS = ("path", "label", "suggestion")
_CLASS_WORDS = {"species", "breed", "diagnosis", "disease", "defect", "grade", "kind", "type", "tag", "tags", "y"}
_ROW_NUMBERS = {"", "index", "unnamed:0", *ID_HEADINGS}
_NOT_LABELS = {*_ROW_NUMBERS, *IMAGE_HEADINGS, "domain", "split", "source", "camera", "date", "width", "height"}
_BITS = {None, "0", "1", "True", "False", "TRUE", "FALSE", "true", "false"}
_MOSTLY_ONE = 0.9


def find_heading(columns: Sequence[str], headings: Sequence[str]) -> str | None:
    by_key = {class_key(column): column for column in reversed(columns)}
    return next((by_key[heading] for heading in headings if heading in by_key), None)


@dataclass
class Columns:
    """The cells beside the images, as text and by heading. `place` names a row in a message."""

    cells: Mapping[str, list[str]]
    folders: Sequence[Folder]
    place: Callable[[int], str]
    #: Columns whose type says that they hold classes, by their names.
    typed: Mapping[str, Classes] = field(default_factory=dict)

    def listing(self, images: Dataset, known: Sequence[str] | None) -> Listing:
        """The classes are in one-hot columns, under a usual heading, or in a column that something else vouches for."""
        candidates = [name for name in (*self.typed, *self.cells) if class_key(name) not in _NOT_LABELS]
        column, problems = find_heading(candidates, LABEL_HEADINGS), list[str]()

        def read(name: str) -> Classes:
            if name in self.typed:
                return self.typed[name]
            return classes_in(self.cells[name], self.folders, known, self.place, class_key(name) == "tags", problems)

        if bits := self._one_hot(column, candidates):
            return Listing(images, one_hot_classes(bits, self.place, is_source=known is None), problems)
        if column:
            classes = read(column)
            if are_ids(classes) and (names := find_heading(candidates, (*_NAME_HEADINGS, "class"))):
                classes = [label and name for label, name in zip(classes, read(names), strict=True)]
            return Listing(images, classes, problems)
        likely = [name for name in candidates if name in self.typed or self._holds_classes(name, known)]
        if len(candidates) == 1 and class_key(candidates[0]) in _CLASS_WORDS:
            likely = candidates
        if len(likely) == 1:
            note = f"Took the classes from the column '{likely[0]}'."
            is_plain = class_key(likely[0]) in _CLASS_WORDS or likely[0] not in self.typed
            return Listing(images, read(likely[0]), problems + [note] * (not is_plain), [note] * is_plain)
        problem = f"It is not clear which column holds the classes ({listed(candidates)}). Name that one 'label'."
        return Listing(images, [None] * len(images), [problem] if candidates else [])

    def could_hold_classes(self, name: str) -> bool:
        """A caption or a measurement differs from row to row."""
        cells = self.cells[name]
        return class_key(name) not in _NOT_LABELS and 1 < len(set(cells)) < len(cells)

    def _holds_classes(self, name: str, known: Sequence[str] | None) -> bool:
        values = set(filter(None, self.cells[name]))
        matched = set(map(class_key, values)) & set(map(class_key, known or ()))
        return (2 * len(matched) > len(values) and not are_ids(values)) or (
            len(values) > 1 and follows_folders(self.cells[name], self.folders)
        )

    def _one_hot(self, column: str | None, candidates: Sequence[str]) -> dict[str, list[bool]]:
        """A class may be named `label` or `camera`, so the cells decide and not the headings."""
        bits = {}
        for name, cells in self.cells.items():
            distinct = set(cells)
            if class_key(name) not in _ROW_NUMBERS and all(class_name(cell) in _BITS for cell in distinct):
                ones = {cell for cell in distinct if cell[:1] in ("1", "t", "T")}
                if ones != distinct or class_key(name) not in _NOT_LABELS:
                    bits[name] = [cell in ones for cell in cells]
        rivals = [name for name in candidates if name not in bits]
        if len(bits) < 2 or any(
            name == column or name in self.typed or self.could_hold_classes(name) for name in rivals
        ):
            return {}
        counts = [sum(row) for row in zip(*bits.values(), strict=True)]
        # Beside a column `label` of 0 and 1, the others may be flags such as `is_valid`.
        return bits if not column or counts.count(1) >= _MOSTLY_ONE * len(counts) else {}
