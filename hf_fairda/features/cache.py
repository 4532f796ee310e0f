"""Features on disk, one row per image content, shared between runs and processes."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch import Tensor

from hf_fairda.config.values import convert
from hf_fairda.errors import FairDAError
from hf_fairda.runtime.files import cache_dir, staged

logger = logging.getLogger(__name__)

_USUAL_LIMIT_GB = 20


def cache_limit() -> float:
    """In bytes."""
    limit = convert(os.environ.get("FAIRDA_CACHE_GB") or _USUAL_LIMIT_GB, float, "FAIRDA_CACHE_GB")
    if not limit >= 0:
        raise FairDAError(f"FAIRDA_CACHE_GB must be 0 or more, not {limit}.")
    return 1e9 * limit


def trim_cache(limit: float) -> None:
    """Drop the shards that were used longest ago, of any backbone, until the rest fit."""
    shards = []
    for shard in (cache_dir() / "features").glob("*/*.rows"):
        with suppress(OSError):  # Another run may be trimming too.
            shards.append(((status := shard.stat()).st_mtime_ns, status.st_size, shard))
    for _, size, shard in sorted(shards, reverse=True):
        if (limit := limit - size) < 0:
            with suppress(OSError):
                shard.unlink()


class FeatureCache:
    """A folder of immutable shards, each named after its own checksum, so a damaged one is seen and recomputed.

    `key` must cover everything but the image that decides a row. Shards are added by renaming and removed whole, so
    any number of runs can read and write at once.
    """

    def __init__(self, key: str, dim: int) -> None:
        self.folder = cache_dir() / "features" / xxhash.xxh3_128_hexdigest(key.encode())
        self.record = np.dtype([("digest", "S32"), ("features", "<f4", (dim,))])
        self._warned = False

    def read_into(self, features: Tensor, digests: Sequence[str]) -> list[int]:
        """Fill the rows of `features` that are cached, and return the rows that are not."""
        wanted: dict[bytes, list[int]] = defaultdict(list)
        for row, digest in enumerate(digests):
            wanted[digest.encode()].append(row)
        rows_out = features.numpy()
        for shard in sorted(self.folder.glob("*.rows")):
            if not wanted:
                break
            records, before = self._read(shard), len(wanted)
            for digest, values in zip(records["digest"].tolist(), records["features"], strict=True):
                for row in wanted.pop(digest, ()):
                    rows_out[row] = values
            if len(wanted) < before:
                with suppress(OSError):
                    os.utime(shard)  # `trim_cache` goes by this time.
        return sorted(row for rows in wanted.values() for row in rows)

    def held(self) -> set[bytes]:
        """The digests of its rows, without reading or checking their features."""
        digests: set[bytes] = set()
        for shard in self.folder.glob("*.rows"):
            with suppress(OSError, ValueError):
                digests.update(np.memmap(shard, self.record, "r")["digest"].tolist())
        return digests

    def add(self, digests: Sequence[str], features: Tensor) -> None:
        records = np.empty(len(digests), self.record)
        records["digest"], records["features"] = digests, features.to(torch.float32).numpy()
        content = records.tobytes()
        try:
            with staged(self.folder / f"{xxhash.xxh3_128_hexdigest(content)}.rows") as draft:
                draft.write_bytes(content)
        except OSError as error:
            if not self._warned:
                logger.warning("Features are not being cached (%s). The run goes on without.", error)
            self._warned = True

    def _read(self, shard: Path) -> np.ndarray:
        try:
            content = shard.read_bytes()
            if xxhash.xxh3_128_hexdigest(content) == shard.stem:
                return np.frombuffer(content, self.record)
            shard.unlink()
        except OSError:
            pass  # Another run has just removed it, or it cannot be read: either way its rows are computed again.
        return np.empty(0, self.record)
