"""Maximization under linear equality constraints on unbounded parameters."""

from dataclasses import dataclass

import numpy as np

from rrmodels.likelihood.objective import Derivatives, Objective
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.solvers.multistart import select_best_solution
from rrmodels.solvers.newton import Solution, maximize_newton
from rrmodels.validation import Array


@dataclass(frozen=True)
class _ProjectedObjective:
    """`objective` at the projection of the parameters on the constraint's subspace."""

    objective: Objective
    projection: Array
    offset: Array

    @property
    def space(self) -> ParameterSpace:
        return self.objective.space

    @property
    def size(self) -> Array:
        return self.objective.size

    def evaluate(self, params: Array, indices: Array | None = None, order: int = 2) -> Derivatives:
        projection = self.projection
        value, gradient, hessian = self.objective.evaluate(
            params @ projection + self.offset, indices
        )
        # The gradient is 0 across the subspace, so any regular curvature there gives no step.
        fixed = self.size[0] * (np.eye(len(projection)) - projection)
        return Derivatives(value, gradient @ projection, projection @ hessian @ projection - fixed)


def maximize_constrained(
    objective: Objective, starts: Array, basis: Array, targets: Array
) -> Solution:
    """Maximize subject to ``params @ basis = targets``, and return the best of the `starts`.

    `basis`, (parameters, constraints), is orthonormal and is 0 in every bounded parameter.
    """
    projection, offset = np.eye(len(basis)) - basis @ basis.T, basis @ targets
    solutions = maximize_newton(
        _ProjectedObjective(objective, projection, offset), starts @ projection + offset
    )
    return select_best_solution(solutions)
