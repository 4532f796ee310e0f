"""Frozen encoders that label the target together, and `--backbone auto`, which chooses among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor

from hf_fairda.evaluation.results import BackboneChoice
from hf_fairda.fairem import ENOUGH_COVERAGE, Encoded, FairEM, Labelling, Summary, balanced_in_domains, sample_with
from hf_fairda.features.forecast import announce
from hf_fairda.features.joined import joined
from hf_fairda.features.names import zero_shot
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
from hf_fairda.models.backbones import Backbone
from hf_fairda.models.classifier import ImageClassifier, load_model
from hf_fairda.runtime.devices import Runtime
from hf_fairda.runtime.processes import from_all, taking_turns
from hf_fairda.training.data import TrainingData


class Candidate(NamedTuple):
    name: str
    licence: str
    #: Whether its own preprocessing cuts off the image's edges, which `auto` keeps.
    crops: bool = True


QUICK = (Candidate("facebook/dinov2-small", "Apache-2.0"), Candidate("timm/vit_base_patch32_clip_224.openai", "MIT"))
THOROUGH = Candidate("google/siglip2-base-patch16-224", "Apache-2.0", crops=False)
_TRIAL_ROWS, _TRIAL_ROWS_PER_CLASS = 600, 16
_ENOUGH_AGREEMENT = 0.95
_LEAST_WEIGHT = 0.05
_THOROUGH_EDGE = 1.1
_UNTUNED_SHARE = 0.6


def standing(encoder: object, transfer: float) -> float:
    """Which encoder to export. At about the same transfer, the largest learns the same labels best."""
    return transfer * (_THOROUGH_EDGE if encoder == THOROUGH else 1)


@dataclass
class Loader:
    """Loads models with new heads. `options` are `load_model`'s, for a model that may be exported."""

    #: `None` keeps a model's own head.
    class_names: list[str] | None
    token: str | None
    options: dict[str, Any] = field(default_factory=dict)
    goes_first: bool = True

    def named(self, name: str, **options: Any) -> ImageClassifier:
        with taking_turns(self.goes_first):
            return load_model(name, self.class_names, token=self.token, **options | self.options)

    def candidate(self, candidate: Candidate) -> ImageClassifier:
        whole = candidate.crops and not self.options.keys() & {"crop_pct", "squash"}
        return self.named(candidate.name, **{"crop_pct": 1.0, "squash": True} if whole else {})


