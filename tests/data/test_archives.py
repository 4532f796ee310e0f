import io
import os
import pickle
import shutil
import tarfile
import zipfile

import pytest
from domain_files import PET_CLASSES, PET_ROWS, PETS, digests, noise, rows_of, tree, write

from hf_fairda.data.domains import drop_unreadable
from hf_fairda.data.images import ImageRows
from hf_fairda.data.load import load_domain
from hf_fairda.data.readers import archives
from hf_fairda.errors import FairDAError


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name, content in members.items():
                zipped.writestr(name, content)
    else:
        with tarfile.open(path, "w:gz") as tar:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                if isinstance(content, str):
                    member.type, member.linkname = tarfile.SYMTYPE, content
                    tar.addfile(member)
                else:
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    return path


@pytest.fixture(params=["pets.zip", "pets.tar.gz"])
def archive(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_equals_its_folder(tmp_path, format):
    folder = tree(tmp_path / "all" / "pets")
    tree(tmp_path / "all", ["__MACOSX/pets/cat/._1.jpg"])
    write(folder / "README.txt", "text")
    archive = shutil.make_archive(tmp_path / "packed", format, tmp_path / "all")
    dataset, expected = load_domain(archive), load_domain(folder)
    assert dataset.features == expected.features and rows_of(dataset) == PET_ROWS
    assert digests(dataset) == digests(expected)
    assert ImageRows(dataset).paths == [f"{archive}/pets/{name}" for name in PETS]
    assert dataset[0]["image"].size == (8, 8)


def test_a_folder_inside_an_archive_is_a_domain(archive):
    pack(archive, {f"{split}/{name}": noise(name) for split in ("train", "test") for name in reversed(PETS)})
    with pytest.raises(FairDAError, match=f"such as {archive}/train"):
        load_domain(archive)
    assert rows_of(load_domain(f"{archive}/train")) == PET_ROWS
    with pytest.raises(FairDAError, match="holds no images"):
        load_domain(f"{archive}/tra")


def test_windows_separators_and_non_latin_names(archive):
    pack(archive, {"кошка\\1.JPG": noise(1), "猫\\2.jpg": noise(2)})
    assert rows_of(load_domain(archive)) == [("1.JPG", "кошка"), ("2.jpg", "猫")]


def test_pickling_does_not_copy_the_images(archive):
    pack(archive, {name: noise(name, side=400) for name in PETS})
    rows = ImageRows(load_domain(archive, labels=PET_CLASSES))
    assert len(pickled := pickle.dumps(rows)) < len(rows.read(0)) / 5
    assert pickle.loads(pickled).read(3) == noise(PETS[3], side=400)


def test_a_changed_archive_is_read_again(tmp_path):
    archive = tmp_path / "one.zip"
    for content in (b"first", b"other"):
        os.utime(pack(archive, {"1.jpg": content}), (0, 0))
        assert ImageRows(load_domain(archive)).read(0) == content


def test_a_damaged_cached_copy_is_rebuilt(archive):
    pack(archive, {"1.jpg": noise(1)})
    [cached] = load_domain(archive).cache_files[:1]
    with open(cached["filename"], "r+b") as file:
        file.seek(file.read().index(noise(1)) + 100)
        file.write(b"damage")
    assert ImageRows(load_domain(archive)).read(0) == noise(1)


def test_a_member_that_points_outside_is_refused(archive):
    pack(archive, {"cat/1.jpg": noise(1), "../outside.jpg": noise(2)})
    with pytest.raises(FairDAError, match="outside.jpg' points outside"):
        load_domain(archive)
    assert os.listdir(archive.parent) == [archive.name]


def test_links_are_followed_only_inside_a_tar(tmp_path):
    outside = write(tmp_path / "outside.jpg", noise(0))
    archive = pack(tmp_path / "links.tgz", {"1.jpg": "2.jpg", "2.jpg": noise(2), "3.jpg": str(outside)})
    readable, unreadable = drop_unreadable(load_domain(archive))
    assert ImageRows(readable).read(0) == noise(2) and unreadable == [f"{archive}/3.jpg"]


@pytest.mark.parametrize(
    ("limit", "value", "members", "reason"),
    [
        ("MAX_FILE_BYTES", 1000, {"1.jpg": bytes(1001)}, "'1.jpg' is over the limit"),
        ("MAX_FILE_BYTES", 1000, {"zeros.bin": bytes(500_000)}, "unpacks to over"),
        ("MAX_UNPACKED_BYTES", 1000, {"1.jpg": bytes(600), "2.jpg": bytes(600)}, "unpacks to over"),
        ("MAX_MEMBERS", 1, {"1.jpg": b"", "2.jpg": b""}, "over 1 members"),
    ],
)
def test_size_limits(archive, monkeypatch, limit, value, members, reason):
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(FairDAError, match=reason):
        load_domain(pack(archive, members))


def test_a_truncated_archive_says_so(archive):
    content = pack(archive, {name: noise(name, side=64) for name in PETS}).read_bytes()
    with pytest.raises(FairDAError, match="is damaged"):
        load_domain(write(archive, content[: len(content) // 2]))


def test_an_archive_without_images_says_so(archive):
    with pytest.raises(FairDAError, match="holds no images"):
        load_domain(pack(archive, {"notes.txt": b"text"}))
