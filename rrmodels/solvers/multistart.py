"""Maximization from several starts, with restarts that detect a higher supremum."""

from typing import Any, NamedTuple

import numpy as np

from rrmodels.likelihood.category_models import TINY, BinaryModel
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.solvers.em import maximize_em
from rrmodels.solvers.newton import DIVERGED, LOCAL, MAXITER, Solution, maximize_newton
from rrmodels.solvers.options import DEFAULT_OPTIONS, SolverOptions
from rrmodels.solvers.scipy_methods import SCIPY_METHODS, maximize_scipy
from rrmodels.validation import Array

#: Log-likelihoods this close count as the same maximum.
LOGLIKE_TOLERANCE = 1e-6

# With less summed Fisher weight per coefficient than this, another maximum may be higher.
# Several truths share the weight, so they need only half as much each.
_MIN_FISHER_WEIGHT = 5
_SPLIT_COUNT, _DIRECTION_COUNT = 9, 64
# With more coefficients, restarts would take minutes and cover few of the directions.
_MAX_RESTART_SIZE = 200


class SearchResult(NamedTuple):
    """The best solution as a batch of one, its iteration counts, and each start's final value."""

    best: Solution
    iterations: int
    newton_iterations: int
    start_values: Array


def _get_keywords(options: SolverOptions) -> dict[str, Any]:
    """Return the options that override a solver's defaults."""
    keywords = {"maxiter": options.maxiter, "tol": options.tol, "callback": options.callback}
    return {name: value for name, value in keywords.items() if value is not None}


def run_first_stage(
    likelihood: Likelihood, starts: Array, options: SolverOptions
) -> tuple[Array, Array, Array]:
    """Run ``options.method`` from each row of `starts`, without the final Newton refinement.

    Return the parameters, the iteration counts, and a mask of the runs that ended before `maxiter`.
    """
    keywords = _get_keywords(options)
    if options.method == "newton":
        solution = maximize_newton(likelihood, starts, **keywords)
        return solution.params, solution.iterations, solution.status != MAXITER
    if options.method == "em":
        return maximize_em(likelihood, starts, **keywords)
    return maximize_scipy(likelihood, starts, options.method, options.maxfun, **keywords)


def maximize(
    likelihood: Likelihood, starts: Array, options: SolverOptions = DEFAULT_OPTIONS
) -> SearchResult:
    """Maximize from each row of `starts`, and then restart if a higher maximum may exist.

    The status depends on the last Newton step, so Newton's method at its default tolerance refines
    the solution of any other method or tolerance, unless every run reached ``options.maxiter``.
    """
    if options.method == "newton" and options.tol is None:
        solution = maximize_newton(likelihood, starts, **_get_keywords(options))
        iterations = solution.iterations
    else:
        params, iterations, is_done = run_first_stage(likelihood, starts, options)
        if options.maxiter is None or is_done.any():
            solution = maximize_newton(likelihood, params)
        else:
            solution = maximize_newton(likelihood, params, maxiter=0)
            solution.status[:] = MAXITER
    if options.method in SCIPY_METHODS and (solution.status == DIVERGED).any():
        # A line search can overshoot a finite maximum, into a region with a gradient of 0.
        retry = maximize_newton(likelihood, starts)
        is_higher = retry.value > solution.value + LOGLIKE_TOLERANCE
        for values, retry_values in zip(solution, retry, strict=True):
            values[is_higher] = retry_values[is_higher]
    run = int(_find_first_maximum(solution.value, 1e-3 * LOGLIKE_TOLERANCE))
    best = solution.take([run])
    if options.has_restarts and best.status[0] != MAXITER and _needs_restarts(likelihood, best):
        best = _run_restarts(likelihood, best, starts[:1])
    return SearchResult(best, int(iterations[run]), int(solution.iterations[run]), solution.value)


def select_best_solution(solutions: Solution) -> Solution:
    """Return the highest of `solutions`, preferring a converged run to one that only equals it."""
    values = solutions.value - LOGLIKE_TOLERANCE * (solutions.status == MAXITER)
    return solutions.take([int(values.argmax())])


def _find_first_maximum(values: Array, tolerance: float = LOGLIKE_TOLERANCE / 2) -> Array:
    """Return the first index on the last axis whose value is within `tolerance` of the maximum.

    Rounding errors depend on the order of the rows, and so must not break ties.
    """
    return np.argmax(values >= values.max(axis=-1, keepdims=True) - tolerance, axis=-1)


def _is_saturated(exog: Array) -> bool:
    """Return whether `exog` has as many distinct rows as columns."""
    column_count = exog.shape[1]
    # The first rows allow an early exit.
    return all(
        len(np.unique(rows.round(9), axis=0)) <= column_count
        for rows in (exog[: 20 * column_count], exog)
    )


