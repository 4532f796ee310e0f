"""Text towers give their own library's logits, and SigLIP exports as a stock model."""

import pytest
import torch
import transformers
from tiny import CLASSES

from hf_fairda import load_model
from hf_fairda.features.names import zero_shot

PIXELS = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def test_siglips_logits_are_its_own_and_are_cached(backbone, monkeypatch):
    folder, texts = backbone("siglip"), ["A blue sky", "a red photo"]
    encoder, model = load_model(folder, CLASSES).backbone, transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    ids = tokenizer([text.lower() for text in texts], padding="max_length", max_length=8, return_tensors="pt").input_ids
    expected = model(input_ids=ids, pixel_values=PIXELS).logits_per_image - model.logit_bias
    for _ in range(2):
        torch.testing.assert_close(zero_shot(encoder.text, [[text] for text in texts], encoder(PIXELS)), expected)
        monkeypatch.setattr(type(encoder.text), "embed", None)


@torch.no_grad()
def test_a_timm_clips_sentences_give_what_pdas_prompts_do(backbone):
    encoder = load_model(backbone("timm_clip"), CLASSES).backbone
    logits = zero_shot(encoder.text, [[f"a photo of a {name}."] * 2 for name in CLASSES], encoder(PIXELS))
    expected = encoder.text.load(CLASSES).zero_shot(encoder(PIXELS))
    torch.testing.assert_close(logits.log_softmax(1), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"image_size": 48}, {"freeze_backbone": False, "max_steps": 2, "method_args": "undo_doubtful=false"}],
    ids=str,
)
def test_siglip_exports_as_a_stock_timm_model(adapt_tiny, tmp_path, options):
    run = adapt_tiny(family="siglip", **options)
    table, classify = run.predict(), transformers.pipeline("image-classification", model=str(tmp_path / "out/model"))
    assert run.results["run"]["export"] == "timm"
    assert [classify(path)[0]["label"] for path in table.path] == table.prediction.tolist()
