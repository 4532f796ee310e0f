"""From the bytes of an image file to the RGB picture that a person would see."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 1024**3

# HEIC and JPEG XL are listed so that such photos are reported as unreadable rather than passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".jxl"),
)
# Pillow would hand an EPS file to Ghostscript, whatever its name, so only these decoders are tried.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
_NEARLY_WHITE = 240

Image.init()


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def decode(content: bytes, min_side: int | None = None) -> Image.Image:
    """With `min_side`, a JPEG may be decoded at 1/2, 1/4 or 1/8 scale, as long as both sides keep that length."""
    try:
        image = Image.open(io.BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])
    except Image.UnidentifiedImageError as error:
        raise ValueError("it is not a JPEG, PNG or other supported image") from error
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"its {image.width} x {image.height} pixels are over the limit of {MAX_PIXELS:,}")
    if min_side:
        image.draft(None, (min_side, min_side))
    image.load()
    with suppress(Exception):  # Damaged metadata does not spoil the pixels.
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return _to_eight_bits(image).convert("RGB")
    if image.has_transparency_data:
        return _on_background(image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    low, high = min(float(values.min()), 0), float(values.max())
    usual_ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    white = next((limit for limit in usual_ranges if low == 0 and high <= limit), high)
    return Image.fromarray(np.rint((values - low) * (255 / ((white - low) or 1))).astype(np.uint8))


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
