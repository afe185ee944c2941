"""Parsing and evaluation of one formula factor, such as ``age`` or ``C(region)``."""

import ast
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy

from rrmodels import limits
from rrmodels.data.columns import Values, check_finite, drop_unused_categories, read_column
from rrmodels.data.rewriting import Rewriter
from rrmodels.data.scope import Scope
from rrmodels.data.transforms import DEFAULT_NAMES, RESERVED_NAMES, extend_categories, recode
from rrmodels.exceptions import LimitError
from rrmodels.validation import Array, describe_value

QUOTE_HINT = 'Write a column name with spaces or symbols as Q("my name").'
# Operators that mean something else in R's formulas.
_HINTS_BY_OPERATOR = {
    "^": " A power is written x**2, since ^ is the exclusive or.",
    "|": " For a random intercept, use MixedRR with groups=.",
}
# A name such as q.1, which is not a Python identifier, outside quotes.
_NUMBERED_NAME = re.compile(r"""(?<![\w."'])[^\W\d][\w.]*\.\d[\w.]*""")
# Quoted text, lists and text after a colon, in which an exception may print the data.
_LITERAL = re.compile(r"""'[^']*'?|"[^"]*"?|\[.*|(?<=: ).*""", re.DOTALL)
_WORD = re.compile(r"\w+")
_CATEGORY_ACCESSOR = re.compile(r"\.(cat|codes|categories)\b")


def _redact_values(text: str, code: str, columns: list[Values]) -> str:
    """Redact literals, long numbers and the words of the labels of `columns`, unless in `code`."""
    labels = [*values.categories for values in columns if isinstance(values, pd.Categorical)]
    label_words = set(_WORD.findall(" ".join(map(str, labels)).casefold()))
    code_words = set(_WORD.findall(code.casefold()))

    def redact_token(match: re.Match[str]) -> str:
        words = set(_WORD.findall(match[0].casefold())) - code_words
        is_sensitive = words & label_words or sum(map(str.isdigit, "".join(words))) > 2
        return "..." if is_sensitive else match[0]

    text = _LITERAL.sub(lambda match: match[0] if match[0] in code else "...", text)
    return re.sub(r"\S+", redact_token, text)


def _describe_failure(error: BaseException, code: str, columns: list[Values]) -> str:
    """Format the `error` that `code` raised on `columns`, with data values redacted."""
    text = str(error).partition("\n")[0]
    if not isinstance(error, NameError | AttributeError):
        text = _redact_values(text, code, columns)
    return f"{type(error).__name__}: {text[:200].rstrip('.: ')}"


def _check_r_operators(tree: ast.Expression, code: str) -> None:
    """Raise for ``x^2`` and ``1 | group``, which Python would evaluate as bitwise operations."""
    for node in ast.walk(tree):
        match node:
            case ast.BinOp(op=ast.BitXor(), right=ast.Constant()):
                operator = "^"
            case ast.BinOp(op=ast.BitOr(), left=ast.Constant()):
                operator = "|"
            case _:
                continue
        raise ValueError(f"Cannot evaluate {code} in the formula.{_HINTS_BY_OPERATOR[operator]}")


