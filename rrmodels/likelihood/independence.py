"""Category models for a two-way truth whose two variables are independent.

Each takes `first` and `second`: for each variable, an indicator matrix of (levels, truths).
"""

from functools import cached_property

import numpy as np

from rrmodels.likelihood.category_models import CategoryModel, IndexDerivatives, MultinomialModel
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.validation import Array


class IndependentSimplexModel(CategoryModel):
    """No covariates: the parameters are the two margins, and each cell is their product."""

    label = "independent margins"

    def __init__(self, first: Array, second: Array) -> None:
        super().__init__(first.shape[1], 0, len(first) + len(second), 0)
        self.sizes, self.indicators = (len(first), len(second)), np.vstack([first, second])
        pairs = np.vstack([first, 0 * second])[:, None] * np.vstack([0 * first, second])
        #: Each cell's Hessian, which is constant, as (parameters, parameters, truths).
        self.hessians = pairs + pairs.swapaxes(0, 1)

    @cached_property
    def space(self) -> ParameterSpace:
        """A simplex for each margin."""
        return ParameterSpace.join([ParameterSpace.make_simplex(size) for size in self.sizes])

    def compute_probabilities(self, params: Array, exog: Array) -> Array:
        """Return the products for every row."""
        cells = np.einsum("ijt,bi,bj->tb", self.hessians, params, params) / 2
        return np.repeat(cells[:, :, None], len(exog), axis=2)

    def differentiate(
        self, params: Array, exog: Array, conditional: Array, order: int = 2
    ) -> IndexDerivatives:
        """Differentiate a sum that is linear in each margin."""
        conditional = np.broadcast_to(conditional, (self.truth_count, len(params), len(exog)))
        second = np.tensordot(self.hessians, conditional, 1)
        first = np.einsum("ijbn,bj->ibn", second, params)
        return IndexDerivatives(np.einsum("ibn,bi->bn", first, params) / 2, first, second)

    def compute_start(self, proportions: Array, constant: Array) -> Array:
        """Start at the margins of `proportions`."""
        return self.indicators @ proportions


class IndependentLogitModel(CategoryModel):
    """A multinomial logit for each variable: a cell's predictor is the sum of its levels'."""

    label = "independent multinomial logits"

    def __init__(self, first: Array, second: Array, column_count: int) -> None:
        self.margins, self.joint = (first, second), MultinomialModel(first.shape[1], column_count)
        # The first truth is at the first level of both variables, so it stays the reference.
        self.coding = np.vstack([first[1:], second[1:]])[:, 1:]
        self.expansion = np.kron(self.coding, np.eye(column_count))
        super().__init__(first.shape[1], column_count, 0, len(self.coding))

    def compute_probabilities(self, params: Array, exog: Array) -> Array:
        """Return the probability of each cell."""
        return self.joint.compute_probabilities(params @ self.expansion, exog)

    def differentiate(
        self, params: Array, exog: Array, conditional: Array, order: int = 2
    ) -> IndexDerivatives:
        """Differentiate by each level's linear predictor."""
        value, first, second = self.joint.differentiate(
            params @ self.expansion, exog, conditional, order
        )
        if second is not None:
            product = np.tensordot(self.coding, second, 1).swapaxes(0, 1)
            second = np.tensordot(self.coding, product, 1)
        return IndexDerivatives(value, np.tensordot(self.coding, first, 1), second)

    def compute_start(self, proportions: Array, constant: Array) -> Array:
        """Start at the margins of `proportions`."""
        logs = [
            np.log(indicators[1:] @ proportions / (indicators[0] @ proportions))
            for indicators in self.margins
        ]
        return np.outer(np.concatenate(logs), constant).ravel()
