"""Tiny random backbones and tiny coloured domains, so that whole runs take a fraction of a second."""

import json

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

CLASSES = ["blue", "green", "red"]
COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}
VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
TEXT = {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2}
BERT_LIKE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}


def write_domain(folder, per_class, shift=0, seed=0, names=CLASSES):
    rng = np.random.default_rng(seed)
    for name, colour, count in zip(names, COLOURS.values(), per_class, strict=False):
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = np.array(colour) + shift + rng.normal(0, 25, 3) + rng.normal(0, 30, (37, 45, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{index}.png")
    return folder


def write_timm(folder, architecture, model_args, num_classes=5):
    import timm

    model = timm.create_model(architecture, num_classes=num_classes, **model_args)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            layer.running_mean.normal_(std=0.1)
    save_file(model.state_dict(), folder / "model.safetensors")
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.9, "interpolation": "bicubic"}
    settings |= {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3], "fixed_input_size": "img_size" in model_args}
    settings |= {key: model.pretrained_cfg[key] for key in ("classifier", "first_conv")}
    config = {"architecture": architecture, "num_classes": num_classes, "model_args": model_args}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": settings}))


def write_timm_clip(folder):
    import open_clip

    write_timm(folder, "vit_base_patch16_clip_224", VIT, num_classes=24)
    (folder / "model.safetensors").unlink()
    vision = {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8}
    config = {"embed_dim": 24, "quick_gelu": True, "vision_cfg": vision, "text_cfg": TEXT}
    tensors = {name: tensor.contiguous() for name, tensor in open_clip.CLIP(**config).state_dict().items()}
    save_file(tensors, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))


def write_tokenizer(folder):
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    words = {word: index for index, word in enumerate(["<pad>", "<unk>", *CLASSES, "a", "photo", "of", "sky"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)


def write_transformers(folder, family):
    import transformers as hf

    cropping = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
    small = BERT_LIKE | {"intermediate_size": 64}
    if family == "dinov2":
        model, processor = hf.Dinov2Model(hf.Dinov2Config(**BERT_LIKE)), hf.BitImageProcessor(**cropping)
    elif family == "transformers_clip":
        text = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        model = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=small, projection_dim=24))
        processor = hf.CLIPImageProcessor(**cropping)
    elif family == "siglip":
        text = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        text |= {"vocab_size": 16, "max_position_embeddings": 8, "bos_token_id": None, "eos_token_id": None}
        model = hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=small))
        processor = hf.SiglipImageProcessor(size={"height": 32, "width": 32}, resample=2)
        write_tokenizer(folder)
    elif family == "transformers_vit":
        model = hf.ViTForImageClassification(hf.ViTConfig(**small, num_labels=7))
        processor = hf.ViTImageProcessor(size={"height": 32, "width": 32})
    else:
        model = hf.ResNetForImageClassification(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]))
        processor = hf.ConvNextImageProcessor(size={"shortest_edge": 32})
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def write_backbone(folder, family):
    folder.mkdir(parents=True, exist_ok=True)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if family == "timm_cnn":
            write_timm(folder, "resnet18", {"channels": [8, 8, 16, 16], "layers": [1, 1, 1, 1]})
        elif family == "timm_vit":
            write_timm(folder, "vit_tiny_patch16_224", VIT)
        elif family == "timm_distilled":
            write_timm(folder, "deit_tiny_distilled_patch16_224", VIT)
        elif family == "timm_clip":
            write_timm_clip(folder)
        else:
            write_transformers(folder, family)
    return folder


def make_trainer(backbone, source, target, output_dir, method="cdan", frozen=True, **settings):
    from hf_fairda import FairDAArguments, FairDATrainer, load_domain, load_model

    source = load_domain(source)
    target = load_domain(target) if not hasattr(target, "features") else target
    options = {key: settings.pop(key) for key in ("method_args", "callbacks", "eval_dataset") if key in settings}
    options |= settings.pop("trainer_options", {})
    # The default, FairEM on a frozen backbone, takes no steps. Every other run is cut short.
    steps = -1 if frozen and str(method).startswith("fairem") else 6
    defaults = {"max_steps": steps, "per_device_train_batch_size": 4, "disable_tqdm": True, "save_strategy": "no"}
    return FairDATrainer(
        load_model(backbone, source.features["label"].names, freeze_backbone=frozen),
        FairDAArguments(str(output_dir), **defaults | {"bf16": False, "use_cpu": True} | settings),
        method=method,
        train_dataset=source,
        target_dataset=target,
        **{"eval_dataset": target} | options,
    )


def same_state(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def files_in(folder):
    """Every file's bytes by its relative path, a run's lock aside."""
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
