"""What each of FairEM's steps and encoders is worth, and the field suite with its constants chosen on other data."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.accuracy.tasks import FIELD, OFFICE, PACS, RESNET, SMALL, SUITE, Case, cell, cut, data_parser, halves
from benchmarks.accuracy.tasks import score as score_cases
from benchmarks.harness import print_table
from hf_fairda import FairEM
from hf_fairda.data.labels import label_ids
from hf_fairda.data.prompts import class_prompts
from hf_fairda.fairem import Encoded, vote
from hf_fairda.features.names import zero_shot
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
from hf_fairda.runtime.devices import Runtime
from hf_fairda.training.committee import QUICK, THOROUGH, Candidate, Loader, standing

ALL = (*QUICK, THOROUGH)
SWITCHES = ["density_start", "discount_drift", "adapt_shares", "lift_doubtful"]
#: A name that starts with an underscore is a constant of `vote`.
STEPS: list[dict[str, Any]] = [
    {},
    {"rounds": 0},
    {"_CHECKS": 0},
    {"shrinkage": 1},
    *({name: False} for name in SWITCHES),
]
OF_SEVERAL: list[dict[str, Any]] = [{"zero_shot_weight": 0}, {"_TRANSFER_POWER": 0}]
CONSTANTS = {
    "_TRANSFER_POWER": (2, 8),
    "_SCORE_SCALE": (4, 12),
    "_NAME_SCALE": (2.5, 10),
    "_BALANCE": (0, 1),
    "_CHECKS": (2, 12),
    "_FINAL_SHARPNESS": (0.3, 0.8),
}


@functools.cache
def store_of(encoder: Candidate | str) -> FeatureStore:
    loader = Loader(["a", "b"], None)
    model = loader.named(encoder) if isinstance(encoder, str) else loader.candidate(encoder)
    return FeatureStore(model.backbone, Runtime.best())


class Fit:
    """A case's features. Every encoder is kept: there is no trial."""

    def __init__(self, case: Case, encoders: Sequence[Candidate | str]) -> None:
        self.case, self.encoders, self.encoded, self.scored = case, encoders, [], []
        images, prompts = list(map(DomainImages, case)), class_prompts(case.source.features["label"].names)
        self.labels, self.classes = torch.from_numpy(images[0].arrange(label_ids(case.source))), len(prompts)
        for store in map(store_of, encoders):
            source, target, scored = map(store.cached, images)
            reading = zero_shot(store.backbone.text, prompts, target) if store.backbone.text else None
            self.encoded.append(Encoded(source, target, store.backbone.parts, reading))
            self.scored.append(images[2].restore(scored))

    def predict(self, change: dict[str, Any], used: slice) -> np.ndarray:
        constants = {name: value for name, value in change.items() if name.startswith("_")}
        solver = FairEM(**{name: value for name, value in change.items() if name not in constants})
        with mock.patch.dict(vars(vote), constants):
            labelling = solver.label_target(self.encoded[used], self.labels, self.classes)
        # With equal weights nothing is compared, and the first is exported.
        standings = list(map(standing, self.encoders[used], labelling.transfers))
        best = 0 if change.get("_TRANSFER_POWER") == 0 else int(np.argmax(standings))
        source, target, *_ = self.encoded[used][best]
        return (
            F.linear(self.scored[used][best], *solver.fit_head(source, self.labels, target, labelling))
            .argmax(1)
            .numpy()
        )


def scores(
    tasks: Sequence[Sequence[Fit]], change: dict[str, Any], worst: int | None = None, used: slice = slice(None)
) -> np.ndarray:
    return np.array(
        [score_cases([fit.predict(change, used) for fit in fits], [fit.case for fit in fits], worst) for fits in tasks]
    )


def left_out(variants: np.ndarray) -> list[np.ndarray]:
    """From [variants, tasks, 2]: each dataset's scores with the variant that is best on the other datasets."""
    found = []
    for tasks in FIELD.values():
        own = np.array([task in tasks for task in SUITE])
        found += list(variants[variants[:, ~own].mean((1, 2)).argmax(), own])
    return found


def main() -> None:
    root: Path = data_parser(__doc__).parse_args().data
    suite = [[Fit(case, ALL) for case in halves(root, task)] for task in SUITE]
    others = [
        ([[Fit(cut(root, task, how, 0), [backbone])] for task in tasks], worst)
        for tasks, backbone, how, worst in [
            (OFFICE, RESNET, "as it is", 5),
            (OFFICE, RESNET, "natural", 5),
            (PACS, SMALL, "natural", 2),
        ]
    ]
    on_suite = functools.cache(lambda *change: scores(suite, dict(change)))
    rows = [
        [change or "none", cell(on_suite(*change.items())), *(cell(scores(t, change, n)) for t, n in others)]
        for change in STEPS
    ]
    rows += [[change, cell(on_suite(*change.items())), "", "", ""] for change in OF_SEVERAL]
    subsets = {f"{one.name} alone": slice(at, at + 1) for at, one in enumerate(ALL)} | {"the quick two": slice(2)}
    rows += [[name, cell(scores(suite, {}, used=used)), "", "", ""] for name, used in subsets.items()]
    print_table(["Change", "Field suite", "Office-31", "Office-31, natural tail", "PACS, natural tail"], rows)
    changes = [*STEPS, *OF_SEVERAL, *({name: value} for name, values in CONSTANTS.items() for value in values)]
    variants = np.array([on_suite(*change.items()) for change in changes])
    print(f"\nEach dataset with the best of {len(changes)} settings on the others: {cell(left_out(variants))}")


if __name__ == "__main__":
    main()
