"""How unlike a row is to those that a model was fitted to, and what that does to its logits."""

from typing import NamedTuple

import torch
from torch import Tensor

_STILL_USUAL, _STRANGE = 1.05, 1.3
_LEAST_SHARPNESS = 0.01  # Above 0, so that the classes keep their order.


class Familiarity(NamedTuple):
    """A Gaussian with this `centre` and `spread` [D], whose distances shrink by `kept` [r] along `axes` [r, D]."""

    centre: Tensor
    spread: Tensor
    axes: Tensor
    kept: Tensor
    #: The distance that counts as 1.
    reach: float
    unknown_class: int | None

    def distances(self, rows: Tensor) -> Tensor:
        """[N]: Mahalanobis distances, over the reach."""
        rows = (rows.float() - self.centre) / self.spread
        return (rows - (rows @ self.axes.T * (1 - self.kept)) @ self.axes).norm(dim=1) / self.reach

    def tempered(self, logits: Tensor, rows: Tensor) -> Tensor:
        """Flatten the logits of strange rows. The strangest go to the unknown class, where there is one."""
        strangeness = (self.distances(rows)[:, None] - _STILL_USUAL) / (_STRANGE - _STILL_USUAL)
        flat = logits * (1 - strangeness).clamp(_LEAST_SHARPNESS, 1.0)
        if self.unknown_class is None:
            return flat
        flat = logits.where(logits.argmax(1, keepdim=True) == self.unknown_class, flat)
        is_lifted = (torch.arange(logits.shape[1]) == self.unknown_class) & (strangeness >= 1)
        return (flat.amax(1, keepdim=True) + strangeness).where(is_lifted, flat)
