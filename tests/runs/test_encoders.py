"""`--backbone auto`, teachers and `--class_prompts`, on tiny stand-ins for the encoders."""

import json
import shutil

import pytest
import torch
import transformers
import yaml
from tiny import CLASSES, files_in, write_domain

from hf_fairda import FairDAError, FairEM, adapt, add_pseudo_labels, load_domain, load_model
from hf_fairda.cli import main
from hf_fairda.evaluation.judge import Basis, Judge
from hf_fairda.evaluation.verdict import estimates_of
from hf_fairda.fairem import Encoded
from hf_fairda.features import store
from hf_fairda.runtime.devices import Runtime
from hf_fairda.training import committee
from hf_fairda.training.committee import QUICK, THOROUGH
from hf_fairda.training.data import TrainingData


@pytest.fixture
def street(tmp_path):
    """Large enough to compare the encoders by."""
    return write_domain(tmp_path / "street", (16, 16, 16), shift=30, seed=1)


@pytest.fixture
def run(hub_stand_ins, domains, street):
    return lambda folder=None, target=street, **options: adapt(domains[0], target, folder, bf16=False, **options)


@pytest.fixture
def disagreeing(monkeypatch):
    monkeypatch.setattr(committee, "_ENOUGH_AGREEMENT", 2)


def test_the_default_says_what_it_chose_and_exports_one_stock_model(run, disagreeing, tmp_path):
    adapted = run("out")
    tried = adapted.results["run"]["auto"]["encoders"]
    assert {one["name"] for one in tried} == {one.name for one in (*QUICK, THOROUGH)}
    edge = 1.1 if tried[0]["name"] == THOROUGH.name else 1
    assert edge * tried[0]["transfer"] >= max(one["transfer"] for one in tried)
    assert (tmp_path / tried[0]["name"]).resolve().name == adapted.results["run"]["backbone"]
    card, report = ((tmp_path / "out" / name).read_text("utf-8") for name in ("model/README.md", "report.html"))
    assert all("Auto chose" in text for text in (repr(adapted), card, report))
    assert f"licensed under {tried[0]['licence']}" in card.replace("\\", "")
    assert adapted.results["run"]["export"] in ("timm", "transformers")
    table, classify = adapted.predict(), transformers.pipeline("image-classification", model="out/model")
    assert [classify(path)[0]["label"] for path in table.path] == table.prediction.tolist()
    assert yaml.safe_load((tmp_path / "out/run.yaml").read_bytes())["backbone"] == "auto"
    assert main(["train", "--recipe", "out/run.yaml", "--output_dir", "again"]) == 0
    assert files_in(tmp_path / "again") == files_in(tmp_path / "out")


def test_the_slow_encoder_is_not_even_loaded_where_the_quick_ones_agree(run, tmp_path):
    (tmp_path / THOROUGH.name).unlink()
    adapted = run(target=write_domain(tmp_path / "easy", (20, 20, 20), seed=2))
    assert adapted.results["run"]["auto"]["skipped"] == [THOROUGH.name] and "was not needed" in repr(adapted)


@pytest.mark.parametrize(("transfers", "skipped"), [([0.7, 0.9], [QUICK[0].name]), ([0.7, 0.7, 0.7], [])])
def test_a_third_encoder_joins_only_where_two_leave_doubt(run, monkeypatch, transfers, skipped):
    label = committee.Committee.label

    def with_transfers(self, models, rows=None):
        return label(self, models, rows)._replace(transfers=transfers[: len(models)])

    monkeypatch.setattr(committee.Committee, "label", with_transfers)
    assert run().results["run"]["auto"]["skipped"] == skipped


def test_a_target_too_small_to_compare_by_gets_the_strongest_encoder(run, domains):
    adapted = run(target=domains[1])
    assert adapted.results["run"]["auto"]["encoders"][0]["name"] == THOROUGH.name and "too few" in repr(adapted)


