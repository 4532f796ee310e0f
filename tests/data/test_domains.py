import os

import numpy as np
import pytest
from domain_files import PET_CLASSES, PET_ROWS, PETS, noise, rows_of, tree, write

from hf_fairda.data import readability
from hf_fairda.data.domains import drop_unreadable, prepare_domains
from hf_fairda.data.images import ImageRows
from hf_fairda.data.labels import label_ids
from hf_fairda.data.load import load_domain
from hf_fairda.errors import FairDAError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def source(tmp_path):
    return tree(tmp_path / "source")


@pytest.fixture
def target(tmp_path):
    return tree(tmp_path / "target")


@pytest.fixture
def decodes(tmp_path, monkeypatch):
    """The contents that the readability check decodes, starting from an empty cache."""
    monkeypatch.setenv("FAIRDA_CACHE", str(tmp_path / "cache"))
    seen, inspect = [], readability.inspect
    monkeypatch.setattr(readability, "inspect", lambda content: seen.append(content) or inspect(content))
    return seen


def with_counts(root, **counts):
    return tree(root, [f"{name}/{i}.jpg" for name, count in counts.items() for i in range(count)])


def test_clean_domains(source, target):
    domains = prepare_domains(source, target)
    assert rows_of(domains.sources[0]) == rows_of(domains.evaluation) == PET_ROWS
    assert domains.target.column_names == ["image", readability.FINDINGS] and domains.class_names == PET_CLASSES
    assert ImageRows(domains.target).paths == [str(target / name) for name in PETS]
    assert (domains.unreadable, domains.duplicates, domains.notes) == ({}, [], [])


