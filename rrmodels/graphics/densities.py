"""Densities of posterior and bootstrap draws."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from rrmodels.graphics import canvas
from rrmodels.inference.draws import compute_finite_sd, compute_percentile_limits
from rrmodels.results.bootstrap import BootstrapResults
from rrmodels.results.columns import select_terms
from rrmodels.results.draws import Draws
from rrmodels.validation import Array

_BINS = 400


def _estimate_density(draws: Array) -> tuple[Array, Array]:
    """Smooth the finite draws with a normal kernel, which is reflected at a bound."""
    # Imported here, since it would slow the import of the package.
    from scipy import ndimage

    finite = draws[np.isfinite(draws)]
    low, first, third, high = np.quantile(finite, [0.0005, 0.25, 0.75, 0.9995])
    scale = (third - first) / 1.349 or finite.std()
    # A long tail, such as an odds ratio's, would compress the other draws into a few bins.
    span = max(low, first - 10 * scale), min(high, third + 10 * scale)
    counts, edges = np.histogram(finite, _BINS, span)
    step = edges[1] - edges[0]
    width = 1.06 * scale * len(finite) ** -0.2 / step
    # Mass at an edge indicates a bound. In a thin tail, reflection would add a spurious mode.
    edge_counts = (side[: int(width) + 1].sum() for side in (counts, counts[::-1]))
    left, right = (count > 0.01 * len(finite) for count in edge_counts)
    mirrored = np.concatenate([counts[::-1] * left, counts, counts[::-1] * right]) / step
    smooth = ndimage.gaussian_filter1d(mirrored, width, mode="constant")[_BINS:-_BINS]
    return edges[1:] - step / 2, smooth / len(draws)


def plot_density(
    result: Draws, what: Any = None, *, alpha: float = 0.05, ax: Axes | None = None
) -> Axes:
    """Plot the density of posterior or bootstrap draws, and shade the equal-tailed interval.

    Parameters
    ----------
    result : PosteriorResults or BootstrapResults
    what : str, list, dict or callable, optional
        The parameters, by default all. A dict gives each a label. A function of `params` is
        evaluated at every draw, and may return a dict to name its values.
    alpha : float
        One minus the level of the interval.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        The plot states the proportion of draws that are not finite. A constant is a vertical line.
    """
    if not isinstance(result, Draws):
        actual = type(result).__name__
        raise TypeError(f"This plot takes what bootstrap() or fit_bayes() returns, got {actual}.")
    if callable(what):
        frame = result.apply(what)
    else:
        labels = select_terms([result.draws.columns], what, "what")
        frame = result.draws[list(labels)].set_axis(list(labels.values()), axis=1)
    values = frame.to_numpy()
    limits = compute_percentile_limits(values, alpha)
    nonfinite = 1 - np.isfinite(values).mean(axis=0)
    if (nonfinite == 1).any():
        raise ValueError(f"No draw of {frame.columns[nonfinite.argmax()]!r} is finite.")
    widths = pd.Series(compute_finite_sd(values), frame.columns).where(lambda w: w > 1e-12)
    if what is None and widths.max() > 50 * widths.min():
        raise ValueError(
            f"The draws of {widths.idxmax()} and {widths.idxmin()} are on such different scales "
            f"that one plot cannot show both. Choose with what={widths.idxmin()!r}."
        )
    ax, lines = canvas.get_axes(ax, len(frame.columns)), {}
    for j, (name, draws) in enumerate(zip(frame.columns, values.T, strict=True)):
        finite = draws[np.isfinite(draws)]
        if np.ptp(np.quantile(finite, [0.0005, 0.9995])) < 1e-12 * np.abs(finite).max() + 1e-300:
            x, transform = np.repeat(np.median(finite), 2), ax.get_xaxis_transform()
            lines[name] = canvas.draw_line(ax, x, np.arange(2), j, transform=transform)
            continue
        x, y = _estimate_density(draws)
        lines[name] = canvas.draw_line(ax, x, y, j)
        inside = (limits[j, 0] <= x) & (x <= limits[j, 1])
        ax.fill_between(x[inside], y[inside], color=lines[name].get_color(), alpha=0.15, lw=0)
    is_named = not isinstance(frame.columns, pd.RangeIndex)
    if len(lines) > 1:
        canvas.add_legend(ax, lines, outside=True)
    kind = "Bootstrap" if isinstance(result, BootstrapResults) else "Posterior"
    has_label = is_named and len(lines) == 1
    ax.set_xlabel(canvas.format_label(frame.columns[0]) if has_label else "Value")
    ax.set_ylabel(f"{kind} density")
    ax.set_ylim(0, 1.05 * max(ax.dataLim.ymax, 1e-300))
    if nonfinite.any():
        texts = (f"{p:.1%} of {frame.columns[j]}" for j, p in enumerate(nonfinite) if p)
        canvas.add_note(ax, f"Draws that are not finite: {', '.join(texts)}")
    return ax