class Expression:
    """Python code over columns. The first evaluation fits its levels and stateful transforms.

    Parameters
    ----------
    code : str
    column_names : collection of str
    scope : Scope
        Resolves the names that are not columns.

    Attributes
    ----------
    columns : list of str
        The columns that it reads.
    references : Rewriter
        The constants and objects that it reads.
    literals : list
        The literal values in its code.
    levels : list or None
        The levels, if its values are labels.
    """

    def __init__(self, code: str, column_names: Collection[Any], scope: Scope) -> None:
        self.code = code
        self.levels: list[Any] | None = None
        self.literals: list[Any] = []
        self._state: dict[str, Any] | None = None
        self._factor: Any = None
        self.references = Rewriter(column_names, scope, code.isascii())
        self._aliases = self.references.column_aliases
        if code in column_names:
            self._aliases[code] = code
        else:
            quoted = _NUMBERED_NAME.sub(
                lambda m: f"Q({m[0]!r})" if m[0] in column_names else m[0], code
            )
            try:
                tree: Any = ast.parse(quoted, mode="eval")
            except SyntaxError as error:
                raise ValueError(
                    f"Cannot parse {describe_value(code)} in the formula. {QUOTE_HINT}"
                ) from error
            _check_r_operators(tree, code)
            self.literals = [n.value for n in ast.walk(tree) if isinstance(n, ast.Constant)]
            tree = self.references.visit(tree)
            if not (isinstance(tree.body, ast.Name) and self._aliases):
                self._factor = patsy.EvalFactor(ast.unparse(tree))
        self.columns = list(self._aliases)

    @property
    def is_untransformed(self) -> bool:
        """Whether the expression is an untransformed column."""
        return self._factor is None

    def declares_levels_of(self, column: str) -> bool:
        """Return whether each value of `column` is a level, as in ``C(column)``."""
        code = "" if self.is_untransformed else self._factor.code.replace(" ", "")
        return code.startswith((f"C({self._aliases[column]})", f"C({self._aliases[column]},"))

    def reads_category_order(self, column: str) -> bool:
        """Return whether the values may depend on the indices of the categories of `column`."""
        if self._is_only_labels(column):
            return False
        return bool(self._declared[column].ordered or _CATEGORY_ACCESSOR.search(self.code))

    def _is_only_labels(self, column: str) -> bool:
        """Return whether the code reads `column` only as the first argument of ``C``."""
        is_read_once = self._factor.code.count(self._aliases[column]) == 1
        return is_read_once and self.declares_levels_of(column)

    def bind(self, scope: Scope, declared: Mapping[str, pd.Categorical]) -> None:
        """Set the captured `scope`, and the categories of the `declared` categorical columns."""
        aliases, objects = self.references.constant_aliases, scope.namespace
        self._names = DEFAULT_NAMES | {
            name: objects[name]
            for name in self.references.object_names
            if name in objects and objects[name] is not getattr(patsy, name, None)
        }
        self._names |= RESERVED_NAMES | {a: scope.constants[code] for code, a in aliases.items()}
        self._declared = declared

    def _restore_dtype(self, name: str, values: Values) -> pd.Series:
        """Return the column `name` with the dtype that it has in the user's data."""
        if not isinstance(values, pd.Categorical):
            return pd.Series(values, copy=False)
        if name in self._declared:
            declared = self._declared[name]
            if self.reads_category_order(name):
                return pd.Series(recode(name, values, declared.categories.tolist()))
            return pd.Series(extend_categories(name, values, declared))
        if self._is_only_labels(name):
            return pd.Series(values)
        return pd.Series(values.categories.take(values.codes))

    def _repeat_rows(self, data: dict[str, pd.Series], counts: Array | None) -> dict[str, Any]:
        """Repeat the rows of `data` by `counts`, to fit a stateful transform such as ``center``."""
        if counts is None:
            return data
        advice = "Compute it as a column before fitting."
        limits.check_limit(
            counts.sum(), limits.MAX_REPEATED, f"respondents in the transform {self.code}", advice
        )
        repeats = counts.astype(int)
        return {name: pd.Series(series.array.repeat(repeats)) for name, series in data.items()}

    def _evaluate_code(self, columns: Mapping[str, Values], counts: Array | None) -> Any:
        data = {a: self._restore_dtype(name, columns[name]) for name, a in self._aliases.items()}
        try:
            if (state := self._state) is None:
                state, environment = {}, patsy.EvalEnvironment([self._names])
                for pass_index in range(self._factor.memorize_passes_needed(state, environment)):
                    self._factor.memorize_chunk(state, pass_index, self._repeat_rows(data, counts))
                    self._factor.memorize_finish(state, pass_index)
                self._state = state
            return self._factor.eval(state, data)
        except (patsy.PatsyError, TypeError, ValueError) as error:
            cause = error.__cause__ or error
        if isinstance(cause, LimitError):
            raise cause
        # Raised outside the handler, so that the traceback does not print the cause's data either.
        hints = "".join(
            hint for operator, hint in _HINTS_BY_OPERATOR.items() if operator in self.code
        )
        failure = _describe_failure(cause, self.code, [columns[name] for name in self.columns])
        raise ValueError(f"Cannot evaluate {self.code} in the formula: {failure}.{hints}")

    def _read_output(self, output: Any, row_count: int | None) -> Values:
        """Return the `output` of the code as an array or a Categorical with `row_count` rows."""
        if np.ndim(output) == 0 or row_count not in (None, len(output)):
            actual = f"the shape {np.shape(output)}" if np.ndim(output) else "a scalar"
            raise ValueError(
                f"{self.code} in the formula must return a value per row, got {actual}."
            )
        if isinstance(output, pd.Categorical) or np.ndim(output) > 1:
            return output
        series = pd.Series(output, copy=False)
        if series.dtype.kind == "m":
            raise ValueError(f"{self.code} returns durations. Choose their unit, as with .dt.days.")
        column = read_column(self.code, series)
        has_nan = column.missing.any() and not column.is_labelled
        return column.to_numbers() if has_nan else column.values

    def evaluate(self, columns: Mapping[str, Values], counts: Array | None = None) -> Values:
        """Return floats or labels for complete rows. The first call fits, with weights `counts`."""
        if self.is_untransformed:
            values = columns[self.columns[0]]
        else:
            with np.errstate(all="ignore"):
                output = self._evaluate_code(columns, counts)
            row_count = len(columns[self.columns[0]]) if self.columns else None
            values = self._read_output(output, row_count)
        contrast = getattr(values, "contrast", None)
        if isinstance(values, np.ndarray) and values.dtype == bool and values.ndim == 1:
            values = pd.Categorical.from_codes(values.astype(np.int8), [False, True])
        if not isinstance(values, pd.Categorical):
            values = np.asarray(values, dtype=float)
            check_finite(self.code, values)
            return values
        if (values.codes < 0).any():
            raise ValueError(f"{self.code} is missing in {(values.codes < 0).sum():,} rows.")
        if self.levels is None:
            values = drop_unused_categories(values)
            advice = "Is it an id or a continuous column? Group its values, or remove it."
            limits.check_limit(
                len(values.categories), limits.MAX_LEVELS, f"levels of {self.code}", advice
            )
            self.levels = values.categories.tolist()
        elif values.categories.tolist() != self.levels:
            values = recode(self.code, values, self.levels)
        if contrast is not None:
            values.contrast = contrast
        return values
