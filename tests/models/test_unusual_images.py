"""Every way of loading an export answers as its run did, or refuses and names the way that does."""

import re

import pytest
import timm
import transformers
from domain_files import grey_domain, noise, write
from PIL import Image

import hf_fairda
from hf_fairda.cli import main
from hf_fairda.models.export import writing


@pytest.fixture
def run_on(adapt_tiny, tmp_path):
    def run(source, target, **options):
        return adapt_tiny(grey_domain(tmp_path / "s", source), grey_domain(tmp_path / "t", target, seed=1), **options)

    return run


def agrees(classify, table):
    answers = [classify(path)[0] for path in table.path]
    scores = pytest.approx(table.confidence.astype(float).tolist(), abs=2e-3)
    return [a["label"] for a in answers] == table.prediction.tolist() and [a["score"] for a in answers] == scores


@pytest.mark.parametrize(
    ("storage", "family", "method"),
    [
        ("transparent", "dinov2", "fairem"),
        ("16-bit", "timm_cnn", "fairem"),
        ("12-bit", "dinov2", "mcc"),
        ("12-bit colour", "timm_vit", "fairem"),
        ("float, no data", "dinov2", "fairem"),
    ],
)
def test_stock_loaders_refuse_and_the_cards_way_agrees(run_on, tmp_path, monkeypatch, storage, family, method):
    table = run_on("8-bit", storage, family=family, method=method, max_steps=-1 if method == "fairem" else 20).predict()
    export = tmp_path / "out/model"
    assert agrees(hf_fairda.pipeline(export, bf16=False), table)
    for load in (
        lambda: transformers.pipeline("image-classification", model=str(export)),
        lambda: transformers.AutoModelForImageClassification.from_pretrained(export),
        lambda: timm.create_model(f"local-dir:{export}", pretrained=True),
    ):
        with pytest.raises(Exception, match=r"hf_fairda\.pipeline"):
            load()
    (snippet,) = re.findall(r"```python\n(.*?)```", (export / "README.md").read_text("utf-8"), re.DOTALL)
    monkeypatch.chdir(export)
    printed = []
    exec(snippet.replace("image.jpg", table.path[0]), {"print": printed.append})
    assert printed[0][0]["label"] == table.prediction[0]


@pytest.mark.parametrize("source", ["8-bit", "12-bit"])
def test_an_export_for_ordinary_images_stays_stock(run_on, tmp_path, source):
    table = run_on(source, "8-bit").predict()
    assert agrees(transformers.pipeline("image-classification", model=str(tmp_path / "out/model")), table)


def test_an_opaque_alpha_channel_is_ordinary(adapt_tiny, tmp_path):
    for path in grey_domain(tmp_path / "t", "8-bit").rglob("*.png"):
        Image.open(path).convert("RGBA").save(path)
    assert adapt_tiny(target=tmp_path / "t").results["run"]["export"] == "transformers"


def test_a_dark_image_alone_is_read_on_the_models_scale(run_on, tmp_path):
    table = run_on("12-bit", "12-bit").predict()
    words = ["--model", tmp_path / "out/model", "--data", table.path[0], "--output", tmp_path / "one.csv"]
    assert main(["predict", *map(str, words), "--bf16", "false"]) == 0
    assert (tmp_path / "one.csv").read_text().splitlines()[1].split(",")[1] == table.prediction[0] == "dark"


def test_the_export_check_starts_from_files(run_on, monkeypatch):
    unnoticed = property(lambda _: False, lambda *_: None)
    monkeypatch.setattr(writing.ImageClassifier, "needs_own_loader", unnoticed, raising=False)
    with pytest.raises(hf_fairda.FairDAError, match="preprocessing differs"):
        run_on("8-bit", "transparent")


@pytest.mark.parametrize("family", ["dinov2", "timm_cnn"])
@pytest.mark.parametrize("size", [(10_000, 1), (1, 10_000)])
def test_a_very_thin_image_is_never_enlarged_whole(backbone, family, size, monkeypatch):
    preprocessing = hf_fairda.load_model(backbone(family), ["a", "b"]).backbone.preprocessing
    seen, view = [], preprocessing._view
    monkeypatch.setattr(preprocessing, "_view", lambda image: seen.append(image.size) or view(image))
    assert preprocessing.test_view(Image.new("RGB", size, "red"))[0].min() == 255
    assert max(seen[-1]) <= 20


def test_a_run_takes_a_thin_image(adapt_tiny, tmp_path):
    write(tmp_path / "t/0.jpg", noise(0))
    Image.new("RGB", (3_000, 1)).save(tmp_path / "t/1.png")
    assert len(adapt_tiny(target=tmp_path / "t").predict()) == 2
