"""The model's predictions on whole domains, for methods' hooks and for evaluation."""

import torch
from torch import Tensor

from hf_fairda.methods.base import Domain
from hf_fairda.models.heads import Outputs
from hf_fairda.training.distributed import copy_buffers_from_first, gather
from hf_fairda.training.inputs import DomainImages, FeatureStore
from hf_fairda.training.module import AdaptationModel

_HEAD_ROWS = 4096


class DomainPredictor:
    def __init__(self, model: AdaptationModel, store: FeatureStore, domains: dict[str, DomainImages]) -> None:
        self.model, self.store, self.domains = model, store, domains
        #: The batches of the optimiser step in progress.
        self.batches: list[dict[str, Tensor]] = []
        #: False once the backbone may differ from the one that was loaded.
        self.backbone_is_pristine = True
        self._fresh: dict[str, Tensor] = {}

    def model_changed(self) -> None:
        self.backbone_is_pristine = self.model.backbone is None
        self._fresh.clear()

    def backbone_features(self, domain: Domain) -> Tensor:
        images = self.domains[domain]
        return self.store.cached(images) if self.backbone_is_pristine else self.features_of(images)

    def features_of(self, images: DomainImages) -> Tensor:
        """What the head reads: [N, D], with any visual prompts."""
        if self.model.trains_on_features or (self.backbone_is_pristine and self.model.backbone is not None):
            return self.store.cached(images)
        if images.fingerprint not in self._fresh:
            if self.model.backbone is not None:
                # Each process has its own BatchNorm statistics, and the first one's are those exported.
                copy_buffers_from_first(self.model.backbone)
            self._fresh[images.fingerprint] = self.store.fresh(images, self.model.head.visual_prompts())
        return self._fresh[images.fingerprint]

    def logits(self, domain: Domain) -> Tensor:
        return self.logits_of(self.domains[domain])

    def logits_of(self, images: DomainImages) -> Tensor:
        features, logits = self.features_of(images), torch.empty(len(images), self.model.task.num_classes)
        with self.model.evaluating():
            head = self.model.head.for_inference().eval()
            for rows, chunk in zip(logits.split(_HEAD_ROWS), features.split(_HEAD_ROWS), strict=True):
                rows.copy_(head(chunk.to(self.store.runtime.device)).logits)
        return logits

    def last_target_batch(self) -> tuple[Tensor, Outputs]:
        def target(key: str) -> Tensor:
            return torch.cat([batch[key][1:2] for batch in self.batches], dim=1)

        rows = gather(torch.cat([batch["target_rows"] for batch in self.batches]))
        with self.model.evaluating():
            return rows, self.model.outputs(target("inputs"), target("crops") if "crops" in self.batches[0] else None)
