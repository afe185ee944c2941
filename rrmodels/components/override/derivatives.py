"""Central differences of a model's functions, along its whitened coordinates."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg
from statsmodels.tools.numdiff import approx_hess2

from rrmodels.estimation.spec import ModelSpec
from rrmodels.validation import Array

# Near the cube root and the fourth root of the machine epsilon.
_GRADIENT_STEP, _HESSIAN_STEP = 1e-5, 2e-4


class NumericalDerivatives:
    """Derivatives at the public `params` of `spec`, followed by any extra parameters."""

    def __init__(self, spec: ModelSpec, params: Any) -> None:
        matrix, self.params = spec.parameters.matrix, np.asarray(params, dtype=float)
        is_used, extras = matrix.any(axis=0), self.params[len(matrix) :]
        self.basis = linalg.block_diag(matrix[:, is_used], np.diag(np.maximum(np.abs(extras), 0.1)))
        self.inverse = np.linalg.inv(self.basis)
        # The differences are centred just inside the range of any bounded parameter.
        coordinates, margin = self.inverse @ self.params, 3 * _HESSIAN_STEP
        is_bounded, is_probability = (
            np.pad(m[is_used], (0, len(extras)))
            for m in (spec.space.bounded, spec.space.in_simplex)
        )
        inner = np.clip(
            coordinates,
            np.where(is_bounded, margin, -np.inf),
            np.where(is_probability, 1 - margin, np.inf),
        )
        self.shift = inner - coordinates

    def compute_jacobian(self, function: Callable[[Array], Any]) -> Array:
        """Return the derivative of `function`, with the parameters on the last axis."""

        def differentiate(centre: Array) -> Array:
            steps = _GRADIENT_STEP * self.basis.T
            changes = [
                np.asarray(function(centre + s)) - np.asarray(function(centre - s)) for s in steps
            ]
            return np.stack(changes, axis=-1) / (2 * _GRADIENT_STEP) @ self.inverse

        offset = self.basis @ self.shift
        if not offset.any():
            return differentiate(self.params)
        # Linear extrapolation from two interior points to the bound.
        return 2 * differentiate(self.params + offset / 20) - differentiate(
            self.params + offset / 10
        )

    def compute_hessian(self, function: Callable[[Array], Any]) -> Array:
        """Return the second derivatives of the scalar `function`."""
        hessian = approx_hess2(
            self.shift, lambda t: function(self.params + self.basis @ t), _HESSIAN_STEP
        )
        return self.inverse.T @ hessian @ self.inverse
