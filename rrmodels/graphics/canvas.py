"""Plotting utilities: axes, series styles, and the drawing of estimates with intervals."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from rrmodels import limits
from rrmodels.validation import Array

#: The style of a line that marks a reference value.
GUIDE_STYLE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "linestyle": ":", "zorder": 0}
# Series differ in shape as well as in colour, so that they are distinct in greyscale.
_MARKERS = "os^DvPX"
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
_MAX_INSIDE_ENTRIES = 4


def get_axes(ax: Axes | None, n_series: int = 1, n_rows: int = 0) -> Axes:
    """Return the user's axes, or make new ones with room for `n_rows` labelled rows."""
    limits.check_limit(n_series, limits.MAX_PLOT_SERIES, "series in one plot")
    limits.check_limit(n_rows, limits.MAX_PLOT_ROWS, "rows in one plot")
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install 'rrmodels[plot]'.") from error
    if ax is not None:
        if not isinstance(ax, Axes):
            raise TypeError(f"ax must be one matplotlib Axes, got {type(ax).__name__}.")
        return ax
    height = min(1.2 + n_rows * (0.2 + 0.12 * n_series), 40) if n_rows else 3.8
    ax = pyplot.subplots(figsize=(6, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def format_label(label: Any, width: int = 0) -> str:
    """Format `label`, wrapped to `width`, and escape it from matplotlib's mathtext."""
    text = ", ".join(map(format_value, label if isinstance(label, tuple) else [label]))
    return (textwrap.fill(text, width) if width else text).replace("$", r"\$")


def format_value(value: Any) -> str:
    """Format `value`. A float keeps its integer digits, and at least four significant digits."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"


def format_level_names(index: pd.Index) -> str:
    """Format the level names of `index`."""
    return format_label(tuple(name for name in index.names if name is not None))


def add_legend(
    ax: Axes, handles: Mapping[Any, Any], title: str = "", outside: bool = False
) -> None:
    """Add a legend, unless the only series is unnamed."""
    if list(handles) == [None]:
        return
    placement: dict[str, Any] = {}
    if outside or len(handles) > _MAX_INSIDE_ENTRIES:
        placement = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    artists, labels = list(handles.values()), ["."] * len(handles)
    legend = ax.legend(artists, labels, title=title or None, frameon=False, **placement)
    # A legend leaves out a label that starts with an underscore, unless it is set afterwards.
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set_text(format_label(label, 28))


def add_note(ax: Axes, text: str) -> None:
    """Show `text` as a small title above the plot."""
    ax.set_title(format_label(text, 70), loc="left", fontsize="small", color="0.3")


def get_marker(index: int) -> str:
    """Return the marker of the series at `index`."""
    return _MARKERS[index % len(_MARKERS)]


def draw_line(ax: Axes, x: Array, y: Array, index: int, **style: Any) -> Any:
    """Draw the line of the series at `index`."""
    return ax.plot(x, y, linestyle=_DASHES[index % len(_DASHES)], **style)[0]


def draw_band(ax: Axes, x: Array, table: pd.DataFrame, index: int, **style: Any) -> Any:
    """Draw estimates as a line, and their intervals as a band."""
    line = draw_line(ax, x, table["estimate"].to_numpy(), index, **style)
    lower, upper = table["ci_lower"], table["ci_upper"]
    ax.fill_between(x, lower, upper, color=line.get_color(), alpha=0.15, lw=0)
    return line


def split_series(table: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    """Make a series of each label in the last level of the index, if it has several levels."""
    if table.index.nlevels == 1:
        return {None: table}
    last = table.index.get_level_values(-1)
    return {label: table[last == label].droplevel(-1) for label in last.unique()}


def draw_points(
    ax: Axes,
    series: Mapping[Any, pd.DataFrame],
    rows: Sequence[Any],
    *,
    vertical: bool = False,
    joined: bool = False,
) -> dict[Any, Any]:
    """Draw estimates with their intervals, at a tick for each of `rows`. Return the handles."""
    positions, handles, unbounded = {row: coords for coords, row in enumerate(rows)}, {}, []
    step = min(0.2, 0.6 / len(series)) * (0.4 if joined else 1)
    for j, (name, table) in enumerate(series.items()):
        offset = step * (j - (len(series) - 1) / 2)
        coords = np.array([positions[row] for row in table.index]) + offset
        value = table["estimate"].to_numpy()
        value = np.where(np.isfinite(value), value, np.nan)
        style: dict[str, Any] = {"marker": get_marker(j), "markersize": 5}
        x, y = (coords, value) if vertical else (value, coords)
        handle = draw_line(ax, x, y, j, linewidth=1, **style)
        if not joined:
            handle.set_linestyle("none")
        bounds = table[["ci_lower", "ci_upper"]].to_numpy()
        is_open = np.isinf(bounds) | ((bounds <= 0) & (ax.get_xscale() == "log"))
        finite, colour = ~is_open.any(axis=1), handle.get_color()
        draw_intervals = ax.vlines if vertical else ax.hlines
        draw_intervals(coords[finite], *bounds[finite].T, color=colour, lw=1.2)
        unbounded += [(coords[i], bounds[i], is_open[i], colour) for i in np.flatnonzero(~finite)]
        handles[name] = handle
    labels = [format_label(row, 12 if vertical else 40) for row in rows]
    if vertical:
        ax.set_xticks(range(len(rows)), labels)
        ax.set_xlim(-0.5, len(rows) - 0.5)
    else:
        ax.set_yticks(range(len(rows)), labels)
        ax.set_ylim(len(rows) - 0.5, -0.5)
        _draw_unbounded(ax, unbounded)
    return handles


def _draw_unbounded(ax: Axes, intervals: Sequence[tuple[float, Array, Array, Any]]) -> None:
    """Draw unbounded intervals as arrows to the edge of the plot."""
    if not intervals:
        return
    ax.update_datalim([(x, y) for y, bounds, is_open, _ in intervals for x in bounds[~is_open]])
    ax.margins(x=0.15)
    edges = ax.set_xlim(ax.get_xlim())
    for coords, bounds, is_open, colour in intervals:
        ax.hlines(coords, *np.where(is_open, edges, bounds), color=colour, lw=1.2)
        for side in np.flatnonzero(is_open):
            ax.plot(edges[side], coords, marker="<>"[side], color=colour, ms=5, clip_on=False)


def set_probability_limits(ax: Axes, axis: str) -> None:
    """Start an axis of probabilities at 0, and end it at 1 or before."""
    high = min(getattr(ax.dataLim, f"{axis}max") * 1.08, 1)
    # The padding keeps a marker at 0 or 1 from being clipped.
    ax.set(**{f"{axis}lim": (-0.015 * high, 1.015 * high)})


def require_attribute(result: Any, name: str, description: str) -> Any:
    """Return the attribute `name` of `result`, or raise a TypeError that quotes `description`."""
    if not hasattr(result, name):
        raise TypeError(f"This plot takes {description}, got {type(result).__name__}.")
    return getattr(result, name)
