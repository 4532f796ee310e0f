"""The methods by name."""

import copy
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, get_type_hints

from hf_fairda.errors import FairDAError, unknown_name
from hf_fairda.methods.atdoc import Atdoc
from hf_fairda.methods.base import Method
from hf_fairda.methods.bsp import Bsp
from hf_fairda.methods.cdan import Cdan
from hf_fairda.methods.centroida import Centroida
from hf_fairda.methods.dan import Dan
from hf_fairda.methods.dann import Dann
from hf_fairda.methods.fairem import Fairem
from hf_fairda.methods.mcc import Mcc
from hf_fairda.methods.mdd import Mdd
from hf_fairda.methods.pda import Pda
from hf_fairda.methods.sentry import Sentry
from hf_fairda.methods.source_only import SourceOnly
from hf_fairda.methods.titok import Titok
from hf_fairda.methods.vill import Vill
from hf_fairda.values import convert, parse_pairs

DEFAULT_METHOD = "fairem"
METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (SourceOnly, Dan, Dann, Cdan, Bsp, Mdd, Atdoc, Pda, Titok, Mcc, Sentry, Centroida, Fairem)
}


def build_method(method: str | Method, settings: str | Mapping[str, Any] | None = None) -> Method:
    """A fresh method from a name such as `cdan+vill` and settings such as `alpha=5,entropy=true`."""
    given = parse_pairs(settings)
    if isinstance(method, Method):
        if given:
            raise FairDAError("method_args goes with a method's name. Give a Method its settings when you create it.")
        return copy.deepcopy(method)
    name, base = _spelled(method), base_name(method)
    own, vill = _setting_types(METHODS[base]), _setting_types(Vill)
    for key in given:
        if key in vill and name == base:
            raise FairDAError(f"'{key}' is a setting of VILL. Use --method {base}+vill.")
        if key not in own | vill:
            raise unknown_name(f"{name} setting", key, own if name == base else own | vill)
    values = {key: convert(value, (own | vill)[key], key) for key, value in given.items()}
    for key, value in values.items():
        if isinstance(value, int | float) and not (value > 0 if key.endswith(("temperature", "_size")) else value >= 0):
            raise FairDAError(f"'{key}' must be positive, not {value}.")
    built = METHODS[base](**{key: value for key, value in values.items() if key in own})
    return built if name == base else built.with_vill(**{key: values[key] for key in values.keys() - own.keys()})


def base_name(method: str) -> str:
    """The table's name for a method, without any `+vill`."""
    base = _spelled(method).removesuffix("+vill")
    if base not in METHODS:
        raise unknown_name("method", method, [*METHODS, *(f"{known}+vill" for known in METHODS)])
    return base


def setting_names(method: str) -> list[str]:
    return list(build_method(method).settings)


def _spelled(method: str) -> str:
    return method.lower().replace("-", "_").replace(" ", "")


def _setting_types(settings_class: Any) -> dict[str, Any]:
    hints = get_type_hints(settings_class)
    return {field.name: hints[field.name] for field in fields(settings_class)}
