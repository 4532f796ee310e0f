"""Input past a stated limit is refused at once."""

import zipfile

import pytest
from domain_files import noise, tree, write

from hf_fairda import FairDAError, load_domain


def test_folders_nested_too_deep(tmp_path):
    write(tmp_path.joinpath(*"a" * 70, "1.jpg"), noise(0))
    with pytest.raises(FairDAError, match="limit of 64"):
        load_domain(tmp_path)


def test_an_archive_nested_too_deep(tmp_path):
    with zipfile.ZipFile(tmp_path / "deep.zip", "w") as archive:
        archive.writestr("a/" * 1000 + "1.jpg", noise(0))
    with pytest.raises(FairDAError, match="limit of 64"):
        load_domain(tmp_path / "deep.zip")


def test_links_that_multiply_the_routes(tmp_path):
    tree(tmp_path / "30")
    for level in range(30):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(tmp_path / str(level + 1))
    with pytest.raises(FairDAError, match="routes"):
        load_domain(tmp_path / "0")
