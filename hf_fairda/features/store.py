"""Features of whole domains: from the cache where it has them, and otherwise encoded by all processes together."""

import copy
import time
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from xxhash import xxh3_128_intdigest

from hf_fairda.features.cache import FeatureCache, cache_limit, trim_cache
from hf_fairda.features.encoder import Encoder, KeptViews, encode, inference_batch_size
from hf_fairda.features.rows import DomainImages
from hf_fairda.models.backbones import Backbone
from hf_fairda.runtime.devices import Runtime
from hf_fairda.runtime.processes import from_all, process_count, process_index, share_rows

# Raise this whenever the same image, weights and preprocessing would come out as other features.
_FEATURES_VERSION = 1
_SHARD_ROWS = 256


class FeatureStore:
    """`cached` is for a backbone that stays as it is: those features are kept in memory and on disk."""

    def __init__(self, backbone: Backbone, runtime: Runtime, quiet: bool = False) -> None:
        self.backbone, self.runtime, self.quiet = backbone, runtime, quiet or process_index() > 0
        #: For this process, in its last pass.
        self.seconds_an_image = 0.0
        self._kept: dict[tuple[int, int], Tensor] = {}
        self._views = KeptViews(runtime)

    @cached_property
    def fingerprint(self) -> str:
        return self.backbone.fingerprint()

    def for_copy(self, backbone: Backbone) -> "FeatureStore":
        """A store for a copy of this backbone, which shares the features that either has kept."""
        assert self.fingerprint  # It is computed once, and before any training.
        twin = copy.copy(self)
        twin.backbone = backbone
        return twin

    def disk_cache(self, view: int = 0) -> FeatureCache:
        runtime = self.runtime
        rounding = runtime.device.type, runtime.dtype, inference_batch_size(self.backbone, runtime)
        return FeatureCache(f"{_FEATURES_VERSION} {self.fingerprint} {rounding} {view}", self.backbone.dim)

    def cached(self, domain: DomainImages, view: int = 0) -> Tensor:
        """[N, D] of the test view, or of the numbered strong view."""
        keys = domain.pixel_keys()
        name = xxh3_128_intdigest("".join(keys).encode()), view
        if name not in self._kept:
            cache, features = self.disk_cache(view), torch.empty(len(domain), self.backbone.dim)
            missing = sorted(set().union(*from_all(cache.read_into(features, keys))))
            limit = cache_limit()
            for rows in self._fill(features, missing, domain, view):
                cache.add([keys[row] for row in rows], features[rows])
            if missing:
                trim_cache(limit)
            self._kept[name] = features
        return self._kept[name]

    def uncached(self, domain: DomainImages) -> list[int]:
        """The rows that `cached` would encode."""
        held = self.disk_cache().held()
        missing = [row for row, key in enumerate(domain.pixel_keys()) if key.encode() not in held]
        return sorted(set().union(*from_all(missing)))

    def fresh(self, domain: DomainImages, prompts: Tensor | None = None) -> Tensor:
        """For a backbone in training, which sees the same images again and again."""
        features = torch.empty(len(domain), self.backbone.dim)
        list(self._fill(features, list(range(len(domain))), domain, prompts=prompts, kept=self._views))
        return features

    def _fill(
        self,
        features: Tensor,
        rows: list[int],
        domain: DomainImages,
        view: int = 0,
        prompts: Tensor | None = None,
        kept: KeptViews | None = None,
    ) -> Iterator[list[int]]:
        """Encode this process's share of `rows`, yielding them a shard at a time, and then take the others'."""
        own = rows[process_index() :: process_count()]
        done, yielded, arrivals = 0, 0, []
        for batch in (
            encode(Encoder(self.backbone, self.runtime, prompts), domain, own, view, self.quiet, kept) if own else ()
        ):
            features[own[done : done + len(batch)]] = batch
            done += len(batch)
            arrivals.append((time.perf_counter(), done))
            if done - yielded >= _SHARD_ROWS or done == len(own):
                yield own[yielded:done]
                yielded = done
        # The first batch of each thread also pays for warming up.
        if len(steady := arrivals[self.runtime.threads - 1 :]) > 1:
            self.seconds_an_image = (steady[-1][0] - steady[0][0]) / (steady[-1][1] - steady[0][1])
        share_rows(features, rows, self.runtime.device)
