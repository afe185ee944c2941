"""Deduplication of identical rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.data.columns import Values
from rrmodels.validation import Array

_SAMPLE_SIZE = 1000


@storage.saved("patterns", "codes examples")
@dataclass(frozen=True)
class Patterns:
    """Each row's pattern index, and a row index per pattern. Both are None without merging."""

    codes: Array | None = None
    representatives: Array | None = None

    def select(self, values: Values) -> Values:
        """Return the per-row `values` at the representative row of each pattern."""
        return values if self.representatives is None else values[self.representatives]

    def expand(self, values: Values) -> Values:
        """Expand the per-pattern `values` to one value per row."""
        return values if self.codes is None else values[self.codes]

    def sum_rows(self, weights: Array) -> Array:
        """Sum weights over the rows of each pattern, along the last axis."""
        if self.codes is None:
            return weights
        if weights.ndim == 1:
            return np.bincount(self.codes, weights)
        return np.stack([np.bincount(self.codes, row) for row in weights])

    def get_codes(self, row_count: int) -> Array:
        """Return each row's pattern index, whether or not rows were merged."""
        return np.arange(row_count) if self.codes is None else self.codes


def _is_continuous(column: Array) -> bool:
    sample = column[:: max(1, len(column) // _SAMPLE_SIZE)]
    return len(sample) >= 100 and len(pd.unique(sample)) > 0.98 * len(sample)


def find_patterns(columns: Iterable[Values], exact: bool = False) -> Patterns:
    """Group the rows that are equal in all `columns`.

    Unless `exact`, no rows are merged if a column is continuous or over 80% of rows are distinct.
    """
    flat: list[Array] = []
    for values in columns:
        values = values.codes if isinstance(values, pd.Categorical) else values
        flat += list(values.reshape(len(values), -1).T) if values.size else []
    if not flat or (not exact and any(c.dtype.kind == "f" and _is_continuous(c) for c in flat)):
        return Patterns()
    row_count = len(flat[0])
    key, size = np.zeros(row_count, dtype=np.int64), 1
    for column in flat:
        if column.dtype.kind not in "ib" or column.min() < 0 or column.max() >= row_count:
            column = pd.factorize(column, use_na_sentinel=False)[0]
        width = int(column.max()) + 1
        key *= width
        key += column
        size *= width
        if size > 2**31:
            key, unique_keys = pd.factorize(key)
            size = len(unique_keys)
            if not exact and size > 0.8 * row_count:
                return Patterns()
            if size == row_count:
                break
    codes, unique_keys = pd.factorize(key)
    if not exact and len(unique_keys) > 0.8 * row_count:
        return Patterns()
    representatives = np.empty(len(unique_keys), dtype=np.intp)
    representatives[codes] = np.arange(row_count)
    return Patterns(codes, representatives)
