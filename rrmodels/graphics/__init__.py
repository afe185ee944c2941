"""Plots. Each takes ``ax=`` and returns the axes. They need matplotlib, the ``plot`` extra."""

from rrmodels.graphics.densities import plot_density
from rrmodels.graphics.estimates import (
    plot_coefficients,
    plot_estimates,
    plot_items,
    plot_prevalence,
    plot_sensitivity,
)
from rrmodels.graphics.plans import plot_power, plot_privacy
from rrmodels.graphics.predictions import plot_categories, plot_predictions

__all__ = [
    "plot_categories",
    "plot_coefficients",
    "plot_density",
    "plot_estimates",
    "plot_items",
    "plot_power",
    "plot_predictions",
    "plot_prevalence",
    "plot_privacy",
    "plot_sensitivity",
]