def test_an_encoder_that_fails_its_trial_sees_only_the_sample(run, disagreeing, tmp_path, monkeypatch):
    seen, encode = {}, store.encode

    def counting(encoder, images, rows, *rest):
        seen[id(encoder.preprocessing)] = seen.get(id(encoder.preprocessing), 0) + len(rows)
        return encode(encoder, images, rows, *rest)

    label = committee.Committee.label

    def with_a_favourite(self, models, rows=None):
        return label(self, models, rows)._replace(weights=[0.98, 0.01, 0.01][: len(models)])

    monkeypatch.setenv("FAIRDA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "encode", counting)
    monkeypatch.setattr(committee.Committee, "label", with_a_favourite)
    monkeypatch.setattr(committee, "_TRIAL_ROWS", 1)
    results = run(target=write_domain(tmp_path / "large", (30, 30, 30), seed=3)).results
    assert sorted(seen.values()) == [18 + 48, 18 + 48, 18 + 90] and len(results["run"]["labelled_by"]) == 1


def test_target_labels_and_names_change_nothing(run, disagreeing, street, tmp_path):
    (flat := tmp_path / "flat").mkdir()
    for index, path in enumerate(sorted(street.rglob("*.png"), reverse=True)):
        shutil.copy(path, flat / f"{index:02}.png")
    labelled, blind = run("labelled"), run("blind", flat)
    assert labelled.results["run"]["auto"] == blind.results["run"]["auto"]
    assert len({(tmp_path / name / "model/model.safetensors").read_bytes() for name in ("labelled", "blind")}) == 1


def test_another_method_gets_the_backbone_and_no_teacher_unless_it_asks(run):
    plain, taught = (run(method="mcc", max_steps=2, **more).results for more in ({}, {"teacher": "auto"}))
    assert "auto" in plain["run"] and "labelled_by" not in plain["run"] and plain["identity"]["teachers"] is None
    assert taught["run"]["labelled_by"] and taught["run"]["teacher"] == ["auto"]
    assert "auto" not in run(method="pda", max_steps=1).results["run"]


def test_a_name_means_that_backbone_alone(run):
    assert not run(backbone=QUICK[0].name).results["run"].keys() & {"auto", "labelled_by"}


def test_auto_takes_an_image_size_fine_tunes_and_resumes(run, disagreeing, tmp_path):
    options = {"image_size": 48, "freeze_backbone": False, "max_steps": 4, "save_steps": 2}
    assert run("out", **options).model.backbone.preprocessing.size == (48, 48)
    run("resumed", resume_from_checkpoint=tmp_path / "out/checkpoint-2", **options)
    assert files_in(tmp_path / "resumed/model") == files_in(tmp_path / "out/model")


def test_descriptions_reach_a_backbone_that_reads_no_text(run, tmp_path):
    (tmp_path / "prompts.csv").write_text("class,prompt\nblue,a blue sky\n")
    options = {"backbone": "timm/resnet50.tv_in1k", "class_prompts": "prompts.csv"}
    assert len(run("out", **options).results["run"]["labelled_by"]) == 2
    (tmp_path / "prompts.csv").write_text("class,prompt\nblue,a sky\n")
    with pytest.raises(FairDAError, match="teachers"):
        run("out", resume_from_checkpoint=True, **options)
    assert THOROUGH.name not in run(class_prompts={"*": "a {} sky"}).results["run"]["auto"]["skipped"]


def test_auto_teaches_from_python_and_is_no_models_name(hub_stand_ins, domains):
    taught = add_pseudo_labels(*domains, "auto")
    assert list(taught["pseudo_label"]) == list(load_domain(domains[1])["label"])
    with pytest.raises(FairDAError, match="Name a backbone"):
        load_model("auto", CLASSES)


def test_the_first_releases_recipe_loads_and_its_taught_run_resumes(run, tmp_path):
    options = {"backbone": "timm/resnet50.tv_in1k", "teacher": QUICK[0].name}
    results, recipe = run("out", **options).results, yaml.safe_load((tmp_path / "out/run.yaml").read_bytes())
    recipe["method_args"] |= {"source_vote": True, "soft_labels": False}
    del recipe["class_prompts"], results["identity"]["pixel ranges"], results["identity"]["teachers"]
    results["identity"]["teacher"] = "a digest of labels"
    (tmp_path / "out/results.json").write_text(json.dumps(results))
    (tmp_path / "out/run.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    assert main(["train", "--recipe", "out/run.yaml", "--output_dir", "out", "--resume_from_checkpoint", "true"]) == 0
    with pytest.raises(FairDAError, match="no longer a setting"):
        run(method_args="source_vote=false")


def test_fine_tuned_features_that_only_agree_with_themselves_earn_no_trust(backbone, domains, street):
    data, model = (
        TrainingData.read([load_domain(domains[0])], load_domain(street), CLASSES),
        load_model(backbone("dinov2"), CLASSES),
    )
    judges = committee.Committee(data, [[name] for name in CLASSES], FairEM(), Runtime.best(False))
    wrong = (judges.label([model.backbone]).posterior.argmax(1) + torch.arange(48) % 2) % 3

    def collapsed(images):
        return (
            torch.eye(64)[wrong if len(images) == 48 else data.source_labels]
            + torch.linspace(0, 0.01, len(images))[:, None]
        )

    tuned = Judge(judges.label_with_tuned(model.backbone, collapsed), Basis.FINE_TUNED)
    assert estimates_of(torch.eye(3)[wrong], tuned, CLASSES)["accuracy"]["low"] < 0.6


@pytest.mark.parametrize(("noise", "least", "most"), [(0.01, 0.75, 0.95), (0.6, 0, 0.65)])
def test_a_backbone_that_began_blind_is_trusted_only_once_its_clusters_lie_on_the_sources(
    backbone, domains, street, monkeypatch, noise, least, most
):
    data = TrainingData.read([load_domain(domains[0])], load_domain(street), CLASSES)
    judges = committee.Committee(data, [[name] for name in CLASSES], FairEM(), Runtime.best(False))
    seeded, truth = torch.Generator().manual_seed(0), torch.arange(48) % 3
    blind = Encoded(*(torch.randn(size, 8, generator=seeded) for size in (len(data.source_labels), 48)))
    monkeypatch.setattr(judges, "_encoded", lambda *_, **__: blind)

    def learnt(images):
        classes = truth if len(images) == 48 else data.source_labels
        return torch.eye(8)[classes] + noise * torch.randn(len(images), 8, generator=seeded)

    labelling = judges.label_with_tuned(load_model(backbone("dinov2"), CLASSES).backbone, learnt)
    assert least < Judge(labelling, Basis.FINE_TUNED).accuracy(labelling.posterior).value < most
