"""The products of many rows are the plain ones."""

import pytest
import torch

from hf_fairda.fairem import products


@pytest.mark.parametrize(("rows", "width", "outputs"), [(50, 7, 3), (33, 1, 20), (1, 17, 1)])
def test_convolutions_give_the_plain_products(monkeypatch, rows, width, outputs):
    monkeypatch.setattr(products, "_is_large", lambda *_: True)
    generator = torch.Generator().manual_seed(0)
    left, right, matrix = (
        torch.randn(shape, generator=generator).T for shape in ((outputs, rows), (width, rows), (outputs, width))
    )
    torch.testing.assert_close(products.mapped(right, matrix), right @ matrix)
    torch.testing.assert_close(products.summed(left, right), left.T @ right)
