"""Linear and logistic regressions of an outcome on the trait."""

from dataclasses import replace

import numpy as np

from rrmodels.likelihood.category_models import TINY, BinaryModel, compute_gram_matrix
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.links import LINKS, LinkValues
from rrmodels.likelihood.mixture import MeasurementModel
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.validation import Array


def _get_predictors(cells: Cells) -> Array:
    """Return an outcome's covariates under each truth, as (truths, rows, columns)."""
    return cells.extras["predictors"].transpose(1, 0, 2)


def _sum_gram_matrices(weights: Array, cells: Cells) -> Array:
    """Sum the Gram matrices over the truths, with `weights` of (truths, replicates, rows)."""
    grams = map(compute_gram_matrix, weights, _get_predictors(cells), strict=True)
    return np.sum(list(grams), axis=0)


class LogisticOutcome(MeasurementModel):
    """A binary outcome, with a logit regression on covariates that include the truth."""

    def __init__(self, column_count: int) -> None:
        self.category_model = BinaryModel(LINKS["logit"], column_count)
        self.space = self.category_model.space

    def get_prior_scale(self) -> Array:
        """Put a prior on every coefficient."""
        return self.category_model.get_prior_scale()

    def _evaluate_link(self, params: Array, cells: Cells) -> LinkValues:
        return self.category_model.link.curve(params @ _get_predictors(cells).swapaxes(1, 2))

    def compute_log_likelihood(self, params: Array, cells: Cells) -> Array:
        """Return the Bernoulli log probabilities."""
        link = self._evaluate_link(params, cells)
        return np.log(np.maximum(np.where(cells.extras["outcome"], link.cdf, link.sf), TINY))

    def compute_scores(self, params: Array, cells: Cells) -> Array:
        """Return the residuals times the covariates."""
        link = self._evaluate_link(params, cells)
        residuals = np.where(cells.extras["outcome"], link.sf, -link.cdf)
        return residuals[..., None] * _get_predictors(cells)[:, None]

    def sum_hessians(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Sum the logit Hessians."""
        return -_sum_gram_matrices(expected * self._evaluate_link(params, cells).pdf, cells)

    def maximize(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Do one scoring step, on a row for each truth and cell."""
        outcome, exog = cells.extras["outcome"], np.concatenate(_get_predictors(cells))
        indicators: Array = np.stack([1 - outcome, outcome])[:, None]
        by_truth: Array = expected[:, None] * indicators
        counts = np.concatenate(by_truth, -1)
        return self.category_model.maximize(params, exog, counts, np.zeros((exog.shape[1],) * 2))

    def compute_mean(self, params: Array, exog: Array) -> tuple[Array, Array]:
        """Return the outcome's mean in each row, and its gradient."""
        return self.category_model.compute_contrast(params, exog, np.array([0.0, 1]))

    def simulate(
        self, params: Array, cells: Cells, truth: Array, rng: np.random.Generator
    ) -> Cells:
        """Draw the outcomes."""
        exog = _get_predictors(cells)[truth, np.arange(len(cells))]
        outcome = (rng.random(len(cells)) < self.compute_mean(params, exog)[0]).astype(float)
        return replace(cells, extras=cells.extras | {"outcome": outcome})


class LinearOutcome(MeasurementModel):
    """A normal outcome, in units of `unit`. The parameters are its coefficients and then its SD."""

    def __init__(self, column_count: int, unit: float) -> None:
        spaces = [ParameterSpace.make_real(column_count), ParameterSpace.make_nonnegative(1)]
        self.space, self.unit = ParameterSpace.join(spaces), unit

    def compute_residuals(self, params: Array, cells: Cells) -> Array:
        """Return the standardized residuals, as (truths, replicates, rows)."""
        means = params[:, :-1] @ _get_predictors(cells).swapaxes(1, 2)
        return (cells.extras["outcome"] - means) / params[:, -1:]

    def compute_log_likelihood(self, params: Array, cells: Cells) -> Array:
        """Return the log density, in the outcome's original units."""
        log_normalizer = np.log(np.sqrt(2 * np.pi) * self.unit * params[:, -1:])
        return -0.5 * self.compute_residuals(params, cells) ** 2 - log_normalizer

    def compute_scores(self, params: Array, cells: Cells) -> Array:
        """Return the normal scores."""
        z = self.compute_residuals(params, cells)[..., None]
        scores = np.concatenate([z * _get_predictors(cells)[:, None], z * z - 1], axis=-1)
        return scores / params[:, -1:, None]

    def sum_hessians(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Sum the normal Hessians."""
        z, exogs = self.compute_residuals(params, cells), _get_predictors(cells)
        out = np.empty((*params.shape, params.shape[1]))
        out[:, :-1, :-1] = -_sum_gram_matrices(expected, cells)
        out[:, -1, :-1] = out[:, :-1, -1] = -2 * ((expected * z) @ exogs).sum(axis=0)
        out[:, -1, -1] = (expected * (1 - 3 * z * z)).sum(axis=(0, 2))
        return out / params[:, -1:, None] ** 2

    def maximize(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Do weighted least squares."""
        exogs = _get_predictors(cells)
        moments = ((expected * cells.extras["outcome"]) @ exogs).sum(axis=0)
        inverse = np.linalg.pinv(_sum_gram_matrices(expected, cells), hermitian=True)
        updated = np.column_stack([(inverse @ moments[:, :, None])[:, :, 0], np.ones(len(params))])
        squares = (expected * self.compute_residuals(updated, cells) ** 2).sum(axis=(0, 2))
        updated[:, -1] = np.sqrt(squares / expected.sum(axis=(0, 2)))
        return updated

    def compute_mean(self, params: Array, exog: Array) -> tuple[Array, Array]:
        """Return the outcome's mean in each row, and its gradient."""
        gradient = self.unit * np.column_stack([exog, np.zeros(len(exog))])
        return self.unit * exog @ params[:-1], gradient

    def simulate(
        self, params: Array, cells: Cells, truth: Array, rng: np.random.Generator
    ) -> Cells:
        """Draw the outcomes."""
        exog = _get_predictors(cells)[truth, np.arange(len(cells))]
        outcome = rng.normal(exog @ params[:-1], params[-1])
        return replace(cells, extras=cells.extras | {"outcome": outcome})
