"""One model, one method and one pair of domains: all of a run but its gradient steps, which are the trainer's."""

import copy
import json
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset

from hf_fairda import __version__
from hf_fairda.config.arguments import FairDAArguments
from hf_fairda.data.labels import labels_of
from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.evidence import Evidence, Predicted
from hf_fairda.evaluation.results import Findings, RunDescription
from hf_fairda.evaluation.scores import check_worst_n
from hf_fairda.features.encoder import logits_from
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
from hf_fairda.methods.base import Method
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.runtime.processes import copy_buffers_from_first
from hf_fairda.training import checkpoints
from hf_fairda.training.data import TrainingData
from hf_fairda.training.predictor import DomainPredictor
from hf_fairda.training.setup import build_model, idle_settings, resolve_arguments

# A checkpoint's optimiser brings these back, so a resumed run could not change them.
_OPTIMISER_SETTINGS = ("optim", "learning_rate", "backbone_lr_scale", "weight_decay", "momentum", "nesterov")


class Adaptation:
    """It works on its own copy of the model. `start` hands that copy's backbone and head to the user's model.

    So nothing changes before then, and no other `Adaptation` of the same model can change this one's.
    """

    def __init__(
        self,
        model: ImageClassifier,
        method: Method,
        args: FairDAArguments,
        data: TrainingData,
        target: Dataset,
        described: RunDescription | None = None,
        findings: Findings | None = None,
    ) -> None:
        self.method, self.class_names, self._users_model = method, model.labels, model
        self._described, self._findings = described or {}, findings or {}
        self.schedule = method.schedule(model.frozen)
        self.args, steps_per_epoch = resolve_arguments(args, self.schedule, len(data.source))
        if not self.args.max_steps and (idle := idle_settings(args, self.schedule)):
            note = f"This run takes no steps, so it does not use {', '.join(idle)}. --max_steps adds some."
            self._findings = self._findings | {"notes": [*self._findings.get("notes", []), note]}
        self.data = (
            data if self.args.max_steps else data.with_source_rows(method.fitted_source_rows(data.source_labels))
        )
        given_head = copy.deepcopy(model.head.for_inference()).to(self.args.device)
        self._given = model.with_parts(model.backbone.light_copy(trainable=True), given_head)
        self.module = build_model(self._given, method, self.data, self.args, steps_per_epoch)
        self.task = self.module.task
        self.store = FeatureStore(self._given.backbone, self.task.runtime, bool(self.args.disable_tqdm))
        domains = {"source": self.data.source, "target": self.data.target}
        self.predictor = DomainPredictor(self.module, given_head, self.store, domains)
        self.started = False
        self.steps_taken = self.selected_step = 0
        self.log_history: list[dict[str, Any]] = []
        self._target, self._images = target, dict[int, tuple[Dataset, DomainImages]]()

    @property
    def classifier(self) -> ImageClassifier:
        """The model as it stands."""
        return self.module.classifier if self.started else self._given

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What a run must share with a checkpoint to resume from it."""
        args, backbone, data = self.args, self._given.backbone, self.data
        identity = data.identity() | {
            "classes": self.class_names,
            "method": self.method.full_name,
            "method_args": self.method.settings,
            "backbone": backbone.weights_digest(),
            "preprocessing": backbone.preprocessing.describe(),
            "freeze_backbone": self._given.frozen,
            "batch size": [self.task.batch_size, args.gradient_accumulation_steps],
            "seed": [args.seed, args.data_seed],
            checkpoints.PIXEL_RANGES: sorted({scale[1:3] for scale in (*data.source.scales, *data.target.scales)}),
        }
        identity |= {name: getattr(args, name) for name in _OPTIMISER_SETTINGS if self.task.steps}
        return json.loads(json.dumps(identity, default=str))

    def start(self, checkpoint: Path | None = None) -> None:
        """Let the method prepare, or load a checkpoint. For a method without steps, this is the whole fit."""
        module, classifier, predictor = self.module, self.module.classifier, self.predictor
        assert self.identity  # It describes the weights from before training.
        for weight in module.backbone.parameters() if module.backbone else ():
            weight.data = weight.data.clone()  # Until now they were shared with the user's model.
        if checkpoint:
            checkpoints.load_weights(module, checkpoint / checkpoints.WEIGHTS)
        predictor.model_changed(backbone_too=checkpoint is not None)
        if not checkpoint:
            self.method.prepare(self.task, classifier.head, predictor)
            if self.method.vill and not self.task.steps:
                self.method.vill.shift_bias(classifier.head, predictor.logits("target"))
            # Unlike machines round differently; all start from the first one's fit.
            copy_buffers_from_first(module)
        module.eval()
        classifier.trained, classifier.scales = True, [*self.data.target.scales, *self.data.source.scales]
        classifier.needs_own_loader = bool(self.data.target.unusual_rows())
        self._users_model.take_over(classifier)
        self.started = True
        self._images.clear()

    def check_evaluation(self, evaluation: Dataset | None) -> None:
        """Fail now, not after training."""
        labels = None if evaluation is None else labels_of(evaluation, self.class_names)
        if evaluation is not None:
            self.images_of(evaluation)
        if labels is None and self.args.checkpoint_selection == "oracle":
            raise FairDAError("--checkpoint_selection oracle needs labelled evaluation data.")
        check_worst_n(self.args.worst_n, labels)

    def images_of(self, dataset: Dataset) -> DomainImages:
        if dataset is self._target and self.started:
            return self.data.target
        if id(dataset) not in self._images:
            self._images[id(dataset)] = dataset, DomainImages(dataset, self.classifier.scales)
        return self._images[id(dataset)][1]

    def predicted(self, dataset: Dataset) -> Predicted:
        images, labels = self.images_of(dataset), labels_of(dataset, self.class_names)
        features = self.predictor.features_of(images)
        logits = logits_from(self.predictor.head, features)
        return Predicted(images, features, logits, None if labels is None else images.arrange(labels))

    def posterior_for(self, predicted: Predicted) -> torch.Tensor | None:
        is_target = predicted.images.digests == self.data.target.digests
        return self.method.target_posterior() if self.started and is_target else None

    def evidence(self, evaluation: Dataset | None) -> Evidence:
        """Every process must ask for it, since they share the passes over the images."""
        if not self.classifier.trained:
            raise FairDAError("This model's head is still random. Call train() before saving it.")
        scored = None if evaluation is None else self.predicted(evaluation)
        features = self.predictor.features_of(self.data.target)
        logits = scored.logits if scored and scored.features is features else self.predictor.logits("target")
        target = Predicted(self.data.target, features, logits)
        return Evidence(
            class_names=self.class_names,
            source_features=self.predictor.features_of(self.data.source),
            source_labels=self.data.source_labels,
            source_counts=self.data.source_counts,
            target=target,
            evaluation=scored or target,
            posterior=self.posterior_for(target),
            has_baseline=self.module.trains_on_features,
            worst_n=self.args.worst_n,
            run=self._description(),
            findings={"unreadable": {}, "duplicates": [], "notes": [], **self._findings},
            identity=self.identity | ({} if self.started else {"method": None}),
            log_history=self.log_history,
        )

    def _description(self) -> RunDescription:
        method, classifier = self.method, self.classifier
        return {
            "method": method.full_name if self.started else "none",
            "method_args": self.identity["method_args"] if self.started else {},
            "citations": [part.citation for part in (method, method.vill) if self.started and part and part.citation],
            "backbone": classifier.name,
            "base_model": classifier.hub_id,
            "freeze_backbone": classifier.frozen,
            "teacher": [] if self.data.teaching is None else ["a pseudo_label column"],
            "source": "a labelled dataset",
            "target": "an unlabelled dataset",
            "eval_data": "an evaluation dataset",
            "source_images": int(self.data.source_counts.sum()),
            "target_images": len(self.data.target),
            "imbalance_ratio": None,
            "tail": "natural",
            "seed": self.args.seed,
            "steps": self.steps_taken,
            "checkpoint_selection": self.args.checkpoint_selection if self.task.steps else "last",
            "selected_step": self.selected_step,
            "version": __version__,
            **self._described,
        }
