"""A domain a chunk at a time. A folder takes the same memory however many files it holds."""

import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from datasets import Dataset

from hf_fairda.data.labels import UNLABELLED, label_rows, labels_of
from hf_fairda.data.load import DataRoot, Spec, load_domain, locate
from hf_fairda.data.readers.folders import Others, walk
from hf_fairda.data.readers.nesting import Folder, list_by_folder
from hf_fairda.data.storage import from_files, invalid_name, take_rows

CHUNK_ROWS = 4096
Chunk = tuple[Dataset, np.ndarray]


class Stream:
    """The rows of `load_domain`'s test split, in its order, each chunk with its ids among `names` or -1.

    It can be read once. `classes` are the ids that occur.
    """

    def __init__(self, spec: Spec, data_root: DataRoot, names: Sequence[str]) -> None:
        self.size, self.classes = 0, np.zeros(0, int)
        folder = locate(spec, data_root).folder
        self._chunks = self._of_folder(folder, names) if folder else self._of_dataset(spec, data_root, names)
        next(self._chunks)  # As far as knowing the size and the classes.

    def __iter__(self) -> Iterator[Chunk]:
        return filter(None, self._chunks)

    def _of_dataset(self, spec: Spec, data_root: DataRoot, names: Sequence[str]) -> Iterator[Chunk | None]:
        dataset = load_domain(spec, data_root, labels=names, split="test")
        labels = _ids(dataset, names)
        self.size, self.classes = len(dataset), np.unique(labels[labels >= 0])
        yield None
        for start in range(0, len(dataset), CHUNK_ROWS):
            rows = np.arange(start, min(start + CHUNK_ROWS, len(dataset)))
            yield take_rows(dataset, rows), labels[rows]

    def _of_folder(self, root: Path, names: Sequence[str]) -> Iterator[Chunk | None]:
        """SQLite keeps and sorts the paths, in a temporary file once they are many."""
        numbers, others = dict[Folder, int](), Others()
        with closing(sqlite3.connect("")) as spool:
            spool.execute("CREATE TABLE files (folder INTEGER, path TEXT)")
            found = ((numbers.setdefault(folder, len(numbers)), path) for folder, path in walk(root, others))
            try:
                self.size = spool.executemany("INSERT INTO files VALUES (?, ?)", found).rowcount
            except UnicodeEncodeError as error:
                raise invalid_name(error) from error
            if not numbers or others.tables:  # Shards and tables are read whole.
                yield from self._of_dataset(root, None, names)
                return
            listing = list_by_folder(from_files([""] * len(numbers)), list(numbers), str(root), names)
            labelled, problems = label_rows(listing.images, listing.classes, names, count_images=False)
            for problem in listing.problems + problems:
                warnings.warn(problem, stacklevel=2)
            labels = _ids(labelled, names)
            self.classes = np.unique(labels[labels >= 0])
            yield None
            ranks = {numbers[folder]: rank for rank, folder in enumerate(sorted(numbers))}
            spool.create_function("rank_of", 1, ranks.__getitem__, deterministic=True)
            ordered = spool.execute("SELECT folder, path FROM files ORDER BY rank_of(folder), path")
            while rows := ordered.fetchmany(CHUNK_ROWS):
                folders, paths = zip(*rows, strict=True)
                yield from_files(paths), labels[list(folders)]


def _ids(dataset: Dataset, names: Sequence[str]) -> np.ndarray:
    labels = labels_of(dataset, names)
    return np.full(len(dataset), UNLABELLED) if labels is None else labels
