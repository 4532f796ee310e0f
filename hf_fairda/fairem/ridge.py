"""Weighted ridge regression, with each row's score as if that row had been left out."""

import torch
from torch import Tensor

from .products import mapped
from .sampling import CHUNK_ROWS

_PENALTY = 0.3
_MOST_LEVERAGE = 0.999


class Ridge:
    """`rows` [N, D] are centred and about 1 long, and `weights` [N] about 1. It is solved once for any targets."""

    def __init__(self, rows: Tensor, weights: Tensor) -> None:
        chunks = list(zip(rows.split(CHUNK_ROWS), weights[:, None].split(CHUNK_ROWS), strict=True))
        gram = sum((chunk.T @ (chunk * weight)).double() for chunk, weight in chunks)
        self.rows, self.weights = rows, weights[:, None]
        self.inverse = torch.linalg.inv(gram + _PENALTY * torch.eye(rows.shape[1]))
        leverages = [
            weight * (mapped(chunk, self.inverse.float()) * chunk).sum(1, keepdim=True) for chunk, weight in chunks
        ]
        self.leverage = torch.cat(leverages).clamp(max=_MOST_LEVERAGE)

    def weight(self, targets: Tensor, start: int = 0) -> Tensor:
        """[C, D]: the part of the solution that comes from the rows from `start` on, for their targets [K, C]."""
        part = slice(start, start + len(targets))
        return (((targets * self.weights[part]).T @ self.rows[part]).double() @ self.inverse).float()

    def held_out(self, weight: Tensor, own: Tensor) -> Tensor:
        """[K, C]: the last rows' scores under the solution `weight`, less what their `own` targets added."""
        rows, leverage = (values[len(values) - len(own) :] for values in (self.rows, self.leverage))
        return mapped(rows, weight.T).addcmul_(leverage, own, value=-1).div_(1 - leverage)
