"""Optimization of a design's precision, subject to privacy constraints."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from rrmodels.designs.privacy import compute_likelihood_ratios, compute_posteriors
from rrmodels.planning.comparison import build_single_study
from rrmodels.planning.study import Study, read_positive
from rrmodels.validation import (
    Array,
    check_keywords,
    describe_value,
    format_values,
    read_number,
    read_probability,
)

_PROBE_COUNT, _START_COUNT = 32, 4
# The constraints are tightened by this margin, so that rounding errors cannot violate them.
_MARGIN = 1e-9


class Optimum(NamedTuple):
    """A design, and the keywords with which its family builds it."""

    design: Any
    settings: dict[str, Any]


class _Family:
    """A family of designs, parameterized by points in the unit cube."""

    def __init__(
        self, factory: Callable[..., Any], fixed: Mapping[str, Any], bounds: Mapping[str, Any]
    ) -> None:
        parameters = inspect.signature(factory).parameters
        check_keywords("The family", [*fixed, *bounds], list(parameters))
        required = [
            name for name, p in parameters.items() if p.default is p.empty or name in bounds
        ]
        self.factory, self.fixed = factory, dict(fixed)
        self.names = [name for name in required if name not in fixed]
        if not self.names:
            raise ValueError(
                f"family has no free parameter (fixed: {format_values(fixed) or 'all'})."
            )
        intervals = [
            [read_number(f"bounds[{k!r}]", v) for v in bounds.get(k, (0, 1))] for k in self.names
        ]
        if any(len(pair) != 2 or pair[0] >= pair[1] for pair in intervals):
            raise ValueError(
                f"bounds must map each name to (lower, upper), got {describe_value(bounds)}."
            )
        self.lower, self.upper = np.transpose(intervals)
        #: The sum of the free probabilities, if the family constrains it.
        self.total: float | None = None

    def build(self, point: Any) -> Optimum:
        if self.total is None:
            values = self.lower + point * (self.upper - self.lower)
        else:
            # Stick-breaking transform from the unit cube to the simplex.
            remaining = np.cumprod([self.total - self.lower.sum(), *(1 - point)])
            values = self.lower + remaining * [*point, 1]
        settings = self.fixed | dict(zip(self.names, values.tolist(), strict=True))
        return Optimum(self.factory(**settings), settings)

    def compute_bound_slack(self, candidate: Optimum) -> Array:
        """Return each upper bound minus its setting, which stick-breaking can make negative."""
        return self.upper - [candidate.settings[name] for name in self.names]

    def generate_probes(self) -> list[Array]:
        """Return the Halton points in the unit cube at which the family builds a valid design."""
        fixed_total = sum(value for value in self.fixed.values() if isinstance(value, float))
        errors = []
        for total in [None, 1 - fixed_total][: len(self.names)]:
            self.total, points = total, []
            dimension = len(self.names) - (total is not None)
            # Reflect the sequence, so that of Warner's p and 1 - p the usual one comes first.
            for point in 1 - qmc.Halton(dimension, scramble=False).random(_PROBE_COUNT + 1)[1:]:
                try:
                    self.build(point)
                    points.append(point)
                except (ValueError, TypeError) as error:
                    errors.append(error)
            if len(points) > _PROBE_COUNT // 8:
                return points
        raise ValueError(
            f"family returns no valid design for {format_values(self.names)} within the bounds: "
            f"{errors[0]} Pass constant arguments in fixed=, or a function of real numbers."
        ) from errors[0]


def _compute_slack(study: Study, epsilon: float | None, max_posterior: float | None) -> Array:
    """Return the slack of each answer's privacy constraints, negative where violated."""
    matrix, slacks = np.concatenate(study.information.arms.matrices), []
    if epsilon is not None:
        slacks.append(np.log(np.maximum(compute_likelihood_ratios(matrix), 1e-30)) + epsilon)
    if max_posterior is not None:
        posteriors = np.nan_to_num(compute_posteriors(matrix, study.proportions)[:, study.indices])
        slacks.append(max_posterior - posteriors.ravel())
    return np.concatenate(slacks)


