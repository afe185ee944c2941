"""Weighting refuses a skip pattern on two variables, and accepts random missingness."""

import numpy as np
import pytest
from helpers import suppress_warnings
from scipy import special

import rrmodels as rr


def fit_ipw(seed, compute_missing_rate, row_count=1500):
    rng = np.random.default_rng(seed)
    (a, b, x), (g, y) = rng.normal(size=(3, row_count)), rng.integers(0, 2, (2, row_count))
    x[rng.random(row_count) < compute_missing_rate(a, b, g)] = np.nan
    data = {"y": y, "a": a, "b": b, "g": g, "x": x}
    model = suppress_warnings(rr.WarnerRR.from_formula, "y ~ a + b + g + x", data, p=0.9)
    return suppress_warnings(model.fit_ipw)


@pytest.mark.parametrize(
    ("is_skipped", "message"),
    [
        (lambda a, b, g: (a > 0.3) & (b > 0.3), "with a > 0.5.* and b > 0.478"),
        (lambda a, b, g: (a < -0.3) & (b > 0.3), "with a <= -0.5.* and b > 0.478"),
        (lambda a, b, g: (b > 0.7) & (g == 1), "with b > 0.8.* and g = 1"),
    ],
)
def test_joint_skip_pattern_raises(is_skipped, message):
    with pytest.raises(ValueError, match=message):
        fit_ipw(0, lambda *columns: 0.1 + is_skipped(*columns))


def test_smooth_missingness_is_accepted():
    results = [
        fit_ipw(seed, lambda a, b, g: special.expit(0.5 * (a + b) - g), 400) for seed in range(40)
    ]
    assert all(result.nobs == 400 for result in results)
