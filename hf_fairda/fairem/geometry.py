"""Class-balanced means, principal directions and whitening."""

import torch
from torch import Tensor

from .sampling import sample_rows, seeded

TINY = 1e-12
_DIRECTION_ROWS = 8192


def one_hot(labels: Tensor, num_classes: int) -> Tensor:
    return torch.zeros(len(labels), num_classes).scatter_(1, labels[:, None], 1.0)


def class_means(rows: Tensor, membership: Tensor) -> Tensor:
    """[C, D] means under [N, C] weights. A class without weight gets zeros."""
    return membership.T @ rows / membership.sum(0).clamp(min=TINY)[:, None]


def balanced_weights(labels: Tensor) -> Tensor:
    """Row weights that sum to 1 and give every class the same total."""
    weights = 1 / labels.bincount()[labels]
    return weights / weights.sum()


def presence(mass: Tensor) -> Tensor:
    """Class weights that sum to 1: about equal for the classes that have rows, and 0 for the others."""
    present = mass / (mass + 1)
    return present / present.sum().clamp(min=TINY)


def scatter(rows: Tensor) -> Tensor:
    return rows.T @ rows / len(rows)


def principal_directions(source: Tensor, source_labels: Tensor, target: Tensor, count: int) -> Tensor:
    """[D, at most `count`] orthonormal directions of most variance within the domains, by subspace iteration.

    The two domains weigh the same, and so do the source's classes.
    """
    if count >= source.shape[1]:
        return torch.eye(source.shape[1])
    kept = sample_rows(len(source), _DIRECTION_ROWS)
    source, weights = source[kept], balanced_weights(source_labels[kept])
    target = target[sample_rows(len(target), _DIRECTION_ROWS)]
    rows = torch.cat(
        [(source - weights @ source) * weights[:, None].sqrt(), (target - target.mean(0)) / len(target) ** 0.5]
    )
    basis = torch.randn(rows.shape[1], min(count, len(rows)), generator=seeded())
    for _ in range(3):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    return basis


def shrink(covariance: Tensor, shrinkage: float) -> Tensor:
    """The covariance at a mean variance of 1, moved towards the identity."""
    unit = covariance / covariance.diagonal().mean().clamp(min=TINY)
    return (1 - shrinkage) * unit + shrinkage * torch.eye(len(unit))


def whitener(covariance: Tensor, shrinkage: float) -> Tensor:
    """The matrix W for which `rows @ W` is white under the shrunk covariance."""
    root = torch.linalg.cholesky(shrink(covariance.double(), shrinkage))
    return torch.linalg.solve_triangular(root, torch.eye(len(root), dtype=root.dtype), upper=False).T.float()
