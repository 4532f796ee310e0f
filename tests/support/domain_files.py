"""Tiny domains on disk, and what a loaded one holds."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from hf_fairda.data.images import ImageRows
from hf_fairda.data.labels import row_classes
from hf_fairda.data.readability import ReadabilityCheck, digests_of

PETS = ("cat/1.jpg", "cat/2.jpg", "dog/3.jpg", "owl/4.jpg")
PET_CLASSES = ["cat", "dog", "owl"]
PET_ROWS = [("1.jpg", "cat"), ("2.jpg", "cat"), ("3.jpg", "dog"), ("4.jpg", "owl")]


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def noise(seed, side=8, format="JPEG"):
    pixels = np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 256, (side, side, 3), dtype=np.uint8)
    return encoded(Image.fromarray(pixels), format)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def tree(root, names=PETS):
    """A different image at each of `names`."""
    for name in names:
        write(root / name, noise(root.name + name))
    return root


def classes_of(dataset):
    return row_classes(dataset) if "label" in dataset.column_names else [None] * len(dataset)


def rows_of(dataset):
    """Each row's file name and class. Also checks that every image is really there."""
    rows = ImageRows(dataset)
    assert all(rows.open(i).mode == "RGB" for i in range(len(rows)))
    return list(zip([Path(path).name for path in rows.paths], classes_of(dataset), strict=True))


def digests(dataset):
    return digests_of(ReadabilityCheck().split(dataset)[0])


def sixteen_bit_png(values):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def _float_with(value):
    def store(grey):
        values = grey.astype(np.float32) / 255
        values[:2, :3] = value
        return encoded(Image.fromarray(values), "TIFF")

    return store


def _as_alpha(grey):
    return encoded(Image.fromarray(np.dstack([np.zeros((*grey.shape, 3), np.uint8), 255 - grey])))


#: Ways to store one 8-bit grey picture.
STORAGES = {
    "8-bit": lambda grey: encoded(Image.fromarray(grey)),
    "transparent": _as_alpha,
    "16-bit": lambda grey: encoded(Image.fromarray(grey.astype(np.uint16) * 257)),
    "12-bit": lambda grey: encoded(Image.fromarray(grey.astype(np.uint16) * 16)),
    "10-bit": lambda grey: encoded(Image.fromarray(grey.astype(np.uint16) * 4), "TIFF"),
    "12-bit colour": lambda grey: sixteen_bit_png(np.dstack([grey.astype(np.uint16) * 16] * 3)),
    "float, no data": _float_with(-9999),
    "float, NaN": _float_with(np.nan),
    "float, lowest": _float_with(np.finfo(np.float32).min),
    "float, a hot spot": _float_with(40),
}


def grey_picture(level, seed):
    return np.random.default_rng(seed).normal(level, 12, (40, 40)).clip(0, 255).astype(np.uint8)


def grey_domain(root, storage, seed=0):
    """Classes that differ only in brightness, so that a scale for each image would erase them."""
    for name, level in {"dark": 40, "light": 205, "middle": 120}.items():
        for index in range(5):
            write(root / name / f"{index}.png", STORAGES[storage](grey_picture(level + 4 * seed, (seed, level, index))))
    return root
