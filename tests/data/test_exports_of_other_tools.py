"""A domain gives the same images and classes, whichever tool wrote it."""

import csv
import io
import json
import shutil
import tarfile
import zipfile
from collections import Counter
from urllib.parse import quote

import datasets
import numpy as np
import pandas as pd
import pytest
from domain_files import classes_of, encoded, noise, write
from PIL import Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from hf_fairda import FairDAError, load_domain
from hf_fairda.data.domains import prepare_domains
from hf_fairda.data.images import ImageRows
from hf_fairda.data.stream import Stream

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAMES = ["vélo", "tasse à café", "A", "A-", "A+", "label", "camera", "7", "12", "Größe", "desk_lamp"]


def rows_for(seed):
    """(file name, class, content)"""
    rng = np.random.default_rng(seed)
    names = [str(name) for name in rng.permutation(NAMES)[: rng.integers(3, 7)]]
    classes = [*names, *names, *map(str, rng.choice(names, rng.integers(10)))]
    return [(f"{row:03}.jpg", name, noise((seed, row))) for row, name in enumerate(classes)]


def files(root, rows, place="{file}"):
    for row, (file, name, content) in enumerate(rows):
        write(root / place.format(file=file, name=name, stem=file[:-4], half=row % 2), content)
    return root


def table(path, header, rows, encoding="utf-8", delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([header, *rows])
    return write(path, text.getvalue().encode(encoding))


def imagefolder(suffix):
    def written(root, rows):
        frame = pd.DataFrame([(f"batch{at % 2}/{row[0]}", row[1]) for at, row in enumerate(rows)][::-1])
        frame.columns, path = ["file_name", "label"], files(root, rows, "batch{half}/{file}") / f"metadata.{suffix}"
        writers = {"csv": frame.to_csv, "parquet": frame.to_parquet}
        writers.get(suffix, lambda path: frame.to_json(path, orient="records", lines=True))(path)
        return root

    return written


def zipped(writer):
    return lambda root, rows: shutil.make_archive(root / "all", "zip", writer(root / "inside", rows))


def dataset(rows):
    cells = {"image": [{"bytes": row[2], "path": None} for row in rows], "label": [row[1] for row in rows]}
    return datasets.Dataset.from_dict(cells).cast_column("image", datasets.Image()).class_encode_column("label")


def parquet_shards(root, rows):
    (root / "data").mkdir()
    for name, part in {"train-0": rows[:3], "train-1": rows[3:], "test-0": rows[:2]}.items():
        pd.DataFrame([(row[2], row[1]) for row in part], columns=["jpg", "label"]).to_parquet(
            root / f"data/{name}.parquet"
        )
    return root


def webdataset(ending):
    def written(root, rows):
        for shard in (0, 1):
            with tarfile.open(root / f"shard-{shard}.tar", "w") as tar:
                for file, name, content in rows[shard::2]:
                    label = name if ending == "cls" else json.dumps({"label": name, "width": 8})
                    for member, data in ((file, content), (file.replace("jpg", ending), label.encode())):
                        (info := tarfile.TarInfo(member)).size = len(data)
                        tar.addfile(info, io.BytesIO(data))
        return root

    return written


def one_hot(root, rows):
    names = sorted({row[1] for row in rows})
    marks = [[file, *(f" {int(name == other)}" for other in names), 0] for file, name, _ in rows]
    return table(files(root, rows) / "_classes.csv", ["filename", *names, "Unlabeled"], marks)


def label_studio(address):
    header = ["annotation_id", "annotator", "choice", "created_at", "id", "image", "lead_time"]

    def written(root, rows):
        tasks = [[at, 1, row[1], "2024-05-01", at, address(row[0]), at / 3] for at, row in enumerate(rows)]
        return table(files(root, rows, "images/my {file}") / "export.csv", header, tasks)

    return written


def windows_zip(encoding):
    class Member(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), 0  # Without the flag for UTF-8.

    def written(root, rows):
        with zipfile.ZipFile(root / "photos.zip", "w") as archive:
            for file, name, content in rows:
                archive.writestr(Member(f"{name}/{file}"), content)
        return root / "photos.zip"

    return written


def frame(root, rows):
    return pd.DataFrame([(files(root, rows) / row[0], row[1]) for row in rows], columns=["filepath", "class"])


WRITERS = {
    "class folders": lambda root, rows: files(root, rows, "{name}/{file}"),
    "no extensions": lambda root, rows: files(root, rows, "{name}/{stem}"),
    "no extensions, zipped": zipped(lambda root, rows: files(root, rows, "{name}/{stem}")),
    "queries": lambda root, rows: files(root, rows, "{name}/{file}?w=640"),
    "queries without extensions": lambda root, rows: files(root, rows, "{name}/photo-{stem}?ixlib=rb-4.0.3&fm=jpg"),
    **{f"imagefolder, {suffix}": imagefolder(suffix) for suffix in ("csv", "jsonl", "parquet")},
    "imagefolder, zipped": zipped(imagefolder("csv")),
    "a metadata file itself": lambda root, rows: imagefolder("jsonl")(root, rows) / "metadata.jsonl",
    "parquet of paths": lambda root, rows: imagefolder("parquet")(root, rows) / "metadata.parquet",
    "parquet": lambda root, rows: dataset(rows).to_parquet(root / "a[1].parquet") and root / "a[1].parquet",
    "parquet shards": parquet_shards,
    "webdataset": webdataset("cls"),
    "webdataset with json": webdataset("json"),
    "kaggle": lambda root, rows: table(
        files(root, rows, "train_images/{file}") / "train.csv", ["id", "label"], [(r[0][:-4], r[1]) for r in rows]
    ),
    "kaggle through excel": lambda root, rows: table(
        files(root, rows, "train/{file}") / "labels.csv", ["id", "breed"], [(int(r[0][:-4]), r[1]) for r in rows]
    ),
    "one-hot": one_hot,
    "roboflow's folder": lambda root, rows: one_hot(root, rows).parent,
    "label studio, uploaded": label_studio(lambda file: f"/data/upload/3/0a1b2c3d-my {file}"),
    "label studio, local": label_studio(lambda file: f"/data/local-files/?d={quote(f'images/my {file}')}"),
    "excel": lambda root, rows: table(
        files(root, rows) / "t.csv", ["path", "label"], [row[:2] for row in rows], "cp1252", ";"
    ),
    "windows' own zip": windows_zip("cp850"),
    "a windows program's zip": windows_zip("cp1252"),
    "dataframe": frame,
    "dataframe by its index": lambda root, rows: frame(root, rows).set_index("filepath"),
    "dataframe of bytes": lambda _, rows: pd.DataFrame([row[:0:-1] for row in rows], columns=["image", "label"]),
    "ImageFolder": lambda root, rows: ImageFolder(files(root, rows, "{name}/{file}")),
    "its Subset": lambda root, rows: Subset(ImageFolder(files(root, rows, "{name}/{file}")), range(len(rows))[::-1]),
    "DatasetDict": lambda _, rows: datasets.DatasetDict(train=dataset(rows), test=dataset(rows[:2])),
}


def content_of(domain):
    images = ImageRows(domain)
    return Counter(zip(map(images.read, range(len(images))), classes_of(domain), strict=True))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", WRITERS)
def test_a_domain_reads_back(tmp_path, kind, seed):
    rows = rows_for(seed)
    spec, expected = WRITERS[kind](tmp_path, rows), Counter((content, name) for _, name, content in rows)
    domain, present = load_domain(spec), {row[1] for row in rows}
    names = [name for name in ("7", "12") if name in present] + sorted(present - {"7", "12"})
    assert content_of(domain) == expected and domain.features["label"].names == names
    assert content_of(load_domain(spec, labels=names[::-1])) == expected
    assert Counter(names[label] for _, ids in Stream(spec, None, names) for label in ids) == Counter(r[1] for r in rows)


@pytest.mark.parametrize("kind", ["dataframe", "ImageFolder", "DatasetDict", "webdataset"])
def test_a_run_takes_it_and_says_what_it_read(adapt_tiny, tmp_path, kind, capsys):
    rows = [(f"{row}.jpg", name, noise(row)) for row, name in enumerate(["10", "2", "2", "10", "2"])]
    spec = WRITERS[kind](tmp_path, rows)
    run = adapt_tiny(spec, spec)
    assert "with their source images: 2 (3), 10 (2)" in capsys.readouterr().err
    assert run.model.labels == ["2", "10"] and len(run.predict(spec)) == 5


def test_an_iphones_photo_is_upright(tmp_path):
    picture, exif = Image.linear_gradient("L").resize((64, 32)).convert("RGB"), Image.Exif()
    exif[0x0112] = 6
    write(tmp_path / "IMG_1.HEIC", encoded(picture, "HEIF", exif=exif.tobytes()))
    seen = np.asarray(ImageRows(load_domain(tmp_path)).open(0), float)
    assert np.abs(seen - np.asarray(picture.rotate(-90, expand=True))).mean() < 4


@pytest.mark.parametrize("pack", [lambda writer: writer, zipped])
def test_files_that_are_no_images_are_counted(tmp_path, pack):
    def with_others(root, rows):
        for name in ("scan/1.dcm", "scan/2.dcm", "LICENSE"):
            write(root / name, "text")
        return files(root, rows, "{name}/{file}")

    spec = pack(with_others)(tmp_path, rows_for(0))
    assert (
        "Source: Left out 3 files of other kinds than images (.dcm, no extension)." in prepare_domains(spec, spec).notes
    )


def test_metadata_says_which_images_and_rows_it_could_not_pair(tmp_path):
    rows = rows_for(0)
    table(files(tmp_path, rows[1:]) / "metadata.csv", ["file_name", "label"], [row[:2] for row in rows[:-1]])
    notes = " ".join(prepare_domains(tmp_path, tmp_path).notes)
    assert "1 row without an image, such as 000.jpg" in notes and "Left out 1 image without a class" in notes


def test_captions_leave_the_classes_to_the_folders_and_an_unnamed_column_does_not(tmp_path):
    rows, root = rows_for(1), tmp_path
    paths = [f"{name}/{file}" for file, name, _ in rows]
    files(root, rows, "{name}/{file}")
    table(root / "metadata.csv", ["file_name", "text"], [(path, f"photo {at}") for at, path in enumerate(paths)])
    assert content_of(load_domain(root)) == Counter((content, name) for _, name, content in rows)
    table(root / "metadata.csv", ["file_name", "ripe"], [(path, "yn"[at % 2]) for at, path in enumerate(paths)])
    with pytest.raises(FairDAError, match=r"which column holds the classes \(ripe\)"):
        prepare_domains(root, root)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.xlsx", b"PK\x03\x04", "workbook"),
        ("photos.rar", b"Rar!\x1a", "Unpack it"),
        ("data.parquet", b"PAR1 cut short", "as Parquet"),
        ("coco.json", '{\n"images": []\n}', "one flat record"),
    ],
)
def test_a_refusal_names_the_real_cause(tmp_path, name, content, message):
    with pytest.raises(FairDAError, match=message):
        load_domain(write(tmp_path / name, content))
