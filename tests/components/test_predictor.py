import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import check_derivatives, suppress_warnings
from numpy.testing import assert_allclose
from scipy import optimize, special

import rrmodels as rr
from rrmodels import designs
from rrmodels.exceptions import ConvergenceWarning, InterpretationWarning

FORCED = designs.forced_response(p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6)
COVARIATES = (
    "cov.asset.index + cov.married + I(cov.age / 10) + I((cov.age / 10) ** 2)"
    " + cov.education + cov.female"
)


def simulate_survey(rng, n=1500, design=FORCED):
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(["a", "b"], n)})
    frame["t"] = (rng.random(n) < special.expit(-0.7 + 0.6 * frame["x"])).astype(int)
    index = 0.2 + 0.8 * frame["t"] - 0.5 * frame["x"]
    frame["linear"] = 1000 * (index + rng.normal(size=n))
    frame["logistic"] = (rng.random(n) < special.expit(index)).astype(int)
    return frame.assign(y=design.simulate(frame["t"], rng))


@pytest.mark.parametrize("method", ["newton", "em"])
def test_logistic_outcome_in_nigeria(reference, method):
    expected = reference.peers["nigeria_rr_as_predictor"]["independent"]
    frame = reference.data("nigeria.csv")
    model = suppress_warnings(
        rr.PredictorRR.from_formula,
        f"rr.q1 ~ {COVARIATES}",
        frame,
        outcome=f"civic ~ {COVARIATES}",
        design=FORCED,
    )
    result = model.fit(method=method)
    assert_allclose(
        result.params,
        [*expected["coef_status"].values(), *expected["coef_outcome"].values()],
        atol=1e-5,
    )
    errors = [*expected["se_observed_status"].values(), *expected["se_observed_outcome"].values()]
    assert_allclose(result.bse, errors, atol=1e-5)
    assert result.llf == pytest.approx(expected["loglik"], abs=1e-7)


def check_linear(result, expected):
    *coefficients, (_, complement) = expected["coef"].items()
    assert_allclose(result.params.iloc[1:], [value for _, value in coefficients], atol=1e-4)
    assert_allclose(result.bse.iloc[1:], list(expected["se_observed"].values())[:-1], atol=1e-4)
    prevalence = result.prevalence().iloc[0]
    assert_allclose(
        prevalence.iloc[:2], [1 - complement, expected["se_observed"]["P(true=0)"]], atol=1e-4
    )
    assert result.llf == pytest.approx(expected["loglik"], abs=1e-6)


def test_linear_outcome_in_nigeria(reference):
    outcome, frame = (
        "cov.asset.index ~ trait + cov.female + cov.education",
        reference.data("nigeria.csv"),
    )
    model = suppress_warnings(
        rr.PredictorRR.from_formula, "rr.q1 ~ 1", frame, outcome=outcome, design=FORCED
    )
    check_linear(model.fit(), reference.peers["nigeria_linear_rr_predictor"]["independent"])


def test_linear_outcome_with_arms(reference):
    entry, frame = (
        reference.peers["minarets_linear_rr_predictor"],
        reference.data("minarets.csv").query("condition > 0"),
    )
    arms = {
        arm: designs.misclassified(sensitivity=entry["t_held_fixed"], specificity=p)
        for arm, p in {1: 2 / 12, 2: 10 / 12}.items()
    }
    model = rr.PredictorRR.from_formula(
        "rrt ~ 1", frame, outcome="leftRight ~ trait + age.c", design=arms, arm="condition"
    )
    check_linear(model.fit(), entry["independent"])


@pytest.mark.parametrize("family", ["linear", "logistic"])
def test_a_direct_question_gives_the_ordinary_regression(family):
    frame = simulate_survey(np.random.default_rng(1), design=designs.direct())
    model = rr.PredictorRR.from_formula(
        "y ~ x", frame, outcome=f"{family} ~ trait * g + x", design=designs.direct()
    )
    result, formula = model.fit(), f"{family} ~ trait * g + x"
    unmasked = frame.assign(trait=frame["t"])
    expected_fit = (
        smf.ols(formula, unmasked).fit()
        if family == "linear"
        else smf.logit(formula, unmasked).fit(disp=0)
    )
    assert_allclose(
        result.params[f"[{family}]" + expected_fit.params.index], expected_fit.params, rtol=1e-7
    )
    expected = np.column_stack([expected_fit.predict(unmasked.assign(trait=t)) for t in (0, 1)])
    assert_allclose(result.predict_outcome(), expected, rtol=1e-6)
    assert_allclose(result.predict_outcome(frame[:5]), expected[:5], rtol=1e-6)
    assert result.trait_effect()["estimate"].item() == pytest.approx(np.diff(expected).mean())


