"""What a model remembers of the features that it learnt from, with nothing of any single row."""

from typing import NamedTuple

import torch
from torch import Tensor

from .familiarity import Familiarity
from .geometry import TINY, class_means, one_hot, top_directions
from .sampling import balanced_rows, seeded
from .sources import shift_between

#: A class with fewer different rows has no mean in the summary.
LEAST_CLASS_ROWS = 5
_LEAST_ROWS, _MOST_ROWS = 20, 8192
_DIRECTIONS, _ROWS_PER_DIRECTION = 48, 10
_MOST_OF_ONE_ROW = 0.2  # Of the variance along a direction that is kept.
_USUAL_QUANTILE = 0.975
_DOUBTED_ROWS = 5  # A few rows understate how far the next may lie.
_LEAST_SPREAD = 0.05  # Of the columns' mean spread.
_DRAWN_PER_CLASS = 40


class Summary(NamedTuple):
    """Gaussian classes with one covariance, placed as in the target."""

    #: [K] class ids, and their [K, D] means.
    classes: Tensor
    means: Tensor
    #: [r, D]: the main directions within the classes, each as long as the deviation along it.
    directions: Tensor
    #: [D]: the deviation that those leave.
    spread: Tensor
    #: [D], from the source to the target.
    shift: Tensor
    #: The distance within which nearly all rows lay, measured on rows that the summary had not seen.
    reach: Tensor

    @classmethod
    def of(cls, source: Tensor, labels: Tensor, target: Tensor, pseudo_labels: Tensor) -> "Summary | None":
        """Rows with the label -1 are left out. `None` where there are too few rows to hide each of them."""
        (source, labels), (target, pseudo_labels) = _some(source, labels), _some(target, pseudo_labels)
        if len(source) + len(target) < _LEAST_ROWS:
            return None
        shift = shift_between(source, labels, target, pseudo_labels)
        rows, labels = torch.cat([source + shift, target]), torch.cat([labels, pseudo_labels])
        unseen = torch.randperm(len(rows), generator=seeded()) % 3 == 0
        summary, trial = cls._fit(rows, labels, shift), cls._fit(rows[~unseen], labels[~unseen], shift)
        distances = trial.familiarity().distances(torch.cat([source, target])[unseen])
        by_domain = distances.tensor_split([int(unseen[: len(source)].sum())])
        reach = max(part.quantile(_USUAL_QUANTILE) for part in by_domain if len(part))
        reach = reach * (1 + _DOUBTED_ROWS / len(distances))
        shown = labels.bincount()[summary.classes] >= LEAST_CLASS_ROWS
        if not shown.any():
            return None
        return summary._replace(classes=summary.classes[shown], means=summary.means[shown], reach=reach)

    @classmethod
    def _fit(cls, rows: Tensor, labels: Tensor, shift: Tensor) -> "Summary":
        classes, labels = labels.unique(return_inverse=True)
        means = class_means(rows, one_hot(labels, len(classes)))
        residuals = (rows - means[labels]) / len(rows) ** 0.5
        basis = top_directions(residuals, min(_DIRECTIONS, len(rows) // _ROWS_PER_DIRECTION))
        shares, deviations, axes = torch.linalg.svd(residuals @ basis, full_matrices=False)
        directions = (deviations[:, None] * axes @ basis.T)[shares.square().amax(0) <= _MOST_OF_ONE_ROW]
        spread = (residuals.square().sum(0) - directions.square().sum(0)).clamp(min=TINY).sqrt()
        return cls(classes, means, directions, spread.clamp(min=_LEAST_SPREAD * spread.mean()), shift, torch.ones(()))

    def familiarity(self, unknown_class: int | None = None) -> "Familiarity":
        """Under one Gaussian over all the classes and both domains."""
        origin = self.means.mean(0)
        between = (self.means - origin) / len(self.means) ** 0.5
        wide = (torch.cat([self.directions, between, self.shift[None] / 2]) / self.spread).double()
        _, deviations, axes = torch.linalg.svd(wide, full_matrices=False)
        kept = (1 + deviations.square()).rsqrt().float()
        reach = max(float(self.reach), TINY)
        return Familiarity(origin - self.shift / 2, self.spread, axes.float(), kept, reach, unknown_class)

    def drawn(self) -> tuple[Tensor, Tensor]:
        """Rows that stand in for a source, and their class ids."""
        generator, count = seeded(), _DRAWN_PER_CLASS * len(self.classes)
        noise = torch.randn(count, len(self.spread), generator=generator) * self.spread
        noise += torch.randn(count, len(self.directions), generator=generator) @ self.directions
        noise = noise.view(_DRAWN_PER_CLASS, len(self.classes), -1)
        return (self.means + noise - noise.mean(0)).flatten(0, 1), self.classes.repeat(_DRAWN_PER_CLASS)


def _some(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A bounded sample without copies, which would make a class of one row seem large."""
    kept = (labels >= 0).nonzero()[:, 0]
    kept = kept[balanced_rows(labels[kept], _MOST_ROWS // 2)]
    _, copies = rows[kept].unique(dim=0, return_inverse=True) if len(kept) else (None, kept)
    firsts = torch.full_like(kept, len(kept)).scatter_reduce_(0, copies, torch.arange(len(kept)), "amin")
    kept = kept[firsts[firsts < len(kept)].sort().values]
    return rows[kept], labels[kept]
