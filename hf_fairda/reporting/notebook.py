"""The tables that a run shows in a notebook."""

from pathlib import Path

from hf_fairda.evaluation.results import Results
from hf_fairda.reporting.rendering import render
from hf_fairda.reporting.terminal import summary_sections


def format_html(results: Results, output_dir: Path | None, command: str | None = None) -> str:
    folder = output_dir and str(output_dir)
    return render("notebook.html.jinja", sections=summary_sections(results), folder=folder, command=command)
