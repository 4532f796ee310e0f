"""The products of many rows are the plain ones."""

import pytest
import torch

from hf_fairda.fairem import products


@pytest.mark.parametrize(("rows", "width", "outputs"), [(50, 7, 3), (33, 1, 20), (1, 17, 1)])
def test_a_convolution_gives_the_plain_product(monkeypatch, rows, width, outputs):
    monkeypatch.setattr(products, "_LEAST_MULTIPLICATIONS", 0)
    generator = torch.Generator().manual_seed(0)
    values, matrix = (torch.randn(shape, generator=generator).T for shape in ((width, rows), (outputs, width)))
    torch.testing.assert_close(products.mapped(values, matrix), values @ matrix)
