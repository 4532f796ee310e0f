"""`embed`: a domain's features, for use with any other library."""

import os

import numpy as np

from hf_fairda.config.arguments import DEFAULT_BACKBONE
from hf_fairda.data.load import DataRoot, Spec, load_domain
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
from hf_fairda.models.classifier import load_model
from hf_fairda.runtime.devices import Runtime


def embed(
    data: Spec,
    backbone: str | os.PathLike[str] = DEFAULT_BACKBONE,
    *,
    data_root: DataRoot = None,
    image_size: int | None = None,
    crop_pct: float | None = None,
    squash: bool = False,
    bf16: bool | None = None,
    use_cpu: bool = False,
    token: str | None = None,
) -> np.ndarray:
    """Compute a frozen backbone's features, or read them from the cache that runs use too.

    Args:
        data: Images in any form that `load_domain` takes. An unreadable one is an error, so that rows never shift.
        backbone: A timm, transformers or CLIP model, or an export: a Hub id or a folder.
        data_root: Where a benchmark's files or a list's images are.
        image_size: The side of the square input. By default, the backbone's.
        crop_pct: The share of the resized image that the centre crop keeps. By default, the backbone's.
        squash: Resize to a square before cropping.
        bf16: The backbone's precision. By default, bf16 where the hardware has it.
        use_cpu: Leave any GPU alone.
        token: For a private model. By default, that of `hf auth login`.

    Returns:
        A float32 array with a row for each image, in the order of `load_domain(data)`.

    Example:
        >>> features = embed("field/", backbone="facebook/dinov2-small")
    """
    images = DomainImages(load_domain(data, data_root))
    model = load_model(backbone, ["a", "b"], image_size=image_size, crop_pct=crop_pct, squash=squash, token=token)
    return images.restore(FeatureStore(model.backbone, Runtime.best(bf16, use_cpu=use_cpu)).cached(images).numpy())
