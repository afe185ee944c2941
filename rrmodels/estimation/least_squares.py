"""Least squares on the unbiased scores of scrambled answers."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rrmodels import storage
from rrmodels.data.patterns import Patterns
from rrmodels.designs.scrambled import Moments
from rrmodels.estimation.bootstrap import Replicates, Resampler
from rrmodels.estimation.estimate import Estimate, FitSettings
from rrmodels.estimation.parameters import Parameters, has_subspace_component
from rrmodels.estimation.spec import SPEC_FIELDS, ModelSpec
from rrmodels.likelihood.category_models import CategoryModel, IndexDerivatives, compute_gram_matrix
from rrmodels.sampling.design import COV_LABELS, SamplingDesign
from rrmodels.solvers.newton import DIVERGED
from rrmodels.solvers.options import SolverOptions
from rrmodels.validation import Array

# Replicates times rows in one batch of the bootstrap.
_BATCH_SIZE = 400_000


class LinearModel(CategoryModel):
    """One truth, whose value is ``x'b`` or, without covariates, one constant."""

    label = "linear"

    def __init__(self, column_count: int) -> None:
        super().__init__(1, column_count, int(not column_count), int(column_count > 0))

    def compute_probabilities(self, params: Array, exog: Array) -> Array:
        """Return the mean of the true value, in place of a probability."""
        return (params @ exog.T if self.column_count else params.repeat(len(exog), axis=1))[None]

    def differentiate(
        self, params: Array, exog: Array, evidence: Array, order: int = 2
    ) -> IndexDerivatives:
        """Differentiate the mean by the single linear predictor."""
        mean = self.compute_probabilities(params, exog)
        return IndexDerivatives(evidence[0] * mean[0], np.broadcast_to(evidence, mean.shape), None)

    def compute_start(self, shares: Array, constant: Array) -> Array:
        """Return the parameters that give every row one mean."""
        return shares * constant if self.column_count else shares


@storage.saved("scrambled spec", SPEC_FIELDS)
@dataclass(frozen=True)
class ScrambledSpec(ModelSpec):
    """The regression of a sample's unbiased scores on its whitened covariates."""

    def _choose_category_model(self) -> tuple[CategoryModel, Parameters]:
        if self.covariates is None:
            return LinearModel(0), Parameters.from_names(["mean"])
        return LinearModel(len(self.covariates.names)), Parameters.from_regression(self.covariates)

    @property
    def regressors(self) -> tuple[Array, Patterns]:
        """The distinct rows of the regression's matrix, and each row's index among them."""
        exog, patterns = self.covariate_patterns
        return np.ones((1, 1)) if self.covariates is None else exog, patterns

    def _get_moments(self) -> Moments:
        """Return the moments of each row's design."""
        self.respondents.check_rows()
        table = np.array([design.moments for design in self.sample.arms.designs]).T
        return Moments(*(table if table.shape[1] == 1 else table[:, self.sample.design]))

    @cached_property
    def unbiased_scores(self) -> Array:
        """Each row's unbiased estimate of its true value."""
        return self._get_moments().compute_score(self.sample.answer)

    def compute_residuals(self, params: Array) -> Array:
        """Return the unbiased scores minus their fitted means."""
        exog, patterns = self.regressors
        return self.unbiased_scores - patterns.expand(exog @ params)

    def compute_scores(self, params: Array) -> Array:
        """Return one respondent's term in the normal equations, as (rows, parameters)."""
        exog, patterns = self.regressors
        return patterns.expand(exog) * self.compute_residuals(params)[:, None]

    def compute_removed_noise(self, sampling: SamplingDesign) -> Array:
        """Return each row's term of the scrambling variance that the fpc of `sampling` removes."""
        if (weights := sampling.noise_weights) is None:
            return np.zeros(len(self.sample.answer))
        return weights * self._get_moments().estimate_variance(self.sample.answer)

    def compute_noise_meat(self, params: Array, sampling: SamplingDesign) -> Array:
        """Return the scrambling variance of the normal equations that the fpc removes."""
        if sampling.noise_weights is None:
            return np.zeros((len(params), len(params)))
        exog, patterns = self.regressors
        return compute_gram_matrix(patterns.sum_rows(self.compute_removed_noise(sampling)), exog)


