"""From a spec, such as a folder, a list or `office31:amazon`, to a datasets.Dataset."""

import os
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from datasets import Dataset, load_from_disk

from hf_fairda.data.catalogue import parse_benchmark_spec
from hf_fairda.data.decoding import IMAGE_SUFFIXES, is_image, is_image_name, may_be_image
from hf_fairda.data.images import has_images, refuse_transforms
from hf_fairda.data.labels import class_names, label_rows
from hf_fairda.data.readers.archives import ARCHIVE_SUFFIXES, is_archive, read_archives
from hf_fairda.data.readers.columns import LABEL_HEADINGS, find_heading
from hf_fairda.data.readers.datasets import download, read_dataset
from hf_fairda.data.readers.folders import read_folder
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.lists import read_list, read_paths_table
from hf_fairda.data.readers.objects import is_domain_object, read_object
from hf_fairda.data.readers.official import BenchmarkDomain
from hf_fairda.data.readers.shards import read_parquet
from hf_fairda.data.storage import from_files
from hf_fairda.errors import FairDAError, unknown_name

if TYPE_CHECKING:
    from datasets import DatasetDict
    from pandas import DataFrame
    from torchvision.datasets import ImageFolder

type Spec = str | os.PathLike[str] | Dataset | DatasetDict | DataFrame | ImageFolder
DataRoot = str | os.PathLike[str] | None
Reader = Callable[[Sequence[str] | None, str], Listing]

SPLITS = ("train", "test")
_BENCHMARK_SPEC = re.compile(r"\w[\w -]+:[^/\\]*")
_HUB_SPEC = re.compile(r"(?P<id>[A-Za-z0-9][\w.-]*/\w[\w.-]*)(:(?P<split>\w+))?", re.ASCII)
_FILE_SUFFIXES = (".txt", ".csv", ".tsv", ".list", ".json", ".jsonl", ".parquet", *ARCHIVE_SUFFIXES, *IMAGE_SUFFIXES)


@dataclass
class Domain:
    """A spec that is known to point somewhere, and that has not been read yet."""

    name: str
    read: Reader
    has_test_split: bool = False
    #: Where it is a plain folder of images.
    folder: Path | None = None

    def load(self, labels: Sequence[str] | None, split: str) -> tuple[Dataset, list[str], list[str]]:
        """The dataset, what could not be labelled, and notes on what was read."""
        listing = self.read(labels, split)
        dataset, problems = label_rows(listing.images, listing.classes, labels)
        return dataset, listing.problems + problems, listing.provenance


def load_domain(
    spec: Spec, data_root: DataRoot = None, *, labels: Sequence[str] | None = None, split: str = "train"
) -> Dataset:
    """Load a domain's images, and their classes where it has any.

    Args:
        spec: A folder, an archive, a table of paths, Parquet, a Hub dataset id, `benchmark:domain`, a Dataset or
            DatasetDict, a pandas DataFrame or a torchvision ImageFolder.
        data_root: Where a benchmark's files or a list's images are.
        labels: The classes to number by, matched by name. By default, the domain's own: numbers by value, then
            words in sorted order.
        split: `test` gives DomainNet's test split. Other domains have the same rows in both.

    Returns:
        A `datasets.Dataset` with the column `image` and, where it has classes, `label` (-1 for none).

    Example:
        >>> source = load_domain("photos/")
        >>> target = load_domain("sketches.zip", labels=source.features["label"].names)
    """
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    dataset, problems, _ = locate(spec, data_root).load(None if labels is None else class_names(labels), split)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return dataset


def as_dataset(spec: Spec, labels: Sequence[str] | None = None) -> Dataset:
    """Take a Dataset that is a domain as it is, with all its columns, and load anything else."""
    if isinstance(spec, Dataset) and has_images(spec):
        refuse_transforms(spec)
        if "label" in spec.column_names or not find_heading(spec.column_names, LABEL_HEADINGS):
            return spec
    return load_domain(spec, labels=labels)


