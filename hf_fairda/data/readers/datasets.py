"""A domain that is a datasets.Dataset, from the Hub or from Python."""

from collections.abc import Mapping
from contextlib import nullcontext

import datasets
import pyarrow as pa
from datasets import ClassLabel, Dataset, Image
from datasets.exceptions import DatasetNotFoundError

from hf_fairda.data.images import refuse_transforms
from hf_fairda.data.labels import row_classes
from hf_fairda.data.readers.columns import IMAGE_HEADINGS, LABEL_HEADINGS, find_heading, list_by_column
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.storage import from_files, image_column, read_column
from hf_fairda.errors import FairDAError, listed, unknown_name
from hf_fairda.runtime.progress import is_watched, without_bars


def download(hub_id: str, split: str | None) -> Dataset:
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


def pick_split(splits: Mapping[str, Dataset], split: str | None) -> Dataset:
    if split is None and len(splits) == 1:
        return next(iter(splits.values()))
    if split is None and "train" not in splits:
        raise FairDAError(f"The dataset has several splits ({listed(list(splits))}). Name one, as in owner/name:split.")
    if (split := split or "train") not in splits:
        raise unknown_name("split", split, splits)
    return splits[split]


def read_dataset(dataset: Dataset) -> Listing:
    if not len(dataset):
        raise FairDAError("The dataset has no rows. Pass one with at least one image.")
    refuse_transforms(dataset)
    images, heading = _images(dataset)
    features = dataset.features
    named = [name for name, feature in features.items() if isinstance(feature, ClassLabel)]
    columns = [
        name
        for name, feature in features.items()
        if name != heading and (isinstance(feature, ClassLabel | datasets.Value) or name in LABEL_HEADINGS)
    ]
    return list_by_column(images, columns, lambda column: row_classes(dataset, column), likely=named)


def _images(dataset: Dataset) -> tuple[Dataset, str]:
    typed = [name for name, feature in dataset.features.items() if isinstance(feature, Image)]
    if heading := typed[0] if len(typed) == 1 else find_heading(typed, IMAGE_HEADINGS):
        return image_column(dataset, heading), heading
    texts = [field.name for field in dataset.data.schema if field.type in (pa.string(), pa.large_string())]
    if not typed and (heading := find_heading(texts, IMAGE_HEADINGS)):
        return from_files(read_column(dataset, heading).to_pylist()), heading
    raise FairDAError(
        f"It is not clear which column holds the images ({listed(dataset.column_names)}). "
        "Name it 'image' and cast it to datasets.Image()."
    )
