"""Says how long encoding will take, before most of it is done."""

import sys
from collections.abc import Sequence

import torch

from hf_fairda.errors import counted
from hf_fairda.features.encoder import inference_batch_size
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
from hf_fairda.runtime.processes import from_all, process_count, process_index

_TIMED_ROUNDS = 3
_WORTH_SAYING = 5  # Seconds.
_UNITS = (("hour", 3600), ("minute", 60), ("second", 1))


def announce(jobs: Sequence[tuple[FeatureStore, DomainImages]], remark: str = "") -> None:
    """Time each encoder on the first images that its cache lacks, whose features are kept. Every process takes part."""
    seconds, counts = 0.0, []
    for store, images in jobs:
        missing = store.uncached(images)
        timed = _TIMED_ROUNDS * inference_batch_size(store.backbone, store.runtime) * store.runtime.threads
        if len(missing) > (timed := sum(from_all(timed))):
            store.cached(images.select(torch.tensor(missing[:timed])))
            seconds += store.seconds_an_image * (len(missing) - timed) / process_count()
            counts.append(len(missing))
    if seconds >= _WORTH_SAYING and process_index() == 0:
        work = f"{counted(max(counts), 'image')} with {counted(len(counts), 'encoder')}"
        print(f"Encoding {work} will take about {duration(seconds)}{remark}.", file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    unit, length = next((entry for entry in _UNITS if seconds >= 2 * entry[1]), _UNITS[-1])
    return counted(round(seconds / length), unit)
