"""The one module that the trainer optimises: backbone, head and method."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from hf_fairda.data.gentle import apply_looks
from hf_fairda.data.views import apply_crops
from hf_fairda.methods.base import Batch, Method, Task
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.models.heads import Outputs
from hf_fairda.runtime.determinism import RepeatableResize
from hf_fairda.runtime.processes import gather
from hf_fairda.runtime.recompute import recomputing_cheap_activations


class AdaptationModel(nn.Module):
    """A frozen backbone stays out of the module tree, so steps do not walk it and checkpoints do not hold it."""

    # Trainer reads this when it reloads a checkpoint.
    _keys_to_ignore_on_save = None

    def __init__(
        self, classifier: ImageClassifier, method: Method, task: Task, freeze_batch_norm: bool, repeatable: bool
    ) -> None:
        super().__init__()
        self._classifier, self.task, self._repeatable = [classifier], task, repeatable
        self.head, self.method = classifier.head, method
        self.backbone = None if classifier.frozen else classifier.backbone
        layers = classifier.backbone.modules() if freeze_batch_norm else ()
        self._frozen_norms = [layer for layer in layers if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
        self.teacher_labels: Tensor | None
        self.register_buffer("teacher_labels", task.teacher_labels, persistent=False)
        #: Whether cached features can stand in for the images.
        self.trains_on_features = classifier.frozen and self.head.visual_prompts() is None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._frozen_norms:
            layer.eval()
        return self

    @property
    def classifier(self) -> ImageClassifier:
        return self._classifier[0]

    def forward(
        self,
        pixel_values: Tensor | None = None,
        *,
        inputs: Tensor | None = None,
        crops: Tensor | None = None,
        looks: Tensor | None = None,
        source_labels: Tensor | None = None,
        target_rows: Tensor | None = None,
        step: int = 0,
    ) -> Any:
        """Logits for `pixel_values`, or the loss terms of a training batch from `PairedBatches`."""
        if inputs is None or source_labels is None or target_rows is None:
            return self.classifier(pixel_values)
        outputs = self.outputs(inputs, crops, looks)
        source_labels, target_rows = gather(torch.stack([source_labels, target_rows]), dim=1)
        size = len(source_labels)
        source, target, *views = (outputs[group * size : (group + 1) * size] for group in range(max(2, len(inputs))))
        teacher_labels = None if self.teacher_labels is None else self.teacher_labels[target_rows]
        progress = step / max(1, self.task.steps)
        batch = Batch(source, target, source_labels, target_rows, step, progress, tuple(views), teacher_labels)
        with self._full_precision():
            return self.method(batch)

    def outputs(self, inputs: Tensor, crops: Tensor | None = None, looks: Tensor | None = None) -> Outputs:
        """One forward over all groups of `inputs` [G, B, ...], giving G x B x processes rows, group by group.

        Features are gathered before the head, so the head and the method see the same whole batch on every
        process. That keeps their state equal and makes every batch statistic exact.
        """
        features = inputs.flatten(0, 1)
        if crops is not None:
            backbone = self.classifier.backbone
            with self._full_precision():
                pixels = apply_crops(features, crops.flatten(0, 1), backbone.preprocessing.size)
                pixels = pixels if looks is None else apply_looks(pixels, looks.flatten(0, 1))
                pixels, prompts = backbone.preprocessing.normalize(pixels), self.head.visual_prompts()
            runtime = self.task.runtime
            saving_memory = recomputing_cheap_activations() if pixels.device.type == "cpu" else nullcontext()
            with runtime.autocast(), saving_memory, RepeatableResize() if self._repeatable else nullcontext():
                features = backbone(pixels.contiguous(memory_format=runtime.training_layout), prompts).float()
        with self._full_precision():
            return self.head(gather(features.unflatten(0, inputs.shape[:2]), dim=1).flatten(0, 1))

    def _full_precision(self) -> torch.autocast:
        return torch.autocast(self.task.runtime.device.type, enabled=False)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.train(was_training)
