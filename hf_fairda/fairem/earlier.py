"""Adapts a model again, from its head and its `Summary` in place of the source."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .both_domains import Affine, widened
from .coverage import counted_coverage
from .geometry import centred_rows, ramp
from .priors import evening_bias, sharpness_for
from .sampling import balanced_rows

_SURENESS, _PULL = 0.8, 0.5
_GUESSED_SHARE, _LEAST_GUESSES, _MOST_GUESSES = 0.5, 2, 8192
_STRAY_SHARE = 0.1  # Of an even share: a class that is predicted less often does not count as present.
_LEAST_TRUST = 0.2
_UNSUITED, _SUITED = 0.75, 0.9
_FEW_CHANGES, _MANY_CHANGES = 0.1, 0.3


class Earlier(NamedTuple):
    """The head that a model came with, among all the new model's classes, and the [K] known `classes` of its own."""

    head: Affine
    classes: Tensor

    @classmethod
    def among(cls, num_classes: int, classes: Tensor, head: Affine, unknown_class: int | None) -> "Earlier":
        """From the [K, D] head of those classes."""
        return cls(
            widened(head, classes, num_classes), classes[classes != (-1 if unknown_class is None else unknown_class)]
        )

    def guesses(self, target: Tensor, covered: Tensor, taught: Tensor) -> tuple[Tensor, Tensor]:
        """Rows and labels for the classes that are not `covered`: those that the centred head is surest of."""
        logits = centred_rows((target - target.mean(0)) @ self.head[0][self.classes].T)
        logits *= sharpness_for(logits, _SURENESS)
        log_posterior = (logits + evening_bias(logits, _PULL)).log_softmax(1)
        counts = _GUESSED_SHARE * log_posterior.argmax(1).bincount(minlength=len(self.classes))
        counts = counts.long().clamp(_LEAST_GUESSES, len(target)) * ~torch.isin(self.classes, covered)
        log_posterior[(taught[:, None] >= 0) & (taught[:, None] != self.classes)] = -torch.inf
        rows = torch.cat([log_posterior[:, at].topk(count).indices for at, count in enumerate(counts.tolist())])
        labels = self.classes.repeat_interleave(counts)
        kept = balanced_rows(labels, _MOST_GUESSES)
        return rows[kept], labels[kept]

    def trust_by_summary(self, stand_ins: Tensor, labels: Tensor, shift: float) -> float:
        """A new head's share beside this one: small where this one suits the earlier target and `shift` is 0."""
        suits = ramp(float((F.linear(stand_ins, *self.head).argmax(1) == labels).float().mean()), _UNSUITED, _SUITED)
        return 1 - (1 - _LEAST_TRUST) * (1 - shift) * suits

    def trust_by_guesses(self, target: Tensor, pseudo_labels: Tensor) -> float:
        """The same without a summary: whole only where the new labels are clearly other than the head's own."""
        before = F.linear(target, *self.head).argmax(1)
        changed = ramp(float((before != pseudo_labels).float().mean()), _FEW_CHANGES, _MANY_CHANGES)
        # Guesses fill every class, whatever the target holds.
        common = before.bincount()[before] >= _STRAY_SHARE * len(before) / len(self.classes)
        return (_LEAST_TRUST + (1 - _LEAST_TRUST) * changed) * counted_coverage(before[common], len(self.classes))
