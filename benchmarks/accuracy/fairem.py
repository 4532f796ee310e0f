"""FairEM's headline figures, ablation, hard cases and risk estimate, on Office-31 and PACS."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from scipy.stats import spearmanr
from transformers import PrinterCallback

from benchmarks.harness import office31_parser, print_table
from hf_fairda import FairDAArguments, FairDATrainer, load_domain, load_model, make_imbalanced
from hf_fairda.data.labels import label_ids
from hf_fairda.evaluation.summary import summarise

BASE, SMALL, RESNET = "facebook/dinov2-base", "facebook/dinov2-small", "timm/resnet50.tv_in1k"
OFFICE = (("dslr", "amazon"), ("webcam", "amazon"), ("amazon", "webcam"), ("dslr", "webcam"))
PACS = (("photo", "sketch"), ("sketch", "photo"))
ROWS = [(BASE, "as it is"), (BASE, "natural"), (BASE, "reversed"), (RESNET, "as it is"), (RESNET, "natural")]
ROWS += [(SMALL, "natural"), (SMALL, "reversed")]
SWITCHES = ["density_start", "discount_drift", "source_vote", "adapt_shares", "soft_labels"]
ABLATIONS = ["", "rounds=0", "shrinkage=1", *(f"{name}=false" for name in [*SWITCHES, "lift_doubtful"])]
HARD_CASES = ["same domain", "a third of the classes", "two source images", "50 target images"]
HARD_CASES += ["one class, scored on all", "a third of the classes, scored on all"]

domain = functools.cache(load_domain)
model = functools.cache(load_model)


def cut(source: Dataset, target: Dataset, case: str, seed: int) -> tuple[Dataset, Dataset, Dataset]:
    """The source, the target and the evaluation data of a case."""
    rng, labels = np.random.default_rng(seed), label_ids(source)
    classes = rng.permutation(labels.max() + 1)
    if case in ("natural", "reversed"):
        return make_imbalanced(source, 0.05, case, seed, target), make_imbalanced(target, 0.05, seed=seed), target
    if case == "same domain":
        source, target = target.train_test_split(0.5, seed=seed).values()
    elif case == "a third of the classes":
        target = target.select(np.flatnonzero(np.isin(label_ids(target), classes[: max(3, len(classes) // 3)])))
    elif case.endswith("scored on all"):
        seen, unseen = target.train_test_split(0.5, seed=seed).values()
        present = classes[: 1 if case.startswith("one") else max(3, len(classes) // 3)]
        return source, seen.select(np.flatnonzero(np.isin(label_ids(seen), present))), unseen
    elif case == "two source images":
        dropped = [rng.permutation(np.flatnonzero(labels == label))[2:] for label in classes[: len(classes) // 6]]
        source = source.select(np.setdiff1d(np.arange(len(source)), np.concatenate(dropped)))
    return source, target.select(rng.permutation(len(target))[:50]) if case == "50 target images" else target, target


class Study:
    def __init__(self, office31: Path, pacs: Path) -> None:
        self.tasks = {name: [(office31 / s, office31 / t) for s, t in OFFICE] for name in (BASE, RESNET)}
        self.tasks[SMALL] = [(pacs / s, pacs / t) for s, t in PACS]

    def runs(
        self, backbone: str, case: str, seeds: int, method: str, tasks: slice = slice(None)
    ) -> Iterator[FairDATrainer]:
        """FairEM has no random part, so its seeds only choose the images."""
        name, _, settings = method.partition(":")
        for paths in self.tasks[backbone][tasks]:
            for seed in range(1 if case == "as it is" and name == "fairem" else seeds):
                source, target, evaluation = cut(domain(paths[0]), domain(paths[1]), case, seed)
                worst_n = [2 if backbone == SMALL else 5]
                with tempfile.TemporaryDirectory() as folder:
                    trainer = FairDATrainer(
                        model(backbone, tuple(source.features["label"].names)),
                        FairDAArguments(folder, seed=seed, worst_n=worst_n, disable_tqdm=True, save_strategy="no"),
                        method=name,
                        method_args=settings,
                        train_dataset=source,
                        target_dataset=target,
                        eval_dataset=evaluation,
                    )
                    trainer.remove_callback(PrinterCallback)
                    trainer.train()
                yield trainer

    def score(self, backbone: str, case: str, seeds: int, method: str, tasks: slice = slice(None)) -> str:
        """Per-class mean / worst-5, or worst-2 on PACS."""
        runs = (run.evaluate() for run in self.runs(backbone, case, seeds, method, tasks))
        worst = f"eval_worst_{2 if backbone == SMALL else 5}"
        return "{:.1f} / {:.1f}".format(
            *100 * np.mean([(r["eval_mean_class_accuracy"], r[worst]) for r in runs], axis=0)
        )

    def risk(self, backbone: str, case: str, method: str) -> list[Any]:
        """On the two tasks with Amazon as the target."""
        found = []
        for run in self.runs(backbone, case, 1, method, slice(2)):
            results = summarise(run.adaptation.evidence(run.eval_dataset))
            by_class = {entry["class"]: entry["risk"] for entry in results["estimates"]["classes"]}
            recalls, risks = np.array([(s["accuracy"], by_class[name]) for name, s in results["per_class"].items()]).T
            in_top_ten = np.isin(recalls.argsort()[:5], (-risks).argsort()[:10]).sum()
            found.append((-spearmanr(risks, recalls).statistic, in_top_ten))
        return [backbone, case, method, ", ".join(f"{r:.2f}" for r, _ in found), ", ".join(f"{n}" for _, n in found)]


def main() -> None:
    parser = office31_parser(__doc__)
    parser.add_argument("pacs", type=Path, help="the folder with photo/ and sketch/")
    args = parser.parse_args()
    study, columns = Study(args.office31, args.pacs), [f"{backbone}, {case}" for backbone, case in ROWS]
    print_table(
        ["3 seeds", *columns], ([m, *(study.score(*row, 3, m) for row in ROWS)] for m in ("source_only", "fairem"))
    )
    print_table(["Seed 0", *columns], ([a, *(study.score(*row, 1, f"fairem:{a}") for row in ROWS)] for a in ABLATIONS))
    switches = {"same domain": ["fairem:shift_test=false"], "a third of the classes": ["fairem:mute_absent=true"]}
    print_table(
        ["3 seeds", "Method", BASE, SMALL],
        (
            [case, method, study.score(BASE, case, 3, method, slice(1, 3)), study.score(SMALL, case, 3, method)]
            for case in HARD_CASES
            for method in ("source_only", "fairem", *switches.get(case, ()))
        ),
    )
    cases = [(b, case, "fairem") for b in (BASE, RESNET) for case in ("as it is", "natural")]
    cases += [(RESNET, "as it is", method) for method in ("source_only", "cdan+vill", "centroida")]
    print_table(
        ["Backbone", "Data", "Method", "Spearman", "Worst 5 in the riskiest 10"], (study.risk(*c) for c in cases)
    )


if __name__ == "__main__":
    main()
