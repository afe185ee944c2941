"""Plots of estimates with their intervals."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from rrmodels.graphics import canvas
from rrmodels.results.columns import check_estimates, label_results, read_estimates, select_terms
from rrmodels.results.margins import MarginalEffects
from rrmodels.validation import check_choice

_CONSTANT = re.compile(r"(.*\])?(Intercept|const)|cut\d+")


def _format_axis_label(quantity: str, alpha: float) -> str:
    return f"{quantity} ({100 * (1 - alpha):g}% interval)"


def _label_series(results: Any) -> dict[Any, Any]:
    """Label several results. A single result has the label None, and no legend."""
    is_collection = isinstance(results, Mapping | list | tuple)
    return label_results(results) if is_collection else {None: results}


def plot_estimates(tables: Any, *, ax: Axes | None = None) -> Axes:
    """Plot any estimate table, as a point and an interval for each row.

    Parameters
    ----------
    tables : DataFrame, list or dict
        An estimate table, in which the last of several index levels makes the series, or several
        tables, which are a series each.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        An unbounded interval is an arrow to the edge.
    """
    series, title = {name: check_estimates(t) for name, t in _label_series(tables).items()}, ""
    if None in series:
        series, title = canvas.split_series(series[None]), tables.index.names[-1]
    rows = list(dict.fromkeys(row for table in series.values() for row in table.index))
    ax = canvas.get_axes(ax, len(series), len(rows))
    handles = canvas.draw_points(ax, series, rows)
    canvas.add_legend(ax, handles, canvas.format_label(title or ""), outside=True)
    ax.set(xlabel="Estimate", ylabel=canvas.format_level_names(next(iter(series.values())).index))
    return ax


def plot_prevalence(
    results: Any, by: Any = None, *, alpha: float = 0.05, ax: Axes | None = None, **options: Any
) -> Axes:
    """Plot the prevalence in each group.

    Parameters
    ----------
    results : result, list or dict
        One fit, or several by name.
    by : column name, list of names, Series or array, optional
        Groups of respondents.
    alpha : float
        One minus the confidence level.
    ax : matplotlib.axes.Axes, optional
    **options
        `method` and `separate`, as in :meth:`~rrmodels.RRResults.prevalence`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    tables = {}
    for name, result in _label_series(results).items():
        method = canvas.require_attribute(result, "prevalence", "fits with a prevalence")
        tables[name] = method(by, alpha=alpha, **options)
    if None in tables:
        ax = plot_estimates(tables[None].rename({"prevalence": "All"} if by is None else {}), ax=ax)
    elif by is None and all(len(table) == 1 for table in tables.values()):
        ax = plot_estimates(pd.concat(tables).droplevel(1), ax=ax)
    else:
        ax = plot_estimates(tables, ax=ax)
    canvas.set_probability_limits(ax, "x")
    ax.set_xlabel(_format_axis_label("Prevalence", alpha))
    return ax


def plot_coefficients(
    results: Any,
    *,
    odds_ratios: bool = False,
    terms: Sequence[str] | Mapping[str, str] | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Plot the coefficients of one fit or several.

    Parameters
    ----------
    results : result, list or dict
        Whatever :func:`rrmodels.table` takes.
    odds_ratios : bool
        Whether to plot odds ratios, on a logarithmic axis.
    terms : sequence or dict, optional
        The rows, as in :func:`rrmodels.table`. By default all but intercepts and cutpoints.
    alpha : float
        One minus the confidence level.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        A coefficient that diverged has no point, and its interval is an arrow to the edge.
    """
    results = _label_series(results)
    tables = {name: read_estimates(r, odds_ratios, alpha) for name, r in results.items()}
    labels = select_terms((table.index for table in tables.values()), terms)
    if terms is None:
        labels = {term: term for term in labels if not _CONSTANT.fullmatch(term)} or labels
    series = {
        name: t.assign(estimate=t["estimate"].mask(t["diverged"]))[t.index.isin(list(labels))]
        for name, t in tables.items()
    }
    ax = canvas.get_axes(ax, len(series), len(labels))
    if odds_ratios:
        ax.set_xscale("log")
    ax.axvline(int(odds_ratios), **canvas.GUIDE_STYLE)
    canvas.add_legend(ax, canvas.draw_points(ax, series, list(labels)), outside=True)
    ax.set_yticks(range(len(labels)), [canvas.format_label(label, 40) for label in labels.values()])
    if odds_ratios:
        _set_ratio_ticks(ax)
    kinds = {type(result) for result in results.values()}
    if pd.DataFrame in kinds:
        # An estimate table records neither its quantity nor its confidence level.
        ax.set_xlabel("Estimate, with its interval")
    elif MarginalEffects in kinds:
        quantity = "Marginal effect" if len(kinds) == 1 else "Estimate"
        ax.set_xlabel(_format_axis_label(quantity, alpha))
    else:
        ax.set_xlabel(_format_axis_label("Odds ratio" if odds_ratios else "Coefficient", alpha))
    return ax


def _set_ratio_ticks(ax: Axes) -> None:
    """Label a logarithmic axis with plain round numbers."""
    from matplotlib import ticker

    decades = np.ptp(np.log10(ax.get_xlim()))
    if decades < 0.9:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif decades < 3:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def plot_items(
    result: Any, *, items: Any = None, alpha: float = 0.05, ax: Axes | None = None
) -> Axes:
    """Plot the conditional probability of each item's answers in a latent class fit.

    Parameters
    ----------
    result : LatentClassResults
    items : sequence or dict, optional
        The items to show, in order. A dict gives each a label.
    alpha : float
        One minus the confidence level.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        Of a binary item only the second level is shown.
    """
    table = canvas.require_attribute(result, "item_probabilities", "a fit of LatentClassRR")(alpha)
    by_item = dict(list(table.groupby(level="item", sort=False, observed=True)))
    tables = {}
    for item, label in select_terms([by_item], items, "items").items():
        by_level = list(by_item[item].groupby(level="level", sort=False, observed=True))
        for level, rows in by_level[1:] if len(by_level) == 2 else by_level:
            is_yes = len(by_level) == 2 and level == 1
            tables[label if is_yes else f"{label}: {level}"] = rows.droplevel(["item", "level"])
    ax = plot_estimates(pd.concat(tables), ax=ax)
    ax.set(xlabel=_format_axis_label("Probability given the truth", alpha), xlim=(-0.015, 1.015))
    return ax


def plot_sensitivity(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the prevalence over assumed shares of non-compliance.

    Parameters
    ----------
    table : DataFrame
        What :meth:`~rrmodels.RRResults.sensitivity` returns.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    series = canvas.split_series(check_estimates(table))
    check_choice("the table's first index level", table.index.names[0], ["share"])
    ax, lines = canvas.get_axes(ax, len(series)), {}
    for j, (truth, rows) in enumerate(series.items()):
        rows = rows.sort_index()
        lines[truth] = canvas.draw_band(ax, rows.index.to_numpy(), rows, j, marker="o", ms=3)
    canvas.add_legend(ax, lines, "truth", outside=True)
    canvas.set_probability_limits(ax, "y")
    ax.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    ax.set(xlabel="Assumed share of non-compliance", ylabel="Prevalence")
    return ax
