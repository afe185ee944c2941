"""The selection model: a logistic regression of the complete-case indicator."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from rrmodels import storage
from rrmodels.estimation.missing.full_sample import FullSample, orthonormalize
from rrmodels.likelihood.category_models import BinaryModel
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.links import LINKS
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.sampling.sums import make_summation_matrix, sum_outer_products
from rrmodels.solvers.newton import MAXITER, maximize_newton
from rrmodels.validation import Array

# Keeps the coefficients finite where a group has no incomplete case, with negligible bias.
_RIDGE = 1e-6


def _fit_logit(exog: Array, complete: Array, weights: Array, start: Array) -> Array:
    """Fit a ridge logit by Newton's method for each row of `weights` (replicates, rows)."""
    is_complete = np.zeros((1, len(exog)), dtype=np.intp)
    is_complete[0, complete] = 1
    cells, width = Cells(exog, np.eye(2)[None], 0 * is_complete, is_complete), exog.shape[1]
    model = BinaryModel(LINKS["logit"], width)
    likelihood = Likelihood(model, cells, weights, (), _RIDGE * np.eye(width))
    solution = maximize_newton(likelihood, np.tile(start, (len(weights), 1)), tol=1e-4)
    if (solution.status == MAXITER).any():
        raise ValueError(
            f"The logistic model of being a complete case ({width} predictors) did not "
            "converge. Pass a smaller formula as selection=, or use fit_mi()."
        )
    return solution.params


@storage.saved("selection", "complete exog params base answer")
@dataclass(frozen=True)
class Selection:
    """Weights each complete case by the inverse of its fitted selection probability.

    Within each answer, the excess over the base weights is calibrated to the total weight of the
    incomplete cases, so the weights reproduce the full sample's answer totals under any model.

    Attributes
    ----------
    complete : ndarray of int
        The complete rows of the full sample.
    exog : ndarray
        An orthonormal basis of the predictors. The rotation does not anonymize them.
    params : ndarray
    base_weights : ndarray
        The weights of the full sample.
    answer : ndarray of int
        Each row's answer within its arm.
    """

    complete: Array
    exog: Array
    params: Array
    base_weights: Array
    answer: Array

    @classmethod
    def fit(cls, full_sample: FullSample, predictors: Array) -> Selection:
        """Fit the model, with the sampling weights. It overwrites `predictors`."""
        complete, weights = np.flatnonzero(full_sample.complete), full_sample.weights
        exog = orthonormalize(predictors, weights)
        start = (weights * (4 * full_sample.complete - 2)) @ exog / weights.sum()
        params = _fit_logit(exog, complete, weights[None], start)[0]
        return cls(complete, exog, params, weights, full_sample.answer)

    @cached_property
    def probabilities(self) -> Array:
        """Each row's fitted probability of being complete."""
        return special.expit(self.exog @ self.params)

    def _compute_excess_factors(self, weights: Array, params: Array) -> Array:
        """Return each complete case's calibrated odds of being incomplete: its factor minus 1."""
        # Clipping prevents overflow in rows with replicate weight 0, whose logit is unbounded.
        odds = np.exp(np.clip(-(self.exog @ params)[self.complete], -100, 100))
        answer, incomplete = self.answer[self.complete], weights.copy()
        incomplete[self.complete] = 0
        totals = np.bincount(answer, weights[self.complete] * odds)
        return odds * (np.bincount(self.answer, incomplete) / np.where(totals, totals, 1))[answer]

    @cached_property
    def _excess_factors(self) -> Array:
        return self._compute_excess_factors(self.base_weights, self.params)

    def compute_factors(self) -> Array:
        """Return each complete case's ratio of adjusted weight to base weight."""
        return 1 + self._excess_factors

    def compute_weights(self) -> Array:
        """Return the weights of the complete rows."""
        return self.base_weights[self.complete] * self.compute_factors()

    def compute_replicate_weights(self, weights: Array) -> Array:
        """Refit to each row of the full-sample `weights`, and return the complete-case weights."""
        params = _fit_logit(self.exog, self.complete, weights, self.params)
        excess = np.stack(list(map(self._compute_excess_factors, weights, params, strict=True)))
        return weights[:, self.complete] * (1 + excess)

    @cached_property
    def _information(self) -> Array:
        weights = self.base_weights * self.probabilities * (1 - self.probabilities)
        return sum_outer_products(self.exog, weights) + _RIDGE * np.eye(self.exog.shape[1])

    def compute_influence(self, values: Any) -> Array:
        """Return each respondent's influence on the weighted total of `values` (complete rows, k).

        An incomplete case contributes the excess-weighted mean for its answer, and a complete case
        its value and its deviation from that mean. The projection of the deviations on the
        selection model's scores is subtracted, since the probabilities are estimated.
        """
        values = values.toarray() if sparse.issparse(values) else values
        complete, excess, answer = self.complete, self._excess_factors, self.answer[self.complete]
        excess_weights = self.base_weights[complete] * excess
        totals = np.bincount(answer, excess_weights)
        proportions = excess_weights / np.where(totals, totals, 1)[answer]
        means = make_summation_matrix(answer, proportions, len(totals)) @ values
        influence = means[self.answer]
        influence[complete] = excess[:, None] * (values - influence[complete])
        is_complete = np.zeros(len(influence))
        is_complete[complete] = 1
        slope = self.exog.T @ (influence * (is_complete * self.base_weights)[:, None])
        explained = self.exog @ np.linalg.solve(self._information, slope)
        explained *= (is_complete - self.probabilities)[:, None]
        influence -= explained
        influence[complete] += values
        return influence
