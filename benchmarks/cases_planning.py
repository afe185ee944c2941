"""Planning, privacy and simulation."""

import numpy as np
import statsmodels.api as sm
from harness import register_case
from statsmodels.stats.power import NormalIndPower

import rrmodels as rr
from rrmodels import planning, testing

FORCED = rr.designs.forced_response(p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6)
# None of these depends on the number of respondents. The baseline is one sample size solve.
CALLS = {
    "privacy": lambda n: FORCED.privacy(0.1),
    "standard error": lambda n: planning.standard_error(FORCED, prevalence=0.1, n=n),
    "power curve": lambda n: planning.power(FORCED, prevalence=np.linspace(0, 0.5, 100), n=n),
    "sample size": lambda n: planning.sample_size(FORCED, prevalence=0.3, baseline=0.2, power=0.8),
    "compare_designs": lambda n: planning.compare_designs(
        [FORCED, rr.designs.direct(), rr.designs.crosswise(p=0.25)], prevalence=0.1, n=n
    ),
    "most_precise": lambda n: planning.most_precise(
        rr.designs.forced_response, prevalence=0.1, epsilon=1
    ),
    "check_design": lambda n: testing.check_design(FORCED),
}

for name, call in CALLS.items():

    @register_case(f"planning, {name}", "NormalIndPower.solve_power", sizes=(2_500,))
    def _(n, call=call):
        return lambda: call(n), lambda: NormalIndPower().solve_power(0.15, alpha=0.05, power=0.8)


@register_case("planning, monte_carlo of 50 fits", "a loop of Logit", sizes=(300, 2_500))
def _(n):
    def simulate_data(rng):
        exog = sm.add_constant(rng.normal(size=(n, 2)))
        return FORCED.simulate(rng.logistic(size=n) < 0.5 * exog[:, 1], rng), exog

    def fit_model(data):
        return rr.RRModel(*data, design=FORCED).fit()

    def run_logit_loop():
        rng = np.random.default_rng(1)
        return [sm.Logit(*simulate_data(rng)).fit(disp=0).conf_int() for _ in range(50)]

    return lambda: planning.monte_carlo(
        simulate_data, fit_model, {"x1": 0.5}, 50, rng=1
    ), run_logit_loop
