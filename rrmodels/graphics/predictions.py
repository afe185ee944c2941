"""Plots of predictions at specified values of the covariates."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from rrmodels import limits
from rrmodels.graphics import canvas
from rrmodels.inference.estimand import get_reported_scores
from rrmodels.validation import check_choice, describe_value, format_values

# A numeric covariate with more values than this is continuous.
_MAX_DISCRETE_VALUES = 6
_POINT_COUNT = 60


class _Grid:
    """Rows in which some covariates vary, and the others are held at a typical value."""

    def __init__(self, result: Any, by: Any, at: Mapping[str, Any] | None) -> None:
        canvas.require_attribute(result, "get_prediction", "a fitted regression")
        analysis = canvas.require_attribute(result, "analysis", "a fit of rrmodels")
        respondents = analysis.spec.respondents
        respondents.check_rows()
        self.result = result
        self.columns = respondents.covariates.columns if respondents.covariates else {}
        self.at = dict(at or {})
        for name, value in self.at.items():
            self.check_name("at", name)
            if np.ndim(value):
                actual = describe_value(value)
                raise ValueError(f"at takes one value of {name}, got {actual}. Use by= instead.")
        self.by = {}
        for name in [] if by is None else [by] if isinstance(by, str) else by:
            self.check_name("by", name)
            values = np.atleast_1d(by[name]).tolist() if isinstance(by, Mapping) else None
            self.by[name] = self.get_levels(name) if values is None else values
        count = math.prod(map(len, self.by.values()))
        limits.check_limit(count, limits.MAX_PLOT_SERIES, "series in one plot")
        if not count:
            raise ValueError(f"by={describe_value(by)} gives a covariate no values.")

    def check_name(self, argument: str, name: str) -> str:
        if not self.columns:
            raise ValueError(f"{argument}={describe_value(name)} needs a model with covariates.")
        check_choice(argument, name, self.columns)
        return name

    def sum_weights(self, name: str) -> pd.Series:
        """Return the weight of each value of a covariate, in order."""
        weights = pd.Series(self.result.analysis.weights)
        return weights.groupby(self.columns[name], observed=True).sum()

    def is_label(self, name: str) -> bool:
        return isinstance(self.columns[name], pd.Categorical) or self.columns[name].dtype == bool

    def find_quantiles(self, name: str, probabilities: list[float]) -> list[Any]:
        """Return weighted quantiles that are observed values, since numbers may be levels."""
        cumulative = self.sum_weights(name).cumsum()
        indices = cumulative.searchsorted(cumulative.iloc[-1] * np.array(probabilities))
        return cumulative.index[indices].unique().tolist()

    def is_continuous(self, name: str) -> bool:
        factors = self.result.analysis.spec.respondents.covariates.formula.factors.values()
        is_declared = any(name in f.columns and f.declares_levels_of(name) for f in factors)
        is_factor = is_declared or self.is_label(name)
        return not is_factor and len(pd.unique(self.columns[name])) > _MAX_DISCRETE_VALUES

    def get_levels(self, name: str) -> list[Any]:
        if self.is_continuous(name):
            return self.find_quantiles(name, [0.1, 0.5, 0.9])
        return self.sum_weights(name).index.tolist()

    def find_typical_value(self, name: str) -> Any:
        if self.is_label(name):
            return self.sum_weights(name).idxmax()
        return self.find_quantiles(name, [0.5])[0]

    def predict(
        self, x_values: dict[str, Any], alpha: float
    ) -> tuple[dict[Any, pd.DataFrame], str]:
        """Return an estimate table for each setting of `by`, and a note of the fixed values."""
        varied = [*self.by, *x_values]
        if duplicates := [name for name in varied if [*varied, *self.at].count(name) > 1]:
            raise ValueError(f"{format_values(duplicates[:1])} is given twice. Pass it only once.")
        names = [name for name in self.columns if name not in varied]
        fixed = {n: self.at[n] if n in self.at else self.find_typical_value(n) for n in names}
        index = range(max(map(len, x_values.values()), default=1))
        tables = {}
        for setting in itertools.product(*self.by.values()):
            rows = pd.DataFrame(fixed | dict(zip(self.by, setting, strict=True)) | x_values, index)
            tables[setting or None] = self.result.get_prediction(rows).summary_frame(alpha)
        varying = [n for n in names if not (np.asarray(self.columns[n]) == fixed[n]).all()]
        texts = [f"{name} = {canvas.format_value(fixed[name])}" for name in varying]
        return tables, f"At {', '.join(texts)}" * bool(texts)


def _format_axes(ax: Axes, result: Any, note: str) -> Axes:
    canvas.add_note(ax, note)
    if hasattr(result, "prevalence"):
        canvas.set_probability_limits(ax, "y")
    ax.set_ylabel("Predicted probability" if hasattr(result, "prevalence") else "Predicted mean")
    return ax


def plot_predictions(
    result: Any,
    x: str,
    *,
    by: Any = None,
    at: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Plot the predicted probability of the trait, or of each category, over a covariate.

    Parameters
    ----------
    result : result
        A regression. For scrambled numbers the prediction is the mean.
    x : str
        The covariate. A continuous one gives lines over its range, and any other gives points.
    by : str, list or dict, optional
        Covariates whose values make the series. A dict chooses the values. By default they are all
        levels, or the 10th, 50th and 90th percentiles of a continuous covariate.
    at : dict, optional
        Values for the other covariates. By default a number is at its median and a factor at its
        most frequent level. The plot states them.
    alpha : float
        One minus the confidence level.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    grid = _Grid(result, by, at)
    is_continuous, column = grid.is_continuous(grid.check_name("x", x)), grid.columns[x]
    if is_continuous:
        values: Any = np.linspace(column.min(), column.max(), _POINT_COUNT)
    else:
        values = grid.get_levels(x)
    limits.check_limit(len(values), limits.MAX_PLOT_ROWS, "rows in one plot")
    tables, note = grid.predict({x: values}, alpha)
    series = {
        setting if truth is None else (*(setting or ()), truth): rows.set_axis(values)
        for setting, table in tables.items()
        for truth, rows in canvas.split_series(table).items()
    }
    ax = canvas.get_axes(ax, len(series))
    if is_continuous:
        handles = {k: canvas.draw_band(ax, values, series[k], j) for j, k in enumerate(series)}
        ax.set_xlim(values[0], values[-1])
    else:
        handles = canvas.draw_points(ax, series, values, vertical=True)
    names = (*grid.by, *["truth"] * (len(series) > len(tables)))
    canvas.add_legend(ax, handles, canvas.format_label(names), outside=True)
    ax.set_xlabel(canvas.format_label(x))
    return _format_axes(ax, result, note)


def plot_categories(
    result: Any,
    by: Any = None,
    *,
    at: Mapping[str, Any] | None = None,
    labels: Any = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Plot the predicted probability of each category, for several kinds of respondent.

    Parameters
    ----------
    result : result
        A fit of a trait with more than two categories.
    by, at
        As in :func:`plot_predictions`.
    labels : sequence of str, optional
        A name for each category.
    alpha : float
        One minus the confidence level.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        Ordered categories are joined by lines.
    """
    grid = _Grid(result, by, at)
    truths = get_reported_scores(result.analysis.spec)[1]
    if truths is None:
        raise ValueError("This plot needs more than two categories. Use plot_predictions().")
    names = truths.tolist() if labels is None else list(labels)
    if not len(names) == len(set(names)) == len(truths):
        actual = describe_value(labels)
        raise ValueError(f"labels must be {len(truths)} different names, got {actual}.")
    tables, note = grid.predict({}, alpha)
    series = {setting: table.set_axis(names) for setting, table in tables.items()}
    ax = canvas.get_axes(ax, len(series))
    is_ordered = result.analysis.spec.sample.arms.designs[0].ordered
    handles = canvas.draw_points(ax, series, names, vertical=True, joined=is_ordered)
    canvas.add_legend(ax, handles, canvas.format_label(tuple(grid.by)), outside=True)
    ax.set_xlabel("True category")
    return _format_axes(ax, result, note)
