"""Profile intervals as the range of a quantity over the likelihood's confidence region.

This is slower than :mod:`rrmodels.solvers.profile`, but also serves ratios of empty cells, which
no small step from the estimate can move.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from scipy import optimize, special

from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.intervals import approximate_fit_design_effect
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.likelihood.objective import Derivatives
from rrmodels.solvers.bracketing import ROOT_TOLERANCE, ConstrainedProfile
from rrmodels.solvers.profile import Quantity, evaluate_quantity
from rrmodels.validation import Array

# A value within this tolerance of 0 or 1 is on that bound.
_BOUND_TOLERANCE = 1e-9
_VERTEX_COUNT, _STEPS = 4, 0.6 ** np.arange(50)


def _compute_design_effect(spec: ModelSpec, fit: Estimate, gradient: Array) -> float:
    if fit.sampling is None:
        return 1.0
    if fit.status == "converged":
        return float(gradient @ fit.cov @ gradient / (gradient @ fit.bread @ gradient))
    return approximate_fit_design_effect(spec, fit, fit.sampling)


class ConfidenceRegion:
    """The parameters whose signed root deviance is within `critical`.

    `null` holds the truths' probabilities under the null hypothesis, an additional start.
    """

    def __init__(self, spec: ModelSpec, fit: Estimate, critical: float, null: Array) -> None:
        self.spec, self.fit, self.critical = spec, fit, critical
        self.likelihood = spec.build_likelihood(fit.weights, fit.prior_sd)
        self.max_llf = self.likelihood.evaluate(fit.params[None], order=0).value[0]
        # Paths from the estimate to the uniform table, the null, and tables near a vertex.
        model, k = spec.category_model, spec.category_model.truth_count
        vertices = 0.04 / k + 0.96 * np.eye(k)[:_VERTEX_COUNT]
        tables = np.vstack([np.full(k, 1 / k), 1e-3 / k + 0.999 * null, vertices])
        targets = np.tile(spec.compute_starts()[0], (len(tables), 1))
        constant = spec.likelihood.constant
        targets[:, : model.size] = [model.compute_start(table, constant) for table in tables]
        self.paths = fit.params + _STEPS[:, None] * (targets - fit.params)[:, None]
        self.path_llf = np.array([self.likelihood.evaluate(p, order=0).value for p in self.paths])

    def find_limit(self, quantity: Quantity, index: int, side: int) -> float:
        """Return the lowest (`side` 0) or the highest value of a quantity that lies in [0, 1].

        The result is NaN if no search converges to a limit that can be verified.
        """
        evaluate, sign = partial(evaluate_quantity, quantity, index), 2 * side - 1
        centre = evaluate(self.fit.params[None])
        effect = _compute_design_effect(self.spec, self.fit, centre.gradient[0])
        llf_drop = self.critical**2 / 2 * effect
        if abs(centre.value[0] - side) < _BOUND_TOLERANCE:
            return side
        # A ratio can have several local maxima in the region. Every start is off the bounds.
        is_inside = self.path_llf >= self.max_llf - 0.95 * llf_drop
        starts = self.paths[np.arange(len(is_inside)), is_inside.argmax(axis=1)]
        is_regular = self.fit.status == "converged" and self.spec.has_covariates
        min_llf = self.max_llf - llf_drop
        search = partial(_maximize_constrained, self.likelihood, min_llf, evaluate, sign)
        searches = map(search, starts[: 1 if is_regular else None])
        runs = [(centre.value[0], self.fit.params, False), *filter(None, searches)]
        limit, params, _ = max(runs, key=lambda run: sign * run[0])
        if abs(limit - side) < _BOUND_TOLERANCE:
            return side
        if any(is_verified and abs(value - limit) < 1e-5 for value, _, is_verified in runs):
            return float(limit)
        scale = self.likelihood.size[0] ** -0.5
        profile = ConstrainedProfile(self.likelihood, evaluate, self.max_llf, scale)
        critical = np.sqrt(2 * llf_drop)
        return profile.find_limit(np.vstack([params, starts]), centre.value[0], side, critical)


def _maximize_constrained(
    likelihood: Likelihood,
    min_llf: float,
    quantity: Callable[[Array], Derivatives],
    sign: int,
    start: Array,
) -> tuple[float, Array, bool] | None:
    """Maximize `sign` times the quantity's logit, subject to a log-likelihood above `min_llf`.

    Returns the quantity, the parameters, and whether the solver converged with the constraint
    active. Returns None if the final point is infeasible.
    """
    space, scale = likelihood.space, likelihood.size[0] ** -0.5

    @lru_cache(1)
    def evaluate(key: bytes) -> tuple[Array, Array]:
        """Return the objective and the constraint's slack, with their gradients."""
        roots = np.frombuffer(key) * scale
        params = space.from_roots(roots[None])
        estimand, loglike = quantity(params), likelihood.evaluate(params, order=1)
        value = np.clip(estimand.value[0], 1e-11, 1 - 1e-11)
        # On a bound the objective has a gradient of 0, which stops the search.
        rate = -sign * (value == estimand.value[0]) / value / (1 - value)
        gradients = np.vstack([rate * estimand.gradient, loglike.gradient])
        lengths = np.where(space.in_simplex, roots**2 @ space.same_simplex, 1)
        chain = scale * np.where(space.bounded, 2 * roots / lengths, 1)
        values = np.array([-sign * special.logit(value), loglike.value[0] - min_llf])
        return values, space.subtract_multipliers(params, gradients) * chain

    def make_component(order: int, row: int) -> object:
        return lambda point: evaluate(point.tobytes())[order][row]

    solution = optimize.minimize(
        make_component(0, 0),
        space.to_roots(start) / scale,
        method="SLSQP",
        jac=make_component(1, 0),
        constraints={"type": "ineq", "fun": make_component(0, 1), "jac": make_component(1, 1)},
        options={"maxiter": 100, "ftol": 1e-8},
    )
    objective, slack = evaluate(solution.x.tobytes())[0]
    if not (slack > -ROOT_TOLERANCE and np.isfinite(objective)):
        return None
    is_verified = solution.success and slack < ROOT_TOLERANCE
    return special.expit(-sign * objective), space.from_roots(solution.x * scale), is_verified
