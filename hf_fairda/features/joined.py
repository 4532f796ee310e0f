"""Several domains' images as one, each still on its own scale."""

import copy
from collections.abc import Sequence
from typing import Self

from PIL import Image
from torch import Tensor

from hf_fairda.features.rows import DomainImages


class JoinedImages(DomainImages):
    """The parts' rows in turn. It is for a source, so it has no dataset to arrange or restore by."""

    def __init__(self, parts: Sequence[DomainImages]) -> None:
        self._parts = parts
        self._places = [(index, row) for index, part in enumerate(parts) for row in range(len(part))]
        self.digests = [digest for part in parts for digest in part.digests]
        self.scales = list(dict.fromkeys(scale for part in parts for scale in part.scales))

    def pixel_keys(self) -> list[str]:
        keys = [part.pixel_keys() for part in self._parts]
        return [keys[index][row] for index, row in self._places]

    def _find(self, row: int) -> tuple[DomainImages, int]:
        index, own_row = self._places[row]
        return self._parts[index], own_row

    def path(self, row: int) -> str:
        part, row = self._find(row)
        return part.path(row)

    def read(self, row: int) -> bytes:
        part, row = self._find(row)
        return part.read(row)

    def open(self, row: int, min_side: int | None = None) -> Image.Image:
        part, row = self._find(row)
        return part.open(row, min_side)

    def select(self, rows: Tensor) -> Self:
        chosen, picked = copy.copy(self), rows.tolist()
        chosen._places, chosen.digests = [self._places[row] for row in picked], [self.digests[row] for row in picked]
        return chosen


def joined(parts: Sequence[DomainImages]) -> DomainImages:
    filled = [part for part in parts if len(part)]
    return filled[0] if len(filled) == 1 else JoinedImages(filled)
