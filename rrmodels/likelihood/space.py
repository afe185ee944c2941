"""Parameter spaces, and unconstrained coordinates for the solvers.

A nonnegative parameter is represented by its square root. A maximum at 0 is then an interior
maximum, to which Newton's method converges quadratically. The square roots of probabilities that
sum to 1 lie on a sphere.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from rrmodels.validation import Array


@dataclass(frozen=True)
class ParameterSpace:
    """A mask of the parameters `bounded` below by 0, and one of the pairs in the `same_simplex`."""

    bounded: Array
    same_simplex: Array

    @classmethod
    def make_real(cls, size: int) -> ParameterSpace:
        """Return a space of `size` unbounded parameters."""
        return cls(np.zeros(size, dtype=bool), np.zeros((size, size)))

    @classmethod
    def make_nonnegative(cls, size: int) -> ParameterSpace:
        """Return a space of `size` nonnegative parameters."""
        return cls(np.ones(size, dtype=bool), np.zeros((size, size)))

    @classmethod
    def make_simplex(cls, size: int) -> ParameterSpace:
        """Return a space of `size` probabilities that sum to 1."""
        return cls(np.ones(size, dtype=bool), np.ones((size, size)))

    @classmethod
    def join(cls, spaces: Sequence[ParameterSpace]) -> ParameterSpace:
        """Concatenate spaces. The result has the class of the first."""
        if len(spaces) == 1:
            return spaces[0]
        bounded = np.concatenate([space.bounded for space in spaces])
        same_simplex = linalg.block_diag(*(space.same_simplex for space in spaces))
        return replace(spaces[0], bounded=bounded, same_simplex=same_simplex)

    @cached_property
    def is_flat(self) -> bool:
        """Whether no parameter has a bound."""
        return not self.bounded.any()

    @cached_property
    def in_simplex(self) -> Array:
        """A mask of the parameters that are probabilities. The others can diverge."""
        return self.same_simplex.diagonal() > 0

    @property
    def dimension(self) -> int:
        """The number of free parameters."""
        return len(self.bounded) - round((1 / self.same_simplex.sum(axis=0)[self.in_simplex]).sum())

    def to_roots(self, params: Array) -> Array:
        """Return the solvers' coordinates of `params`."""
        return np.where(self.bounded, np.sqrt(np.abs(params)), params)

    def from_roots(self, roots: Array) -> Array:
        """Return the parameters at the solvers' coordinates `roots`."""
        return self.normalize(np.where(self.bounded, roots * roots, roots))

    def normalize(self, params: Array) -> Array:
        """Scale each simplex to sum to 1."""
        return params / np.where(self.in_simplex, params @ self.same_simplex, 1)

    def move(self, params: Array, step: Array) -> Array:
        """Take a step in the solvers' coordinates."""
        if self.is_flat:
            return params + step
        roots = self.to_roots(params)
        squared = np.abs(params + 2 * roots * step)
        squared = np.where(self._is_curved(params), (roots + step) ** 2, squared)
        return self.normalize(np.where(self.bounded, squared, params + step))

    def _is_curved(self, params: Array) -> Array:
        """Mask the parameters that step in their root. Large ones step linearly, to diverge."""
        return self.bounded & (self.in_simplex | (params < 3))

    def subtract_multipliers(self, params: Array, gradient: Array) -> Array:
        """Return the gradient minus each simplex's Lagrange multiplier."""
        return gradient - (params * gradient) @ self.same_simplex

    def transform_derivatives(
        self, params: Array, gradient: Array, hessian: Array, size: Array
    ) -> tuple[Array, Array]:
        """Return the gradient and minus the Hessian in the solvers' coordinates.

        The objective is constant along a sphere's radius, so that curvature is set to `size`.
        """
        if self.is_flat:
            return gradient, -hessian
        roots, reduced = self.to_roots(params), self.subtract_multipliers(params, gradient)
        jacobian = np.where(self.bounded, 2 * roots, 1)
        curvature = -jacobian[:, :, None] * hessian * jacobian[:, None, :]
        diagonal = np.arange(len(self.bounded))
        curvature[:, diagonal, diagonal] -= 2 * reduced * self._is_curved(params)
        if self.in_simplex.any():
            radial = roots[:, :, None] * roots[:, None, :] * self.same_simplex
            tangent = np.eye(len(diagonal)) - radial
            curvature = tangent @ curvature @ tangent + size[:, None, None] * radial
        return jacobian * reduced, curvature

    def move_off_bounds(self, params: Array) -> Array:
        """Return `params` just inside their range, where every row is possible."""
        return self.normalize(np.where(self.is_at_bound(params), 1e-3, params))

    def is_at_bound(self, params: Array) -> Array:
        """Return a mask of the parameters that are at their bound of 0."""
        return self.bounded & (params <= 0)

    def is_at_cap(self, params: Array) -> Array:
        """Return a mask of the rows in which a parameter is at a cap that stands for infinity."""
        return np.zeros(len(params), dtype=bool)

    def compute_tangent_projection(self, params: Array) -> Array:
        """Return the projection onto directions that preserve simplex sums and zeros."""
        free = (~self.is_at_bound(params)).astype(float)
        pairs = free[..., :, None] * free[..., None, :] * self.same_simplex
        member_count = np.maximum(pairs.sum(axis=-1, keepdims=True), 1)
        return free[..., None] * np.eye(len(self.bounded)) - pairs / member_count
