"""A model's covariates: the design matrix of distinct rows, and its construction for new data."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.data.columns import Column, Values
from rrmodels.data.conversion import convert_to_frame, convert_to_pandas
from rrmodels.data.expressions import Expression
from rrmodels.data.formula import Formula, convert_to_fitted_type
from rrmodels.data.parsing import Terms
from rrmodels.data.patterns import Patterns, find_patterns
from rrmodels.data.rows import RowReader
from rrmodels.data.scope import Scope
from rrmodels.data.whitening import find_aliased_columns, whiten
from rrmodels.exceptions import IdentificationError, NotAvailableError
from rrmodels.validation import Array, join_names


@storage.saved(
    "covariates",
    "names spans exog patterns shift whitener terms columns declared scope used aliased_names"
    " null_space is_formula counts",
)
@dataclass
class Covariates:
    """The covariates of the complete rows.

    Attributes
    ----------
    names : list of str
        The names of the matrix's columns.
    spans : dict
        The half-open range (start, stop) of each term's columns.
    exog : ndarray
        The design matrix of the distinct rows, shape (patterns, columns).
    patterns : Patterns
        Each row's index in `exog`.
    shift, whitener : ndarray
        The solvers use ``(exog - shift) @ whitener``.
    terms : tuple
        The formula's terms. For arrays, each column is a term.
    columns : dict
        The raw columns that the terms read.
    declared : dict
        For each of them that was categorical, an empty Categorical with the categories that occur
        or that an expression requires.
    scope : Scope
        The caller's variables that the terms reference.
    column_indices : list of int
        The columns of the formula's matrix that are in `exog`. Excluded are a constant that the
        cutpoints absorb, and columns that are aliased because an interaction cell is empty.
    aliased_names : list of str
        The names of the aliased columns.
    null_space : ndarray or None
        A basis of the null space, if columns are aliased. Rows orthogonal to it are estimable.
    is_formula : bool
        Whether the input was a formula, not arrays.
    counts : ndarray or None
        The frequency weights, if they are not all 1 and a stateful transform may depend on them.
    """

    names: list[str]
    spans: dict[str, tuple[int, int]]
    exog: Array
    patterns: Patterns
    shift: Array
    whitener: Array
    terms: Terms
    columns: dict[str, Values]
    declared: dict[str, pd.Categorical]
    scope: Scope
    column_indices: list[int]
    aliased_names: list[str]
    null_space: Array | None
    is_formula: bool
    counts: Array | None

    @cached_property
    def formula(self) -> Formula:
        """The formula. After loading, it is evaluated again only when new data need it."""
        if self.is_formula and self.columns and not len(self.exog):
            raise NotAvailableError(
                "The formula's levels and transforms were removed with the data, so it cannot be "
                "applied to new rows. To predict later, save the fit itself, without remove_data."
            )
        formula = self._rebuild_formula()
        if formula.scope.namespace:
            self._check_same_matrix(formula)
        return formula

    def _rebuild_formula(self) -> Formula:
        formula = Formula(self.terms, self.columns, self.scope).bind(self.declared)
        formula.fit_coding(formula.evaluate(self.columns, self.counts))
        return formula

    def _check_same_matrix(self, formula: Formula) -> None:
        """Raise `ValueError` unless `formula` reproduces the fitted design matrix."""
        exog, patterns = formula.build_matrix(formula.evaluate(self.columns), self.row_count)
        expected = self.patterns.expand(self.exog)
        is_same = max(self.column_indices, default=0) < exog.shape[1]
        if not (
            is_same
            and np.allclose(patterns.expand(exog)[:, self.column_indices], expected, atol=1e-12)
        ):
            raise ValueError(
                f"The formula reads {join_names(formula.scope.namespace)}, which is not saved. Its "
                "current definition does not reproduce the design matrix of the fitted rows."
            )

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.exog if self.patterns.codes is None else self.patterns.codes)

    def __getstate__(self) -> dict[str, Any]:
        # patsy's objects cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "formula"}

    def whiten(self, exog: Array) -> Array:
        """Return ``(exog - shift) @ whitener``, in Fortran order for speed."""
        whitened = (self.whitener.T @ exog.T).T
        if self.shift.any():
            whitened -= self.shift @ self.whitener
        return whitened

    @cached_property
    def whitened(self) -> Array:
        """The whitened design matrix of the distinct rows."""
        return self.whiten(self.exog)

    def build_matrix(self, values: Mapping[str, Values], row_count: int) -> tuple[Array, Patterns]:
        """Build the distinct rows from the values of the formula's factors."""
        exog, patterns = self.formula.build_matrix(values, row_count)
        return self.select_columns(exog), patterns

    def select_columns(self, matrix: Array) -> Array:
        """Return the used columns of the formula's `matrix`, with NaN in non-estimable rows."""
        if len(self.column_indices) == matrix.shape[1]:
            return matrix
        exog = matrix[:, self.column_indices]
        exog[~self.is_estimable(matrix)] = np.nan
        return exog

    def is_estimable(self, rows: Array, columns: Array | slice = slice(None)) -> Array:
        """Return a mask of the `rows`, over the formula's `columns`, that are estimable."""
        if self.null_space is None:
            return np.ones(len(rows), dtype=bool)
        basis = self.null_space[columns]
        return (np.abs(rows @ basis) <= 1e-6 * np.abs(rows) @ np.abs(basis)).all(axis=1)

    def get_column(self, name: str) -> Column:
        """Return the raw column `name`."""
        values = self.columns[name]
        is_text = isinstance(values, pd.Categorical) and name not in self.declared
        return Column.from_complete(name, values, is_text)

    def convert_column(self, name: str, column: Column) -> Values:
        """Convert a complete `column` of new data to the dtype that `name` had in the fit."""
        return convert_to_fitted_type(column, self.columns[name], self.declared.get(name))

    def check_rowwise(self) -> None:
        """Raise `ValueError` for a factor that depends on other rows, like ``I(x - x.mean())``."""
        if self._row_dependent_codes:
            raise ValueError(
                f"{self._row_dependent_codes[0]} depends on the other rows, so it cannot be "
                "applied to new rows or with frequency weights. Use center() or standardize(), or "
                "compute it as a column first."
            )

    @cached_property
    def _row_dependent_codes(self) -> list[str]:
        factors = self.formula.factors.items()
        return [
            code for code, f in factors if not (f.is_untransformed or _is_rowwise(f, self.columns))
        ]

    def convert_new_data(self, data: Any) -> pd.DataFrame:
        """Convert `data` to a DataFrame. A model built from arrays also accepts an array."""
        names, data = list(self.columns), convert_to_pandas(data)
        if self.is_formula or isinstance(data, Mapping):
            return convert_to_frame(data)
        if isinstance(data, pd.DataFrame) and not isinstance(data.columns, pd.RangeIndex):
            return convert_to_frame(data).rename(columns=str)
        table = np.asarray(data)
        if table.ndim < 2:
            table = table.reshape((-1, 1) if len(names) == 1 else (1, -1))
        if table.shape[1:] != (len(names),):
            raise ValueError(
                f"exog must have the {len(names)} columns {join_names(names)}, but has the shape "
                f"{np.shape(data)}."
            )
        return pd.DataFrame(table, data.index if isinstance(data, pd.DataFrame) else None, names)

    def read_new(self, rows: RowReader) -> Callable[[], tuple[Array, Patterns]]:
        """Require the columns in new `rows`. Return a callable that builds the whitened matrix."""
        self.check_rowwise()
        columns = {
            name: rows.require_column(rows.read_column(name, "The model")) for name in self.columns
        }
        return lambda: self.build_new(
            {name: column.take(rows.complete_indices) for name, column in columns.items()},
            len(rows.positions),
        )

    def build_new(self, columns: Mapping[str, Column], row_count: int) -> tuple[Array, Patterns]:
        """Build the distinct whitened rows of `row_count` new rows, from complete `columns`."""
        self.check_rowwise()
        if not row_count:
            return np.empty((0, len(self.names))), Patterns()
        raw = {name: self.convert_column(name, columns[name]) for name in self.columns}
        exog, patterns = self.build_matrix(self.formula.evaluate(raw), row_count)
        return self.whiten(exog), patterns

    def remove_rows(self) -> Covariates:
        """Return a copy with the names and the whitening, without per-row data."""
        columns = {name: np.empty(0) for name in self.columns}
        return replace(
            self,
            exog=self.exog[:0].copy(),
            patterns=Patterns(),
            columns=columns,
            declared={},
            scope=Scope(),
            counts=None,
        )


