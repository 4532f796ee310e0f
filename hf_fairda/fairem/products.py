"""Matrix products over many rows. As 1 x 1 convolutions they go to oneDNN, which on AMD's CPUs is far ahead of MKL."""

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

_LEAST_MULTIPLICATIONS = 2**28


def mapped(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix`, for [N, D] and [D, K]."""
    if not _is_large(rows, matrix):
        return rows @ matrix
    return torch.conv2d(_as_image(rows), matrix.T.contiguous()[:, :, None, None])[0, :, :, 0].T


def summed(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`, for [N, K] and [N, D]."""
    if not _is_large(left, right):
        return left.T @ right
    return conv2d_weight(_as_image(right), (left.shape[1], right.shape[1], 1, 1), _as_image(left)).flatten(1)


def _is_large(first: Tensor, second: Tensor) -> bool:
    is_many = first.numel() * second.shape[1] >= _LEAST_MULTIPLICATIONS
    return is_many and first.dtype == torch.float32 and torch.backends.mkl.is_available()


def _as_image(rows: Tensor) -> Tensor:
    """[1, D, N, 1], channels-last."""
    return rows.contiguous().view(1, len(rows), 1, -1).permute(0, 3, 1, 2)
