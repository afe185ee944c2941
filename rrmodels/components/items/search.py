"""Multistart maximization of a multimodal latent class likelihood."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from rrmodels.estimation.spec import ModelSpec
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.solvers.multistart import run_first_stage
from rrmodels.solvers.newton import Solution, maximize_newton
from rrmodels.solvers.options import DEFAULT_OPTIONS, SolverOptions
from rrmodels.validation import Array

# The cycle count and the score tolerance at which EM switches to Newton's method.
_EM_CYCLES, _EM_TOLERANCE = 10, 1e-5
_EM_OPTIONS = SolverOptions("em")
# Array entries in one batch of starts.
_BATCH_SIZE = 2**21


def _split_starts(starts: Array, entry_count: int) -> list[Array]:
    size = max(1, _BATCH_SIZE // entry_count)
    return [starts[first : first + size] for first in range(0, len(starts), size)]


def refine_with_newton(likelihood: Likelihood, starts: Array) -> Solution:
    """Run Newton's method from each start. Starts that nearly coincide share one run."""
    k = starts.shape[1]
    representatives = [(np.abs(starts - start).max(axis=1) < 3e-3).argmax() for start in starts]
    distinct, indices = np.unique(representatives, return_inverse=True)
    entry_count = k * (len(likelihood.cells) * likelihood.category_model.truth_count + 10 * k)
    runs = [maximize_newton(likelihood, b) for b in _split_starts(starts[distinct], entry_count)]
    return Solution(*map(np.concatenate, zip(*runs, strict=True))).take(indices)


def maximize_from_starts(
    likelihood: Likelihood, starts: Array, options: SolverOptions = _EM_OPTIONS
) -> tuple[Solution, Array]:
    """Maximize from each start. Return the solutions, and the iterations of ``options.method``."""
    if options == DEFAULT_OPTIONS:
        solution = refine_with_newton(likelihood, starts)
        return solution, solution.iterations
    if options.method == "em":
        # The more parameters, the more cycles one Newton step costs.
        maxiter = max(_EM_CYCLES, starts.shape[1] // 4)
        options = replace(options, maxiter=maxiter, tol=options.tol or _EM_TOLERANCE)
    entry_count = 4 * len(likelihood.cells) * likelihood.category_model.truth_count
    runs = [run_first_stage(likelihood, b, options) for b in _split_starts(starts, entry_count)]
    params, iterations, _ = map(np.concatenate, zip(*runs, strict=True))
    return refine_with_newton(likelihood, params), iterations


def move_inside(spec: ModelSpec, params: Array) -> Array:
    """Move `params` into the interior, since a parameter on a bound is a fixed point of EM."""
    return spec.space.normalize(np.where(spec.space.bounded, np.maximum(params, 1e-4), params))


def maximize_exchanged(spec: ModelSpec, likelihood: Likelihood, params: Array) -> Solution:
    """Maximize again with each pair of classes exchanged.

    The items' likelihood is invariant to label switching. Only the answer identifies the labels.
    """
    model, block = spec.category_model, spec.slices["items"]
    proportions = likelihood.compute_posterior(params[None])[0][:, 0] @ likelihood.weights[0]
    proportions = (proportions + 0.5) / (proportions + 0.5).sum()
    pairs = list(combinations(range(model.truth_count), 2))
    starts = np.tile(params, (len(pairs), 1))
    for start, pair in zip(starts, pairs, strict=True):
        order = np.arange(model.truth_count)
        order[list(pair)] = pair[::-1]
        start[: model.size] = model.compute_start(proportions[order], spec.likelihood.constant)
        start[block] = params[block].reshape(-1, model.truth_count)[:, order].ravel()
    return refine_with_newton(likelihood, move_inside(spec, starts))
