"""Frozen encoders that label the target together, and `--backbone auto`, which chooses among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hf_fairda.evaluation.results import BackboneChoice
from hf_fairda.fairem import ENOUGH_COVERAGE, Encoded, FairEM, Labelling, balanced_rows, sample_rows
from hf_fairda.features.names import zero_shot
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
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


@dataclass
class Loader:
    """Loads models with new heads. `options` are `load_model`'s, for a model that may be exported."""

    class_names: list[str]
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
    _stores: dict[ImageClassifier, FeatureStore] = field(default_factory=dict)
    _labellings: dict[tuple[object, ...], Labelling] = field(default_factory=dict)

    def label(self, models: Sequence[ImageClassifier], rows: int | None = None) -> Labelling:
        """Label the whole target, or for a trial a sample of `rows` from each domain."""
        data = self.data.with_source_rows(balanced_rows(self.data.source_labels, rows or self.solver.max_rows))
        target = data.target.select(sample_rows(len(data.target), rows or len(data.target)))
        if (key := (frozenset(models), len(data.source), len(target))) not in self._labellings:
            encoders = [self._encoded(model, data.source, target) for model in models]
            labelling = self.solver.label_target(encoders, data.source_labels, len(self.prompts))
            self._labellings[key] = from_all(labelling)[0]
        return self._labellings[key]

    def _encoded(self, model: ImageClassifier, source: DomainImages, target: DomainImages) -> Encoded:
        backbone = model.backbone
        store = self._stores.setdefault(model, FeatureStore(backbone, self.runtime, self.quiet))
        reading = zero_shot(backbone.text, self.prompts, store.cached(target)) if backbone.text else None
        return Encoded(store.cached(source), store.cached(target), backbone.parts, reading)

    def choose(
        self, load: Callable[[Candidate], ImageClassifier], described: bool
    ) -> tuple[list[ImageClassifier], BackboneChoice]:
        """Try the candidates on a sample, and give those worth keeping, the best first.

        The slow one joins unless the quick ones agree, and always where the user has `described` the classes. It is
        also taken where the target has too few images or classes to compare by.
        """
        rows = max(_TRIAL_ROWS, _TRIAL_ROWS_PER_CLASS * len(self.prompts))
        models = {candidate: load(candidate) for candidate in QUICK}
        trial = self.label(list(models.values()), rows)
        agreement = trial.agreement
        if described or agreement < _ENOUGH_AGREEMENT or trial.coverage < ENOUGH_COVERAGE:
            models[THOROUGH] = load(THOROUGH)
            trial = self.label(list(models.values()), rows)
        ranked = sorted(zip(trial.weights, trial.transfers, models, strict=True), reverse=True)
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
        return [models[one] for one in kept], choice
