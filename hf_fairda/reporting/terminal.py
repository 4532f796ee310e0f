"""A run's summary, and its form in a terminal."""

from collections.abc import Sequence
from typing import NamedTuple

from hf_fairda.errors import counted, listed, printable
from hf_fairda.evaluation.results import Results
from hf_fairda.reporting.wording import (
    backbone_choice,
    checkpoint_choice,
    classes_by_accuracy,
    classes_by_risk,
    headline,
    percent,
    verdict_of,
    whole_percent,
)

LISTED_CLASSES = 5
LISTED_FILES = 3
_TEXT_COLUMNS = {"", "class", "often taken for", "likely confusion"}


class Section(NamedTuple):
    """A table under a title, then lines of text."""

    title: str = ""
    rows: Sequence[dict[str, str]] = ()
    lines: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        """Empty ones are left out."""
        return [name for name in self.rows[0] if any(row[name] for row in self.rows)]

    def alignment(self, column: str) -> str:
        return "left" if column in _TEXT_COLUMNS else "right"


def summary_sections(results: Results) -> list[Section]:
    """The verdict, scores, worst classes, estimated risks and notes: whichever of them `results` holds."""
    sections = (section(results) for section in (_verdict, _heading, _scores, _worst_classes, _risks, _notes))
    return [section for section in sections if section.rows or section.lines]


def format_summary(results: Results) -> str:
    return "\n\n".join("\n".join(map(printable, _lines(section))) for section in summary_sections(results))


def format_verdict(results: Results) -> str:
    return "\n".join(map(printable, _verdict(results).lines))


def _lines(section: Section) -> Sequence[str]:
    if not section.rows:
        return section.lines
    columns = []
    for name in section.columns:
        cells = [name, *(printable(row[name]) for row in section.rows)]
        width, pad = max(map(len, cells)), str.ljust if section.alignment(name) == "left" else str.rjust
        columns.append([pad(cell, width) for cell in cells])
    table = ["   ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    return [section.title, *(f"  {line}" for line in [*table, *section.lines])]


def _verdict(results: Results) -> Section:
    verdict = verdict_of(results)
    return Section(lines=[verdict.title, *(f"- {reason}" for reason in verdict.reasons)] if verdict else ())


def _heading(results: Results) -> Section:
    if "run" not in results:
        return Section()
    run = results["run"]
    lines = [f"{run['method']} on {run['backbone']}: {run['source']} -> {run['target']}", *backbone_choice(run)]
    return Section(lines=lines + [f"Checkpoint: {checkpoint_choice(run)}."] * (run["checkpoint_selection"] != "last"))


def _scores(results: Results) -> Section:
    rows = [
        {
            "": score.title,
            "score": percent(score.value),
            "95% interval": " to ".join(map(percent, score.interval or [])),
            "baseline": "" if score.baseline is None else percent(score.baseline),
            "change": "" if score.baseline is None else f"{100 * (score.value - score.baseline):+.1f}",
        }
        for score in headline(results)
    ]
    scored = f", on {counted(results['num_scored'], 'labelled image')}" if "num_scored" in results else ""
    return Section(f"Scores in percent{scored}", rows)


def _worst_classes(results: Results) -> Section:
    rows = [
        {
            "class": row.name,
            "accuracy": percent(row.value),
            "baseline": "" if row.baseline is None else percent(row.baseline),
            "images": f"{row.images:,}",
            "often taken for": row.confusion or "",
        }
        for row in classes_by_accuracy(results)[:LISTED_CLASSES]
    ]
    return Section("Worst classes", rows)


def _risks(results: Results) -> Section:
    rows = [
        {
            "class": row.name,
            "risk": whole_percent(row.value),
            "target share": whole_percent(row.share),
            "likely confusion": row.confusion or "",
        }
        for row in classes_by_risk(results)[:LISTED_CLASSES]
    ]
    notes = [results["estimates"]["note"]] if rows else []
    return Section("Riskiest classes (estimates)", rows, notes)


def _notes(results: Results) -> Section:
    lines = [
        f"Skipped {counted(len(paths), f'unreadable {role} image')}: {listed(paths, LISTED_FILES)}"
        for role, paths in results.get("unreadable", {}).items()
        if paths
    ]
    if duplicates := results.get("duplicates"):
        lines.append(f"Found {counted(len(duplicates), 'pair')} of identical images: see `duplicates` in results.json.")
    return Section(lines=lines + [f"Note: {note}" for note in results.get("notes", [])])
