"""Weighting and imputation of scrambled answers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import special, stats

import rrmodels as rr

DESIGN = rr.designs.additive(shift={-1: 0.5, 1: 0.5})


def simulate(rng, row_count):
    x = rng.integers(0, 2, row_count)
    y = x + rng.integers(0, 2, row_count) + rng.choice([-1, 1], row_count)
    return pd.DataFrame(
        {"y": y, "x": np.where(rng.random(row_count) < special.expit(1.5 - 0.7 * y), x, np.nan)}
    )


def build(data):
    return suppress_warnings(rr.ScrambledRR.from_formula, "y ~ x", data, design=DESIGN)


def test_ipw_is_least_squares_with_inverse_response_rates():
    data = simulate(np.random.default_rng(0), 2000)
    weights = 1 / data["x"].notna().groupby(data["y"]).transform("mean")
    result = build(data).fit_ipw(selection="cells")
    assert_allclose(result.params, smf.wls("y ~ x", data, weights=weights).fit().params)
    assert_allclose(result.mean().iloc[0, :2], [data["y"].mean(), data["y"].sem(ddof=0)])
    assert_allclose(build(data).fit_mi(n_imputations=200, rng=1).params, result.params, atol=0.01)
    assert "IPW" in str(result.summary())


def test_ipw_intervals_cover_where_complete_cases_do_not():
    rng, covered = np.random.default_rng(1), []
    for _ in range(200):
        model = build(simulate(rng, 600))
        bounds = np.array([result.conf_int() for result in (model.fit_ipw(), model.fit())])
        covered.append((bounds[..., 0] < [0.5, 1]) & (bounds[..., 1] > [0.5, 1]))
    ipw, complete_cases = np.mean(covered, axis=0)
    assert (np.abs(ipw - 0.95) < 0.04).all()
    assert complete_cases[0] < 0.5


def test_ipw_is_stable_with_a_long_tail_of_answers():
    design = rr.designs.bar_lev(p_truth=0.4, factor=stats.gamma(4, scale=0.25))
    rng, slopes = np.random.default_rng(5), []
    for _ in range(100):
        x = rng.normal(size=600)
        y = design.simulate(6 + x + rng.normal(size=600), rng)
        data = {"y": y, "x": np.where(rng.random(600) < 0.15 + 0.4 * (y > 7), np.nan, x)}
        model = suppress_warnings(rr.ScrambledRR.from_formula, "y ~ x", data, design=design)
        slopes.append(model.fit_ipw().params["x"])
    assert np.mean(slopes) == pytest.approx(1, abs=0.06)
    assert np.std(slopes) < 0.2
