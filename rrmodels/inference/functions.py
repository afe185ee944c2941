"""A user's function of the parameters, as an estimand."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import limits
from rrmodels.exceptions import InterpretationWarning, warn
from rrmodels.inference.estimand import Estimand, Estimates, make_wald_estimates
from rrmodels.validation import Array


def _evaluate_vectorized(func: Callable[[Any], Any], argument: Any, count: int) -> Array | None:
    """Call `func` once on `count` draws. Return (draws, values), or None if the call fails."""
    try:
        output = func(argument)
        values = np.array(list(output.values()) if isinstance(output, dict) else output, float)
        return values if values.ndim == 2 and len(values) == count else values.reshape(-1, count).T
    except ValueError, TypeError, LookupError, AttributeError:
        return None


def _is_drawwise(func: Callable[[Any], Any], argument: Any, values: Array) -> bool:
    """Return whether each draw's value is unchanged when very different draws are appended."""
    is_frame = isinstance(argument, pd.DataFrame)
    head = (argument.to_numpy() if is_frame else argument.T)[:500]
    count = len(head)
    for shifted in (head + 1000, head - 1000):
        rows = np.vstack([head, shifted, shifted])
        extended = pd.DataFrame(rows, columns=argument.columns) if is_frame else rows.T
        output = _evaluate_vectorized(func, extended, len(rows))
        if output is None or not np.allclose(output[:count], values[:count], 1e-10, 0, True):
            return False
    return True


class ParameterFunction(Estimand):
    """`func` of the parameters `names`, which it receives as a Series if `is_labelled`."""

    takes_public_params = True

    def __init__(
        self, func: Callable[[Any], Any], names: pd.Index, is_labelled: bool, point: Array
    ) -> None:
        self.func, self.names, self.is_labelled = func, names, is_labelled
        self.point_value, labels = self._call(point)
        self.index = pd.RangeIndex(len(self.point_value)) if labels is None else labels

    def _call(self, params: Array) -> tuple[Array, pd.Index | None]:
        argument = pd.Series(params, self.names, copy=True) if self.is_labelled else params.copy()
        with np.errstate(all="ignore"):
            output = self.func(argument)
        output = pd.Series(output) if isinstance(output, dict) else output
        labels = output.index if isinstance(output, pd.Series) else None
        return np.asarray(output, dtype=float).ravel(), labels

    def compute_values(self, params: Array, weights: Array | None = None) -> Array:
        """Call `func` once on all draws if that gives the same values, and otherwise on each."""
        if len(params) > 1:
            # Evenly spaced draws, and each parameter's extremes, where a branch would be taken.
            spaced = np.linspace(0, len(params) - 1, 7).astype(int)
            checked = np.concatenate([spaced, params.argmin(axis=0), params.argmax(axis=0)])
            expected = np.array([self._call(row)[0] for row in params[checked]])
            frames = [pd.DataFrame(params, columns=self.names)] if self.is_labelled else []
            for argument in [*frames, params.T]:
                values = _evaluate_vectorized(self.func, argument.copy(), len(params))
                if values is None or values.shape != (len(params), len(self.index)):
                    continue
                is_equal = np.allclose(values[checked], expected, 1e-10, 0, equal_nan=True)
                if is_equal and _is_drawwise(self.func, argument, values):
                    return values
        return np.array([self._call(row)[0] for row in params])

    def summarize_fit(self, analysis: Any, alpha: float | None) -> Estimates:
        """Apply the delta method, with central differences along the covariance's axes."""
        estimate, matrix, value = analysis.estimate, analysis.parameters.matrix, self.point_value
        limits.check_limit(4 * len(value), limits.MAX_DERIVED_ENTRIES, "table entries for func")

        def compute_change(step: Array) -> Array:
            with np.errstate(all="ignore"):
                return self._call(analysis.values + step)[0] - value

        variances, axes = np.linalg.eigh(estimate.cov)
        steps = 1e-4 * matrix @ (axes * np.sqrt(np.abs(variances)))
        steps = steps[:, variances > 1e-14 * variances[-1]]
        derivatives = ((compute_change(step) - compute_change(-step)) / 2e-4 for step in steps.T)
        std_err = np.sqrt(sum((derivative**2 for derivative in derivatives), np.zeros(len(value))))
        is_undefined = np.zeros(len(value), dtype=bool)
        bound_steps = 1e-3 * np.eye(len(matrix))[analysis.is_on_bound]
        for step in [*(matrix @ estimate.null_space).T, *bound_steps]:
            is_undefined |= ~(np.abs(compute_change(step)) <= 1e-3 * std_err)
            is_undefined |= std_err < 1e-7 * (1 + np.abs(value))
        if is_undefined.any():
            warn(
                f"The function depends on a parameter without a standard error (status "
                f"{analysis.status!r}), so it has none either. See conf_int(), "
                "fit(penalty='normal') or fit_bayes().",
                InterpretationWarning,
            )
        std_err[is_undefined] = np.nan
        return make_wald_estimates(value, std_err, analysis.compute_critical_value(alpha))
