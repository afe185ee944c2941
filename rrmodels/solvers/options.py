"""The solver arguments of ``fit()``."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rrmodels.solvers.scipy_methods import SCIPY_METHODS
from rrmodels.validation import Array, check_choice, describe_value, read_integer, read_number

METHODS = ("newton", "em", *SCIPY_METHODS)


@dataclass(frozen=True)
class SolverOptions:
    """Validated options of :func:`rrmodels.solvers.multistart.maximize`.

    Attributes
    ----------
    method : str
        One of `METHODS`.
    maxiter : int, optional
        The iteration limit of `method`. A run that reaches it has the status ``"maxiter"``.
    tol : float, optional
        The convergence tolerance of `method`. Newton's method then refines the solution.
    callback : callable, optional
        Called with the 1-D parameters of the first start after each iteration of `method`.
    has_restarts : bool
        Whether to search for a higher maximum if the coefficients are weakly identified.
    maxfun : int, optional
        The evaluation limit of those of scipy's methods that have one.
    """

    method: str = "newton"
    maxiter: int | None = None
    tol: float | None = None
    callback: Callable[[Array], object] | None = None
    has_restarts: bool = True
    maxfun: int | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        if self.maxiter is not None:
            object.__setattr__(self, "maxiter", read_integer("maxiter", self.maxiter, 0))
        if self.maxfun is not None:
            read_integer("maxfun", self.maxfun)
        if self.tol is not None and read_number("tol", self.tol) <= 0:
            raise ValueError(f"tol must be positive, got {self.tol}.")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, got {describe_value(self.callback)}.")
        if not isinstance(self.has_restarts, bool | np.bool_):
            raise TypeError(
                f"has_restarts must be True or False, got {describe_value(self.has_restarts)}."
            )


#: Newton's method with its defaults.
DEFAULT_OPTIONS = SolverOptions()
