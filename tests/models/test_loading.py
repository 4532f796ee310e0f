"""Each backbone and option works, or gets an error with the fix."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from tiny import BERT_LIKE, CLASSES, same_state, write_timm

from hf_fairda import FairDAError, embed, load_model

SMALL = BERT_LIKE | {"intermediate_size": 64}


def test_integer_labels_become_names(backbone):
    assert load_model(backbone(), [0, 1, 2]).labels == load_model(backbone(), np.arange(3)).labels == ["0", "1", "2"]


def test_a_size_of_two_sides_is_named(backbone):
    with pytest.raises(FairDAError, match="side of a square"):
        load_model(backbone(), CLASSES, image_size=(48, 96))


def test_a_timm_folder_may_hold_a_pth_file(backbone, tmp_path):
    folder = shutil.copytree(backbone(), tmp_path / "model")
    torch.save(load_file(folder / "model.safetensors"), folder / "best.pth")
    (folder / "model.safetensors").unlink()
    assert same_state(load_model(folder, CLASSES).backbone, load_model(backbone(), CLASSES).backbone)
    for name in (folder / "best.pth", shutil.copy(folder / "best.pth", tmp_path)):
        with pytest.raises(FairDAError, match="folder"):
            load_model(name, CLASSES)


def test_a_one_channel_timm_model_is_named(tmp_path):
    write_timm(tmp_path, "resnet18", {"channels": [8, 8, 8, 8], "layers": [1, 1, 1, 1], "in_chans": 1})
    with pytest.raises(FairDAError, match="RGB"):
        load_model(tmp_path, CLASSES)
    config = json.loads((tmp_path / "config.json").read_bytes())
    config["pretrained_cfg"] |= {"input_size": [1, 32, 32], "mean": [0.5], "std": [0.5]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(FairDAError, match="1-channel"):
        load_model(tmp_path, CLASSES)


def test_a_masked_autoencoder_sees_every_patch(tmp_path, domains):
    (network := transformers.ViTMAEModel(transformers.ViTMAEConfig(**SMALL))).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    encoder, pixels = load_model(tmp_path, CLASSES).backbone, torch.rand(2, 3, 32, 32)
    network.config.mask_ratio = 0.0
    torch.testing.assert_close(encoder(pixels), network.eval()(pixels).last_hidden_state.mean(1))
    assert embed(domains[0], tmp_path).shape == (18, 32)


def test_naflex_is_refused_with_a_model_that_works(tmp_path):
    settings = {key: value for key, value in SMALL.items() if key != "image_size"}
    transformers.Siglip2VisionModel(transformers.Siglip2VisionConfig(**settings)).save_pretrained(tmp_path)
    transformers.Siglip2ImageProcessor(patch_size=8).save_pretrained(tmp_path)
    with pytest.raises(FairDAError, match="siglip2-base-patch16-224"):
        load_model(tmp_path, CLASSES)
