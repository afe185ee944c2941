"""Weighted groups of rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rrmodels.validation import Array


class Groups(NamedTuple):
    """Each row's group and weight, and the groups' total weights."""

    codes: Array
    weights: Array
    totals: Array

    @classmethod
    def from_codes(cls, weights: Array, codes: Array | None = None) -> Groups:
        """Group rows by their codes, or all together."""
        codes = np.zeros(len(weights), dtype=np.intp) if codes is None else codes
        return cls(codes, weights, np.bincount(codes, weights))

    def build_averaging_matrix(self, indices: Array, column_count: int) -> Any:
        """Return the sparse matrix (groups, column_count) of weighted group means.

        `indices` maps each row to the column that contains its value.
        """
        if len(self.totals) == 1:
            return sparse.csr_array(
                np.bincount(indices, self.weights, column_count)[None] / self.totals
            )
        entries = self.weights / self.totals[self.codes], (self.codes, indices)
        return sparse.csr_array(entries, (len(self.totals), column_count))
