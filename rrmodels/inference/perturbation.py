"""Perturbations of each variable of a formula, through all the terms that it enters."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rrmodels.data.columns import Values
from rrmodels.data.formula import Formula
from rrmodels.validation import Array

#: A text column with more levels is not a factor if only expressions read it.
_MAX_IMPLICIT_LEVELS = 30


class Perturbation(NamedTuple):
    """Two settings of a variable, as new values of the factors that read it.

    Attributes
    ----------
    label : str
    before, after : dict
        The values of each affected factor, by its code.
    distance, values : ndarray or None
        For a slope, the distance between the settings and the variable's value in each row.
    """

    label: str
    before: dict[str, Values]
    after: dict[str, Values]
    distance: Array | None = None
    values: Array | None = None


class CovariateRows:
    """Rows of raw `columns`, with the values of the formula's factors and its full matrix."""

    def __init__(self, formula: Formula, columns: Mapping[str, Values]) -> None:
        self.formula, self.columns = formula, dict(columns)
        self.row_count = len(next(iter(columns.values())))
        self.values = formula.evaluate(columns)
        self.exog = np.empty((self.row_count, len(formula.info.column_names)), order="F")
        formula.fill_columns(self.exog, self.values, formula.info.terms)

    def evaluate_factors(self, name: str, column: Values, codes: list[str]) -> dict[str, Values]:
        """Evaluate the factors `codes` with `column` as the variable `name`."""
        columns = self.columns | {name: column}
        return {code: self.formula.factors[code].evaluate(columns) for code in codes}

    def compute_shifts(self, setting: dict[str, Values]) -> tuple[list[int], Array]:
        """Return the indices of the matrix columns that `setting` changes, and their shifts."""
        info, terms = self.formula.info, find_terms(self.formula, setting)
        indices = [j for t in terms for j in range(len(info.column_names))[info.term_slices[t]]]
        original = self.exog[:, indices]
        self.formula.fill_columns(self.exog, self.values | setting, terms)
        shifts = self.exog[:, indices] - original
        self.exog[:, indices] = original
        return indices, shifts


def find_terms(formula: Formula, codes: Any) -> list[Any]:
    """Return patsy's terms that contain any of the factors `codes`."""
    return [term for term in formula.info.terms if any(f.name() in codes for f in term.factors)]


def find_codes(formula: Formula, name: str) -> list[str]:
    """Return the codes of the factors that read the variable `name`."""
    return [code for code, factor in formula.factors.items() if name in factor.columns]


def is_categorical(formula: Formula, name: str, column: Values) -> bool:
    """Return whether the effects of the variable `name` are contrasts between its values."""
    factors = [formula.factors[code] for code in find_codes(formula, name)]
    if any(
        f.declares_levels_of(name) or (f.is_untransformed and f.levels is not None) for f in factors
    ):
        return True
    if not isinstance(column, pd.Categorical):
        return column.dtype == bool
    is_temporal = column.categories.inferred_type.startswith(("date", "time", "period"))
    return not is_temporal and len(column.categories) <= _MAX_IMPLICIT_LEVELS


def is_numeric(column: Values) -> bool:
    """Return whether `column` has an integer or floating-point dtype."""
    return column.dtype.kind in "iuf"


def list_levels(formula: Formula, name: str, column: Values) -> list[Any]:
    """Return a variable's levels: the reference level, then the others in the order of params."""
    values = column.categories if isinstance(column, pd.Categorical) else np.unique(column)
    levels, codes = pd.Index(values).tolist(), find_codes(formula, name)
    for subterms in formula.info.term_codings.values():
        for factor, coding in (item for s in subterms for item in s.contrast_matrices.items()):
            coded = formula.factors[factor.name()].levels or []
            if factor.name() in codes and set(coded) == set(levels):
                for row in np.flatnonzero(~coding.matrix.any(axis=1)):
                    ordered = [coded[row], *coded[:row], *coded[row + 1 :]]
                    return [levels[levels.index(level)] for level in ordered]
    return levels


def fill_column(template: Values, value: Any, row_count: int) -> Values:
    """Repeat `value` in the dtype of `template`, or as floats if that dtype cannot hold it."""
    if isinstance(template, pd.Categorical):
        code = template.categories.get_loc(value)
        return pd.Categorical.from_codes(np.full(row_count, code), dtype=template.dtype)
    if not is_numeric(template):
        return np.full(row_count, value, template.dtype)
    floats = np.full(row_count, value, float)
    converted = np.full(row_count, value).astype(template.dtype)
    return converted if np.array_equal(converted, floats) else floats


def perturb_variables(
    observed: CovariateRows, rows: CovariateRows, dummy: bool, count: bool
) -> Iterator[Perturbation]:
    """Perturb each variable in `rows`. Its values in `observed` determine its type and scale."""
    formula = observed.formula
    perturbed_codes: set[str] = set()
    for name, column in observed.columns.items():
        codes = find_codes(formula, name)
        is_dummy = (dummy or count) and is_numeric(column) and np.isin(column, (0, 1)).all()
        if is_categorical(formula, name, column) or (dummy and is_dummy):
            yield from _contrast_levels(observed, rows, name, codes)
            continue
        slope = _find_slope(observed, name, codes) if is_numeric(column) else None
        smooth_codes = list(slope.before) if slope else []
        if slope and count and not is_dummy and ((column >= 0) & (column % 1 == 0)).all():
            yield _perturb_count(rows, name, smooth_codes)
        elif slope:
            yield slope if rows is observed else _perturb_number(observed, rows, name, smooth_codes)
        # A factor without a derivative, such as I(age > 40) or k.map(...), is its own variable.
        for code in codes:
            if code not in smooth_codes and code not in perturbed_codes:
                perturbed_codes.add(code)
                yield from _perturb_factor(observed, rows, code)


