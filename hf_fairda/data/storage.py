"""Read and replace columns of a Dataset without decoding or copying its images."""

import uuid
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Dataset, DatasetInfo, Features, Image, Value
from datasets.fingerprint import Hasher
from datasets.table import InMemoryTable, Table, concat_tables

from hf_fairda.errors import FairDAError

# Private names of a Dataset. Without them, a selection's images are copied and `map` finds no earlier cache.
_INDICES, _FINGERPRINT = "_indices", "_fingerprint"


def stored_table(dataset: Dataset) -> Table:
    """The table that `select` and `shuffle` leave as it was."""
    return dataset.data if hasattr(dataset, _INDICES) else InMemoryTable(dataset.with_format("arrow")[:])


def stored_rows(dataset: Dataset) -> np.ndarray:
    """Where each row lies in `stored_table`."""
    indices = getattr(dataset, _INDICES, None)
    return np.arange(len(dataset)) if indices is None else indices.column(0).to_numpy().astype(np.int64)


def _fingerprint(dataset: Dataset, *change: object) -> str:
    return Hasher.hash((getattr(dataset, _FINGERPRINT, None) or uuid.uuid4().hex, *change))


def read_column(dataset: Dataset, name: str) -> pa.ChunkedArray:
    """A column in row order, whatever format or transform the dataset has."""
    return stored_table(dataset).column(name).take(stored_rows(dataset))


def take_rows(dataset: Dataset, rows: np.ndarray | Sequence[int]) -> Dataset:
    """`select`, but rows always keep their stored position, which names the images that have no file."""
    indices = stored_rows(dataset)[np.asarray(rows, dtype=np.int64)]
    taken = Dataset(
        stored_table(dataset),
        info=dataset.info,
        split=dataset.split,
        indices_table=InMemoryTable.from_arrays([pa.array(indices, pa.uint64())], names=["indices"]),
        fingerprint=_fingerprint(dataset, indices.tobytes()),
    )
    return _formatted_like(dataset, taken)


def with_labels(dataset: Dataset, ids: np.ndarray, names: Sequence[str]) -> Dataset:
    return with_column(dataset, "label", ids.astype(np.int64), ClassLabel(names=list(names)), blank=-1)


def with_column(dataset: Dataset, name: str, values: np.ndarray, feature: ClassLabel | Value, blank: object) -> Dataset:
    """Add or replace a column; `add_column` would copy every image of a selection. Rows outside it get `blank`."""
    whole = stored_table(dataset)
    stored = np.full(whole.num_rows, blank, dtype=values.dtype)
    stored[stored_rows(dataset)] = values
    rest = whole.drop([name]) if name in dataset.column_names else whole
    table = InMemoryTable.from_pydict({name: stored})
    info = dataset.info.copy()
    info.features = Features({column: dataset.features[column] for column in rest.column_names} | {name: feature})
    extended = Dataset(
        concat_tables([rest, table], axis=1) if rest.column_names else table,
        info=info,
        split=dataset.split,
        indices_table=getattr(dataset, _INDICES, None),
        fingerprint=_fingerprint(dataset, stored.tobytes(), name, feature),
    )
    return _formatted_like(dataset, extended)


def without_labels(dataset: Dataset) -> Dataset:
    return dataset.remove_columns("label") if "label" in dataset.column_names else dataset


def image_column(dataset: Dataset, name: str) -> Dataset:
    """Only the column `name`, as a plain `image` column."""
    info = dataset.info.copy()
    info.features, info.supervised_keys = Features({"image": Image()}), None
    images = Dataset(
        stored_table(dataset).select([name]).rename_columns(["image"]),
        info=info,
        split=dataset.split,
        fingerprint=_fingerprint(dataset, name),
    )
    return take_rows(images, stored_rows(dataset))


def from_files(paths: Sequence[str]) -> Dataset:
    try:
        names = pa.array(paths, pa.string())
    except UnicodeEncodeError as error:
        raise invalid_name(error) from error
    images = pa.StructArray.from_arrays([pa.nulls(len(paths), pa.binary()), names], ["bytes", "path"])
    return Dataset(
        InMemoryTable.from_arrays([images], names=["image"]),
        info=DatasetInfo(features=Features({"image": Image()})),
        fingerprint=Hasher.hash("\0".join(paths)),
    )


def invalid_name(error: UnicodeEncodeError) -> FairDAError:
    return FairDAError(f"The file name {error.object!r} is not valid UTF-8. Rename the file.")


def _formatted_like(original: Dataset, dataset: Dataset) -> Dataset:
    settings = original.format
    if settings["type"] is not None:
        columns = None if settings["columns"] == original.column_names else settings["columns"]
        dataset.set_format(settings["type"], columns, settings["output_all_columns"], **settings["format_kwargs"])
    return dataset
