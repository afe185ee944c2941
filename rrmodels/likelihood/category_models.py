"""Category models: the probabilities of the truths as functions of the covariates.

A model has *constants*, which are parameters common to all rows, and then linear *predictors*,
each with a coefficient per covariate. Together they are its *indices*. A subclass differentiates by
the indices, and the base class applies the chain rule to get derivatives by the parameters.

Parameters have the shape (replicates, parameters), and values per row (..., replicates, rows).
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rrmodels.likelihood.links import Link, LinkValues
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.validation import Array

#: Guards logarithms and ratios of probabilities that underflow to 0.
TINY = 1e-300


class IndexDerivatives(NamedTuple):
    """A weighted sum of the truths' probabilities, with its derivatives by the indices."""

    value: Array
    first: Array
    second: Array | None


def compute_gram_matrix(weights: Array, exog: Array) -> Array:
    """Return ``exog.T @ diag(w) @ exog`` for every w along the last axis of `weights`."""
    weight_rows, k = weights.reshape(-1, weights.shape[-1]), exog.shape[1]
    columns = exog.T
    if len(weight_rows) <= k // 2 + 1:
        out = np.stack([(columns * w) @ exog for w in weight_rows])
    else:
        # With many sets of weights, one matrix product per column is much faster than a loop.
        out = np.empty((len(weight_rows), k, k))
        for j in range(k):
            out[:, j, j:] = out[:, j:, j] = weight_rows @ (columns[j:] * columns[j]).T
    return out.reshape(*weights.shape[:-1], k, k)


class CategoryModel(ABC):
    """The probabilities of `truth_count` truths, given rows of `column_count` covariates."""

    #: The model's name in summaries.
    label: str

    def __init__(
        self, truth_count: int, column_count: int, constant_count: int, predictor_count: int
    ) -> None:
        self.truth_count, self.column_count = truth_count, column_count
        self.constant_count, self.predictor_count = constant_count, predictor_count
        self.size = constant_count + predictor_count * column_count

    @cached_property
    def space(self) -> ParameterSpace:
        """The parameter space."""
        return ParameterSpace.make_real(self.size)

    @property
    def conditional(self) -> CategoryModel:
        """The category model conditional on any random intercept."""
        return self

    @abstractmethod
    def compute_probabilities(self, params: Array, exog: Array) -> Array:
        """Return the probabilities, with the shape (truths, replicates, rows)."""

    @abstractmethod
    def differentiate(
        self, params: Array, exog: Array, conditional: Array, order: int = 2
    ) -> IndexDerivatives:
        """Differentiate ``sum_t conditional[t] * P(t)`` by the indices, up to `order`."""

    @abstractmethod
    def compute_start(self, proportions: Array, constant: Array) -> Array:
        """Return parameters that give every row `proportions`, if ``exog @ constant`` is 1."""

    def get_prior_scale(self) -> Array:
        """Return the matrix that gives the coefficients on which a normal prior is put."""
        return np.eye(self.size)

    def compute_predictors(self, params: Array, exog: Array) -> Array:
        """Return the linear predictors, with the shape (predictors, replicates, rows)."""
        slopes = params[:, self.constant_count :].reshape(len(params), self.predictor_count, -1)
        return slopes.transpose(1, 0, 2) @ exog.T

    def sum_gradients(self, first: Array, exog: Array) -> Array:
        """Sum derivatives by the indices over the rows, into (replicates, parameters)."""
        constants = first[: self.constant_count].sum(axis=-1).T
        return np.concatenate([constants, *(first[self.constant_count :] @ exog)], axis=1)

    def compute_row_gradients(self, first: Array, exog: Array) -> Array:
        """Convert derivatives by the indices to gradients, (replicates, rows, parameters)."""
        slopes = [values[:, :, None] * exog for values in first[self.constant_count :]]
        if not self.constant_count and len(slopes) == 1:
            return slopes[0]
        return np.concatenate([first[: self.constant_count].transpose(1, 2, 0), *slopes], axis=2)

    def sum_hessians(self, second: Array, exog: Array) -> Array:
        """Sum second derivatives by the indices over the rows."""
        c, count, slopes = self.constant_count, second.shape[2], self.size - self.constant_count
        out = np.empty((count, self.size, self.size))
        if c:
            out[:, :c, :c] = second[:c, :c].sum(axis=-1).transpose(2, 0, 1)
        if c and slopes:
            cross = (second[:c, c:] @ exog).transpose(2, 0, 1, 3).reshape(count, c, slopes)
            out[:, :c, c:], out[:, c:, :c] = cross, cross.transpose(0, 2, 1)
        if slopes:
            blocks = compute_gram_matrix(second[c:, c:], exog).transpose(2, 0, 3, 1, 4)
            out[:, c:, c:] = blocks.reshape(count, slopes, slopes)
        return out

    def sum_log_derivatives(
        self, derivatives: IndexDerivatives, exog: Array, weights: Array, order: int = 2
    ) -> tuple[Array, Array]:
        """Return the gradient and Hessian of the weighted sum of ``log(derivatives.value)``."""
        probability = np.maximum(derivatives.value, TINY)
        ratio = weights / probability
        weighted = derivatives.first * ratio
        gradient = self.sum_gradients(weighted, exog)
        if order < 2:
            return gradient, np.zeros((*gradient.shape, 0))
        curvature = weighted[:, None] * (derivatives.first / probability)
        if derivatives.second is not None:
            curvature -= derivatives.second * ratio
        return gradient, -self.sum_hessians(curvature, exog)

    def compute_contrast(self, params: Array, exog: Array, scores: Array) -> tuple[Array, Array]:
        """Return each row's expectation of `scores`, and its gradient, at 1-D `params`."""
        derivatives = self.differentiate(params[None], exog, scores[:, None, None], order=1)
        return derivatives.value[0], self.compute_row_gradients(derivatives.first, exog)[0]

    def information(self, params: Array, exog: Array, answers: Array, weights: Array) -> Array:
        """Return the expected information, from each answer's likelihood given the truth."""
        total = np.zeros(())
        for conditional in answers:
            value, first, _ = self.differentiate(params, exog, conditional, order=1)
            total = total + (first / np.maximum(value, TINY) * weights)[:, None] * first[None]
        return self.sum_hessians(total, exog)

    def maximize(self, params: Array, exog: Array, expected: Array, precision: Array) -> Array:
        """Do the M step for `expected` counts of the truths: one safeguarded scoring step."""

        def compute_value(point: Array) -> Array:
            logs = np.log(np.maximum(self.compute_probabilities(point, exog), TINY))
            value = (expected * logs).sum(axis=(0, 2)) - 0.5 * ((point @ precision) * point).sum(
                axis=1
            )
            return np.where((self.space.bounded & (point < 0)).any(axis=1), -np.inf, value)

        ratio = expected / np.maximum(self.compute_probabilities(params, exog), TINY)
        gradient = self.sum_gradients(self.differentiate(params, exog, ratio, order=1).first, exog)
        truths = np.eye(self.truth_count)[:, :, None, None]
        information = self.information(params, exog, truths, expected.sum(axis=0)) + precision
        inverse = np.linalg.pinv(information, hermitian=True)
        step = (inverse @ (gradient - params @ precision)[:, :, None])[:, :, 0]
        initial = compute_value(params)
        for _ in range(30):
            is_worse = ~(compute_value(params + step) >= initial - 1e-14 * np.abs(initial))
            if not is_worse.any():
                break
            step[is_worse] /= 2
        return np.where(is_worse[:, None], params, params + step)


