import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pytest
from domain_files import PETS, digests, encoded, noise, tree, write
from PIL import Image
from xxhash import xxh3_128_hexdigest

from hf_fairda.data import decoding, images
from hf_fairda.data.images import ImageRows
from hf_fairda.data.load import load_domain
from hf_fairda.errors import FairDAError


def opened(tmp_path, content, min_side=None):
    return ImageRows(load_domain(write(tmp_path / "image.png", content))).open(0, min_side)


def grey(values, dtype):
    return Image.fromarray(np.array([values], dtype=dtype))


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "JPEG"), ("P", "PNG"), ("P", "GIF"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGB", "WEBP"), ("LA", "PNG")]
    + [("RGB", "TIFF"), ("RGB", "BMP"), ("RGBA", "PNG"), ("RGB", "PPM")],
)
@pytest.mark.parametrize("size", [(1, 1), (9, 5)])
def test_every_mode_keeps_its_colour(tmp_path, mode, format, size):
    colour = (102, 102, 102) if mode.startswith("L") else (204, 102, 51)
    image = opened(tmp_path, encoded(Image.new("RGB", size, colour).convert(mode), format))
    assert (image.mode, image.size) == ("RGB", size)
    np.testing.assert_allclose(image.getpixel((0, 0)), colour, atol=4)


@pytest.mark.parametrize(
    ("image", "format"),
    [
        (grey([0, 13107, 65535], np.uint16), "PNG"),
        (grey([0, 13107, 65535], ">u2"), "TIFF"),
        (grey([0, 13107, 65535], np.uint16), "PPM"),
        (grey([-1000, -600, 1000], np.int32), "TIFF"),
        (grey([np.nan, 0.2, 1], np.float32), "TIFF"),
    ],
)
def test_deep_images_are_scaled_not_clipped(tmp_path, image, format):
    assert np.asarray(opened(tmp_path, encoded(image, format)))[0, :, 1].tolist() == [0, 51, 255]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
def test_a_transparent_drawing_stays_visible(tmp_path, mode, ink, paper):
    drawing = Image.new("RGBA", (2, 1), (ink, ink, ink, 0))
    drawing.putpixel((0, 0), (ink, ink, ink, 255))
    assert np.asarray(opened(tmp_path, encoded(drawing.convert(mode))))[0, :, 0].tolist() == [ink, paper]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation_is_applied_once(tmp_path, format):
    sideways = Image.new("RGB", (32, 16))
    sideways.paste("white", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6
    image = opened(tmp_path, encoded(sideways, format, exif=exif), min_side=8)
    assert image.height == 2 * image.width
    assert image.getpixel((0, 0))[0] > 200 and image.getpixel((0, image.height - 1))[0] < 50


def test_damaged_exif_is_ignored(tmp_path):
    assert opened(tmp_path, encoded(Image.new("RGB", (3, 2)), "PNG", exif=b"Exif\0\0nonsense")).size == (3, 2)


@pytest.mark.parametrize(
    ("min_side", "size"), [(None, (400, 200)), (50, (100, 50)), (51, (200, 100)), (999, (400, 200))]
)
def test_reduced_decoding_keeps_the_shorter_side(tmp_path, min_side, size):
    assert opened(tmp_path, encoded(Image.new("RGB", (400, 200)), "JPEG"), min_side).size == size


@pytest.mark.parametrize(
    "content", [b"", b"<html>", noise(0, side=64)[:1500], encoded(Image.new("RGB", (2, 2)), "EPS")], ids=range(4)
)
def test_an_unreadable_file_is_named(tmp_path, content):
    with pytest.raises(FairDAError, match=f"Cannot read the image {tmp_path}/image.png"):
        opened(tmp_path, content)


@pytest.mark.parametrize(("module", "limit"), [(decoding, "MAX_PIXELS"), (images, "MAX_FILE_BYTES")])
def test_size_limits(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 63)
    with pytest.raises(FairDAError, match="image.png.*over the limit of 63"):
        opened(tmp_path, noise(0, side=8))


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(FairDAError, match="not a regular file"):
        ImageRows(load_domain(tmp_path)).read(0)


def test_digests_follow_the_bytes_not_the_size_or_time(tmp_path):
    file = write(tmp_path / "1.jpg", b"")
    dataset = load_domain(tmp_path)
    for content in (noise(1), noise(2)):
        os.utime(write(file, content), (0, 0))
        assert digests(dataset) == [xxh3_128_hexdigest(content)]


def test_rows_follow_a_selection_and_ignore_its_transform(tmp_path):
    dataset = load_domain(tree(tmp_path)).select([3, 0, 3]).with_transform(lambda batch: 1 / 0)
    assert ImageRows(dataset).paths == [str(tmp_path / PETS[i]) for i in (3, 0, 3)]
    assert ImageRows(dataset.select([])).paths == []


def test_rows_in_memory_have_stable_names_and_can_be_shared():
    contents = [noise(i) for i in range(600)]
    cells = [{"bytes": content, "path": "same.jpg" if i % 2 else None} for i, content in enumerate(contents)]
    dataset = load_domain(datasets.Dataset.from_dict({"image": cells}).cast_column("image", datasets.Image()))
    rows = pickle.loads(pickle.dumps(ImageRows(dataset)))
    assert len(set(rows.paths)) == 600 and ImageRows(dataset.select(range(2, 4))).paths == ["row-2", "row-3/same.jpg"]
    assert digests(dataset) == list(map(xxh3_128_hexdigest, contents))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rows.read, range(600))) == contents
