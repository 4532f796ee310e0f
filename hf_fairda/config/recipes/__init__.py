"""Recipes: YAML files of options, shipped or the user's own."""

from pathlib import Path
from typing import Any

from hf_fairda.config.values import convert
from hf_fairda.config.yaml_text import read_yaml
from hf_fairda.errors import FairDAError, unknown_name
from hf_fairda.runtime.files import check_format_version

_FOLDER = Path(__file__).parent
_DEEPEST_CHAIN = 10


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def read_recipe(name: str, beside: Path = Path(), depth: int = 0) -> dict[str, Any]:
    """The recipe merged over the one it `extends`. Scalars stay text until their option's type is known."""
    path = _FOLDER / f"{name}.yaml" if name in shipped_recipes() else beside / Path(name).expanduser()
    if not path.is_file():
        if path.suffix.lower() in (".yaml", ".yml"):
            raise FairDAError(f"The recipe {name} does not exist.")
        raise unknown_name("recipe", name, shipped_recipes())
    recipe = read_yaml(path, f"The recipe {name}")
    if not isinstance(recipe, dict) or depth > _DEEPEST_CHAIN:
        raise FairDAError(f"The recipe {name} must be lines of `option: value`, and must not extend itself.")
    check_format_version(convert(recipe.pop("format_version", 1), int, "format_version"), name)
    parent = recipe.pop("extends", None)
    return merge(read_recipe(convert(parent, str, "extends"), path.parent, depth + 1), recipe) if parent else recipe


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }
