"""Read and replace columns of a Dataset without decoding or copying its images."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Dataset, DatasetInfo, Features, Image, Value
from datasets.fingerprint import Hasher
from datasets.table import InMemoryTable, concat_tables

from hf_fairda.errors import FairDAError


def stored_rows(dataset: Dataset) -> np.ndarray:
    """Where each row lies in `dataset.data`, which `select` and `shuffle` leave as it was."""
    if dataset._indices is None:
        return np.arange(len(dataset))
    return dataset._indices.column(0).to_numpy().astype(np.int64)


def read_column(dataset: Dataset, name: str) -> pa.ChunkedArray:
    """A column in row order, whatever format or transform the dataset has."""
    return dataset.data.column(name).take(stored_rows(dataset))


def take_rows(dataset: Dataset, rows: np.ndarray | Sequence[int]) -> Dataset:
    """`select`, but rows always keep their stored position, which names the images that have no file."""
    indices = stored_rows(dataset)[np.asarray(rows, dtype=np.int64)]
    taken = Dataset(
        dataset.data,
        info=dataset.info,
        split=dataset.split,
        indices_table=InMemoryTable.from_arrays([pa.array(indices, pa.uint64())], names=["indices"]),
        fingerprint=Hasher.hash((dataset._fingerprint, indices.tobytes())),
    )
    return _formatted_like(dataset, taken)


def with_labels(dataset: Dataset, ids: np.ndarray, names: Sequence[str]) -> Dataset:
    return with_column(dataset, "label", ids.astype(np.int64), ClassLabel(names=list(names)), blank=-1)


def with_column(dataset: Dataset, name: str, values: np.ndarray, feature: ClassLabel | Value, blank: object) -> Dataset:
    """Add or replace a column; `add_column` would copy every image of a selection. Rows outside it get `blank`."""
    stored = np.full(dataset.data.num_rows, blank, dtype=values.dtype)
    stored[stored_rows(dataset)] = values
    rest = dataset.data.drop([name]) if name in dataset.column_names else dataset.data
    table = InMemoryTable.from_pydict({name: stored})
    info = dataset.info.copy()
    info.features = Features({column: dataset.features[column] for column in rest.column_names} | {name: feature})
    extended = Dataset(
        concat_tables([rest, table], axis=1) if rest.column_names else table,
        info=info,
        split=dataset.split,
        indices_table=dataset._indices,
        fingerprint=Hasher.hash((dataset._fingerprint, stored.tobytes(), name, feature)),
    )
    return _formatted_like(dataset, extended)


def without_labels(dataset: Dataset) -> Dataset:
    return dataset.remove_columns("label") if "label" in dataset.column_names else dataset


def image_column(dataset: Dataset, name: str) -> Dataset:
    """Only the column `name`, as a plain `image` column."""
    info = dataset.info.copy()
    info.features, info.supervised_keys = Features({"image": Image()}), None
    images = Dataset(
        dataset.data.select([name]).rename_columns(["image"]),
        info=info,
        split=dataset.split,
        fingerprint=Hasher.hash((dataset._fingerprint, name)),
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
