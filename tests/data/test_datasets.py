import shutil

import datasets
import pytest
from datasets import ClassLabel, Dataset, DatasetDict
from domain_files import PET_CLASSES, PET_ROWS, PETS, classes_of, noise, rows_of, tree

from hf_fairda.data.images import ImageRows
from hf_fairda.data.load import load_domain
from hf_fairda.errors import FairDAError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAMES = ["cat", "cat", "dog", "owl"]


def pets(image="image", **columns):
    cells = [{"bytes": noise(name), "path": name} for name in PETS]
    return Dataset.from_dict({image: cells, **columns}).cast_column(image, datasets.Image(decode=False))


@pytest.mark.parametrize(
    "dataset",
    [
        pets(label=NAMES),
        pets("img", category=NAMES, id=range(4), caption=list("wxyz")),
        pets("photo", species=NAMES, domain=["zoo"] * 4),
        pets(label=[5, 5, 0, 1], label_name=NAMES),
        pets(kind=[2, 2, 0, 1], weight=[1.5] * 4).cast_column("kind", ClassLabel(names=["dog", "owl", "cat", "bee"])),
        pets(label=NAMES).select([3, 2, 1, 0]).flatten_indices().select([3, 2, 1, 0]).with_format("numpy"),
        DatasetDict(test=pets(), train=pets(label=NAMES)),
    ],
)
def test_any_layout_of_columns_gives_the_same_domain(dataset):
    domain = load_domain(dataset)
    assert domain.features == {"image": datasets.Image(), "label": ClassLabel(names=PET_CLASSES)}
    assert rows_of(domain) == PET_ROWS and domain[3]["image"].size == (8, 8)
    assert rows_of(load_domain(domain, labels=PET_CLASSES[::-1])) == PET_ROWS


def test_paths_as_strings(tmp_path):
    dataset = Dataset.from_dict({"file": [str(tree(tmp_path) / name) for name in PETS], "label": NAMES})
    assert rows_of(load_domain(dataset)) == PET_ROWS


def test_a_dataset_saved_to_disk(tmp_path):
    pets(label=NAMES).save_to_disk(tmp_path)
    assert rows_of(load_domain(tmp_path)) == PET_ROWS


def test_paths_that_point_into_a_zip(tmp_path):
    archive = shutil.make_archive(tmp_path / "pets", "zip", tree(tmp_path / "pets"))
    dataset = Dataset.from_dict({"image": [f"zip://{PETS[0]}::{archive}"]}).cast_column("image", datasets.Image())
    assert ImageRows(load_domain(dataset)).read(0) == (tmp_path / "pets" / PETS[0]).read_bytes()


def test_minus_one_is_unlabelled():
    assert classes_of(load_domain(pets(label=[7, -1, 3, None]))) == ["7", None, "3", None]
    hidden = pets(label=[-1] * 4).cast_column("label", ClassLabel(names=PET_CLASSES))
    assert load_domain(hidden, labels=PET_CLASSES).column_names == ["image"]


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Dataset.from_dict({"text": ["a"]}), "which column holds the images"),
        (pets(labels=[[0, 1]] * 4), "several values a row"),
        (pets().select([]), "no rows"),
        (DatasetDict(a=pets(), b=pets()), "several splits"),
    ],
)
def test_an_unusable_dataset_names_the_cause(dataset, message):
    with pytest.raises(FairDAError, match=message):
        load_domain(dataset)
