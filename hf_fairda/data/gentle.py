"""The default augmentation: what another camera, angle or light would do. It never mirrors, or cuts most away."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

# The widest changes either way. Those of size and light are logarithms.
_TURN, _SHEAR, _SHIFT, _ZOOM, _STRETCH = 0.26, 0.15, 0.15, 0.25, 0.12
_SATURATION, _CONTRAST, _BRIGHTNESS, _TINT = 0.6, 0.6, 0.4, 0.15
_BLURRED_SHARE, _BLUR_FACTOR, _UNBLURRED_SIDE = 0.2, 4, 32
_PATCH_SIDE = 0.2  # Of the image's.
_WHITE = 255


def draw_warps(rng: np.random.Generator, count: int) -> np.ndarray:
    """Affine maps [count, 2, 3], as `draw_crops` gives."""
    turn, shear, zoom, *others = rng.uniform(-1, 1, (7, count))
    cos, sin = np.cos(_TURN * turn), np.sin(_TURN * turn)
    (wide, tall), (right, down) = np.exp(_ZOOM * zoom + _STRETCH * np.array(others[:2])), _SHIFT * np.array(others[2:])
    maps = [[cos * wide, (_SHEAR * shear - sin) * tall, right], [sin * wide, cos * tall, down]]
    return np.array(maps, np.float32).transpose(2, 0, 1)


def draw_looks(rng: np.random.Generator, count: int) -> np.ndarray:
    """[count, 9]: the logarithms of saturation, contrast and three gains, a flag for blur, and a patch's x, y and side.

    Zeros change nothing.
    """
    looks = rng.uniform(-1, 1, (count, 9)) * [_SATURATION, _CONTRAST, *[_TINT] * 3, 1, 1, 1, 0]
    looks[:, 2:5] += _BRIGHTNESS * rng.uniform(-1, 1, (count, 1))
    looks[:, 5], looks[:, 8] = rng.random(count) < _BLURRED_SHARE, _PATCH_SIDE
    return looks.astype(np.float32)


def apply_looks(pixels: Tensor, looks: Tensor) -> Tensor:
    """[N, 3, H, W] floats in 0..255, changed by their `looks`."""
    saturation, contrast, gains, blur, x, y, side = looks[..., None, None].split([1, 1, 3, 1, 1, 1, 1], dim=1)
    pixels = torch.lerp(pixels.mean(1, keepdim=True), pixels, saturation.exp())
    pixels = torch.lerp(pixels.mean((1, 2, 3), keepdim=True), pixels, contrast.exp()) * gains.exp()
    height, width = pixels.shape[2:]
    if (factor := min(_BLUR_FACTOR, min(height, width) // _UNBLURRED_SIDE)) > 1:
        blurred = F.interpolate(F.avg_pool2d(pixels, factor), (height, width), mode="bilinear")
        pixels = torch.lerp(pixels, blurred, blur)
    rows, columns = (torch.linspace(-1, 1, length, device=pixels.device) for length in (height, width))
    hidden = ((rows[:, None] - y).abs() < side) & ((columns - x).abs() < side)
    return pixels.masked_fill(hidden, _WHITE / 2).clamp_(0, _WHITE)
