"""Counts of the answers in the cells that share covariates and a design."""

from dataclasses import replace

import numpy as np

from rrmodels.data.patterns import Patterns, find_patterns
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.validation import Array

#: The maximum number of designs that the grouped tests treat as separate arms.
MAX_DISTINGUISHED_ARMS = 12


def find_equal_rows(columns: list[Array]) -> Patterns:
    """Group the rows that agree in all `columns`, which have unit scale, to 9 decimals.

    The rounding error of a whitened row depends on its index in the matrix product.
    """
    rounded = [column.round(9) if column.dtype.kind == "f" else column for column in columns]
    return find_patterns(rounded, exact=True)


def tabulate(likelihood: Likelihood, exact: bool = False) -> tuple[Likelihood, Array]:
    """Merge the cells that differ only in their answer. Add the (answers, cells) counts.

    Unless `exact`, cells that are nearly all distinct are left as they are.
    """
    cells, weights = likelihood.cells, likelihood.weights[0]
    columns = [cells.exog, cells.design[0], *cells.extras.values()]
    merged = find_equal_rows(columns) if exact else find_patterns(columns, len(cells) < 2000)
    distinct = cells if merged.representatives is None else cells.take(merged.representatives)
    counts = np.zeros((cells.matrices.shape[1], len(distinct)))
    np.add.at(counts, (cells.answer[0], merged.get_codes(len(cells))), weights)
    return replace(likelihood, cells=distinct, weights=counts.sum(axis=0)[None]), counts
