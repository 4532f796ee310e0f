"""Stores and restores tiny examples of each file format. `python tests/support/stored_examples.py` stores today's.

No weights are kept: a tensor is stored as its name, shape and type, and its values follow from a formula.
"""

import json
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file, save_file

STORED = Path(__file__).parents[1] / "stored"
PIXELS = torch.arange(2 * 3 * 32 * 32).reshape(2, 3, 32, 32) * 37 % 101 / 50 - 1


def filled(name, shape, dtype):
    count = torch.Size(shape).numel()
    values = (((torch.arange(count) + 3) ** 2 * 31 + zlib.crc32(name.encode())) % 257 - 128).reshape(shape) / 512
    if "int" in dtype:
        return torch.arange(count).reshape(shape) if "position_ids" in name else torch.zeros(shape, dtype=torch.long)
    is_scale = len(shape) <= 1 and not name.endswith(("bias", "running_mean"))
    return values.abs() + 0.75 if is_scale else values


def write_images(root):
    for shade, domain in enumerate(("source", "target")):
        for index in range(6):
            (folder := root / domain / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 8), (200 * (index % 2), 40 * index, 90 * shade)).save(folder / f"{index}.ppm")


def restore(stored, folder):
    shutil.copytree(stored, folder, dirs_exist_ok=True)
    write_images(folder)
    for path in folder.rglob("*.layout.json"):
        tensors = {name: filled(name, *spec) for name, spec in json.loads(path.read_bytes()).items()}
        save_file(tensors, path.with_name("model.safetensors"), {"format": "pt"})
    for path in folder.rglob("optimizer.json"):
        optimizer = json.loads(path.read_bytes())
        state = {int(key): {"momentum_buffer": filled(key, shape, "")} for key, shape in optimizer["state"].items()}
        torch.save(optimizer | {"state": state}, path.with_suffix(".pt"))
        torch.save(json.loads(path.with_name("scheduler.json").read_bytes()), path.with_name("scheduler.pt"))
        write_generators(path.with_name("rng_state.pth"))
    return folder


def write_generators(path):
    import random

    import numpy as np

    states = {"python": random.Random(0).getstate(), "numpy": np.random.RandomState(0).get_state()}
    torch.save(states | {"cpu": torch.Generator().manual_seed(0).get_state()}, path)


def keep(folder, stored):
    stored.mkdir(parents=True)
    for path in folder.glob("*.json"):
        shutil.copy(path, stored)
    layout = {name: [list(t.shape), str(t.dtype)] for name, t in load_file(folder / "model.safetensors").items()}
    (stored / "model.layout.json").write_text(json.dumps(layout) + "\n")


def store(stored, scratch):
    from tiny import make_trainer, write_backbone

    from hf_fairda import load_model
    from hf_fairda.cli import main

    write_images(scratch)
    exports = {"timm": ("timm_vit", "fairem"), "transformers": ("dinov2", "fairem"), "pda": ("timm_clip", "pda")}
    exports |= {"relu_timm": ("timm_cnn", "mdd"), "relu_transformers": ("dinov2", "cdan")}
    for name, (family, method) in exports.items():
        backbone = write_backbone(scratch / family, family)
        trainer = make_trainer(backbone, scratch / "source", scratch / "target", scratch / name, method)
        trainer.train()
        trainer.save_model()
        keep(scratch / name / "model", stored / "exports" / name)
    work = restore(stored, scratch / "work")
    logits = {name: load_model(work / "exports" / name)(PIXELS).logits.tolist() for name in exports}
    (stored / "logits.json").write_text(json.dumps(logits) + "\n")

    words = ["--source", work / "source", "--target", work / "target", "--backbone", work / "exports/timm"]
    words += ["--method", "centroida+vill", "--max_steps", 4, "--save_steps", 2, "--bf16", "false"]
    assert main(["train", *map(str, words), "--output_dir", str(work / "out")]) == 0
    checkpoint, kept = work / "out/checkpoint-2", stored / "out/checkpoint-2"
    keep(checkpoint, kept)
    optimizer = torch.load(checkpoint / "optimizer.pt")
    optimizer["state"] = {key: list(value["momentum_buffer"].shape) for key, value in optimizer["state"].items()}
    (kept / "optimizer.json").write_text(json.dumps(optimizer) + "\n")
    (kept / "scheduler.json").write_text(json.dumps(torch.load(checkpoint / "scheduler.pt")) + "\n")
    for name in ("run.yaml", "results.json"):
        (stored / "out" / name).write_text((work / "out" / name).read_text().replace(f"{work}/", ""))


if __name__ == "__main__":
    from hf_fairda.runtime.files import FORMAT_VERSION

    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(store(STORED / f"v{FORMAT_VERSION}", Path(scratch).resolve()))
