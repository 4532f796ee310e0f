import datasets
import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from domain_files import PET_ROWS, PETS, classes_of, noise, rows_of, tree, write

from hf_fairda.data.catalogue import BENCHMARKS, parse_benchmark_spec
from hf_fairda.data.domains import prepare_domains
from hf_fairda.data.images import ImageRows
from hf_fairda.data.load import load_domain
from hf_fairda.errors import FairDAError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLASSES = ["cat", "dog", "train"]  # The last is not among DomainNet-40's.
SPLITS = {"train": ["cat/1.jpg", "cat/2.jpg", "dog/3.jpg", "train/4.jpg"], "test": ["cat/5.jpg", "train/6.jpg"]}


def write_list(file, domain, names):
    return write(file, "".join(f"{domain}/{name} {CLASSES.index(name.split('/')[0])}\r\n" for name in names))


def file_names(dataset):
    return "".join(name.removesuffix(".jpg") for name, _ in rows_of(dataset))


@pytest.fixture
def domainnet(tmp_path):
    for domain in ("real", "sketch"):
        for split, names in SPLITS.items():
            tree(tmp_path / "domainnet" / domain, names)
            write_list(tmp_path / "domainnet" / f"{domain}_{split}.txt", domain, names)
    return tmp_path


@pytest.fixture(autouse=True)
def hub_copies(monkeypatch):
    """Stand-ins with the columns of the real copies. Only the sketches and Real World hold images that decode."""

    def copy(domains, names):
        rows = [(domain, name) for name in names for domain in domains]
        images = [noise(name) if domain == domains[-1] else b"broken" for domain, name in rows]
        columns = {
            "image": [{"bytes": image, "path": name} for image, (_, name) in zip(images, rows, strict=True)],
            "domain": [domain for domain, _ in rows],
            "label": [name.split("/")[0] for _, name in rows],
            "image_path": ["/".join(row) for row in rows],
        }
        return Dataset.from_dict(columns).cast_column("image", datasets.Image()).class_encode_column("label")

    def load_dataset(hub_id):
        if hub_id == "flwrlabs/office-home":
            return DatasetDict(train=copy(["Art", "Real World"], PETS).remove_columns("image_path"))
        assert hub_id == "wltjr1007/DomainNet"
        splits = DatasetDict({split: copy(["real", "sketch"], names) for split, names in SPLITS.items()})
        return splits.cast_column("domain", ClassLabel(names=list(BENCHMARKS["domainnet"].domains)))

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)


def test_every_short_name_stands_for_its_domain():
    for name, benchmark in BENCHMARKS.items():
        for domain in benchmark.domains:
            for spelling in (domain, domain.upper(), benchmark.short_names[domain]):
                assert parse_benchmark_spec(f"{name}:{spelling}") == (benchmark, domain)


@pytest.mark.parametrize(
    ("spec", "folder"),
    [
        ("office31:A", "amazon/images"),
        ("office31:webcam", "Office-31/webcam"),
        ("office31:D", "domain_adaptation_images/dslr/images"),
        ("office-home:Rw", "OfficeHomeDataset_10072016/Real World"),
        ("office-home:Real World", "Real_World"),
        ("office-home:Cl", "office-home/Clipart"),
    ],
)
def test_official_layouts(tmp_path, spec, folder):
    tree(tmp_path / folder)
    tree(tmp_path / "domainnet/clipart", ["bee/0.jpg", "bus/0.jpg"])
    assert rows_of(load_domain(spec, tmp_path)) == rows_of(load_domain(spec, tmp_path, split="test")) == PET_ROWS


@pytest.mark.parametrize(
    ("spec", "other"), [("domainnet:sketch", "pacs/sketch"), ("office-home:Cl", "domainnet/clipart")]
)
def test_another_datasets_folder_is_not_mistaken_for_the_domain(tmp_path, spec, other):
    tree(tmp_path / other)
    with pytest.raises(FairDAError, match="are not under .* leave --data_root out"):
        load_domain(spec, tmp_path)


def test_office_home_from_the_hub():
    assert rows_of(load_domain("office-home:Rw")) == PET_ROWS


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize(("benchmark", "train", "test"), [("domainnet", "1234", "56"), ("domainnet40", "123", "5")])
def test_domainnet_splits(domainnet, local, benchmark, train, test):
    root = domainnet if local else None
    assert file_names(load_domain(f"{benchmark}:S", root)) == train
    assert file_names(load_domain(f"{benchmark}:S", root, split="test")) == test


def test_domainnet_is_evaluated_on_its_test_split(domainnet):
    domains = prepare_domains("domainnet40:real", "domainnet40:sketch", data_root=domainnet)
    assert [file_names(rows) for rows in (domains.sources[0], domains.target, domains.evaluation)] == [
        "123",
        "123",
        "5",
    ]
    assert ImageRows(domains.evaluation).paths == [str(domainnet / "domainnet/sketch/cat/5.jpg")]
    assert domains.notes[2] == (
        "Evaluation: Used the list sketch_test.txt, cut to the 40 classes. This is not the published DomainNet-40 list."
    )


@pytest.mark.parametrize("root", [".", "lists"], ids=["local images", "images from the Hub"])
def test_the_published_domainnet40_lists_come_first(domainnet, root):
    write_list(domainnet / "lists/txt/sketch_train_mini.txt", "sketch", ["dog/3.jpg", "cat/2.jpg"])
    with pytest.raises(FairDAError, match="The test list of domainnet40:sketch is missing"):
        load_domain("domainnet40:S", domainnet / root, split="test")
    write_list(domainnet / "lists/txt/sketch_test_mini.txt", "sketch", ["cat/5.jpg"])
    domains = prepare_domains("domainnet40:S", "domainnet40:S", data_root=domainnet / root)
    assert rows_of(domains.sources[0]) == [("3.jpg", "dog"), ("2.jpg", "cat")]
    assert domains.notes[0] == "Source: Used the list sketch_train_mini.txt."


def test_a_list_that_the_hub_copy_cannot_fill_is_an_error(tmp_path):
    write_list(tmp_path / "sketch_train_mini.txt", "sketch", ["cat/1.jpg", "dog/9.jpg"])
    with pytest.raises(FairDAError, match="lacks 1 image .* dog/9.jpg"):
        load_domain("domainnet40:S", tmp_path)


def test_domainnet_without_lists_says_that_it_has_no_test_split(tmp_path):
    tree(tmp_path / "real", SPLITS["train"])
    domains = prepare_domains("domainnet:R", "domainnet:R", data_root=tmp_path)
    assert domains.class_names == CLASSES and "the whole folder as both splits" in domains.notes[2]


@pytest.mark.parametrize(
    ("domain", "file", "folder"),
    [("Cl_RS", "Clipart_OH_RS", "Clipart"), ("Real_World_UT", "Real_World_UT", "Real World")],
)
def test_rs_ut_lists(tmp_path, domain, file, folder):
    tree(tmp_path / "OfficeHomeDataset_10072016" / folder)
    with pytest.raises(FairDAError, match="github.com/virajprabhu/SENTRY"):
        load_domain(f"office-home-rsut:{domain}", tmp_path)
    write_list(tmp_path / f"txt/{file}.txt", folder.replace(" ", "_"), ["dog/3.jpg", "cat/1.jpg"])
    assert classes_of(load_domain(f"office-home-rsut:{domain}", tmp_path)) == ["dog", "cat"]
