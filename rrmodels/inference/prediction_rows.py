"""The rows to predict for: the fitted ones, or new ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.data.conversion import convert_to_frame
from rrmodels.data.covariates import Covariates
from rrmodels.data.patterns import Patterns
from rrmodels.data.rows import RowReader
from rrmodels.estimation.spec import ModelSpec
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.validation import Array, check_choice, describe_value, format_values


@dataclass(frozen=True)
class PredictionRows:
    """The rows to predict for.

    Attributes
    ----------
    exog : ndarray
        The distinct whitened covariate rows.
    patterns : Patterns
        The index in `exog` of each complete row.
    index : Index
        The labels of all rows.
    positions : ndarray or None
        The indices of the complete rows, or None if all rows are complete.
    is_labelled : bool
        Whether predictions are returned as pandas objects.
    """

    exog: Array
    patterns: Patterns
    index: pd.Index
    positions: Array | None
    is_labelled: bool

    def restore(self, values: Array) -> Array:
        """Expand `values` from the complete rows to all rows, with NaN in incomplete rows."""
        if self.positions is None:
            # Imputed rows come last, and have no label.
            return values[: len(self.index)]
        expanded = np.full((len(self.index), *values.shape[1:]), np.nan)
        expanded[self.positions] = values
        return expanded

    def label(self, values: Array, columns: pd.Index | None) -> Any:
        """Label (complete rows, columns) values. Without `columns`, only the last is returned."""
        values = self.restore(values[:, -1] if columns is None else values)
        if not self.is_labelled:
            return values
        if columns is None:
            return pd.Series(values, self.index)
        return pd.DataFrame(values, self.index, columns)


def read_targets(spec: ModelSpec, data: Any, transform: bool = True) -> PredictionRows:
    """Read the covariates of new rows, or take the fitted rows if `data` is None.

    Unless `transform`, `data` is the design matrix, to which the formula is not applied.
    """
    check_choice("transform", transform, (True, False))
    if data is None:
        exog, patterns = spec.covariate_patterns
        return PredictionRows(exog, patterns, spec.respondents.index, None, spec.is_labelled)
    is_labelled, covariates = isinstance(data, pd.DataFrame | dict), spec.covariates
    if covariates is None:
        index = convert_to_frame(data).index if is_labelled else pd.RangeIndex(len(data))
        patterns = Patterns(np.zeros(len(index), int))
        return PredictionRows(np.empty((1, 0)), patterns, index, None, is_labelled)
    if covariates.is_formula and not transform:
        return _read_design_matrix(covariates, data)
    rows = RowReader(covariates.convert_new_data(data))
    return make_targets(rows, *covariates.read_new(rows)(), is_labelled)


def _read_design_matrix(covariates: Covariates, data: Any) -> PredictionRows:
    names, is_frame = covariates.names, isinstance(data, pd.DataFrame)
    matrix = np.atleast_2d(data[names] if is_frame and set(data.columns) == set(names) else data)
    if matrix.shape[1:] != (len(names),) or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"With transform=False, exog must have the {len(names)} numeric columns "
            f"{format_values(names)}. Got {describe_value(data)}."
        )
    complete_indices = np.flatnonzero(np.isfinite(matrix).all(axis=1))
    index = data.index if is_frame else pd.RangeIndex(len(matrix))
    exog = covariates.whiten(matrix[complete_indices])
    return PredictionRows(exog, Patterns(), index, complete_indices, is_frame)


def relabel_targets(targets: PredictionRows, row_labels: Any) -> PredictionRows:
    """Replace the index of `targets` with `row_labels`, unless that is None."""
    if row_labels is None:
        return targets
    if not pd.api.types.is_list_like(row_labels) or len(row_labels) != len(targets.index):
        raise ValueError(
            f"row_labels must have {len(targets.index):,} labels, got {describe_value(row_labels)}."
        )
    index = row_labels if isinstance(row_labels, pd.Index) else pd.Index(row_labels)
    return replace(targets, index=index)


def make_targets(
    rows: RowReader, exog: Array, patterns: Patterns, is_labelled: bool = True
) -> PredictionRows:
    """Return the complete `rows` of new data as targets."""
    positions = rows.positions if rows.missing_masks else None
    return PredictionRows(exog, patterns, rows.frame.index, positions, is_labelled)


def convert_new_data(spec: ModelSpec, data: Any) -> pd.DataFrame:
    """Return new rows as a frame."""
    return spec.covariates.convert_new_data(data) if spec.covariates else convert_to_frame(data)


def read_new_rows(
    spec: ModelSpec, data: Any, needs_answer: bool
) -> tuple[PredictionRows, Likelihood]:
    """Read the columns of `spec` from `data`. Return the rows and their likelihood."""
    if needs_answer:
        spec.check_supports("new_posterior")
    measurements = tuple(spec.measurements.values())
    if spec.source.design_settings and any(model.explains_answer for model in measurements):
        raise ValueError("With non-compliance, new rows need named arms: pass a dict of designs.")
    rows, arms = RowReader(convert_new_data(spec, data)), spec.sample.arms
    matrices, design, answer = spec.source.read_new(rows, arms, needs_answer, spec.title)
    build = spec.covariates and spec.covariates.read_new(rows)
    readers = [component.read_new(rows) for component in spec.components]
    row_count, indices = len(rows.positions), rows.complete_indices
    exog, patterns = build() if build else (np.empty((row_count, 0)), Patterns())
    extras = {**read() for read in readers}
    design, answer = design[None, indices], answer[None, indices]
    cells = Cells(patterns.expand(exog), matrices, design, answer, extras)
    targets = make_targets(rows, cells.exog, Patterns(), isinstance(data, pd.DataFrame | dict))
    return targets, Likelihood(spec.category_model, cells, np.ones((1, row_count)), measurements)
