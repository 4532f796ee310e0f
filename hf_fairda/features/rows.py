"""A domain's images, in an order that says nothing about their labels. Only this class knows any other order."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from datasets import Dataset
from PIL import Image
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from hf_fairda.data.depth import Scale, Span, choose_scales, extend_scales, scale_for
from hf_fairda.data.images import ImageRows, has_images
from hf_fairda.data.readability import FINDINGS, ReadabilityCheck, digests_of, traits_of
from hf_fairda.errors import FairDAError, listed


class DomainImages:
    """Rows go by the hash of their bytes, since paths and positions give classes away.

    Every array of a run is in this order. `arrange` brings a dataset's column in, and `restore` takes a result out.
    """

    def __init__(self, dataset: Dataset, scales: Sequence[Scale] = ()) -> None:
        """`scales` are a model's, for images of more than 8 bits. Without them, the domain has its own."""
        if not has_images(dataset) or not len(dataset):
            raise FairDAError("A domain needs an `image` column and at least one row; `load_domain` makes one.")
        if FINDINGS not in dataset.column_names:
            dataset, unreadable = ReadabilityCheck().split(dataset)
            if unreadable:
                raise FairDAError(
                    f"These images cannot be read: {listed(unreadable)}. `hf_fairda.drop_unreadable` leaves them out."
                )
        self._files, self._traits, digests = ImageRows(dataset), traits_of(dataset), digests_of(dataset)
        self._positions = np.argsort(digests, kind="stable")
        self.digests = [digests[position] for position in self._positions]
        self.scales = extend_scales(scales, self.spans)

    def __len__(self) -> int:
        return len(self.digests)

    @property
    def spans(self) -> list[Span]:
        return [traits.span for traits in self._traits.values() if traits.span]

    @property
    def fingerprint(self) -> str:
        """Changes with the bytes of any image."""
        return xxh3_128_hexdigest("".join(self.digests).encode())

    def pixel_keys(self) -> list[str]:
        """A hash of all that decides each image's pixels."""

        def with_scale(digest: str) -> str:
            span = self._traits[digest].span
            return xxh3_128_hexdigest(f"{digest} {scale_for(span, self.scales)[:3]}".encode()) if span else digest

        return [with_scale(digest) if digest in self._traits else digest for digest in self.digests]

    def unusual_rows(self) -> list[int]:
        """The rows that a stock loader would show as another picture."""
        unusual = {digest for digest, traits in self._traits.items() if not traits.is_ordinary(self.scales)}
        return [row for row, digest in enumerate(self.digests) if digest in unusual]

    def path(self, row: int) -> str:
        return self._files.paths[self._positions[row]]

    def read(self, row: int) -> bytes:
        return self._files.read(int(self._positions[row]))

    def open(self, row: int, min_side: int | None = None) -> Image.Image:
        return self._files.open(int(self._positions[row]), min_side, self.scales)

    def select(self, rows: Tensor) -> Self:
        chosen = copy.copy(self)
        chosen._positions, chosen.digests = self._positions[rows.numpy()], [self.digests[row] for row in rows.tolist()]
        return chosen

    def dataset_rows(self) -> np.ndarray:
        """The row numbers, in the order that the dataset has them."""
        return self._positions.argsort()

    def arrange(self, column: np.ndarray) -> np.ndarray:
        return column[self._positions]

    def restore[Values: (np.ndarray, Tensor)](self, values: Values) -> Values:
        return values[self.dataset_rows()]


def paired_domains(sources: Sequence[Dataset], target: Dataset) -> tuple[list[DomainImages], DomainImages]:
    """Each domain on its own scale, unless a source and the target look like one camera's."""
    first, second = [DomainImages(source) for source in sources], DomainImages(target)
    for source in first:
        source.scales = choose_scales(source.spans, second.spans)
    second.scales = choose_scales(second.spans, [span for source in first for span in source.spans])
    return first, second
