"""A domain in Parquet files or WebDataset tars: one of them, or a folder of them."""

import glob
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import datasets

from hf_fairda.data.readers.archives import read_archives
from hf_fairda.data.readers.datasets import pick_split, read_dataset
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.nesting import SPLIT_NAMES, words_in
from hf_fairda.errors import FairDAError, listed
from hf_fairda.runtime.files import cache_dir
from hf_fairda.runtime.progress import without_bars


def read_shards(files: Sequence[Path], root: Path, labels: Sequence[str] | None) -> Listing:
    """Of a folder with several splits, it takes `train`, as of a dataset on the Hub."""
    splits = defaultdict(list)
    for file in files:
        words = words_in(str(file.relative_to(root)))
        splits[next((word for word in words if word in SPLIT_NAMES), "train")].append(file)
    files = pick_split(splits, None)
    if tables := [file for file in files if file.suffix.lower() == ".parquet"]:
        listing = read_parquet(tables, None, labels)
    else:
        listing = read_archives(files, root, labels)
    if len(splits) > 1:
        listing.provenance.append(f"Took the split train, and left out {listed(sorted(splits.keys() - {'train'}))}.")
    return listing


def read_parquet(files: Sequence[Path], data_root: Path | None, labels: Sequence[str] | None) -> Listing:
    try:
        with without_bars(datasets):
            # Its names are patterns. Unlike `load_dataset`, it does not report to the Hub's download counter.
            names = [glob.escape(str(file)) for file in files]
            dataset = datasets.Dataset.from_parquet(names, cache_dir=str(cache_dir() / "parquet"))
    except Exception as error:  # The files decide what fails, and how.
        raise FairDAError(f"Cannot read {files[0]} as Parquet: {error.__cause__ or error}") from error
    return read_dataset(dataset, labels, data_root, files[0])
