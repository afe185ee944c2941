"""Margins, association measures and the independence model of a two-way table."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product, repeat
from typing import Any, NamedTuple

import numpy as np

from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.intervals import compute_mean_profile_limits, make_mean_quantity
from rrmodels.inference.region import ConfidenceRegion
from rrmodels.likelihood.independence import IndependentLogitModel, IndependentSimplexModel
from rrmodels.likelihood.objective import Derivatives
from rrmodels.solvers.bracketing import warn_failed_limits
from rrmodels.validation import Array, describe_value, format_values, read_number

_SMOOTHING = 1e-13


def _add(a: Derivatives, b: Derivatives, sign: float = 1) -> Derivatives:
    return Derivatives(*(left + sign * right for left, right in zip(a, b, strict=True)))


def _compute_outer(a: Array, b: Array) -> Array:
    return a[:, :, None] * b[:, None, :]


def _multiply(a: Derivatives, b: Derivatives) -> Derivatives:
    u, v, cross = a.value[:, None], b.value[:, None], _compute_outer(a.gradient, b.gradient)
    hessian = u[..., None] * b.hessian + v[..., None] * a.hessian + cross + cross.swapaxes(1, 2)
    return Derivatives(a.value * b.value, u * b.gradient + v * a.gradient, hessian)


def _raise_to_power(a: Derivatives, power: float) -> Derivatives:
    value, relative = a.value**power, a.gradient / a.value[:, None]
    outer = _compute_outer(relative, relative)
    curvature = a.hessian / a.value[:, None, None] + (power - 1) * outer
    scale = power * value[:, None]
    return Derivatives(value, scale * relative, scale[..., None] * curvature)


def _compute_ratio(a: Derivatives, b: Derivatives, c: Derivatives, d: Derivatives) -> Derivatives:
    """Return ``ad / (ad + bc)``, whose odds are the odds ratio."""
    concordant = _multiply(a, d)
    total = _add(concordant, _multiply(b, c))
    # A true division gives exactly 1 when bc is 0.
    ratio = _multiply(concordant, _raise_to_power(total, -1))
    return ratio._replace(value=concordant.value / total.value)


def _compute_correlation(
    x: Derivatives, y: Derivatives, xx: Derivatives, yy: Derivatives, xy: Derivatives
) -> Derivatives:
    """Return ``(1 + r) / 2``, whose logit is twice Fisher's z."""

    def centre(total: Derivatives, first: Derivatives, second: Derivatives) -> Derivatives:
        return _add(total, _multiply(first, second), -1)

    variances = _multiply(centre(xx, x, x), centre(yy, y, y))
    r = _multiply(centre(xy, x, y), _raise_to_power(variances, -0.5))
    return Derivatives(np.clip((1 + r.value) / 2, 0, 1), r.gradient / 2, r.hessian / 2)


def _to_odds(q: Array) -> tuple[Array, Array]:
    return q / (1 - q), (1 - q) ** -2.0


class AssociationMeasure(NamedTuple):
    """A measure of association, through a function of mean scores that lies in [0, 1].

    On that scale an infinite odds ratio is an ordinary bound, and a logit interval is the usual
    one on the scale of the log odds ratio or of Fisher's z.

    Attributes
    ----------
    label : str
    scores : ndarray
        The (means, truths) scores whose means `function` takes.
    function : callable
        Takes and returns values with their derivatives.
    report : callable
        Maps [0, 1] to the measure and its derivative.
    poles : tuple
        For each bound, the indices of the means whose value 0 puts the function on that bound.
    """

    label: str
    scores: Array
    function: Callable[..., Derivatives]
    report: Callable[[Array], tuple[Array, Array]]
    poles: tuple[list[int], ...] = ()

    def evaluate(self, means: Array) -> tuple[Array, Array]:
        """Return the function and its gradient at (points, means). Where it is 0/0 it is NaN."""
        # The gradient is taken along one mean at a time, which keeps the Hessians 1 by 1.
        zero, gradient = np.zeros((1, 1, 1)), np.empty_like(means)
        with np.errstate(all="ignore"):
            for j, unit in enumerate(np.eye(len(self.scores))):
                seeds = (np.full((1, 1), u) for u in unit)
                output = self.function(
                    *map(Derivatives, means.T, seeds, repeat(zero), strict=False)
                )
                gradient[:, j] = output.gradient[:, 0]
        return output.value, gradient

    def compute_values(self, cells: Array) -> Array:
        """Return the measure for each row of `cells`, (tables, truths)."""
        empty = np.empty((1, 0)), np.empty((1, 0, 0))
        with np.errstate(all="ignore"):
            output = self.function(*(Derivatives(mean, *empty) for mean in self.scores @ cells.T))
            return self.report(output.value)[0]

    def compute_profile_limits(self, region: ConfidenceRegion, exog: Array, weights: Any) -> Array:
        """Return a profile interval for each average of `exog` by `weights`."""
        spec, fit, critical = region.spec, region.fit, region.critical
        columns, width, count = np.unique(weights.indices), len(self.scores), weights.shape[0]
        exog, weights = exog[columns], weights[:, columns]
        is_at_bound = np.zeros((count, 2), dtype=bool)
        if self.poles:
            # Profile the cells, since a search on the function would pass through 0/0.
            cells = compute_mean_profile_limits(spec, fit, exog, weights, self.scores, critical)
            is_at_bound = np.column_stack([cells[:, p, 0].min(axis=1) <= 0 for p in self.poles])
        # Smoothing every cell keeps the function defined where a margin is empty.
        scores = self.scores + _SMOOTHING * (self.scores.mean(axis=1, keepdims=True) - self.scores)
        means = make_mean_quantity(spec.category_model, exog, weights, scores)

        def evaluate_measure(params: Array, index: Array) -> Derivatives:
            indices = index * width + np.arange(width)[:, None]
            output = means(np.tile(params, (width, 1)), indices.ravel())
            blocks = (np.split(values, width) for values in output)
            return self.function(*map(Derivatives, *blocks, strict=True))

        limits = np.tile([0.0, 1.0], (count, 1))
        with np.errstate(all="ignore"):
            for index, side in np.argwhere(~is_at_bound).tolist():
                limits[index, side] = region.find_limit(evaluate_measure, index, side)
        warn_failed_limits(limits)
        return limits


