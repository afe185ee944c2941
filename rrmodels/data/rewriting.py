"""Syntax tree rewriting that replaces an expression's columns and constants by aliases."""

import ast
import unicodedata
from collections.abc import Collection
from typing import Any

import pandas as pd

from rrmodels.data.scope import UNDEFINED, Scope, is_data

# Functions whose arguments after the first are settings, and methods whose argument is a table.
_SETTING_FUNCTIONS = ("C", "bs", "cr", "cc", "cut", "qcut", "digitize", "interp", "isin")
_TABLE_FUNCTIONS = ("map", "replace", "Treatment", "Poly", "Sum")
_POWER_FUNCTIONS = ("power", "pow", "square", "multiply")


def _get_dotted_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute) and (prefix := _get_dotted_name(node.value)):
        return f"{prefix}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _make_checked_call(function: ast.expr, *operands: ast.expr) -> ast.Call:
    return ast.Call(ast.Name("_apply"), [function, *operands])


class Rewriter(ast.NodeTransformer):
    """Replace each column (bare, dotted as in R, or quoted) and each constant by an alias.

    Attributes
    ----------
    column_aliases, constant_aliases : dict
        The alias of each column and of each constant, by its code.
    constants : dict
        The values of the constants, not yet copied.
    table_codes : set of str
        The constants that are used as settings or lookup tables, and so never per row.
    object_names : set of str
        The other names that the expression reads.
    """

    def __init__(self, column_names: Collection[Any], scope: Scope, is_ascii: bool) -> None:
        self.column_names, self.scope, self.is_ascii = column_names, scope, is_ascii
        self.column_aliases: dict[str, str] = {}
        self.constant_aliases: dict[str, str] = {}
        self.constants: dict[str, Any] = {}
        self.table_codes: set[str] = set()
        self.object_names: set[str] = set()

    def _alias_column(self, name: str) -> ast.Name:
        return ast.Name(self.column_aliases.setdefault(name, f"_column{len(self.column_aliases)}"))

    def _find_column(self, code: str) -> str | None:
        if code in self.scope.constants:
            return None
        if code in self.column_names:
            return code
        # Python normalizes the names in code, by NFKC, so a micro sign becomes a Greek mu.
        names = () if self.is_ascii else self.column_names
        return next((n for n in names if unicodedata.normalize("NFKC", str(n)) == code), None)

    def _reads_rows(self, node: ast.AST) -> bool:
        """Return whether `node` reads a column."""
        names = filter(None, map(_get_dotted_name, ast.walk(node)))
        return any(n == "Q" or self._find_column(n) for n in names)

    def _alias_constant(self, node: ast.expr, is_scalar: bool = False) -> ast.Name | None:
        value = UNDEFINED if self._reads_rows(node) else self.scope.look_up(node)
        if not (pd.api.types.is_scalar(value) or not is_scalar) or not is_data(value):
            return None
        code = ast.unparse(node)
        self.constants[code] = value
        alias = f"_constant{len(self.constant_aliases)}"
        return ast.Name(self.constant_aliases.setdefault(code, alias))

    def _visit_reference(self, node: ast.Name | ast.Attribute | ast.Subscript) -> ast.AST:
        if name := self._find_column(ast.unparse(node)):
            return self._alias_column(name)
        if alias := self._alias_constant(node):
            return alias
        if isinstance(node, ast.Subscript):
            self.table_codes.add(ast.unparse(node.value))
        elif isinstance(node, ast.Name):
            self.object_names.add(node.id)
        return self.generic_visit(node)

    visit_Name = visit_Attribute = visit_Subscript = _visit_reference

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """Guard powers and products against integer overflow."""
        self.generic_visit(node)
        if not isinstance(node.op, ast.Pow | ast.Mult):
            return node
        return _make_checked_call(ast.Name(f"_{type(node.op).__name__}"), node.left, node.right)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Rewrite a call. A column named C or I must not shadow the function."""
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str() as name)]):
                return self._alias_column(name)
            case ast.Call(func=ast.Attribute()) if alias := self._alias_constant(node, True):
                return alias
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        is_method = isinstance(node.func, ast.Attribute) and self._reads_rows(node.func)
        if name in _SETTING_FUNCTIONS + _TABLE_FUNCTIONS:
            settings = node.args[name in _SETTING_FUNCTIONS and not is_method :]
            self.table_codes.update(
                map(ast.unparse, [*settings, *(k.value for k in node.keywords)])
            )
        if isinstance(node.func, ast.Name):
            self.object_names.add(node.func.id)
        else:
            node.func = self.visit(node.func)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        if name not in _POWER_FUNCTIONS or node.keywords:
            return node
        if is_method:
            function = ast.Name("_Mult" if name == "multiply" else "_Pow")
            return _make_checked_call(function, node.func.value, *node.args)  # type: ignore[union-attr]
        return _make_checked_call(node.func, *node.args)
