"""The interface between a log-likelihood and the solvers."""

from typing import NamedTuple, Protocol

from rrmodels.likelihood.space import ParameterSpace
from rrmodels.validation import Array

#: Curvature per respondent below which the Hessian is treated as singular.
SINGULAR_CURVATURE = 1e-10
#: A last Newton step longer than this shows divergence. The gradient cannot: it vanishes too.
DIVERGENCE_STEP = 1e-4


class Derivatives(NamedTuple):
    """The value, gradient and Hessian of each replicate. Those above `order` are not computed."""

    value: Array
    gradient: Array
    hessian: Array


class Objective(Protocol):
    """A batch of log-likelihoods that share one parameter space."""

    @property
    def space(self) -> ParameterSpace:
        """The parameter space."""

    @property
    def size(self) -> Array:
        """The number of respondents, for all replicates or for each. Tolerances scale with it."""

    def evaluate(
        self, params: Array, replicates: Array | None = None, order: int = 2
    ) -> Derivatives:
        """Evaluate `replicates` (all if None), with derivatives up to `order`."""
