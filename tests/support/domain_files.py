"""Tiny domains on disk, and what a loaded one holds."""

import io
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
