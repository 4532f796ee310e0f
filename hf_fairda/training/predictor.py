"""The model's predictions on whole domains, for methods' hooks and for evaluation."""

from collections.abc import Callable

import torch
from torch import Tensor

from hf_fairda.fairem import Labelling
from hf_fairda.features.encoder import logits_from
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
from hf_fairda.methods.base import Domain
from hf_fairda.models.backbones import Backbone
from hf_fairda.models.heads import Head, Outputs
from hf_fairda.runtime.processes import copy_buffers_from_first, gather
from hf_fairda.training.data import TrainingData
from hf_fairda.training.module import AdaptationModel


class DomainPredictor:
    def __init__(
        self,
        model: AdaptationModel,
        head: Head,
        store: FeatureStore,
        data: TrainingData,
        labelling: Callable[[], Labelling],
        fresh_labelling: Callable[[], Labelling],
        pristine: Backbone,
    ) -> None:
        self.model, self.store, self.data, self._pristine = model, store, data, pristine
        self.labelling, self.fresh_labelling = labelling, fresh_labelling
        #: The one that the model came with, until training starts.
        self.head = head
        #: The batches of the optimiser step in progress.
        self.batches: list[dict[str, Tensor]] = []
        self.backbone_is_pristine = True
        self._fresh: dict[tuple[str, ...], Tensor] = {}

    def model_changed(self, backbone_too: bool = True) -> None:
        self.head = self.model.head
        self.backbone_is_pristine &= self.model.backbone is None or not backbone_too
        self._fresh.clear()

    def restore_backbone(self) -> None:
        self.model.classifier.backbone.load_state_dict(self._pristine.state_dict())
        self.backbone_is_pristine = True
        self._fresh.clear()

    def backbone_features(self, domain: Domain) -> Tensor:
        if not self.backbone_is_pristine:
            return self.features(domain)
        return self.data.source_features(self.store) if domain == "source" else self.store.cached(self.data.target)

    def features(self, domain: Domain) -> Tensor:
        if self.data.earlier:  # Part of its source is no images, and its backbone stays as it is.
            return self.backbone_features(domain)
        return self.features_of(self.data.source if domain == "source" else self.data.target)

    def features_of(self, images: DomainImages) -> Tensor:
        """What the head reads: [N, D], with any visual prompts."""
        prompts = self.head.visual_prompts()
        if self.backbone_is_pristine and prompts is None:
            return self.store.cached(images)
        if (keys := tuple(images.pixel_keys())) not in self._fresh:
            if self.model.backbone is not None:
                # Each process has its own BatchNorm statistics, and the first one's are those exported.
                copy_buffers_from_first(self.model.backbone)
            self._fresh[keys] = self.store.fresh(images, prompts)
        return self._fresh[keys]

    def logits(self, domain: Domain) -> Tensor:
        return logits_from(self.head, self.features(domain))

    def last_target_batch(self) -> tuple[Tensor, Outputs]:
        def target(key: str) -> Tensor:
            return torch.cat([batch[key][1:2] for batch in self.batches], dim=1)

        rows = gather(torch.cat([batch["target_rows"] for batch in self.batches]))
        with self.model.evaluating():
            return rows, self.model.outputs(
                *(target(key) for key in ("inputs", "crops", "looks") if key in self.batches[0])
            )
