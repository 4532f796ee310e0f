import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from domain_files import encoded
from PIL import Image
from tiny import CLASSES, make_trainer
from transformers import pipeline

from hf_fairda import FairDAError, load_domain, load_model
from hf_fairda.models.heads import MLPHead

FAMILIES = ["timm_cnn", "timm_vit", "timm_distilled", "timm_clip"]
FAMILIES += ["dinov2", "transformers_clip", "transformers_vit", "transformers_cnn"]


def pipeline_probabilities(folder, dataset):
    answers = pipeline("image-classification", model=str(folder))(list(dataset["image"]), top_k=3)
    return np.array([[{a["label"]: a["score"] for a in answer}[name] for name in CLASSES] for answer in answers])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("method", "affine"), [("atdoc", True), ("cdan", False)])
def test_export_gives_the_trainers_predictions(trainer_for, domains, tmp_path, family, method, affine):
    trainer = trainer_for(method, family, frozen=False, max_steps=2)
    trainer.train()
    trainer.save_model(tmp_path / "model")
    expected = torch.tensor(trainer.predict(trainer.eval_dataset).predictions).softmax(1).numpy()
    np.testing.assert_allclose(pipeline_probabilities(tmp_path / "model", trainer.eval_dataset), expected, atol=1e-4)

    config = json.loads((tmp_path / "model/config.json").read_text())
    assert (config.get("model_type") != "hf_fairda") == (affine and family != "transformers_clip")
    assert len({path.stat().st_mode for path in (tmp_path / "model").iterdir()}) == 1
    assert str(tmp_path.parent) not in json.dumps(config)
    reloaded, pixels = load_model(tmp_path / "model"), torch.randn(2, 3, 32, 32)
    assert reloaded.labels == CLASSES
    torch.testing.assert_close(reloaded(pixels).logits, trainer.model(pixels).logits, atol=1e-4, rtol=0)
    if affine and family.startswith("timm"):
        in_timm = timm.create_model(f"local-dir:{tmp_path / 'model'}", pretrained=True).eval()
        torch.testing.assert_close(in_timm(pixels), reloaded(pixels).logits, atol=1e-4, rtol=0)

    again = make_trainer(tmp_path / "model", *domains, tmp_path / "again", "fairem", max_steps=-1)
    again.train()
    again.save_model()
    assert load_model(tmp_path / "again/model").labels == CLASSES


def run_python(code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, check=True
    )


CLASSIFY = """
from transformers import pipeline
for folder in sys.argv[2:]:
    print(pipeline("image-classification", model=folder)(sys.argv[1])[0]["label"])
"""


def exported(trainer, folder):
    trainer.train()
    trainer.save_model(folder)
    return folder


def test_the_default_method_exports_a_model_that_needs_no_package(trainer_for, domains, tmp_path):
    folders = [exported(trainer_for("fairem", name, max_steps=-1), tmp_path / name) for name in ("dinov2", "timm_vit")]
    output = run_python(f"import sys; sys.modules['hf_fairda'] = None{CLASSIFY}", domains[1] / "red/0.png", *folders)
    assert output.stdout.split() == ["red", "red"]


def test_importing_the_package_is_light_and_registers_a_pda_export_that_needs_no_open_clip(
    trainer_for, domains, tmp_path
):
    trainer = trainer_for("pda")
    folder = exported(trainer, tmp_path / "model")
    first = "import sys, hf_fairda; assert 'torch' not in sys.modules; sys.modules['open_clip'] = None"
    output = run_python(first + CLASSIFY, domains[1] / "blue/0.png", folder)
    assert output.stdout.split() == [CLASSES[trainer.predict(trainer.eval_dataset).predictions[0].argmax()]]


def test_an_export_that_differs_is_refused_and_replaces_nothing(trainer_for, tmp_path):
    trainer = trainer_for("cdan")
    folder = exported(trainer, tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    trainer.classifier.head.classifier.register_forward_hook(lambda layer, inputs, output: output + 0.01)
    with pytest.raises(FairDAError, match="logits differ"):
        trainer.save_model(folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_a_batch_norm_bottleneck_folds_into_one_layer():
    torch.manual_seed(0)
    head = MLPHead(12, 4, 8, relu=False)
    head(3 * torch.randn(30, 12) + 1)
    features = torch.randn(5, 12)
    torch.testing.assert_close(torch.nn.functional.linear(features, *head.affine()), head.eval()(features).logits)


@pytest.mark.parametrize("family", ["timm_cnn", "timm_vit", "dinov2", "transformers_cnn"])
def test_a_changed_image_size_travels_with_the_export(backbone, tmp_path, family):
    from transformers import AutoImageProcessor

    from hf_fairda.models.export.writing import export_model

    model, image = load_model(backbone(family), CLASSES, image_size=48), Image.effect_noise((70, 60), 50).convert("RGB")
    assert export_model(model, tmp_path, [encoded(image, "PNG")]) != "hf_fairda"
    assert AutoImageProcessor.from_pretrained(tmp_path)(image, return_tensors="pt")["pixel_values"].shape[2:] == (
        48,
        48,
    )


def test_a_size_that_the_backbone_cannot_take_is_named(backbone):
    with pytest.raises(FairDAError, match="cannot take 48 x 48"):
        load_model(backbone("transformers_vit"), CLASSES, image_size=48)


def test_worst_n_works_in_the_evaluator_on_an_export(trainer_for, domains, tmp_path):
    import evaluate

    from hf_fairda import WORST_N

    trainer = trainer_for("fairem", "dinov2", max_steps=-1)
    scores = evaluate.evaluator("image-classification").compute(
        str(exported(trainer, tmp_path / "model")),
        load_domain(domains[1]),
        metric=evaluate.load(WORST_N, n=1),
        label_mapping={name: index for index, name in enumerate(CLASSES)},
    )
    assert scores["worst_1"] == trainer.evaluate()["eval_worst_1"]
