"""The minimizers of scipy.optimize, in unconstrained coordinates."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from rrmodels.likelihood.objective import Objective
from rrmodels.validation import Array

#: scipy's local minimizer for each of statsmodels' method names.
SCIPY_METHODS = {
    "bfgs": "BFGS",
    "nm": "Nelder-Mead",
    "lbfgs": "L-BFGS-B",
    "powell": "Powell",
    "cg": "CG",
    # The line search of Newton-CG overshoots into non-concave regions, where it stalls.
    "ncg": "trust-ncg",
    "basinhopping": "BFGS",
    "minimize": "BFGS",
}


@np.errstate(all="ignore")
def maximize_scipy(
    objective: Objective,
    start: Array,
    method: str,
    maxfun: int | None = None,
    maxiter: int = 500,
    tol: float = 1e-7,
    callback: Callable[[Array], object] | None = None,
) -> tuple[Array, Array, Array]:
    """Minimize minus the log-likelihood per respondent by `method`, from each row of `start`.

    With `tol` under the default, rounding errors make BFGS's line searches fail after dozens of
    evaluations. Return the parameters, the iteration counts, and a mask of the runs that ended
    before `maxiter`.
    """
    space, size = objective.space, objective.size[0]
    has_gradient = method not in ("nm", "powell")
    settings = {"method": SCIPY_METHODS[method], "jac": has_gradient, "tol": tol}
    settings |= {"hess": "2-point"} if method == "ncg" else {}
    options = {"maxiter": maxiter}
    if maxfun and method in ("nm", "powell", "lbfgs"):
        options["maxfun" if method == "lbfgs" else "maxfev"] = maxfun
    roots, iterations = space.to_roots(start), np.zeros(len(start), dtype=int)

    def compute_loss(point: Array) -> Any:
        params = space.from_roots(point[None])
        value, gradient, _ = objective.evaluate(params, order=int(has_gradient))
        if not has_gradient:
            return -value[0] / size
        squared_norm = np.where(space.in_simplex, (point * point) @ space.same_simplex, 1)
        jacobian = np.where(space.bounded, 2 * point / squared_norm, 1)
        return -value[0] / size, -jacobian * space.subtract_multipliers(params, gradient)[0] / size

    def report_iteration(point: Array, *_: object) -> None:
        if callback is not None and index == 0:
            callback(space.from_roots(point))

    # Some of scipy's methods do one iteration even if maxiter is 0.
    for index in range(len(start) if maxiter else 0):
        if method == "basinhopping":
            run = optimize.basinhopping(
                compute_loss,
                roots[index],
                maxiter,
                T=1 / size,
                minimizer_kwargs=settings,
                callback=report_iteration,
                niter_success=5,
                rng=0,
            )
        else:
            # scipy's initial simplex scales with the start, and is degenerate at 0.
            simplex = roots[index] + 0.2 * np.eye(len(roots[index]) + 1, len(roots[index]), -1)
            run = optimize.minimize(
                compute_loss,
                roots[index],
                callback=report_iteration,
                options=options | ({"initial_simplex": simplex} if method == "nm" else {}),
                **settings,
            )
        roots[index], iterations[index] = run.x, run.nit
    return space.from_roots(roots), iterations, iterations < maxiter
