"""Small pieces of maths that several methods share."""

import math

import torch
from torch import Tensor


def ramp(position: float) -> float:
    """2 / (1 + exp(-u)) - 1: 0 at u = 0, and nearly 1 by u = 5."""
    return math.tanh(position / 2)


def reverse_gradient(tensor: Tensor, strength: float) -> Tensor:
    """The identity, with its gradient multiplied by -strength."""
    constant = tensor.detach()
    return constant - strength * (tensor - constant)


def entropy(probabilities: Tensor) -> Tensor:
    """[B, C] to [B]: -sum_c p log(p + 1e-5)."""
    return -(probabilities * (probabilities + 1e-5).log()).sum(1)


def certainty_weights(probabilities: Tensor) -> Tensor:
    """[B, C] to [B]: 1 + exp(-H(p)), rescaled to mean 1, without gradient."""
    weights = 1 + torch.exp(-entropy(probabilities.detach()))
    return weights / weights.mean()


def squared_distances(rows: Tensor, columns: Tensor) -> Tensor:
    """[N, d] and [M, d] to [N, M]."""
    return torch.addmm(rows.square().sum(1)[:, None] + columns.square().sum(1), rows, columns.T, alpha=-2).clamp(min=0)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """0 where the weights are all 0."""
    return (values * weights).sum() / weights.sum().clamp(min=1e-12)


def gaussian_kernels(distances: Tensor, bandwidth: Tensor) -> Tensor:
    """sum over m = -2..2 of exp(-distances / (2^m bandwidth)), with no gradient through the bandwidth."""
    scales = 2.0 ** torch.arange(-2, 3, device=distances.device) * bandwidth.detach().clamp(min=1e-8)
    return torch.exp(-distances[..., None] / scales).sum(-1)


def unbiased_mmd(kernel: Tensor) -> Tensor:
    """From the joint batch's kernel [2B, 2B]: both within-domain means off the diagonal, less twice the cross mean."""
    size = len(kernel) // 2
    within = kernel[:size, :size] + kernel[size:, size:]
    return (within.sum() - within.diagonal().sum()) / max(1, size * (size - 1)) - 2 * kernel[:size, size:].mean()
