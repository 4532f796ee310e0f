"""Which column of a table or a Dataset holds the images, and which the classes."""

from collections.abc import Callable, Sequence

from datasets import Dataset

from hf_fairda.data.labels import are_ids, class_key
from hf_fairda.data.readers.listing import Listing
from hf_fairda.errors import listed

IMAGE_HEADINGS = ("path", "imagepath", "filepath", "image", "img", "filename", "file")
_NAME_HEADINGS = ("labelname", "labeltext", "classname", "categoryname")
LABEL_HEADINGS = ("label", "labels", "class", *_NAME_HEADINGS, "labelid", "classid", "category", "target")
#: The header of `review.csv`, whose last column tells it from any other list.
REVIEW_COLUMNS = ("path", "label", "suggestion")
_NOT_LABELS = {"", "id", "index", "imageid", "domain", "split", "source", "camera", "date", "width", "height"}


def find_heading(columns: Sequence[str], headings: Sequence[str]) -> str | None:
    by_key = {class_key(column): column for column in reversed(columns)}
    return next((by_key[heading] for heading in headings if heading in by_key), None)


def list_by_column(
    images: Dataset, columns: Sequence[str], read: Callable[[str], list[str | None]], likely: Sequence[str] = ()
) -> Listing:
    """Take the classes from the column with a usual heading, or else the only (likely) one that could hold them."""
    candidates = [column for column in columns if class_key(column) not in {*_NOT_LABELS, *IMAGE_HEADINGS}]
    if column := find_heading(candidates, LABEL_HEADINGS):
        classes = read(column)
        if are_ids(classes) and (names := find_heading(candidates, (*_NAME_HEADINGS, "class"))):
            classes = [label and name for label, name in zip(classes, read(names), strict=True)]
        return Listing(images, classes)
    candidates = [column for column in candidates if column in likely] or candidates
    if len(candidates) == 1:
        return Listing(images, read(candidates[0]), provenance=[f"Took the classes from the column '{candidates[0]}'."])
    problem = f"It is not clear which column holds the classes ({listed(candidates)}). Name that one 'label'."
    return Listing(images, [None] * len(images), [problem] if candidates else [])
