"""Tables and plots, against equivalent statsmodels and matplotlib code."""

import io

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import register_case, simulate_survey
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.iolib.summary2 import summary_col

import rrmodels as rr
from rrmodels import graphics

FORCED = rr.designs.forced_response(p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6)
FOUR_CATEGORIES = rr.designs.local_privacy(epsilon=2.5, categories=4)
SIZES = (2_500, 100_000)


def fit_pair(n, design=FORCED, baseline_class=sm.Logit):
    frame, rhs = simulate_survey(n, design)
    result = rr.RRModel.from_formula(f"y ~ {rhs}", frame, design=design).fit()
    return result, baseline_class.from_formula(f"y ~ {rhs}", frame).fit(disp=0)


def make_renderer(plot):
    """Return a call that draws on new axes and renders them."""

    def render():
        figure = Figure()
        plot(figure.subplots())
        figure.savefig(io.BytesIO(), format="raw")

    return render


def make_errorbar_baseline(point_count):
    positions = np.arange(point_count)
    return make_renderer(lambda ax: ax.errorbar(positions, positions, 1, fmt="o"))


@register_case("table of four fits, as LaTeX", "summary_col", SIZES, {2_500: 1.0})
def _(n):
    result, logit = fit_pair(n)
    return (
        lambda: rr.table([result] * 4).as_latex(),
        lambda: summary_col([logit] * 4, stars=True).as_latex(),
    )


@register_case("plot of coefficients", "errorbar", SIZES)
def _(n):
    result, _ = fit_pair(n)
    return make_renderer(
        lambda ax: graphics.plot_coefficients(result, ax=ax)
    ), make_errorbar_baseline(8)


@register_case("plot of predictions", "Logit, get_prediction, fill_between", SIZES)
def _(n):
    result, logit = fit_pair(n)

    def plot_band(ax):
        frame = logit.model.data.frame
        x = np.linspace(frame["x0"].min(), frame["x0"].max(), 60)
        table = logit.get_prediction(pd.DataFrame({**frame.median(), "x0": x})).summary_frame()
        ax.plot(x, table["predicted"])
        ax.fill_between(x, table["ci_lower"], table["ci_upper"])

    return make_renderer(lambda ax: graphics.plot_predictions(result, "x0", ax=ax)), make_renderer(
        plot_band
    )


@register_case("plot of categories", "errorbar", SIZES)
def _(n):
    result, _ = fit_pair(n, FOUR_CATEGORIES, sm.MNLogit)
    return make_renderer(
        lambda ax: graphics.plot_categories(result, "x0", ax=ax)
    ), make_errorbar_baseline(12)


@register_case("plot of a density, by draws", "gaussian_kde", (10_000, 100_000))
def _(n):
    posterior = rr.WarnerRR.from_counts({1: 1208, 0: 1557}, p=0.6082).fit_bayes(n, rng=1)
    draws, x = posterior.draws["prevalence"], np.linspace(0, 0.4, 400)
    return (
        make_renderer(lambda ax: graphics.plot_density(posterior, ax=ax)),
        make_renderer(lambda ax: ax.plot(x, stats.gaussian_kde(draws)(x))),
    )


@register_case("plot of power", "errorbar", (2_500,))
def _(n):
    return make_renderer(
        lambda ax: graphics.plot_power(FORCED, prevalence=0.1, ax=ax)
    ), make_errorbar_baseline(8)


@register_case("plot of privacy", "errorbar", (2_500,))
def _(n):
    family = {"Warner": [rr.designs.warner(p=p) for p in np.linspace(0.6, 0.95, 8)]}
    return make_renderer(
        lambda ax: graphics.plot_privacy(family, prevalence=0.1, n=n, ax=ax)
    ), make_errorbar_baseline(8)


@register_case("plot of prevalence", "errorbar", SIZES)
def _(n):
    result, groups = fit_pair(n)[0], np.arange(n) % 8
    return make_renderer(
        lambda ax: graphics.plot_prevalence(result, groups, ax=ax)
    ), make_errorbar_baseline(8)


@register_case("plot of sensitivity, with its refits", "errorbar", SIZES)
def _(n):
    result, _ = fit_pair(n)

    def plot(ax):
        table = result.sensitivity(rr.AlwaysAnswer(0), shares=np.linspace(0, 0.14, 8))
        graphics.plot_sensitivity(table, ax=ax)

    return make_renderer(plot), make_errorbar_baseline(8)


@register_case("plot of items", "errorbar", SIZES)
def _(n):
    frame, warner = rr.datasets.simulate_latent_class(n), rr.designs.warner(p=0.6082)
    result = rr.LatentClassRR(
        frame["y"], items=frame[["k1", "k2", "k3", "k4"]], design=warner
    ).fit()
    return make_renderer(lambda ax: graphics.plot_items(result, ax=ax)), make_errorbar_baseline(8)
