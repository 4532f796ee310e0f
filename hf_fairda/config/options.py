"""From options as they are typed to a run's arguments."""

from dataclasses import fields
from functools import cache
from typing import Any, get_type_hints

from hf_fairda.config.arguments import AUTO, FairDAArguments, RunArguments
from hf_fairda.config.values import convert
from hf_fairda.errors import FairDAError, unknown_name


@cache
def option_types() -> dict[str, Any]:
    types: dict[str, Any] = {}
    for kind in (RunArguments, FairDAArguments):
        hints = get_type_hints(kind)
        types |= {field.name: hints[field.name] for field in fields(kind) if field.init}
    return types


def typed_options(options: dict[str, Any], kind: str = "option") -> dict[str, Any]:
    types, typed = option_types(), {}
    for key, value in options.items():
        name = key.strip().lower().replace("-", "_")
        if name not in types:
            raise unknown_name(kind, key, [*types, "recipe"])
        typed[name] = convert(value, types[name], name)
    return typed


def build_arguments(options: dict[str, Any]) -> tuple[RunArguments, FairDAArguments]:
    needed = ["source"] * (options.get("backbone", AUTO) == AUTO) + ["target", "output_dir"]
    given = {name for name, value in options.items() if not isinstance(value, str | list | None) or value}
    if missing := [f"--{name}" for name in needed if name not in given]:
        raise FairDAError(f"A run needs {' and '.join(missing)}.")
    of_run = {field.name for field in fields(RunArguments)}
    run = RunArguments(**{name: value for name, value in options.items() if name in of_run})
    try:
        return run, FairDAArguments(**{name: value for name, value in options.items() if name not in of_run})
    except (ValueError, ImportError) as error:
        raise FairDAError(str(error)) from error
