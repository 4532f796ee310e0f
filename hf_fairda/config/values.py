"""Turns a setting as typed, on the command line or in a recipe, into the type that it is declared with."""

import json
from collections.abc import Mapping
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from hf_fairda.errors import FairDAError, unknown_name

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_NOTHING = ("none", "null", "~", "")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "one value"}


def convert(value: Any, annotation: Any, name: str) -> Any:
    options = list(get_args(annotation)) if get_origin(annotation) in (Union, UnionType) else [annotation]
    if NoneType in options:
        options.remove(NoneType)
        # A folder or a choice may really be called "none".
        is_word = str in options or "none" in get_args(options[0])
        if value is None or str(value).lower() in (_NOTHING[1:] if is_word else _NOTHING):
            return None
    if isinstance(value, Mapping) and any((get_origin(option) or option) is dict for option in options):
        return {key: _as_json(item) for key, item in value.items()}
    if listed := next((option for option in options if get_origin(option) is list), None):
        items = value if isinstance(value, list | tuple) else [value]
        if len(options) == 1 or len(items) != 1:
            kind = get_args(listed)[0]
            words = items if kind is str else [word for item in items for word in str(item).replace(",", " ").split()]
            return [convert(word, kind, name) for word in words]
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    return _convert_one(value, options[0] if _is_choice(options[0]) or str not in options else str, name)


def _as_json(value: Any) -> Any:
    """A recipe's scalars all arrive as text, and a mapping declares no types for its own."""
    try:
        return json.loads(value)
    except (TypeError, ValueError, RecursionError):
        return value


def _is_choice(kind: Any) -> bool:
    return get_origin(kind) is Literal or (isinstance(kind, type) and issubclass(kind, Enum))


def _convert_one(value: Any, kind: Any, name: str) -> Any:
    text = str(value.value if isinstance(value, Enum) else value).strip()
    if _is_choice(kind):
        choices = {str(choice): choice for choice in get_args(kind) or [member.value for member in kind]}
        if text.lower() not in choices:
            raise unknown_name(f"value of {name}", text, choices)
        return choices[text.lower()]
    try:
        if isinstance(value, list | tuple | Mapping):
            raise ValueError
        if kind is bool:
            return _TRUTH[text.lower()]
        if kind is int and not float(text).is_integer():
            raise ValueError
        return int(float(text)) if kind is int else float(text) if kind is float else text
    except (KeyError, ValueError):
        raise FairDAError(f"{name} takes {_KINDS.get(kind, 'one value')}, not {value!r}.") from None


def parse_pairs(pairs: str | Mapping[str, Any] | None) -> dict[str, Any]:
    """`a=1,b=2`, a JSON object or a mapping, as a dict."""
    if not isinstance(pairs, str):
        return dict(pairs or {})
    try:
        if pairs.lstrip().startswith("{"):
            return json.loads(pairs)
        split = (pair.split("=", 1) for pair in pairs.split(",") if pair.strip())
        return {key.strip(): value.strip() for key, value in split}
    except (ValueError, RecursionError):
        raise FairDAError(f"Write settings as name=value with commas between, not '{pairs:.200}'.") from None
