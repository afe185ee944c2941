"""Weighted sums over rows, without a copy of all of them."""

from typing import Any

import numpy as np
from scipy import sparse

from rrmodels.validation import Array

_BLOCK = 8192


def make_summation_matrix(codes: Array, weights: Array, size: int) -> Any:
    """Return the sparse matrix that sums rows by their code, with weights."""
    return sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), (size, len(codes)))


def expand_by_group(values: Array, codes: Array, group_count: int) -> Any:
    """Return a sparse (rows, group_count * width) matrix with each row in its group's block."""
    n, width = values.shape
    column_indices = (codes[:, None] * width + np.arange(width)).ravel()
    row_offsets = np.arange(0, n * width + 1, width)
    return sparse.csr_array((values.ravel(), column_indices, row_offsets), (n, group_count * width))


def split_row_blocks(columns: Array) -> list[slice]:
    """Return slices that split the rows of `columns` into blocks that fit the CPU cache."""
    return [slice(start, start + _BLOCK) for start in range(0, len(columns), _BLOCK)]


def sum_outer_products(columns: Any, weights: Array) -> Array:
    """Return ``columns.T @ diag(weights) @ columns`` for dense or sparse input, weights >= 0."""
    if sparse.issparse(columns):
        weighted = make_summation_matrix(np.arange(len(weights)), weights, len(weights)) @ columns
        return (columns.T @ weighted).toarray()
    scaled = (columns[rows] * np.sqrt(weights[rows, None]) for rows in split_row_blocks(columns))
    return sum((block.T @ block for block in scaled), np.zeros((columns.shape[1],) * 2))
