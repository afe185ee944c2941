"""Every estimand works on bootstrap replicates and on a posterior."""

import copy
import io

import numpy as np
import pandas as pd
import pytest
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import special, stats

import rrmodels as rr
from rrmodels.exceptions import NotAvailableError

DESIGN = rr.designs.warner(p=0.95)
DATA = rr.datasets.simulate_survey(3000, design=DESIGN)
RNG = np.random.default_rng(0)
DATA = DATA.assign(
    w=RNG.integers(5, 15, 3000),
    psu=np.arange(3000) % 150,
    z=DATA["age"] / 10 + RNG.normal(size=3000),
)
DATA["incomplete"] = DATA["female"].mask(RNG.random(3000) < 0.1 + 0.3 * DATA["answer"])
SURVEY, NEW = rr.Survey("w", psu="psu"), DATA[:3].assign(incomplete=1.0)
SCRAMBLED = rr.designs.additive(shift={-1: 0.5, 1: 0.5})


def build(formula, **options):
    return suppress_warnings(rr.RRModel.from_formula, formula, DATA, design=DESIGN, **options)


def build_scrambled(formula, **options):
    return suppress_warnings(
        rr.ScrambledRR.from_formula, formula, DATA, design=SCRAMBLED, **options
    )


FITS = {
    "plain": lambda: build("answer ~ age + female + region").fit(),
    "survey": lambda: build("answer ~ age + female + region", survey=SURVEY).fit(),
    "no covariates": lambda: build("answer ~ 1", survey=SURVEY).fit(),
    "ipw": lambda: build("answer ~ incomplete + region", survey=SURVEY).fit_ipw(),
    "mi": lambda: build("answer ~ incomplete + region", survey=SURVEY).fit_mi(rng=1),
    "scrambled": lambda: build_scrambled("z ~ age + region", survey=SURVEY).fit(),
    "scrambled ipw": lambda: build_scrambled("z ~ incomplete + region", survey=SURVEY).fit_ipw(),
}


def tabulate_estimands(result, name):
    tables = [
        result.get_prediction(NEW).summary_frame(),
        result.derive(lambda params: params.sum()),
    ]
    if name != "no covariates":
        tables += [result.get_margeff(at).summary_frame() for at in ("overall", "mean")]
    if name != "plain":
        tables += [result.total(), result.total(by="region")]
    if name.startswith("scrambled"):
        return [
            *tables,
            result.mean(),
            result.mean("region"),
            result.mean_difference("region"),
            result.total_difference("region"),
        ]
    return [
        *tables,
        result.prevalence(),
        result.prevalence(by="region"),
        result.prevalence(by="region", separate=True),
        result.prevalence_difference("region"),
        result.predict_mean([10, 30]),
    ]


@pytest.mark.parametrize("name", FITS)
def test_bootstrap_agrees_with_the_delta_method(name):
    result = FITS[name]()
    bootstrap = result.bootstrap(500, rng=1)
    for actual, expected in zip(
        tabulate_estimands(bootstrap, name), tabulate_estimands(result, name), strict=True
    ):
        pd.testing.assert_index_equal(actual.index, expected.index)
        assert_allclose(
            actual["estimate"], expected["estimate"], rtol=2e-3 if name == "mi" else 1e-5, atol=1e-7
        )
        # The Monte Carlo error of an SD from 500 replicates is 3%.
        assert_allclose(actual["std_err"], expected["std_err"], rtol=0.13)
        assert (
            (actual["ci_lower"] < actual["estimate"]) & (actual["estimate"] < actual["ci_upper"])
        ).all()
    assert_allclose(bootstrap.predict(NEW), result.predict(NEW))


def test_bootstrap_estimands_are_functions_of_the_draws():
    result = build("answer ~ age").fit()
    bootstrap = result.bootstrap(200, rng=2, n_jobs=2)
    fitted = special.expit(bootstrap.draws.to_numpy() @ result.model.exog.T)
    slopes = (fitted * (1 - fitted)).mean(axis=1) * bootstrap.draws["age"]
    assert_allclose(bootstrap.prevalence()["std_err"], fitted.mean(axis=1).std(ddof=1))
    assert_allclose(bootstrap.get_margeff().margeff_se, slopes.std(), rtol=1e-5)
    assert "bootstrap" in str(rr.table([bootstrap.get_margeff(), result.get_margeff()]))
    assert_allclose(copy.deepcopy(bootstrap).prevalence(), bootstrap.prevalence())
    file = io.BytesIO()
    bootstrap.save(file)
    loaded = rr.load(io.BytesIO(file.getvalue()))
    assert_allclose(loaded.derive(np.exp), bootstrap.derive(np.exp))
    assert len(file.getvalue()) < 12_000
    with pytest.raises(NotAvailableError, match="rows"):
        loaded.prevalence()


@pytest.mark.parametrize("from_formula", [False, True])
def test_posterior_estimands_match_the_beta_distribution(from_formula):
    design, data = rr.designs.direct(), pd.DataFrame({"y": [1, 0], "n": [12, 38]})
    model = rr.RRModel.from_counts({1: 12, 0: 38}, design=design)
    if from_formula:
        model = rr.RRModel.from_formula("y ~ 1", data, design=design, freq_weights="n")
    posterior, beta, file = model.fit_bayes(rng=1), stats.beta(13, 39), io.BytesIO()
    posterior.save(file)
    expected = [beta.mean(), beta.std(), *beta.ppf([0.025, 0.975])]
    for result in (posterior, rr.load(io.BytesIO(file.getvalue()))):
        assert_allclose(result.prevalence().iloc[0], expected, atol=2e-3)
        assert_allclose(result.get_prediction(data).summary_frame(), [expected] * 2, atol=2e-3)
        assert_allclose(result.predict_mean([0, 100]).iloc[0], 100 * np.array(expected), atol=0.2)
    with pytest.raises(NotAvailableError, match="subset="):
        posterior.prevalence(by=["a", "b"])


def test_results_show_only_the_methods_that_apply():
    baseline, scrambled = build("answer ~ age").fit(), build_scrambled("z ~ age").fit()
    others = {
        "odds_ratio",
        "margins",
        "noncompliance_share",
        "test_proportional_odds",
        "icc",
        "classify",
        "mean",
    }
    assert not others & set(dir(baseline))
    assert {"prevalence", "odds_ratios", "sensitivity"} <= set(dir(baseline))
    assert "prevalence" not in dir(scrambled) + dir(scrambled.bootstrap(5, rng=1))
    assert "mean" not in dir(baseline.bootstrap(5, rng=1))
