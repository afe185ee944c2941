import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import rrmodels as rr
from rrmodels.exceptions import BoundaryWarning, ConvergenceWarning, NotAvailableError

designs = rr.designs
DIRECT = designs.product(designs.direct(), designs.direct())
MASKED = designs.product(designs.warner(p=0.8), designs.crosswise(p=0.25))


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    x = rng.normal(size=1500)
    a = (rng.logistic(size=len(x)) < x).astype(int)
    b = (rng.logistic(size=len(x)) < 0.5 * x + 0.8 * a - 0.5).astype(int)
    frame = pd.DataFrame({"x": x, "a": a, "b": b, "g": x > 0, "w": rng.uniform(1, 3, len(x))})
    return frame.assign(
        u=designs.warner(p=0.8).simulate(a, rng), v=designs.crosswise(p=0.25).simulate(b, rng)
    )


def compute_phi(cells):
    a, b, c, d = cells
    return (a * d - b * c) / np.sqrt((a + b) * (c + d) * (a + c) * (b + d))


def compute_deviance(ratio, matrix, counts, llf):
    """An odds ratio's profile deviance, by a search over the margins. Cells run 00, 01, 10, 11."""

    def compute_loss(margins):
        x, y = special.expit(margins)
        s = 1 + (x + y) * (ratio - 1)
        joint = 2 * ratio * x * y / (s + np.sqrt(s * s - 4 * ratio * (ratio - 1) * x * y))
        cells = np.array([1 - x - y + joint, y - joint, x - joint, joint])
        return -special.xlogy(counts, matrix @ np.maximum(cells, 1e-300)).sum()

    actual = optimize.minimize(compute_loss, [0.1, -0.1], method="Nelder-Mead", tol=1e-9)
    return 2 * (llf + actual.fun)


def test_direct_answers_match_statsmodels(data):
    result = rr.RRModel.from_formula("a + b ~ 1", data, design=DIRECT).fit()
    table = sm.stats.Table2x2(pd.crosstab(data["a"], data["b"]).to_numpy())
    expected = [
        table.oddsratio,
        table.oddsratio * table.log_oddsratio_se,
        *table.oddsratio_confint(0.1),
    ]
    assert_allclose(result.odds_ratio(alpha=0.1).iloc[0], expected)
    assert_allclose(result.correlation()["estimate"], data["a"].corr(data["b"]))
    assert result.margins()["estimate"].to_dict() == pytest.approx(
        {"P(a=1)": data["a"].mean(), "P(b=1)": data["b"].mean()}
    )
    wald = (table.log_oddsratio / table.log_oddsratio_se) ** 2
    for fit in (result, rr.RRModel.from_counts(table.table.ravel(), design=DIRECT).fit()):
        assert fit.test_independence("wald").statistic == pytest.approx(wald)


def test_a_larger_table():
    counts = np.array([[30, 20, 10], [15, 25, 40], [9, 14, 22]])
    design = designs.product(
        designs.direct(categories=3), designs.direct(categories=["lo", "mid", "hi"])
    )
    result = rr.RRModel.from_counts(counts.ravel(), design=design).fit()
    expected = stats.chi2_contingency(counts, lambda_="log-likelihood")
    assert_allclose(result.test_independence(), expected[:3])
    assert_allclose(result.under_independence()["estimate"][6:] * counts.sum(), expected[3].ravel())
    assert result.odds_ratio().loc["odds ratio (X=1, Y=hi)", "estimate"] == pytest.approx(8)
    x, y = (
        np.repeat(v.ravel(), counts.ravel())
        for v in np.meshgrid([0, 1, 2], [1, 2, 7], indexing="ij")
    )
    actual = result.correlation(scores=(None, {"hi": 7, "lo": 1, "mid": 2}))
    assert_allclose(actual["estimate"], np.corrcoef(x, y)[0, 1])
    assert "P(Y=mid)" in str(result.summary())
    with pytest.raises(ValueError, match="scores="):
        result.correlation()


def test_correlation_has_the_delta_method_error():
    result = rr.RRModel.from_counts([190, 420, 180, 210], design=MASKED).fit()

    assert_allclose(
        result.correlation().iloc[0, :2], result.derive(compute_phi).iloc[0, :2], rtol=1e-6
    )
    posterior = result.model.fit_bayes(2000, rng=1)
    assert_allclose(posterior.correlation(), posterior.derive(compute_phi))


@pytest.mark.parametrize("counts", [[190, 420, 180, 210], [657, 765, 1103, 475], [52, 37, 161, 50]])
def test_profile_interval_of_the_odds_ratio(counts):
    result = suppress_warnings(rr.RRModel.from_counts(counts, design=MASKED).fit)
    actual = result.odds_ratio(method="profile").iloc[0]
    assert 0 < actual["ci_lower"] < actual["estimate"] <= actual["ci_upper"]
    for limit in actual[2:][np.isfinite(actual[2:])]:
        assert compute_deviance(limit, MASKED.matrix, counts, result.llf) == pytest.approx(
            3.8415, abs=1e-3
        )
    rows = pd.DataFrame(MASKED.answers, columns=["u", "v"])
    logits = suppress_warnings(
        rr.RRModel.from_formula("u + v ~ 1", rows, design=MASKED, freq_weights=counts).fit
    )
    assert_allclose(
        logits.odds_ratio(method="profile").iloc[0, [0, 2, 3]], actual.iloc[[0, 2, 3]], rtol=1e-3
    )


