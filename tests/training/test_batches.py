"""Row order and augmentation."""

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import RandomResizedCrop

from hf_fairda.data.pairing import RowStream
from hf_fairda.data.views import apply_crops, draw_crops


@pytest.mark.parametrize("seed", range(8))
def test_a_stream_is_the_same_however_it_is_read(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 300))
    groups = rng.integers(rng.integers(1, 9), size=size) if seed % 2 else None
    whole, stream = RowStream(size, (seed,), groups).take(0, 2000), RowStream(size, (seed,), groups)
    for start, count in rng.integers(1, 1000, (20, 2)):
        assert np.array_equal(stream.take(start, count), whole[start : start + count])


def test_each_pass_of_a_plain_stream_has_every_row_once():
    first, second = RowStream(100, (0,)).take(0, 200).reshape(2, 100)
    assert sorted(first) == sorted(second) == list(range(100)) and list(first) != list(second)


def test_a_balanced_stream_visits_every_class_in_each_round_and_reaches_every_row():
    labels = np.repeat([0, 1, 3], [200, 10, 1])
    rows = RowStream(len(labels), (0,), labels).take(0, 9000)
    assert (np.sort(labels[rows].reshape(-1, 3), axis=1) == [0, 1, 3]).all()
    assert set(rows) == set(range(211))


def test_crops_are_distributed_like_torchvisions_and_stay_inside():
    crops = draw_crops(np.random.default_rng(0), 3000, "resized_crop")
    widths, heights = np.abs(crops[:, 0, 0]), crops[:, 1, 1]
    torch.manual_seed(0)
    theirs = [RandomResizedCrop(224).make_params([torch.empty(1, 256, 256)]) for _ in range(3000)]
    areas = [box["height"] * box["width"] / 256**2 for box in theirs]
    np.testing.assert_allclose(*(np.percentile(a, [5, 50, 95]) for a in (widths * heights, areas)), atol=0.03)
    assert (np.abs(crops[:, :, 2]) + np.stack([widths, heights], 1) <= 1 + 1e-6).all()
    assert np.mean(crops[:, 0, 0] < 0) == pytest.approx(0.5, abs=0.03)


def test_no_augmentation_is_the_centre_crop():
    pixels = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    crops = torch.from_numpy(draw_crops(np.random.default_rng(0), 2, "none"))
    torch.testing.assert_close(apply_crops(pixels, crops, (28, 28)), pixels[..., 2:30, 2:30].float(), atol=1e-2, rtol=0)
