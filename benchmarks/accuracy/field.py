"""The default on leaves, blood cells, road signs, digits and steel, beside two probes and skada."""

from pathlib import Path

import numpy as np
import torch
from skada import CORALAdapter, make_da_pipeline
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from torch.nn import functional as F

from benchmarks.accuracy.tasks import HARD, SUITE, Case, cell, cut, data_parser, halves, run_on, score, title
from benchmarks.harness import print_table
from hf_fairda.data.labels import label_ids
from hf_fairda.fairem import centred, fit_probe
from hf_fairda.features.rows import DomainImages
from hf_fairda.features.store import FeatureStore
from hf_fairda.runtime.devices import Runtime

COLUMNS = ["Probe", "Centred probe", "skada CORAL", "hf_fairda"]
CORAL_DIRECTIONS = 128


def coral(source: np.ndarray, labels: np.ndarray, target: np.ndarray, scored: np.ndarray) -> np.ndarray:
    both = normalize(np.vstack([source, target]))
    directions, domains = (
        PCA(CORAL_DIRECTIONS, random_state=0).fit(both),
        np.repeat([1, -1], [len(source), len(target)]),
    )
    model = make_da_pipeline(CORALAdapter(), LogisticRegression(class_weight="balanced", max_iter=1000))
    model.fit(directions.transform(both), np.r_[labels, np.full(len(target), -1)], sample_domain=domains)
    return model.predict(directions.transform(normalize(scored)), sample_domain=np.full(len(scored), -1))


def predictions(case: Case) -> tuple[list[np.ndarray], str]:
    """One array for each column, all on the features of the backbone that the run chose, and that backbone."""
    run = run_on(Case(case.source, *(part.remove_columns("label") for part in case[1:])))
    store = FeatureStore(run.model.backbone, Runtime.best())
    source, target, scored = (images.restore(store.cached(images)) for images in map(DomainImages, case))
    labels, names = label_ids(case.source), run.model.labels
    probe = fit_probe(source, torch.from_numpy(labels), len(names))
    probed = [F.linear(scored, *head).argmax(1).numpy() for head in (probe, centred(probe, source, target))]
    ours = run.predict().prediction.map(names.index).to_numpy()
    return [*probed, coral(source.numpy(), labels, target.numpy(), scored.numpy()), ours], Path(run.model.name).name


def main() -> None:
    root, rows, suite = data_parser(__doc__).parse_args().data, [], []
    for task in [*SUITE, *HARD]:
        cases = list(halves(root, task))
        columns, backbones = zip(*map(predictions, cases), strict=True)
        scores = [score(column, cases) for column in zip(*columns, strict=True)]
        rows.append([title(task), *(cell([each]) for each in scores), ", ".join(dict.fromkeys(backbones))])
        suite.append(scores)
        if task == SUITE[-1]:
            rows.append(["Suite", *map(cell, zip(*suite, strict=True)), ""])
    print_table(["Per-class mean / worst fifth", *COLUMNS, "Backbone"], rows)
    samples = (cut(root, SUITE[0], "90% of the target", seed) for seed in range(6))
    accuracies = [100 * run_on(case).results["accuracy"] for case in samples]
    print(f"\n{title(SUITE[0])}, accuracy after six 90% samples: {min(accuracies):.1f} to {max(accuracies):.1f}")


if __name__ == "__main__":
    main()
