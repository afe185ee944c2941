"""The combination questionnaire, and the association of a two-way truth."""

import numpy as np
import statsmodels.api as sm
from harness import SIZES, register_case, simulate_survey

import rrmodels as rr

P = (1 / 3, 1 / 3, 1 / 3)
MAIN = rr.designs.combination(p=P)


def fit_counts(main=(55, 219, 276, 103)):
    return rr.CombinationQuestionnaire.from_counts(main=main, supplement=[43, 59], p=P).fit()


@register_case("combination, bootstrap replicates", "one fit from counts", (10_000,), {10_000: 200})
def _(n):
    result = fit_counts()
    return lambda: result.bootstrap(n, rng=1), fit_counts


for name, main in (("summary", (55, 219, 276, 103)), ("summary, empty cell", (55, 219, 276, 0))):

    @register_case(f"combination, {name}", "one fit from counts", (755,))
    def _(n, main=main):
        return lambda: fit_counts(main).summary(), fit_counts


def build_regression(n):
    frame, rhs = simulate_survey(n, rr.designs.direct(categories=4))
    cumulative = MAIN.matrix[:, frame["truth"]].cumsum(axis=0)
    frame["block"] = 1 + (np.random.default_rng(2).random(n) > cumulative[:-1]).sum(axis=0)
    return frame, rhs, rr.CombinationQuestionnaire.from_formula(f"block ~ {rhs}", frame, p=P)


@register_case("combination, regression", "MNLogit", SIZES)
def _(n):
    frame, rhs, _ = build_regression(n)
    return (
        lambda: rr.CombinationQuestionnaire.from_formula(f"block ~ {rhs}", frame, p=P).fit().bse,
        lambda: sm.MNLogit.from_formula(f"block ~ {rhs}", frame).fit(disp=0).bse,
    )


@register_case("combination, test of independence", "the fit", SIZES)
def _(n):
    model = build_regression(n)[2]
    return model.fit().test_independence, model.fit


@register_case("combination, odds ratio of each row", "the fit", SIZES)
def _(n):
    frame, _, model = build_regression(n)
    result = model.fit()
    return lambda: result.odds_ratio(frame), model.fit
