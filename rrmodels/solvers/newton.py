"""Safeguarded Newton's method, on a batch of replicates at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rrmodels.exceptions import ConvergenceWarning, warn
from rrmodels.likelihood.objective import (
    DIVERGENCE_STEP,
    SINGULAR_CURVATURE,
    Derivatives,
    Objective,
)
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.validation import Array

#: The statuses of a solution. Arrays of statuses hold indices into this tuple.
STATUSES = ("converged", "boundary", "local", "diverged", "maxiter")
CONVERGED, BOUNDARY, LOCAL, DIVERGED, MAXITER = range(5)


class Solution(NamedTuple):
    """The final parameters of each replicate, with the Hessian and the undamped Newton step.

    `decrement` is the squared Newton decrement: twice the gain that the step predicts.
    """

    params: Array
    value: Array
    hessian: Array
    step: Array
    status: Array
    iterations: Array
    decrement: Array

    def take(self, replicates: Array | list[int]) -> Solution:
        """Select `replicates`."""
        return Solution(*(values[replicates] for values in self))

    def discard_failures(self, description: str) -> Solution:
        """Set `params` and `value` to NaN, with a warning, in replicates that did not converge."""
        failed = self.status == MAXITER
        if failed.any():
            warn(
                f"The fit of {description} did not converge, so its statistics are NaN.",
                ConvergenceWarning,
            )
        return self._replace(
            params=np.where(failed[:, None], np.nan, self.params),
            value=np.where(failed, np.nan, self.value),
        )


def _compute_step(gradient: Array, curvature: Array, size: Array) -> tuple[Array, Array]:
    """Return a modified Newton ascent step, and the squared Newton decrement."""
    floor = 1e-15 * size[:, None]
    ridged = curvature + floor[:, :, None] * np.eye(gradient.shape[1])
    try:
        np.linalg.cholesky(ridged)
        step = np.linalg.solve(ridged, gradient[:, :, None])[:, :, 0]
        return step, (step * gradient).sum(axis=1)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(curvature)
    magnitudes = np.maximum(np.abs(values), floor)
    components = (gradient[:, None, :] @ vectors)[:, 0] / magnitudes
    # At a saddle the gradient is 0, so the step along positive curvature has a minimum length.
    # Weak curvature counts only if the other steps are too small to have caused it.
    threshold = np.clip(
        30 * np.abs(components).max(axis=1, keepdims=True), 10 * SINGULAR_CURVATURE, 1e-3
    )
    is_convex = values < -threshold * size[:, None]
    lengths: Array = np.maximum(np.abs(components), 0.1)
    components = np.where(is_convex, np.copysign(lengths, components), components)
    return (vectors @ components[:, :, None])[:, :, 0], (components * components * magnitudes).sum(
        axis=1
    )


def _compute_trial(space: ParameterSpace, params: Array, step: Array, damping: Array) -> Array:
    """Return the next trial point, with `step` scaled by `damping` and to the step limit."""
    roots = params if space.is_flat else space.to_roots(params)
    step_limit = np.maximum(np.abs(roots).max(axis=1, keepdims=True), 3)
    step_limit = np.where(space.in_simplex, 0.5, step_limit)
    step = step * (damping / np.maximum((np.abs(step) / step_limit).max(axis=1), 1))[:, None]
    if not space.is_flat:
        # Snap to a nearby bound if the step points towards it.
        is_near_bound = (
            space.bounded & (roots < 3e-3) & (step < -roots / 5) & (damping == 1)[:, None]
        )
        step = np.where(is_near_bound & (roots > 0), -roots, step)
    return space.move(params, step)


def maximize_newton(
    objective: Objective,
    start: Array,
    maxiter: int = 300,
    tol: float = 1e-8,
    min_gain: float = 1e-12,
    callback: Callable[[Array], object] | None = None,
) -> Solution:
    """Maximize each replicate from its row of `start`.

    A replicate stops when its step is under `tol`, or when three steps in a row gain less than
    `min_gain` per respondent.
    """
    space, count = objective.space, len(start)
    size = np.broadcast_to(objective.size, count)
    params, trial = np.array(start, dtype=float), np.array(start, dtype=float)
    value, hessian = np.full(count, -np.inf), np.zeros((count, *params.shape[1:] * 2))
    step, damping, decrement = np.zeros_like(params), np.ones(count), np.full(count, np.inf)
    stall_count, iterations = np.zeros(count, dtype=int), np.full(count, -1)
    active, status = np.arange(count), np.full(count, CONVERGED)
    can_snap = np.full(count, not space.is_flat)
    while len(active):
        slack = np.full(len(active), 1e-14)
        if can_snap.any():
            # If the gradient is 0 at the bound, the first snap can lower the value slightly.
            snaps = can_snap[active] & (
                space.is_at_bound(trial) > space.is_at_bound(params[active])
            ).any(axis=1)
            slack[snaps], can_snap[active[snaps]] = 1e-9, False
        # An extreme trial point may overflow, and is then rejected.
        with np.errstate(all="ignore"):
            point = objective.evaluate(trial, None if len(active) == count else active)
            is_accepted = point.value >= value[active] - slack * size[active]
            is_accepted &= np.isfinite(point.hessian.sum(axis=(1, 2)))
        moved = active
        if not is_accepted.all():
            damping[active[~is_accepted]] /= 4
            moved, trial = active[is_accepted], trial[is_accepted]
            point = Derivatives(*(values[is_accepted] for values in point))
        if len(moved):
            local = space.transform_derivatives(trial, point.gradient, point.hessian, size[moved])
            step[moved], gain = _compute_step(*local, size[moved])
            # Heavy tails give small gains indefinitely, so the threshold grows with the norm.
            required = np.maximum(min_gain, np.minimum(1e-16 * (trial * trial).sum(axis=1), 1e-7))
            is_stalled = np.minimum(gain, point.value - value[moved]) < required * size[moved]
            stall_count[moved] = (stall_count[moved] + 1) * is_stalled
            params[moved], value[moved], hessian[moved] = trial, point.value, point.hessian
            damping[moved], decrement[moved] = 1, gain
            iterations[moved] += 1
            if callback is not None and moved[0] == 0 and iterations[0]:
                callback(params[0].copy())
        is_running = (np.abs(step[active]).max(axis=1) > tol) & (stall_count[active] < 3)
        active = active[is_running & (damping[active] > 1e-9)]
        is_exhausted = iterations[active] >= maxiter
        status[active[is_exhausted]] = MAXITER
        active = active[~is_exhausted]
        trial = _compute_trial(space, params[active], step[active], damping[active])
    status[iterations < 0] = MAXITER
    solution = Solution(params, value, hessian, step, status, iterations, decrement)
    solution = _finalize_solution(objective, solution, tol)
    # A line search that fails where the step predicts a gain has not reached a maximum.
    has_failed = (damping <= 1e-9) & (decrement > 1e-7 * size)
    solution.status[has_failed & (solution.status < DIVERGED)] = MAXITER
    return solution


def _finalize_solution(objective: Objective, solution: Solution, tol: float) -> Solution:
    """Take the last step if it is under `tol`, and assign each replicate's status."""
    space = objective.space
    stepped = space.move(solution.params, solution.step)
    is_small = np.abs(solution.step).max(axis=1, keepdims=True) <= tol
    params = np.where(is_small, stepped, solution.params)
    if not space.is_flat:
        params = space.normalize(np.where(space.bounded & (params < 1e-14), 0, params))
    step = np.where(space.in_simplex, 0, stepped - solution.params)
    status = np.where(space.is_at_bound(params).any(axis=1), BOUNDARY, CONVERGED)
    if not space.in_simplex.all():
        is_free = ~space.in_simplex & ~space.is_at_bound(params)
        curvature = -solution.hessian / objective.size[:, None, None]
        curvature = np.where(
            is_free[:, :, None] & is_free[:, None, :], curvature, np.eye(len(is_free.T))
        )
        is_singular = np.linalg.eigvalsh(curvature)[:, 0] < SINGULAR_CURVATURE
        status[is_singular | (np.abs(step).max(axis=1) > max(DIVERGENCE_STEP, 10 * tol))] = DIVERGED
    status[solution.status == MAXITER] = MAXITER
    return solution._replace(params=params, step=step, status=status)
