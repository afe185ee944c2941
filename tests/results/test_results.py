import numpy as np
import pandas as pd
import pytest
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import special, stats

import rrmodels as rr
from rrmodels import designs
from rrmodels.exceptions import ConvergenceWarning, InterpretationWarning, NotAvailableError
from rrmodels.likelihood import mixture
from rrmodels.sampling import sums

DESIGN = designs.warner(p=0.85)
FRAME = rr.datasets.simulate_survey(3000, design=DESIGN).assign(school=np.arange(3000) % 60)


def fit(formula, frame=FRAME, **options):
    return rr.RRModel.from_formula(formula, frame, design=DESIGN).fit(**options)


def test_margins_count_a_variable_once():
    result = fit(
        "answer ~ age + I(age**2) + age:female + C(region, Treatment('north'))"
        " + np.log(age) + I(female > 0)"
    )
    model = result.model

    def compute_expected(params):
        def predict_mean(**changes):
            return model.predict(params, FRAME.assign(**changes)).mean()

        return {
            "age": (predict_mean(age=FRAME["age"] + 0.01) - predict_mean(age=FRAME["age"] - 0.01))
            / 0.02,
            "region[T.east]": predict_mean(region="east") - predict_mean(region="north"),
            "region[T.south]": predict_mean(region="south") - predict_mean(region="north"),
        }

    expected = result.derive(compute_expected)
    assert_allclose(result.get_margeff().summary_frame().loc[expected.index], expected, rtol=1e-4)


def test_ordinal_margins_and_splines():
    frame = rr.datasets.simulate_income(1500).assign(w=np.linspace(0, 1, 1500))
    design = designs.multilevel(cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4)
    result = rr.RRModel.from_formula("d ~ C(z) + bs(w, df=3)", frame, design=design).fit()
    margins = result.get_margeff().summary_frame()["estimate"]
    assert_allclose(
        margins["z[T.1]"],
        (result.predict(frame.assign(z=1)) - result.predict(frame.assign(z=0))).mean(),
    )
    low, high = (frame["w"] - 1e-6).clip(0, 1), (frame["w"] + 1e-6).clip(0, 1)
    slopes = (result.predict(frame.assign(w=high)) - result.predict(frame.assign(w=low))).div(
        high - low, axis=0
    )
    assert_allclose(margins["w"], slopes.mean(), rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"cov_type": "cluster", "cov_kwds": {"groups": "school", "use_correction": False}}],
)
def test_groups_without_covariates_are_estimated_separately(options):
    alone, saturated = fit("answer ~ 1", **options), fit("answer ~ region * female", **options)
    by = ["region", "female"]
    closed = (FRAME.groupby(by)["answer"].mean() - 0.15) / 0.7
    pd.testing.assert_series_equal(
        alone.prevalence(by)["estimate"], closed, check_names=False, check_index_type=False
    )
    assert_allclose(alone.prevalence(by, method="wald"), saturated.prevalence(by, method="wald"))
    a, b = (result.prevalence_difference(by, ("north", 1)) for result in (alone, saturated))
    assert_allclose(a.iloc[:, :2], b.iloc[:, :2])
    assert_allclose(a["estimate"], (closed - closed["north", 1]).drop(("north", 1)))
    reach = stats.t.isf(0.025, 59 if options else np.inf) * a[["std_err"]].to_numpy() * [-1, 1]
    assert_allclose(a.iloc[:, 2:], a[["estimate"]].to_numpy() + reach, atol=0.003)
    assert_allclose(np.diff(b.iloc[:, 2:]), np.diff(reach), atol=0.003)


def test_groups_outside_the_formula():
    result = fit("answer ~ age")
    with pytest.warns(InterpretationWarning, match="region is not in the formula"):
        averaged = result.prevalence(by="region")
    assert_allclose(averaged["estimate"], result.predict().groupby(FRAME["region"]).mean())
    assert_allclose(
        result.prevalence("region", separate=True), fit("answer ~ 1").prevalence("region")
    )
    bands = pd.cut(FRAME["age"], [0, 40, 99]).rename("band")
    assert_allclose(
        result.prevalence(bands)["estimate"], result.predict().groupby(bands, observed=True).mean()
    )


