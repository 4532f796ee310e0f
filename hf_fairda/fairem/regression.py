"""Weighted multinomial regression."""

import torch
from torch import Tensor

from .priors import softmax
from .products import mapped
from .sampling import CHUNK_ROWS

_LOGIT_SCALE = 10.0
_HISTORY = 10


def regress(rows: Tensor, targets: Tensor, penalty: float, steps: int) -> tuple[Tensor, Tensor]:
    """The [C, D] weight and [C] bias minimising cross-entropy plus `penalty` |weight / _LOGIT_SCALE|^2 / C, by L-BFGS.

    `rows` are centred and about 1 long. `targets` [N, C] are soft labels times row weights, and sum to 1.
    """
    penalty /= targets.shape[1]
    solution = torch.zeros(targets.shape[1], rows.shape[1] + 1)
    weight, bias = solution[:, :-1], solution[:, -1]

    def objective() -> float:
        loss = penalty * weight.square().sum()
        solution.grad = gradient = torch.zeros_like(solution)
        gradient[:, :-1] = 2 * penalty * weight
        for chunk, wanted in zip(rows.split(CHUNK_ROWS), targets.split(CHUNK_ROWS), strict=True):
            logits = mapped(chunk, _LOGIT_SCALE * weight.T).add_(bias)
            loss -= (wanted * logits.log_softmax(1)).sum()
            error = softmax(logits) * wanted.sum(1, keepdim=True) - wanted
            gradient[:, :-1] += _LOGIT_SCALE * (error.T @ chunk)
            gradient[:, -1] += error.sum(0)
        return float(loss)

    torch.optim.LBFGS([solution], max_iter=steps, history_size=_HISTORY, line_search_fn="strong_wolfe").step(objective)
    return _LOGIT_SCALE * weight, bias
