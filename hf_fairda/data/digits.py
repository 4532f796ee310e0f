"""The demo's domains: digits rendered from fonts, and scikit-learn's handwritten ones (Alpaydin and Kaynak, UCI)."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_FONTS = ("DejaVuSans*.ttf", "DejaVuSerif*.ttf", "STIXGeneral*.ttf", "cmss10.ttf", "cmtt10.ttf", "cmb10.ttf")
_RENDERED_PER_CLASS = 180
_SIDE, _BEND = 8, 0.45


def write_digits(folder: Path) -> None:
    """Class folders of 8 x 8 images in `folder/rendered` and `folder/handwritten`."""
    from matplotlib import get_data_path
    from sklearn.datasets import load_digits

    shipped = Path(get_data_path(), "fonts", "ttf")
    paths = sorted(path for pattern in _FONTS for path in shipped.glob(pattern) if "Display" not in path.name)
    fonts = [ImageFont.truetype(path, 40) for path in paths]
    rng = np.random.default_rng(0)
    for index in range(10 * _RENDERED_PER_CLASS):
        digit = index % 10
        _save(_render(digit, fonts[rng.integers(len(fonts))], rng), folder / "rendered", digit, index)
    handwritten = load_digits()
    for index, (pixels, digit) in enumerate(zip(handwritten.images, handwritten.target, strict=True)):
        _save(Image.fromarray((pixels * 255 / 16).astype(np.uint8)), folder / "handwritten", digit, index)


def _render(digit: int, font: ImageFont.FreeTypeFont, rng: np.random.Generator) -> Image.Image:
    canvas = Image.new("L", (72, 72))
    ImageDraw.Draw(canvas).text((36, 36), str(digit), 255, font, anchor="mm", stroke_width=int(rng.integers(3)))
    corners = np.array([0, 0, 0, 72, 72, 72, 72, 0]) + rng.uniform(-14, 14, 8)
    glyph = canvas.transform(canvas.size, Image.Transform.QUAD, corners.tolist(), Image.Resampling.BILINEAR)
    width = int(rng.integers(14, 24) if digit == 1 else rng.integers(19, 26))
    framed = Image.new("L", (32, 32))
    framed.paste(glyph.crop(glyph.getbbox()).resize((width, 32)), ((32 - width) // 2 + int(rng.integers(-1, 2)), 0))
    # Fonts agree on how high a digit's waist is, and writers do not.
    rows = (31 * np.linspace(0, 1, 32) ** np.exp(rng.uniform(-_BEND, _BEND))).round().astype(int)
    return Image.fromarray(np.asarray(framed)[rows]).resize((_SIDE, _SIDE), Image.Resampling.BOX)


def _save(image: Image.Image, domain: Path, digit: int, index: int) -> None:
    (domain / str(digit)).mkdir(parents=True, exist_ok=True)
    image.save(domain / str(digit) / f"{index:04}.png")
