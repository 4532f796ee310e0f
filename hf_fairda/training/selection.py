"""Chooses which of a run's models to deliver."""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from hf_fairda.runtime.files import staged
from hf_fairda.training.checkpoints import load_weights, save_weights

_CANDIDATE_COUNT = 10
_FOLDER = "candidates"


def candidate_files(output_dir: Path) -> list[Path]:
    found = (output_dir / _FOLDER).glob("step-*")
    return [path for path in found if re.fullmatch(r"step-\d+-(weights|evidence)\.safetensors", path.name)]


class Candidates:
    """The model at ten evenly spaced steps, kept on disk so that a resumed run makes the same choice."""

    def __init__(self, output_dir: Path, steps: int) -> None:
        self.folder = output_dir / _FOLDER
        self.steps = {-(-steps * index // _CANDIDATE_COUNT) for index in range(1, _CANDIDATE_COUNT + 1)}

    def add(self, step: int, model: nn.Module, target_logits: Tensor, oracle_score: float | None) -> None:
        save_weights(model, self._path(step, "weights"))
        evidence = {"predictions": target_logits.softmax(1).half()}
        if oracle_score is not None:
            evidence["oracle_score"] = torch.tensor(oracle_score)
        with staged(self._path(step, "evidence")) as draft:
            save_file(evidence, draft)

    def choose(self, rule: str, last_step: int) -> int:
        """`ensv` (Hu et al. 2024) takes the model that agrees most with the candidates' mean prediction."""
        steps = [step for step in sorted(self.steps, reverse=True) if step <= last_step]
        steps = [step for step in steps if self._path(step, "evidence").exists()]
        if not steps:
            return last_step
        if rule == "oracle":
            return max(steps, key=lambda step: self.evidence(step)["oracle_score"].item())
        total, labels = torch.zeros(()), {}
        for step in steps:
            predictions = self.evidence(step)["predictions"].float()
            total, labels[step] = total + predictions, predictions.argmax(1)
        consensus = total.argmax(1)
        return max(steps, key=lambda step: (labels[step] == consensus).sum().item())

    def evidence(self, step: int) -> dict[str, Tensor]:
        return load_file(self._path(step, "evidence"))

    def restore(self, step: int, model: nn.Module) -> None:
        load_weights(model, self._path(step, "weights"))

    def _path(self, step: int, part: str) -> Path:
        return self.folder / f"step-{step}-{part}.safetensors"
