import io
import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

import rrmodels as rr
from rrmodels.exceptions import ConvergenceWarning, NotAvailableError
from rrmodels.results.summary import build_metadata

pytestmark = pytest.mark.filterwarnings("ignore::rrmodels.exceptions.MissingValueWarning")

DECK = {"cards": (0.2, 0.1, 0.2, 0.4, 0.1), "n_levels": 4}
DIRECT = rr.designs.direct()
FORCED = rr.designs.forced_response(p_truth=0.8, p_yes=0.1, p_no=0.1)
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
METHODS = {
    "ipw": lambda model, *args, **options: model.fit_ipw(*args, **options),
    "mi": lambda model, *args, **options: model.fit_mi(*args, rng=1, **options),
    "scores": lambda model, *args, **options: model.fit_mi(*args, pool="scores", rng=1, **options),
}
parametrize_methods = pytest.mark.parametrize("fit", METHODS.values(), ids=METHODS)


def build_model(data, formula="d ~ x + z", **options):
    return rr.TwoStageMRR.from_formula(formula, data, **DECK, **options)


def get_metadata(result):
    return dict(build_metadata(result.analysis))


@pytest.fixture(scope="module")
def income_data():
    return rr.datasets.simulate_income(rng=5)


def simulate_data(n, design=FORCED, seed=0):
    """Simulate a survey with x missing given the answer and age, and g given the answer."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 70, n)
    x = (age - 44) / 20 + rng.normal(size=n)
    g = np.where(x + rng.normal(size=n) > 0, "high", "low")
    index = 0.8 * x - 0.02 * (age - 44) - 0.5 * (g == "low")
    cuts = np.arange(len(design.truths) - 1) - 0.2
    y = design.simulate(np.searchsorted(cuts, index + rng.logistic(size=n)), rng)
    is_x_missing = rng.random(n) > special.expit(1.5 - (y > 0) * (1.2 + (age - 44) / 25))
    frame = pd.DataFrame({"y": y, "age": age, "x_full": x, "g_full": g})
    return frame.assign(
        x=frame["x_full"].mask(is_x_missing),
        g=frame["g_full"].mask(rng.random(n) < 0.1 + 0.15 * (y > 0)),
        s=x + rng.normal(size=n),
        w=rng.uniform(1, 4, n),
        stratum=np.arange(n) % 4,
        psu=np.arange(n) % 40,
    )


@pytest.fixture(scope="module")
def survey_data():
    return simulate_data(1500)


def test_ipw_matches_the_exact_fit(simulated):
    exact, model = (
        simulated.exact["simulated_mrr"]["ipw"],
        build_model(simulated.read_csv("simulated_mrr.csv")),
    )
    # A saturated logistic selection model is equivalent to cell weighting.
    for result in model.fit_ipw(["s"]), model.fit_ipw(selection="~ C(d) * z * s"):
        assert_allclose(result.params, exact["params"], atol=1e-6)
        assert_allclose(result.bse, exact["se"], atol=1e-6)


def test_logistic_weights_against_stacked_estimating_equations():
    data = simulate_data(1200, DIRECT)
    model = rr.RRModel.from_formula("y ~ x + age", data, design=DIRECT)
    result = model.fit_ipw("s", selection="~ y * age")
    is_complete, y = data["x"].notna().to_numpy(), data["y"].to_numpy()
    z = np.column_stack([np.ones(1200), y, data["age"], y * data["age"], data["s"]])
    x = np.column_stack([np.ones(1200), data["x"].fillna(0), data["age"]])
    first = sm.Logit(is_complete, z).fit(disp=0)
    odds, answers = 1 / first.predict() - 1, np.eye(2)[y]
    scales = ~is_complete @ answers / ((is_complete * odds) @ answers)
    family, weights = sm.families.Binomial(), (1 + scales[y] * odds)[is_complete]
    second = sm.GLM(y[is_complete], x[is_complete], family, var_weights=weights).fit(tol=1e-12)

    def compute_equations(params):
        probability, fitted = special.expit(z @ params[:5]), special.expit(x @ params[7:10])
        weight = is_complete * (1 + params[5:7][y] * (1 / probability - 1))
        weighted = weight * np.column_stack([x * (y - fitted)[:, None], fitted - params[10]]).T
        return np.vstack([z.T * (is_complete - probability), answers.T * (weight - 1), weighted])

    solution = np.r_[
        first.params, scales, second.params, np.average(second.predict(), weights=weights)
    ]
    jacobian = approx_fprime(solution, lambda p: compute_equations(p).sum(axis=1), centered=True)
    errors = np.linalg.norm(np.linalg.solve(jacobian, compute_equations(solution)), axis=1)
    assert_allclose([*result.params, result.prevalence().iloc[0, 0]], solution[7:], rtol=1e-6)
    assert_allclose([*result.bse, result.prevalence().iloc[0, 1]], errors[7:], rtol=1e-5)


def test_survey_ipw_against_the_linearised_formula(income_data):
    n = len(income_data)
    data = income_data.assign(w=1 + np.arange(n) % 3, h=np.arange(n) % 4, psu=np.arange(n) % 40)
    result = build_model(data, survey=rr.Survey("w", "h", "psu")).fit_ipw("s")
    is_complete, cells = data["x"].notna(), [data[name] for name in "dzs"]
    observed = (data["w"] * is_complete).groupby(cells).transform("sum")
    factor = is_complete * data["w"].groupby(cells).transform("sum") / observed
    weighted = build_model(data[is_complete], survey=rr.Survey((data["w"] * factor)[is_complete]))
    assert_allclose(result.params, weighted.fit().params, atol=1e-8)
    scores = pd.DataFrame(build_model(data).score_obs(result.params), data.index[is_complete])
    scores = scores.reindex(data.index, fill_value=0)
    means = scores.mul(data["w"], axis=0).groupby(cells).transform("sum").div(observed, axis=0)
    influence = (scores.mul(factor, axis=0) + means.mul(1 - factor, axis=0)).mul(data["w"], axis=0)
    totals = influence.groupby([data["h"], data["psu"]]).sum()
    deviations = (totals - totals.groupby("h").transform("mean")).to_numpy()
    bread = np.linalg.inv(
        weighted.hessian(result.params) * (data["w"] * factor)[is_complete].mean()
    )
    assert_allclose(
        result.cov_params(), bread @ deviations.T @ deviations @ bread * 10 / 9, rtol=1e-6
    )
    assert result.use_t
    assert result.df_resid_inference == 36
    assert_allclose(result.total()["estimate"].sum(), data["w"].sum())
    imputed = build_model(data, survey=rr.Survey("w", "h", "psu")).fit_mi(
        "s", n_imputations=400, rng=1
    )
    assert_allclose(imputed.params, result.params, atol=0.015)
    assert_allclose(imputed.bse, result.bse, rtol=0.01)
    assert imputed.df_resid_inference == 36


def test_census_keeps_the_second_phase_variance():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=800)
    y = (rng.logistic(size=800) < x - 0.5).astype(int)

    def fit(rng):
        data = pd.DataFrame({"y": y, "x": np.where(rng.random(800) < 0.8 - 0.3 * y, x, np.nan)})
        model = rr.RRModel.from_formula("y ~ x", data, design=DIRECT, survey=rr.Survey(fpc=800))
        return model.fit_ipw()

    table = rr.planning.monte_carlo(fit, lambda result: result, {"x": 1}, 200, rng=1)
    assert_allclose(table["mean_std_err"], table["sd"], rtol=0.12)


@parametrize_methods
def test_complete_data_match_the_unweighted_fit(income_data, fit):
    model = build_model(income_data, "d ~ x_full + z")
    result, expected = fit(model, ["s"]), model.fit()
    assert_allclose([result.params, result.bse], [expected.params, expected.bse])
    assert "plain fit" in str(result.summary())


def test_many_imputations_approach_weighting(income_data):
    model = build_model(income_data)
    weighted = model.fit_ipw("s")
    for pool in ("estimates", "scores"):
        result = model.fit_mi("s", n_imputations=1000, pool=pool, rng=2)
        assert_allclose(result.params, weighted.params, atol=0.01)
        assert_allclose(result.bse, weighted.bse, rtol=0.005)


def test_between_variance_matches_the_variance_over_seeds(income_data):
    model = build_model(income_data)
    fits = [model.fit_mi("s", n_imputations=3, rng=seed) for seed in range(120)]
    added = np.mean([fit.bse["x"] ** 2 for fit in fits]) - model.fit_ipw("s").bse["x"] ** 2
    assert_allclose(added, np.var([fit.params["x"] for fit in fits]), rtol=0.3)


@pytest.mark.parametrize("pool", ["estimates", "scores"])
@pytest.mark.parametrize("donors", ["cells", "kernel"])
def test_a_perfect_surrogate_gives_the_full_data_fit(pool, donors):
    data = rr.datasets.simulate_income(6000, rng=1)
    full = build_model(data, "d ~ x_full + z").fit(cov_type="HC0")
    for variance in ("sandwich", "rubin"):
        result = build_model(data).fit_mi(
            "x_full", pool=pool, donors=donors, variance=variance, rng=1
        )
        assert_allclose([result.params, result.bse], [full.params, full.bse], atol=1e-7)
        assert_allclose(result.prevalence()["estimate"], full.prevalence()["estimate"], atol=1e-7)


@parametrize_methods
def test_summary_and_averages_describe_the_full_sample(income_data, fit):
    data = income_data.assign(d=income_data["d"].mask(np.arange(1000) < 10))
    result, answered = fit(build_model(data), "s"), data.iloc[10:]
    is_complete = answered["x"].notna()
    proportion = is_complete.groupby([answered[name] for name in "dzs"]).transform("mean")
    weights, metadata = 1 / proportion[is_complete], get_metadata(result)
    assert (result.nobs, result.df_resid, metadata["Rows dropped"]) == (990, 985, "10")
    assert metadata["Missing rate"] == f"{1 - is_complete.mean():.1%}"
    assert (metadata["Cells"], metadata["Cells merged"]) == ("28", "0")
    assert metadata["Largest weight"] == f"{weights.max():.2f}"
    assert metadata["Effective sample size"] == f"{weights.sum() ** 2 / (weights**2).sum():.1f}"
    expected = np.average(result.predict(), axis=0, weights=weights)
    assert_allclose(result.prevalence()["estimate"], expected, atol=1e-3)
    change = result.predict(answered[is_complete].assign(z=1)) - result.predict(
        answered[is_complete].assign(z=0)
    )
    margins = result.get_margeff(dummy=True).margeff[1]
    assert_allclose(margins, np.average(change, axis=0, weights=weights), atol=1e-3)
    assert result.wald_test("x = 0").pvalue < 0.001
    assert not any(hasattr(result, name) for name in ("llf", "aic", "bic"))
    with pytest.raises(NotAvailableError, match="wald_test"):
        result.compare_lr_test(result)


@parametrize_methods
def test_cell_merging_drops_the_surrogate_first(income_data, fit):
    data = income_data.assign(
        x=income_data["x"].mask(income_data.eval("d == 6 and z == 0 and s == 1"))
    )
    result = fit(build_model(data), "s")
    merged = fit(build_model(data), data["s"].mask(data.eval("d == 6 and z == 0"), 0))
    assert get_metadata(result)["Cells merged"] == "1"
    assert "borrowed across s." in " ".join(result.summary().notes)
    assert_allclose(
        result.params, merged.params, atol=0.04 if "Pooled" in get_metadata(result) else 1e-8
    )


def test_recipient_keeps_a_covariate_dropped_from_matching(income_data):
    data = income_data.assign(x=income_data["x"].mask(income_data.eval("d == 6 and z == 0")))
    result = build_model(data).fit_mi("s", rng=1)
    assert get_metadata(result)["Cells merged"] == "2"
    proportion = result.prevalence(by="z")["estimate"].unstack().T @ (
        data["z"].value_counts() / 1000
    )
    assert_allclose(result.prevalence()["estimate"], proportion)
    assert result.predict().index.equals(data.dropna().index)


@parametrize_methods
@pytest.mark.parametrize(
    "design", [FORCED, rr.designs.multilevel(**DECK), rr.designs.direct(categories=3)], ids=repr
)
def test_several_incomplete_covariates_in_every_category_model(design, fit):
    data = simulate_data(6000, design)
    formula = "y ~ {x} * {g} + I({x}**2) + I(age - 44)"
    full = rr.RRModel.from_formula(
        formula.format(x="x_full", g="g_full"), data, design=design
    ).fit()
    model = rr.RRModel.from_formula(formula.format(x="x", g="g"), data, design=design)
    result, naive = fit(model), model.fit()
    assert get_metadata(result)["Cells"] == "none"
    assert (np.abs(result.params.to_numpy() - full.params.to_numpy()) < 2 * result.bse).all()
    assert (np.abs(naive.params.to_numpy() - full.params.to_numpy()) > 4 * naive.bse).any()
    assert_allclose(result.prevalence()["estimate"], full.prevalence()["estimate"], atol=0.01)


@parametrize_methods
@pytest.mark.parametrize("kind", ["cells", "continuous", "survey"])
def test_bootstrap_agrees_with_the_sandwich(income_data, survey_data, fit, kind):
    survey = rr.Survey("w", "stratum", "psu") if kind == "survey" else None
    model = rr.RRModel.from_formula("y ~ x + age", survey_data, design=FORCED, survey=survey)
    result = fit(build_model(income_data) if kind == "cells" else model, "s")
    assert_allclose(result.bootstrap(300, rng=1).bse, result.bse, rtol=0.15)


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_frequencies_arrays_and_row_order_change_nothing(seed):
    data = rr.datasets.simulate_income(1500, rng=seed)[["d", "x", "z", "s"]]
    expected = build_model(data).fit_ipw("s")
    table = data.groupby(list(data), dropna=False).size().reset_index(name="n")
    arrays = rr.TwoStageMRR(data["d"].to_numpy(), data[["x", "z"]].to_numpy(), **DECK)
    doubled = pd.concat(
        [data.assign(is_selected=True), data.assign(is_selected=False, d=0)]
    ).sample(frac=1, random_state=seed)
    for result in (
        build_model(table, freq_weights="n").fit_ipw("s"),
        arrays.fit_ipw(data["s"].to_numpy()),
        build_model(doubled, subset="is_selected").fit_ipw(["s"]),
    ):
        assert_allclose([result.params, result.bse], [expected.params, expected.bse], atol=1e-7)
        assert (
            get_metadata(result)["Effective sample size"]
            == get_metadata(expected)["Effective sample size"]
        )


def test_imputation_of_a_table_draws_for_each_respondent(income_data):
    table = income_data.groupby(["d", "x", "z", "s"], dropna=False).size().reset_index(name="n")
    options = {"n_imputations": 300, "variance": "rubin", "rng": 1}
    counted = build_model(table, freq_weights="n").fit_mi("s", **options)
    assert_allclose(counted.bse, build_model(income_data).fit_mi("s", **options).bse, rtol=0.02)
    huge = build_model(table.assign(n=table["n"] * 10**7), freq_weights="n").fit_mi("s", rng=1)
    assert_allclose(huge.params, build_model(income_data).fit_ipw("s").params, atol=1e-4)


@parametrize_methods
def test_arms_row_probabilities_and_noncompliance(fit):
    data = simulate_data(5000, DIRECT)
    rng = np.random.default_rng(1)
    data["arm"], data["p"] = rng.integers(2, size=5000), rng.uniform(0.8, 0.95, 5000)
    data["by_row"] = np.where(rng.random(5000) < data["p"], data["y"], 1 - data["y"])
    data["by_arm"] = np.where(rng.random(5000) < 0.05 + 0.9 * data["arm"], data["y"], 1 - data["y"])
    data["by_arm"] *= rng.random(5000) > 0.1
    for name in ("by_row", "by_arm"):
        data[f"x_{name}"] = data["x_full"].mask(rng.random(5000) < 0.1 + 0.4 * data[name])
    arms = {0: rr.designs.warner(p=0.05), 1: rr.designs.warner(p=0.95)}
    noncompliance = {"design": arms, "arm": "arm", "noncompliance": rr.AlwaysAnswer(0)}
    for cls, y, options in [
        (rr.WarnerRR, "by_row", {"p": "p"}),
        (rr.RRModel, "by_arm", noncompliance),
    ]:
        full = cls.from_formula(f"{y} ~ x_full + age", data, **options).fit()
        result = fit(cls.from_formula(f"{y} ~ x_{y} + age", data, **options))
        assert (np.abs(result.params.to_numpy() - full.params.to_numpy()) < 2 * result.bse).all()


@parametrize_methods
def test_clusters_and_a_penalty(survey_data, fit):
    model = rr.RRModel.from_formula("y ~ x + age", survey_data, design=FORCED)
    clustered = fit(model, cov_type="cluster", cov_kwds={"groups": "psu", "use_correction": False})
    surveyed = rr.RRModel.from_formula(
        "y ~ x + age", survey_data, design=FORCED, survey=rr.Survey(psu="psu")
    )
    assert_allclose(clustered.bse * np.sqrt(40 / 39), fit(surveyed).bse, rtol=2e-3)
    assert 0 < fit(model, penalty="normal").params["x"] < clustered.params["x"]


@parametrize_methods
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ center(x) + g + bs(age, df=4)"])
def test_saving(survey_data, fit, formula):
    secret = np.where(survey_data["s"] > 0, "SECRET A", "SECRET B")
    data = survey_data.assign(label=secret).set_axis(
        [f"SECRET {j}" for j in range(len(survey_data))]
    )
    data.loc[data["x"].isna() & (data["age"] == 69), "age"] = 75
    before = data.copy()
    surrogates = ["label"] + ["s"] * ("x" in formula)
    result = fit(rr.RRModel.from_formula(formula, data, design=FORCED), surrogates)
    pd.testing.assert_frame_equal(data, before)
    saved, new = pickle.dumps(result), data.dropna().head()
    assert b"SECRET" not in saved
    assert not any(value.tobytes() in saved for value in data["s"].to_numpy()[:50])
    loaded = pickle.loads(saved)
    assert_allclose(loaded.predict(new), result.predict(new))
    assert_allclose(loaded.get_margeff().margeff_se, result.get_margeff().margeff_se)
    assert_allclose(loaded.bootstrap(5, rng=1).draws, result.bootstrap(5, rng=1).draws)
    result.save(file := io.BytesIO(), remove_data=True)
    assert file.tell() < 10_000
    file.seek(0)
    assert str(rr.load(file).summary()) == str(result.summary())
    with pytest.raises(NotAvailableError, match="Build the model from the data again"):
        fit(loaded.model)


def test_imputations_that_diverge_are_not_averaged():
    x = [0] * 40 + [1] * 7 + [np.nan] * 6
    y = [0, 1] * 20 + [1] * 5 + [0] * 2 + [0] * 6
    model = rr.ForcedResponseRR.from_formula(
        "y ~ x", {"y": y, "x": x}, p_truth=0.4, p_yes=0.3, p_no=0.3
    )
    with pytest.warns(ConvergenceWarning, match="scores were pooled"):
        result = model.fit_mi(rng=1)
    assert_allclose(result.params, model.fit_mi(pool="scores", rng=1).params)


def test_selection_without_overlap_raises(survey_data):
    data = survey_data.assign(x=survey_data["x"].mask(survey_data["stratum"] == 3))
    model = rr.RRModel.from_formula("y ~ x + age", data, design=FORCED)
    with pytest.raises(ValueError, match=r"375 respondents .* C\(stratum\) are missing x.*fit_mi"):
        model.fit_ipw(selection="~ C(stratum)")


@parametrize_methods
@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        ({"s": lambda d: d["s"].mask(d.index < 3)}, {}, ValueError, "s is missing for 3"),
        ({"x": lambda d: d["x"].mask(d["d"] == 6)}, {}, ValueError, "who answered 6 lack x"),
        ({"s": lambda d: "id" + d.index.astype(str)}, {}, ValueError, "Is it an id"),
        ({"s": np.inf}, {}, ValueError, "s is infinite"),
        ({}, {"surrogates": ["ss"]}, ValueError, "Did you mean 's'"),
        ({}, {"surrogates": ["s", "x"]}, ValueError, "x is missing for"),
        ({}, {"cov_type": "nonrobust"}, ValueError, "need a sandwich"),
        ({}, {"surrogate": "s"}, TypeError, "Did you mean 'surrogates'"),
    ],
)
def test_invalid_input_raises(income_data, fit, change, options, error, message):
    with pytest.raises(error, match=message):
        fit(build_model(income_data.assign(**change)), **{"surrogates": ["s"]} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit_ipw(selection="~ x + age"), "x is missing for"),
        (lambda m: m.fit_ipw(selection="logistic"), "Pass 'cells', or a formula"),
        (lambda m: m.fit_ipw("s", selection="cells"), "Cells are too sparse"),
        (lambda m: m.fit_mi("s", donors="cells"), "Cells are too sparse"),
        (lambda m: m.fit_mi(n_imputations=1), "at least 2"),
        (lambda m: m.fit_mi(n_imputations=10**9), "exceeds the limit"),
        (lambda m: m.fit_mi(pool="score"), "Did you mean 'scores'"),
        (lambda m: m.fit_mi(variance="Rubin"), "Did you mean 'rubin'"),
    ],
)
def test_invalid_options_raise(survey_data, call, message):
    with pytest.raises(ValueError, match=message):
        call(rr.RRModel.from_formula("y ~ x + age", survey_data, design=FORCED))


def test_bias_and_coverage_with_continuous_covariates():
    table = runpy.run_path(EXAMPLES / "two_stage_continuous.py")["main"](n_replicates=80)
    assert table.loc[("Complete cases", "age"), "coverage"] < 0.8
    adjusted = table.drop("Complete cases")
    assert (adjusted["bias"].abs() < 3.5 * adjusted["sd"] / np.sqrt(80)).all()
    assert 0.92 < adjusted["coverage"].mean() < 0.98