def _needs_restarts(likelihood: Likelihood, best: Solution) -> bool:
    model = likelihood.category_model
    slopes = slice(model.constant_count, model.size)
    if likelihood.precision is not None or model.column_count < 2 - bool(model.constant_count):
        return False
    if model.size > _MAX_RESTART_SIZE:
        return False
    # Each whitened column has a mean square of 1, so its curvature is the summed Fisher weight.
    weight = -best.hessian[0].diagonal()[slopes].reshape(model.predictor_count, -1)
    min_weight = _MIN_FISHER_WEIGHT if isinstance(model, BinaryModel) else _MIN_FISHER_WEIGHT / 2
    if best.status[0] != DIVERGED and weight.max(axis=1).min() >= min_weight * model.column_count:
        return False
    # With a coefficient for each distinct row, the likelihood factors into unimodal terms.
    is_coupled = bool(model.constant_count or likelihood.measurements)
    return is_coupled or not _is_saturated(likelihood.cells.exog)


def _run_restarts(likelihood: Likelihood, best: Solution, null: Array) -> Solution:
    """Restart from large coefficients. Return the best finite maximum, LOCAL if it is exceeded."""
    is_trait = np.arange(best.params.shape[1]) < likelihood.category_model.size
    starts = [null, *(np.where(is_trait, scale * best.params, best.params) for scale in (3, 10))]
    if isinstance(likelihood.category_model, BinaryModel):
        steep = _compute_split_starts(likelihood, best.params[0, is_trait])
    else:
        steep = 10 * _draw_directions(_SPLIT_COUNT, likelihood.category_model.size)
        steep = np.where(likelihood.category_model.space.bounded, np.abs(steep), steep)
    candidates = np.vstack(
        [*starts, np.hstack([steep, best.params[[0] * len(steep)][:, ~is_trait]])]
    )
    candidates = likelihood.space.normalize(candidates)
    if best.status[0] != DIVERGED:
        # A coarse maximization eliminates nearly all candidates.
        coarse = maximize_newton(likelihood, candidates, 40, 1e-2, 2e-3 / likelihood.size[0])
        is_same = np.abs(coarse.params - best.params).max(axis=1) < 0.02
        candidates = coarse.params[(coarse.value > best.value - 0.5) & ~is_same]
    if not len(candidates):
        return best
    others = maximize_newton(likelihood, candidates, maxiter=100)
    solution = Solution(*(np.concatenate(arrays) for arrays in zip(best, others, strict=True)))
    # Ties go to the first run.
    loglike = solution.value + LOGLIKE_TOLERANCE * (np.arange(len(solution.value)) == 0)
    is_finite = solution.status < DIVERGED
    if not is_finite[0] and not is_finite[_find_first_maximum(loglike)]:
        completed = np.where(solution.status == MAXITER, -np.inf, loglike)
        return solution.take([int(_find_first_maximum(completed))])
    index = int(_find_first_maximum(np.where(is_finite, loglike, -np.inf)))
    if loglike.max() > loglike[index] + LOGLIKE_TOLERANCE:
        solution.status[index] = LOCAL
    return solution.take([index])


def _draw_directions(count: int, size: int) -> Array:
    """Draw isotropic directions. The seed is fixed, so the fit is deterministic."""
    return np.random.default_rng(0).standard_normal((count, size))


def _compute_split_starts(likelihood: Likelihood, fitted: Array) -> Array:
    """Return large coefficients for the best hyperplanes that separate the two truths."""
    exog, weights = likelihood.cells.exog, likelihood.weights[0]
    logs = np.log(np.maximum(likelihood.cells.conditional_likelihood[:, 0], TINY))
    gain, k = weights * (logs[1] - logs[0]), exog.shape[1]
    constant = likelihood.constant
    directions = np.vstack(
        [fitted, np.eye(k)[:_DIRECTION_COUNT], _draw_directions(_DIRECTION_COUNT * (k > 2), k)]
    )
    directions -= np.outer(directions @ constant, constant)
    lengths = np.linalg.norm(directions, axis=1)
    directions = directions[lengths > 1e-6] / lengths[lengths > 1e-6, None]
    values: dict[int, list[Array]] = {-1: [], 1: []}
    thresholds: dict[int, list[Array]] = {-1: [], 1: []}
    for batch in np.array_split(directions, min(len(directions), 1 + len(exog) // 10_000)):
        index, rows = batch @ exog.T, np.arange(len(batch))
        order = index.argsort(axis=1)
        index, cumulative = index[rows[:, None], order], gain[order].cumsum(axis=1)
        increments = np.diff(index, axis=1)
        for sign, value in ((-1, cumulative[:, :-1]), (1, cumulative[:, -1:] - cumulative[:, :-1])):
            value = np.where(increments > 1e-9, value, -np.inf)
            split = _find_first_maximum(value)
            increment = np.maximum(increments[rows, split], 1e-9)
            threshold = batch - np.outer(index[rows, split] + increment / 2, constant)
            thresholds[sign].append(sign * np.clip(4 / increment, 10, 1e4)[:, None] * threshold)
            values[sign].append(value[rows, split])
    distinct = np.unique(np.concatenate(values[-1] + values[1]).round(6), return_index=True)[1]
    top = np.concatenate(thresholds[-1] + thresholds[1])[distinct[::-1][:_SPLIT_COUNT]]
    # A copy with a smaller norm has enough gradient to rotate the hyperplane.
    return np.vstack([top[:2], top * np.minimum(1, 15 / np.linalg.norm(top, axis=1))[:, None]])
