"""A domain that is a datasets.Dataset: from the Hub, from Parquet or from Python."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

import datasets
import pyarrow as pa
from datasets import ClassLabel, Dataset, Image
from datasets.exceptions import DatasetNotFoundError

from hf_fairda.data.decoding import is_image_name
from hf_fairda.data.images import ImageRows, refuse_transforms
from hf_fairda.data.labels import row_classes
from hf_fairda.data.readers.columns import ID_HEADINGS, IMAGE_HEADINGS, LABEL_HEADINGS, Columns, find_heading
from hf_fairda.data.readers.list_paths import split_path
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.lists import list_rows, located
from hf_fairda.data.readers.table import cell_text
from hf_fairda.data.storage import from_files, image_column, read_column
from hf_fairda.errors import FairDAError, listed, unknown_name
from hf_fairda.hub import limit_timeout
from hf_fairda.runtime.progress import is_watched, without_bars


def download(hub_id: str, split: str | None) -> Dataset:
    limit_timeout()
    try:
        with nullcontext() if is_watched() else without_bars(datasets):
            splits = datasets.load_dataset(hub_id)
    except DatasetNotFoundError as error:
        raise FairDAError(
            f"'{hub_id}' is neither a local path nor a Hub dataset that you can read. "
            "Check the spelling; for a private or gated dataset, run `hf auth login`."
        ) from error
    except ConnectionError as error:
        raise FairDAError(
            f"'{hub_id}' is not a local path, it is not in the cache, and the Hub cannot be reached. "
            "Connect to the network once, with HF_HUB_OFFLINE unset, or pass local files."
        ) from error
    except Exception as error:  # The repository's files decide what fails, and how.
        raise FairDAError(f"Cannot load the Hub dataset '{hub_id}': {error}") from error
    return pick_split(splits, split)


def pick_split[Split](splits: Mapping[str, Split], split: str | None) -> Split:
    if split is None and len(splits) == 1:
        return next(iter(splits.values()))
    if split is None and "train" not in splits:
        raise FairDAError(f"The dataset has several splits ({listed(list(splits))}). Pass one, as in owner/name:split.")
    if (split := split or "train") not in splits:
        raise unknown_name("split", split, splits)
    return splits[split]


def read_dataset(
    dataset: Dataset, labels: Sequence[str] | None, data_root: Path | None = None, file: Path | None = None
) -> Listing:
    """A column of paths is read as a table is, as if it were in `file`."""
    if not len(dataset):
        raise FairDAError("The dataset has no rows. Pass one with at least one image.")
    refuse_transforms(dataset)
    features, (images, heading) = dataset.features, _images(dataset)
    typed = {name: row_classes(dataset, name) for name, kind in features.items() if isinstance(kind, ClassLabel)}
    cells = {
        name: list(map(cell_text, _single_values(dataset, name)))
        for name, kind in features.items()
        if name != heading and name not in typed and (_is_plain(kind) or name in LABEL_HEADINGS)
    }

    def place(row: int) -> str:
        return f"{file or 'The dataset'}, row {row + 1}"

    if images is not None:
        folders = [split_path(path)[0][-1:] for path in ImageRows(images).paths] if cells else []
        return Columns(cells, folders, place, typed).listing(images, labels)
    written = list(map(cell_text, read_column(dataset, heading).to_pylist()))
    if "" in written:
        raise FairDAError(f"{place(written.index(''))}, names no image file. Correct or remove it.")
    columns = Columns(cells, [split_path(path)[0] for path in written], place, typed)
    # `datasets` itself reads an address that points into an archive or a repository.
    paths = written if "://" in written[0] else located(written, file or Path.cwd() / "the table", data_root)
    return list_rows(from_files(paths), paths, columns, labels)


def _is_plain(feature: object) -> bool:
    return isinstance(feature, datasets.Value) and "binary" not in feature.dtype


def _single_values(dataset: Dataset, name: str) -> list[object]:
    if pa.types.is_nested((values := read_column(dataset, name)).type):
        raise FairDAError(f"The column '{name}' holds several values a row. Give each image one class.")
    return values.to_pylist()


def _images(dataset: Dataset) -> tuple[Dataset | None, str]:
    """With their column's heading, and `None` where that holds paths."""
    types = {field.name: field.type for field in dataset.data.schema}
    typed = [name for name, feature in dataset.features.items() if isinstance(feature, Image)]
    stored = typed or [name for name, kind in types.items() if _holds_bytes(kind)]
    if heading := stored[0] if len(stored) == 1 else find_heading(stored, IMAGE_HEADINGS):
        return image_column(dataset if typed else dataset.cast_column(heading, Image()), heading), heading
    plain = [name for name, feature in dataset.features.items() if _is_plain(feature)]
    first = dataset.with_format(None).select_columns(plain)[0] if plain and not stored else {}
    named = [name for name, value in first.items() if is_image_name(str(value))]
    if heading := find_heading(named or list(first), (*IMAGE_HEADINGS, *ID_HEADINGS)) or next(iter(named), None):
        return None, heading
    raise FairDAError(
        f"It is not clear which column holds the images ({listed(dataset.column_names)}). "
        "Name it 'image' and cast it to datasets.Image()."
    )


def _holds_bytes(kind: pa.DataType) -> bool:
    is_pair = pa.types.is_struct(kind) and "bytes" in kind.names
    return is_pair or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
