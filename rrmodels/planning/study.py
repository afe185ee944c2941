"""Standard error and power of a planned one- or two-sample study, as functions of n."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rrmodels import limits
from rrmodels.designs.sizes import count_values
from rrmodels.inference.intervals import compute_critical_value
from rrmodels.planning.information import Information, read_array
from rrmodels.validation import (
    Array,
    check_alpha,
    check_choice,
    format_values,
    read_integer,
    read_number,
    read_probability,
)


def read_positive(name: str, value: Any) -> float:
    """Validate that `value`, the argument `name`, is a positive number, and return a float."""
    if read_number(name, value) <= 0:
        raise ValueError(f"{name} must be positive, got {value}.")
    return float(value)


class _Sample(NamedTuple):
    """One sample, with its size relative to the first, and its sign in the difference."""

    information: Information
    params: Array
    size: float
    sign: int


class Study:
    """The assumptions of a plan, as :func:`rrmodels.planning.standard_error` describes them.

    Its arrays have the truths of interest on their last axis.
    """

    def __init__(
        self,
        design: Any,
        prevalence: Any,
        *,
        category: Any = None,
        allocation: Any = None,
        noncompliance: Any = None,
        share: float | None = None,
        design_effect: float = 1.0,
        population: int | None = None,
        baseline: Any = None,
        baseline_design: Any = None,
        ratio: float = 1.0,
    ) -> None:
        self.information = first = Information(design, allocation, noncompliance, share)
        self.indices = first.find_indices(category)
        self.proportions = first.read_prevalence("prevalence", prevalence)
        self.design_effect = read_positive("design_effect", design_effect)
        self.population = np.inf if population is None else read_integer("population", population)
        self._samples = [_Sample(first, first.build_params(self.proportions), 1.0, 1)]
        if baseline is not None:
            second = first if baseline_design is None else Information(baseline_design)
            if second.truths != first.truths:
                raise ValueError(
                    f"baseline_design has the truths {format_values(second.truths)}, but design "
                    f"has {format_values(first.truths)}."
                )
            if population is not None:
                raise ValueError("population= applies to one sample, not together with baseline=.")
            params = second.build_params(second.read_prevalence("baseline", baseline))
            shape = np.broadcast_shapes(params.shape[:-1], self.proportions.shape[:-1])
            self._check_point_count(math.prod(shape))
            self._samples.append(_Sample(second, params, read_positive("ratio", ratio), -1))
        elif baseline_design is not None or ratio != 1:
            raise ValueError("baseline_design= and ratio= need the second sample's baseline=.")
        self.compute_std_err = self._make_std_err_function(self._samples)

    def _check_point_count(self, point_count: int) -> None:
        limits.check_limit(
            point_count * len(self.indices),
            limits.MAX_PLAN_POINTS,
            "points in the plan",
            "Pass fewer prevalences or sample sizes.",
        )

    def read_sizes(self, n: Any) -> Array:
        """Validate the sample sizes `n`, and return them with a trailing axis for the truths."""
        self._check_point_count(count_values(n))
        sizes = read_array(n, lambda size: read_positive("n", size))[..., None]
        shape = self._samples[0].params.shape[:-1]
        if any(
            a != b and 1 not in (a, b) for a, b in zip(shape[::-1], np.shape(n)[::-1], strict=False)
        ):
            raise ValueError(
                f"prevalence has the shape {shape} and n {np.shape(n)}. Pass broadcastable shapes, "
                "such as a column and a row for a grid."
            )
        shapes = (sample.params.shape[:-1] for sample in self._samples)
        self._check_point_count(math.prod(np.broadcast_shapes(sizes.shape[:-1], *shapes)))
        if (sizes > self.population).any():
            raise ValueError(f"n={sizes.max():g} exceeds population={self.population}.")
        return sizes

    def _make_std_err_function(self, samples: list[_Sample]) -> Callable[[Any], Array]:
        """Return the standard error as a function of n."""
        unit_variance = sum(
            s.information.compute_variance(s.params, self.indices) / s.size for s in samples
        )
        # The finite population correction reduces the sampling variance, not the randomization's.
        proportions = samples[0].params[..., self.indices]
        correction = proportions * (1 - proportions) / self.population
        return lambda n: np.sqrt(self.design_effect * np.maximum(unit_variance / n - correction, 0))

    def _restrict_to_null(self, null: float) -> list[_Sample]:
        """Return the samples with the asymptotic restricted estimates under `null`.

        Fixed-point iteration: each parameter is shifted in proportion to its covariance with the
        tested parameter, evaluated at the current iterate.
        """
        effect, restricted, (index,) = self.compute_effect(null), self._samples, self.indices
        for _ in range(50):
            covariances = [
                s.information.compute_covariances(s.params, self.indices)[..., 0] / s.size
                for s in restricted
            ]
            step = effect / sum(covariance[..., self.indices] for covariance in covariances)
            previous, restricted = restricted, []
            for sample, covariance in zip(self._samples, covariances, strict=True):
                shifted = sample.params - sample.sign * step * covariance
                value = null if len(covariances) == 1 else shifted[..., self.indices]
                restricted.append(
                    sample._replace(params=sample.information.project_params(shifted, index, value))
                )
            if np.allclose(restricted[0].params, previous[0].params, rtol=1e-9, atol=1e-14):
                break
        return restricted

    def compute_effect(self, null: float) -> Array:
        """Return the assumed prevalence, or difference, minus `null`."""
        return np.asarray(sum(s.sign * s.params[..., self.indices] for s in self._samples)) - null

    def make_power_function(
        self, null: float, alpha: float, alternative: str
    ) -> Callable[[Any], Array]:
        """Return the power of the score test as a function of n."""
        check_alpha(alpha)
        check_choice("alternative", alternative, ("two-sided", "larger", "smaller"))
        if len(self.indices) > 1:
            truths = format_values(self.information.truths)
            raise ValueError(f"A test requires one category: pass category= as one of {truths}.")
        is_two_sample = len(self._samples) == 2
        if not is_two_sample:
            read_probability("null", null)
        elif not -1 < read_number("null", null) < 1:
            raise ValueError(f"With baseline=, null must be a difference in (-1, 1), got {null}.")
        restricted = self._restrict_to_null(null)
        null_std_err = self._make_std_err_function(restricted)
        log_p_possible = self.information.compute_log_null_support(
            self.proportions, restricted[0].params
        )[..., None]
        # A null on the boundary of [0, 1] has only one rejection tail.
        signs = [1] * (alternative != "smaller" and null < 1)
        signs += [-1] * (alternative != "larger" and (is_two_sample or null > 0))
        if not signs:
            raise ValueError(f"No prevalence is {alternative} than null={null}.")
        critical_value = (
            compute_critical_value(alpha) if alternative == "two-sided" else -special.ndtri(alpha)
        )
        effect, is_degenerate = self.compute_effect(null), (null_std_err(1) == 0) & (null in (0, 1))

        def compute_power(n: Any) -> Array:
            threshold = critical_value * null_std_err(n)
            std_err = np.maximum(self.compute_std_err(n), 1e-150)
            power = sum(special.ndtr((sign * effect - threshold) / std_err) for sign in signs)
            # With zero variance under the null, a single impossible answer rejects it.
            return np.where(
                is_degenerate, 1 - np.exp(n / self.design_effect * log_p_possible), power
            )

        return compute_power
