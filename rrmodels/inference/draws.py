"""Inference from draws of the parameters: bootstrap replicates or a posterior sample."""

import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import limits
from rrmodels.estimation.bootstrap import Resampler
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import NotAvailableError
from rrmodels.inference.estimand import Analysis, Estimand, Estimates
from rrmodels.validation import Array, check_alpha


def compute_percentile_limits(draws: Array, alpha: float) -> Array:
    """Return each column's equal-tailed interval. Infinite draws count, and NaN ones do not."""
    check_alpha(alpha)
    ordered, counts = np.sort(draws, axis=0), (~np.isnan(draws)).sum(axis=0)
    # Ranks are rounded outwards: interpolation is undefined between infinite draws.
    tail = np.maximum(np.floor((counts + 1) * alpha / 2).astype(int) - 1, 0)
    columns = np.arange(draws.shape[1])
    return np.column_stack([ordered[tail, columns], ordered[counts - 1 - tail, columns]])


def compute_finite_sd(draws: Array) -> Array:
    """Return the standard deviation of each column's finite draws."""
    return pd.DataFrame(np.where(np.isfinite(draws), draws, np.nan)).std().to_numpy()


@dataclass(eq=False)
class DrawsAnalysis(Analysis):
    """Percentile inference from `draws`, (draws, public parameters).

    Attributes
    ----------
    draws : ndarray
    point : ndarray or None
        The parameters that give the point estimates. Without them, those are posterior means.
    optional_spec : ModelSpec or None
        None in a file that was saved without the model.
    estimate : Estimate or None
        The fit that was bootstrapped, with the sampling design of the bootstrap.
    resampler : Resampler or None
    rng : Generator or None
        The generator as it was before the bootstrap. It reproduces the replicate weights.
    """

    draws: Array
    point: Array | None
    optional_spec: ModelSpec | None
    estimate: Any = None
    resampler: Resampler | None = None
    rng: Any = None

    def __post_init__(self) -> None:
        self._cache = weakref.WeakKeyDictionary[Estimand, tuple[Array, Array]]()

    @property
    def spec(self) -> ModelSpec:  # type: ignore[override]
        """The model."""
        if self.optional_spec is None:
            raise NotAvailableError(
                "This file holds the draws without their model. Use derive(), or draw them again."
            )
        return self.optional_spec

    def _convert_params(self, estimand: Estimand, values: Array) -> Array:
        if estimand.takes_public_params:
            return values
        return values @ self.spec.parameters.inverse.T + self.spec.parameters.offset

    def _evaluate_draws(self, estimand: Estimand) -> Array:
        params, resampler = self._convert_params(estimand, self.draws), self.resampler
        describes_population = self.sampling and self.sampling.describes_population
        if estimand.row_sampling is not None:
            if resampler is None:
                raise NotAvailableError(
                    "The posterior has one prevalence for all respondents. For a separate group, "
                    "call fit_bayes() on a model with subset=."
                )
            # An fpc would also shrink the device's noise, which is not in these weights.
            draw_weights = estimand.row_sampling.remove_fpc().generate_replicates
            resampler = replace(resampler, draw_weights=draw_weights)
        elif not (resampler and estimand.is_weighted and describes_population):
            return estimand.compute_values(params)
        rows = iter(params[:, None])
        return resampler.map_weights(
            len(params), self.rng, lambda w: estimand.compute_values(next(rows), w)
        )

    def estimate_point(self, estimand: Estimand) -> Array:
        """Return the point estimates of `estimand`."""
        if self.point is None:
            return self.evaluate(estimand)[0]
        return estimand.compute_values(self._convert_params(estimand, self.point[None]))[0]

    def evaluate(self, estimand: Estimand) -> tuple[Array, Array]:
        """Return the point estimates of `estimand`, and its (draws, quantities)."""
        if estimand not in self._cache:
            # The draws themselves are within their own, larger limit.
            if len(estimand.index) > self.draws.shape[1]:
                size = len(self.draws) * len(estimand.index)
                limits.check_limit(size, limits.MAX_DERIVED_ENTRIES, "draws times values")
            with np.errstate(all="ignore"):
                values = self._evaluate_draws(estimand)
                if self.point is None:
                    point = pd.DataFrame(values).mean().to_numpy()
                else:
                    point = self.estimate_point(estimand)
            self._cache[estimand] = point, values
        return self._cache[estimand]

    def summarize(self, estimand: Estimand, alpha: float | None) -> Estimates:
        """Estimate `estimand`, with the SD and the percentiles of its draws."""
        return summarize_draws(*self.evaluate(estimand), alpha)


def summarize_draws(point: Array, draws: Array, alpha: float | None) -> Estimates:
    """Return `point` with the SD and the percentile limits of `draws`, (draws, quantities)."""
    if alpha is None:
        return Estimates(point, compute_finite_sd(draws), np.full((len(point), 2), np.nan))
    return Estimates(point, compute_finite_sd(draws), compute_percentile_limits(draws, alpha))
