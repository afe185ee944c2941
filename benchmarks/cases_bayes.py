"""Posterior sampling. The row count is the number of retained draws."""

import numpy as np
from harness import register_case

import rrmodels as rr

MILLION = 1_000_000


def build_cervical_model():
    return rr.CombinationQuestionnaire.from_counts(rr.datasets.cervical_cancer(), p=[1 / 3] * 3)


# numpy draws a flat Dirichlet about three times as fast as any other.
for name, shape in (("Dirichlet", [180, 188, 266, 122]), ("flat Dirichlet", [1, 1, 1, 1])):

    @register_case("bayes, combination", f"numpy's {name}", (100_000, MILLION), {MILLION: 20})
    def _(n, shape=shape):
        model, rng = build_cervical_model(), np.random.default_rng(0)
        return lambda: model.fit_bayes(n, rng=1), lambda: rng.dirichlet(shape, n)


@register_case("bayes, Warner with p = 0.55", "numpy's beta", (100_000, MILLION))
def _(n):
    model, rng = rr.WarnerRR.from_counts({1: 470, 0: 530}, p=0.55), np.random.default_rng(0)
    return lambda: model.fit_bayes(n, rng=1), lambda: rng.beta(470, 530, n)


@register_case("bayes, derive an odds ratio", "the sampling", (MILLION,))
def _(n):
    model = build_cervical_model()
    posterior = model.fit_bayes(n, rng=1)
    return (
        lambda: posterior.derive(lambda t: t.theta1 * t.theta3 / (t.theta2 * t.theta4)),
        lambda: model.fit_bayes(n, rng=1),
    )
