"""Fills the templates. Every value is escaped for the template's language unless it is marked as markup."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from hf_fairda.errors import counted, printable
from hf_fairda.evaluation.results import Results
from hf_fairda.reporting.wording import (
    backbone_choice,
    backbone_state,
    baseline_note,
    checkpoint_choice,
    classes_by_accuracy,
    classes_by_risk,
    headline,
    is_oracle,
    marked_count,
    percent,
    verdict_of,
    whole_percent,
)

# Markdown, HTML, maths and bare links. An underscore inside a word is harmless, and common in class names.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|$&~#@{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def render(template: str, **values: Any) -> str:
    return _environment(markdown=".md" in template).get_template(template).render(values)


def markdown_text(text: str) -> str:
    """Character references, because Markdown dialects disagree on what a backslash escapes."""
    return _MARKDOWN_SYNTAX.sub(lambda found: f"&#{ord(found[0])};", printable(text))


def shared_values(results: Results) -> dict[str, Any]:
    """What the card, its figure and the report all show. None of it can hold a local path."""
    measured = classes_by_accuracy(results)
    return {
        "verdict": verdict_of(results),
        "estimates": results.get("estimates"),
        "scores": headline(results),
        "num_scored": results.get("num_scored"),
        "measured": bool(measured),
        "classes": measured or classes_by_risk(results),
        "marked": marked_count(results),
        "num_classes": len(results["class_names"]),
        "estimates_note": results["estimates"]["note"] if "estimates" in results else "",
        "baseline_note": baseline_note(results["run"]),
        "backbone_choice": backbone_choice(results["run"]),
        "backbone_state": backbone_state(results["run"]),
        "oracle": is_oracle(results),
        "checkpoint": checkpoint_choice(results["run"]),
    }


@cache
def _environment(markdown: bool) -> Environment:
    def finalize(value: Any) -> Any:
        if not isinstance(value, str) or isinstance(value, Markup):
            return value
        return markdown_text(value) if markdown else printable(value)

    environment = Environment(
        loader=PackageLoader("hf_fairda.reporting"),
        autoescape=not markdown,
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(percent=percent, whole_percent=whole_percent, counted=counted)
    return environment
