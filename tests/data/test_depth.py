"""Images of more than 8 bits come out as the 8-bit picture that they hold."""

import numpy as np
import pytest
from domain_files import STORAGES, encoded, grey_domain, grey_picture, write
from PIL import Image

from hf_fairda import load_domain
from hf_fairda.features.rows import DomainImages, paired_domains


def pictures(images):
    """Without the corner that holds the marks."""
    return np.stack([np.asarray(images.open(row), int)[2:] for row in images.dataset_rows()])


@pytest.mark.parametrize("storage", sorted(STORAGES.keys() - {"8-bit"}))
def test_every_storage_gives_the_same_pictures(tmp_path, storage):
    plain, stored = (DomainImages(load_domain(grey_domain(tmp_path / name, name))) for name in ("8-bit", storage))
    assert np.abs(pictures(stored) - pictures(plain)).max() <= 1


def test_two_cameras_get_a_scale_each(tmp_path):
    first, second = (load_domain(grey_domain(tmp_path / name, name)) for name in ("12-bit", "16-bit"))
    (source,), target = paired_domains([first], second)
    assert np.abs(pictures(source) - pictures(target)).max() <= 1


def test_a_narrow_band_of_values_is_stretched_by_the_domain_not_by_the_image(tmp_path):
    for index, level in enumerate([30, 120, 220]):
        thermal = 29_000 + grey_picture(level, index).astype(np.uint16) * 3
        write(tmp_path / f"{index}.png", encoded(Image.fromarray(thermal)))
    dark, middle, light = pictures(DomainImages(load_domain(tmp_path))).mean((1, 2, 3))
    assert dark + 70 < middle < light - 70


def test_the_scale_is_part_of_what_the_cache_knows_an_image_by(tmp_path):
    twelve, sixteen = (load_domain(grey_domain(tmp_path / name, name)) for name in ("12-bit", "16-bit"))
    own, other = DomainImages(twelve), DomainImages(twelve.select([0]), DomainImages(sixteen).scales)
    assert other.digests[0] in own.digests and other.pixel_keys()[0] not in own.pixel_keys()
