"""Every entry of the compatibility table is raised by the call that it describes."""

import re

import numpy as np
import pytest
from helpers import suppress_warnings

import rrmodels as rr
from rrmodels.compatibility import EXCLUSIONS
from rrmodels.exceptions import NotAvailableError

WARNER, ORDERED = rr.designs.warner(p=0.9), rr.designs.direct(categories=3)
DATA = rr.datasets.simulate_latent_class(400)
RNG = np.random.default_rng(0)
DATA = DATA.assign(
    x=RNG.normal(size=400),
    z=RNG.normal(size=400),
    group=np.arange(400) % 40,
    anchor=1 * (RNG.random(400) < 0.2),
)


class Overridden(rr.RRModel):
    def loglike(self, params):
        return super().loglike(params)


FEATURES = {
    "anchor": {"noncompliance": rr.RandomAnswer("anchor")},
    "covariates": {"formula": "y ~ x"},
    "groups": {"groups": "group"},
    "items": {"items": ["k1", "k2", "k3"]},
    "noncompliance": {"noncompliance": rr.RandomAnswer("anchor")},
    "outcome": {"outcome": "z ~ trait"},
    "override": {"model_class": Overridden},
    "scrambled": {"model_class": rr.ScrambledRR, "design": rr.designs.unscrambled()},
    "survey": {"survey": rr.Survey(psu="group")},
    "unordered": {"design": ORDERED},
}
OPERATIONS = {
    "answer_gof": lambda model: model.fit().gof(),
    "bayes": lambda model: model.fit_bayes(),
    "cases": lambda model: model.fit().bootstrap(5, "cases"),
    "em": lambda model: model.fit(method="em"),
    "estimands": lambda model: model.fit().prevalence(),
    "expected": lambda model: model.fit(cov_type="expected"),
    "ipw": lambda model: model.fit_ipw(),
    "item_tests": lambda model: model.fit().link_test(),
    "likelihood": lambda model: model.fit().llf,
    "mi": lambda model: model.fit_mi(),
    "new_posterior": lambda model: model.fit().predict(DATA, "posterior"),
    "null_model": lambda model: model.fit().llnull,
    "parametric": lambda model: model.fit().bootstrap(5, "parametric"),
    "proportional_odds": lambda model: model.fit().test_proportional_odds(),
    "row_likelihood": lambda model: model.loglikeobs(model.fit().params),
    "row_sandwich": lambda model: model.fit(cov_type="HC0"),
}
# What an operation needs besides the feature that excludes it.
PREREQUISITES = {
    ("groups", "item_tests"): FEATURES["items"],
    ("scrambled", "expected"): FEATURES["survey"],
}


def run_operation(operation, model_class=rr.RRModel, formula="y ~ 1", design=WARNER, **options):
    return operation(model_class.from_formula(formula, DATA, design=design, **options))


@pytest.mark.parametrize(
    ("feature", "excluded", "reason"),
    [
        pytest.param(row.feature, name, row.reason, id=f"{row.feature}-{name}")
        for row in EXCLUSIONS
        for name in row.excluded.split()
    ],
)
def test_exclusion_raises_with_its_reason(feature, excluded, reason):
    options = (
        FEATURES[feature] | FEATURES.get(excluded, {}) | PREREQUISITES.get((feature, excluded), {})
    )
    with pytest.raises(NotAvailableError, match=re.escape(reason)):
        suppress_warnings(run_operation, OPERATIONS.get(excluded, repr), **options)
