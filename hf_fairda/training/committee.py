"""Frozen encoders that label the target together, and `--backbone auto`, which chooses among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import functional as F

from hf_fairda.evaluation.results import BackboneChoice
from hf_fairda.fairem import (
    ENOUGH_COVERAGE,
    Encoded,
    FairEM,
    Labelling,
    Summary,
    enough_rows,
    first_rows,
    ramp,
    sample_with,
    voting_rows,
)
from hf_fairda.features.forecast import announce
from hf_fairda.features.joined import joined
from hf_fairda.features.names import zero_shot
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
from hf_fairda.models.backbones import Backbone
from hf_fairda.models.classifier import ImageClassifier, load_model
from hf_fairda.runtime.devices import Runtime
from hf_fairda.runtime.memory import return_freed_memory
from hf_fairda.runtime.processes import from_all, taking_turns
from hf_fairda.training.data import TrainingData


class Candidate(NamedTuple):
    name: str
    licence: str
    #: Whether its own preprocessing cuts off the image's edges, which `auto` keeps.
    crops: bool = True


CLIP, DINO = Candidate("timm/vit_base_patch32_clip_224.openai", "MIT"), Candidate("facebook/dinov2-small", "Apache-2.0")
QUICK = (DINO, CLIP)
THOROUGH = Candidate("google/siglip2-base-patch16-224", "Apache-2.0", crops=False)
_TRIAL_ROWS, _TRIAL_ROWS_PER_CLASS = 600, 16
_CLEAR_TRANSFER, _ENOUGH_AGREEMENT = 0.8, 0.95
_LEAST_WEIGHT = 0.05
_THOROUGH_EDGE = 1.1
# A fine-tuned backbone's share in confirming its own labels, and the transfers between which that rises.
_USUAL_SAY, _MOST_SAY, _SETTLED_TRANSFERS = 0.4, 0.85, (0.85, 0.97)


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
    #: How many of the sources' rows are encoded, where fewer do than the solver would take.
    source_rows: int | None = None
    _stores: dict[Backbone, FeatureStore] = field(default_factory=dict)
    _labellings: dict[tuple[object, ...], Labelling] = field(default_factory=dict)

    def about(self, data: TrainingData, only: Backbone | None = None) -> "Committee":
        """The same for other data. With `only`, it lets go of the other encoders and their features."""
        stores = self._stores if only is None else {only: self.store(only)}
        return replace(self, data=data, _stores=stores, _labellings={})

    def store(self, backbone: Backbone) -> FeatureStore:
        return self._stores.setdefault(backbone, FeatureStore(backbone, self.runtime, self.quiet))

    def announce(self, backbones: Sequence[Backbone], remark: str = "") -> None:
        """Say how long these will take over both domains, if the first is the one that labels the whole target."""
        if self.announces:
            data, stores = self._sampled(), list(map(self.store, dict.fromkeys(backbones)))
            whole, voting = (joined([data.source, target]) for target in (data.target, self._voting(data)))
            announce([(store, whole if store is stores[0] else voting) for store in stores], remark)

    def label(self, backbones: Sequence[Backbone], trial: int | None = None) -> Labelling:
        """Label the whole target, or as a `trial` a sample of it by that many source rows.

        Beyond the rows that they vote on, only the first backbone encodes the target.
        """
        data = self._sampled(trial)
        if (key := (frozenset(backbones), len(data.source), len(data.target))) not in self._labellings:
            self._labellings[key] = self._label(
                [self._encoded(one, data, one is backbones[0]) for one in backbones], data
            )
        return self._labellings[key]

    def label_by(self, features_of: Callable[[DomainImages], Tensor], parts: int) -> Labelling:
        """With the features of a backbone that is being trained."""
        data = self._sampled()
        return self._label([Encoded(features_of(data.source), features_of(data.target), parts)], data)

    def label_with_tuned(self, backbone: Backbone, features_of: Callable[[DomainImages], Tensor]) -> Labelling:
        """With the backbone as it was, and with the features that it gives now.

        Training makes those agree with themselves, right or wrong, so it is mostly the former that confirms a label.
        Wrong clusters seldom come to lie quite on the source's classes, so a transfer near 1 earns the latter more say.
        """
        data, untuned = self._sampled(), self.label([backbone])
        tuned = Encoded(features_of(data.source), features_of(data.target), backbone.parts)
        labelling = self._label([self._encoded(backbone, data, whole=False), tuned], data)
        before, now = untuned.witness, labelling.witness
        assert before and now
        say = _USUAL_SAY + (_MOST_SAY - _USUAL_SAY) * ramp(labelling.transfers[1], *_SETTLED_TRANSFERS)
        now.confirmed.lerp_(before.confirmed * (before.logits.argmax(1) == now.logits.argmax(1)), 1 - say)
        return labelling

    def summary(self, backbone: Backbone, labelling: Labelling) -> Summary | None:
        data, store = self._sampled(), self.store(backbone)
        source, target = data.source_features(store), store.cached(self._voting(data))
        return labelling.summary(source, data.source_labels, data.source_domains, target)

    @property
    def trial_rows(self) -> int:
        """Of the sources."""
        return first_rows(self._available_rows, len(self.prompts), len(self.data.source_domains.clamp(min=0).unique()))

    @property
    def _available_rows(self) -> int:
        return min(self.solver.max_rows, int((self.data.source_domains >= 0).sum()))

    def settle_source_rows(self, judges: Sequence[Backbone], exported: Backbone) -> None:
        """Take only as many as still change what a head on `exported` predicts for the target."""
        rows, self.source_rows = self.trial_rows, None
        if rows == self._available_rows or self.label(judges, rows).coverage < ENOUGH_COVERAGE:
            return  # A partial target says nothing of the classes that it lacks.

        def predicted(rows: int) -> Tensor:
            data, store = self._sampled(rows), self.store(exported)
            source, sample = data.source_features(store), store.cached(data.target)
            head = self.solver.fit_head(
                source, data.source_labels, sample, self.label(judges, rows), data.source_domains
            )
            return F.linear(store.cached(self.data.target), *head).argmax(1)

        enough = from_all(enough_rows(self._available_rows, rows, predicted(rows), predicted(rows // 2)))[0]
        self.source_rows = enough if enough < self._available_rows else None

    def _sampled(self, trial: int | None = None) -> TrainingData:
        data = self.data.with_few_source_rows(trial or self.source_rows or self.solver.max_rows)
        if trial is None:
            return data
        some = sample_with(data.taught >= 0, max(_TRIAL_ROWS, _TRIAL_ROWS_PER_CLASS * len(self.prompts)))
        return data.with_target(data.target.select(some), data.taught[some])

    def _label(self, encoders: Sequence[Encoded], data: TrainingData) -> Labelling:
        known = data.source_labels, len(self.prompts), data.taught, data.source_domains, data.unknown_class
        return_freed_memory()
        labelling = from_all(self.solver.label_target(encoders, *known))[0]
        if labelling.witness and (level := float(labelling.witness.confirmed.mean())) > data.reliability:
            labelling.witness.confirmed.mul_(data.reliability / level)
        return labelling

    def _voting(self, data: TrainingData) -> DomainImages:
        return data.target.select(voting_rows(data.taught, self.solver))

    def _encoded(self, backbone: Backbone, data: TrainingData, whole: bool) -> Encoded:
        store = self.store(backbone)
        target = store.cached(self._voting(data))
        reading = zero_shot(backbone.text, self.prompts, target) if backbone.text else None

        def whole_target() -> Tensor:
            return_freed_memory()
            return store.cached(data.target)

        return Encoded(data.source_features(store), target, backbone.parts, reading, whole_target if whole else None)

    def choose(
        self, load: Callable[[Candidate], ImageClassifier], described: bool
    ) -> tuple[dict[str, ImageClassifier], BackboneChoice]:
        """Try the candidates on a sample, and give those worth keeping by name, the best first.

        Each joins only where those before it leave doubt. The slow one always does where the user has `described` the
        classes, and where the target has too few images or classes to compare by.
        """
        models: dict[Candidate, ImageClassifier] = {}

        def trial_with(candidate: Candidate) -> Labelling:
            models[candidate] = load(candidate)
            likeliest_first = [models[one].backbone for one in sorted(models, key=lambda one: one != THOROUGH)]
            self.announce(likeliest_first, ", and more may follow" * (len(models) < 3))
            return self.label([model.backbone for model in models.values()], self.trial_rows)

        def is_clear(trial: Labelling) -> bool:
            return max(trial.transfers) >= _CLEAR_TRANSFER and trial.coverage >= ENOUGH_COVERAGE

        if is_clear(trial := trial_with(CLIP)) and not described:
            trial = trial_with(DINO)
        if DINO not in models or trial.agreement < _ENOUGH_AGREEMENT or not is_clear(trial):
            trial = trial_with(THOROUGH)
        if DINO not in models and not is_clear(trial):
            trial = trial_with(DINO)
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
            "skipped": [one.name for one in (*QUICK, THOROUGH) if one not in models],
            "agreement": trial.agreement,
            "compared": compared,
        }
        return {one.name: models[one] for one in kept}, choice