class SimplexModel(CategoryModel):
    """A model without covariates, whose parameters are the probabilities."""

    label = "probabilities"

    def __init__(self, truth_count: int) -> None:
        super().__init__(truth_count, 0, truth_count, 0)

    @cached_property
    def space(self) -> ParameterSpace:
        """The simplex."""
        return ParameterSpace.make_simplex(self.size)

    def compute_probabilities(self, params: Array, exog: Array) -> Array:
        """Return the parameters for every row."""
        return np.repeat(params.T[:, :, None], len(exog), axis=2)

    def differentiate(
        self, params: Array, exog: Array, conditional: Array, order: int = 2
    ) -> IndexDerivatives:
        """Differentiate a sum that is linear in the parameters."""
        first = np.broadcast_to(conditional, (self.size, len(params), len(exog)))
        return IndexDerivatives(np.einsum("bt,tbn->bn", params, first), first, None)

    def compute_start(self, proportions: Array, constant: Array) -> Array:
        """Return `proportions`."""
        return proportions

    def maximize(self, params: Array, exog: Array, expected: Array, precision: Array) -> Array:
        """Do the M step, which has a closed form."""
        return self.space.normalize(expected.sum(axis=-1).T)


class BinaryModel(CategoryModel):
    """``P(trait) = F(x'b)``."""

    def __init__(self, link: Link, column_count: int) -> None:
        super().__init__(2, column_count, 0, 1)
        self.link, self.label = link, link.name

    def compute_probabilities(self, params: Array, exog: Array) -> Array:
        """Return P(truth = 0) and P(truth = 1)."""
        link_values = self.link.curve(params @ exog.T)
        return np.stack([link_values.sf, link_values.cdf])

    def differentiate(
        self, params: Array, exog: Array, conditional: Array, order: int = 2
    ) -> IndexDerivatives:
        """Differentiate by the linear predictor."""
        link_values = self.link.curve(params @ exog.T)
        first = (conditional[1] - conditional[0]) * link_values.pdf
        value = conditional[0] * link_values.sf
        value += conditional[1] * link_values.cdf
        second = (first * link_values.log_slope)[None, None] if order > 1 else None
        return IndexDerivatives(value, first[None], second)

    def compute_start(self, proportions: Array, constant: Array) -> Array:
        """Start at the null model."""
        return self.link.quantile(proportions[1]) * constant


