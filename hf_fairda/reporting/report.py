"""`report.html`: one page with nothing to fetch, of bounded size however large the run."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hf_fairda.evaluation.evidence import Evidence
from hf_fairda.evaluation.feature_map import feature_map
from hf_fairda.evaluation.results import Results
from hf_fairda.reporting.rendering import render, shared_values
from hf_fairda.reporting.review import review_values
from hf_fairda.reporting.thumbnails import review_thumbnails, unknown_thumbnails, worst_mistakes
from hf_fairda.reporting.wording import ClassRow, classes_by_risk
from hf_fairda.runtime.files import write_text

MAX_CURVE_POINTS = 200


class Share(NamedTuple):
    name: str
    source: float
    target: float


class Curve(NamedTuple):
    name: str
    steps: list[float]
    values: list[float]


def write_report(path: str | Path, results: Results, evidence: Evidence, command: str = "") -> None:
    """`command` adapts again with the filled review."""
    values = shared_values(results)
    worst_first = [row.name for row in values["classes"]]
    risks = classes_by_risk(results)
    shares = _shares(results, risks or values["classes"])
    page = render(
        "report.html.jinja",
        **values,
        **review_values(results, evidence),
        command=command,
        strangers=unknown_thumbnails(evidence),
        run=results["run"],
        risks={row.name: row.value for row in risks},
        shares=shares,
        gain=max(shares, key=lambda share: share.target - share.source, default=None),
        confusions=results.get("confusions") or [],
        points=feature_map(evidence, worst_first),
        curves=_loss_curves(evidence.log_history),
        mistakes=worst_mistakes(evidence, worst_first[: values["marked"]] if values["measured"] else []),
        review=review_thumbnails(evidence) if results.get("review") else [],
        unreadable={role: paths for role, paths in (results.get("unreadable") or {}).items() if paths},
        duplicates=results.get("duplicates") or [],
        notes=results.get("notes") or [],
    )
    write_text(Path(path), page)


def _shares(results: Results, target_rows: Sequence[ClassRow]) -> list[Share]:
    source, target = results.get("source_shares"), {row.name: row.share for row in target_rows}
    if not source or not target:
        return []
    shares = [Share(name, source.get(name, 0.0), target.get(name, 0.0)) for name in results["class_names"]]
    return sorted(shares, key=lambda share: -share.source)


def _loss_curves(log_history: Sequence[dict[str, Any]]) -> list[Curve]:
    """The total loss and each term, averaged down to what a small chart can show."""
    logged: dict[str, list[tuple[float, float]]] = {"loss": []}
    for entry in log_history:
        for key, value in entry.items():
            if key.partition("_")[0] == "loss" and math.isfinite(float(value)):
                logged.setdefault(key, []).append((entry["step"], float(value)))
    curves = []
    for key, points in sorted(logged.items()):  # As a checkpoint stores them, so that resuming changes nothing.
        if points:
            stretches = np.array_split(np.array(points), min(len(points), MAX_CURVE_POINTS))
            steps, values = np.transpose([stretch.mean(axis=0) for stretch in stretches]).tolist()
            curves.append(Curve(key.partition("_")[2] or "total", steps, values))
    return curves
