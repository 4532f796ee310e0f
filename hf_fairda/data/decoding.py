"""From the bytes of an image file to the RGB picture that a person would see."""

import io
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageFile, ImageOps
from pillow_heif import register_heif_opener

from hf_fairda.data.depth import Scale, Span, measure, scale_for

MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 1024**3

# JPEG XL is listed so that such photos are reported as unreadable rather than passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".jxl"),
)
# Pillow would hand an EPS file to Ghostscript, whatever its name, so only these decoders are tried.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
_NEARLY_WHITE = 240
_ROUNDING_LEVELS = 2
_SIXTEEN_BIT_COLOUR = re.compile(r"'RGB[AX]?;16[BLN]'")
_OPPOSITE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{0,10}$", re.IGNORECASE)

Image.init()
register_heif_opener()


def is_image_name(name: str) -> bool:
    """A download may keep the query of its address, as in `cat.jpg?w=640`."""
    return name.lower().endswith(IMAGE_SUFFIXES) or ("?" in name and is_image_name(name.rpartition("?")[0]))


def may_be_image(name: str) -> bool:
    """Only its content can tell. A camera's raw file or a backup has an extension, and would repeat an image."""
    return "?" in name or not _EXTENSION.search(name)


def is_image(file: str | IO[bytes]) -> bool:
    """By its first bytes."""
    try:
        with Image.open(file, formats=_formats()):
            return True
    except Image.UnidentifiedImageError:
        return False
    except Exception:  # It may be one that is damaged, too large or private, which the later check reports.
        return True


def _formats() -> list[str]:
    return [name for name in _FORMATS if name in Image.OPEN]


class Traits(NamedTuple):
    """What a loader that only calls `convert("RGB")`, as transformers' and timm's do, gets wrong about a file."""

    #: Without its alpha channel it is another picture.
    transparent: bool = False
    #: Its values, where it has more than 8 bits, and the one which that loader shows as white.
    span: Span | None = None
    stock_white: int = 255

    def is_ordinary(self, scales: Sequence[Scale]) -> bool:
        scale = self.span and scale_for(self.span, scales)
        return not self.transparent and (not scale or (scale.black, scale.white) == (0, self.stock_white))


def decode(content: bytes, min_side: int | None = None, scales: Sequence[Scale] = ()) -> Image.Image:
    """With `min_side`, a JPEG may be decoded at 1/2, 1/4 or 1/8 scale, as long as both sides keep that length."""
    image, values = _load(content, min_side)
    if values is not None:
        shown = Image.fromarray(scale_for(measure(values), scales).apply(values))
        if image.mode == "RGBA":
            shown.putalpha(image.getchannel("A"))
        image = shown
    if image.has_transparency_data:
        return _on_background(image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def inspect(content: bytes) -> Traits:
    """Decode the file as cheaply as shows that it can be decoded."""
    image, values = _load(content, min_side=1)
    transparent = False
    if image.has_transparency_data and not image.mode.startswith("I"):
        with_alpha = image.convert("RGBA")
        difference = np.asarray(ImageChops.difference(_on_background(with_alpha), with_alpha.convert("RGB")))
        transparent = bool(difference.max() > _ROUNDING_LEVELS)
    if values is None:
        return Traits(transparent)
    return Traits(transparent, measure(values), 255 if values.ndim == 2 else 2**16 - 1)


def _load(content: bytes, min_side: int | None) -> tuple[Image.Image, np.ndarray | None]:
    """The upright image and, where they have more than 8 bits, its values."""
    image = _open(content)
    if min_side:
        image.draft(None, (min_side, min_side))
    low_bytes = _low_bytes(content) if _SIXTEEN_BIT_COLOUR.search(str(image.tile[:1])) else None
    image = _upright(image)
    if low_bytes is not None:
        return image, (np.asarray(image, np.uint16) << 8 | low_bytes)[..., :3]
    return image, np.asarray(image) if image.mode.startswith(("I", "F")) else None


def _open(content: bytes) -> ImageFile.ImageFile:
    try:
        image = Image.open(io.BytesIO(content), formats=_formats())
    except Image.UnidentifiedImageError as error:
        raise ValueError("it is not a JPEG, PNG or other supported image") from error
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"its {image.width} x {image.height} pixels are over the limit of {MAX_PIXELS:,}")
    return image


def _upright(image: ImageFile.ImageFile) -> ImageFile.ImageFile:
    image.load()
    with suppress(Exception):  # Damaged metadata does not spoil the pixels.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _low_bytes(content: bytes) -> np.ndarray:
    """Of 16-bit colour, Pillow keeps only the high bytes. Told the opposite byte order, it keeps the low ones."""

    def opposite(layout: Any) -> Any:
        if isinstance(layout, tuple):
            return opposite(layout[0]), *layout[1:]
        return layout[:-1] + _OPPOSITE_ORDER[layout[-1]]

    image = _open(content)
    image.tile = [tile._replace(args=opposite(tile.args)) for tile in image.tile]
    return np.asarray(_upright(image))


def _on_background(image: Image.Image) -> Image.Image:
    """Lay the image on white, or on black when it is a white drawing that white would hide."""

    def laid_on(colour: str) -> Image.Image:
        background = Image.new("RGB", image.size, colour)
        background.paste(image, mask=image)
        return background

    on_white = laid_on("white")
    if np.asarray(on_white).min() < _NEARLY_WHITE or not image.getchannel("A").getbbox():
        return on_white
    return laid_on("black")
