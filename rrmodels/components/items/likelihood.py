"""Categorical items that are independent given the truth."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rrmodels.likelihood.category_models import TINY
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.mixture import MeasurementModel
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.validation import Array


class ItemModel(MeasurementModel):
    """The probability of each level of each item under each truth, in that order.

    ``cells.extras["items"]`` has a column per item, with levels counted from 1 and 0 for missing.
    """

    def __init__(self, n_levels: Sequence[int], truth_count: int) -> None:
        self.n_levels, self.truth_count = list(n_levels), truth_count
        #: The item that each level belongs to, and its code there.
        self.item = np.repeat(np.arange(len(n_levels)), n_levels)
        self.code = np.concatenate([np.arange(1, n + 1) for n in n_levels])
        same_simplex = np.kron(self.item[:, None] == self.item, np.eye(truth_count))
        self.space = ParameterSpace(np.ones(len(same_simplex), dtype=bool), same_simplex)

    def compute_indicators(self, cells: Cells) -> Array:
        """Return the indicator matrix of the observed levels, (rows, levels)."""
        return (cells.extras["items"][:, self.item] == self.code).astype(float)

    def reshape_by_truth(self, params: Array) -> Array:
        """Arrange the parameters as (truths, replicates, levels)."""
        return params.reshape(len(params), -1, self.truth_count).transpose(2, 0, 1)

    def _compute_counts(self, cells: Cells, expected: Array) -> Array:
        counts = expected.reshape(-1, len(cells)) @ self.compute_indicators(cells)
        count = expected.shape[1]
        return counts.reshape(self.truth_count, count, -1).transpose(1, 2, 0).reshape(count, -1)

    def compute_log_likelihood(self, params: Array, cells: Cells) -> Array:
        """Sum the items' log probabilities, which avoids underflow with many items."""
        logs = np.log(self.reshape_by_truth(params)).reshape(-1, len(self.item))
        sums = logs @ self.compute_indicators(cells).T
        return sums.reshape(self.truth_count, len(params), len(cells))

    def find_impossible_truths(self, params: Array, cells: Cells) -> Array:
        """Return a (rows, truths) mask of the rows with an observed level of probability 0."""
        is_zero = params.reshape(-1, self.truth_count) <= 0
        return self.compute_indicators(cells) @ is_zero > 0

    def compute_scores(self, params: Array, cells: Cells) -> Array:
        """Return the reciprocal of the probability of each observed level."""
        scores = np.zeros((self.truth_count, len(params), len(cells), params.shape[1]))
        indicators = self.compute_indicators(cells)
        for t, probabilities in enumerate(self.reshape_by_truth(params)):
            scores[t, :, :, t :: self.truth_count] = indicators / probabilities[:, None]
        return scores

    def sum_gradients(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Divide the expected counts by the probabilities."""
        return self._compute_counts(cells, expected) / params

    def sum_hessians(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Return the multinomial's diagonal Hessian."""
        diagonal = -(self._compute_counts(cells, expected) / params**2)
        return diagonal[:, :, None] * np.eye(params.shape[1])

    def maximize(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Normalize the expected counts. A truth with a count of 0 keeps its probabilities."""
        return self.space.normalize(self._compute_counts(cells, expected) + TINY * params)

    def simulate(
        self, params: Array, cells: Cells, truth: Array, rng: np.random.Generator
    ) -> Cells:
        """Draw the items. Missing values stay missing."""
        probabilities, observed = params.reshape(-1, self.truth_count), cells.extras["items"]
        codes = np.ones(observed.shape, dtype=observed.dtype, order="F")
        for j, column in enumerate(codes.T):
            uniform = rng.random(len(truth))
            for threshold in probabilities[self.item == j][:-1].cumsum(axis=0):
                column += uniform >= threshold[truth]
        return replace_items(cells, codes * (observed > 0))


def replace_items(cells: Cells, codes: Array) -> Cells:
    """Return `cells` with the item `codes`."""
    return replace(cells, extras=cells.extras | {"items": codes})


def mask_answers(cells: Cells) -> Cells:
    """Return `cells` with matrices that are uninformative about the truth."""
    return replace(cells, matrices=np.ones_like(cells.matrices))
