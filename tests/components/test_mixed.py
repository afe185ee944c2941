"""The public interface of MixedRR."""

import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime

import rrmodels as rr
from rrmodels.exceptions import (
    BoundaryWarning,
    ConvergenceWarning,
    IdentificationError,
    MissingValueWarning,
    NotAvailableError,
)

FORCED = rr.designs.forced_response(p_truth=3 / 4, p_yes=1 / 6, p_no=1 / 12)
ORDINAL = rr.designs.forced_category(p_truth=0.76, p_forced=[0.08] * 3, ordered=True)


def simulate_survey(n=500, sd=1.3, seed=0, design=FORCED):
    rng, person = np.random.default_rng(seed), np.arange(n).repeat(4)
    frame = pd.DataFrame({"person": [f"name-{p:04d}" for p in person], "item": list("abab") * n})
    frame["x"], frame["w"] = rng.integers(3, size=n)[person], rng.integers(1, 4, n)[person]
    frame["school"], frame["region"] = person // 10, person // 100
    latent = 0.4 * frame.x + 0.6 * (frame.item == "b") + rng.normal(0, sd, n)[person]
    cuts = [1] if len(design.truths) == 2 else [0, 1.5]
    frame["y"] = design.simulate(np.searchsorted(cuts, latent + rng.logistic(size=4 * n)), rng)
    return frame.sample(frac=1, random_state=seed)


def build_model(frame, formula="y ~ item + x", **options):
    options = {"design": FORCED, "groups": "person"} | options
    return rr.MixedRR.from_formula(formula, frame, **options)


def fit_fixed(frame, formula="y ~ item + x"):
    return rr.RRModel.from_formula(formula, frame, design=FORCED).fit()


def assert_same(actual, expected):
    assert_allclose(actual.params, expected.params, atol=1e-6)
    assert_allclose(actual.bse, expected.bse, atol=1e-6)


@pytest.fixture(scope="module")
def frame():
    return simulate_survey()


@pytest.fixture(scope="module")
def result(frame):
    return build_model(frame).fit()


def assert_matches(result, entry):
    expected = entry["independent"]
    assert result.nobs == entry["n"]
    assert_allclose(result.params, list(expected["coef"].values()), atol=1e-4, rtol=0)
    assert_allclose(result.bse, list(expected["se_observed"].values()), atol=1e-4, rtol=0)
    assert result.llf == pytest.approx(expected["loglik"], abs=1e-6)


def test_mturk_with_three_items_and_with_all_four(reference):
    data = reference.data("mturk.csv").query("RRmodel == 'Forced'")
    data = data.dropna(subset=["RR_response", "gender"])
    formula, three = "RR_response ~ Question + gender", data.Question != "cheating dice game"
    result = build_model(data, formula, groups="id", subset=three).fit()
    assert_matches(result, reference.peers["mturk_forced_mixed"])
    result = build_model(data, formula, groups="id").fit()
    assert result.status == "converged"
    scores = compute_group_scores(result.model.exog, data.RR_response, data.id, result.params)
    assert_allclose(scores.sum(), 0, atol=1e-5)
    assert result.prevalence(by="Question").loc["cheating dice game", "ci_upper"] < 0.04


def test_plagiarism_with_two_arms(reference):
    data = reference.data("plagiarism.csv").dropna(subset=["Gender", "age", "response"])
    arms = {"DQ": rr.designs.direct(), "Crosswise": rr.designs.crosswise(p=0.25)}
    model = build_model(
        data, "response ~ Gender + RR + pp", design=arms, arm="RRmodel", groups="age"
    )
    assert_matches(model.fit(), reference.peers["plagiarism_mixed_documented"])


