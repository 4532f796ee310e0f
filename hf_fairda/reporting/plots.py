"""A benchmark's plots."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hf_fairda.evaluation.results import metric_title
from hf_fairda.evaluation.sweep import Finished, Summary, distinct
from hf_fairda.runtime.files import staged

# Names from users' folders must not be read as formulas.
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
_MARKERS = "os^Dv"


def write_plots(output_dir: Path, finished: Finished, metrics: list[str]) -> None:
    """worst_n.png; ratios.png with several ratios; confusion.png for one task with few classes."""
    worst = next((metric for metric in metrics if metric.startswith("worst_")), "worst_1")
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figures = {
            "worst_n": _by_method(finished, worst),
            "ratios": _by_ratio(finished),
            "confusion": _confusions(finished),
        }
        for name, figure in figures.items():
            if figure is None:
                (output_dir / f"{name}.png").unlink(missing_ok=True)
                continue
            with staged(output_dir / f"{name}.png") as draft:
                figure.savefig(draft, format="png", dpi=130)


def _axes_of(finished: Finished) -> tuple[list[str], list[float], Summary]:
    return distinct(c.method for c, _ in finished), distinct(c.ratio for c, _ in finished), Summary(finished)


def _mean_and_spread(
    finished: Finished, summary: Summary, method: str, ratio: float, metric: str
) -> tuple[float, float]:
    scores = summary.over_seeds(method, ratio, distinct(c.task for c, _ in finished if c.ratio == ratio), metric)
    return scores.mean() if len(scores) else np.nan, scores.std(ddof=1) if len(scores) > 1 else 0.0


def _ratio_title(ratio: float) -> str:
    return "data as it is" if ratio == 1 else f"ratio {ratio:g}"


def _by_method(finished: Finished, worst: str) -> Figure:
    methods, ratios, summary = _axes_of(finished)
    figure = Figure((2.5 + 3 * len(ratios), 1.4 + 0.26 * len(methods)), layout="constrained")
    for axes, ratio in zip(figure.subplots(1, len(ratios), sharey=True, squeeze=False)[0], ratios, strict=True):
        for metric, colour in (("mean_class_accuracy", "#c9d6e8"), (worst, "#c2492e")):
            means, spreads = zip(*(_mean_and_spread(finished, summary, m, ratio, metric) for m in methods), strict=True)
            axes.barh(methods, means, xerr=spreads, color=colour, label=metric_title(metric), error_kw={"lw": 0.8})
        axes.set(xlim=(0, 100), ylim=(len(methods) - 0.4, -0.6), xlabel="%", title=_ratio_title(ratio))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def _by_ratio(finished: Finished) -> Figure | None:
    methods, ratios, summary = _axes_of(finished)
    if len(ratios) < 2 or len({cell.data for cell, _ in finished}) > 1:
        return None
    ratios.sort(reverse=True)
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for index, method in enumerate(methods):
        points = (_mean_and_spread(finished, summary, method, ratio, "mean_class_accuracy") for ratio in ratios)
        means, spreads = zip(*points, strict=True)
        axes.errorbar(ratios, means, spreads, marker=_MARKERS[index // 10 % 5], markersize=4, capsize=2, label=method)
    axes.set(xscale="log", xlabel="Imbalance ratio (smallest class / largest)", ylabel="Per-class mean accuracy (%)")
    axes.set_xticks(ratios, [f"{ratio:g}" for ratio in ratios])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.invert_xaxis()
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _confusions(finished: Finished) -> Figure | None:
    methods, ratios, summary = _axes_of(finished)
    task, first = finished[0][0].task, finished[0][1]
    if any(cell.task != task or "confusion_matrix" not in results for cell, results in finished):
        return None
    figure = Figure((0.9 + 2.7 * len(ratios), 2.7 * len(methods)), layout="constrained")
    grid, names = figure.subplots(len(methods), len(ratios), squeeze=False), first["class_names"]
    for (row, column), axes in np.ndenumerate(grid):
        runs = summary.runs.get((methods[row], ratios[column], task), {}).values()
        counts = sum((np.array(results["confusion_matrix"]) for results in runs), np.zeros((len(names),) * 2))
        image = axes.imshow(100 * counts / counts.sum(1, keepdims=True).clip(min=1), cmap="Blues", vmin=0, vmax=100)
        axes.set(title=f"{methods[row]}, {_ratio_title(ratios[column])}", xlabel="predicted", ylabel="true")
        axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 2 else 0)
        axes.set_yticks(range(len(names)), names)
    figure.colorbar(image, ax=grid, label="% of the true class, all seeds", shrink=0.8)
    return figure
