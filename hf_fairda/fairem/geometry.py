"""Class-balanced means, principal directions and whitening."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .products import mapped
from .sampling import sample_rows, seeded

TINY = 1e-12
_DIRECTION_ROWS = 4096
_DENSITY_ROWS = 2048
_MEANS_WEIGHT = 10
_IMAGINED_ROWS = 2
_ROUNDING = 1e-5
_DENSITY_ROUNDS = _SUBSPACE_ROUNDS = 3
_NARROW_WIDTH = 32
_HEIGHT = 2.0  # In units of the source's spread.
_UNMOVED_SHARE = 0.5  # Of the shift between the domains' means, which EM then estimates.


def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high`, and linear between."""
    return min(max((value - low) / (high - low), 0.0), 1.0)


def as_directions(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """EM sees only a row's direction, which says nearly all about a wide embedding but little about a few columns.

    So narrow rows are centred and raised into one more dimension, where each has a direction of its own.
    """
    if source.shape[1] >= _NARROW_WIDTH:
        return source, target
    source, target = source - source.mean(0), target - target.mean(0).lerp(source.mean(0), _UNMOVED_SHARE)
    height = _HEIGHT * float(source.square().sum(1).mean().sqrt())
    return F.pad(source, (0, 1), value=height), F.pad(target, (0, 1), value=height)


def one_hot(labels: Tensor, num_classes: int) -> Tensor:
    return torch.zeros(len(labels), num_classes).scatter_(1, labels[:, None], 1.0)


def class_means(rows: Tensor, membership: Tensor) -> Tensor:
    """[C, D] means under [N, C] weights. A class without weight gets zeros."""
    return membership.T @ rows / membership.sum(0).clamp(min=TINY)[:, None]


def centred_rows(scores: Tensor) -> Tensor:
    return scores - scores.mean(1, keepdim=True)


def relative_rarity(posterior: Tensor) -> Tensor:
    """[C]: an even share of the rows over each class's own, which is bounded for a class that has none."""
    mass = posterior.sum(0)
    return (mass.mean() + _IMAGINED_ROWS) / (mass + _IMAGINED_ROWS)


def correlation(scores: Tensor, labels: Tensor) -> float:
    """Between [N, C] scores and the one-hot labels, with the classes about equally weighted; 0 if it is negative."""
    members = one_hot(labels, scores.shape[1])
    weights = F.normalize(relative_rarity(members)[labels], p=1, dim=0)
    first, second = ((side - weights @ side) * weights[:, None].sqrt() for side in (centred_rows(scores), members))
    return max(0.0, float(F.cosine_similarity(first.flatten(), second.flatten(), dim=0)))


def balanced_weights(labels: Tensor) -> Tensor:
    """Row weights that sum to 1 and give every class the same total."""
    weights = 1 / labels.bincount()[labels]
    return weights / weights.sum()


def cluster_balanced_mean(rows: Tensor) -> Tensor:
    """A mean that weighs each row by the inverse of its density, so that a large class counts little more."""
    rows = rows[sample_rows(len(rows), _DENSITY_ROWS)]
    mean = rows.mean(0)
    for _ in range(_DENSITY_ROUNDS):
        unit = F.normalize(rows - mean)
        density = (unit @ unit.T).relu_().square_().sum(1)
        mean = F.normalize(1 / density.clamp(min=1), p=1, dim=0) @ rows
    return mean


def presence(mass: Tensor) -> Tensor:
    """Class weights that sum to 1: about equal for the classes that have rows, and 0 for the others."""
    present = mass / (mass + 1)
    return present / present.sum().clamp(min=TINY)


def unit_scale(centred: Tensor, origin: Tensor) -> float:
    """The factor that makes the rows 1 long on average, or 0 where they are constant up to rounding."""
    length = float(centred.norm(dim=1).mean())
    return 1 / length if length > _ROUNDING * float(origin.norm()) else 0.0


def scatter(rows: Tensor) -> Tensor:
    return rows.T @ rows / len(rows)


def principal_directions(source: Tensor, source_labels: Tensor, target: Tensor, count: int) -> Tensor:
    """[D, at most `count`] orthonormal directions of most variance within the domains, by subspace iteration.

    The two domains weigh the same, and so do the source's classes. The source's class means weigh extra, so that
    the directions that separate classes are kept even where other variation is larger.
    """
    if count >= source.shape[1]:
        return torch.eye(source.shape[1])
    means = class_means(source, one_hot(source_labels, int(source_labels.max()) + 1))
    means = (means - means.mean(0)) * math.sqrt(_MEANS_WEIGHT / len(means))
    kept = sample_rows(len(source), _DIRECTION_ROWS)
    source, weights = source[kept], balanced_weights(source_labels[kept])
    target = target[sample_rows(len(target), _DIRECTION_ROWS)]
    source_spread = (source - weights @ source) * weights[:, None].sqrt()
    target_spread = (target - target.mean(0)) / math.sqrt(len(target))
    return top_directions(torch.cat([means, source_spread, target_spread]), count)


def top_directions(rows: Tensor, count: int) -> Tensor:
    """[D, at most `count`]: an orthonormal basis of the directions in which the rows are longest."""
    basis = torch.randn(rows.shape[1], min(count, len(rows)), generator=seeded())
    for _ in range(_SUBSPACE_ROUNDS):
        basis = torch.linalg.qr(rows.T @ mapped(rows, basis)).Q
    return basis


def shrink(covariance: Tensor, shrinkage: float) -> Tensor:
    """The covariance at a mean variance of 1, moved towards the identity."""
    unit = covariance / covariance.diagonal().mean().clamp(min=TINY)
    return (1 - shrinkage) * unit + shrinkage * torch.eye(len(unit))


def whitener(covariance: Tensor, shrinkage: float) -> Tensor:
    """The matrix W for which `rows @ W` is white under the shrunk covariance."""
    root = torch.linalg.cholesky(shrink(covariance.double(), shrinkage))
    return torch.linalg.solve_triangular(root, torch.eye(len(root), dtype=root.dtype), upper=False).T.float()