def test_inputs_agree(frame, result):
    before = frame.copy()
    exog = np.column_stack([np.ones(len(frame)), frame.item == "b", frame.x])
    arrays = rr.MixedRR(frame.y.to_numpy(), exog, design=FORCED, groups=frame.person.to_numpy())
    assert isinstance(arrays.fit().params, np.ndarray)
    assert_same(arrays.fit(), result)
    assert_same(build_model(frame, groups=frame.person.sort_index()).fit(), result)
    counts = frame[["person", "item", "x", "y"]].value_counts().reset_index()
    assert_same(build_model(counts, freq_weights="count").fit(), result)
    assert_same(build_model(frame).fit(method="bfgs"), result)
    assert_same(build_model(frame).fit([0, 0, 0, 0]), result)
    # A covariate that never repeats turns off the merging of rows and of groups.
    jitter = np.random.default_rng(0).normal(0, 1e-9, len(frame))
    assert_same(build_model(frame.assign(x=frame.x + jitter)).fit(), result)
    intercept_only = rr.MixedRR(frame.y, design=FORCED, groups=frame.person).fit()
    assert_same(intercept_only, build_model(frame, "y ~ 1").fit())
    assert result.llnull == pytest.approx(intercept_only.llf)
    pd.testing.assert_frame_equal(frame, before)


def test_probabilities_that_vary_by_row(frame):
    class MixedWarner(rr.MixedRR, rr.WarnerRR):
        pass

    frame = frame.assign(p=np.where(frame.item == "a", 0.9, 0.85))
    by_row = MixedWarner.from_formula("y ~ x", frame, p="p", groups="person").fit()
    arms = {"a": rr.designs.warner(p=0.9), "b": rr.designs.warner(p=0.85)}
    assert_same(by_row, build_model(frame, "y ~ x", design=arms, arm="item").fit())
    assert_allclose(by_row.predict(frame, which="answer"), by_row.predict(which="answer"))
    assert save_and_load(by_row, True).summary().as_text() == by_row.summary().as_text()


def test_ordinal_signs_and_null_model():
    frame = simulate_survey(design=ORDINAL)
    higher, lower = (
        build_model(frame, design=ORDINAL, slopes=s).fit() for s in ("higher", "lower")
    )
    assert list(higher.params.index) == ["cut1", "cut2", "item[T.b]", "x", "sd_intercept"]
    assert (abs(higher.params - [0, 1.5, 0.6, 0.4, 1.3]) < 3 * higher.bse).all()
    assert_allclose(lower.params, higher.params * [1, 1, -1, -1, 1], atol=1e-6)
    null = rr.MixedRR(frame.y, design=ORDINAL, groups=frame.person).fit()
    assert higher.df_model == 2
    assert higher.llr_pvalue == pytest.approx(higher.compare_lr_test(null).pvalue)
    assert "A positive slope means a higher level" in " ".join(higher.summary().notes)
    mean = higher.prevalence().estimate @ [1, 2, 4]
    assert higher.predict_mean([1, 2, 4]).estimate.item() == pytest.approx(mean)


def test_prevalence_and_margins_have_the_probit_closed_form(frame):
    result = build_model(frame, link="probit").fit()
    exog = result.model.exog

    def compute_averages(params):
        attenuated = np.asarray(params)[:3] / np.hypot(1, np.asarray(params)[3])
        return np.array(
            [
                stats.norm.cdf(exog @ attenuated).mean(),
                stats.norm.pdf(exog @ attenuated).mean() * attenuated[2],
            ]
        )

    actual = pd.concat([result.prevalence(), result.get_margeff().summary_frame().loc[["x"]]])
    assert_allclose(actual.iloc[:, :2], result.derive(compute_averages).iloc[:, :2], atol=1e-7)
    assert_allclose(result.predict(which="linear"), exog @ result.params[:3])
    icc = result.derive(lambda p: p["sd_intercept"] ** 2 / (1 + p["sd_intercept"] ** 2))
    assert_allclose(result.icc().iloc[:, :2], icc.iloc[:, :2], atol=1e-7)


def compute_deviance(result, sd):
    """Profile the likelihood with scipy."""
    model = result.model
    solution = optimize.minimize(
        lambda b: (model.nloglike([*b, sd]), -model.score([*b, sd])[:-1]),
        np.zeros(len(result.params) - 1),
        jac=True,
    )
    return 2 * (result.llf + solution.fun)


def test_the_sd_has_a_profile_interval_and_no_wald_test(result):
    for limit in result.conf_int().loc["sd_intercept"]:
        assert compute_deviance(result, limit) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)
    assert np.isnan(result.pvalues["sd_intercept"])
    assert list(result.odds_ratios().index) == ["Intercept", "item[T.b]", "x"]


