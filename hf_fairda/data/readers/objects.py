"""Domains that are objects in Python: a Dataset, a DatasetDict, a pandas DataFrame or a torchvision ImageFolder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
import pandas
import pyarrow as pa
from PIL.Image import Image

from hf_fairda.data.readers.datasets import pick_split, read_dataset
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.storage import from_files
from hf_fairda.errors import FairDAError


def is_domain_object(spec: Any) -> bool:
    return isinstance(spec, datasets.Dataset | datasets.DatasetDict | pandas.DataFrame) or _samples(spec) is not None


def read_object(spec: Any, labels: Sequence[str] | None, data_root: Path | None) -> Listing:
    if (samples := _samples(spec)) is not None:
        if not samples:
            raise FairDAError("The ImageFolder has no images. Pass one with at least one.")
        note = "The ImageFolder's files are read as they are, without its transforms."
        return Listing(from_files([path for path, _ in samples]), [name for _, name in samples], provenance=[note])
    if isinstance(spec, pandas.DataFrame):
        spec = _as_dataset(spec)
    return read_dataset(pick_split(spec, None) if isinstance(spec, datasets.DatasetDict) else spec, labels, data_root)


def _samples(spec: Any) -> list[tuple[str, str]] | None:
    """The paths and classes of an ImageFolder, or of a `Subset` of one. Importing torchvision would take seconds."""
    if hasattr(spec, "indices") and (whole := _samples(getattr(spec, "dataset", None))) is not None:
        return [whole[row] for row in spec.indices]
    if not (hasattr(spec, "samples") and hasattr(spec, "class_to_idx")):
        return None
    names = {index: name for name, index in spec.class_to_idx.items()}
    return [(str(Path(path).absolute()), names[index]) for path, index in spec.samples]


def _as_dataset(frame: pandas.DataFrame) -> datasets.Dataset:
    """Images stay images, and any other cell becomes text, since a column may mix types."""
    frame = frame.reset_index(drop=not any(frame.index.names))
    columns, features = {}, datasets.Features()
    for name, column in frame.items():
        is_image = any(
            isinstance(cell, Image | bytes) or (isinstance(cell, dict) and "bytes" in cell) for cell in column[:1]
        )
        cells = column.astype(object).where(column.notna(), None)
        columns[str(name)] = [cell if is_image or cell is None else str(cell) for cell in cells]
        features[str(name)] = datasets.Image() if is_image else datasets.Value("string")
    try:
        return datasets.Dataset.from_dict(columns, features)
    except (pa.ArrowException, ValueError, TypeError, AttributeError) as error:
        raise FairDAError(f"The DataFrame's column of images holds other things too: {error}") from error