def test_odds_ratios_and_derive():
    result = fit("answer ~ age + female")
    ratios, derived = result.odds_ratios(), result.derive(np.exp)
    assert_allclose(ratios.iloc[:, :2], derived.iloc[:, :2], rtol=1e-7)
    assert_allclose(ratios.iloc[:, 2:], np.exp(result.conf_int()))
    with pytest.raises(ValueError, match="'probit'"):
        rr.RRModel.from_formula(
            "answer ~ age", FRAME, design=DESIGN, link="probit"
        ).fit().odds_ratios()


def test_wald_tests_on_very_different_scales():
    frame = FRAME.assign(income=FRAME["age"] * 1e7, year=2010 + FRAME["school"] % 9)
    raw = fit("answer ~ income + year + I(year**2)", frame)
    scaled = fit("answer ~ age + I(year - 2014) + I((year - 2014)**2)", frame)
    tests = [result.wald_test(np.eye(4)[[1, 3]]).statistic for result in (raw, scaled)]
    assert tests[0] == pytest.approx(tests[1], rel=1e-6)


def test_likelihood_ratio_tests():
    full, restricted = fit("answer ~ age + region"), fit("answer ~ age")
    statistic = 2 * (full.llf - restricted.llf)
    assert_allclose(full.compare_lr_test(restricted), [statistic, stats.chi2.sf(statistic, 2), 2])
    for other, message in [
        (fit("answer ~ age", FRAME[1:]), "different rows"),
        (fit("answer ~ age", FRAME[::-1]), "different rows"),
        (fit("answer ~ female"), "not nested"),
        (full, "fewer parameters"),
    ]:
        with pytest.raises(ValueError, match=message):
            full.compare_lr_test(other)
    clustered = fit("answer ~ age + region", cov_type="cluster", cov_kwds={"groups": "school"})
    with pytest.raises(NotAvailableError, match="wald_test"):
        clustered.compare_lr_test(restricted)


def test_fit_tests():
    design = designs.multilevel(cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4)
    result = rr.RRModel.from_counts(rr.datasets.taiwan_income(), design=design).fit()
    assert result.gof()[::2] == (pytest.approx(12.8249, abs=5e-5), 3)
    assert "12.825 on 3 df" in str(result.summary())
    with pytest.raises(ValueError, match="no test of fit"):
        fit("answer ~ region").gof()


def test_the_grouped_fit_test_holds_its_level_and_has_power():
    rng, design = np.random.default_rng(0), designs.kuk(p_trait=0.8, p_other=0.2, draws=2)

    def simulate_pvalues(curvature):
        x = rng.normal(size=1000)
        y = design.simulate(rng.random(1000) < special.expit(x + curvature * (x**2 - 1)), rng)
        result = rr.RRModel(y, np.column_stack([np.ones(1000), x]), design=design).fit()
        return result.gof().pvalue, result.gof("design").pvalue

    for column in np.transpose([simulate_pvalues(0) for _ in range(200)]):
        assert stats.kstest(column, "uniform").pvalue > 0.01
    assert simulate_pvalues(1)[0] < 0.001


def test_bootstraps_agree_with_their_covariances():
    doubled = pd.concat([FRAME[:1000]] * 2).rename_axis("person").reset_index()
    baseline = fit("answer ~ age + female", doubled)
    clustered = fit(
        "answer ~ age + female", doubled, cov_type="cluster", cov_kwds={"groups": "person"}
    )
    for method in ("parametric", "cases"):
        assert_allclose(baseline.bootstrap(600, method, rng=1).bse, baseline.bse, rtol=0.1)
    boot = clustered.bootstrap(600, rng=1)
    assert_allclose(boot.bse, clustered.bse, rtol=0.1)
    assert_allclose(baseline.bootstrap(600, groups="person", rng=1).draws, boot.draws)
    assert_allclose(
        boot.derive(lambda b: np.exp(b["age"])).iloc[0, 2:], np.exp(boot.conf_int().loc["age"])
    )


