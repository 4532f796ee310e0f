"""The training batches: source rows, target rows and any extra target views, as images or as cached features."""

from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from hf_fairda.data.gentle import draw_looks
from hf_fairda.data.paint import apply_paints, draw_paints, lacks_colour
from hf_fairda.data.pairing import RowStream
from hf_fairda.data.views import DecodedImages, draw_crops, squashed, strong_view
from hf_fairda.features.encoder import test_view
from hf_fairda.features.rows import DomainImages
from hf_fairda.methods.base import Method, Task
from hf_fairda.models.preprocessing import Preprocessing
from hf_fairda.runtime.processes import process_count, process_index

_BATCHES_AHEAD = 2


class Inputs(Protocol):
    def take(self, rows: list[np.ndarray], rng: np.random.Generator) -> dict[str, Tensor]:
        """`inputs` [G, B, ...] for the source's rows and, where given, the target's and each of its extra views."""

    def announce(self, rows: list[np.ndarray]) -> None:
        """These rows will probably be taken soon."""


class FeatureInputs:
    def __init__(self, source: Tensor, target_views: list[Tensor]) -> None:
        self.tables = [source, *target_views]

    def take(self, rows: list[np.ndarray], rng: np.random.Generator) -> dict[str, Tensor]:
        groups = [table[torch.from_numpy(rows[min(group, 1)])] for group, table in enumerate(self.tables)]
        return {"inputs": torch.stack(groups)}

    def announce(self, rows: list[np.ndarray]) -> None:
        """Features are already in memory."""


class ImageInputs:
    """`gentle` starts from the backbone's test view, and the papers' augmentations from a squashed image."""

    def __init__(
        self,
        domains: list[DomainImages],
        preprocessing: Preprocessing,
        augmentation: str,
        method: Method,
        task: Task,
    ) -> None:
        def decode(images: DomainImages, row: int) -> np.ndarray:
            if augmentation != "gentle":
                return squashed(images.open, preprocessing.size, row)
            return test_view(images, row, preprocessing).permute(1, 2, 0).contiguous().numpy()

        self.augmentation, self.extra_views = augmentation, method.extra_views
        self.decoded = [DecodedImages(partial(decode, domain), task.runtime) for domain in domains]
        images = [map(partial(decode, domain), range(len(domain))) for domain in domains]
        self.paints_source = augmentation == "gentle" and len(domains) > 1 and lacks_colour(*images)

    def announce(self, rows: list[np.ndarray]) -> None:
        for decoded, domain_rows in zip(self.decoded, rows, strict=True):
            decoded.start(domain_rows.tolist())

    def take(self, rows: list[np.ndarray], rng: np.random.Generator) -> dict[str, Tensor]:
        self.announce(rows)
        groups = [decoded.take(domain_rows.tolist()) for decoded, domain_rows in zip(self.decoded, rows, strict=True)]
        size = len(rows[0])
        # Drawn for all processes and then sliced, so that an image's view does not depend on their number.
        own = slice(process_index() * size, (process_index() + 1) * size)
        crops = [draw_crops(rng, size * process_count(), self.augmentation)[own] for _ in groups]
        for seeds in rng.integers(2**62, size=(self.extra_views, size * process_count()))[:, own].tolist():
            groups.append(torch.stack([strong_view(*pair) for pair in zip(groups[1], seeds, strict=True)]))
            crops.append(crops[1])
        if self.paints_source:
            groups[0] = apply_paints(groups[0], draw_paints(rng, size * process_count())[own])
        batch = {}
        if self.augmentation == "gentle":
            looks = np.stack([draw_looks(rng, size * process_count())[own] for _ in groups])
            looks[2:] = 0
            batch["looks"] = torch.from_numpy(looks)
        pixels = torch.stack([group.permute(0, 2, 3, 1) for group in groups]).permute(0, 1, 4, 2, 3)
        return batch | {"inputs": pixels, "crops": torch.from_numpy(np.stack(crops))}


class PairedBatches(torch.utils.data.Dataset):
    """One epoch of this process's batches. Batch `first + i` depends only on that number and the seed."""

    def __init__(
        self, inputs: Inputs, source: RowStream, target_size: int, source_labels: Tensor, size: int, length: int
    ) -> None:
        self.inputs, self.source_labels, self.size, self.length = inputs, source_labels, size, length
        self.seed, self.target_size = source.seed, target_size
        self.streams = [source]
        self.first = 0
        self.balance_target(None)

    def balance_target(self, groups: Tensor | None) -> None:
        if self.target_size:
            grouping = None if groups is None else groups.cpu().numpy()
            self.streams[1:] = [RowStream(self.target_size, (*self.seed, 1), grouping)]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        number = self.first + index
        rows = self._rows(number)
        batch = self.inputs.take(rows, np.random.default_rng([*self.seed, 2, number, 1]))
        if "crops" in batch:
            for ahead in range(1, _BATCHES_AHEAD + 1):
                self.inputs.announce(self._rows(number + ahead))
        source_rows, target_rows = torch.from_numpy(rows[0]), torch.from_numpy(rows[-1])
        return batch | {"source_labels": self.source_labels[source_rows], "target_rows": target_rows}

    def _rows(self, number: int) -> list[np.ndarray]:
        start = (number * process_count() + process_index()) * self.size
        return [stream.take(start, self.size) for stream in self.streams]
