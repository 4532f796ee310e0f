import pytest
from domain_files import PET_CLASSES, PET_ROWS, PETS, classes_of, rows_of, tree, write

from hf_fairda.data.domains import drop_unreadable
from hf_fairda.data.images import ImageRows
from hf_fairda.data.load import load_domain
from hf_fairda.errors import FairDAError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LIST = "cat/1.jpg 2\ncat/2.jpg 2\ndog/3.jpg 0\nowl/4.jpg 1\n"
CSV = "path,label\ncat/1.jpg,cat\ncat/2.jpg,cat\ndog/3.jpg,dog\nowl/4.jpg,owl\n"


def each_line(template, text=CSV, separator=","):
    return "".join(template.format(*line.split(separator)) + "\n" for line in text.splitlines())


SAME_AS_THE_FOLDER = {
    "list": LIST,
    "CRLF": LIST.replace("\n", "\r\n"),
    "CR": LIST.replace("\n", "\r"),
    "BOM": "\ufeff" + LIST,
    "blank lines": "\n" + LIST.replace("\n", "\n  \n"),
    "tabs": LIST.replace(" ", "\t"),
    "ragged tabs": LIST.replace(" 2", "\t\t2").replace(" 0", "\t0"),
    "backslashes": LIST.replace("/", "\\"),
    "padding": each_line("  ./{}   {} ", LIST, " "),
    "quoted paths": each_line('"{}" {}', LIST, " "),
    "comments and a header": "# made from cat/1.jpg and others\npath label\n" + LIST + "# end",
    "other letter case": LIST.replace(".jpg", ".JPG"),
    "names in a list": CSV.replace(",", " "),
    "csv": CSV,
    "tsv": CSV.replace(",", "\t"),
    "semicolons": CSV.replace(",", ";"),
    "separator hint": "sep=;\n" + CSV.replace(",", ";"),
    "UTF-16": CSV.replace(",", "\t").encode("utf-16"),
    "quoted cells": each_line('"{}", "{}"'),
    "title and empty rows": "Pets, spring,\n,,\n" + each_line("{},{},") + ",,\n",
    "swapped columns": each_line("{1},{0}"),
    "other headings": CSV.replace("path,label", "File Name,CLASS"),
    "unusual headings": CSV.replace("path,label", "photo,species"),
    "more columns": each_line("x,{},{},y").replace("x,path,label,y", ",path,label,comment"),
    "no header": CSV.partition("\n")[2],
    "repeated header": CSV.replace("dog/", "path,label\ndog/"),
    "ids in a csv": "path,label\n" + LIST.replace(" ", ","),
    "ids from numpy.savetxt": each_line("{} {}.000000e+00", LIST, " "),
    "ids as floats": "path,label\n" + each_line("{},{}.0", LIST, " "),
}


@pytest.mark.parametrize("name", ["list.txt", "list.csv", "Cl_0.05"])
@pytest.mark.parametrize("variant", SAME_AS_THE_FOLDER)
def test_a_list_equals_its_folder(tmp_path, variant, name):
    dataset = load_domain(write(tree(tmp_path) / name, SAME_AS_THE_FOLDER[variant]))
    assert rows_of(dataset) == PET_ROWS and dataset.features["label"].names == PET_CLASSES


def test_spaces_and_commas_in_paths_and_labels(tmp_path):
    tree(tmp_path, ["my photos/a, b 1.jpg", "my photos/кот 2.jpg"])
    file = write(tmp_path / "list.txt", "my photos/a, b 1.jpg golden retriever\nmy photos/кот 2.jpg cat")
    assert rows_of(load_domain(file)) == [("a, b 1.jpg", "golden retriever"), ("кот 2.jpg", "cat")]


@pytest.mark.parametrize("root", ["office", "office/amazon"])
@pytest.mark.parametrize("on_disk", ["office/amazon", "office/amazon/images"])
@pytest.mark.parametrize("prefix", ["/data/old/amazon/images/", "D:\\old\\amazon\\", "../data/old/Amazon/"])
def test_another_machines_prefix_is_replaced_by_data_root(tmp_path, prefix, on_disk, root):
    tree(tmp_path / on_disk)
    tree(tmp_path / "office/webcam")
    file = write(tmp_path / "lists/amazon.txt", each_line(prefix + "{} {}", LIST, " "))
    assert ImageRows(load_domain(file, tmp_path / root)).paths == [str(tmp_path / on_disk / name) for name in PETS]


@pytest.mark.parametrize("root", [None, "office/webcam"])
def test_a_list_is_not_filled_from_another_domain(tmp_path, root):
    tree(tmp_path / "office/amazon")
    tree(tmp_path / "office/webcam")
    file = write(tmp_path / "lists/amazon.txt", each_line("/old/amazon/images/{} {}", LIST, " "))
    with pytest.raises(FairDAError, match="Set --data_root"):
        load_domain(file, root and tmp_path / root)


def test_absolute_and_relative_paths_mix(tmp_path):
    file = write(tree(tmp_path) / "list.txt", LIST.replace("dog/", f"{tmp_path}/dog/"))
    assert rows_of(load_domain(file)) == PET_ROWS


@pytest.mark.parametrize("folder", ["train", "images"])
def test_bare_file_names_are_found_beside_the_table(tmp_path, folder):
    tree(tmp_path / folder, ["1.jpg", "2.jpg"])
    file = write(tmp_path / "train.csv", "image,label\n1.jpg,cat\n2.jpg,dog")
    assert rows_of(load_domain(file)) == [("1.jpg", "cat"), ("2.jpg", "dog")]


