"""Whitening of the design matrix by QR decomposition, and collinearity checks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from rrmodels.exceptions import IdentificationError
from rrmodels.validation import Array, join_names

_BLOCK_SIZE = 4096


def _factorize(exog: Array, weights: Array, centre: bool) -> Array:
    """Return the QR factor R of the weighted `exog`, with a leading constant column if `centre`."""
    roots, column_count = np.sqrt(weights / weights.sum()), exog.shape[1] + centre
    # QR in blocks needs no copy of the matrix, and unlike X'X it keeps year**2 accurate.
    factors: list[Any] = [np.zeros((column_count, column_count))]
    for start in range(0, len(exog), _BLOCK_SIZE):
        root = roots[start : start + _BLOCK_SIZE, None]
        block = exog[start : start + _BLOCK_SIZE] * root
        factors.append(np.linalg.qr(np.hstack([root, block]) if centre else block, mode="r"))
    return np.linalg.qr(np.vstack(factors), mode="r")


def find_aliased_columns(exog: Array) -> tuple[list[int], Array]:
    """Find the columns of `exog` that are linear combinations of earlier ones.

    Returns their indices, and a basis of the null space with a column for each of them.
    """
    upper = _factorize(exog, np.ones(len(exog)), centre=False)
    norms, basis, aliased = np.linalg.norm(upper, axis=0), np.zeros_like(upper), []
    for index, residual in enumerate(upper.T):
        # The second pass of Gram-Schmidt restores orthogonality.
        for _ in range(2):
            residual = residual - basis @ (residual @ basis)
        if (norm := np.linalg.norm(residual)) > 1e-10 * norms[index]:
            basis[:, index] = residual / norm
        else:
            aliased.append(index)
    independent = np.delete(np.arange(len(upper)), aliased)
    scaled = np.linalg.lstsq(upper[:, independent] / norms[independent], upper[:, aliased])[0]
    scaled[np.abs(scaled) < 1e-8 * norms[aliased]] = 0
    null_space = np.eye(len(upper))[:, aliased]
    null_space[independent] = -scaled / norms[independent, None]
    return aliased, null_space


def whiten(exog: Array, weights: Array, names: Sequence[str], centre: bool) -> tuple[Array, Array]:
    """Return `shift` and `matrix` such that ``(exog - shift) @ matrix`` is orthonormal.

    With `centre`, for a model whose constants act as the intercept, the result also has mean 0.
    """
    names = ["the constant", *names] if centre else names
    upper, column_count = _factorize(exog, weights, centre), len(names)
    _check_rank(upper, names)
    upper *= np.sign(upper.diagonal())[:, None]
    shift = upper[0, 1:] / upper[0, 0] if centre else np.zeros(column_count)
    upper = upper[int(centre) :, int(centre) :]
    return shift, np.linalg.inv(upper)


def _check_rank(upper: Array, names: Sequence[str]) -> None:
    norms = np.linalg.norm(upper, axis=0)
    dependent = np.flatnonzero(np.abs(upper.diagonal()) <= 1e-10 * norms)
    if not len(dependent):
        return
    index = int(dependent[0])
    if not norms[index]:
        raise IdentificationError(f"The column {names[index]} is 0 in every row used. Remove it.")
    coefficients = (
        linalg.solve_triangular(upper[:index, :index], upper[:index, index])
        * norms[:index]
        / norms[index]
    )
    others = join_names([names[int(i)] for i in np.flatnonzero(np.abs(coefficients) > 1e-7)])
    raise IdentificationError(
        f"The columns are collinear: in the rows used, {names[index]} is a linear combination of "
        f"{others}. Remove one of them."
    )
