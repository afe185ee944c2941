"""Fits with the status boundary, diverged or maxiter."""

import numpy as np
import pandas as pd
import pytest
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import rrmodels as rr
from rrmodels import designs
from rrmodels.exceptions import BoundaryWarning, ConvergenceWarning, InterpretationWarning
from rrmodels.solvers.em import maximize_em

LOGLIKE_DROP = stats.chi2.isf(0.05, 1) / 2


def build_warner(yes, n, p=0.7):
    return rr.WarnerRR.from_counts({1: yes, 0: n - yes}, p=p)


def compute_binomial_profile(yes, n):
    """The profile interval under Warner's design with p = 0.7, by root finding."""
    best = np.clip((yes / n - 0.3) / 0.4, 0, 1)

    def compute_slack(prevalence):
        return (
            np.diff(stats.binom.logpmf(yes, n, 0.3 + 0.4 * np.array([best, prevalence])))[0]
            + LOGLIKE_DROP
        )

    return [
        limit
        if compute_slack(limit) > 0
        else optimize.brentq(compute_slack, limit, best, xtol=1e-12)
        for limit in (0, 1)
    ]


@pytest.mark.parametrize("method", ["newton", "em", "bfgs"])
@pytest.mark.parametrize("yes", [0, 120, 150, 151, 160, 250, 350, 500])
def test_a_prevalence_and_its_profile_interval(yes, method):
    result = suppress_warnings(build_warner(yes, 500).fit, method=method)
    assert result.status == ("converged" if 150 < yes < 350 else "boundary")
    assert result.params.item() == pytest.approx(np.clip((yes / 500 - 0.3) / 0.4, 0, 1), abs=1e-9)
    assert_allclose(result.conf_int().iloc[0], compute_binomial_profile(yes, 500), atol=1e-7)
    assert_allclose(result.prevalence().iloc[0, 2:], compute_binomial_profile(yes, 500), atol=1e-7)


def test_answers_that_contradict_the_design():
    with pytest.warns(BoundaryWarning, match="contradict the design or the coding: 24.0%"):
        result = build_warner(120, 500).fit()
    assert np.isnan(result.bse.item())
    assert "contradict" in str(result.summary())
    assert "contradict" not in str(suppress_warnings(build_warner(145, 500).fit).summary())
    with pytest.raises(ValueError, match="no Wald test of 'prevalence'"):
        result.t_test("prevalence = 0.1")


def test_exact_interval():
    expected = stats.binomtest(210, 500).proportion_ci(0.9)
    actual = build_warner(210, 500, p=0.3).fit().prevalence(method="exact", alpha=0.1)
    assert_allclose(actual.iloc[0, 2:], (0.7 - np.array(expected)[::-1]) / 0.4)


def test_em_reaches_a_boundary_quickly():
    spec = build_warner(148, 500).spec
    params, cycles, is_done = maximize_em(spec.likelihood, np.array([[0.5, 0.5]]))
    assert is_done.all()
    assert params[0, 1] < 1e-7
    assert cycles[0] < 30


@pytest.fixture(scope="module")
def empty_group():
    table = pd.DataFrame(
        {"g": list("aabbcc"), "y": [1, 0] * 3, "n": [200, 300, 140, 360, 250, 250]}
    )
    return rr.WarnerRR.from_formula("y ~ g", table, p=0.7, freq_weights="n")


def test_diverged_fit_reports_estimable_quantities(empty_group):
    with pytest.warns(ConvergenceWarning, match=r"g\[T.b\] diverged"):
        result = empty_group.fit()
    assert (result.status, result.converged) == ("diverged", False)
    assert result.bse.isna().tolist() == result.pvalues.isna().tolist() == [False, True, False]
    assert result.params["g[T.c]"] == pytest.approx(np.log(3))
    assert result.t_test("g[T.c] = 0").sd.item() == pytest.approx(result.bse["g[T.c]"])
    lower, upper = result.conf_int().loc["g[T.b]"]
    constrained = optimize.minimize(
        lambda b: -empty_group.loglike([b[0], upper, b[1]]), [-1, 1], tol=1e-9
    )
    assert (lower, result.llf + constrained.fun) == (-np.inf, pytest.approx(LOGLIKE_DROP, abs=1e-5))
    assert result.odds_ratios().loc["g[T.b]"].iloc[[0, 2]].tolist() == [0, 0]
    expected = [compute_binomial_profile(yes, 500) for yes in (200, 140, 250)]
    groups = result.prevalence(by="g")
    assert_allclose(groups.iloc[:, 2:], expected, atol=1e-6)
    assert groups.loc["b", "estimate"] == 0
    assert_allclose(result.get_prediction({"g": "b"}).conf_int()[0], expected[1], atol=1e-6)
    with pytest.warns(InterpretationWarning):
        assert result.derive(lambda b: [b["g[T.b]"], b["g[T.c]"]])["std_err"].isna().tolist() == [
            True,
            False,
        ]
    assert "diverged" in result.summary().tables[1].as_text()


