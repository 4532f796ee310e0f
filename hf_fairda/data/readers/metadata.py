"""A tree of images, on disk or in an archive, whose classes a table inside it may give in place of its folders."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from datasets import Dataset

from hf_fairda.data.readers.columns import IMAGE_HEADINGS, LABEL_HEADINGS, Columns, find_heading
from hf_fairda.data.readers.list_paths import split_path
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.lists import list_rows, paths_and_columns, read_paths_table
from hf_fairda.data.readers.nesting import Folder, is_split, list_by_folder, refuse_groups
from hf_fairda.data.readers.path_matching import match_paths
from hf_fairda.data.readers.table import Table
from hf_fairda.errors import counted, listed

#: Of a Hugging Face imagefolder, and of Roboflow's export.
TABLE_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")
#: A WebDataset keeps each image's class in a file of the same name with one of these endings.
SIDECARS = (".cls", ".json")
Place = tuple[Folder, str]


def list_tree(
    images: Dataset, places: Sequence[Place], notes: Mapping[Place, bytes], root: str, labels: Sequence[str] | None
) -> Listing:
    """`places` are the images' folders below `root` and their names, and `notes` the tables and sidecars there."""
    paths = ["/".join((*folder, name)) for folder, name in places]
    # A shard's name is no folder, or shards without labels would be taken for classes.
    folders = [tuple(part for part in folder if not part.endswith(".tar")) for folder, _ in places]
    tables = {
        folder: table
        for (folder, name), content in notes.items()
        if name.lower() in TABLE_NAMES
        and find_heading((table := read_paths_table(Path(root, *folder, name), content)).header, IMAGE_HEADINGS)
    }
    if labels is None and len(splits := [folder for folder in tables if folder and is_split(folder[-1])]) > 1:
        refuse_groups(root, splits[0][:-1], [folder[-1] for folder in splits])
    if not (described := _joined(tables) or _sidecars(paths, notes, root)):
        return list_by_folder(images, folders, root, labels)
    written, columns = described
    found = match_paths(written, paths, longest_only=False)
    image_of = {row: paths[image] for image, rows in enumerate(found) for row in rows}
    listing = list_rows(images, [image_of.get(row, path) for row, path in enumerate(written)], columns, labels)
    has_classes = any(listing.classes) or find_heading(list(columns.cells), LABEL_HEADINGS)
    if not has_classes and (labels is not None or not any(map(columns.could_hold_classes, columns.cells))):
        return list_by_folder(images, folders, root, labels)  # It holds captions or the like.
    listing.classes = [next(filter(None, (listing.classes[row] for row in rows)), None) for rows in found]
    used = listed(sorted({table.file.name for table in tables.values()})) or "the files beside the images"
    listing.provenance.append(f"Took the classes from {used}.")
    if strays := [path for row, path in enumerate(written) if row not in image_of]:
        listing.problems.append(f"Left out {counted(len(strays), 'row')} without an image, such as {strays[0]}.")
    return listing


def _joined(tables: Mapping[Folder, Table]) -> tuple[list[str], Columns] | None:
    parts = {folder: paths_and_columns(table) for folder, table in tables.items() if table.rows}
    written = ["/".join((*folder, path)) for folder, (paths, _) in parts.items() for path in paths]
    rows = [(columns, row) for paths, columns in parts.values() for row in range(len(paths))]
    headings = dict.fromkeys(name for _, columns in parts.values() for name in columns.cells)
    cells = {name: [own.cells[name][row] if name in own.cells else "" for own, row in rows] for name in headings}
    folders = [split_path(path)[0] for path in written]
    return (written, Columns(cells, folders, lambda at: rows[at][0].place(rows[at][1]))) if written else None


def _sidecars(paths: Sequence[str], notes: Mapping[Place, bytes], root: str) -> tuple[list[str], Columns] | None:
    beside = {"/".join((*folder, name)): content for (folder, name), content in notes.items()}
    records = []
    for path in paths if beside else ():
        stem, record = path.rpartition(".")[0], dict[str, object]()
        with suppress(KeyError, ValueError, TypeError, RecursionError):
            record |= json.loads(beside[f"{stem}.json"])
        if (label := beside.get(f"{stem}.cls")) is not None:
            record["label"] = label.decode(errors="replace")
        records += [{"path": path} | record | {"path": path}] if record else []
    return _joined({(): Table.of_records(Path(root), records)})


def passed_over(names: Counter[str]) -> list[str]:
    """From the count of other files by their ending."""
    kinds = [ending or "no extension" for ending, _ in names.most_common()]
    return [f"Left out {counted(names.total(), 'file')} of other kinds than images ({listed(kinds)})."] * bool(names)


def ending(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
