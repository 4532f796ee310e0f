"""From a recipe and flags to a run's arguments, and back to `run.yaml`."""

import os
from dataclasses import asdict, fields
from typing import Any, get_type_hints

import yaml

from hf_fairda.arguments import FairDAArguments, RunArguments
from hf_fairda.errors import FairDAError, unknown_name
from hf_fairda.files import FORMAT_VERSION
from hf_fairda.methods import base_name, setting_names
from hf_fairda.methods.base import Method
from hf_fairda.recipes import read_recipe
from hf_fairda.values import convert, parse_pairs

_RESOLVED = (
    *("max_steps", "per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate", "backbone_lr_scale"),
    *("lr_gamma", "weight_decay", "momentum", "nesterov", "max_grad_norm", "augmentation", "checkpoint_selection"),
    *("freeze_batch_norm", "worst_n", "bf16", "fp16", "seed"),
)
_OF_THIS_LAUNCH = {"output_dir", "push_to_hub", "resume_from_checkpoint", "overwrite_output_dir", "num_train_epochs"}


def option_types() -> dict[str, Any]:
    types: dict[str, Any] = {}
    for kind in (RunArguments, FairDAArguments):
        hints = get_type_hints(kind)
        types |= {field.name: hints[field.name] for field in fields(kind) if field.init}
    return types


def resolve_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Typed options. Flags override the recipe's `per_method` section, which overrides the rest of the recipe."""
    flags = dict(flags)
    recipe = read_recipe(convert(flags.pop("recipe"), str, "recipe")) if "recipe" in flags else {}
    recipe.pop("benchmark", None)
    per_method = recipe.pop("per_method", {})
    if not isinstance(per_method, dict) or not all(isinstance(section, dict) for section in per_method.values()):
        raise FairDAError("A recipe's per_method section maps each method's name to its options.")
    shared, flags = _typed(recipe, "recipe key"), _typed(flags, "option")
    written_for = shared.get("method", RunArguments.method)
    method = flags.get("method", written_for)
    own = _typed(
        {base_name(name): value for name, value in per_method.items()}.get(base_name(method), {}), "recipe key"
    )
    inherited = parse_pairs(shared.get("method_args")) | parse_pairs(own.get("method_args"))
    if method != written_for:
        # The recipe's method was replaced, so its settings count only where the new one has them too.
        inherited = {key: value for key, value in inherited.items() if key in setting_names(method)}
    options: dict[str, Any] = {}
    for layer in (shared, own, flags):
        if layer.get("num_train_epochs") is not None:
            options.pop("max_steps", None)
        options |= layer
    return options | {"method_args": inherited | parse_pairs(flags.get("method_args"))}


def _typed(options: dict[str, Any], kind: str) -> dict[str, Any]:
    types, typed = option_types(), {}
    for key, value in options.items():
        name = key.strip().lower().replace("-", "_")
        if name not in types:
            raise unknown_name(kind, key, [*types, "recipe"])
        typed[name] = convert(value, types[name], name)
    return typed


def build_arguments(options: dict[str, Any]) -> tuple[RunArguments, FairDAArguments]:
    if missing := [f"--{name}" for name in ("source", "target", "output_dir") if not options.get(name)]:
        raise FairDAError(f"A run needs {' and '.join(missing)}.")
    of_run = {field.name for field in fields(RunArguments)}
    run = RunArguments(**{name: value for name, value in options.items() if name in of_run})
    try:
        return run, FairDAArguments(**{name: value for name, value in options.items() if name not in of_run})
    except ValueError as error:
        raise FairDAError(str(error)) from error


def run_recipe(options: dict[str, Any], run: RunArguments, resolved: FairDAArguments, method: Method) -> str:
    """The text of `run.yaml`, which repeats the run from any working directory."""
    settings: dict[str, Any] = asdict(run) | {"method": method.full_name, "method_args": method.settings}
    for name in ("source", "target", "eval_data", "data_root", "backbone"):
        settings[name] = _anchored(settings[name])
    settings["teacher"] = run.teacher and [_anchored(name) for name in run.teacher]
    settings |= {name: getattr(resolved, name) for name in _RESOLVED}
    settings |= {
        name: value
        for name, value in options.items()
        if name not in settings and name not in _OF_THIS_LAUNCH and not name.startswith("hub_")
    }
    return yaml.safe_dump({"format_version": FORMAT_VERSION} | settings, sort_keys=False, allow_unicode=True)


def _anchored(spec: str | None) -> str | None:
    """A local path made absolute; Hub ids and benchmark names stay as they are."""
    path = os.path.expanduser(spec or "")
    is_local = os.path.exists(path) or any(os.path.isfile(path[:at]) for at, char in enumerate(path) if char == "/")
    return os.path.abspath(path) if is_local else spec