def _count_empty_cells(values: list[Values]) -> int:
    """Return the maximum number of columns aliased by empty cells in the interaction `values`."""
    discrete, width = [], 1
    for factor in values:
        if isinstance(factor, pd.Categorical) or (factor.ndim == 1 and len(pd.unique(factor)) == 2):
            discrete.append(factor)
        else:
            width *= math.prod(factor.shape[1:])
    if len(discrete) < 2:
        return 0
    occupied_count = len(np.asarray(find_patterns(discrete, exact=True).representatives))
    return (math.prod(len(pd.unique(factor)) for factor in discrete) - occupied_count) * width


def _find_empty_cell_columns(
    formula: Formula, values: Mapping[str, Values], matrix: Array
) -> tuple[list[int], Array]:
    """Return the columns of `matrix` aliased by empty interaction cells, and their null space."""
    aliased, null_space = find_aliased_columns(matrix)
    is_explained = np.zeros(len(aliased), dtype=bool)
    for term, span in formula.info.term_slices.items():
        in_term = np.isin(aliased, range(span.start, span.stop))
        if 0 < in_term.sum() <= _count_empty_cells([values[f.name()] for f in term.factors]):
            is_explained |= in_term
    return np.compress(is_explained, aliased).tolist(), null_space[:, is_explained]