@dataclass(frozen=True)
class TwoWayTable:
    """The truths, read as the cells of a table.

    Attributes
    ----------
    names : sequence of str
        The two variables.
    truths : sequence of tuple
    """

    names: Sequence[str]
    truths: Sequence[tuple[Any, Any]]

    @classmethod
    def from_truths(cls, truths: Sequence[Any], columns: Sequence[Any]) -> TwoWayTable | None:
        """Return the table, named after the answers' columns, or None if the truths form none."""
        if not all(isinstance(truth, tuple) and len(truth) == 2 for truth in truths):
            return None
        is_named = len(set(columns) - {None}) == 2
        table = cls([str(name) for name in columns] if is_named else ["X", "Y"], truths)
        row_count, width = map(len, table.levels)
        return table if min(row_count, width) > 1 and row_count * width == len(truths) else None

    @property
    def levels(self) -> list[list[Any]]:
        """The levels of each variable."""
        return [list(dict.fromkeys(side)) for side in zip(*self.truths, strict=True)]

    @property
    def indicators(self) -> list[Array]:
        """The (levels, truths) indicator matrix of each variable."""
        sides = zip(zip(*self.truths, strict=True), self.levels, strict=True)
        return [np.array([[v == k for v in side] for k in keys], float) for side, keys in sides]

    @property
    def df(self) -> int:
        """The number of odds ratios that describe the association."""
        return len(self.truths) - sum(map(len, self.levels)) + 1

    def describe(self, cell: tuple[Any, Any]) -> str:
        """Label a cell by both of its variables."""
        return ", ".join(f"{name}={level}" for name, level in zip(self.names, cell, strict=True))

    def get_margin_scores(self) -> tuple[Array, list[str]]:
        """Return the margins' scores and labels. Of two levels, only the second is shown."""
        scores: dict[str, Array] = {}
        for name, levels, rows in zip(self.names, self.levels, self.indicators, strict=True):
            start = int(len(levels) == 2)
            scores |= {f"P({name}={levels[j]})": rows[j] for j in range(start, len(levels))}
        return np.array(list(scores.values())), list(scores)

    def make_odds_ratios(self) -> list[AssociationMeasure]:
        """Return the odds ratio of each later pair of levels against the first pair."""
        (xs, ys), (first, second) = self.levels, self.indicators
        measures = []
        for i, j in product(range(1, len(xs)), range(1, len(ys))):
            label = "odds ratio" + f" ({self.describe((xs[i], ys[j]))})" * (self.df > 1)
            scores, poles = first[[0, 0, i, i]] * second[[0, j, 0, j]], ([0, 3], [1, 2])
            measures.append(AssociationMeasure(label, scores, _compute_ratio, _to_odds, poles))
        return measures

    def make_correlation(self, scores: Any = None) -> AssociationMeasure:
        """Return Pearson's correlation, with `scores` for the levels of the two variables."""
        if scores is not None and not (hasattr(scores, "__len__") and len(scores) == 2):
            raise ValueError(
                f"scores must be a pair, one for each variable. Got {describe_value(scores)}."
            )
        scores = (None, None) if scores is None else scores
        x, y = (self._read_scores(side, scores[side]) for side in (0, 1))
        moments = np.array([x, y, x * x, y * y, x * y])
        return AssociationMeasure(
            "correlation", moments, _compute_correlation, lambda q: (2 * q - 1, np.full_like(q, 2))
        )

    def _read_scores(self, side: int, values: Any) -> Array:
        """Return one variable's score in each cell, scaled to run from 0 to 1."""
        name, levels = self.names[side], self.levels[side]
        if values is None and all(isinstance(level, numbers.Real) for level in levels):
            values = [float(level) for level in levels]
        elif values is None and len(levels) == 2:
            values = [0, 1]
        elif hasattr(values, "keys"):
            values = [values.get(level) for level in levels]
        if np.shape(values) != (len(levels),) or len(set(values)) < 2:
            raise ValueError(
                f"A correlation needs scores=: for {name}, a number for each of "
                f"{format_values(levels)}, not all equal. Got {describe_value(values)}."
            )
        values = np.array([read_number(f"Each score of {name}", value) for value in values])
        return (values - values.min()) / np.ptp(values) @ self.indicators[side]

    def make_independent_spec(self, spec: ModelSpec) -> ModelSpec:
        """Return the model in which the variables are independent, given any covariates."""
        first, second = self.indicators
        if spec.has_covariates:
            model = IndependentLogitModel(first, second, spec.category_model.column_count)
            return replace(spec, restriction=model)
        return replace(spec, restriction=IndependentSimplexModel(first, second), is_null=True)
