"""Linear maps of many rows. As 1 x 1 convolutions they go to oneDNN, which on AMD's CPUs is well ahead of MKL."""

import torch
from torch import Tensor

_LEAST_MULTIPLICATIONS = 2**28


def mapped(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix`, for [N, D] and [D, K]. Sums over many rows, as in `rows.T @ rows`, are slower this way."""
    is_large = rows.numel() * matrix.shape[1] >= _LEAST_MULTIPLICATIONS
    if not (is_large and rows.dtype == torch.float32 and torch.backends.mkl.is_available()):
        return rows @ matrix
    channels_last = rows.contiguous().view(1, len(rows), 1, -1).permute(0, 3, 1, 2)
    return torch.conv2d(channels_last, matrix.T.contiguous()[:, :, None, None])[0, :, :, 0].T
