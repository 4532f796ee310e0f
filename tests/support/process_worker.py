"""One process of the multi-process tests: trains every case and saves its state and predictions."""

import os
import sys
from pathlib import Path

import torch
from tiny import make_trainer

from hf_fairda.features import encoder
from hf_fairda.methods import METHODS

# name: (method, backbone, frozen, resumed)
CASES = {name: (f"{name}+vill", "timm_clip" if name == "pda" else "timm_vit", True, False) for name in METHODS}
CASES |= {f"tuned {name}": (f"{name}+vill", "dinov2", False, False) for name in ("centroida", "atdoc", "sentry")}
CASES |= {"batch norm": ("cdan+vill", "timm_cnn", False, False), "resumed": ("atdoc+vill", "dinov2", False, True)}


def train_case(name, folder, batch_size):
    method, family, frozen, resumed = CASES[name]
    data = [folder.parent / part for part in (family, "studio", "street")]
    settings = {
        "per_device_train_batch_size": batch_size,
        "max_steps": -1 if name == "fairem" else 4,
        "save_strategy": "steps",
        "save_steps": 2,
    }
    trainer = make_trainer(*data, folder / name, method, frozen, **settings)
    trainer.train(folder / "tuned atdoc/checkpoint-2" if resumed else None)
    logits = torch.tensor(trainer.predict(trainer.eval_dataset).predictions)
    return trainer.model.state_dict() | {"logits": logits}


if __name__ == "__main__":
    folder, decoded, view = Path(sys.argv[1]), [], encoder.test_view
    encoder.test_view = lambda images, row, preprocessing: (
        decoded.append(images.path(row)) or view(images, row, preprocessing)
    )
    states = {"source_only": train_case("source_only", folder, 4), "decoded": list(decoded)}
    states |= {name: train_case(name, folder, 4) for name in CASES if name not in states}
    torch.save(states, folder / f"rank{os.environ['RANK']}.pt")
