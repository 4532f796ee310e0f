"""What rounds of reviewed labels buy, beside as many random ones. The target's true labels answer for the person."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.accuracy.tasks import (
    HARD,
    SUITE,
    Case,
    Task,
    cell,
    data_parser,
    halves,
    mean_and_worst,
    recalls,
    run_on,
    taught,
)
from benchmarks.harness import print_table
from hf_fairda.data.images import ImageRows
from hf_fairda.data.labels import row_classes
from hf_fairda.runs.adapt import Run

GROUPS = {"Field suite": SUITE, "Steel": HARD[:2]}
ROUNDS = 3
RANDOM_SEEDS = range(3)


def rounds(case: Case, first: Run, seed: int | None) -> Iterator[Run]:
    """With a seed, the images are drawn at random."""
    run, paths, size = first, list[str](), len(first.results["review"])
    shuffled = np.random.default_rng(seed or 0).permutation(ImageRows(case.target).paths).tolist()
    yield first
    for _ in range(ROUNDS):
        paths += [entry["path"] for entry in run.results["review"]] if seed is None else shuffled[len(paths) :][:size]
        yield (run := taught(case, paths, row_classes(case.target)))


def measure(root: Path, task: Task) -> np.ndarray:
    """[ways of choosing, rounds, 6]: the two scores, the labels, and the estimate's error, coverage and width."""
    firsts = [(case, run_on(case)) for case in halves(root, task)]

    def figures(runs: Sequence[Run]) -> list[float]:
        value, low, high = np.array([list(run.results["estimates"]["accuracy"].values()) for run in runs]).T
        truth = np.array([run.results["accuracy"] for run in runs])
        estimate = (abs(value - truth), (low <= truth) & (truth <= high), high - low)
        labels = runs[0].results["run"]["taught_images"]
        return [*mean_and_worst(recalls(runs).values()), labels, *100 * np.mean(estimate, axis=1)]

    ways = (zip(*(rounds(*first, seed) for first in firsts), strict=True) for seed in (None, *RANDOM_SEEDS))
    reviewed, *random = np.array([list(map(figures, way)) for way in ways])
    return np.array([reviewed, np.mean(random, axis=0)])


def plot(path: Path, found: dict[str, np.ndarray]) -> None:
    figure = Figure((8, 3.2), layout="constrained")
    for axes, (name, (reviewed, random)) in zip(figure.subplots(1, len(found)), found.items(), strict=True):
        for column, (score, colour) in enumerate([("Per-class mean", "#3f6fc4"), ("Worst fifth", "#c2492e")]):
            axes.plot(reviewed[:, 2], reviewed[:, column], "o-", color=colour, label=f"{score}, review.csv")
            axes.plot(random[:, 2], random[:, column], ".--", color=colour, alpha=0.6, label=f"{score}, random images")
        axes.set(title=name, xlabel="Labelled target images", ylabel="Accuracy on new images (%)")
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--plot", type=Path, help="where to write the figure")
    args = parser.parse_args()
    found = {name: np.mean([measure(args.data, task) for task in some], axis=0) for name, some in GROUPS.items()}
    print_table(
        ["Tasks", "Labels", "review.csv", "Random images", "Error of the estimate", "Interval holds", "Width"],
        (
            [
                name,
                f"{ours[2]:.0f}",
                cell([ours[:2]]),
                cell([random[:2]]),
                f"{ours[3]:.1f}",
                f"{ours[4]:.0f}%",
                f"{ours[5]:.0f}",
            ]
            for name, ways in found.items()
            for ours, random in zip(*ways, strict=True)
        ),
    )
    if args.plot:
        plot(args.plot, found)


if __name__ == "__main__":
    main()
