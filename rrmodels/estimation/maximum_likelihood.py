"""Maximum likelihood: the estimate, its status, and refits to replicates."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rrmodels.estimation.bootstrap import Replicates, Resampler
from rrmodels.estimation.estimate import Estimate, FitSettings
from rrmodels.estimation.parameters import has_subspace_component
from rrmodels.estimation.simulation import (
    Draw,
    draw_cases,
    draw_reweighted,
    draw_survey,
    make_parametric_sampler,
)
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import IdentificationError
from rrmodels.likelihood.information import compute_expected_information, invert_information
from rrmodels.sampling.design import COV_LABELS, SamplingDesign
from rrmodels.solvers.multistart import LOGLIKE_TOLERANCE
from rrmodels.solvers.newton import DIVERGED, STATUSES, maximize_newton
from rrmodels.solvers.options import SolverOptions
from rrmodels.validation import Array, describe_value

# The maximum of replicates times cells in one batch, which fits the CPU cache.
_BATCH_SIZE = 40_000


def read_start_params(spec: ModelSpec, start_params: Any) -> Array:
    """Return the user's `start_params` in the solvers' coordinates, just inside their range."""
    start, space = spec.parameters.to_internal(start_params, "start_params"), spec.space
    if (start[space.bounded] < 0).any() or not np.allclose(space.normalize(start), start, 0, 1e-4):
        raise ValueError(
            f"start_params={describe_value(start_params)} is out of range: probabilities lie in "
            "[0, 1] and sum to 1, and cutpoints increase."
        )
    return space.normalize(np.where(space.bounded, np.maximum(start, 1e-9), start))


@dataclass(frozen=True)
class MaximumLikelihood:
    """The estimator that maximizes the weighted likelihood of `spec`."""

    spec: ModelSpec

    def solve(
        self,
        settings: FitSettings,
        weights: Array | None,
        starts: Array | None,
        options: SolverOptions,
    ) -> tuple[Estimate, Array | float]:
        """Return the estimate with its model-based covariance, and the prior's precision."""
        spec, (cov_type, _, prior_sd) = self.spec, settings
        if options.method == "em":
            spec.check_supports("em")
        starts = spec.compute_starts() if starts is None else starts
        likelihood = spec.build_likelihood(weights, prior_sd)
        search = spec.maximize(likelihood, starts, options)
        best, status = search.best, STATUSES[search.best.status[0]]
        information = -best.hessian
        if cov_type.endswith("expected"):
            information = compute_expected_information(likelihood, best.params)
        step = best.step if status == "diverged" else None
        inverse = invert_information(spec.space, best.params, information, likelihood.size, step)
        (bread,), (directions,) = inverse
        params, null_space = best.params[0], directions[:, directions.any(axis=0)]
        if null_space.size and status == "converged":
            if not spec.is_answer_only or spec.covariates is not None or spec.restriction:
                raise IdentificationError(
                    "The information matrix is singular at the maximum: these answers do not "
                    f"determine {spec.parameters.describe_subspace(null_space)}."
                )
            # The design is identified, so zero counts caused a ridge that reaches a bound.
            status = "boundary"
        is_weighted = weights is not None or spec.respondents.survey is not None
        llf, precision = float(best.value[0]), likelihood.precision
        if precision is not None:
            llf += 0.5 * float(params @ precision @ params)
        retvals = {
            "converged": status in ("converged", "boundary"),
            "method": str(options.method),
            "iterations": search.iterations,
            "newton_iterations": search.newton_iterations,
            "n_cells": len(likelihood.cells),
            "n_starts": len(starts),
            "n_best": int((search.start_values > best.value[0] - 100 * LOGLIKE_TOLERANCE).sum()),
        }
        name = "Pseudo-likelihood" if is_weighted else "Maximum likelihood"
        labels = cov_type, COV_LABELS[cov_type], "Penalized likelihood" if prior_sd else name
        cov, reported_llf = (bread + bread.T) / 2, None if is_weighted else llf
        estimate = Estimate(params, cov, bread, null_space, status, reported_llf, *labels, retvals)
        estimate = replace(estimate, prior_sd=prior_sd, weights=weights)
        return estimate, 0.0 if precision is None else precision

    @property
    def cell_count(self) -> int:
        """The number of terms in the estimating equations."""
        return len(self.spec.likelihood.cells)

    def solve_weighted(
        self, weights: Array, start: Array, prior_sd: float | None
    ) -> tuple[Array, Array, Array]:
        """Return the parameters, bread and status for each row of `weights`, (replicates, rows)."""
        likelihood = self.spec.build_likelihood(weights, prior_sd)
        if len(indices := np.flatnonzero(likelihood.weights.any(axis=0))) < len(likelihood.cells):
            cells = likelihood.cells.take(indices)
            cells = replace(cells, exog=np.asfortranarray(cells.exog))
            likelihood = replace(likelihood, cells=cells, weights=likelihood.weights[:, indices])
        solution = maximize_newton(likelihood, np.tile(start, (len(weights), 1)), tol=1e-5)
        params, space = solution.params, self.spec.space
        breads, _ = invert_information(space, params, -solution.hessian, likelihood.size)
        return params, breads, solution.status

    def build_resampler(
        self, estimate: Estimate, method: str, sampling: SamplingDesign | None
    ) -> Resampler:
        """Return the bootstrap `method`. Replicate weights come from `sampling`, if it is given."""
        spec, params = self.spec, estimate.params
        likelihood = spec.build_likelihood(estimate.weights, estimate.prior_sd)
        batch_size = max(1, _BATCH_SIZE // len(likelihood.cells) // max(1, len(params) ** 2 // 200))
        draw: Draw
        if sampling is not None:
            if sampling.noise_weights is not None:
                noise = estimate.bread @ spec.compute_noise_meat(params, sampling) @ estimate.bread
                influence = spec.compute_scores(params) @ estimate.bread
                sampling = sampling.attach_device_noise(influence, noise)
            draw = partial(draw_reweighted, likelihood, sampling, spec.patterns)
            batch_size = max(1, min(batch_size, 20 * _BATCH_SIZE // len(spec.respondents)))
        elif method == "cases":
            # Named arms have sizes that the survey fixed.
            arm = likelihood.cells.design[0] * (spec.sample.arms.labels is not None)
            draw = partial(draw_cases, likelihood, arm)
        elif spec.is_answer_only:
            draw = make_parametric_sampler(likelihood, params)
        else:
            draw, batch_size = partial(draw_survey, spec, params, likelihood.precision), 1
        start = spec.compute_starts()[0] if estimate.status == "diverged" else params
        start = spec.space.move_off_bounds(start)
        solve = partial(_refit_batch, draw, start, spec.parameters.matrix)
        draw_weights = sampling.generate_replicates if sampling else None
        chunk_size = batch_size * -(-50 // batch_size)
        return Resampler(solve, draw_weights, batch_size, chunk_size, STATUSES)


def _refit_batch(
    draw: Draw, start: Array, matrix: Array, rng: np.random.Generator, size: int
) -> Replicates:
    likelihood = draw(rng, size)
    # The last step, which is taken unchecked, leaves an error of about tol squared.
    solution = maximize_newton(likelihood, np.tile(start, (size, 1)), tol=1e-4)
    is_undetermined = np.zeros((size, len(matrix)), dtype=bool)
    if len(indices := np.flatnonzero(solution.status == DIVERGED)):
        diverged, sizes = solution.take(indices), np.broadcast_to(likelihood.size, size)[indices]
        space, params, step = likelihood.space, diverged.params, diverged.step
        _, null_space = invert_information(space, params, -diverged.hessian, sizes, step)
        is_undetermined[indices] = has_subspace_component(matrix, null_space)
    return Replicates(solution.params @ matrix.T, solution.status, is_undetermined)
