"""One model, one method and one pair of domains: all of a run but its gradient steps, which are the trainer's."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from hf_fairda.config.arguments import FairDAArguments
from hf_fairda.data.labels import labels_of
from hf_fairda.data.prompts import class_prompts
from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.evidence import Predicted
from hf_fairda.evaluation.judge import Basis, Judge
from hf_fairda.evaluation.results import Findings, RunDescription
from hf_fairda.evaluation.scores import check_worst_n, without_rows
from hf_fairda.fairem import FairEM, Labelling
from hf_fairda.features.encoder import logits_from
from hf_fairda.features.rows import DomainImages
from hf_fairda.methods.base import Method
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.runtime.files import as_json
from hf_fairda.runtime.processes import copy_buffers_from_first, from_all
from hf_fairda.training import checkpoints
from hf_fairda.training.committee import Committee
from hf_fairda.training.data import TrainingData
from hf_fairda.training.memory import OWN, RELIABILITY, as_memory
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
        data: TrainingData | Committee,
        target: Dataset,
        described: RunDescription | None = None,
        findings: Findings | None = None,
    ) -> None:
        """A committee brings its data, and the features that it has already."""
        self.method, self.class_names, self._users_model = method, model.labels, model
        self.described, self.findings = described or {}, findings or {}
        if isinstance(data, TrainingData):
            solver, quiet = method.labeller() or FairEM(), bool(args.disable_tqdm)
            data = Committee(data, class_prompts(model.labels), solver, args.runtime, quiet)
        self._committee, self._pristine, data = data, model.backbone, data.data
        self.schedule = method.schedule(model.frozen)
        self.args, steps_per_epoch = resolve_arguments(args, self.schedule, len(data.source_labels))
        if self.args.max_steps and args.optim is None and self.args.optim != self.schedule.optim:
            self._note(f"Your rate or momentum chose SGD. For the usual optimiser, add --optim {self.schedule.optim}.")
        if not self.args.max_steps and (idle := idle_settings(args, self.schedule)):
            self._note(f"This run takes no steps, so it does not use {', '.join(idle)}. --max_steps adds some.")
        self._offered = data
        if not self.args.max_steps:
            of_sources, borrowed = (
                mask.nonzero()[:, 0] for mask in (data.source_domains >= 0, data.source_domains < 0)
            )
            fitted = of_sources[method.fitted_source_rows(data.source_labels[of_sources])]
            self._offered = data.with_source_rows(torch.cat([fitted, borrowed]))
        rows = self._committee.source_rows
        self.data = data = data.with_few_source_rows(rows) if rows else self._offered
        given_head = copy.deepcopy(model.head.for_inference()).to(self.args.device)
        self._given = model.with_parts(model.backbone.light_copy(trainable=True), given_head)
        self.module = build_model(self._given, method, self.data, self.args, steps_per_epoch)
        self.task = self.module.task
        self.store = self._committee.store(model.backbone).for_copy(self._given.backbone)
        self.predictor = DomainPredictor(
            self.module, given_head, self.store, data, self.labelling, self._fresh_labelling, self._pristine
        )
        self._judge: Judge | None = None
        self.started = False
        self.steps_taken = self.selected_step = 0
        self.log_history: list[dict[str, Any]] = []
        self._target, self._images = target, dict[int, tuple[Dataset, DomainImages]]()

    def _note(self, note: str) -> None:
        self.findings = self.findings | {"notes": [*self.findings.get("notes", []), note]}

    @property
    def classifier(self) -> ImageClassifier:
        """The model as it stands."""
        return self.module.classifier if self.started else self._given

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What a run must share with a checkpoint to resume from it."""
        args, backbone, data = self.args, self._given.backbone, self._offered
        finishing = self.method.finishing_settings
        identity = data.identity() | {
            "classes": self.class_names,
            "method": self.method.full_name,
            "method_args": {name: value for name, value in self.method.settings.items() if name not in finishing},
            "backbone": backbone.weights_digest(),
            "preprocessing": backbone.preprocessing.describe(),
            "freeze_backbone": self._given.frozen,
            "batch size": [self.task.batch_size, args.gradient_accumulation_steps],
            "seed": [args.seed, args.data_seed],
            checkpoints.PIXEL_RANGES: sorted({scale[1:3] for scale in (*data.source.scales, *data.target.scales)}),
        }
        identity |= {name: getattr(args, name) for name in _OPTIMISER_SETTINGS if self.task.steps}
        return as_json(identity)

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
        self._judge = None

    def labelling(self) -> Labelling:
        """The target's pseudo-labels, from before any training."""
        return self.data.teaching or self._judgement(self._committee)[0]

    def _fresh_labelling(self) -> Labelling:
        return self.data.teaching or self._committee.label_by(self.predictor.features_of, self._pristine.parts)

    def _judgement(self, committee: Committee) -> tuple[Labelling, Basis]:
        basis = Basis.HEAD_ALONE if self.data.earlier and not self.data.recalled else Basis.BACKBONE
        return committee.data.judgement or (committee.label([self._pristine]), basis)

    def data_for_steps(self) -> TrainingData:
        return self.data if self.data.is_one_source else self.data.for_steps(self._judgement(self._committee)[0])

    def judge(self, images: DomainImages | None = None) -> Judge:
        """Of the model as it stands, on the target or on other `images`. Every process must ask for it."""
        committee = self._committee
        if images is not None and images.digests != self.data.target.digests:
            committee = committee.about(committee.data.with_target(images))
        elif self._judge:
            return self._judge
        if committee.data.judgement or self.module.trains_on_features or not self.started or self.is_undone:
            return Judge(*self._judgement(committee), frozen=self.classifier.frozen)
        return Judge(
            committee.label_with_tuned(self._pristine, self.predictor.features_of), Basis.FINE_TUNED, frozen=False
        )

    @property
    def is_undone(self) -> bool:
        """Whether the method has given the fine-tuned backbone up."""
        return bool(self.steps_taken) and not self.task.frozen and self.predictor.backbone_is_pristine

    def finish(self) -> None:
        """After the last step: let the method finish, calibrate the model, and have it remember its classes."""
        data, predictor, classifier = self.data, self.predictor, self.module.classifier
        if self.args.checkpoint_selection == "last":
            with torch.no_grad():
                self.method.finish(predictor)
        if self.is_undone:
            self.selected_step = 0
        self._judge = judge = self.judge()
        classifier.head.sharpen(from_all(judge.calibration(predictor.logits("target")))[0])
        source, target = predictor.features("source"), predictor.features("target")
        summary = judge.labelling.summary(source, data.source_labels, data.source_domains, target)
        memory = (classifier.memory if data.judgement else {}) | as_memory({OWN: summary})
        memory[RELIABILITY] = torch.tensor(judge.accuracy(judge.labelling.posterior).value)
        self._users_model.memory = classifier.memory = memory if summary else {}

    def check_evaluation(self, evaluation: Dataset | None) -> None:
        """Fail now, not after training."""
        labels = None if evaluation is None else self._scoring_labels(evaluation)
        if labels is None and self.args.checkpoint_selection == "oracle":
            raise FairDAError("--checkpoint_selection oracle needs labelled evaluation data.")
        check_worst_n(self.args.worst_n, labels)

    def images_of(self, dataset: Dataset) -> DomainImages:
        if dataset is self._target and self.started:
            return self.data.target
        if id(dataset) not in self._images:
            self._images[id(dataset)] = dataset, DomainImages(dataset, self.classifier.scales)
        return self._images[id(dataset)][1]

    def _scoring_labels(self, dataset: Dataset) -> np.ndarray | None:
        """An image that taught is never scored."""
        images, labels, taught = self.images_of(dataset), labels_of(dataset, self.class_names), self.taught_digests
        if labels is None:
            return None
        return without_rows(images.arrange(labels), np.array([digest in taught for digest in images.digests]))

    @property
    def taught_digests(self) -> set[str]:
        """Of the images that taught this model, or the export that it started from."""
        return set(self.findings.get("taught", ()))

    def predicted(self, dataset: Dataset) -> Predicted:
        images = self.images_of(dataset)
        features = self.predictor.features_of(images)
        return Predicted(images, features, logits_from(self.predictor.head, features), self._scoring_labels(dataset))
