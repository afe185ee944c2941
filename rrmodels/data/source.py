"""A common representation of the three input forms: formula, arrays and counts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.data.columns import Column
from rrmodels.data.conversion import (
    IS_POSITIONAL,
    convert_to_frame,
    convert_to_pandas,
    has_user_index,
)
from rrmodels.data.covariates import CovariateReader
from rrmodels.data.formula import Formula
from rrmodels.data.parsing import Terms, parse
from rrmodels.data.rows import RowReader
from rrmodels.data.scope import Scope
from rrmodels.validation import describe_value

# Calls whose value in one row depends on the other rows.
_RELATIVE_CALL = re.compile(
    r"\b(center|standardize|scale|qcut|rank|(nan)?(mean|median|quantile|percentile|std|min|max))\("
)


@dataclass(frozen=True)
class DataSource:
    """A frame, with the specification of its answers and covariates.

    Attributes
    ----------
    frame : DataFrame
    answers : list
        For a formula, the code of each answer. Otherwise a Series or an array for each.
    terms : tuple or None
        The terms of the right side, if there are covariates.
    scope : Scope or None
        The caller's variables, for a formula.
    formula : str or None
    indexed : bool
        Whether the output is labelled. It is false for numpy arrays and lists. A Series is aligned
        by label only if `frame` also has the user's index.
    """

    frame: pd.DataFrame
    answers: list[Any]
    terms: Terms | None
    scope: Scope | None = None
    formula: str | None = None
    indexed: bool = True

    @classmethod
    def from_formula(cls, formula: str, data: Any, scope: Scope) -> DataSource:
        """Create a source from `formula` and `data`."""
        if not isinstance(formula, str):
            raise TypeError(
                f"formula must be a string such as 'y ~ age', got {describe_value(formula)}."
            )
        frame = convert_to_frame(data)
        left, right = parse(formula, frame)
        if not left or any(len(term) != 1 for term in left):
            raise ValueError(f"The formula {formula!r} must name the answer left of the '~'.")
        return cls(frame, [term[0] for term in left], right, scope, formula)

    @classmethod
    def from_arrays(cls, endog: Any, exog: Any) -> DataSource:
        """Create a source from the answers `endog` and, unless it is None, the matrix `exog`."""
        if isinstance(endog, str) or not hasattr(endog, "__len__"):
            raise TypeError(
                f"endog must hold the answers, got {describe_value(endog)}. Did you mean "
                "from_formula?"
            )
        if isinstance(endog, Mapping):
            raise TypeError(
                "endog must hold an answer per row. For a dict of counts, use from_counts."
            )
        endog, exog = convert_to_pandas(endog), convert_to_pandas(exog)
        if isinstance(endog, pd.DataFrame):
            answers = [column for _, column in endog.items()]
        else:
            answers = list(endog.T) if getattr(endog, "ndim", 1) == 2 else [endog]
        is_labelled = any(isinstance(x, pd.Series | pd.DataFrame) for x in (exog, endog))
        indexes = [x.index for x in (exog, endog) if has_user_index(x)]
        attrs = {} if indexes else {IS_POSITIONAL: True}
        if exog is None:
            frame = pd.DataFrame(index=indexes[0] if indexes else range(len(endog)))
            frame.attrs = attrs
            return cls(frame, answers, None, indexed=is_labelled)
        if np.ndim(exog) not in (1, 2) or len(exog) != len(endog):
            raise ValueError(
                f"exog must have a row for each of the {len(endog):,} answers, but has the shape "
                f"{np.shape(exog)}."
            )
        frame = pd.DataFrame(exog, copy=False)
        frame.index, frame.attrs = indexes[0] if indexes else frame.index, attrs
        is_named = not isinstance(frame.columns, pd.RangeIndex)
        frame.columns = list(map(str, frame.columns)) if is_named else _make_default_names(frame)
        return cls(frame, answers, tuple((name,) for name in frame), indexed=is_labelled)

    def read_answers(self, rows: RowReader) -> tuple[list[Column], Scope]:
        """Read the raw answer columns in the rows of the subset, with the variables they read."""
        if self.scope is None:
            return [rows.read_column(answer, "y") for answer in self.answers], Scope()
        columns, scope = list[Column](), Scope()
        for code in self.answers:
            column, captured = read_expression(code, rows, self.scope)
            columns, scope = [*columns, column], scope.merge(captured)
        return columns, scope

    def read_covariates(self, rows: RowReader) -> CovariateReader | None:
        """Require the covariates, if there are any."""
        if self.terms is None:
            return None
        return CovariateReader(rows, self.terms, self.scope, is_imputable=True)


def read_expression(
    code: str, rows: RowReader, scope: Scope, argument: str = "The formula"
) -> tuple[Column, Scope]:
    """Read a column or an expression, which is missing wherever one of its columns is.

    Returns the column, and a copy of the variables of `scope` that it reads.
    """
    formula, columns = Formula.read(((code,),), rows, scope, argument)
    factor = formula.factors[code]
    if factor.is_untransformed:
        return columns[factor.columns[0]], formula.scope
    missing = np.logical_or.reduce(
        [np.zeros(rows.subset_count, bool), *(c.missing for c in columns.values())]
    )
    if missing.all():
        return Column(code, np.zeros(len(missing)), missing), formula.scope
    output = factor.evaluate({name: c.values[~missing] for name, c in columns.items()})
    if np.shape(output) != ((~missing).sum(),):
        raise ValueError(f"{code} must return one value per row, but has the shape {output.shape}.")
    indices = np.where(missing, -1, np.cumsum(~missing) - 1)
    if factor.levels:
        return Column(code, output.take(indices, allow_fill=True), missing), formula.scope
    return Column(code, np.append(output, 0)[indices], missing), formula.scope


def read_new_expression(
    code: str, rows: RowReader, scope: Scope, argument: str = "The model"
) -> Column:
    """Evaluate, in new `rows`, the expression `code` that was fitted with the variables `scope`."""
    remainder = code
    for constant in scope.constants:
        remainder = remainder.replace(constant, "") if "(" in constant else remainder
    if code not in rows.frame and (call := _RELATIVE_CALL.search(remainder)):
        raise ValueError(
            f"{code} calls {call[1]}(), which would give new rows another cut-off than the fitted "
            "ones. Write the cut-off as a number."
        )
    return read_expression(code, rows, scope, argument)[0]


def _make_default_names(frame: pd.DataFrame) -> list[str]:
    """Name the columns as statsmodels does: const, x1, x2, ..."""
    names = [f"x{j}" for j in range(1, frame.shape[1] + 1)]
    for j, (_, column) in enumerate(frame.items()):
        if len(column) and (column.to_numpy() == 1).all():
            return [*names[:j], "const", *names[j:-1]]
    return names
