"""From a recipe and flags to a run's options, and back to `run.yaml`."""

import os
from dataclasses import fields
from typing import Any

from hf_fairda.config.arguments import AUTO, DEFAULT_METHOD, FairDAArguments, RunArguments
from hf_fairda.config.options import typed_options
from hf_fairda.config.recipes import read_recipe
from hf_fairda.config.values import convert, parse_pairs
from hf_fairda.errors import FairDAError
from hf_fairda.methods import METHODS, base_name, build_method, imports_code, method_spec
from hf_fairda.methods.base import Method
from hf_fairda.runtime.files import FORMAT_VERSION, as_json

_RESOLVED = (
    *("max_steps", "per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate", "backbone_lr_scale"),
    *("lr_gamma", "weight_decay", "momentum", "nesterov", "max_grad_norm", "augmentation", "checkpoint_selection"),
    *("optim", "freeze_batch_norm", "worst_n", "bf16", "fp16", "seed"),
)
_OF_THIS_LAUNCH = {"output_dir", "push_to_hub", "resume_from_checkpoint", "overwrite_output_dir", "num_train_epochs"}
#: Stands in `run.yaml` for a Dataset.
IN_MEMORY = "<a Dataset, which has to be passed again>"
_DOMAINS = ("source", "target", "eval_data")


def resolve_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Typed options. Flags override the recipe's `per_method` section, which overrides the rest of the recipe."""
    flags = dict(flags)
    flags |= {"source": list(flags["source"])} if isinstance(flags.get("source"), tuple) else {}
    objects = {name: flags.pop(name) for name in _DOMAINS if not _is_text(flags.get(name))}
    if isinstance(flags.get("method"), Method | type):
        objects["method"], flags["method"] = flags["method"], method_spec(flags["method"])
    recipe = read_recipe(convert(flags.pop("recipe"), str, "recipe")) if "recipe" in flags else {}
    recipe.pop("benchmark", None)
    per_method = recipe.pop("per_method", {})
    if not isinstance(per_method, dict) or not all(isinstance(section, dict) for section in per_method.values()):
        raise FairDAError("A recipe's per_method section maps each method's name to its options.")
    shared, flags = typed_options(recipe, "recipe key"), typed_options(flags)
    written_for = shared.get("method", DEFAULT_METHOD)
    method = flags.get("method", written_for)
    sections = {base_name(name): section for name, section in per_method.items()}
    own = typed_options(sections.get(base_name(method), {}), "recipe key")
    inherited = parse_pairs(shared.get("method_args")) | parse_pairs(own.get("method_args"))
    options: dict[str, Any] = {}
    for layer in (shared, own, flags):
        if layer.get("num_train_epochs") is not None:
            options.pop("max_steps", None)
        options |= layer
    if "method" not in flags:
        refuse_code_from_a_recipe(options.get("method", method), "--method")
    if isinstance(objects.get("method"), Method):
        inherited = {}
    elif method != written_for:
        # The recipe's method was replaced, so its settings count only where the new one has them too.
        settings = build_method(objects.get("method", method)).settings
        inherited = {key: value for key, value in inherited.items() if key in settings}
    retired = getattr(METHODS.get(base_name(method)), "retired_settings", ())
    inherited = {key: value for key, value in inherited.items() if key not in retired}
    if flags.get("tail") == "reversed" and options.get("imbalance_ratio") is None:
        raise FairDAError("--tail reversed orders a long tail, so it needs --imbalance_ratio.")
    return options | objects | {"method_args": inherited | parse_pairs(flags.get("method_args"))}


def _is_text(spec: object) -> bool:
    return all(map(_is_text, spec)) if isinstance(spec, list) else isinstance(spec, str | os.PathLike | None)


def refuse_code_from_a_recipe(method: str, flag: str) -> None:
    if imports_code(method):
        raise FairDAError(f"A recipe alone never imports code. If you trust this one, add {flag} {method}.")


def run_recipe(options: dict[str, Any], run: RunArguments, resolved: FairDAArguments, method: Method) -> dict[str, Any]:
    """The content of `run.yaml`, which repeats the run from any working directory."""
    settings = {field.name: getattr(run, field.name) for field in fields(run)}
    settings |= {"method": method_spec(method), "method_args": method.settings}
    for name in (*_DOMAINS, "data_root", *["class_prompts"] * isinstance(run.class_prompts, str)):
        settings[name] = _anchored(settings[name])
    models = [name if name == AUTO else _anchored(name) for name in (run.backbone, *(run.teacher or ()))]
    settings |= {"backbone": models[0], "teacher": models[1:] or None}
    settings |= {name: getattr(resolved, name) for name in _RESOLVED}
    settings |= {
        name: value
        for name, value in options.items()
        if name not in settings and name not in _OF_THIS_LAUNCH and not name.startswith("hub_")
    }
    return as_json({"format_version": FORMAT_VERSION} | settings)


def _anchored(spec: Any) -> Any:
    """A local path made absolute. Hub ids and benchmark names stay as they are; a Dataset has to be passed again."""
    if isinstance(spec, list):
        return list(map(_anchored, spec))
    if not _is_text(spec):
        return IN_MEMORY
    path = os.path.expanduser(spec or "")
    is_local = os.path.exists(path) or any(os.path.isfile(path[:at]) for at, char in enumerate(path) if char == "/")
    return os.path.abspath(path) if is_local else spec
