"""Made-up images of nothing, which teach a head what it should not be sure of."""

import io
from collections.abc import Iterator
from functools import cache

import datasets
import numpy as np
from PIL import Image

_SIDE = 224
_COLOURS = ("black", "white", "grey", "red", "green", "blue")
#: Cells along a side, from gradients to pixel noise.
_GRAINS = (2, 6, 24, _SIDE)


def _pictures() -> Iterator[Image.Image]:
    rng = np.random.default_rng(0)
    yield from (Image.new("RGB", (_SIDE, _SIDE), colour) for colour in _COLOURS)
    for cells in _GRAINS:
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        smooth = noise.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
        yield from (smooth, smooth.convert("L"))
        if _GRAINS[0] < cells < _SIDE:
            yield noise.resize((_SIDE, _SIDE), Image.Resampling.NEAREST)


@cache
def blank_images() -> datasets.Dataset:
    """Plain colours, gradients and noise."""
    files = []
    for picture in _pictures():
        picture.save(file := io.BytesIO(), "BMP")  # Its bytes, which key the cache, do not depend on a compressor.
        files.append({"bytes": file.getvalue(), "path": None})
    return datasets.Dataset.from_dict({"image": files}, datasets.Features(image=datasets.Image()))