class CovariateReader:
    """Two-step construction of covariates: read the required columns, then build the matrix.

    Parameters
    ----------
    rows : RowReader
    terms : tuple
        The terms of a formula's right side.
    scope : Scope or None
        The caller's variables. None means that the terms are the columns of an array.
    is_imputable : bool
        Whether weighting and imputation may use rows in which these columns are missing.
    """

    def __init__(
        self, rows: RowReader, terms: Terms, scope: Scope | None, is_imputable: bool = False
    ) -> None:
        self.terms, self.is_formula = terms, scope is not None
        formula, self.columns = Formula.read(terms, rows, scope or Scope())
        self.scope, self.declared = formula.scope, formula.declared
        self._unused_formula: Formula | None = formula
        if scope is None:
            self.columns = {
                name: _convert_to_numeric(column) for name, column in self.columns.items()
            }
            self.declared.clear()
        for column in self.columns.values():
            rows.require_column(column, is_imputable)

    def _make_formula(self) -> Formula:
        """Return a formula whose levels and transforms are not yet fitted."""
        formula, self._unused_formula = self._unused_formula, None
        return formula or Formula(self.terms, self.columns, self.scope).bind(self.declared)

    def build(
        self, indices: Array | slice, weights: Array, absorb_constant: bool = False
    ) -> Covariates:
        """Build the covariates of the complete rows `indices`, whose frequencies are `weights`."""
        columns = {name: column.take(indices) for name, column in self.columns.items()}
        return self.build_from(columns, weights, absorb_constant)

    def build_from(
        self, columns: Mapping[str, Column], weights: Array, absorb_constant: bool = False
    ) -> Covariates:
        """Build the covariates from the complete `columns`, whose frequencies are `weights`."""
        formula = self._make_formula()
        if absorb_constant and self.is_formula and () not in formula.terms:
            raise ValueError(
                "The cutpoints replace the intercept, and factors are coded as if there "
                "were one. Remove '0 +' or '- 1' from the formula."
            )
        if not formula.terms:
            raise ValueError("The right side has no terms. Write '~ 1' for an intercept alone.")
        raw = formula.validate_columns(columns)
        has_transform = not all(factor.is_untransformed for factor in formula.factors.values())
        counts = weights if has_transform and (weights != 1).any() else None
        values = formula.evaluate(raw, counts)
        formula.fit_coding(values, weights.sum())
        matrix, patterns = formula.build_matrix(values, len(weights))
        absorbed = np.flatnonzero((matrix == 1).all(axis=0))[:1].tolist() if absorb_constant else []

        def build_without(aliased: list[int], null_space: Array | None) -> Covariates:
            indices = np.delete(np.arange(matrix.shape[1]), absorbed + aliased).tolist()
            is_suffix = indices == list(range(len(absorbed), matrix.shape[1]))
            exog = (
                matrix[:, len(absorbed) :] if is_suffix else np.asfortranarray(matrix[:, indices])
            )
            names = [formula.column_names[index] for index in indices]
            spans = {
                term: (bisect_left(indices, span.start), bisect_left(indices, span.stop))
                for term, span in formula.info.term_name_slices.items()
            }
            return Covariates(
                names,
                {term: span for term, span in spans.items() if span[0] < span[1]},
                exog,
                patterns,
                *whiten(exog, patterns.sum_rows(weights), names, absorb_constant),
                terms=self.terms,
                columns=raw,
                declared=formula.prune_declared(raw),
                scope=self.scope,
                column_indices=indices,
                aliased_names=[formula.column_names[index] for index in aliased],
                null_space=null_space,
                is_formula=self.is_formula,
                counts=counts,
            )

        try:
            covariates = build_without([], None)
        except IdentificationError:
            aliased, null_space = _find_empty_cell_columns(formula, values, matrix)
            if not aliased:
                raise
            covariates = build_without(aliased, null_space)
        covariates.formula = formula
        if counts is not None:
            covariates.check_rowwise()
        return covariates


def _is_rowwise(factor: Expression, columns: Mapping[str, Values]) -> bool:
    """Return whether selected rows have the same `factor` values when evaluated in isolation."""
    expected, selections = np.asarray(factor.evaluate(columns)), [slice(1), slice(-3, None)]
    tolerance = 1e-12 * np.abs(expected).max(axis=0) if factor.levels is None else None
    for values in (columns[name] for name in factor.columns):
        # A threshold at a mean or a quantile changes the value of the minimum or maximum row.
        order = values.codes if isinstance(values, pd.Categorical) else values
        selections += [slice(index, index + 1) for index in (order.argmin(), order.argmax())]
    for rows in selections:
        try:
            actual = np.asarray(factor.evaluate({name: v[rows] for name, v in columns.items()}))
            is_equal = (
                actual == expected[rows]
                if tolerance is None
                else abs(actual - expected[rows]) <= tolerance
            )
        except ValueError, TypeError:
            return False
        if not is_equal.all():
            return False
    return True


def _convert_to_numeric(column: Column) -> Column:
    if column.values.dtype == float:
        return column
    try:
        return Column(column.name, column.to_numbers(), column.missing)
    except ValueError as error:
        raise ValueError(f"In exog, {error} Use from_formula for categories.") from error