def most_precise(
    family: Any,
    *,
    prevalence: Any,
    epsilon: float | None = None,
    max_posterior: float | None = None,
    fixed: Mapping[str, Any] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    **assumptions: Any,
) -> Optimum:
    """Find the design of a family that has the smallest standard error within a privacy limit.

    Parameters
    ----------
    family : callable or model class
        Makes a design, or a dict of them by arm, from numbers: ``rr.designs.forced_response``, a
        custom function, or a subclass with ``make_design``. Its required arguments are
        searched. If it requires them to sum to 1, the search is constrained accordingly.
    prevalence : float, sequence or dict
        The assumed prevalence of a binary trait, or the proportion of each category.
    epsilon : float, optional
        The maximum level of local differential privacy that is allowed.
    max_posterior : float, optional
        The maximum posterior probability of the trait. Unlike `epsilon`, it allows an answer
        that excludes the trait.
    fixed : dict, optional
        Arguments of `family` that are held constant.
    bounds : dict, optional
        The lower and upper bound of an argument. By default they are 0 and 1.
    **assumptions
        As in :func:`compare_designs`. Without `category`, the largest standard error is minimized.

    Returns
    -------
    Optimum
        A named tuple of the ``design`` and its ``settings``. The search is numerical, from
        several starts.

    Examples
    --------
    >>> import rrmodels as rr
    >>> best = rr.planning.most_precise(rr.designs.forced_response, prevalence=0.1, epsilon=1.5)
    >>> best.design.name
    'Forced response (p_truth=0.6351, p_yes=0.1824, p_no=0.1824)'
    """
    if epsilon is None and max_posterior is None:
        raise TypeError("most_precise needs a privacy limit: epsilon=, max_posterior= or both.")
    limits = (
        None if epsilon is None else read_positive("epsilon", epsilon),
        None if max_posterior is None else read_probability("max_posterior", max_posterior),
    )
    factory = getattr(family, "make_design", family)
    if not callable(factory):
        raise TypeError(
            f"family must be a function such as rr.designs.warner, got {describe_value(family)}."
        )
    space = _Family(factory, fixed or {}, bounds or {})

    def evaluate(point: Array) -> tuple[float, Array]:
        candidate = space.build(np.clip(point, 0, 1))
        study = build_single_study("most_precise", candidate.design, prevalence, assumptions)
        slack = space.compute_bound_slack(candidate) + _MARGIN
        precision = 1 / max(study.compute_std_err(1).max(), 1e-6)
        return precision, np.append(_compute_slack(study, *limits), slack)

    best = _maximize_precision(evaluate, space.generate_probes())
    if best is None:
        arguments = {"epsilon": epsilon, "max_posterior": max_posterior}
        limit = " and ".join(f"{k}={v}" for k, v in arguments.items() if v is not None)
        raise ValueError(
            f"No design of this family was found within {limit}. If an answer excludes a truth, "
            "epsilon is infinite; and max_posterior must be above the prevalence."
        )
    return space.build(best)


def _maximize_precision(
    evaluate: Callable[[Array], tuple[float, Array]], probes: list[Array]
) -> Array | None:
    """Maximize the precision by multistart SLSQP, subject to non-negative slack."""
    # Invalid arguments raise here. During the search, ValueError marks an infeasible point.
    evaluations = [evaluate(point) for point in probes]
    infeasible = 0.0, np.full(len(evaluations[0][1]), -1.0)

    @cache
    def evaluate_at(*point: float) -> tuple[float, Array]:
        try:
            return evaluate(np.array(point))
        except ValueError:
            return infeasible

    order = sorted(
        range(len(probes)), key=lambda i: (-min(evaluations[i][1].min(), 0), -evaluations[i][0])
    )
    points = [probes[i] for i in order[:_START_COUNT]]
    for start in points[:]:
        solution = optimize.minimize(
            lambda x: -np.log(evaluate_at(*x)[0] + 1e-12),
            start,
            method="SLSQP",
            bounds=[(0, 1)] * len(start),
            constraints={"type": "ineq", "fun": lambda x: evaluate_at(*x)[1] - _MARGIN},
            options={"ftol": 1e-12, "maxiter": 50},
        )
        points.append(np.clip(solution.x, 0, 1))
    feasible = [point for point in points if evaluate_at(*point)[1].min() >= 0]
    maximum = max((evaluate_at(*point)[0] for point in feasible), default=0)
    return max(
        (p for p in feasible if evaluate_at(*p)[0] > maximum * (1 - 1e-6)), key=tuple, default=None
    )
