"""A benchmark's tables, as Markdown, LaTeX and CSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from pylatexenc.latexencode import unicode_to_latex

from hf_fairda.evaluation.prediction_file import spreadsheet_text
from hf_fairda.evaluation.results import Results, metric_title
from hf_fairda.evaluation.sweep import Cell, Finished, Summary, distinct, score_of
from hf_fairda.reporting.rendering import markdown_text
from hf_fairda.reporting.wording import is_undone
from hf_fairda.runtime.files import write_text

_MISSING = "n/a"


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    #: How many of the rows are measured. The rest are published figures.
    measured: int


def write_tables(output_dir: Path, cells: list[Cell], finished: Finished, metrics: Sequence[str]) -> str:
    """Writes tables.md, tables.tex, tables.csv and runs.csv, and returns the Markdown."""
    tables = list(_tables(cells, finished, metrics))
    seeds = ", ".join(str(seed) for seed in distinct(cell.seed for cell in cells))
    note = f"Percent; mean ± standard deviation over seeds {seeds}."
    if any(results["run"]["checkpoint_selection"] == "oracle" for _, results in finished):
        note += " Oracle: these checkpoints were chosen with target labels."
    markdown = "\n".join([f"{note}\n", *map(_markdown, tables)])
    write_text(output_dir / "tables.md", markdown)
    write_text(
        output_dir / "tables.tex", "\n".join(["% Needs \\usepackage{booktabs}", *(_latex(t, note) for t in tables)])
    )
    write_text(output_dir / "tables.csv", _csv([row for t in tables for row in ([t.title], t.header, *t.rows, [note])]))
    runs = [
        [cell.method, cell.task, cell.ratio, cell.seed, _backbone([results]), *(score_of(results, m) for m in metrics)]
        for cell, results in finished
    ]
    write_text(output_dir / "runs.csv", _csv([["method", "task", "ratio", "seed", "backbone", *metrics], *runs]))
    return markdown


def _tables(cells: list[Cell], finished: Finished, metrics: Sequence[str]) -> Iterator[Table]:
    summary = Summary(finished)
    methods = distinct(cell.method for cell in cells)
    seeds = len({cell.seed for cell in cells})

    def table(title: str, data: str, columns: dict[str, tuple[float, list[str], str]]) -> Table:
        shown = {(ratio, task) for ratio, tasks, _ in columns.values() for task in tasks}
        runs = [(cell.method, results) for cell, results in finished if (cell.ratio, cell.task) in shown]
        rows = [
            [
                method,
                _backbone([results for of, results in runs if of == method]),
                *(_spread(summary.over_seeds(method, *of), seeds) for of in columns.values()),
            ]
            for method in methods
        ]
        published = _published(data, methods, list(columns.values()))
        return Table(title, ["Method", "Backbone", *columns], rows + published, len(rows))

    for data in distinct(cell.data for cell in cells):
        tasks = distinct(cell.task for cell in cells if cell.data == data)
        ratios = distinct(cell.ratio for cell in cells if cell.data == data)
        name, over = Path(data).resolve().name, f"mean of {', '.join(tasks)}" if len(tasks) > 1 else tasks[0]
        for metric in metrics if len(ratios) > 1 else ():
            by_ratio = {f"{ratio:g}": (ratio, tasks, metric) for ratio in ratios}
            yield table(f"{name}: {metric_title(metric)} by imbalance ratio ({over})", data, by_ratio)
        for ratio in ratios:
            setting = name if ratio == 1 else f"{name} at ratio {ratio:g}"
            yield table(f"{setting} ({over})", data, {str(metric_title(m)): (ratio, tasks, m) for m in metrics})
            for metric in metrics if len(tasks) > 1 else ():
                by_task = {task: (ratio, [task], metric) for task in tasks} | {"Mean": (ratio, tasks, metric)}
                yield table(f"{setting}: {metric_title(metric)}", data, by_task)


def _backbone(runs: Sequence[Results]) -> str:
    """That of some runs of one method."""
    if not runs:
        return ""
    run, undone = runs[0]["run"], sum(is_undone(results["run"]) for results in runs)
    taught = f", taught by {' + '.join(run['teacher'])}" if run["teacher"] else ""
    backbone = "auto" if "auto" in run and "auto" not in run["teacher"] else run["backbone"]
    state = "frozen" if run["freeze_backbone"] else "fine-tuned"
    if undone:
        state += ", then undone" + (f" in {undone} of {len(runs)} runs" if undone < len(runs) else "")
    return f"{backbone}, {state}{taught}"


def _spread(scores: np.ndarray, seeds: int) -> str:
    if not len(scores):
        return _MISSING
    # Seeds that change nothing, as FairEM's on whole domains, measure no spread.
    spread = f" ± {scores.std(ddof=1):.1f}" if np.ptp(scores) else ""
    return f"{scores.mean():.1f}{spread}" + (f" ({len(scores)} of {seeds} seeds)" if len(scores) < seeds else "")


def _published(data: str, methods: list[str], columns: list[tuple[float, list[str], str]]) -> list[list[str]]:
    """Rows of the papers' figures for the same benchmark, ratio, tasks and metric."""
    figures: dict[tuple[str, str], dict[tuple[float, str, str], float]] = {}
    for entry in yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes()):
        for method, values in entry["rows"].items() if entry["data"] == data else ():
            row = figures.setdefault((method, f"{entry['backbone']} (published: {entry['source']})"), {})
            row |= {(entry["ratio"], task, entry["metric"]): v for task, v in zip(entry["tasks"], values, strict=True)}
    rows = []
    for (method, backbone), known in figures.items():
        cells = []
        for ratio, tasks, metric in columns:
            values = [known.get((ratio, task, metric), np.nan) for task in tasks]
            value = known.get((ratio, f"mean of {len(tasks)}", metric), float(np.mean(values)))
            cells.append("" if np.isnan(value) else f"{value:.1f}")
        rows += [[method, backbone, *cells]] if method in methods and any(cells) else []
    return rows


def _markdown(table: Table) -> str:
    lines = [table.header, ["---", "---", *["---:"] * (len(table.header) - 2)], *table.rows]
    body = "".join(f"| {' | '.join(map(markdown_text, line))} |\n" for line in lines)
    return f"### {markdown_text(table.title)}\n\n{body}"


def _latex(table: Table, note: str) -> str:
    """With booktabs' rules. The best of our own scores in each column is bold."""

    def text(cell: str) -> str:
        return unicode_to_latex(" ".join(cell.split()), unknown_char_warning=False)

    frame = pd.DataFrame(table.rows, columns=table.header)
    means = frame.iloc[: table.measured, 2:].apply(lambda cells: pd.to_numeric(cells.str.split().str[0], "coerce"))
    bold = (means == means.max()).reindex(frame.index, columns=frame.columns, fill_value=False)
    styled = (
        frame.style.apply(lambda _: np.where(bold, "bfseries: ;", ""), axis=None)
        .format(text)
        .format_index(text, axis="columns")
        .hide()
    )
    columns, caption = "ll" + "r" * (len(table.header) - 2), text(f"{table.title}. {note}")
    return styled.to_latex(
        column_format=columns, caption=caption, environment="table*", position_float="centering", hrules=True
    )


def _csv(rows: Sequence[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()
