"""YAML as text, lists and mappings, within limits."""

from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from hf_fairda.errors import FairDAError

MAX_BYTES, MAX_VALUES, MAX_NESTING = 256 * 1024, 10_000, 20


def read_yaml(path: Path, name: str) -> Any:
    """`name` starts the messages."""
    if path.stat().st_size > MAX_BYTES:
        raise FairDAError(f"{name} is over the limit of {MAX_BYTES:,} bytes. Is it the right file?")
    try:
        _check_size(content := path.read_bytes(), name)
        return yaml.load(content, _TextLoader)
    except yaml.YAMLError as error:
        raise FairDAError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from error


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
                f"{name} is over the limit of {MAX_VALUES:,} values, aliases written out, "
                f"or of {MAX_NESTING} levels. Write it as lines of `name: value`."
            )


class _TextLoader(yaml.BaseLoader):
    """Builds only text, lists and mappings, so `no` and `1e-3` keep their meaning and no tag runs code."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if repeated := [key for key, count in Counter(key.value for key, _ in node.value).items() if count > 1]:
            raise yaml.YAMLError(f"'{repeated[0]}' is set twice")
        return mapping
