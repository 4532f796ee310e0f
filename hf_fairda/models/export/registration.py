"""Makes our exports known to transformers' Auto classes without paying for transformers at `import hf_fairda`."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_AUTO_CONFIG = "transformers.models.auto.configuration_auto"


def register_when_needed() -> None:
    if _AUTO_CONFIG in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _AutoConfigWatcher())


def _register() -> None:
    import_module("hf_fairda.models.export.portable_config")


class _AutoConfigWatcher:
    """An import hook that registers our config right after `AutoConfig` comes into being."""

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _AUTO_CONFIG else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _register()

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec
