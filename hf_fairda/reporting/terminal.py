"""The summary that a command prints when it ends."""

from hf_fairda.reporting.results import (
    Results,
    checkpoint_choice,
    classes_by_accuracy,
    classes_by_risk,
    counted,
    headline,
    is_oracle,
    percent,
    printable,
)

LISTED_CLASSES = 5
LISTED_FILES = 3


def format_summary(results: Results) -> str:
    """Scores, worst classes, estimated risks and notes: whichever of them `results` holds."""
    sections = (section(results) for section in (_heading, _scores, _worst_classes, _risks, _notes))
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def _heading(results: Results) -> list[str]:
    run = results.get("run") or {}
    lines = []
    if {"method", "backbone", "source", "target"} <= run.keys():
        lines.append(f"{run['method']} on {run['backbone']}: {run['source']} -> {run['target']}")
    if is_oracle(results) or run.get("checkpoint_selection") == "ensv":
        lines.append(f"Checkpoint: {checkpoint_choice(run)}.")
    return lines


def _scores(results: Results) -> list[str]:
    if not (scores := headline(results)):
        return []
    rows = [
        {
            "": score.title,
            "score": percent(score.value),
            "95% interval": " to ".join(map(percent, score.interval or [])),
            "source only": "" if score.baseline is None else percent(score.baseline),
            "change": "" if score.baseline is None else f"{100 * (score.value - score.baseline):+.1f}",
        }
        for score in scores
    ]
    scored = f", on {counted(results['num_scored'], 'labelled image')}" if "num_scored" in results else ""
    return [f"Scores in percent{scored}", *_table(rows)]


def _worst_classes(results: Results) -> list[str]:
    rows = [
        {
            "class": row.name,
            "accuracy": percent(row.value),
            "source only": "" if row.baseline is None else percent(row.baseline),
            "images": f"{row.images:,}",
            "often taken for": row.confusion or "",
        }
        for row in classes_by_accuracy(results)[:LISTED_CLASSES]
    ]
    return ["Worst classes", *_table(rows)] if rows else []


def _risks(results: Results) -> list[str]:
    rows = [
        {
            "class": row.name,
            "risk": f"{row.value:.2f}",
            "target share": f"{percent(row.share)}%",
            "likely confusion": row.confusion or "",
        }
        for row in classes_by_risk(results)[:LISTED_CLASSES]
    ]
    if not rows:
        return []
    note = results["estimates"].get("note")
    return ["Riskiest classes (estimates, made without target labels)", *_table(rows), *([f"  {note}"] if note else [])]


def _notes(results: Results) -> list[str]:
    lines = []
    for role, paths in (results.get("unreadable") or {}).items():
        if paths:
            more = ", ..." if len(paths) > LISTED_FILES else ""
            lines.append(f"Skipped {counted(len(paths), f'unreadable {role} image')}: ")
            lines[-1] += ", ".join(paths[:LISTED_FILES]) + more
    if duplicates := results.get("duplicates"):
        lines.append(f"Found {counted(len(duplicates), 'pair')} of identical images: see `duplicates` in results.json.")
    return lines + [f"Note: {note}" for note in results.get("notes") or []]


def _table(rows: list[dict[str, str]]) -> list[str]:
    """Aligned lines under a header. Empty columns are left out."""
    text_columns = {"", "class", "often taken for", "likely confusion"}
    columns = []
    for title in rows[0]:
        cells = [printable(row[title]) for row in rows]
        if any(cells):
            width = max(map(len, [title, *cells]))
            columns.append(
                [cell.ljust(width) if title in text_columns else cell.rjust(width) for cell in [title, *cells]]
            )
    return [f"  {'   '.join(cells)}".rstrip() for cells in zip(*columns, strict=True)]
