"""Per-row data common to all models: weights, covariates and counts of dropped rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.data.columns import Column
from rrmodels.data.covariates import Covariates
from rrmodels.data.row_index import NO_ROWS, RowIndex
from rrmodels.data.rows import RowReader
from rrmodels.data.survey import SurveyRows, check_weights
from rrmodels.exceptions import NotAvailableError
from rrmodels.validation import Array, describe_levels

# A longer list is interpreted as the values of one argument, and fails the length check.
_MAX_ARGUMENT_COUNT = 50


@storage.saved("respondents", "counts nobs covariates survey dropped gaps row_index")
@dataclass(frozen=True)
class Respondents:
    """The complete rows of a model.

    Attributes
    ----------
    counts : ndarray
        The frequency weight of each row.
    nobs : float
        The sum of `counts`.
    covariates : Covariates or None
    survey : SurveyRows or None
    dropped_count : int
        The number of rows dropped for missing values.
    missing_counts : dict
        The number of missing values of each variable.
    row_index : RowIndex
        The rows' positions and labels in the input.
    """

    counts: Array
    nobs: float
    covariates: Covariates | None
    survey: SurveyRows | None
    dropped_count: int
    missing_counts: dict[str, int]
    row_index: RowIndex

    def __len__(self) -> int:
        return len(self.counts)

    def check_rows(self) -> None:
        """Raise `NotAvailableError` if ``remove_data()`` removed the rows."""
        if not len(self):
            raise NotAvailableError(
                "This requires the respondents' rows, which remove_data() removed. Saved draws "
                "hold none either."
            )

    @cached_property
    def scale(self) -> float:
        """The mean sampling weight."""
        return 1.0 if self.survey is None else float(self.survey.weights @ self.counts / self.nobs)

    @cached_property
    def weights(self) -> Array:
        """Frequencies times sampling weights, scaled to sum to `nobs`."""
        self.check_rows()
        return (
            self.counts if self.survey is None else self.counts * self.survey.weights / self.scale
        )

    @property
    def index(self) -> pd.Index:
        """The rows' labels. They may identify people, so a loaded result has positions."""
        return self.row_index.index

    def drop_imputed_rows(self, values: Array) -> Array:
        """Return the observed rows of `values`, without the unlabelled rows imputation appends."""
        return values[: len(self.index)]

    def read_column(self, spec: Any, argument: str) -> Column:
        """Read a per-row argument that is named after the model was built."""
        self.check_rows()
        if isinstance(spec, str) and self.covariates and spec in self.covariates.columns:
            return self.covariates.get_column(spec)
        return self.row_index.read_column(spec, argument)

    def split_arguments(self, specs: Any) -> list[Any]:
        """Return the per-row arguments in `specs`, which is None, one of them, or a list."""
        if not isinstance(specs, list | tuple) or not specs:
            return [] if specs is None else [specs]
        if len(specs) not in (len(self), self.row_index.input_row_count):
            is_value_list = len(specs) > _MAX_ARGUMENT_COUNT
        else:
            table, covariates = self.row_index.table, self.covariates
            names = {*(table.frame if table else ()), *(covariates.columns if covariates else ())}
            is_value_list = not all(
                spec in names if isinstance(spec, str) else hasattr(spec, "shape") and np.ndim(spec)
                for spec in specs
            )
        return [specs] if is_value_list else list(specs)

    def describe_dropped(self, verb: str = "were dropped") -> str:
        """Format the number of dropped rows, and the missing count of each variable."""
        causes = ", ".join(f"{name}: {count:,}" for name, count in self.missing_counts.items())
        return f"{self.dropped_count:,} rows with missing values {verb} ({causes})."

    def remove_rows(self) -> Respondents:
        """Return a copy with the totals and the names, without per-row data."""
        return replace(
            self,
            counts=np.empty(0),
            covariates=self.covariates and self.covariates.remove_rows(),
            survey=self.survey and self.survey.take(slice(0)),
            row_index=NO_ROWS,
        )


def read_counts(rows: RowReader, freq_weights: Any) -> Array:
    """Return the frequency weight of each input row. Rows with a missing weight are dropped."""
    if freq_weights is None:
        return np.ones(len(rows.frame))
    column = rows.read_input_column(freq_weights, "freq_weights")
    rows.require_column(column.take(rows.subset_indices))
    counts = np.nan_to_num(column.to_numbers())
    check_weights(column.name, counts[rows.subset_indices])
    if len(
        fractional := counts[rows.subset_indices][
            np.abs(counts - counts.round())[rows.subset_indices] > 1e-9
        ]
    ):
        raise ValueError(
            f"{column.name} must hold whole numbers of respondents, but holds "
            f"{describe_levels(np.unique(fractional))}. For sampling weights, pass "
            "survey=rr.Survey(weights=...)."
        )
    return counts.round()
