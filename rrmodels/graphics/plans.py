"""Plots for planning a survey."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from rrmodels import planning
from rrmodels.graphics import canvas
from rrmodels.planning.comparison import label_designs
from rrmodels.validation import check_choice, describe_value, read_probability


def _label_designs(designs: Any) -> dict[Any, Any]:
    return label_designs(designs if isinstance(designs, Mapping | list | tuple) else [designs])


def plot_power(
    designs: Any,
    *,
    prevalence: Any,
    n: Any = None,
    target: float = 0.8,
    ax: Axes | None = None,
    **assumptions: Any,
) -> Axes:
    """Plot power over the sample size, or over the prevalence.

    Parameters
    ----------
    designs : Design, list or dict
        One design, or several by name. A design with arms is a dict within the dict.
    prevalence : float, array_like or dict
        The assumed truth. With one `n`, the prevalences of a binary trait along the axis.
    n : int or array_like, optional
        The sample sizes along the axis. By default they run until every design is past `target`.
    target : float
        The target power, which a line marks.
    ax : matplotlib.axes.Axes, optional
    **assumptions
        `null`, `baseline` and the other options of :func:`rrmodels.planning.power`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    by_name, target = _label_designs(designs), read_probability("target", target)
    options = {"prevalence": prevalence, **assumptions}
    if n is None:
        sizes = (planning.sample_size(d, power=target, **options) for d in by_name.values())
        maximum = max(map(np.max, sizes))
        n = np.unique(np.ceil(np.linspace(0, 1.5 * maximum, 201)[1:]).astype(int))
    is_over_n = np.ndim(n) > 0
    if is_over_n and np.ndim(prevalence) and "category" not in assumptions:
        raise ValueError("Give many values of either n or prevalence, and one of the other.")
    curves = {name: planning.power(design, n=n, **options) for name, design in by_name.items()}
    if any(np.ndim(curve) != 1 for curve in curves.values()):
        raise ValueError(f"A curve needs many values of n or prevalence: n={describe_value(n)}.")
    x = np.asarray(n if is_over_n else prevalence)
    ax, order, lines = canvas.get_axes(ax, len(curves)), x.argsort(), {}
    for j, (name, curve) in enumerate(curves.items()):
        lines[name] = canvas.draw_line(ax, x[order], curve[order], j)
    ax.axhline(target, **canvas.GUIDE_STYLE)
    canvas.add_legend(ax, lines)
    size = "Respondents in the first sample" if "baseline" in assumptions else "Respondents"
    ax.set(xlabel=size if is_over_n else "True prevalence", ylabel="Power", ylim=(0, 1.015))
    if is_over_n:
        ax.set_xlim(left=0)
        ax.xaxis.set_major_formatter("{x:,.0f}")
    return ax


def plot_privacy(
    designs: Any,
    *,
    prevalence: Any,
    n: int,
    measure: str = "epsilon",
    ax: Axes | None = None,
    **assumptions: Any,
) -> Axes:
    """Plot precision against privacy. The best designs are at the lower left.

    Parameters
    ----------
    designs : Design, list or dict
        The designs by name. A list of designs under one name is a family, drawn as a line.
    prevalence : float, sequence or dict
        The assumed prevalence of a binary trait, or the proportion of each category.
    n : int
        The respondents that each design would have.
    measure : {"epsilon", "max_posterior"}
        The loss of privacy, as in :func:`rrmodels.planning.compare_designs`.
    ax : matplotlib.axes.Axes, optional
    **assumptions
        The other options of :func:`rrmodels.planning.compare_designs`.

    Returns
    -------
    matplotlib.axes.Axes
        A design with an answer that reveals a truth is at the right, over a tick for infinity.
    """
    titles = {
        "epsilon": "Privacy loss ($\\varepsilon$)",
        "max_posterior": "Highest probability of the trait given an answer",
    }
    check_choice("measure", measure, titles)
    tables = {}
    for name, family in _label_designs(designs).items():
        members = dict(enumerate(family if isinstance(family, list | tuple) else [family]))
        table = planning.compare_designs(members, prevalence=prevalence, n=n, **assumptions)
        tables[name] = table.sort_values([measure, "std_err"])
    losses = np.concatenate([table[measure] for table in tables.values()])
    maximum = losses[np.isfinite(losses)].max(initial=0) or 1
    ax, handles, infinity_x = canvas.get_axes(ax, len(tables)), {}, 1.25 * maximum
    for j, (name, table) in enumerate(tables.items()):
        x, y = table[measure].to_numpy(), table["std_err"].to_numpy()
        style: dict[str, Any] = {"marker": canvas.get_marker(j), "ms": 6 if len(x) == 1 else 3}
        # The axis breaks before infinity, and so does the line.
        line = canvas.draw_line(ax, np.where(np.isinf(x), np.nan, x), y, j, **style)
        is_infinite, colour = np.isinf(x), line.get_color()
        ax.plot(np.full(is_infinite.sum(), infinity_x), y[is_infinite], ls="", c=colour, **style)
        if len(x) == 1:
            line.set_linestyle("none")
        handles[name] = line
    ax.set_xlim(0, 1.05 * (infinity_x if np.isinf(losses).any() else maximum))
    if np.isinf(losses).any():
        ax.locator_params(axis="x", nbins=6)
        ticks = [tick for tick in ax.get_xticks() if tick <= 1.1 * maximum]
        ax.set_xticks([*ticks, infinity_x], [*(f"{tick:g}" for tick in ticks), r"$\infty$"])
        ax.axvline(1.15 * maximum, **canvas.GUIDE_STYLE)
    canvas.add_legend(ax, handles, outside=True)
    # Without a frame, the legend's markers could be mistaken for data points.
    if legend := ax.get_legend():
        legend.set_frame_on(True)
    ax.set_ylim(0, 1.08 * ax.dataLim.ymax)
    ax.set(xlabel=titles[measure], ylabel=f"Standard error with {n:,.0f} respondents")
    return ax
