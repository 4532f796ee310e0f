"""Weighted ridge regression, with each row's score as if that row had been left out."""

import torch
from torch import Tensor

_PENALTY = 0.3
_MOST_LEVERAGE = 0.999


class Ridge:
    """`rows` [N, D] are centred and about 1 long, and `weights` [N] about 1. It is solved once for any targets."""

    def __init__(self, rows: Tensor, weights: Tensor) -> None:
        gram = (rows.T @ (rows * weights[:, None])).double() + _PENALTY * torch.eye(rows.shape[1])
        self.rows, self.influence = rows, (rows @ torch.linalg.inv(gram).float()).mul_(weights[:, None])
        self.leverage = torch.einsum("nd,nd->n", self.influence, rows).clamp(max=_MOST_LEVERAGE)[:, None]

    def weight(self, targets: Tensor) -> Tensor:
        """[C, D], for targets [N, C]."""
        return targets.T @ self.influence

    def held_out(self, targets: Tensor, count: int) -> Tensor:
        """[count, C]: the scores of the last rows, each by the regression on all other rows."""
        rows, leverage, own = (values[len(values) - count :] for values in (self.rows, self.leverage, targets))
        return (rows @ self.weight(targets).T - leverage * own) / (1 - leverage)