def _contrast_levels(
    observed: CovariateRows, rows: CovariateRows, name: str, codes: list[str]
) -> Iterator[Perturbation]:
    formula, column = observed.formula, observed.columns[name]
    levels = list_levels(formula, name, column)
    has_levels = any(formula.factors[code].levels is not None for code in codes)
    is_dummy = not (isinstance(column, pd.Categorical) or has_levels)
    columns = (fill_column(column, level, rows.row_count) for level in levels)
    settings = (rows.evaluate_factors(name, filled, codes) for filled in columns)
    before = next(settings)
    for level, after in zip(levels[1:], settings, strict=True):
        yield Perturbation(name if is_dummy else f"{name}[T.{level}]", before, after)


def _perturb_factor(
    observed: CovariateRows, rows: CovariateRows, code: str
) -> Iterator[Perturbation]:
    values, current = observed.values[code], rows.values[code]
    is_label = isinstance(values, pd.Categorical)
    levels = values.categories if is_label else np.unique(values)
    if is_label or (values.ndim == 1 and len(levels) == 2):
        before = {code: fill_column(values, levels[0], rows.row_count)}
        for level in levels[1:]:
            label = f"{code}[T.{level}]" if is_label else f"{code}[T.{level:g}]"
            yield Perturbation(label, before, {code: fill_column(values, level, rows.row_count)})
        return
    current = current.reshape(rows.row_count, -1)
    steps = 1e-5 * np.diag(values.reshape(len(values), -1).std(axis=0))
    for j in np.flatnonzero(steps.diagonal()):
        label = code if len(steps) == 1 else f"{code}[{j}]"
        before, after = {code: current - steps[j]}, {code: current + steps[j]}
        distance = np.full(rows.row_count, 2 * steps[j, j])
        yield Perturbation(label, before, after, distance, current[:, j])


def _find_slope(observed: CovariateRows, name: str, codes: list[str]) -> Perturbation | None:
    """Perturb `name` in those of the factors `codes` that have a nonzero derivative by it."""
    codes = [code for code in codes if observed.formula.factors[code].levels is None]
    if not codes or not np.ptp(observed.columns[name]):
        return None
    try:
        slope = _perturb_number(observed, observed, name, codes)
    except ValueError:
        # Some factor is defined only at the observed values, as a lookup table is.
        if len(codes) == 1:
            return None
        codes = [code for code in codes if _find_slope(observed, name, [code])]
        return _perturb_number(observed, observed, name, codes) if codes else None
    smooth_codes = [c for c in codes if not np.array_equal(slope.before[c], slope.after[c])]
    if smooth_codes == codes:
        return slope
    return _perturb_number(observed, observed, name, smooth_codes) if smooth_codes else None


def _perturb_number(
    observed: CovariateRows, rows: CovariateRows, name: str, codes: list[str]
) -> Perturbation:
    sample, column = observed.columns[name], np.asarray(rows.columns[name], float)
    is_untransformed = all(rows.formula.factors[code].is_untransformed for code in codes)
    # A positive variable may enter by its logarithm, and a spline is undefined outside the data.
    is_positive = not is_untransformed and column.min() > 0
    step = 1e-5 * (np.minimum(sample.std(), column) if is_positive else sample.std())

    def evaluate_limits(low: Array, high: Array) -> Perturbation:
        before, after = (rows.evaluate_factors(name, limit, codes) for limit in (low, high))
        return Perturbation(name, before, after, np.where(high > low, high - low, step), column)

    low, high = column - step, column + step
    try:
        slope = evaluate_limits(low, high)
    except ValueError:
        low = np.maximum(low, min(sample.min(), column.min()))
        high = np.minimum(high, max(sample.max(), column.max()))
        slope = evaluate_limits(low, high)
    if is_untransformed:
        return slope
    # A row at a discontinuity takes the one-sided derivative from the other side.
    below, above = (_find_jumps(observed, rows, side) for side in (slope.before, slope.after))
    if not (below | above).any():
        return slope
    return evaluate_limits(np.where(below, column, low), np.where(above, column, high))


def _find_jumps(observed: CovariateRows, rows: CovariateRows, setting: dict[str, Values]) -> Array:
    """Return a mask of the rows in which `setting` moves a factor by over 2% of its SD."""
    has_jump = np.zeros(rows.row_count, dtype=bool)
    for code, perturbed in setting.items():
        distance = np.abs(perturbed - rows.values[code])
        exceeds = distance > 0.02 * observed.values[code].std(axis=0)
        has_jump |= exceeds.reshape(rows.row_count, -1).any(axis=1)
    return has_jump


def _perturb_count(rows: CovariateRows, name: str, codes: list[str]) -> Perturbation:
    column = np.asarray(rows.columns[name], float)
    try:
        before, after = (rows.evaluate_factors(name, column + step, codes) for step in (-1, 1))
    except ValueError as error:
        raise ValueError(
            f"count=True evaluates the formula at {name} - 1 and {name} + 1. {error}"
        ) from error
    return Perturbation(name, before, after, np.full(rows.row_count, 2.0), column)