class CumulativeModel(CategoryModel):
    """``P(truth <= j) = F(cut_j - x'b)``. The constants are the first cut and the increments."""

    def __init__(self, link: Link, truth_count: int, column_count: int) -> None:
        super().__init__(truth_count, column_count, truth_count - 1, 1)
        self.link, self.label = link, f"cumulative {link.name}"

    @cached_property
    def space(self) -> ParameterSpace:
        """Increments are nonnegative. With masking, the maximum can be at an increment of 0."""
        increments = ParameterSpace.make_nonnegative(self.constant_count - 1)
        return ParameterSpace.join(
            [ParameterSpace.make_real(1), increments, ParameterSpace.make_real(self.column_count)]
        )

    def get_prior_scale(self) -> Array:
        """Put the prior on the cuts, not on their increments."""
        scale = np.eye(self.size)
        scale[: self.constant_count, : self.constant_count] = np.tri(self.constant_count)
        return scale

    def _evaluate_levels(self, params: Array, exog: Array) -> tuple[Array, LinkValues]:
        cuts = params[:, : self.constant_count].cumsum(axis=1).T[:, :, None]
        link_values = self.link.curve(cuts - params[:, self.constant_count :] @ exog.T)
        cdf, sf = link_values.cdf, link_values.sf
        # The difference is taken in the smaller tail, to avoid cancellation.
        middle = np.where(cdf[:-1] < 0.5, cdf[1:] - cdf[:-1], sf[:-1] - sf[1:])
        return np.concatenate([cdf[:1], middle, sf[-1:]]), link_values

    def compute_probabilities(self, params: Array, exog: Array) -> Array:
        """Return the probability of each level."""
        return self._evaluate_levels(params, exog)[0]

    def differentiate(
        self, params: Array, exog: Array, conditional: Array, order: int = 2
    ) -> IndexDerivatives:
        """Differentiate by the constants, which shift all later cuts, and the predictor."""
        probabilities, link_values = self._evaluate_levels(params, exog)
        by_cut = (conditional[:-1] - conditional[1:]) * link_values.pdf
        cuts = np.triu(np.ones((self.constant_count, self.constant_count)))
        shifts = np.vstack([cuts, -cuts[:1]])
        second = None
        if order > 1:
            second = np.tensordot(shifts[:, None] * shifts, by_cut * link_values.log_slope, 1)
        return IndexDerivatives(
            (conditional * probabilities).sum(axis=0), np.tensordot(shifts, by_cut, 1), second
        )

    def compute_start(self, proportions: Array, constant: Array) -> Array:
        """Start at the null model."""
        cuts = self.link.quantile(proportions.cumsum()[:-1])
        return np.concatenate([np.diff(cuts, prepend=0), np.zeros(self.column_count)])


class MultinomialModel(CategoryModel):
    """``P(truth = t)`` is proportional to ``exp(x'b_t)``, with ``b_0 = 0``."""

    label = "multinomial logit"

    def __init__(self, truth_count: int, column_count: int) -> None:
        super().__init__(truth_count, column_count, 0, truth_count - 1)

    def compute_probabilities(self, params: Array, exog: Array) -> Array:
        """Return the probability of each category."""
        index = self.compute_predictors(params, exog)
        odds = np.concatenate([np.zeros_like(index[:1]), index])
        np.exp(odds - odds.max(axis=0), out=odds)
        return odds / odds.sum(axis=0)

    def differentiate(
        self, params: Array, exog: Array, conditional: Array, order: int = 2
    ) -> IndexDerivatives:
        """Differentiate by each category's linear predictor."""
        probabilities = self.compute_probabilities(params, exog)
        value = (conditional * probabilities).sum(axis=0)
        first = probabilities[1:] * (conditional[1:] - value)
        second = None
        if order > 1:
            cross = -probabilities[1:, None] * first
            second = cross + cross.swapaxes(0, 1)
            diagonal = np.arange(self.predictor_count)
            second[diagonal, diagonal] += first
        return IndexDerivatives(value, first, second)

    def compute_start(self, proportions: Array, constant: Array) -> Array:
        """Start at the null model."""
        return np.outer(np.log(proportions[1:] / proportions[0]), constant).ravel()
