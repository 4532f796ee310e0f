"""A domain's images in an order that says nothing about their labels, and their features."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
import torch
import xxhash
from datasets import Dataset
from torch import Tensor
from tqdm.auto import tqdm

from hf_fairda.data.images import ImageRows
from hf_fairda.data.labels import listed
from hf_fairda.data.readability import DIGEST, ReadabilityCheck, digests_of
from hf_fairda.data.views import strong_view
from hf_fairda.errors import FairDAError
from hf_fairda.hardware import Runtime
from hf_fairda.models.backbones import Backbone
from hf_fairda.models.cache import FeatureCache
from hf_fairda.models.inference import Encoder, inference_batch_size, test_view
from hf_fairda.training.distributed import process_count, process_index, share_rows, union

# Raise this whenever the same image, weights and preprocessing would come out as other features.
_FEATURES_VERSION = 1
_SHARD_ROWS = 256


class DomainImages:
    """Row i is the dataset's row `order[i]`. Rows go by content, since paths and positions give classes away."""

    def __init__(self, dataset: Dataset) -> None:
        if "image" not in dataset.column_names or not len(dataset):
            raise FairDAError("A domain needs an `image` column and at least one row; `load_domain` makes one.")
        self.images = ImageRows(dataset)
        digests = digests_of(dataset) if DIGEST in dataset.column_names else _checked_digests(dataset)
        self.order = np.argsort(digests, kind="stable")
        self.digests = [digests[row] for row in self.order]
        self.fingerprint = _fingerprint(self.digests)

    def select(self, rows: Tensor) -> Self:
        chosen = copy.copy(self)
        chosen.order, chosen.digests = self.order[rows.numpy()], [self.digests[row] for row in rows.tolist()]
        chosen.fingerprint = _fingerprint(chosen.digests)
        return chosen

    def __len__(self) -> int:
        return len(self.order)

    def in_dataset_order(self, rows: Tensor) -> Tensor:
        return rows[torch.from_numpy(self.order.argsort())]


def _checked_digests(dataset: Dataset) -> list[str]:
    _, digests, unreadable = ReadabilityCheck().split(dataset)
    if unreadable:
        raise FairDAError(
            f"These images cannot be read: {listed(unreadable)}. `hf_fairda.drop_unreadable` leaves them out."
        )
    return digests


def _fingerprint(digests: list[str]) -> str:
    return xxhash.xxh3_128_hexdigest("".join(digests).encode())


class FeatureStore:
    """Features of whole domains, with the work split between processes.

    `cached` is for a backbone that stays as it is: those features are kept in memory and on disk.
    """

    def __init__(self, backbone: Backbone, runtime: Runtime, quiet: bool = False) -> None:
        self.backbone, self.runtime, self.quiet = backbone, runtime, quiet
        self._kept: dict[tuple[str, int], Tensor] = {}

    @cached_property
    def fingerprint(self) -> str:
        return self.backbone.fingerprint()

    def disk_cache(self, view: int = 0) -> FeatureCache:
        runtime = self.runtime
        rounding = runtime.device.type, runtime.dtype, inference_batch_size(self.backbone, runtime)
        return FeatureCache(f"{_FEATURES_VERSION} {self.fingerprint} {rounding} {view}", self.backbone.dim)

    def cached(self, domain: DomainImages, view: int = 0) -> Tensor:
        """[N, D] of the test view, or of the numbered strong view."""
        if (domain.fingerprint, view) not in self._kept:
            cache, features = self.disk_cache(view), torch.empty(len(domain), self.backbone.dim)
            missing = union(cache.read_into(features, domain.digests))

            def store(rows: list[int]) -> None:
                cache.add([domain.digests[row] for row in rows], features[rows])

            self._compute(features, missing, domain, view, None, store)
            self._kept[domain.fingerprint, view] = features
        return self._kept[domain.fingerprint, view]

    def fresh(self, domain: DomainImages, prompts: Tensor | None = None) -> Tensor:
        features = torch.empty(len(domain), self.backbone.dim)
        self._compute(features, list(range(len(domain))), domain, 0, prompts, lambda rows: None)
        return features

    def _compute(
        self,
        features: Tensor,
        rows: list[int],
        domain: DomainImages,
        view: int,
        prompts: Tensor | None,
        store: Callable[[list[int]], None],
    ) -> None:
        def pixels(row: int) -> Tensor:
            plain = test_view(domain.images, int(domain.order[row]), self.backbone.preprocessing)
            return strong_view(plain, int(domain.digests[row][:15], 16) + view) if view else plain

        own = rows[process_index() :: process_count()]
        done = stored = 0
        with tqdm(total=len(own), desc="Encoding", unit="image", delay=1, leave=False, disable=self.quiet) as bar:
            for batch in Encoder(self.backbone, self.runtime, prompts)(pixels, own) if own else ():
                if not batch.isfinite().all():
                    raise FairDAError("The backbone gives NaN or infinite features. Check its weights and precision.")
                features[own[done : done + len(batch)]] = batch
                done += len(batch)
                bar.update(len(batch))
                if done - stored >= _SHARD_ROWS or done == len(own):
                    store(own[stored:done])
                    stored = done
        share_rows(features, rows, self.runtime.device)
