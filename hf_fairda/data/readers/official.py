"""Read a benchmark's domain from its official layout under `data_root`, or from its Hub copy."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hf_fairda.data.catalogue import BENCHMARKS, LISTS_HOMEPAGE, RS_UT, Benchmark, spellings
from hf_fairda.data.labels import class_key, row_classes
from hf_fairda.data.readers.datasets import download, read_dataset
from hf_fairda.data.readers.folders import read_folder
from hf_fairda.data.readers.list_paths import split_path
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.lists import paths_and_columns, read_list, read_paths_table
from hf_fairda.data.readers.nesting import is_clutter
from hf_fairda.data.storage import read_column, take_rows
from hf_fairda.errors import FairDAError, counted

_SEARCH_DEPTH = 4
_DOMAIN_KEYS = {class_key(domain) for benchmark in BENCHMARKS.values() for domain in benchmark.domains}
_BENCHMARK_FOLDERS = sorted({name for known in BENCHMARKS.values() for name in known.folder_names}, key=len)


class BenchmarkDomain:
    """Creating one finds its local files, or says what is missing. Nothing is read or downloaded until `read`."""

    def __init__(self, benchmark: Benchmark, domain: str, data_root: Path | None) -> None:
        self._benchmark, self._domain = benchmark, domain
        nearby = list(_nearby(data_root)) if data_root else []
        self._lists = self._find_lists({class_key(path.name): path for path in reversed(nearby)})
        self._folder = self._find_folder(data_root, nearby) if data_root else None

        image_paths_on_hub = benchmark.hub_id and benchmark.classes and self._lists
        if self._folder is None and not (image_paths_on_hub or (benchmark.hub_id and data_root is None)):
            missing = f"are not under {data_root}" if data_root else "have no Hub copy"
            hub = " Or leave --data_root out to use the Hub copy." if benchmark.hub_id else ""
            raise FairDAError(
                f"The images of {benchmark.name}:{domain} {missing}. Download them from {benchmark.homepage}, "
                f"unpack them and pass that folder as --data_root.{hub}"
            )
        if benchmark is RS_UT and not self._lists:
            raise FairDAError(
                f"The list {domain}.txt is not under {data_root}. Copy it from the data folder of {LISTS_HOMEPAGE}."
            )

    def read(self, labels: Sequence[str] | None, split: str) -> Listing:
        benchmark = self._benchmark
        split = split if benchmark.has_test_split else "train"
        file = self._lists.get(split)
        if self._lists and file is None:
            beside = next(iter(self._lists.values()))
            raise FairDAError(f"The {split} list of {benchmark.name}:{self._domain} is missing. Put it by {beside}.")

        if self._folder is None:
            listing = self._read_hub_copy(split, file)
        else:
            listing = (
                read_list(read_paths_table(file), self._folder, labels) if file else read_folder(self._folder, None)
            )
        if benchmark.classes:
            wanted = set(benchmark.classes)
            listing = _only(listing, [name is not None and class_key(name) in wanted for name in listing.classes])
        if file or benchmark.has_test_split:
            listing.provenance.append(self._provenance(split, file))
        return listing

    def _provenance(self, split: str, file: Path | None) -> str:
        if file:
            used = f"the list {file.name}"
        elif self._folder:
            used = "the whole folder as both splits, since no list was found"
        else:
            used = f"the Hub copy's {split} split"
        if self._benchmark.classes and not (file and file.stem.lower().endswith("mini")):
            return f"Used {used}, cut to the 40 classes. This is not the published DomainNet-40 list."
        return f"Used {used}."

    def _read_hub_copy(self, split: str, file: Path | None) -> Listing:
        dataset = download(str(self._benchmark.hub_id), split)
        domains = row_classes(dataset, "domain")
        ours = {name for name in set(domains) if name and class_key(name) == class_key(self._domain)}
        dataset = take_rows(dataset, [row for row, name in enumerate(domains) if name in ours])
        if file:
            rows = {_tail(path): row for row, path in enumerate(read_column(dataset, "image_path").to_pylist())}
            wanted = [_tail(path) for path in paths_and_columns(read_paths_table(file))[0]]
            if missing := [path for path in wanted if path not in rows]:
                raise FairDAError(
                    f"The Hub copy's {split} split lacks {counted(len(missing), 'image')} of {file}, "
                    f"such as {missing[0]}. Unpack the images from {self._benchmark.homepage} under --data_root."
                )
            dataset = take_rows(dataset, [rows[path] for path in wanted])
        return read_dataset(dataset, None)

    def _find_lists(self, by_key: dict[str, Path]) -> dict[str, Path]:
        """The lists by split. DomainNet-40's own come before the full ones."""
        if self._benchmark is RS_UT:
            choices = [{"train": name} for name in spellings(RS_UT, self._domain)]
        elif self._benchmark.has_test_split:
            endings = ("_mini", "") if self._benchmark.classes else ("",)
            choices = [{split: f"{self._domain}_{split}{end}" for split in ("train", "test")} for end in endings]
        else:
            return {}
        for names in choices:
            keys = {split: class_key(f"{name}.txt") for split, name in names.items()}
            if found := {split: by_key[key] for split, key in keys.items() if key in by_key}:
                return found
        return {}

    def _find_folder(self, data_root: Path, nearby: Sequence[Path]) -> Path | None:
        """Several benchmarks have a `clipart` or a `sketch`, so a nested folder must lie in this one's."""
        key = class_key(self._domain.rpartition("_")[0] if self._benchmark is RS_UT else self._domain)
        matches = [path for path in (*nearby, data_root) if class_key(path.name) == key and path.is_dir()]
        names = self._benchmark.folder_names
        ours = [path for path in matches if _owner(path.relative_to(data_root.parent).parts) in names]
        direct = [path for path in matches if data_root in (path, path.parent)]
        return next(iter(ours + direct), None)


def _nearby(root: Path) -> Iterator[Path]:
    """Lists and folders below `root`, nearest first, without entering a domain's images."""
    level = [root]
    for _ in range(_SEARCH_DEPTH):
        folders = []
        for parent in level:
            with suppress(OSError):
                for entry in sorted(os.scandir(parent), key=lambda entry: entry.name):
                    if not is_clutter(entry.name) and (entry.is_dir() or entry.name.lower().endswith(".txt")):
                        yield Path(entry.path)
                        if entry.is_dir() and class_key(entry.name) not in _DOMAIN_KEYS:
                            folders.append(Path(entry.path))
        level = folders


def _owner(parts: Sequence[str]) -> str | None:
    """The benchmark folder name that the innermost such folder starts with."""
    keys = map(class_key, reversed(parts))
    return next((name for key in keys for name in reversed(_BENCHMARK_FOLDERS) if key.startswith(name)), None)


def _only(listing: Listing, keep: Sequence[bool]) -> Listing:
    rows = [row for row, kept in enumerate(keep) if kept]
    return Listing(take_rows(listing.images, rows), [listing.classes[row] for row in rows], listing.problems)


def _tail(path: str) -> str:
    folder, name = split_path(path)
    return "/".join((*folder[-1:], name))
