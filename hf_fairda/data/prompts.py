"""Descriptions of the classes, for encoders that read text."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hf_fairda.config.yaml_text import read_yaml
from hf_fairda.data.labels import class_key, class_name, ids_by_key
from hf_fairda.data.readers.columns import LABEL_HEADINGS, find_heading
from hf_fairda.data.readers.table import read_table
from hf_fairda.errors import FairDAError, unknown_name

USUAL_PROMPT = "a photo of a {}."
MAX_PROMPTS = 10_000
_EVERY_CLASS = "*"
_CLASS_HEADINGS = (*LABEL_HEADINGS, "name")
_TEXT_HEADINGS = ("prompt", "prompts", "description", "descriptions", "text", "caption")
_SEPARATOR = re.compile(r" *[,;:|\t] *")
_FORMAT = "Write a table with the columns `class` and `prompt`, or YAML lines of `class: prompt`."


def class_prompts(names: Sequence[str], given: str | Mapping[str, Any] | None = None) -> list[list[str]]:
    """Each class's sentences, with its name in place of `{}`. `given` is a file or a mapping, whose `*` is the rest."""
    own: dict[int | None, list[str]] = {}
    ids = ids_by_key(names) if given is not None else {}
    for name, text in [] if given is None else _pairs(given):
        if name != _EVERY_CLASS and _key(name) not in ids:
            raise unknown_name("class in --class_prompts", name, names)
        if not isinstance(text, str) or not text.strip():
            raise FairDAError(f"--class_prompts has no sentence for '{name}'. {_FORMAT}")
        if name == _EVERY_CLASS and "{}" not in text:
            raise FairDAError("In --class_prompts, a sentence for `*` needs {} where each class's name goes.")
        own.setdefault(ids.get(_key(name)), []).append(" ".join(text.strip("\0").split()))
    prompts = [
        [text.replace("{}", name.replace("_", " ")) for text in own.get(index) or own.get(None, [USUAL_PROMPT])]
        for index, name in enumerate(names)
    ]
    if given is not None and not (own and sum(map(len, prompts)) <= MAX_PROMPTS):
        raise FairDAError(f"--class_prompts must hold from one sentence to the limit of {MAX_PROMPTS:,}. {_FORMAT}")
    return prompts


def _key(name: str) -> str:
    return class_key(class_name(name) or name)


def _pairs(given: str | Mapping[str, Any]) -> list[tuple[str, Any]]:
    content: Any = given
    if isinstance(given, str):
        if not (path := Path(given).expanduser()).is_file():
            raise FairDAError(f"--class_prompts {given} is not a file. {_FORMAT}")
        if path.suffix.lower() not in (".yaml", ".yml", ".json"):
            return _table_pairs(path)
        content = read_yaml(path, given)
    if not isinstance(content, Mapping):
        raise FairDAError(f"{given} does not map classes to sentences. {_FORMAT}")
    listed = {str(name): texts if isinstance(texts, list | tuple) else [texts] for name, texts in content.items()}
    return [(name, text) for name, texts in listed.items() for text in texts]


def _table_pairs(path: Path) -> list[tuple[str, Any]]:
    """From the columns that a header names, or else from lines that start with a class."""
    table = read_table(path, (_CLASS_HEADINGS, _TEXT_HEADINGS), is_data=lambda cell: False)
    headings = [find_heading(table.header, spellings) for spellings in (_CLASS_HEADINGS, _TEXT_HEADINGS)]
    if all(headings):
        return list(zip(*(table.column(table.header.index(str(heading))) for heading in headings), strict=True))
    if table.header:
        raise FairDAError(f"It is not clear which columns of {path} hold the classes and sentences. {_FORMAT}")
    lines = (_SEPARATOR.split(row.cells[0], maxsplit=1) for row in read_table(path, (), _SEPARATOR.search).rows)
    return [(name.strip('"'), "".join(text).strip('"')) for name, *text in lines]
