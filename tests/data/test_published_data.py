"""Real images and published lists. Empty files stand in for the images of Office-Home and DomainNet."""

import shutil
from collections import Counter

import pytest
from domain_files import classes_of, write

from hf_fairda.data.catalogue import DOMAINNET40_CLASSES
from hf_fairda.data.domains import prepare_domains
from hf_fairda.data.images import ImageRows
from hf_fairda.data.imbalance import make_imbalanced
from hf_fairda.data.load import load_domain


def stand_in_for(root, lists):
    for file in lists:
        shutil.copy(file, root)
        for line in file.read_text().splitlines():
            write(root / line.rsplit(" ", 1)[0].replace("Real_World", "Real World"), b"")
    return root


def classes_and_folders_agree(dataset):
    return classes_of(dataset) == [path.split("/")[-2] for path in ImageRows(dataset).paths]


@pytest.fixture(scope="module")
def office_home(real_data, tmp_path_factory):
    return stand_in_for(tmp_path_factory.mktemp("home"), real_data.glob("lists/office-home*/*.txt"))


def test_office31(real_data):
    domains = prepare_domains("office31:A", "office31:W", data_root=real_data)
    assert (len(domains.sources[0]), len(domains.evaluation), len(domains.class_names)) == (2817, 795, 31)
    assert not domains.unreadable and not domains.notes


@pytest.mark.parametrize("domain", ["amazon", "dslr", "webcam"])
def test_office31_lists_from_another_machine(real_data, domain):
    listed = load_domain(real_data / f"lists/office31/{domain}_list.txt", real_data / "office31")
    folder = load_domain(real_data / "office31" / domain)
    assert sorted(ImageRows(listed).paths) == sorted(ImageRows(folder).paths)
    assert listed.features == folder.features and classes_and_folders_agree(listed)


@pytest.mark.parametrize(
    ("domain", "ratio", "size"),
    [("Ar", 0.05, 1937), ("Cl", 0.05, 2060), ("Pr", 0.05, 2060), ("Cl", 0.02, 1641), ("Pr", 0.02, 1641)],
)
def test_the_protocol_gives_the_published_class_sizes(real_data, office_home, domain, ratio, size):
    ours = make_imbalanced(load_domain(f"office-home:{domain}", office_home), ratio)
    published = load_domain(real_data / f"lists/office-home-long-tail/{domain}_{ratio}", office_home)
    assert len(ours) == size and classes_and_folders_agree(published)
    assert sorted(Counter(classes_of(ours)).values()) == sorted(Counter(classes_of(published)).values())


@pytest.mark.parametrize(("domain", "size"), [("Clipart_RS", 1017), ("Pr_UT", 1985), ("Rw_RS", 1253)])
def test_rs_ut_and_the_full_lists_agree_by_name(office_home, domain, size):
    full = load_domain(office_home / "Real_World.txt")
    subset = load_domain(f"office-home-rsut:{domain}", office_home, labels=full.features["label"].names)
    assert len(subset) == size and classes_and_folders_agree(full) and classes_and_folders_agree(subset)


def test_domainnet40(real_data, tmp_path):
    stand_in_for(tmp_path, real_data.glob("lists/domainnet40/clipart*"))
    for split, size in {"train": 3707, "test": 1616}.items():
        dataset = load_domain("domainnet40:C", tmp_path, split=split)
        assert len(dataset) == size and classes_and_folders_agree(dataset)
        assert dataset.features["label"].names == sorted(DOMAINNET40_CLASSES)
