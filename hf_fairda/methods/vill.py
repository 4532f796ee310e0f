"""VILL: a plug-in that favours the classes which the model rarely predicts on the target."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from hf_fairda.errors import FairDAError
from hf_fairda.models.heads import Head, MLPHead


@dataclass(eq=False, kw_only=True)
class Vill(nn.Module):
    citation: ClassVar[str] = "Learning Fair Domain Adaptation with Virtual Label Distribution (VILL)"

    alpha: float = 5.0
    beta: float = 0.05
    reweight: bool = True
    rebalance: bool = True
    #: Steps between updates of the class weights; 0 is a tenth of the run.
    vill_steps: int = 0

    def __post_init__(self) -> None:
        nn.Module.__init__(self)
        if min(self.alpha, self.beta, self.vill_steps) < 0:
            raise FairDAError("VILL's alpha, beta and vill_steps cannot be negative.")

    def setup(self, num_classes: int, steps: int) -> None:
        self.interval = self.vill_steps or max(1, steps // 10)
        self.weights = nn.Buffer(torch.full((num_classes,), 1 / num_classes))

    def refresh(self, target_logits: Tensor) -> None:
        """Eq. 2-4, from the whole target's logits [N, C]: w_c is proportional to 1 + alpha exp(-C N_c / N)."""
        rows, classes = target_logits.shape
        counts = target_logits.argmax(1).bincount(minlength=classes)
        weights = 1 + self.alpha * torch.exp(-counts * classes / rows)
        self.weights.copy_(weights / weights.sum())

    def shift_bias(self, head: Head, target_logits: Tensor) -> None:
        """In a run without steps: add log w [C] to the fitted bias, which is where either part would move it."""
        if not self.reweight and not (self.rebalance and self.beta):
            return
        if not isinstance(head, MLPHead) or head.classifier.bias is None:
            raise FairDAError("Without steps, VILL needs a head with a bias. Leave out +vill, or give --max_steps.")
        self.refresh(target_logits)
        head.classifier.bias.data += self.weights.to(head.classifier.bias.device).log()

    def weighted_mean(self, losses: Tensor, labels: Tensor) -> Tensor:
        """Eq. 5, from losses [B] and labels [B]: sum_i w[y_i] l_i / sum_i w[y_i]."""
        if not self.reweight:
            return losses.mean()
        weights = self.weights[labels]
        return weights @ losses / weights.sum()

    def rebalance_loss(self, target_logits: Tensor) -> Tensor:
        """Eq. 6-7, from logits [B, C]: beta KL(mean prediction || w)."""
        mean = target_logits.softmax(1).mean(0)
        return self.beta * mean @ (mean.clamp(min=1e-12).log() - self.weights.log())