@pytest.mark.parametrize("family", ["linear", "logistic"])
def test_derivatives_solvers_bootstrap_and_saving(family, tmp_path):
    frame = simulate_survey(np.random.default_rng(2))
    model = rr.PredictorRR.from_formula("y ~ x", frame, outcome=f"{family} ~ x", design=FORCED)
    result = model.fit()
    check_derivatives(model, result.params * 0.9)
    for method in ("em", "bfgs"):
        assert_allclose(model.fit(method=method).params, result.params, rtol=1e-7)
    assert_allclose(result.bootstrap(100, rng=1).bse, result.bse, rtol=0.25)
    loaded = pickle.loads(pickle.dumps(result))
    assert_allclose(loaded.predict(frame, which="posterior"), result.predict(which="posterior"))
    result.save(tmp_path / "fit", remove_data=True)
    assert str(rr.load(tmp_path / "fit").summary()) == str(result.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "outcome must be a formula"),
        ({"outcome": "~ x"}, "'~ x'"),
        ({"outcome": "logistic ~ x", "family": "linear"}, r"only the values \[0.0, 1.0\]"),
        ({"outcome": "linear ~ x", "family": "logistic"}, "0/1 or yes/no"),
        ({"outcome": "I(logistic + 99 * (x > 1) * (1 - logistic)) ~ x"}, "99.*mark the other"),
        ({"outcome": "g ~ x"}, r"'a', 'b'"),
        ({"outcome": "linear ~ x", "family": "poisson"}, "'poisson'"),
        ({"outcome": "linear ~ xx"}, "'xx'"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        rr.PredictorRR.from_formula(
            "y ~ 1", simulate_survey(np.random.default_rng(0), 50), design=FORCED, **options
        )


def test_an_omitted_covariate_that_forms_the_classes_is_detected():
    rng = np.random.default_rng(3)
    frame = simulate_survey(rng, 3000)
    frame["z"] = 2 * frame["t"] + frame["x"] + rng.normal(size=3000)
    with pytest.warns(InterpretationWarning, match="contradict the joint fit"):
        result = rr.PredictorRR.from_formula("y ~ x", frame, outcome="z ~ 1", design=FORCED).fit()
    assert "contradict" in str(result.summary())


def test_a_skewed_outcome_warns_of_every_spurious_effect():
    rng, design, spurious_count = np.random.default_rng(1), designs.warner(p=0.6), 0
    for _ in range(20):
        frame = pd.DataFrame(
            {"y": design.simulate(rng.random(500) < 0.2, rng), "z": rng.lognormal(10, 0.7, 500)}
        )
        result = suppress_warnings(
            rr.PredictorRR.from_formula("y ~ 1", frame, outcome="z ~ 1", design=design).fit
        )
        if result.tvalues["[z]trait"] > 4:
            spurious_count += 1
            assert "do not use" in " ".join(result.summary().notes)
    assert spurious_count > 3


def test_the_effect_after_divergence_has_a_profile_interval():
    table = pd.DataFrame(
        {"y": [1, 1, 0, 0], "b": ["Yes", "no", "yes", "No"], "n": [70, 20, 55, 105]}
    )
    with pytest.warns(ConvergenceWarning):
        result = rr.PredictorRR.from_formula(
            "y ~ 1", table, outcome="b ~ 1", design=FORCED, freq_weights="n"
        ).fit()
    effect = result.trait_effect().iloc[0]

    def compute_loss(free):
        return -result.model.loglike(
            [free[0], free[1], special.logit(special.expit(free[1]) + effect["ci_lower"]) - free[1]]
        )

    constrained = optimize.minimize(compute_loss, [-1, -1], method="Nelder-Mead", tol=1e-9)
    assert 2 * (result.llf + constrained.fun) == pytest.approx(3.841459, abs=1e-4)
    assert_allclose(result.predict({"x": [0]}, which="answer"), 1 / 6 + 2 / 3 * result.predict()[0])
