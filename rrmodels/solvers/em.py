"""EM, accelerated by squared extrapolation (SQUAREM), on a batch of replicates."""

from collections.abc import Callable

import numpy as np

from rrmodels.likelihood.cells import select_replicates
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.validation import Array


def _is_optimal(likelihood: Likelihood, params: Array, replicates: Array, tol: float) -> Array:
    """Test the first-order conditions, since EM's steps are small long before convergence."""
    space = likelihood.space
    gradient = likelihood.evaluate(params, replicates, order=1).gradient
    reduced = (
        space.subtract_multipliers(params, gradient)
        / select_replicates(likelihood.size, replicates)[:, None]
    )
    # At a bound, the gradient may be negative (complementary slackness).
    violation = np.where(space.bounded, np.maximum(reduced, -reduced * params), np.abs(reduced))
    return violation.max(axis=1) < tol


def _run_cycle(
    likelihood: Likelihood, params: Array, replicates: Array, step_limit: Array
) -> tuple[Array, Array]:
    """Take two EM steps, extrapolate, and take a third. Return the point and `step_limit`."""
    space = likelihood.space
    first, _ = likelihood.take_em_step(params, replicates)
    second, first_value = likelihood.take_em_step(first, replicates)
    difference, curvature = first - params, second - 2 * first + params
    ratio = np.linalg.norm(difference, axis=1) / np.maximum(
        np.linalg.norm(curvature, axis=1), 1e-150
    )
    length = np.clip(ratio, 1, step_limit)[:, None]
    extrapolated = params + 2 * length * difference + length**2 * curvature
    # EM can never leave a bound, so the extrapolation stays in the interior.
    extrapolated = space.normalize(
        np.where(space.bounded, np.maximum(extrapolated, second / 100), extrapolated)
    )
    with np.errstate(all="ignore"):
        third, value = likelihood.take_em_step(extrapolated, replicates)
    is_accepted = (value >= first_value - 1e-14 * np.abs(first_value)) & np.isfinite(third).all(
        axis=1
    )
    step_limit = np.where(
        is_accepted,
        np.where(ratio >= step_limit, 4 * step_limit, step_limit),
        np.maximum(step_limit / 4, 1),
    )
    return np.where(is_accepted[:, None], third, second), step_limit


def maximize_em(
    likelihood: Likelihood,
    start: Array,
    maxiter: int = 500,
    tol: float = 1e-10,
    callback: Callable[[Array], object] | None = None,
) -> tuple[Array, Array, Array]:
    """Run EM from each row of `start`, until the score per respondent is under `tol`.

    Return the parameters, the numbers of three-step cycles, and a mask of the converged runs.
    """
    params = np.array(start, dtype=float)
    cycles, step_limit = np.zeros(len(params), dtype=int), np.full(len(params), 4.0)
    active = np.arange(len(params))
    for _ in range(maxiter):
        params[active], step_limit[active] = _run_cycle(
            likelihood, params[active], active, step_limit[active]
        )
        cycles[active] += 1
        if callback is not None and active[0] == 0:
            callback(params[0].copy())
        active = active[~_is_optimal(likelihood, params[active], active, tol)]
        if not len(active):
            break
    return params, cycles, ~np.isin(np.arange(len(params)), active)