def test_a_variance_of_zero_is_a_boundary():
    frame = simulate_survey(sd=0, seed=0)
    with pytest.warns(BoundaryWarning, match="sd_intercept"):
        result = build_model(frame).fit()
    fixed = fit_fixed(frame)
    assert (result.status, result.params["sd_intercept"]) == ("boundary", 0)
    assert_allclose(result.params[:3], fixed.params, atol=1e-7)
    assert_allclose(result.bse, [*fixed.bse, np.nan], atol=1e-7)
    assert result.test_variance() == (0, 1, 1)
    lower, upper = result.conf_int().loc["sd_intercept"]
    assert lower == 0
    assert compute_deviance(result, upper) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)
    assert not result.group_effects().to_numpy().any()
    with pytest.warns(BoundaryWarning, match="percentile"):
        draws = result.bootstrap(60, rng=1)
    assert ((draws.draws.sd_intercept == 0) == (draws.status == "boundary")).all()
    assert 0.3 < (draws.status == "boundary").mean() < 0.7


def test_ratio_tests_allow_for_the_boundary():
    frame = simulate_survey(sd=0.6)
    result, fixed, smaller = (
        build_model(frame).fit(),
        fit_fixed(frame),
        fit_fixed(frame, "y ~ item"),
    )
    statistic = 2 * (result.llf - fixed.llf)
    assert_allclose(result.test_variance(), [statistic, stats.chi2.sf(statistic, 1) / 2, 1])
    assert_allclose(result.compare_lr_test(fixed), result.test_variance())
    both = result.compare_lr_test(smaller)
    assert_allclose(both.pvalue, stats.chi2.sf(2 * (result.llf - smaller.llf), [1, 2]).mean())
    with pytest.raises(ValueError, match="random intercept"):
        fixed.compare_lr_test(build_model(frame, "y ~ 1").fit())
    with pytest.raises(ValueError, match="different groups"):
        result.compare_lr_test(
            build_model(frame, "y ~ 1", groups=frame.person.str[:-1] + frame.item).fit()
        )


def test_a_diverged_regression_defers_its_slow_profiles():
    frame = pd.DataFrame({"y": np.repeat([0, 1], [140, 60]), "person": np.arange(100).repeat(2)})
    frame["x"] = frame["person"] % 3
    model = build_model(frame, "y ~ C(x)", design=rr.designs.warner(p=0.9))
    with pytest.warns(ConvergenceWarning, match="sd_intercept diverged.*only conf_int"):
        result = model.fit()
    assert result.conf_int().isna().all(axis=1).tolist() == [True, True, True, False]
    with pytest.warns(rr.exceptions.InterpretationWarning, match="fewer rows"):
        result.get_prediction().conf_int()


def test_groups_with_one_truth_throughout_diverge():
    answers, person = np.repeat([0, 1], [140, 60]), np.arange(100).repeat(2)
    model = rr.MixedRR(pd.Series(answers), design=rr.designs.warner(p=0.9), groups=person)
    with pytest.warns(ConvergenceWarning, match="sd_intercept diverged"):
        result = model.fit()
    assert result.status == "diverged" and result.bse.isna().all()
    limits = result.conf_int()
    assert limits.loc["Intercept", 0] == -np.inf and limits.loc["sd_intercept", 1] == np.inf
    assert compute_deviance(result, limits.loc["sd_intercept", 0]) == pytest.approx(
        3.8415, abs=1e-3
    )
    # In the limit a person is one respondent, who answered twice.
    prevalence = (0.3 * 0.81 - 0.7 * 0.01) / 0.8
    actual = result.prevalence().iloc[0]
    assert actual.estimate == pytest.approx(prevalence, abs=0.005)
    assert actual.std_err == pytest.approx(np.sqrt(0.21 / 100) * 0.82 / 0.8, rel=0.05)
    with pytest.raises(NotAvailableError, match="infinite"):
        result.group_effects()
    assert model.fit(penalty="normal").status == "converged"


