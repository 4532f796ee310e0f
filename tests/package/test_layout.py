"""The rules between modules, and the public names' docstrings."""

import ast
import inspect
from pathlib import Path

import pytest

import hf_fairda

PACKAGE = Path(hf_fairda.__file__).parent
LAYERS = "cli runs reporting training evaluation methods fairem features models data config runtime metrics hub errors"


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert node.level < 2, path
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("hf_fairda."))


def test_each_layer_imports_only_from_those_below_it():
    layers = [*LAYERS.split(), "__version__"]
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*.py")):
        own = layers.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        assert set(imported_layers(path)) <= set(layers[own:]), path


def test_the_metric_stands_alone_and_the_solver_sees_only_arrays():
    assert not list(imported_layers(PACKAGE / "metrics/worst_n/worst_n.py"))
    assert {name for path in PACKAGE.glob("fairem/*.py") for name in imported_layers(path)} == {"errors"}


@pytest.mark.parametrize("name", [name for name in hf_fairda.__all__ if not name.isupper()])
def test_a_public_docstring_is_complete(name):
    public = getattr(hf_fairda, name)
    text = inspect.getdoc(public)
    assert text.split()[0] not in ("A", "An", "The", "What", "One")
    assert "Example:" in text and ("Args:" in text or "Attributes:" in text)
    if inspect.isfunction(public):
        assert "Returns:" in text
        assert not [name for name in inspect.signature(public).parameters if f"{name}:" not in text]