def test_the_penalty_is_a_normal_prior_on_whitened_coefficients(empty_group):
    result = empty_group.fit(penalty="normal")
    weights = np.array([200, 300, 140, 360, 250, 250]) / 1500

    def compute_loss(b):
        return weights @ (empty_group.exog @ b) ** 2 / (2 * 2.5**2) - empty_group.loglike(b)

    best = optimize.minimize(
        compute_loss, np.zeros(3), method="Nelder-Mead", tol=1e-11, options={"maxfev": 5000}
    )
    assert result.status == "converged"
    assert_allclose(result.params, best.x, atol=1e-5)
    assert_allclose(empty_group.fit(method="em", penalty="normal").params, best.x, atol=1e-5)
    assert result.llf == pytest.approx(empty_group.loglike(result.params))
    for limit in result.conf_int().iloc[1]:
        constrained = optimize.minimize(
            lambda b, limit=limit: compute_loss(np.array([b[0], limit, b[1]])), [-1, 1], tol=1e-9
        )
        assert constrained.fun - best.fun == pytest.approx(LOGLIKE_DROP, abs=1e-5)


def test_empty_level_gives_equal_cutpoints():
    design = designs.forced_category(p_truth=0.7, p_forced=[0.1] * 3, ordered=True)
    table = pd.DataFrame(
        {"y": [0, 1, 2] * 2, "x": [0] * 3 + [1] * 3, "n": [300, 40, 160, 200, 45, 255]}
    )
    model = rr.RRModel.from_formula("y ~ x", table, design=design, freq_weights="n")
    for method in ("newton", "em", "bfgs"):
        with pytest.warns(BoundaryWarning, match="cutpoints"):
            result = model.fit(method=method)
        assert result.params["cut1"] == pytest.approx(result.params["cut2"], abs=1e-12)
        top = (0.9 * np.array([160 / 460, 255 / 455]) - 0.1) / 0.7
        assert result.params["x"] == pytest.approx(np.diff(special.logit(top)).item())
    assert result.prevalence().loc[1, "estimate"] == 0 < result.prevalence().loc[1, "ci_upper"]


def test_maxiter_and_poor_starts():
    model = rr.WarnerRR.from_formula(
        "answer ~ age + female", rr.datasets.simulate_survey(design=designs.warner(p=0.85)), p=0.85
    )
    for method in ("newton", "em", "bfgs"):
        with pytest.warns(ConvergenceWarning, match="maxiter"):
            assert model.fit(method=method, maxiter=1).status == "maxiter"
        assert_allclose(model.fit([2, -2, 2], method=method).params, model.fit().params, atol=1e-7)


@pytest.mark.parametrize("method", ["newton", "em", "bfgs"])
def test_a_bound_where_the_gradient_is_zero(method):
    for tied, third, fourth in np.random.default_rng(0).integers(
        [10, 61, 10], [60, 99, 60], (15, 3)
    ):
        model = rr.CombinationQuestionnaire.from_counts(
            main=[tied, tied, third, fourth], p=[1 / 3] * 3
        )
        with pytest.warns(BoundaryWarning, match="theta2"):
            result = model.fit(method=method)
        assert_allclose(result.params * result.nobs, [3 * tied, 0, third - tied, fourth], atol=1e-5)
    with pytest.warns(BoundaryWarning, match="percentile"):
        result.bootstrap(20, rng=1)


def test_large_diverged_fit_skips_default_profiles():
    table = pd.DataFrame(
        {"g": np.arange(120).repeat(2), "y": [1, 0] * 120, "n": [10, 40, 25, 25] * 60}
    )
    with pytest.warns(ConvergenceWarning, match="only conf_int"):
        result = rr.WarnerRR.from_formula("y ~ 0 + C(g)", table, p=0.7, freq_weights="n").fit()
    assert result.conf_int().isna().all(axis=1).tolist() == [True, False] * 60
    with pytest.warns(InterpretationWarning, match="60 estimates"):
        assert result.prevalence("g")["ci_upper"].isna().sum() == 60
    assert_allclose(
        result.prevalence("g", separate=True).iloc[0, 2:],
        compute_binomial_profile(10, 50),
        atol=1e-7,
    )
    assert_allclose(result.predict(table.iloc[2]), 0.5)