def compute_group_scores(exog, answers, person, params):
    """Differentiate each person's log-likelihood, computed with a fixed rule of high order."""
    z, weights = special.roots_hermitenorm(80)

    def compute_loglikes(p):
        yes = 1 / 6 + 0.75 * special.expit((exog @ p[:-1])[:, None] + p[-1] * z)
        logs = pd.DataFrame(np.log(np.where(answers.to_numpy()[:, None], yes, 1 - yes)))
        return np.log(np.exp(logs.groupby(person.to_numpy()).sum().to_numpy()) @ weights)

    return pd.DataFrame(approx_fprime(params.to_numpy(), compute_loglikes, 1e-5, centered=True))


@pytest.mark.parametrize("unit", [None, "school"])
def test_cluster_sandwich(frame, result, unit):
    fitted = build_model(frame).fit(
        cov_type="cluster", cov_kwds={"groups": unit, "use_correction": False}
    )
    scores = compute_group_scores(result.model.exog, frame.y, frame.person, result.params)
    scores = scores.groupby(scores.index // (10 if unit else 1)).sum().to_numpy()
    bread = result.cov_params().to_numpy()
    assert_allclose(fitted.cov_params(), bread @ scores.T @ scores @ bread, atol=1e-8)


@pytest.mark.parametrize("psu", [None, "school"])
def test_survey(frame, psu):
    fitted = build_model(frame, survey=rr.Survey(weights="w", strata="region", psu=psu)).fit()
    copies = [frame[frame.w > j].assign(person=lambda f, j=j: f.person + str(j)) for j in range(3)]
    repeated = build_model(pd.concat(copies)).fit()
    assert_allclose(fitted.params, repeated.params, atol=1e-6)
    people = frame.groupby("person").first().reset_index()
    scores = compute_group_scores(fitted.model.exog, frame.y, frame.person, fitted.params)
    scores = scores.mul(people.w, axis=0)
    totals = scores.groupby([people.region, people[psu or "person"]]).sum()
    centred, n = (totals - totals.groupby(level=0).transform("mean")).to_numpy(), len(totals) / 5
    bread = repeated.cov_params().to_numpy()
    assert_allclose(
        fitted.cov_params(), bread @ centred.T @ centred @ bread * n / (n - 1), atol=1e-8
    )
    assert fitted.df_resid_inference == len(totals) - 5
    assert fitted.prevalence().estimate.item() == pytest.approx(
        repeated.prevalence().estimate.item()
    )
    assert_allclose(fitted.bootstrap(150, rng=1).bse, fitted.bse, rtol=0.2)
    assert save_and_load(fitted, True).summary().as_text() == fitted.summary().as_text()
    with pytest.raises(NotAvailableError, match="likelihood ratio"):
        fitted.test_variance()


@pytest.mark.parametrize("method", [None, "clusters"])
@pytest.mark.parametrize("design", [FORCED, ORDINAL], ids=["binary", "ordinal"])
def test_bootstrap_agrees_with_the_information(design, method):
    result = build_model(simulate_survey(design=design), "y ~ item", design=design).fit()
    actual = result.bootstrap(120, method, rng=1)
    assert_allclose(actual.bse, result.bse, rtol=0.2)
    assert (abs(actual.draws.mean() - result.params) < 0.35 * result.bse).all()


def test_sensitivity_refits_with_the_intercept(frame, result):
    matrix = 0.9 * FORCED.matrix + 0.1 * np.array([[1, 1], [0, 0]])
    assumed = build_model(frame, design=rr.Design(matrix, answers=[0, 1], truths=[0, 1])).fit()
    assert_allclose(result.sensitivity(rr.AlwaysAnswer(0), [0.1]), assumed.prevalence(), atol=1e-7)


def save_and_load(result, remove_data):
    file = io.BytesIO()
    result.save(file, remove_data=remove_data)
    assert b"name-0" not in file.getvalue()
    file.seek(0)
    return rr.load(file)


@pytest.mark.parametrize("remove_data", [False, True])
def test_saving(frame, result, remove_data):
    loaded = save_and_load(result, remove_data)
    assert loaded.summary().as_text() == result.summary().as_text()
    assert loaded.test_variance() == result.test_variance()
    assert_allclose(loaded.icc(), result.icc())
    if remove_data:
        assert not len(loaded.model.spec.get_component("groups").codes)
        with pytest.raises(NotAvailableError, match="remove_data"):
            loaded.group_effects()
    else:
        assert_allclose(loaded.predict(frame), result.predict())
        assert_allclose(loaded.group_effects(), result.group_effects())
        assert_same(loaded.model.fit(cov_type="cluster"), result.model.fit(cov_type="cluster"))


def test_rows_without_a_group_are_dropped(frame):
    incomplete = frame.assign(person=frame.person.where(frame.school > 0))
    with pytest.warns(MissingValueWarning, match=r"40 rows .*\(person: 40\)\.$"):
        fitted = build_model(incomplete).fit()
    assert fitted.model.n_groups == len(fitted.group_effects()) == 490
    assert_same(fitted, build_model(frame, subset=frame.school > 0).fit())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"groups": None}, TypeError, "needs the keyword groups"),
        ({"formula": "y ~ x + (1|school)", "groups": None}, ValueError, "pass groups='school'"),
        ({"groups": "persno"}, ValueError, "Did you mean 'person'"),
        ({"groups": [1, 2]}, ValueError, "has 2 values"),
        ({"groups": np.zeros(2000)}, ValueError, "2 clusters or more"),
        ({"groups": np.arange(2000)}, IdentificationError, "has one answer"),
        ({"design": rr.designs.direct(categories=3)}, ValueError, "2 unordered truths"),
        ({"noncompliance": rr.AlwaysAnswer(0)}, IdentificationError, "cannot determine.*share"),
        ({"survey": rr.Survey(np.arange(1, 2001))}, ValueError, "one sampling weight.* groups of"),
        ({"survey": rr.Survey(psu="item")}, ValueError, "one first-stage cluster"),
        ({"survey": rr.Survey(strata="item")}, ValueError, "one stratum"),
    ],
)
def test_bad_models_are_rejected(frame, options, error, message):
    with pytest.raises(error, match=message):
        build_model(frame, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.model.fit(method="em"), "method='em'"),
        (lambda r: r.model.fit(cov_type="HC1"), "independent"),
        (lambda r: r.model.fit(cov_type="expected"), "expected information"),
        (lambda r: r.model.fit(cov_type="cluster", cov_kwds={"groups": "item"}), "one cluster"),
        (lambda r: r.model.fit([0, 0, 0, -1]), "out of range"),
        (lambda r: r.model.fit(maxitr=3), "Did you mean 'maxiter'"),
        (lambda r: r.model.fit_ipw(surrogates=["w"]), "random intercept"),
        (lambda r: r.model.fit_mi(), "random intercept"),
        (lambda r: r.model.fit_bayes(), "random intercept"),
        (lambda r: r.model.from_counts({0: 5, 1: 4}, design=FORCED), "group"),
        (lambda r: r.model.loglikeobs(r.params), "rows of a group are not"),
        (lambda r: r.model.information(r.params), "expected information"),
        (lambda r: r.gof(), "independent"),
        (lambda r: r.test_proportional_odds(), "random intercept"),
        (lambda r: r.test_noncompliance(), "noncompliance="),
        (lambda r: r.bootstrap(10, "cases"), "rows of a group are not"),
        (lambda r: r.bootstrap(10, groups="item"), "one cluster"),
        (lambda r: r.predict(simulate_survey(2), "posterior"), "fitted rows"),
        (lambda r: r.prevalence(by="item", separate=True), "separate=True"),
    ],
)
def test_unsupported_operations_raise(result, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(result)


def test_the_coverage_study_runs():
    script = runpy.run_path(Path(__file__).parents[2] / "docs/examples/mixed_coverage.py")
    table = script["main"](n_replicates=5)
    assert not table.failures.any() and table.coverage.mean() > 0.85


def test_a_finite_population_does_not_shrink_the_errors():
    rng, design = np.random.default_rng(1), rr.designs.warner(p=0.9)
    person = np.arange(300).repeat(4)
    y = design.simulate(rng.normal(0, 1.5, 300)[person] + rng.logistic(size=1200) > 1, rng)
    census, sample = (
        rr.MixedRR(y, design=design, groups=person, survey=rr.Survey(fpc=fpc)).fit()
        for fpc in (300, None)
    )
    np.testing.assert_allclose(census.bse, sample.bse)
    assert "finite population" in str(census.summary())