@pytest.mark.parametrize("labels", [["owl", "dog", "cat"], ["0", "1", "2", "cat", "dog", "owl"]])
def test_lists_that_number_their_classes_differently_agree_by_name(tmp_path, labels):
    assert rows_of(load_domain(write(tree(tmp_path) / "list.txt", LIST), labels=labels)) == PET_ROWS


def test_ids_take_their_names_from_a_column_of_names(tmp_path):
    file = write(tree(tmp_path, ["1.jpg", "2.jpg"]) / "t.csv", "path,label,class_name\n1.jpg,1,cat\n2.jpg,0,dog")
    assert classes_of(load_domain(file)) == ["cat", "dog"]


def test_ids_that_do_not_follow_the_folders_are_never_given_names(tmp_path):
    tree(tmp_path, ["may/1.jpg", "may/2.jpg", "june/3.jpg"])
    file = write(tmp_path / "list.txt", "may/1.jpg 0\nmay/2.jpg 1\njune/3.jpg 0")
    assert classes_of(load_domain(file)) == ["0", "1", "0"]
    with pytest.warns(UserWarning, match=r"None of the labels \(0, 1\)"):
        assert load_domain(file, labels=PET_CLASSES).column_names == ["image"]


@pytest.mark.parametrize("names", [["10/1.jpg", "2/2.jpg", "X/3.jpg"], ["1.jpg", "2.jpg", "3.jpg"]])
def test_numbers_and_words_can_both_be_classes(tmp_path, names):
    file = write(tree(tmp_path, names) / "t.csv", "path,label\n{},10\n{},2\n{},X".format(*names))
    assert classes_of(load_domain(file)) == ["10", "2", "X"]


@pytest.mark.parametrize("name", ["maçã", "Größe", "jää"])
def test_excels_own_code_page(tmp_path, name):
    file = write(tree(tmp_path) / "t.csv", ("path;label\r\n" + f"cat/1.jpg;{name}\r\n" * 9).encode("cp1252"))
    assert classes_of(load_domain(file)) == [name] * 9


@pytest.mark.parametrize("name", ["冯赌舅蹭", "뮷곯죽", "👩‍🔧", "Ã", "jäääär"])
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path, name):
    lines = [f'{{"file_name": "{path}", "label": "{name}"}}' for path in PETS * 5]
    assert set(classes_of(load_domain(write(tree(tmp_path) / "t.jsonl", "\n".join(lines))))) == {name}


def test_both_unicode_forms_of_a_label_are_one_class(tmp_path):
    file = write(tree(tmp_path) / "t.csv", "path,label\ncat/1.jpg,caf\u00e9\ncat/2.jpg,cafe\u0301")
    assert classes_of(load_domain(file)) == ["café", "café"]


def test_a_label_wins_over_the_folder_of_a_misfiled_image(tmp_path):
    names = [f"{pet}/{i}.jpg" for pet in ("cat", "dog") for i in range(10)]
    file = write(tree(tmp_path, names) / "list.txt", "\n".join(f"{name} {int(i > 8)}" for i, name in enumerate(names)))
    assert classes_of(load_domain(file)) == ["cat"] * 9 + ["dog"] * 11


@pytest.mark.parametrize("text", [LIST.replace("2.jpg 2", "2.jpg -1"), CSV.replace("2.jpg,cat", "2.jpg,")])
def test_a_row_can_be_unlabelled(tmp_path, text):
    assert load_domain(write(tree(tmp_path) / "list", text))["label"][:] == [0, -1, 1, 2]


@pytest.mark.parametrize("text", ["\n".join(PETS), "path\n" + "\n".join(PETS), each_line("{} -1", LIST, " ")])
def test_a_list_can_be_unlabelled(tmp_path, text):
    assert rows_of(load_domain(write(tree(tmp_path) / "list", text))) == [(name, None) for name, _ in PET_ROWS]


def test_a_missing_file_is_reported_as_unreadable(tmp_path):
    readable, unreadable = drop_unreadable(load_domain(write(tree(tmp_path) / "list", LIST + "owl/5.jpg 1")))
    assert rows_of(readable) == PET_ROWS and unreadable == [str(tmp_path / "owl/5.jpg")]


def test_an_unclear_label_column_is_not_guessed(tmp_path):
    file = write(tree(tmp_path) / "t.csv", "path,species,colour\ncat/1.jpg,cat,red")
    with pytest.warns(UserWarning, match="species, colour.*Name that one 'label'"):
        assert load_domain(file).column_names == ["image"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no image"),
        ("path,label\n", "lists no image"),
        (LIST + "owl/5 1", "line 5, names no image"),
        (LIST + "owl/5.jpg 1 0", "line 5, has several labels"),
        (LIST + "owl/4.jpg about 1", "line 5, has 'about 1'"),
        (CSV + ",owl", "line 6, names no image"),
        (CSV + "owl/4.jpg,owl, barn", "line 6, has more cells"),
        (CSV.replace("2.jpg,cat", '2.jpg,"cat'), "quote that is not closed"),
        (each_line("{0},{1},{1}"), "two columns named 'label'"),
        ("cat/1.jpg,cat,red", "Add a header"),
        (bytes(range(256)) * 4, "CSV UTF-8"),
        (CSV.replace("owl", "серая сова").encode("cp1251"), "CSV UTF-8"),
    ],
)
def test_a_broken_list_names_the_cause(tmp_path, text, message):
    with pytest.raises(FairDAError, match=message):
        load_domain(write(tree(tmp_path) / "list.csv", text))
