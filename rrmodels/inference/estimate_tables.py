"""Estimate tables and their labels."""

import numpy as np
import pandas as pd

from rrmodels.validation import Array

#: Building an index of text takes longer than the rest of a small table.
_COLUMNS = pd.Index(["estimate", "std_err", "ci_lower", "ci_upper"])


def make_estimate_table(
    estimate: Array, std_err: Array, limits: Array, index: pd.Index
) -> pd.DataFrame:
    """Make an estimate table, from arrays that flatten to the order of `index`."""
    values = np.column_stack([np.ravel(estimate), np.ravel(std_err), np.reshape(limits, (-1, 2))])
    return pd.DataFrame(values, index, _COLUMNS.copy())


def make_cross_index(groups: pd.Index | None, categories: pd.Index | None, label: str) -> pd.Index:
    """Label a table that has a row per category within each group."""
    if groups is None:
        return pd.Index([label], _COLUMNS.dtype) if categories is None else categories
    if categories is None:
        return groups
    levels = [groups.get_level_values(j).repeat(len(categories)) for j in range(groups.nlevels)]
    codes = np.tile(range(len(categories)), len(groups))
    return pd.MultiIndex.from_arrays([*levels, categories[codes]])