def describe_spec(spec: Spec) -> str:
    """A name that is safe to publish: a benchmark spec, a Hub id or a base name, never a local path."""
    if not isinstance(spec, str | os.PathLike):
        return getattr(getattr(spec, "info", None), "dataset_name", None) or "dataset"
    if _is_benchmark(spec):
        with suppress(FairDAError):
            benchmark, domain = parse_benchmark_spec(str(spec))
            return f"{benchmark.name}:{domain}"
    return str(spec) if _hub_match(spec) else PureWindowsPath(_absolute(spec)).name


def locate(spec: Spec, data_root: DataRoot) -> Domain:
    """Tell what kind of domain a spec names, and report a mistyped one, without reading or downloading it."""
    name = describe_spec(spec)
    root = None if data_root is None else _absolute(data_root)
    if root and not root.is_dir():
        raise FairDAError(f"--data_root {root} is not a folder. Pass the folder that holds the unpacked images.")
    if is_domain_object(spec):
        return Domain(name, lambda labels, split: read_object(spec, labels, root))
    if not isinstance(spec, str | os.PathLike) or not str(spec).strip():
        raise FairDAError(
            f"A domain is a path, a Hub id, a benchmark, a Dataset, DataFrame or ImageFolder, not {spec!r:.80}."
        )
    if _is_benchmark(spec):
        benchmark, domain = parse_benchmark_spec(str(spec))
        return Domain(name, BenchmarkDomain(benchmark, domain, root).read, benchmark.has_test_split)

    paths = [_absolute(spec)] + ([root / spec] if root else [])
    for path in paths:
        if reader := _local_reader(path, root):
            return Domain(name, reader, folder=path if path.is_dir() and not _is_saved_dataset(path) else None)
    if meant := next(filter(None, map(_corrected, paths)), None):
        raise FairDAError(f"'{spec}' does not exist. Did you mean {meant}?")
    if (match := _hub_match(spec)) and not paths[-1].parent.is_dir():
        return Domain(name, lambda labels, split: read_dataset(download(match["id"], match["split"]), labels))
    raise FairDAError(
        f"'{spec}' does not exist. Pass a folder, an archive, a list, a Hub dataset as owner/name, "
        "or a benchmark as in office31:amazon."
    )


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _is_benchmark(spec: str | os.PathLike[str]) -> bool:
    return isinstance(spec, str) and bool(_BENCHMARK_SPEC.fullmatch(spec)) and not os.path.exists(spec)


def _hub_match(spec: str | os.PathLike[str]) -> re.Match[str] | None:
    """`owner/name` is a Hub id unless it names a file or starts with a folder that exists here."""
    if not isinstance(spec, str) or spec.lower().endswith(_FILE_SUFFIXES) or os.path.exists(spec.split("/")[0]):
        return None
    return _HUB_SPEC.fullmatch(spec)


def _is_saved_dataset(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or ((path / "state.json").is_file() and any(path.glob("*.arrow")))


def _local_reader(path: Path, root: Path | None) -> Reader | None:
    if archive := next(filter(is_archive, (path, *path.parents)), None):
        return lambda labels, split: read_archives([archive], path, labels)
    if _is_saved_dataset(path):
        return lambda labels, split: read_object(load_from_disk(str(path)), labels, root)
    if path.is_dir():
        return lambda labels, split: read_folder(path, labels)
    if path.is_file() and (is_image_name(path.name) or (may_be_image(path.name) and is_image(str(path)))):
        return lambda labels, split: Listing(from_files([str(path)]), [None])
    if path.is_file() and path.suffix.lower() == ".parquet":
        return lambda labels, split: read_parquet([path], root, labels)
    if path.is_file():
        return lambda labels, split: read_list(read_paths_table(path), root, labels, split)
    return None


def _corrected(path: Path) -> Path | None:
    """The existing path that `path` is one mistyped name away from."""
    with suppress(OSError):
        missing = next((part for part in reversed(path.parents) if not part.exists()), path)
        for near in get_close_matches(missing.name, os.listdir(missing.parent)):
            if (meant := missing.with_name(near) / path.relative_to(missing)).exists():
                return meant
    return None
