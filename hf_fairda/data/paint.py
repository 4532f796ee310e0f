"""Colour for a source that has none, where the target does. Such a source's classes cannot depend on colour."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_LOOKED_AT = 200
_GREY, _COLOURFUL = 2, 12  # An image's mean range over its channels, of 255.
_PAINTED_SHARE, _LEAST_CONTRAST, _MOTTLE = 0.5, 0.25, 0.25
_GRID, _WHITE = 8, 255


def lacks_colour(source: Iterable[np.ndarray], target: Iterable[np.ndarray]) -> bool:
    """Whether all of the source's first images [H, W, 3] are grey, and most of the target's are colourful."""

    def colour(image: np.ndarray) -> float:
        return float(np.ptp(image, axis=2).mean())

    is_grey = all(colour(image) < _GREY for image in islice(source, _LOOKED_AT))
    return is_grey and bool(np.median([colour(image) for image in islice(target, _LOOKED_AT)]) > _COLOURFUL)


def draw_paints(rng: np.random.Generator, count: int) -> np.ndarray:
    """[count, 2, 3, 8, 8], from 0 to 1: the mottled colours that black and white become. Half change nothing."""
    black = rng.random((count, 3, 1, 1))
    white = (black + rng.uniform(_LEAST_CONTRAST, 1 - _LEAST_CONTRAST, black.shape)) % 1

    def noise(channels: int, side: int) -> np.ndarray:
        cells = torch.from_numpy(rng.standard_normal((2 * count, channels, side, side)))
        return F.interpolate(cells, _GRID, mode="bilinear").unflatten(0, (count, 2)).numpy()

    mottle = _MOTTLE * rng.random((count, 2, 1, 1, 1)) * (noise(1, 3) + noise(1, _GRID) + noise(3, 4) / 2)
    paints = (np.stack([black, white], 1) + mottle).clip(0, 1).astype(np.float32)
    paints[rng.random(count) >= _PAINTED_SHARE] = np.arange(2).reshape(2, 1, 1, 1)
    return paints


def apply_paints(pixels: Tensor, paints: np.ndarray) -> Tensor:
    """[N, 3, H, W] uint8 images in their `paints`."""
    colours = F.interpolate(torch.from_numpy(paints).flatten(1, 2), pixels.shape[2:], mode="bilinear")
    black, white = colours.chunk(2, dim=1)
    return (_WHITE * black + (white - black) * pixels).round().to(torch.uint8)
