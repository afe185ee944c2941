import ast
from pathlib import Path

import pytest

import rrmodels

ROOT = Path(rrmodels.__file__).parent
OPEN = ["exceptions", "limits", "validation", "compatibility", "storage"]
LAYERS = [
    "designs",
    "data",
    "likelihood",
    "solvers",
    "sampling",
    "estimation",
    "inference",
    "components",
    "reporting",
    "results",
    "models",
    "datasets",
    "planning",
    "graphics",
    "testing",
]
MODULES = [
    path.relative_to(ROOT) for path in sorted(ROOT.rglob("*.py")) if path != ROOT / "__init__.py"
]


def list_imports(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=str)
def test_imports_follow_the_layer_order(path):
    own = Path(path.parts[0]).stem
    allowed = OPEN + ([] if own in OPEN else LAYERS[: LAYERS.index(own) + 1])
    names = list(list_imports(path))
    assert {name[1] for name in names if name[0] == "rrmodels"} <= set(allowed)
    if own == "likelihood":
        assert not [name for name in names if name[0] == "pandas" or name[1:2] == ["designs"]]