def test_two_empty_cells():
    result = suppress_warnings(rr.RRModel.from_counts([0, 6, 4, 0], design=DIRECT).fit)
    estimate, _, lower, upper = result.odds_ratio().iloc[0]
    assert estimate == lower == 0
    assert compute_deviance(upper, np.eye(4), [0, 6, 4, 0], result.llf) == pytest.approx(
        3.8415, abs=1e-3
    )
    assert_allclose(result.correlation().iloc[0, [0, 2]], -1)


@pytest.mark.parametrize("is_formula", [False, True])
def test_plagiarism_items_on_the_boundary(reference, is_formula):
    long = reference.data("plagiarism.csv").dropna(subset="response")
    wide = long[long["question"] == 3].merge(long[long["question"] == 4], on="id")
    crosswise = designs.crosswise(p=0.25)
    design, columns = designs.product(crosswise, crosswise), ["response_x", "response_y"]
    counts = wide[columns].value_counts().sort_index().to_numpy()
    model = rr.RRModel.from_counts(counts, design=design)
    if is_formula:
        model = rr.RRModel.from_formula("response_x + response_y ~ 1", wide, design=design)
    assert model.nobs == reference.peers["plagiarism_two_rr_correlation"]["n"]
    with pytest.warns(ConvergenceWarning if is_formula else BoundaryWarning):
        result = model.fit()
    expected = compute_deviance(1, design.matrix, counts, result.llf)
    assert result.test_independence().statistic == pytest.approx(expected, abs=1e-5)
    assert result.odds_ratio().iloc[0, [0, 2, 3]].tolist() == [np.inf, 0, np.inf]
    # The correlation's interval is its range over the tables that the likelihood admits.
    cells = np.random.default_rng(0).dirichlet([8, 0.3, 1, 0.3], 400_000)
    cells = cells[np.log(cells @ design.matrix.T) @ counts > result.llf - 3.8415 / 2]
    _, lower, upper = result.correlation().iloc[0, [0, 2, 3]]
    assert lower <= compute_phi(cells.T).min() < lower + 0.01
    assert upper - 0.01 < compute_phi(cells.T).max() <= upper


def test_correlation_interval_agrees_with_the_test_in_a_tiny_survey():
    model = rr.CombinationQuestionnaire.from_counts([1, 0, 7, 0, 2, 0], p=(0.2, 0.2, 0.6))
    result = suppress_warnings(model.fit)
    assert result.test_independence().pvalue > 0.05
    assert result.correlation()["ci_lower"].iloc[0] <= 0


def test_covariates_against_separate_logits(data):
    result = rr.RRModel.from_formula("u + v ~ x", data, design=MASKED).fit()
    first = rr.WarnerRR.from_formula("u ~ x", data, p=0.8).fit()
    second = rr.CrosswiseRR.from_formula("v ~ x", data, p=0.25).fit()
    test = result.test_independence()
    assert (test.statistic, test.df) == (
        pytest.approx(2 * (result.llf - first.llf - second.llf)),
        2,
    )
    expected = pd.concat([fit.prevalence(method="profile") for fit in (first, second)])
    assert_allclose(result.under_independence()[:2], expected, rtol=1e-5)
    logs = result.t_test(np.kron([-1, -1, 1], [1, 0.7]))
    actual = result.odds_ratio(pd.DataFrame({"x": [np.nan, 0.7]}, index=["missing", "complete"]))
    assert actual.loc["missing"].isna().all()
    assert_allclose(
        np.log(actual.loc["complete"].iloc[[0, 2, 3]]), [*logs.effect, *logs.conf_int()[0]]
    )
    wald = result.wald_test(np.kron([-1, -1, 1], np.eye(2))).statistic
    assert result.test_independence("wald").statistic == pytest.approx(wald)


def test_a_factor_matches_separate_tables(data):
    result = rr.RRModel.from_formula("u + v ~ g", data, design=MASKED).fit()
    fit = rr.RRModel.from_formula("u + v ~ 1", data, "g", design=MASKED).fit()
    assert_allclose(result.correlation({"g": True}), fit.correlation(), rtol=1e-6)
    assert_allclose(result.margins({"g": True}), fit.margins(method="logit"), rtol=1e-6)
    profiles = result.odds_ratio({"g": True}, method="profile"), fit.odds_ratio(method="profile")
    assert_allclose(*profiles, rtol=1e-4)


def test_survey_fits_get_a_wald_test(data):
    survey = rr.Survey(weights="w")
    result = rr.RRModel.from_formula("a + b ~ 1", data, design=DIRECT, survey=survey).fit()
    logit = rr.RRModel.from_formula("b ~ a", data, design=designs.direct(), survey=survey).fit()
    assert_allclose(result.odds_ratio().iloc[0], logit.odds_ratios().loc["a"], rtol=1e-6)
    assert_allclose(
        result.test_independence()[:2], [logit.tvalues["a"] ** 2, logit.pvalues["a"]], rtol=1e-5
    )
    profile = logit.odds_ratios(method="profile").loc["a"]
    assert_allclose(result.odds_ratio(method="profile").iloc[0], profile, rtol=1e-5)
    assert "Wald test that a and b" in " ".join(result.summary().notes)
    with pytest.raises(NotAvailableError, match="likelihood ratio"):
        result.test_independence("lr")


@pytest.mark.parametrize(
    "name", ["odds_ratio", "margins", "correlation", "test_independence", "under_independence"]
)
def test_truths_that_are_not_a_table_raise(name):
    result = rr.WarnerRR.from_counts({1: 40, 0: 60}, p=0.7).fit()
    with pytest.raises(NotAvailableError, match="two-way table"):
        getattr(result, name)()