def test_separate_evaluation_data_and_an_unlabelled_target(source, target, tmp_path):
    flat = tree(tmp_path / "flat", ["1.jpg"])
    assert prepare_domains(source, flat).evaluation.column_names == ["image", readability.FINDINGS]
    domains = prepare_domains(source, flat, target)
    assert len(domains.target) == 1 and rows_of(domains.evaluation) == PET_ROWS


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"])
def test_truncated_files_are_removed_named_and_counted(source, target, format):
    content = noise(0, side=64, format=format)
    broken = [write(root / "cat/0.jpg", content[: len(content) * 9 // 10]) for root in (source, target)]
    (target / "dog/gone.jpg").symlink_to(target / "nowhere")
    domains = prepare_domains(source, target)
    in_target = [str(broken[1]), str(target / "dog/gone.jpg")]
    assert domains.unreadable == {"source": [str(broken[0])], "target": in_target, "evaluation": in_target}
    assert rows_of(domains.sources[0]) == rows_of(domains.evaluation) == PET_ROWS and len(domains.target) == 4
    assert "Target: Left out 2 images of 6 that could not be read." in domains.notes
    assert not any(str(source.parent) in note for note in domains.notes)


def test_a_class_with_no_readable_image_is_not_a_class(source, target):
    write(source / "dog/3.jpg", b"")
    domains = prepare_domains(source, target)
    assert domains.class_names == ["cat", "owl"] and label_ids(domains.sources[0]).tolist() == [0, 0, 1]
    assert label_ids(domains.evaluation).tolist() == [0, 0, -1, 1] and len(domains.target) == 4
    assert "Source: Left out the classes with no readable image: dog." in domains.notes


def test_unknown_absent_and_missing_classes_are_noted(source, tmp_path):
    tree(source, ["loose.jpg"])
    domains = prepare_domains(source, with_counts(tmp_path / "other", cat=1, dog=1, fox=2))
    assert rows_of(domains.sources[0]) == PET_ROWS and len(domains.target) == 4
    assert domains.notes == [
        "Source: Left out 1 image without a class.",
        "Target: Classes that the source lacks are not scored: fox (2 images).",
        "Evaluation: The scores leave out 2 images of 4 with no known class.",
        "Evaluation: The scores leave out the classes with no image: owl.",
    ]


def test_identical_images_are_reported(source, target):
    write(target / "dog/copy.png", (source / "cat/2.jpg").read_bytes())
    domains = prepare_domains(source, target)
    assert domains.duplicates == [(str(source / "cat/2.jpg"), str(target / "dog/copy.png"))]
    assert len(domains.evaluation) == 5 and "identical copy of 1 image" in domains.notes[0]


@pytest.mark.parametrize(("tail", "source_counts"), [("natural", [8, 4, 2]), ("reversed", [2, 7, 4])])
def test_imbalance_cuts_both_domains_but_not_the_evaluation(tmp_path, tail, source_counts):
    source, target = with_counts(tmp_path / "s", a=8, b=7, c=6), with_counts(tmp_path / "t", a=8, b=6, c=7)
    domains = prepare_domains(source, target, imbalance_ratio=0.25, tail=tail)
    assert np.bincount(label_ids(domains.sources[0])).tolist() == source_counts
    assert "".join(path.split("/")[-2] for path in ImageRows(domains.target).paths) == "a" * 8 + "bb" + "cccc"
    assert domains.target.column_names == ["image", readability.FINDINGS] and len(domains.evaluation) == 21


def test_imbalance_leaves_an_unlabelled_target_whole(source, tmp_path):
    domains = prepare_domains(source, tree(tmp_path / "flat", ["1.jpg", "2.jpg"]), imbalance_ratio=0.1, tail="reversed")
    assert len(domains.target) == 2 and len(domains.sources[0]) == 3 and "only the source" in domains.notes[0]


@pytest.mark.parametrize(
    "folders", ["cat cat dog owl", "owl dog cat cat", "fox bee dog cat", "may may june .", ". . . ."]
)
def test_the_targets_images_do_not_depend_on_its_folders(source, tmp_path, folders):
    for i, folder in enumerate(folders.split()):
        write(tmp_path / "target" / folder / f"{i}.jpg", noise(i))
    rows = ImageRows(prepare_domains(source, tmp_path / "target").target)
    assert sorted(map(rows.read, range(len(rows)))) == sorted(map(noise, range(4)))


@pytest.mark.parametrize("names", [["1.jpg", "2.jpg"], ["cat/1.jpg", "cat/2.jpg"]])
def test_a_source_needs_two_classes(tmp_path, target, names):
    with pytest.raises(FairDAError, match="at least two classes"):
        prepare_domains(tree(tmp_path / "source", names), target)


def test_a_domain_with_no_readable_image_is_an_error(source, tmp_path):
    with pytest.raises(FairDAError, match="No image of broken can be read"):
        prepare_domains(source, write(tmp_path / "broken/1.jpg", b"").parent)


def test_a_second_check_decodes_only_what_changed(source, decodes):
    file = source / PETS[0]
    os.utime(file, (0, 0))
    assert drop_unreadable(load_domain(source))[1] == [] and len(decodes) == 4
    os.utime(write(file, bytes(file.stat().st_size)), (0, 0))
    assert drop_unreadable(load_domain(source))[1] == [str(file)] and len(decodes) == 5


def test_a_damaged_memory_only_costs_decodes(source, decodes, tmp_path):
    broken = write(source / "cat/0.jpg", b"broken")
    drop_unreadable(load_domain(source))
    [memory] = (tmp_path / "cache").iterdir()
    write(memory, b"\xff\0" + memory.read_bytes()[:-5])
    for expected_decodes in (2, 1):
        decodes.clear()
        assert drop_unreadable(load_domain(source))[1] == [str(broken)] and len(decodes) == expected_decodes


def test_a_program_that_accepts_truncated_images_does_not_vouch_for_them(source, decodes, monkeypatch):
    truncated = write(source / "cat/0.jpg", noise(0, side=64)[:1500])
    for accepted, unreadable in ((True, []), (False, [str(truncated)])):
        monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", accepted)
        assert drop_unreadable(load_domain(source))[1] == unreadable


def test_the_check_works_without_a_cache_to_write_to(source, decodes, tmp_path):
    write(tmp_path / "cache", "a file in the folder's place")
    assert rows_of(drop_unreadable(load_domain(source))[0]) == PET_ROWS


@pytest.mark.parametrize("rows", [[], [1, 1, 0]])
def test_a_selection_of_readable_rows_comes_back_as_it_is(source, rows):
    selection = load_domain(source).select(rows).with_format("torch")
    readable, unreadable = drop_unreadable(selection)
    assert readable is selection and unreadable == []
