"""A person labels the review in a real browser."""

import csv
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from sample_results import HOSTILE_NAMES, evidence_for, sample_results
from tiny import CLASSES

from hf_fairda.evaluation.label_file import filled_rows
from hf_fairda.reporting.report import write_report

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")


@pytest.fixture
def page():
    """Offline, and no error or request may occur."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, troubles = browser.new_context(offline=True).new_page(), []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or troubles.append(request.url))
        yield page
        assert not troubles


def saved(page, folder):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def test_clicks_and_keys_survive_a_reload_and_the_saved_file_teaches(page, adapt_tiny, tmp_path):
    review = adapt_tiny(review_size=8).results["review"]
    truth = [Path(entry["path"]).parent.name for entry in review]
    page.goto((tmp_path / "out/report.html").as_uri())
    page.get_by_role("button", name=truth[0]).click()
    for key in (
        str(CLASSES.index(truth[1]) + 1),
        "Enter",
        "ArrowRight",
        "1",
        "ArrowLeft",
        "Backspace",
        "ArrowRight",
        "u",
        "/",
    ):
        page.keyboard.press(key)
    page.keyboard.type("new 1")
    page.reload()
    expect(page.locator("#progress")).to_have_text("5 of 8 labelled")
    file = saved(page, tmp_path)
    labels = [truth[0], truth[1], review[2]["prediction"], "", "", "unknown", "new 1", ""]
    rows = [[entry["path"], label, entry["prediction"]] for entry, label in zip(review, labels, strict=True)]
    assert list(csv.reader(file.read_text("utf-8-sig").splitlines())) == [["path", "label", "suggestion"], *rows]

    results = adapt_tiny(target_labels=file, output_dir=tmp_path / "next", review_size=8).results
    assert results["run"]["taught_images"] == 5 and results["class_names"] == [*CLASSES, "new 1", "unknown"]
    page.goto((tmp_path / "next/report.html").as_uri())
    expect(page.locator("#progress")).to_have_text("0 of 8 labelled")


@pytest.mark.parametrize("others", [0, 40])
def test_names_stay_text_on_the_page_and_in_the_saved_file(page, tmp_path, others):
    names = [*HOSTILE_NAMES, "</script><b>", 'a "b", c', *(f"class {index}" for index in range(others))]
    results = sample_results(names)
    write_report(tmp_path / "report.html", results, evidence_for(results))
    page.goto((tmp_path / "report.html").as_uri())
    page.locator("#cards figure").first.click(position={"x": 9, "y": 9})
    expect(page.locator("#choices button")).to_have_count(10)
    for _ in range(9):
        page.keyboard.press("Enter")
    file = saved(page, tmp_path)
    assert [lesson.label for lesson in filled_rows(file)] == names[:9]
    assert '"\'=1+1"' in file.read_text("utf-8") and page.title() != "ran"


def test_a_digit_gives_the_class_of_that_name(page, tmp_path):
    results = sample_results(["0", "1", "10", "2"])
    write_report(tmp_path / "report.html", results, evidence_for(results))
    page.goto((tmp_path / "report.html").as_uri())
    page.keyboard.type("0321")
    assert [lesson.label for lesson in filled_rows(saved(page, tmp_path))] == ["0", "2", "1"]
