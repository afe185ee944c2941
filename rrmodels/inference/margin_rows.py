"""The covariate rows at which marginal effects are evaluated: ``at`` and ``atexog``."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.data.columns import Values
from rrmodels.data.covariates import Covariates
from rrmodels.inference.perturbation import (
    CovariateRows,
    fill_column,
    find_codes,
    find_terms,
    is_categorical,
    is_numeric,
    list_levels,
)
from rrmodels.validation import Array, check_choice, describe_value, format_values, read_number


def compute_median(values: Array, weights: Array) -> Array:
    """Return each column's weighted median: for counts, the median of the repeated rows."""
    lower, negated_upper = (
        np.quantile(signed, 0.5, axis=0, weights=weights, method="inverted_cdf")
        for signed in (values, -1.0 * values)
    )
    return (lower - negated_upper) / 2


def build_rows(
    covariates: Covariates, observed: CovariateRows, weights: Array, at: str, atexog: Any
) -> tuple[CovariateRows, Array]:
    """Return the rows that `at` and `atexog` specify, and their weights."""
    if atexog is None and at in ("overall", "mean"):
        return observed, weights
    if atexog is not None and at == "zero":
        raise ValueError("at='zero' sets every variable, so atexog must be None.")
    formula, columns = observed.formula, dict(observed.columns)
    if at == "zero":
        columns, weights = _set_to_zero(observed), np.ones(1)
    if atexog is None or isinstance(atexog, Mapping):
        settings = _read_mapping(covariates, observed, atexog or {})
    else:
        matrix = _read_matrix(covariates, atexog)
        settings, weights = dict(enumerate(matrix.T)), np.ones(len(matrix))
        columns = {name: column[np.zeros(len(matrix), int)] for name, column in columns.items()}
    matrix_columns = {}
    for key, value in settings.items():
        name = key if isinstance(key, str) else _find_variable(covariates, key)
        if name is None:
            matrix_columns[covariates.column_indices[key]] = value
        else:
            columns[name] = fill_column(columns[name], value, len(weights))
    if at == "median":
        _set_to_medians(observed, columns, weights)
    try:
        rows = CovariateRows(formula, columns)
    except ValueError as error:
        argument = f"at={at!r}" if atexog is None else "atexog"
        raise ValueError(
            f"The formula is undefined at the values of {argument}. {error}"
        ) from error
    for index, value in matrix_columns.items():
        rows.exog[:, index] = value
    return rows, weights


def _set_to_zero(observed: CovariateRows) -> dict[str, Values]:
    columns = {}
    for name, column in observed.columns.items():
        if is_categorical(observed.formula, name, column):
            value = list_levels(observed.formula, name, column)[0]
        elif is_numeric(column):
            # A constant column is the intercept of a model built from arrays.
            value = 0 if np.ptp(column) else column[0]
        else:
            raise ValueError(f"at='zero' is undefined for {name}, which is not numeric.")
        columns[name] = fill_column(column, value, 1)
    return columns


def _set_to_medians(observed: CovariateRows, columns: dict[str, Values], weights: Array) -> None:
    formula = observed.formula
    for name, column in columns.items():
        if is_numeric(column) and not is_categorical(formula, name, column):
            median = fill_column(column, compute_median(column, weights), len(weights))
            # If a factor is undefined at the median, its own median is used, as for a dummy column.
            with suppress(ValueError):
                for code in find_codes(formula, name):
                    formula.factors[code].evaluate(columns | {name: median})
                columns[name] = median


def _read_mapping(
    covariates: Covariates, observed: CovariateRows, atexog: Mapping[Any, Any]
) -> dict[Any, Any]:
    """Validate the keys and values of a dict `atexog`."""
    column_count = len(covariates.names)
    for key, value in atexog.items():
        is_index = isinstance(key, Integral) and -column_count <= int(key) < column_count
        if not is_index and key not in observed.columns:
            raise ValueError(
                f"atexog has the key {describe_value(key)}. Use an index below {column_count}, "
                f"or one of the variables {format_values(observed.columns)}."
            )
        argument, column = f"atexog[{describe_value(key)}]", observed.columns.get(key)
        if column is None or is_numeric(column):
            read_number(argument, value)
        elif isinstance(column, pd.Categorical):
            check_choice(argument, value, column.categories)
        elif column.dtype == bool:
            check_choice(argument, value, (False, True))
    return dict(atexog)


def _read_matrix(covariates: Covariates, atexog: Any) -> Array:
    matrix, names = np.atleast_2d(atexog), covariates.names
    is_valid = matrix.shape[1:] == (len(names),) and len(matrix) and matrix.dtype.kind in "biuf"
    has_other_columns = isinstance(atexog, pd.DataFrame) and atexog.columns.tolist() != names
    if not is_valid or has_other_columns or not np.isfinite(matrix).all():
        raise ValueError(
            f"atexog must be a dict, or a finite array with the {len(names)} columns "
            f"{format_values(names)}. Got {describe_value(atexog)}."
        )
    return matrix.astype(float)


def _find_variable(covariates: Covariates, index: int) -> str | None:
    """Return the variable in column `index` of exog, or None for an intercept or a dummy column."""
    formula, full_index = covariates.formula, covariates.column_indices[index]
    term = next(t for t, span in formula.info.term_slices.items() if full_index < span.stop)
    factors = [formula.factors[factor.name()] for factor in term.factors]
    if len(factors) == 1 and factors[0].is_untransformed and factors[0].levels is None:
        return factors[0].columns[0]
    codes = [code for f in factors for name in f.columns for code in find_codes(formula, name)]
    if any(f.levels is None for f in factors) or len(find_terms(formula, codes)) > 1:
        raise ValueError(
            f"atexog cannot set the column {covariates.names[index]} independently of the "
            "variables that it is computed from. Pass a dict with variable names as keys."
        )
    return None
