"""Random access to a Dataset's images, without going through its decoding or transforms."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow.compute as pc
from datasets import Dataset
from datasets import Image as ImageFeature
from datasets.utils.file_utils import xopen
from PIL import Image

from hf_fairda.data.decoding import MAX_FILE_BYTES, decode
from hf_fairda.data.depth import Scale
from hf_fairda.data.storage import stored_rows, stored_table
from hf_fairda.errors import FairDAError
from hf_fairda.runtime.threads import cores_per_process

_ROWS_PER_TASK = 256
_MOST_THREADS = 16


def has_images(dataset: Dataset) -> bool:
    return isinstance(dataset.features.get("image"), ImageFeature)


def refuse_transforms(dataset: Dataset) -> None:
    """Images are read from their stored bytes, so nothing that a dataset does on reading them would happen."""
    modes = {feature.mode for feature in dataset.features.values() if isinstance(feature, ImageFeature)}
    if dataset.format["type"] == "custom" or modes - {None, "RGB"}:
        raise FairDAError(
            "The dataset's with_transform, set_transform or Image(mode=...) would not be applied. Store the changed "
            "images with `dataset.map`, or drop the transform with `dataset.with_format(None)`."
        )


class ImageRows:
    """The `image` column of a Dataset. Picklable and thread-safe: it keeps no open file."""

    def __init__(self, dataset: Dataset) -> None:
        if not has_images(dataset):
            raise FairDAError("The dataset has no 'image' column of type datasets.Image. Pass it to load_domain first.")
        table, self._rows = stored_table(dataset), stored_rows(dataset)
        column = table.column("image")
        self._embedded = pc.struct_field(column, "bytes").is_valid().to_numpy()[self._rows]
        self._table = table if self._embedded.any() else None
        self._column = table.column_names.index("image")
        stored_paths = pc.struct_field(column, "path").take(self._rows).to_pylist()
        prefix = "".join(f"{part}/" for part in (dataset.info.dataset_name, dataset.split) if part)
        self.paths: list[str] = [
            _path_or_name(path, embedded, f"{prefix}row-{row}")
            for path, embedded, row in zip(stored_paths, self._embedded.tolist(), self._rows.tolist(), strict=True)
        ]

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, i: int) -> bytes:
        """The bytes of the image's file."""
        with self._naming_the_file(i):
            if self._table is not None and self._embedded[i]:
                return self._table.fast_slice(int(self._rows[i]), 1).column(self._column)[0]["bytes"].as_py()
            return _read_file(self.paths[i])

    def open(self, i: int, min_side: int | None = None, scales: Sequence[Scale] = ()) -> Image.Image:
        """The upright RGB image. `min_side` lets a JPEG be decoded smaller, but with no side below it."""
        content = self.read(i)
        with self._naming_the_file(i):
            return decode(content, min_side, scales)

    def map_chunks[Result](self, work: Callable[[range], Result]) -> Iterator[Result]:
        """Run `work` on consecutive ranges of rows in threads, and yield the results in order."""
        rows = range(len(self))
        chunks = [rows[start : start + _ROWS_PER_TASK] for start in rows[::_ROWS_PER_TASK]]
        with ThreadPoolExecutor(min(cores_per_process(), _MOST_THREADS)) as pool:
            yield from pool.map(work, chunks)

    @contextmanager
    def _naming_the_file(self, i: int) -> Iterator[None]:
        path = self.paths[i]
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # Decoders report damage with many exception types.
            reason = str(getattr(error, "strerror", None) or error).rstrip(".")
            raise FairDAError(f"Cannot read the image {path}: {reason}. Replace or remove it.") from error


def _path_or_name(path: str | None, embedded: bool, row_name: str) -> str:
    if not path:
        return row_name
    if os.path.isabs(path):
        return path
    if embedded:
        return f"{row_name}/{path}"
    return path if "://" in path else os.path.abspath(path)


def _read_file(path: str) -> bytes:
    if "://" in path:  # How datasets points into an archive or a Hub repository.
        with xopen(path, "rb") as file:
            return file.read(MAX_FILE_BYTES)
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if status.st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_FILE_BYTES:,} bytes")
    with open(path, "rb", buffering=0) as file:
        return file.readall()
