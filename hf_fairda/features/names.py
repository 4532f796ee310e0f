"""What an encoder that reads text makes of the classes' descriptions."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from xxhash import xxh3_128_hexdigest

from hf_fairda.features.cache import FeatureCache
from hf_fairda.models.text import TextTower


def zero_shot(tower: TextTower, prompts: Sequence[Sequence[str]], features: Tensor) -> Tensor:
    """[N, C] logits, from each class's sentences and the features of the tower's own image encoder."""
    texts = [text for own in prompts for text in own]
    files = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in tower.files]
    cache, embedded = FeatureCache(f"text {files}", features.shape[1]), torch.empty(len(texts), features.shape[1])
    keys = [xxh3_128_hexdigest(text.encode(errors="replace")) for text in texts]
    if missing := cache.read_into(embedded, keys):
        embedded[missing] = tower.embed([texts[row] for row in missing])
        cache.add([keys[row] for row in missing], embedded[missing])
    means = torch.stack([own.mean(0) for own in embedded.split(list(map(len, prompts)))])
    return embedded[0].norm() * F.normalize(features) @ F.normalize(means).T
