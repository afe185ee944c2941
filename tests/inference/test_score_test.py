"""Score tests match statsmodels and dense CR2 formulas, and hold their level."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import rrmodels as rr

DIRECT = rr.designs.direct()
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.normal(50, 10, 400),
        "g": RNG.choice(list("abc"), 400),
        "cluster": RNG.integers(0, 12, 400),
    }
)
DATA["y"] = 1 * (RNG.random(400) < special.expit((DATA["x"] - 55) / 30))


def fit(formula, data=DATA, design=DIRECT, survey=None, **options):
    model = suppress_warnings(rr.RRModel.from_formula, formula, data, design=design, survey=survey)
    return suppress_warnings(model.fit, **options)


def compute_glm_test(formula, columns, offset=None):
    restricted = smf.glm(formula, DATA, family=sm.families.Binomial(), offset=offset).fit(tol=1e-13)
    return np.hstack(restricted.score_test(exog_extra=np.asarray(columns, float), observed=False))


def test_unmasked_data_give_statsmodels_tests():
    result, dummies = fit("y ~ x + g"), pd.get_dummies(DATA["g"], drop_first=True)
    assert_allclose(
        result.score_test()[:2], compute_glm_test("y ~ 1", dummies.join(DATA["x"])), 1e-6
    )
    assert_allclose(fit("y ~ 0 + g + x").score_test(), result.score_test(), 1e-6)
    assert_allclose(
        result.score_test_terms().loc["g"][:2], compute_glm_test("y ~ x", dummies), 1e-6
    )
    expected = compute_glm_test("y ~ g", DATA[["x"]], 0.02 * DATA["x"])
    assert_allclose(result.score_test("x = 0.02, 2 * x = 0.04")[:2], expected, 1e-6)


@pytest.mark.parametrize("ordered", [False, True])
def test_three_levels_give_pearsons_or_a_rank_statistic(ordered):
    data = DATA.assign(level=DATA["cluster"] % 3)
    result = fit("level ~ g", data, rr.Design(np.eye(3), ordered=ordered))
    if ordered:
        # The score test of proportional odds is Kruskal and Wallis's, with n for n - 1.
        expected = stats.kruskal(*(v for _, v in data.groupby("g")["level"])).statistic * 400 / 399
    else:
        expected = stats.chi2_contingency(pd.crosstab(data["g"], data["level"])).statistic
    assert_allclose(result.score_test().statistic, expected, 1e-6)
    assert result.score_test().df == (2 if ordered else 4)


def test_diverged_fit_has_pearsons_test():
    counts = pd.DataFrame({"g": list("aabb"), "y": [1, 0, 1, 0], "n": [200, 300, 140, 360]})
    result = suppress_warnings(
        rr.WarnerRR.from_formula("y ~ g", counts, p=0.7, freq_weights="n").fit
    )
    assert result.status == "diverged"
    expected = stats.chi2_contingency([[200, 300], [140, 360]], correction=False)
    assert_allclose(result.score_test("g[T.b] = 0")[:2], expected[:2], 1e-6)


def test_clusters_match_the_dense_cr2_formulas():
    # Under an intercept alone, the logit's score test is that of the linear model.
    exog = sm.add_constant(DATA["x"].to_numpy())
    weights = np.linalg.pinv(exog)
    residual_maker = np.eye(400) - exog @ weights
    vectors = []
    for cluster in range(12):
        rows = np.flatnonzero(DATA["cluster"] == cluster)
        adjustment = np.linalg.inv(linalg.sqrtm(residual_maker[np.ix_(rows, rows)]))
        vectors.append(weights[1, rows] @ adjustment @ residual_maker[rows])
    statistic = (weights[1] @ DATA["y"]) ** 2 / ((vectors @ DATA["y"].to_numpy()) ** 2).sum()
    gram = np.inner(vectors, vectors)
    expected = statistic, stats.f.sf(statistic, 1, np.trace(gram) ** 2 / (gram**2).sum())
    result = fit("y ~ x", cov_type="cluster", cov_kwds={"groups": "cluster"})
    assert_allclose(result.score_test()[:2], expected, 1e-6)


def test_level_with_few_treated_clusters():
    rng, cluster = np.random.default_rng(1), np.arange(20).repeat(40)
    data, pvalues = pd.DataFrame({"c": cluster, "a": cluster < 4, "b": cluster % 2}), []
    for _ in range(400):
        data["y"] = 1 * (rng.random(800) < special.expit(rng.normal(-1, 0.5, 20))[cluster])
        result = fit("y ~ a + b", data, survey=rr.Survey(psu="c"))
        pvalues.append([result.score_test("a[T.True] = 0").pvalue, result.score_test().pvalue])
    levels = (np.array(pvalues) < 0.05).mean(axis=0)
    assert ((levels > 0.01) & (levels < 0.075)).all()


def test_weighted_and_imputed_fits_agree_with_wald_in_a_large_sample():
    rng, n = np.random.default_rng(2), 20_000
    data = pd.DataFrame(
        {"x": rng.integers(0, 2, n), "w": rng.lognormal(0, 0.5, n), "c": np.arange(n) % 400}
    )
    design = rr.designs.warner(p=0.9)
    data["y"] = design.simulate(rng.random(n) < 0.3 + 0.02 * data["x"], rng)
    data["x"] = data["x"].mask(rng.random(n) < 0.1 + 0.3 * data["y"])
    for survey in (rr.Survey("w"), rr.Survey("w", psu="c")):
        result = fit("y ~ x", data, design, survey)
        for each in (
            result,
            result.model.fit_ipw(),
            result.model.fit_mi(pool="scores", n_imputations=200, rng=1),
        ):
            assert_allclose(each.score_test().statistic, each.tvalues["x"] ** 2, rtol=0.02)


@pytest.mark.parametrize(
    ("formula", "hypothesis", "message"),
    [
        ("y ~ 1", None, "needs an intercept and covariates"),
        ("y ~ x", "x = 0, x = 1", "contradict"),
        ("y ~ x", "z = 0", "Cannot read"),
    ],
)
def test_invalid_hypotheses_raise(formula, hypothesis, message):
    with pytest.raises(ValueError, match=message):
        fit(formula).score_test(hypothesis)


def test_bounded_parameter_is_refused():
    result = rr.WarnerRR.from_counts({1: 400, 0: 600}, p=0.7).fit()
    with pytest.raises(ValueError, match="'prevalence' is bounded"):
        result.score_test("prevalence = 0.2")