@dataclass
class Committee:
    """Every process must take part, since they share the encoding. All get the first one's labels."""

    data: TrainingData
    #: Each class's sentences.
    prompts: Sequence[Sequence[str]]
    solver: FairEM
    runtime: Runtime
    quiet: bool = False
    announces: bool = False
    _stores: dict[Backbone, FeatureStore] = field(default_factory=dict)
    _labellings: dict[tuple[object, ...], Labelling] = field(default_factory=dict)

    def about(self, data: TrainingData, only: Backbone | None = None) -> "Committee":
        """The same for other data. With `only`, it lets go of the other encoders and their features."""
        stores = self._stores if only is None else {only: self.store(only)}
        return replace(self, data=data, _stores=stores, _labellings={})

    def store(self, backbone: Backbone) -> FeatureStore:
        return self._stores.setdefault(backbone, FeatureStore(backbone, self.runtime, self.quiet))

    def announce(self, backbones: Sequence[Backbone], remark: str = "") -> None:
        """Say how long these will take over both domains."""
        if self.announces:
            data = self._sampled()
            announce(list(map(self.store, backbones)), joined([data.source, data.target]), remark)

    def label(self, backbones: Sequence[Backbone], rows: int | None = None) -> Labelling:
        """Label the whole target, or for a trial a sample of `rows` from each domain."""
        data = self._sampled(rows)
        if (key := (frozenset(backbones), len(data.source), len(data.target))) not in self._labellings:
            self._labellings[key] = self._label([self._encoded(backbone, data) for backbone in backbones], data)
        return self._labellings[key]

    def label_with_tuned(self, backbone: Backbone, features_of: Callable[[DomainImages], Tensor]) -> Labelling:
        """With the backbone as it was, and with the features that it gives now.

        Training makes those agree with themselves, right or wrong, so it is mostly the former that confirms a label.
        """
        data, before = self._sampled(), self.label([backbone]).witness
        tuned = Encoded(features_of(data.source), features_of(data.target), backbone.parts)
        labelling = self._label([self._encoded(backbone, data), tuned], data)
        now = labelling.witness
        assert before and now
        now.confirmed.lerp_(before.confirmed * (before.logits.argmax(1) == now.logits.argmax(1)), _UNTUNED_SHARE)
        return labelling

    def summary(self, backbone: Backbone, labelling: Labelling) -> Summary | None:
        data, store = self._sampled(), self.store(backbone)
        source, target = data.source_features(store), store.cached(data.target)
        return labelling.summary(source, data.source_labels, data.source_domains, target)

    def _sampled(self, rows: int | None = None) -> TrainingData:
        data = self.data
        limit = self.solver.max_rows if rows is None else rows * len(data.source_domains.clamp(min=0).unique())
        data = data.with_source_rows(balanced_in_domains(data.source_labels, data.source_domains, limit))
        if rows is None:
            return data
        some = sample_with(data.taught >= 0, rows)
        return data.with_target(data.target.select(some), data.taught[some])

    def _label(self, encoders: Sequence[Encoded], data: TrainingData) -> Labelling:
        known = data.source_labels, len(self.prompts), data.taught, data.source_domains, data.unknown_class
        labelling = from_all(self.solver.label_target(encoders, *known))[0]
        if labelling.witness and (level := float(labelling.witness.confirmed.mean())) > data.reliability:
            labelling.witness.confirmed.mul_(data.reliability / level)
        return labelling

    def _encoded(self, backbone: Backbone, data: TrainingData) -> Encoded:
        store = self.store(backbone)
        reading = zero_shot(backbone.text, self.prompts, store.cached(data.target)) if backbone.text else None
        return Encoded(data.source_features(store), store.cached(data.target), backbone.parts, reading)

    def choose(
        self, load: Callable[[Candidate], ImageClassifier], described: bool
    ) -> tuple[dict[str, ImageClassifier], BackboneChoice]:
        """Try the candidates on a sample, and give those worth keeping by name, the best first.

        The slow one joins unless the quick ones agree, and always where the user has `described` the classes. It is
        also taken where the target has too few images or classes to compare by.
        """
        rows = max(_TRIAL_ROWS, _TRIAL_ROWS_PER_CLASS * len(self.prompts))
        models = {candidate: load(candidate) for candidate in QUICK}
        self.announce([model.backbone for model in models.values()], ", and a larger one may follow")
        trial = self.label([model.backbone for model in models.values()], rows)
        agreement = trial.agreement
        if described or agreement < _ENOUGH_AGREEMENT or trial.coverage < ENOUGH_COVERAGE:
            models[THOROUGH] = load(THOROUGH)
            self.announce([model.backbone for model in models.values()])
            trial = self.label([model.backbone for model in models.values()], rows)
        entries = zip(trial.weights, trial.transfers, models, strict=True)
        ranked = sorted(entries, key=lambda entry: -standing(entry[2], entry[1]))
        if not (compared := trial.coverage >= ENOUGH_COVERAGE):
            ranked.sort(key=lambda entry: entry[2] != THOROUGH)
        needed = [THOROUGH] if described or not compared else []
        kept = [one for weight, _, one in ranked if weight >= _LEAST_WEIGHT or one in needed]
        choice: BackboneChoice = {
            "encoders": [
                {"name": one.name, "licence": one.licence, "transfer": transfer, "weight": weight, "kept": one in kept}
                for weight, transfer, one in ranked
            ],
            "skipped": [] if THOROUGH in models else [THOROUGH.name],
            "agreement": agreement,
            "compared": compared,
        }
        return {one.name: models[one] for one in kept}, choice
