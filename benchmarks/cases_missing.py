"""The two-stage multilevel model, and fits with missing covariates."""

import warnings

import numpy as np
from harness import KINDS, SIZES, register_case, simulate_survey
from statsmodels.miscmodels.ordinal_model import OrderedModel

import rrmodels as rr

warnings.simplefilter("ignore", rr.exceptions.MissingValueWarning)
DECK = {"cards": (0.2, 0.1, 0.2, 0.4, 0.1), "n_levels": 4}
DESIGN = rr.designs.multilevel(**DECK)
MIDPOINTS = [24_000, 45_000, 70_000, 100_000]


for kind in KINDS:
    targets = {2_500: 1 / 8, 100_000: 1 / 15} if kind == "numeric" else None

    @register_case(f"two-stage fit, formula, {kind}", "OrderedModel, BFGS", SIZES, targets, 100_000)
    def _(n, kind=kind):
        frame, rhs = simulate_survey(n, DESIGN, kind)
        return (
            lambda: rr.TwoStageMRR.from_formula(f"y ~ {rhs}", frame, **DECK).fit().bse,
            lambda: (
                OrderedModel.from_formula(f"truth ~ {rhs}", frame, distr="logit")
                .fit(method="bfgs", disp=0)
                .bse
            ),
        )


def make_fit_pair(formula, frame, fit):
    def build_model():
        return rr.TwoStageMRR.from_formula(formula, frame, **DECK)

    return lambda: fit(build_model()).bse, lambda: build_model().fit().bse


CELL_METHODS = {
    "IPW": (lambda model: model.fit_ipw(["s"]), 2),
    "MI, estimates": (lambda model: model.fit_mi(["s"], rng=1), 5),
    "MI, scores": (lambda model: model.fit_mi(["s"], pool="scores", rng=1), 5),
    "MI, Rubin": (lambda model: model.fit_mi(["s"], variance="rubin", rng=1), 5),
}
for name, (fit, target) in CELL_METHODS.items():

    @register_case(
        f"missing: {name}, cells",
        "complete cases",
        (300, 1_000, 100_000, 1_000_000),
        {1_000: target},
    )
    def _(n, fit=fit):
        return make_fit_pair("d ~ x + z", rr.datasets.simulate_income(n), fit)


CONTINUOUS_METHODS = {
    "IPW, logistic": lambda model: model.fit_ipw(),
    "MI, kernel": lambda model: model.fit_mi(rng=1),
}
for name, fit in CONTINUOUS_METHODS.items():

    @register_case(f"missing: {name}", "complete cases", SIZES)
    def _(n, fit=fit):
        frame, rhs = simulate_survey(n, DESIGN)
        frame["x0"] = frame["x0"].mask(np.random.default_rng(2).random(n) < 0.3)
        return make_fit_pair(f"y ~ {rhs}", frame, fit)


@register_case("missing: IPW bootstrap of 200", "200 IPW fits", (1_000,))
def _(n):
    model = rr.TwoStageMRR.from_formula("d ~ x + z", rr.datasets.simulate_income(n), **DECK)
    result = model.fit_ipw(["s"])
    return lambda: result.bootstrap(200, rng=1), lambda: [model.fit_ipw(["s"]) for _ in range(200)]


POST_ESTIMATION = {
    "mean income": lambda result: result.predict_mean(MIDPOINTS),
    "Pareto midpoint": lambda result: result.pareto_midpoint([60_000, 80_000]),
    "test of proportional odds": lambda result: result.test_proportional_odds(),
}
for name, call in POST_ESTIMATION.items():

    @register_case(f"two-stage {name}", "the fit", SIZES)
    def _(n, call=call):
        frame, rhs = simulate_survey(n, DESIGN)
        model = rr.TwoStageMRR.from_formula(f"y ~ {rhs}", frame, **DECK)
        result = model.fit()
        return lambda: call(result), model.fit
