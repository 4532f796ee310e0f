import json
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
import torch
from sample_results import HOSTILE_NAMES, evidence_for, noise, sample_outputs, sample_results

from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.feature_map import feature_map
from hf_fairda.reporting.report import write_report


@pytest.fixture
def page(tmp_path):
    def write(results, **changes):
        write_report(tmp_path / "report.html", results, evidence_for(results, **changes))
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def sections(html):
    return dict(re.findall(r'<section id="(\w+)"[^>]*>(.*?)</section>', html, re.S))


def test_a_labelled_run_shows_everything_and_is_reproducible(page):
    results = sample_results()
    html = page(results)
    parts = sections(html)

    assert list(parts) == [
        "verdict",
        "review",
        "unknown",
        "classes",
        "mistakes",
        "confusions",
        "shares",
        "features",
        "losses",
        "run",
    ]
    tile = re.search(r'id="worst_5">(.*?)Baseline ([\d.]+)', html, re.S)
    assert f">{100 * results['worst_5']:.1f}<" in tile[1] and tile[2] == f"{100 * results['baseline']['worst_5']:.1f}"
    marked = re.findall(r'<tr class="marked"><th scope="row">(\w+)', parts["classes"])
    accuracies = sorted(score["accuracy"] for score in results["per_class"].values())
    assert [results["per_class"][name]["accuracy"] for name in marked] == accuracies[:5]
    assert re.findall(r"Loss by step: (\w+)", parts["losses"]) == ["total", "domain"]
    assert 'id="oracle"' not in html and html == page(results)


def test_the_thumbnails_are_mistakes_of_the_worst_classes(page):
    results, opened = sample_results(), []
    labels, logits = sample_outputs(7, 140)
    page(results, open_eval_image=lambda row: opened.append(row) or noise(row))

    assert all(logits[row].argmax() != labels[row] for row in opened)
    assert results["per_class"][results["class_names"][labels[opened[0]]]]["accuracy"] == results["worst_1"]


def test_without_labels_it_shows_estimates_and_no_score(page):
    html = page(sample_results(labelled=False, checkpoint_selection="ensv"), log_history=[])
    assert list(sections(html)) == [
        "verdict",
        "review",
        "unknown",
        "classes",
        "confusions",
        "shares",
        "features",
        "run",
    ]
    assert "nothing here is a measured score" in html and "Estimated accuracy" in html
    assert not re.search('class="(better|worse)"', html) and "Baseline" not in html


def test_an_oracle_is_announced(page):
    assert 'id="oracle"' in page(sample_results(checkpoint_selection="oracle"))


@pytest.mark.parametrize("absent", ["baseline", "estimates", "source_shares", "review", "intervals", "confusions"])
@pytest.mark.parametrize("labelled", [True, False])
def test_optional_parts_may_be_absent(page, absent, labelled):
    results = sample_results(["ant", "bee"], labelled=labelled, rows=4)
    results.pop(absent, None)
    html = page(results)
    assert "features" in sections(html) and not re.search(r"\b(None|nan)\b", re.sub(r'base64,[^"]+', "", html))


def test_broken_evidence_does_not_cost_the_report(page):
    def gone(_):
        raise FairDAError("Cannot read the image")

    log = [{"step": 1, "loss": float("nan")}, {"step": 2, "loss": 0.0}, {"step": 2, "eval_loss": 3.0}]
    features = np.full((140, 7), np.nan, np.float16)
    html = page(sample_results(), open_eval_image=gone, open_review_image=gone, log_history=log, eval_features=features)
    assert "Unreadable" in sections(html)["mistakes"] and not re.search(r"\bnan\b", html)


@pytest.mark.parametrize("num_classes", [345, 2500])
def test_it_stays_under_5_mb(page, monkeypatch, num_classes):
    monkeypatch.setattr("hf_fairda.evaluation.scores.score_intervals", lambda *_: {})
    html = page(sample_results([f"a rather long class name {index}" for index in range(num_classes)], rows=5000))
    assert len(html.encode()) < 5_000_000
    assert sections(html)["classes"].count('<th scope="row">') == min(num_classes, 2000)


@pytest.mark.parametrize("rows", [12, 60, 640])
def test_the_map_keeps_clusters_apart(rows):
    rng, clusters, names = np.random.default_rng(0), np.arange(rows) % 3, ["ant", "bee", "cat"]
    features = (rng.standard_normal((3, 64))[clusters] + rng.standard_normal((2, rows, 64))).astype(np.float32)
    evidence = evidence_for(sample_results(names, rows=rows), eval_features=features[0])
    evidence.source_features = torch.from_numpy(features[1])
    points = feature_map(evidence, names)
    places, classes = np.array([point[:2] for point in points]), np.array([point.class_name for point in points])
    distances = np.linalg.norm(places[:, None] - places, axis=2) + np.eye(len(points))
    assert np.mean(classes[distances.argmin(axis=1)] == classes) > 0.95
    assert (places.min(), places.max()) == pytest.approx((0, 1), abs=1e-6)


# Runs in a page that frames the report, whose own policy forbids any other script.
INSPECTOR = """<body><iframe src="report.html" style="width:%dpx;height:900px;border:0"></iframe><script>
onload = () => {
  const page = document.querySelector("iframe").contentDocument, all = (css) => [...page.querySelectorAll(css)];
  all("details").forEach((details) => details.open = true);
  const outside = (text) => {
    const [box, frame] = [text, text.ownerSVGElement].map((element) => element.getBoundingClientRect());
    return box.left < frame.left - 1 || box.right > frame.right + 1 || box.bottom > frame.bottom + 1;
  };
  document.body.textContent = JSON.stringify({
    scripts: all("script:not(#task, #task + script), [onerror], a, link").length,
    images: [...new Set(all("img[src]").map((image) => image.src.startsWith("data:") && image.naturalWidth > 0))],
    classes: all("#classes tbody th").map((cell) => cell.textContent),
    plotted: all("#shares title").map((title) => title.textContent.replace(/: [^:]*$/, "")),
    files: all("#review .file").map((file) => file.title),
    clipped: all("svg text").filter(outside).map((text) => text.textContent),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
@pytest.mark.parametrize(("num_classes", "width", "labelled"), [(7, 380, False), (65, 1200, True), (345, 1200, True)])
def test_in_chromium_names_stay_text_and_nothing_is_cut_off(page, tmp_path, num_classes, width, labelled):
    names = HOSTILE_NAMES + [f"Long_Class_Name_Number_{index}" for index in range(num_classes - len(HOSTILE_NAMES))]
    results = sample_results(names, labelled=labelled, source=names[0], target=names[5])
    page(results)
    (tmp_path / "inspector.html").write_text(INSPECTOR % width)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run(
        ["chromium", *flags, (tmp_path / "inspector.html").as_uri()], capture_output=True, check=True, encoding="utf-8"
    ).stdout
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))

    assert sorted(seen.pop("classes")) == sorted(seen.pop("plotted")) == sorted(names)
    assert seen.pop("files") == [row["path"] for row in results["review"]]
    assert seen == {"scripts": 0, "images": [True], "clipped": [], "overflow": 0}
