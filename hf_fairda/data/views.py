"""The images a model trains on: decoded once at a reduced size, then cropped and flipped in batches on the device."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from hf_fairda.data.gentle import draw_warps
from hf_fairda.runtime.devices import Runtime

#: Training images are squashed to the input size over this: 256 pixels for a 224-pixel input, as in the papers.
CROP_SHARE = 0.875
# A GPU would wait for decoding. A CPU's step dwarfs it, except on small images, of which thousands fit here.
_KEPT_BYTES_ON_CPU, _KEPT_BYTES = 2**26, 2**30
_GLOBAL_RNG = Lock()


def kept_bytes(runtime: Runtime) -> int:
    """How much memory one collection of decoded images may take."""
    return _KEPT_BYTES_ON_CPU if runtime.device.type == "cpu" else _KEPT_BYTES


def squashed(open_image: Callable[[int, int], Image.Image], size: tuple[int, int], row: int) -> np.ndarray:
    """[H, W, 3], with a margin around `size` to crop from."""
    height, width = (round(side / CROP_SHARE) for side in size)
    return np.asarray(open_image(row, max(height, width)).resize((width, height), Image.Resampling.BILINEAR))


class DecodedImages:
    """uint8 images [H, W, 3] of one size, decoded on threads and kept while they fit in a fixed amount of memory."""

    def __init__(self, decode: Callable[[int], np.ndarray], runtime: Runtime) -> None:
        self._decode = decode
        self.kept_rows = kept_bytes(runtime) // decode(0).nbytes
        self.pool = ThreadPoolExecutor(runtime.threads)
        self.decoded: dict[int, Future[np.ndarray]] = {}

    def start(self, rows: Sequence[int]) -> None:
        for row in rows:
            if row not in self.decoded:
                self.decoded[row] = self.pool.submit(self._decode, row)

    def take(self, rows: Sequence[int]) -> Tensor:
        """[N, 3, H, W], channels-last."""
        self.start(rows)
        pixels = np.stack([self.decoded[row].result() for row in rows])
        for row in rows:
            if row >= self.kept_rows:
                self.decoded.pop(row, None)
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)


def draw_crops(rng: np.random.Generator, count: int, augmentation: str) -> np.ndarray:
    """Affine maps [count, 2, 3] from an output's coordinates to its image's, both in -1..1."""
    if augmentation == "gentle":
        return draw_warps(rng, count)
    extent = np.full((count, 2), CROP_SHARE)
    if augmentation == "resized_crop":
        # 8% to 100% of the area at a ratio of 3/4 to 4/3: the first of ten draws that fits, or else the whole image.
        area = rng.uniform(0.08, 1, (count, 10))
        ratio = np.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3), (count, 10)))
        drawn = np.sqrt(np.stack([area * ratio, area / ratio], axis=2))
        extent = drawn[np.arange(count), (drawn <= 1).all(2).argmax(1)].clip(max=1)
    crops = np.zeros((count, 2, 3), np.float32)
    crops[:, 0, 0], crops[:, 1, 1] = extent.T
    if augmentation != "none":
        crops[:, :, 2] = rng.uniform(-1, 1, (count, 2)) * (1 - extent)
        crops[:, 0, 0] *= rng.choice([-1, 1], count)
    return crops


def apply_crops(pixels: Tensor, crops: Tensor, size: tuple[int, int]) -> Tensor:
    """[N, 3, H, W] uint8 to [N, 3, *size] floats in 0..255."""
    grid = F.affine_grid(crops, [len(pixels), 3, *size], align_corners=False)
    return F.grid_sample(pixels.float(), grid, padding_mode="border", align_corners=False)


def strong_view(pixels: Tensor, seed: int) -> Tensor:
    """SENTRY's RandAugment (three operations at magnitude 2) of one [3, H, W] uint8 image."""
    from torchvision.transforms.v2 import RandAugment

    # torchvision draws from the global generator only.
    with _GLOBAL_RNG, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return RandAugment(num_ops=3, magnitude=2)(pixels)
