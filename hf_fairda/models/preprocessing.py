"""Each backbone's own test-time preprocessing, split into geometry (per image) and normalisation (per batch)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from hf_fairda.errors import FairDAError
from hf_fairda.hub import PROCESSOR_CONFIG

_MAX_ASPECT = 16
_CONVNEXT_SQUASHES = 384  # From this side on, its processor does not crop.


@dataclass(frozen=True)
class Geometry:
    """The user's changes to a backbone's preprocessing; `None` keeps the backbone's."""

    image_size: int | None = None
    crop_pct: float | None = None
    squash: bool = False

    def __post_init__(self) -> None:
        if self.image_size is not None and (type(self.image_size) is not int or self.image_size < 1):
            raise FairDAError(f"image_size is the side of a square, one positive number, not {self.image_size!r}.")
        if self.crop_pct is not None and not 0 < self.crop_pct <= 1:
            raise FairDAError("crop_pct must be above 0 and at most 1.")


def is_thin(image: Image.Image) -> bool:
    return max(image.size) > _MAX_ASPECT * min(image.size)


class Preprocessing(ABC):
    size: tuple[int, int]
    scale: Tensor
    offset: Tensor
    blue_first = False

    def test_view(self, image: Image.Image) -> Tensor:
        """RGB uint8 pixels, [3, H, W]."""
        if is_thin(image) and self._crops_the_ends:
            # Resizing the whole of a 10,000 x 1 image, only to keep its middle, would take gigabytes.
            left, top = (max(0, side - _MAX_ASPECT * min(image.size)) // 2 for side in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        return self._view(image)

    @cached_property
    def _crops_the_ends(self) -> bool:
        white_ends = Image.new("RGB", (8 * _MAX_ASPECT, 8), "white")
        white_ends.paste("black", (8, 0, white_ends.width - 8, 8))
        return not self._view(white_ends).any()

    @abstractmethod
    def _view(self, image: Image.Image) -> Tensor: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Everything that decides the pixels, as JSON values."""

    @abstractmethod
    def plain_steps(self) -> dict[str, Any]:
        """The geometry as a resize and a centre crop in Pillow's terms, which is all that most models have."""

    @abstractmethod
    def save(self, folder: Path) -> dict[str, Any]:
        """Write what `AutoImageProcessor` needs, and return the part that belongs in `config.json`."""

    def normalize(self, pixels: Tensor) -> Tensor:
        """[N, 3, H, W] RGB in 0..255 to the backbone's channels-last input."""
        if self.scale.device != pixels.device:
            self.scale, self.offset = self.scale.to(pixels.device), self.offset.to(pixels.device)
        pixels = pixels.flip(1) if self.blue_first else pixels
        return torch.addcmul(self.offset, pixels.float(), self.scale).contiguous(memory_format=torch.channels_last)


class TimmPreprocessing(Preprocessing):
    def __init__(self, pretrained_cfg: dict[str, Any], geometry: Geometry) -> None:
        from timm.data import create_transform, resolve_data_config

        self.config = resolve_data_config(pretrained_cfg=pretrained_cfg)
        if (channels := self.config["input_size"][0]) != 3 or len(self.config["mean"]) != 3:
            raise FairDAError(
                f"This backbone takes {channels}-channel images. Choose one for RGB; grey images work too."
            )
        if geometry.image_size:
            self.config["input_size"] = (3, geometry.image_size, geometry.image_size)
        if geometry.crop_pct:
            self.config["crop_pct"] = geometry.crop_pct
        if geometry.squash:
            self.config["crop_mode"] = "squash"
        self.size = tuple(self.config["input_size"][1:])
        mean, std = (torch.tensor(self.config[key]).view(3, 1, 1) for key in ("mean", "std"))
        self.scale, self.offset = 1 / (255 * std), -mean / std
        self.transform = create_transform(**self.config, normalize=False)

    def _view(self, image: Image.Image) -> Tensor:
        return self.transform(image)

    def describe(self) -> dict[str, Any]:
        return dict(self.config)

    def plain_steps(self) -> dict[str, Any]:
        from timm.data import str_to_pil_interp

        height, width = (int(side / self.config["crop_pct"]) for side in self.size)
        resize = {"resize": [width, height]} if self.config["crop_mode"] == "squash" else {"shortest_side": height}
        resample = int(str_to_pil_interp(self.config["interpolation"]))
        return resize | {"resample": resample, "crop": self.size[::-1], "round_crop": True}

    def save(self, folder: Path) -> dict[str, Any]:
        return {"pretrained_cfg": self.describe(), "image_processor_type": "TimmWrapperImageProcessor"}


class ProcessorPreprocessing(Preprocessing):
    def __init__(self, folder: Path, geometry: Geometry) -> None:
        from transformers import AutoImageProcessor

        if not any((folder / name).exists() for name in (PROCESSOR_CONFIG, "processor_config.json")):
            raise FairDAError(f"{folder} has no {PROCESSOR_CONFIG}. Save the model's image processor beside it.")
        self.processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        if geometry != Geometry() and self.processor.size:
            changes = _resized(self.processor, geometry)
            self.processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False, **changes)
        # Processors spell their normalisation in many ways; what they do to black and white says it in one.
        black, white = self._process(Image.new("RGB", (320, 240))), self._process(Image.new("RGB", (240, 320), "white"))
        if black.ndim != 3 or black.shape != white.shape:
            raise FairDAError(
                f"This backbone's {type(self.processor).__name__} gives each image a size of its own. Choose a model "
                "of fixed resolution, such as google/siglip2-base-patch16-224 in place of a NaFlex one."
            )
        self.size = (black.shape[1], black.shape[2])
        centre = (slice(None), self.size[0] // 2, self.size[1] // 2, None, None)
        self.offset, self.scale = black[centre].clone(), (white - black)[centre] / 255
        self.blue_first = bool(getattr(self.processor, "do_flip_channel_order", False))

    def _process(self, image: Image.Image, **options: bool) -> Tensor:
        return self.processor(image, return_tensors="pt", **options)["pixel_values"][0]

    def _view(self, image: Image.Image) -> Tensor:
        steps = ("do_rescale", "do_normalize", "include_top", "do_flip_channel_order")
        skipped = {step: False for step in steps if getattr(self.processor, step, False)}
        return self._process(image, **skipped).to(torch.uint8)

    def describe(self) -> dict[str, Any]:
        return self.processor.to_dict()

    def plain_steps(self) -> dict[str, Any]:
        size, crop_pct = dict(self.processor.size or {}), getattr(self.processor, "crop_pct", None)
        resize: dict[str, Any] = {"resize": [size.get("width") or self.size[1], size.get("height") or self.size[0]]}
        if (short := size.get("shortest_edge")) and not (crop_pct and short >= _CONVNEXT_SQUASHES):
            resize = {"shortest_side": int(short / (crop_pct or 1))}
        return resize | {"resample": int(self.processor.resample), "crop": self.size[::-1], "round_crop": False}

    def save(self, folder: Path) -> dict[str, Any]:
        self.processor.save_pretrained(folder)
        return {}


def _resized(processor: Any, geometry: Geometry) -> dict[str, Any]:
    """The processor settings that give `geometry`."""
    size = dict(processor.size)
    resize = size.get("shortest_edge") or size["height"]
    crops = bool(getattr(processor, "do_center_crop", False))
    crop = dict(processor.crop_size)["height"] if crops else resize
    side = geometry.image_size or crop
    if getattr(processor, "crop_pct", None):
        if geometry.squash:
            raise FairDAError("This backbone's image processor cannot squash images. Leave out --squash.")
        return {"size": {"shortest_edge": side}, "crop_pct": geometry.crop_pct or processor.crop_pct}
    resize = round(side / (geometry.crop_pct or crop / resize))
    keeps_shape = size.get("shortest_edge") and not geometry.squash
    return {
        "size": {"shortest_edge": resize} if keeps_shape else {"height": resize, "width": resize},
        "do_center_crop": True,
        "crop_size": {"height": side, "width": side},
    }
