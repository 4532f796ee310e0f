import json
import re
import xml.etree.ElementTree as ElementTree

import pytest
import timm
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from PIL import Image
from sample_results import HOSTILE_NAMES, sample_results, save_tiny_classifier

from hf_fairda.hub import point_card_at
from hf_fairda.reporting.card import write_card


def card_for(folder, results, repo_id=None):
    write_card(folder, results, repo_id)
    return ModelCard((folder / "README.md").read_text(encoding="utf-8"))


def snippets(card):
    return re.findall(r"```python\n(.*?)```", card.text, re.S)


def table_rows(card):
    """Each table row as a Markdown parser reads it. A cell that holds any markup is None."""
    rows, in_table = [], False
    for token in MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(card.text):
        in_table = token.type == "table_open" or (in_table and token.type != "table_close")
        if token.type == "tr_open":
            rows.append([])
        elif in_table and token.type == "inline":
            plain = all(child.type == "text" for child in token.children)
            rows[-1].append("".join(child.content for child in token.children) if plain else None)
    return rows


def test_metadata(tmp_path):
    results = sample_results()
    data = card_for(tmp_path, results).data
    assert (data.pipeline_tag, data.library_name) == ("image-classification", "transformers")
    assert data.base_model == "timm/resnet50.tv_in1k"
    assert {result.metric_type: result.metric_value for result in data.eval_results} == pytest.approx(
        {key: results[key] for key in ("accuracy", "mean_class_accuracy", "worst_1", "worst_5")}, abs=1e-4
    )
    assert data.eval_results[0].dataset_type == "flwrlabs/office-home"


@pytest.mark.parametrize("num_classes", [2, 7, 345])
def test_every_class_has_its_row_worst_first(tmp_path, num_classes):
    results = sample_results([f"class_{index}" for index in range(num_classes)])
    rows = [row for row in table_rows(card_for(tmp_path, results)) if row[0] in results["per_class"]]
    assert {row[0]: row[1] for row in rows} == {
        name: f"{100 * score['accuracy']:.1f}" for name, score in results["per_class"].items()
    }
    assert rows == sorted(rows, key=lambda row: float(row[1]))


def test_it_says_how_the_model_was_made_and_on_what_terms(tmp_path):
    card = card_for(tmp_path, sample_results(teacher=["facebook/dinov2-base"], imbalance_ratio=0.05))
    for fact in ("non-commercial", "Long et al.", "came from facebook/dinov2-base", "ratio 0.05", "Step 1000 of 1000"):
        assert fact in card.text
    assert "oracle" not in card.content.lower()


def test_an_oracle_is_marked_in_the_text_and_the_metadata(tmp_path):
    card = card_for(tmp_path, sample_results(checkpoint_selection="oracle"))
    assert "**Oracle checkpoint.**" in card.text
    assert all("oracle" in result.metric_name for result in card.data.eval_results)


def test_without_labels_no_score_is_claimed(tmp_path):
    card = card_for(tmp_path, sample_results(labelled=False, base_model=None))
    assert "model-index" not in card.content and "base_model" not in card.content
    assert "has not been measured" in card.text
    assert ["ant", "90%", "14%", "gnu"] in table_rows(card)
    assert card.text.split("\n\n")[1].startswith("**Verdict: doubtful.")


def test_only_the_run_and_the_classes_are_needed(tmp_path):
    results = sample_results()
    write_card(tmp_path, results)
    card = card_for(tmp_path, {key: results[key] for key in ("run", "class_names")})
    assert "per_class.svg" not in card.text and [file.name for file in tmp_path.iterdir()] == ["README.md"]


@pytest.mark.parametrize("labelled", [True, False])
def test_names_stay_text_and_paths_stay_out(tmp_path, labelled):
    names = [*HOSTILE_NAMES, "_a_ __b__ ~~c~~ \\(d\\) &amp;", 'e\nmodel_id = "f"\x00']
    settings = {"bank": "/home/private/bank.npy", "more": ["C:\\home\\private\\x"]}
    results = sample_results(names, labelled=labelled, source=names[0], eval_data="a\n---\nb", method_args=settings)
    card, figure = card_for(tmp_path, results), (tmp_path / "per_class.svg").read_text(encoding="utf-8")
    shown = {*names[:-1], 'e\\nmodel_id = "f"\\x00'}

    cells = [cell for row in table_rows(card) for cell in row]
    assert None not in cells and shown <= set(cells)
    assert not re.search(r"<script|<img|\$|private", card.text) and "private" not in card.content + figure
    titles = ElementTree.fromstring(figure).findall(".//{*}title")
    assert {title.text.rpartition(": ")[0] for title in titles} == shown


@pytest.mark.parametrize("export", ["transformers", "timm", "hf_fairda"])
def test_the_snippets_run_in_the_models_folder(tmp_path, monkeypatch, capsys, export):
    names = ["ant", "bee"]
    if export == "timm":
        model = timm.create_model("test_resnet", num_classes=2)
        model.get_classifier().bias.data[1] = 100
        timm.models._hub.save_for_hf(model, tmp_path, {"label_names": names}, safe_serialization=True)
        config = json.loads((tmp_path / "config.json").read_text())
        config.pop("model_args", None)  # transformers cannot load timm's `num_classes` in there
        (tmp_path / "config.json").write_text(json.dumps(config))
    else:
        save_tiny_classifier(tmp_path, names)
    Image.new("RGB", (40, 30)).save(tmp_path / "image.jpg")
    monkeypatch.chdir(tmp_path)
    code = snippets(card_for(tmp_path, sample_results(names, export=export)))

    assert len(code) == (2 if export == "timm" else 1)
    assert ("import hf_fairda" in code[0]) == (export == "hf_fairda")
    for snippet in code:
        exec(snippet, {})
        assert capsys.readouterr().out.startswith(("[{'label': 'bee'", "bee\n"))


def test_a_card_follows_its_model_to_another_repository(tmp_path):
    results = sample_results(export="timm")
    local, first = card_for(tmp_path, results).content, card_for(tmp_path, results, "one/pets").content
    second = card_for(tmp_path, results, "two/pets")

    assert point_card_at(local, "two/pets") == point_card_at(first, "two/pets") == second.content
    assert 'model_id = "two/pets"\n' in snippets(second)[0] and '"hf-hub:two/pets"' in snippets(second)[1]
