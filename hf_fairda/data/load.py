"""From a spec, such as a folder, a list or `office31:amazon`, to a datasets.Dataset."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from datasets import Dataset

from hf_fairda.data.benchmarks import parse_benchmark_spec
from hf_fairda.data.folders import read_folder
from hf_fairda.data.labels import label_rows
from hf_fairda.data.listing import Listing

Spec = str | os.PathLike[str] | Dataset
DataRoot = str | os.PathLike[str] | None


@dataclass
class Domain:
    name: str
    read: Callable[[Sequence[str] | None, str], Listing]
    has_test_split: bool = False

    def load(self, labels: Sequence[str] | None, split: str) -> tuple[Dataset, list[str], list[str]]:
        listing = self.read(labels, split)
        dataset, problems = label_rows(listing.images, listing.classes, labels)
        return dataset, listing.problems + problems, listing.provenance


def load_domain(
    spec: Spec, data_root: DataRoot = None, *, labels: Sequence[str] | None = None, split: str = "train"
) -> Dataset:
    dataset, problems, _ = locate(spec, data_root).load(labels, split)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return dataset


def describe_spec(spec: Spec) -> str:
    return "dataset" if isinstance(spec, Dataset) else Path(spec).name


def locate(spec: Spec, data_root: DataRoot) -> Domain:
    if isinstance(spec, Dataset):
        from hf_fairda.data.labels import row_classes

        classes = row_classes(spec) if "label" in spec.column_names else [None] * len(spec)
        return Domain("dataset", lambda labels, split: Listing(spec, classes))
    path = Path(data_root or "", parse_benchmark_spec(str(spec))[1]) if ":" in str(spec) else Path(spec)
    return Domain(describe_spec(spec), lambda labels, split: read_folder(path.absolute(), labels))
