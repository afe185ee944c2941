"""Profile likelihood intervals for any smooth quantity.

The log-likelihood minus the quadratic penalty ``penalty_weight * (quantity - target)**2 / 2`` is
maximized. For any weight the maximum lies exactly on the profile, so the search only moves the
target until the deviance reaches the critical value. Bounds and infinite estimates need no special
case, and all confidence limits are solved as one batch.

A limit is verified if the inner maximization converged and the root deviance equals the critical
value, or if the quantity reached its bound inside the confidence region. Any other limit is
recomputed by :mod:`rrmodels.solvers.bracketing`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rrmodels.likelihood.cells import select_replicates
from rrmodels.likelihood.objective import Derivatives, Objective
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.solvers.bracketing import (
    ROOT_TOLERANCE,
    ConstrainedProfile,
    is_at_bound,
    warn_failed_limits,
)
from rrmodels.solvers.newton import maximize_newton
from rrmodels.validation import Array

#: Maps parameters and each row's quantity index to values, gradients and Hessians.
#: A Hessian of zeros is allowed: it slows the search and does not change the limits.
Quantity = Callable[[Array, Array], Derivatives]

# An inner maximization has converged if its squared Newton decrement is under this tolerance.
_DECREMENT_TOLERANCE = 1e-4


def evaluate_quantity(quantity: Quantity, index: int, params: Array) -> Derivatives:
    """Evaluate the quantity number `index` at every row of `params`."""
    return quantity(params, np.full(len(params), index))


def make_linear_quantity(rows: Array) -> Quantity:
    """Return the quantities ``rows @ params``."""
    return lambda params, indices: Derivatives(
        (rows[indices] * params).sum(axis=1), rows[indices], np.zeros((1, 1, 1))
    )


@dataclass(frozen=True)
class _PenalizedObjective:
    objective: Objective
    quantity: Quantity
    quantity_index: Array
    replicate: Array
    target: Array
    penalty_weight: Array

    @property
    def space(self) -> ParameterSpace:
        return self.objective.space

    @property
    def size(self) -> Array:
        return select_replicates(self.objective.size, self.replicate)

    def evaluate(self, params: Array, indices: Array | None = None, order: int = 2) -> Derivatives:
        rows = slice(None) if indices is None else indices
        unpenalized = self.objective.evaluate(params, self.replicate[rows])
        value, gradient, hessian = self.quantity(params, self.quantity_index[rows])
        penalty_weight, residual = self.penalty_weight[rows], value - self.target[rows]
        curvature = gradient[:, :, None] * gradient[:, None, :] + residual[:, None, None] * hessian
        return Derivatives(
            unpenalized.value - 0.5 * penalty_weight * residual**2,
            unpenalized.gradient - (penalty_weight * residual)[:, None] * gradient,
            unpenalized.hessian - penalty_weight[:, None, None] * curvature,
        )


def find_profile_limits(
    objective: Objective,
    params: Array,
    quantity: Quantity,
    scale: Array,
    critical: Array | float,
    *,
    bounds: tuple[Array | float, Array | float] = (-np.inf, np.inf),
    replicate: Array | None = None,
    restarts: Sequence[Array] = (),
) -> Array:
    """Find where each quantity's signed root deviance reaches `critical`, on both sides.

    Parameters
    ----------
    objective : Objective
    params : ndarray, shape (replicates, parameters)
        The maxima.
    quantity : Quantity
    scale : ndarray, shape (quantities,)
        An approximate standard error of each quantity.
    critical : float or ndarray
        The normal quantile, such as 1.96.
    bounds : pair
        The range of the quantities. A limit that the data do not constrain is its bound.
    replicate : ndarray of int, optional
        The replicate that each quantity belongs to, if there are several.
    restarts : sequence of ndarray
        Additional starts, for an information matrix that is singular at `params`.

    Returns
    -------
    ndarray, shape (quantities, 2)
        A limit that cannot be verified is NaN, with a ConvergenceWarning.
    """
    count = len(scale)
    quantity_index, sign = np.repeat(np.arange(count), 2), np.tile([-1.0, 1.0], count)
    replicate_index = (np.zeros(count, dtype=int) if replicate is None else replicate)[
        quantity_index
    ]
    scale, critical_root = scale[quantity_index], np.broadcast_to(critical, count)[quantity_index]
    bound = np.column_stack([np.broadcast_to(limit, count) for limit in bounds]).ravel()
    maximum = objective.evaluate(params, order=0).value[replicate_index]
    inner_params = params[replicate_index]
    centre = quantity(inner_params, quantity_index).value
    penalty_weight, limits = 30 / scale**2, bound.astype(float)
    # The bracket, as distances of the target from the estimate.
    inner_distance, outer_distance = np.zeros(2 * count), np.full(2 * count, np.inf)
    last_distance = inner_distance.copy()
    last_root = inner_distance.copy()
    distance = critical_root * scale * 31 / 30
    tangent = np.zeros_like(inner_params)
    active = np.flatnonzero(np.abs(centre - bound) > 1e-9)
    is_verified = np.ones(2 * count, dtype=bool)
    # The most extreme point visited in the confidence region, from which the fallback starts.
    extreme_params, extreme_value = inner_params.copy(), centre.copy()
    for _ in range(80):
        if not len(active):
            break
        target = centre[active] + sign[active] * distance[active]
        predicted = (
            inner_params[active] + tangent[active] * (distance - inner_distance)[active, None]
        )
        starts = [_restore_feasibility(objective.space, predicted, inner_params[active])]
        if restarts:
            # If coefficients diverge together, the profile follows a ray through them.
            for point in (params[replicate_index[active]], inner_params[active]):
                reached = quantity(point, quantity_index[active]).value
                with np.errstate(over="ignore"):
                    ratio = np.clip(target / np.where(reached == 0, 1, reached), 0.01, 100)
                starts.append(objective.space.normalize(point * ratio[:, None]))
            starts += [
                inner_params[active],
                *(np.tile(start, (len(active), 1)) for start in restarts),
            ]
        arguments = (
            np.tile(values, len(starts))
            for values in (
                quantity_index[active],
                replicate_index[active],
                target,
                penalty_weight[active],
            )
        )
        runs = maximize_newton(
            _PenalizedObjective(objective, quantity, *arguments), np.concatenate(starts), 60, 1e-7
        )
        best = runs.value.reshape(len(starts), -1).argmax(axis=0) * len(active) + np.arange(
            len(active)
        )
        solution = runs.params[best]
        value = quantity(solution, quantity_index[active]).value
        loglike = objective.evaluate(solution, replicate_index[active], order=0).value
        root = np.sqrt(2 * np.maximum(maximum[active] - loglike, 0))

        is_extreme = (root < critical_root[active] + 1e-6) & (
            sign[active] * (value - extreme_value[active]) > 0
        )
        improved = active[is_extreme]
        extreme_params[improved], extreme_value[improved] = solution[is_extreme], value[is_extreme]
        is_inside = root < critical_root[active]
        was_retest = distance[active] == outer_distance[active]
        inner, outer = active[is_inside], active[~is_inside]
        tangent[inner] = (solution[is_inside] - inner_params[inner]) / (distance - inner_distance)[
            inner, None
        ]
        inner_distance[inner] = distance[inner]
        inner_params[inner] = solution[is_inside]
        outer_distance[outer] = distance[outer]
        outer_distance[active[is_inside & was_retest]] = np.inf
        is_open = np.isinf(outer_distance[active])
        is_distant = distance[active] > 1e3 * scale[active] + 3 * np.abs(centre[active])
        is_unlimited = is_inside & is_open & (is_distant | (np.abs(value - bound[active]) < 1e-9))
        limits[active] = np.where(is_unlimited, bound[active], value)
        is_closed = outer_distance[active] - inner_distance[active] < 1e-7 * scale[active]
        error = np.abs(root - critical_root[active])
        is_done = is_unlimited | is_closed | (error < 1e-7)
        is_verified[active] = (error < ROOT_TOLERANCE) & (
            runs.decrement[best] < _DECREMENT_TOLERANCE
        )
        if is_unlimited.any():
            has_reached = is_at_bound(value, centre[active], bound[active], scale[active])
            has_reached |= objective.space.is_at_cap(solution) & np.isinf(bound[active])
            is_verified[active[is_unlimited]] = has_reached[is_unlimited]

        with np.errstate(all="ignore"):
            root_slope = (root - last_root[active]) / (distance[active] - last_distance[active])
            secant = distance[active] + (critical_root[active] - root) / root_slope
        last_distance[active], last_root[active] = distance[active], root
        max_distance = np.where(is_open, 4 * inner_distance[active], outer_distance[active])
        fallback = np.where(is_open, max_distance, (inner_distance[active] + max_distance) / 2)
        distance[active] = np.where(
            (secant > inner_distance[active]) & (secant < max_distance), secant, fallback
        )
        # An outer point reached from a distant start may be a local maximum. If the profile stays
        # flat as the bracket shrinks, that target is retested from a closer start.
        needs_retest = is_inside & ~is_open & (root < 0.9 * critical_root[active])
        threshold: Array = np.minimum(0.02 * inner_distance[active], 0.5 * scale[active])
        needs_retest &= outer_distance[active] - inner_distance[active] < threshold
        distance[active[needs_retest]] = outer_distance[active[needs_retest]]
        active = active[~is_done]
    is_verified &= (sign * (limits - extreme_value) > -ROOT_TOLERANCE * scale) | (limits == bound)
    for index in np.flatnonzero(~is_verified):
        fallback_profile = ConstrainedProfile(
            objective,
            partial(evaluate_quantity, quantity, int(quantity_index[index])),
            maximum[index],
            scale[index],
            replicate_index[index],
        )
        start_params = np.vstack([extreme_params[index], params[replicate_index[index]], *restarts])
        limits[index] = fallback_profile.find_limit(
            start_params, centre[index], bound[index], critical_root[index]
        )
    warn_failed_limits(limits)
    return np.where(sign * (limits - centre) < 0, centre, limits).reshape(count, 2)


def _restore_feasibility(space: ParameterSpace, point: Array, fallback: Array) -> Array:
    """Return `point`, with the values of `fallback` where it violates a bound."""
    return space.normalize(np.where(space.bounded & (point <= 0), fallback, point))