def test_a_bootstrap_of_counts_resamples_people():
    result = rr.WarnerRR.from_counts({1: 1208, 0: 1557}, p=0.6082).fit()
    for method in ("parametric", "cases"):
        draws = result.bootstrap(4000, method, rng=2).draws["prevalence"]
        assert_allclose([draws.mean(), draws.std()], [0.2084, 0.0436], atol=0.002)


def test_no_replicate_is_dropped():
    table = pd.DataFrame({"g": list("aabb"), "answer": [1, 0] * 2, "n": [200, 300, 19, 81]})
    result = rr.RRModel.from_formula("answer ~ g", table, design=DESIGN, freq_weights="n").fit()
    with pytest.warns(ConvergenceWarning, match="replicates have no finite maximum"):
        boot = result.bootstrap(2000, rng=1)
    diverged = boot.status == "diverged"
    assert diverged.mean() == pytest.approx(stats.binom.cdf(15, 100, 0.19), abs=0.03)
    assert (np.isneginf(boot.draws["g[T.b]"]) == diverged).all()
    assert np.isfinite(boot.draws["Intercept"]).all()
    assert boot.conf_int().loc["g[T.b]", 0] == -np.inf


def test_use_t():
    result = suppress_warnings(fit, "answer ~ female", FRAME[:80], use_t=True)
    assert_allclose(result.pvalues, 2 * stats.t.sf(result.tvalues.abs(), 78))
    result.use_t = False
    assert_allclose(result.t_test(np.eye(2)).conf_int(), result.conf_int())


@pytest.mark.parametrize("step", ["I(1 * (age >= 40))", "np.where(age > 39.5, 1, 0)"])
def test_the_margin_of_a_numeric_step_is_its_jump(step):
    expected = fit("answer ~ I(age >= 40) + age").get_margeff().summary_frame()
    assert_allclose(
        fit(f"answer ~ {step} + age").get_margeff().summary_frame(), expected, rtol=1e-6
    )


def test_margins_of_a_staircase_and_across_a_jump():
    expected = fit("answer ~ decade", FRAME.assign(decade=FRAME["age"] // 10)).get_margeff()
    assert_allclose(fit("answer ~ I(age // 10)").get_margeff().margeff, expected.margeff, rtol=1e-6)
    result = fit("answer ~ I(age * (age >= 40))")
    slopes = (
        result.params.iloc[1] * result.predict() * (1 - result.predict()) * (FRAME["age"] >= 40)
    )
    assert result.get_margeff().margeff.item() == pytest.approx(slopes.mean(), rel=1e-4)


def test_the_default_fit_test_avoids_the_deviance_in_sparse_cells():
    sparse_fit, full = fit("answer ~ female + age"), fit("answer ~ female + region")
    assert (sparse_fit.gof(), full.gof()) == (sparse_fit.gof("grouped"), full.gof("deviance"))


def test_blocks_of_rows_change_nothing(monkeypatch):
    design, rng = designs.multilevel(cards=(0.5, 0.3, 0.2), n_levels=3), np.random.default_rng(3)
    x = rng.normal(size=10_000)
    y = design.simulate(np.searchsorted([-0.5, 1], x + rng.logistic(size=len(x))), rng)
    found = []
    for block in 10**6, 1000:
        monkeypatch.setattr(mixture, "_BLOCK", block)
        monkeypatch.setattr(sums, "_BLOCK", block)
        model = rr.RRModel.from_formula("y ~ x", {"y": y, "x": x}, design=design)
        baseline, robust = model.fit(), model.fit(cov_type="HC1")
        tests = baseline.gof(), baseline.test_proportional_odds(), robust.test_proportional_odds()
        found.append([*robust.bse, *np.ravel(tests), *baseline.predict(which="posterior").iloc[-1]])
    assert_allclose(*found, rtol=1e-7)