@dataclass(frozen=True)
class LeastSquares:
    """The estimator that solves the weighted normal equations of `spec`."""

    spec: ScrambledSpec

    @property
    def cell_count(self) -> int:
        """The number of terms in the estimating equations."""
        return len(self.spec.respondents)

    def _solve_equations(
        self, weights: Array, noise: Array | float = 0
    ) -> tuple[Array, Array, Array]:
        """Return the parameters, breads and null spaces for `weights`, (replicates, rows)."""
        exog, patterns = self.spec.regressors
        gram = compute_gram_matrix(patterns.sum_rows(weights), exog)
        totals = patterns.sum_rows(weights * self.spec.unbiased_scores) @ exog + noise
        values, vectors = np.linalg.eigh(gram)
        is_singular = (values <= 1e-10 * self.spec.respondents.nobs)[:, None]
        divisors: Array = np.where(is_singular, np.inf, values[:, None])
        scaled: Array = vectors / divisors
        breads = scaled @ vectors.swapaxes(1, 2)
        return np.matvec(breads, totals), breads, vectors * is_singular

    def solve(
        self,
        settings: FitSettings,
        weights: Array | None,
        starts: Array | None,
        options: SolverOptions,
    ) -> tuple[Estimate, float]:
        """Return the closed-form estimate, whose covariance is left to the sandwich, and 0."""
        respondents, size = self.spec.respondents, self.spec.category_model.size
        if respondents.nobs <= size:
            raise ValueError(
                f"Standard errors need more respondents than parameters, but there are "
                f"{respondents.nobs:.0f} and {size}."
            )
        row_weights = respondents.weights if weights is None else weights
        (params,), (bread,), _ = self._solve_equations(row_weights[None])
        retvals = {"converged": True, "method": "least squares", "iterations": 0}
        labels = settings.cov_type, COV_LABELS[settings.cov_type], "Least squares"
        null_space = np.empty((size, 0))
        estimate = Estimate(params, bread, bread, null_space, "converged", None, *labels, retvals)
        return replace(estimate, weights=weights), 0.0

    def solve_weighted(
        self, weights: Array, start: Array, prior_sd: float | None
    ) -> tuple[Array, Array, Array]:
        """Return the parameters, bread and status for each row of `weights`, (replicates, rows)."""
        params, breads, null_spaces = self._solve_equations(weights)
        return params, breads, DIVERGED * null_spaces.any(axis=(1, 2))

    def _draw_replicates(
        self, sampling: SamplingDesign, noise_root: Array, rng: np.random.Generator, size: int
    ) -> tuple[Array, Array]:
        # The fpc shrinks the resampling, so the noise that it removes is drawn afresh.
        noise = rng.standard_normal((size, len(noise_root))) @ noise_root.T
        return sampling.generate_replicates(rng, size), noise

    def _refit_batch(self, draw: Any, rng: np.random.Generator, size: int) -> Replicates:
        params, _, null_spaces = self._solve_equations(*draw(rng, size))
        matrix = self.spec.parameters.matrix
        is_undetermined = has_subspace_component(matrix, null_spaces)
        values = np.where(is_undetermined, np.nan, params @ matrix.T)
        return Replicates(values, is_undetermined.any(axis=1).astype(int), is_undetermined)

    def build_resampler(
        self, estimate: Estimate, method: str, sampling: SamplingDesign | None
    ) -> Resampler:
        """Return the bootstrap that resamples by `sampling`, or else by respondent."""
        sampling = sampling or SamplingDesign.from_respondents(self.spec.respondents)
        variances, axes = np.linalg.eigh(self.spec.compute_noise_meat(estimate.params, sampling))
        if sampling.survey is not None:
            # Weights could restore only one proportion of the noise for all parameters.
            sampling = replace(sampling, survey=replace(sampling.survey, noise_proportion=0.0))
        draw = partial(self._draw_replicates, sampling, axes * np.sqrt(np.abs(variances)))
        size = max(1, _BATCH_SIZE // max(self.cell_count, len(axes) ** 2))
        solve, statuses = partial(self._refit_batch, draw), ("converged", "singular")
        return Resampler(solve, lambda rng, count: draw(rng, count)[0], size, size, statuses)
