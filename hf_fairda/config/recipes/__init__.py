"""Recipes: YAML files of options, shipped or the user's own."""

from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from hf_fairda.config.values import convert
from hf_fairda.errors import FairDAError, unknown_name
from hf_fairda.runtime.files import check_format_version

_FOLDER = Path(__file__).parent
_DEEPEST_CHAIN = 10
MAX_BYTES, MAX_VALUES, MAX_NESTING = 256 * 1024, 10_000, 20


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def read_recipe(name: str, beside: Path = Path(), depth: int = 0) -> dict[str, Any]:
    """The recipe merged over the one it `extends`. Scalars stay text until their option's type is known."""
    path = _FOLDER / f"{name}.yaml" if name in shipped_recipes() else beside / Path(name).expanduser()
    if not path.is_file():
        if path.suffix.lower() in (".yaml", ".yml"):
            raise FairDAError(f"The recipe {name} does not exist.")
        raise unknown_name("recipe", name, shipped_recipes())
    if path.stat().st_size > MAX_BYTES:
        raise FairDAError(f"{name} is over a recipe's limit of {MAX_BYTES:,} bytes. Is it the right file?")
    try:
        _check_size(content := path.read_bytes(), name)
        recipe = yaml.load(content, _TextLoader)
    except yaml.YAMLError as error:
        raise FairDAError(f"The recipe {name} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(recipe, dict) or depth > _DEEPEST_CHAIN:
        raise FairDAError(f"The recipe {name} must be lines of `option: value`, and must not extend itself.")
    check_format_version(convert(recipe.pop("format_version", 1), int, "format_version"), name)
    parent = recipe.pop("extends", None)
    return merge(read_recipe(convert(parent, str, "extends"), path.parent, depth + 1), recipe) if parent else recipe


def _check_size(content: bytes, name: str) -> None:
    """Count an alias as all that it stands for: ten lines of nested aliases can stand for billions of values."""
    values, sizes = 0, dict[str | None, int]()
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, yaml.BaseLoader):
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        if values > MAX_VALUES or len(unclosed) > MAX_NESTING:
            raise FairDAError(
                f"The recipe {name} is over the limit of {MAX_VALUES:,} values, aliases written out, "
                f"or of {MAX_NESTING} levels. Write it as lines of `option: value`."
            )


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


class _TextLoader(yaml.BaseLoader):
    """Builds only text, lists and mappings, so `no` and `1e-3` keep their meaning and no tag runs code."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if repeated := [key for key, count in Counter(key.value for key, _ in node.value).items() if count > 1]:
            raise yaml.YAMLError(f"'{repeated[0]}' is set twice")
        return mapping
