"""A subclass that defines its own likelihood, and the estimands of a bootstrap."""

from cases_core import FORCED, fit_model
from harness import SIZES, register_case, simulate_survey
from scipy import special
from statsmodels.base.model import GenericLikelihoodModel

import rrmodels as rr


class ProbitRows:
    def loglikeobs(self, params):
        trait = special.ndtr(self.exog @ params)
        yes = FORCED.matrix[1, 0] * (1 - trait) + FORCED.matrix[1, 1] * trait
        return special.xlogy(self.endog, yes) + special.xlogy(1 - self.endog, 1 - yes)


class Subject(ProbitRows, rr.RRModel):
    pass


class Baseline(ProbitRows, GenericLikelihoodModel):
    pass


@register_case("overridden loglikeobs", "GenericLikelihoodModel, BFGS", SIZES[:3])
def _(n):
    frame, rhs = simulate_survey(n, FORCED)
    return (
        lambda: Subject.from_formula(f"y ~ {rhs}", frame, design=FORCED).fit().bse,
        lambda: Baseline.from_formula(f"y ~ {rhs}", frame).fit(method="bfgs", disp=False).bse,
    )


@register_case("margins of 1,000 replicates", "the bootstrap itself", SIZES[:2])
def _(n):
    frame, rhs = simulate_survey(n, FORCED)
    result = fit_model(rhs, frame)
    bootstrap = result.bootstrap(1000, rng=1)
    return bootstrap.get_margeff, lambda: result.bootstrap(1000, rng=1)
