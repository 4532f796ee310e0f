"""The model card and its figure. They are uploaded, so they hold no local path and none of the user's images."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from markupsafe import Markup

from hf_fairda.data.catalogue import BENCHMARKS, Benchmark
from hf_fairda.errors import printable
from hf_fairda.evaluation.results import Results, RunDescription
from hf_fairda.hub import CARD, FIGURE, MEMORY, point_card_at
from hf_fairda.reporting.rendering import render, shared_values
from hf_fairda.reporting.wording import headline, is_oracle
from hf_fairda.runtime.files import write_text

_LOCAL_PATH = re.compile(r"[/\\]|~[/\\]|\.\.?[/\\]|[A-Za-z]:[/\\]")
_DATA_ROLES = ("source", "target", "eval_data")


def write_card(model_dir: str | Path, results: Results, repo_id: str | None = None) -> None:
    """Write README.md and its figure. Without `repo_id`, the usage snippet runs from inside `model_dir`."""
    run = _without_folders(results["run"])
    values = shared_values(results)
    specs = [*(run[role] for role in _DATA_ROLES), *(source["name"] for source in run.get("sources", ()))]
    benchmarks = {benchmark.name: benchmark for spec in specs if (benchmark := _benchmark(spec))}
    card = render(
        "card.md.jinja",
        **values,
        run=run,
        metadata=Markup(_metadata(results, run).to_yaml()),
        remembers=Path(model_dir, MEMORY).exists(),
        figure=Markup(FIGURE),
        terms=[(name, benchmark.terms, Markup(benchmark.homepage)) for name, benchmark in benchmarks.items()],
    )
    if values["classes"]:
        write_text(Path(model_dir, FIGURE), render("figure.svg.jinja", **values))
    else:
        Path(model_dir, FIGURE).unlink(missing_ok=True)
    write_text(Path(model_dir, CARD), point_card_at(card, repo_id) if repo_id else card)


def _metadata(results: Results, run: RunDescription) -> ModelCardData:
    data, benchmark = run["eval_data"] or run["target"], _benchmark(run["eval_data"] or run["target"])
    eval_results = [
        EvalResult(
            task_type="image-classification",
            task_name="Image Classification",
            dataset_type=(benchmark and (benchmark.hub_id or benchmark.name)) or re.sub(r"(?a)[^\w./-]+", "-", data),
            dataset_name=printable(data),
            metric_type=score.key,
            metric_name=score.title + (" (oracle checkpoint)" if is_oracle(results) else ""),
            metric_value=round(score.value, 4),
        )
        for score in headline(results)
    ]
    return ModelCardData(
        model_name=printable(f"{run['method']}: {run['source']} to {run['target']}") if eval_results else None,
        pipeline_tag="image-classification",
        library_name=run["export"].partition(".")[0],
        base_model=run["base_model"],
        tags=["hf-fairda", "domain-adaptation", "fairness", *map(printable, run["method"].split("+"))],
        eval_results=eval_results or None,
    )


def _benchmark(spec: str | None) -> Benchmark | None:
    name, colon, _ = (spec or "").partition(":")
    return BENCHMARKS.get(name) if colon else None


def _without_folders(value: Any) -> Any:
    """A user's own method may take a file among its settings."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_folders(item) for item in value]
    if isinstance(value, Path) or isinstance(value, str) and _LOCAL_PATH.match(value):
        return PureWindowsPath(value).name
    return value
