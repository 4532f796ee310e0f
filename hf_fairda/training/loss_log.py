"""Running means of the loss terms, kept on the device so that a step never waits for it."""

import torch
from torch import Tensor

from hf_fairda.errors import FairDAError


class LossLog:
    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}
        self.counts: dict[str, int] = {}

    def add(self, terms: dict[str, Tensor]) -> None:
        """Once a term is not finite the sums stop, so they still show which one was first."""
        healthy = torch.stack(list(self.sums.values())).sum().isfinite() if self.sums else None
        for name, term in terms.items():
            value = term.detach() if healthy is None else term.detach().where(healthy, 0)
            self.sums[name] = self.sums.get(name, 0) + value
            self.counts[name] = self.counts.get(name, 0) + 1

    def check(self, step: int) -> None:
        if broken := [name for name, total in self.sums.items() if not total.isfinite()]:
            raise diverged(f"The loss term {', '.join(map(repr, broken))}", step)

    def pop_means(self) -> dict[str, float]:
        means = {f"loss_{name}": total.item() / self.counts[name] for name, total in self.sums.items()}
        self.sums, self.counts = {}, {}
        return means


def diverged(what: str, step: int) -> FairDAError:
    return FairDAError(
        f"{what} became NaN or infinite by step {step}. Earlier checkpoints are kept. "
        "Try a lower --learning_rate, or --max_grad_norm 1."
    )
