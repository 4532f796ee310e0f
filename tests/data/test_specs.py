from pathlib import Path

import datasets
import pytest
from domain_files import PET_ROWS, rows_of, tree

from hf_fairda.data.domains import prepare_domains
from hf_fairda.data.load import describe_spec, load_domain
from hf_fairda.errors import FairDAError


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    tree(tmp_path / "data/photos")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(datasets, "load_dataset", lambda *args, **options: pytest.fail("went to the Hub"))


@pytest.mark.parametrize(("spec", "root"), [("data/photos", None), ("~/data/photos/", None), ("photos", "data")])
def test_relative_paths(spec, root):
    assert rows_of(load_domain(spec, root)) == PET_ROWS


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("data/fotos", "does not exist. Did you mean .*data/photos"),
        ("dta/photos", "does not exist. Did you mean .*data/photos"),
        ("./dta/photos/cat", "Did you mean .*data/photos/cat"),
        ("lists/amazon.txt", "does not exist"),
        (Path("owner/name"), "does not exist"),
        ("mnist", "owner/name"),
        ("office-hom:Art", "Did you mean 'office-home'"),
        ("office31:amazn", "Did you mean 'amazon'"),
        ("domainnet40:quickdraw", "Choose from: clipart, painting, real, sketch"),
        ("office31:", "such as office31:amazon"),
        ("office31:amazon", "https://faculty.cc.gatech.edu/~judy/domainadapt/.*--data_root"),
        ("", "A domain is a path"),
        (["1.jpg"], "A domain is a path"),
    ],
)
def test_a_mistyped_spec_is_reported_before_any_download(spec, message):
    with pytest.raises(FairDAError, match=message):
        prepare_domains("office-home:Art", spec)


def test_a_mistyped_data_root_or_split():
    with pytest.raises(FairDAError, match="--data_root .*dta is not a folder"):
        load_domain("office-home:Art", "dta")
    with pytest.raises(FairDAError, match="Did you mean 'test'"):
        load_domain("data/photos", split="tset")


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("Office_Home:rw", "office-home:Real_World"),
        ("office31:A", "office31:amazon"),
        ("domainnet:skt", "domainnet:sketch"),
        ("office-home-rsut:Cl_RS", "office-home-rsut:Clipart_RS"),
        ("owner/name", "owner/name"),
        ("data/photos", "photos"),
        ("/private/place/photos/", "photos"),
        ("C:\\private\\list.txt", "list.txt"),
        (Path("private/pets.zip"), "pets.zip"),
        (datasets.Dataset.from_dict({"label": [0]}), "dataset"),
    ],
)
def test_a_description_holds_no_local_path(spec, name):
    assert describe_spec(spec) == name
