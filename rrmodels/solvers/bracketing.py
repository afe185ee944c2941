"""One profile likelihood confidence limit, by bracketing the root of the constrained deviance.

This is the fallback of the faster searches. It needs only the gradient of the quantity, and no
concavity of the profile.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import optimize

from rrmodels.exceptions import ConvergenceWarning, warn
from rrmodels.likelihood.objective import Derivatives, Objective
from rrmodels.validation import Array

#: At a verified limit, the root deviance is within this tolerance of the critical value.
ROOT_TOLERANCE = 1e-4
# A limit within this fraction of `scale` of a finite bound is that bound.
_BOUND_TOLERANCE = 1e-4
_MAX_STEPS = 60


def is_at_bound(value: Array, estimate: Array, bound: Array, scale: Array) -> Array:
    """Return a mask of the values that are at a finite `bound`, or far towards an infinite one."""
    is_far = np.abs(value - estimate) > 500 * scale + np.abs(estimate)
    return np.where(np.isinf(bound), is_far, np.abs(value - bound) < _BOUND_TOLERANCE * scale)


def warn_failed_limits(limits: Array) -> None:
    """Issue a ConvergenceWarning if any of the confidence `limits` is NaN."""
    if failure_count := int(np.isnan(limits).sum()):
        warn(
            f"The profile likelihood search did not converge for {failure_count} of "
            f"{limits.size} confidence limits, which are NaN. Fit fewer parameters, or pass "
            "penalty='normal' to fit().",
            ConvergenceWarning,
        )


@dataclass(frozen=True)
class ConstrainedProfile:
    """The profile of `quantity` in one `replicate`, whose maximum log-likelihood is `maximum`."""

    objective: Objective
    quantity: Callable[[Array], Derivatives]
    maximum: float
    scale: float
    replicate: int = 0

    def _maximize(self, target: float, start: Array) -> tuple[float, Array, bool]:
        """Return the deviance where the quantity is `target`, the parameters and the convergence.

        The deviance is infinite if the solver did not satisfy the constraints.
        """
        space, replicate = self.objective.space, np.array([self.replicate])
        # In these units the curvature is of the order of SLSQP's initial identity matrix.
        unit = np.where(space.in_simplex, 1, 5) * self.objective.size.max() ** -0.5
        sums = np.unique(space.same_simplex[space.in_simplex], axis=0)

        def compute_loss(point: Array) -> tuple[float, Array]:
            value, gradient, _ = self.objective.evaluate(unit * point[None], replicate, order=1)
            return self.maximum - value[0], -unit * gradient[0]

        @lru_cache(1)
        def compute_constraints(key: bytes) -> tuple[Array, Array]:
            params = unit * np.frombuffer(key)
            value, gradient, _ = self.quantity(params[None])
            residuals = np.append((value - target) / self.scale, sums @ params - 1)
            return residuals, unit * np.vstack([gradient / self.scale, sums])

        solution = optimize.minimize(
            compute_loss,
            start / unit,
            method="SLSQP",
            jac=True,
            bounds=optimize.Bounds(np.where(space.bounded, 1e-12, -np.inf), np.inf),
            constraints={
                "type": "eq",
                "fun": lambda point: compute_constraints(point.tobytes())[0],
                "jac": lambda point: compute_constraints(point.tobytes())[1],
            },
            options={"maxiter": 300, "ftol": 1e-9},
        )
        violation = np.abs(compute_constraints(solution.x.tobytes())[0]).max()
        is_feasible = violation < 1e-6 and np.isfinite(solution.fun)
        deviance = 2 * solution.fun if is_feasible else np.inf
        return deviance, unit * solution.x, bool(is_feasible and solution.success)

    def _interpolate(self, target: float, inner_params: Array, outer_params: Array) -> Array:
        """Return the point between `inner_params` and `outer_params` whose quantity is `target`."""

        def compute_point(fraction: float) -> Array:
            return inner_params + fraction * (outer_params - inner_params)

        def compute_residual(fraction: float) -> float:
            return self.quantity(compute_point(fraction)[None]).value[0] - target

        if not compute_residual(0) * compute_residual(1) < 0:
            return outer_params
        return compute_point(optimize.brentq(compute_residual, 0, 1, disp=False))

    @np.errstate(all="ignore")
    def find_limit(self, starts: Array, estimate: float, bound: float, critical: float) -> float:
        """Return the limit between `estimate` and `bound`, or NaN if it cannot be verified.

        The first row of `starts` must be inside the confidence region. A target is inside if any
        start reaches it with a root deviance under `critical`, and outside if none does.
        """
        sign, inner_params = np.sign(bound - estimate), starts[0]
        inner, outer = float(self.quantity(starts[:1]).value[0]), bound
        outer_params: Array | None = None
        is_bracketed, step, previous = False, self.scale / 2, (estimate, 0.0)
        target = inner + sign * min(step, 0.9 * abs(bound - inner))
        for _ in range(_MAX_STEPS):
            if is_at_bound(*np.array([inner, estimate, bound, self.scale])):
                return bound
            # Diverging coefficients follow a ray, and have no gradient until they are shrunk.
            ratio = np.clip(target / inner, 0.01, 100) if inner else 1
            shrinkage = np.minimum(1, np.array([100, 20]) / np.abs(inner_params).max())
            rescaled = np.outer(list(dict.fromkeys([1, ratio, *shrinkage])), inner_params)
            candidates = [*self.objective.space.normalize(rescaled), *starts[1:]]
            if outer_params is not None:
                # A feasible start, since SLSQP cannot leave a plateau of the quantity.
                candidates.insert(0, self._interpolate(target, inner_params, outer_params))
            runs = []
            for start in candidates:
                runs.append(self._maximize(target, start))
                if runs[-1][0] < (critical - ROOT_TOLERANCE) ** 2:
                    break
            deviance, params, _ = min(runs, key=lambda run: run[0])
            root = np.sqrt(max(deviance, 0))
            is_converged = any(success and value < deviance + 1e-5 for value, _, success in runs)
            if is_converged and abs(root - critical) < ROOT_TOLERANCE / 10:
                return target
            if root < critical:
                # The outer limit was a local maximum if a closer start now reaches it.
                is_bracketed &= target != outer
                inner, inner_params = target, params
            else:
                if abs(target - inner) < 1e-5 * self.scale:
                    # The deviance can be too steep to match, as at a probability of 1e-20.
                    return target if is_converged else np.nan
                outer, is_bracketed = target, True
                outer_params = params if np.isfinite(deviance) else outer_params
            secant = target + (critical - root) * (target - previous[0]) / (root - previous[1])
            previous = target, root
            if is_bracketed:
                if root < critical - 0.01 and abs(outer - inner) < 1e-3 * self.scale:
                    target = outer
                else:
                    is_usable = 1e-3 < (secant - inner) / (outer - inner) < 1 - 1e-3
                    target = secant if is_usable else (inner + outer) / 2
            else:
                step *= 2
                target = inner + sign * min(step, 0.9 * abs(bound - inner))
        return np.nan
