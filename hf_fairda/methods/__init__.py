"""The methods by name."""

import copy
import importlib
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, get_type_hints

from hf_fairda.config.values import convert, parse_pairs
from hf_fairda.errors import FairDAError, unknown_name
from hf_fairda.methods.atdoc import Atdoc
from hf_fairda.methods.base import Method
from hf_fairda.methods.bsp import Bsp
from hf_fairda.methods.cdan import Cdan
from hf_fairda.methods.centroida import Centroida
from hf_fairda.methods.dan import Dan
from hf_fairda.methods.dann import Dann
from hf_fairda.methods.fairem import FairEMMethod
from hf_fairda.methods.mcc import Mcc
from hf_fairda.methods.mdd import Mdd
from hf_fairda.methods.pda import Pda
from hf_fairda.methods.sentry import Sentry
from hf_fairda.methods.source_only import SourceOnly
from hf_fairda.methods.titok import Titok
from hf_fairda.methods.vill import Vill

_VILL = "+vill"
METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (SourceOnly, Dan, Dann, Cdan, Bsp, Mdd, Atdoc, Pda, Titok, Mcc, Sentry, Centroida, FairEMMethod)
}


def build_method(method: str | Method | type[Method], settings: str | Mapping[str, Any] | None = None) -> Method:
    """A fresh method from a name such as `cdan+vill` or `module.Class`, and settings such as `alpha=5,entropy=true`."""
    given = parse_pairs(settings)
    if isinstance(method, Method):
        if given:
            raise FairDAError("method_args goes with a method's name. Give a Method its settings when you create it.")
        return copy.deepcopy(method)
    name = method_spec(method) if isinstance(method, type) else method
    base, with_vill = base_name(name), _spelled(name).endswith(_VILL)
    kind = _checked(method, name) if isinstance(method, type) else METHODS.get(base) or _imported(base)
    own, vill = _setting_types(kind), _setting_types(Vill)
    for key in given:
        if key in kind.retired_settings:
            raise FairDAError(f"'{key}' is no longer a setting of {base}. Leave it out.")
        if key not in own and key in vill and not with_vill:
            raise FairDAError(f"'{key}' is a setting of VILL. Use --method {base}+vill.")
        if key not in own | vill:
            raise unknown_name(f"{name} setting", key, own | vill if with_vill else own)
    values = {key: convert(value, (vill | own)[key], key) for key, value in given.items()}
    for key, value in values.items() if base in METHODS else ():
        if isinstance(value, int | float) and not (value > 0 if key.endswith(("temperature", "_size")) else value >= 0):
            raise FairDAError(f"'{key}' must be positive, not {value}.")
    built = kind(**{key: value for key, value in values.items() if key in own})
    return built.with_vill(**{key: values[key] for key in values.keys() - own.keys()}) if with_vill else built


def imports_code(method: str) -> bool:
    return "." in method.partition(":")[0]


def base_name(method: str) -> str:
    """The table's name for a method, or its `module.Class`, without any `+vill`."""
    if imports_code(method):
        return re.sub(r"(?i)\+vill$", "", method.replace(" ", ""))
    base = _spelled(method).removesuffix(_VILL)
    if base not in METHODS:
        raise unknown_name("method", method, [*METHODS, *(known + _VILL for known in METHODS)])
    return base


def method_spec(method: Method | type) -> str:
    """What `--method` takes to build this method again."""
    kind = method if isinstance(method, type) else type(method)
    base = next((name for name, known in METHODS.items() if known is kind), f"{kind.__module__}.{kind.__name__}")
    return base + _VILL * bool(isinstance(method, Method) and method.vill)


def _imported(spec: str) -> type[Method]:
    """The working directory is searched last, since the `hf-fairda` command does not search it at all."""
    module, _, name = spec.rpartition(".")
    sys.path.append(here := os.getcwd())
    try:
        importlib.invalidate_caches()
        return _checked(getattr(importlib.import_module(module), name), spec)
    except (ImportError, AttributeError, TypeError) as error:
        raise FairDAError(f"Cannot import the method {spec}: {error}. Name it as module.Class.") from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(here)]


def _checked(kind: Any, name: str) -> type[Method]:
    if not isinstance(kind, type) or not issubclass(kind, Method):
        raise FairDAError(f"{name} is not a subclass of hf_fairda.Method.")
    return kind


def _spelled(method: str) -> str:
    return method.lower().replace("-", "_").replace(" ", "")


def _setting_types(settings_class: Any) -> dict[str, Any]:
    hints = get_type_hints(settings_class)
    return {field.name: hints[field.name] for field in fields(settings_class)}
