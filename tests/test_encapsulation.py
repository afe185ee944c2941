"""No package uses another's private attributes, or dispatches on a component's class."""

import ast
from collections import defaultdict
from pathlib import Path

import rrmodels
from rrmodels.components.registry import REGISTRY

ROOT = Path(rrmodels.__file__).parent
NODES = defaultdict(list)
for path in ROOT.rglob("*.py"):
    parts = path.relative_to(ROOT).parts
    package = "/".join(parts[: 2 if parts[0] == "components" else 1])
    NODES[package] += ast.walk(ast.parse(path.read_text(encoding="utf-8")))
NAMED_TUPLE_METHODS = {"_replace", "_fields", "_asdict"}


def list_defined_names(nodes):
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "attr", getattr(node, "id", ""))


def test_private_attributes_of_other_objects_belong_to_the_same_package():
    violations = []
    for package, nodes in NODES.items():
        allowed = NAMED_TUPLE_METHODS | set(list_defined_names(nodes))
        violations += [
            f"{package}: {ast.unparse(node)}"
            for node in nodes
            if isinstance(node, ast.Attribute)
            and node.attr.startswith("_")
            and not node.attr.endswith("__")
            and node.attr not in allowed
            and ast.unparse(node.value) not in ("self", "sys")
        ]
    assert violations == []


def test_nothing_dispatches_on_a_component_class():
    names = {entry.component.__name__ for entry in REGISTRY.values()} | {"Override"}
    calls = [
        ast.unparse(node)
        for nodes in NODES.values()
        for node in nodes
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("isinstance", "issubclass")
        and names & {getattr(name, "id", "") for name in ast.walk(node.args[1])}
    ]
    assert calls == []
