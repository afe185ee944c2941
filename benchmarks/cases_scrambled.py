"""Scrambled numbers, against least squares on scores that are computed beforehand."""

import numpy as np
import statsmodels.api as sm
from harness import KINDS, register_case, simulate_covariates
from scipy import stats

import rrmodels as rr

DESIGN = rr.designs.bar_lev(p_truth=0.6, factor=stats.expon())


def simulate_scrambled(n, kind="numeric"):
    frame, rhs, linear_predictor = simulate_covariates(n, kind)
    rng = np.random.default_rng(1)
    frame["z"] = DESIGN.simulate(10 + linear_predictor + rng.normal(size=n), rng)
    frame["r"], frame["w"] = DESIGN.score(frame["z"]), rng.uniform(5, 20, n)
    frame["school"], frame["region"] = np.arange(n) // 10, np.arange(n) * 10 // n
    return frame, rhs


def fit_model(frame, rhs, **options):
    return rr.ScrambledRR.from_formula(f"z ~ {rhs}", frame, design=DESIGN, **options).fit()


def fit_ols(frame, rhs):
    return sm.OLS.from_formula(f"r ~ {rhs}", frame).fit(cov_type="HC1")


for kind in KINDS:

    @register_case(
        f"scrambled fit, formula, {kind}", "OLS, HC1", targets={2_500: 1.25, 100_000: 1.0}
    )
    def _(n, kind=kind):
        frame, rhs = simulate_scrambled(n, kind)
        return lambda: fit_model(frame, rhs).bse, lambda: fit_ols(frame, rhs).bse


@register_case("scrambled fit, survey with fpc", "WLS, clusters", targets={100_000: 1.5})
def _(n):
    frame, rhs = simulate_scrambled(n)
    survey = rr.Survey(weights="w", strata="region", psu="school", fpc=0.1)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": frame["school"]}}
    return (
        lambda: fit_model(frame, rhs, survey=survey).bse,
        lambda: sm.WLS.from_formula(f"r ~ {rhs}", frame, weights=frame["w"]).fit(**options).bse,
    )


@register_case("scrambled means by group", "groupby mean and sem")
def _(n):
    frame, rhs = simulate_scrambled(n)
    result = fit_model(frame, rhs)
    return lambda: result.mean("region"), lambda: frame.groupby("region")["r"].agg(["mean", "sem"])


@register_case("scrambled predictions", "OLS get_prediction")
def _(n):
    frame, rhs = simulate_scrambled(n)
    subject, baseline = fit_model(frame, rhs), fit_ols(frame, rhs)
    return (
        lambda: subject.get_prediction(frame).summary_frame(),
        lambda: baseline.get_prediction(frame).summary_frame(),
    )


@register_case("scrambled margins", "none")
def _(n):
    return fit_model(*simulate_scrambled(n)).get_margeff, None


@register_case("scrambled bootstrap, 200", "OLS in a loop", (300, 2_500, 100_000), {2_500: 0.2})
def _(n):
    result, rng = fit_model(*simulate_scrambled(n)), np.random.default_rng(1)
    score, exog = DESIGN.score(result.model.endog), result.model.exog

    def run_ols_loop():
        draws = (rng.integers(n, size=n) for _ in range(200))
        return [sm.OLS(score[rows], exog[rows]).fit().params for rows in draws]

    return lambda: result.bootstrap(200, rng=1), run_ols_loop
