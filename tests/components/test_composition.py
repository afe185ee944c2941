"""Components combine, and match likelihoods that are written out independently."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import rrmodels as rr

ARMS = {"a": rr.designs.warner(p=0.9), "b": rr.designs.warner(p=0.15)}
ITEMS = ["k1", "k2", "k3"]


def simulate(group_count, size, seed=1):
    rng, row_count = np.random.default_rng(seed), group_count * size
    group = np.arange(group_count).repeat(size)
    data = pd.DataFrame(
        {
            "group": group,
            "x": rng.integers(0, 2, row_count),
            "p": rng.choice([0.9, 0.15], row_count),
        }
    )
    data["arm"], data["w"] = (
        np.where(data["p"] > 0.5, "a", "b"),
        rng.integers(1, 4, group_count)[group],
    )
    truth = (
        -0.5 + data["x"] + rng.normal(0, 1.2, group_count)[group] + rng.logistic(size=row_count) > 0
    )
    data["y"] = (rng.random(row_count) < np.where(truth, data["p"], 1 - data["p"])) & (
        rng.random(row_count) > 0.15
    )
    for name in ITEMS:
        data[name] = rng.random(row_count) < np.where(truth, 0.8, 0.2)
    data["z"] = truth + rng.normal(size=row_count)
    return data.astype(dict.fromkeys(["y", *ITEMS], int))


def compute_answer_likelihood(data, share):
    """Return P(y | truth) as (2, rows)."""
    p = data["p"].to_numpy()
    return stats.bernoulli.pmf(data["y"].to_numpy(), (1 - share) * np.array([1 - p, p]))


def compute_item_likelihood(data, params):
    probabilities = np.reshape(params, (len(ITEMS), 2, 1))
    return stats.bernoulli.pmf(data[ITEMS].to_numpy().T[:, None], probabilities).prod(axis=0)


def integrate_groups(data, coefficients, sd, conditional):
    """Return each group's log-likelihood, by adaptive Gauss-Kronrod integration."""
    predictor, count = (
        coefficients[0] + coefficients[1] * data["x"].to_numpy(),
        data["group"].nunique(),
    )

    def integrand(z):
        trait = special.expit(predictor + sd * z)
        rows = 2 * ((1 - trait) * conditional[0] + trait * conditional[1])
        return rows.reshape(count, -1).prod(axis=1) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

    return (
        np.log(integrate.quad_vec(integrand, -9, 9, epsabs=0, epsrel=1e-12)[0])
        - np.log(2) * len(data) / count
    )


def build(data, **options):
    return rr.RRModel.from_formula("y ~ x", data, design=ARMS, arm="arm", **options)


def test_noncompliance_with_a_random_intercept_and_survey_weights():
    data = simulate(300, 6)
    result = build(
        data, noncompliance=rr.AlwaysAnswer(0), groups="group", survey=rr.Survey("w")
    ).fit()
    assert result.status == "converged"
    assert list(result.params.index) == ["Intercept", "x", "sd_intercept", "share"]
    weights, params = data.groupby("group")["w"].first().to_numpy(), result.params.to_numpy()

    def compute_groups(params):
        return integrate_groups(
            data, params[:2], params[2], compute_answer_likelihood(data, params[3])
        )

    scores = weights[:, None] * approx_fprime(params, compute_groups, centered=True)
    bread = np.linalg.inv(-approx_hess(params, lambda params: weights @ compute_groups(params)))
    assert_allclose(bread @ scores.sum(axis=0), 0, atol=1e-5)
    assert_allclose(
        result.cov_params(), bread @ (len(scores) * np.cov(scores.T)) @ bread, rtol=1e-3
    )
    assert_allclose(result.noncompliance_share()["estimate"], params[3])
    assert_allclose(result.icc()["estimate"], params[2] ** 2 / (params[2] ** 2 + np.pi**2 / 3))
    assert len(result.group_effects()) == 300


def assert_is_maximum(result, loglike):
    params = result.params.to_numpy()
    cov = np.linalg.inv(-approx_hess(params, loglike))
    assert_allclose(result.llf, loglike(params), rtol=1e-8)
    assert_allclose(cov @ approx_fprime(params, loglike, centered=True), 0, atol=1e-5)
    assert_allclose(result.bse, np.sqrt(cov.diagonal()), rtol=2e-3)


@pytest.mark.parametrize("method", ["em", "newton"])
@pytest.mark.parametrize("arms", ["ab", "a"])
def test_noncompliance_with_items(method, arms):
    data = simulate(3000, 1).query(f"arm in {list(arms)}")
    options = {"design": ARMS, "arm": "arm", "items": ITEMS, "noncompliance": rr.AlwaysAnswer(0)}
    result = rr.LatentClassRR.from_formula("y ~ x", data, **options).fit(method=method)

    def compute_joint(params):
        trait = special.expit(params[0] + params[1] * data["x"].to_numpy())
        return np.array([1 - trait, trait]) * compute_item_likelihood(data, params[3:])

    def loglike(params):
        return np.log(
            (compute_joint(params) * compute_answer_likelihood(data, params[2])).sum(axis=0)
        ).sum()

    assert_is_maximum(result, loglike)
    joint = compute_joint(result.params.to_numpy())
    assert_allclose(result.posterior(use_answer=False), joint[1] / joint.sum(axis=0))
    joint *= compute_answer_likelihood(data, result.params["share"])
    assert_allclose(result.posterior(data), joint[1] / joint.sum(axis=0))
    assert result.test_noncompliance().pvalue < 1e-4
    assert min(result.link_test().pvalue, result.gof().pvalue, result.gof("pairs").pvalue) > 0.01


def test_all_components_together():
    data = simulate(150, 6)
    options = {
        "noncompliance": rr.AlwaysAnswer(0),
        "items": ITEMS,
        "outcome": "z ~ trait",
        "groups": "group",
    }
    result = build(data, **options).fit()

    def loglike(params):
        outcome = stats.norm.pdf(
            data["z"].to_numpy(), params[10] + np.array([[0], [params[11]]]), params[12]
        )
        conditional = compute_answer_likelihood(data, params[3]) * compute_item_likelihood(
            data, params[4:10]
        )
        return integrate_groups(
            data, params[:2], params[2], 20 * conditional * outcome
        ).sum() - len(data) * np.log(20)

    params = result.params.to_numpy()
    assert_allclose(result.llf, loglike(params), rtol=1e-8)
    assert_allclose(
        result.cov_params() @ approx_fprime(params, loglike, centered=True), 0, atol=1e-4
    )
    assert all(
        isinstance(result, c) for c in (rr.LatentClassResults, rr.MixedResults, rr.PredictorResults)
    )
    assert_allclose(result.trait_effect()["estimate"], params[11])
    text, file = str(result.summary()), io.BytesIO()
    result.save(file, remove_data=True)
    assert str(rr.load(io.BytesIO(file.getvalue())).summary()) == text
    bootstrap = suppress_warnings(result.bootstrap, 12, rng=1)
    assert (np.abs(bootstrap.draws.median() - result.params) < 1.5 * result.bse).all()


def test_two_rules_recover_their_shares_from_expected_counts():
    ps, prevalence, always_no, at_random = {"a": 0.9, "b": 0.2, "c": 0.7}, 0.3, 0.1, 0.2
    yes = {arm: p * prevalence + (1 - p) * (1 - prevalence) for arm, p in ps.items()}
    yes["b"] = (1 - at_random) * yes["b"] + at_random / 2
    counts = {
        arm: {1: round(1e6 * (1 - always_no) * v), 0: round(1e6 * (1 - (1 - always_no) * v))}
        for arm, v in yes.items()
    }
    designs = {arm: rr.designs.warner(p=p) for arm, p in ps.items()}
    rules = [rr.AlwaysAnswer(0), rr.RandomAnswer(arms="b")]
    result = rr.RRModel.from_counts(counts, design=designs, noncompliance=rules).fit()
    assert_allclose(result.params[["prevalence", "share1", "share2"]], [0.3, 0.1, 0.2], atol=1e-6)
    assert_allclose(result.noncompliance_share()["estimate"], [0.1, 0.2], atol=1e-6)
    assert_allclose(
        result.prevalence_bounds(parameter="share1")["estimate"], [0.27, 0.37], atol=1e-6
    )
    restricted = rr.RRModel.from_counts(counts, design=designs, noncompliance=rules[0]).fit()
    assert_allclose(
        result.test_noncompliance("share2"), result.compare_lr_test(restricted), rtol=1e-6
    )
    assert "share2 is" in str(result.summary())
    with pytest.raises(ValueError, match="'share1', 'share2'"):
        result.test_noncompliance()
    with pytest.raises(ValueError, match="one at a time"):
        result.compare_lr_test(rr.RRModel.from_counts(counts, design=designs).fit())
    with pytest.raises(rr.exceptions.IdentificationError, match="share"):
        rr.RRModel.from_counts(counts, design=designs, noncompliance=[rules[0], rr.RandomAnswer()])


class CrosswiseWithRate(rr.RRModel):
    @staticmethod
    def make_design(*, p=rr.Unknown(0.3)):  # noqa: B008
        innocuous = rr.Design([[1 - p, 1 - p], [p, p]], partial=True)
        return {"crosswise": rr.designs.crosswise(p=p), "innocuous": innocuous}


def test_unknown_setting_matches_the_closed_form():
    counts = {"crosswise": {1: 680, 0: 320}, "innocuous": {1: 100, 0: 400}}
    result = CrosswiseWithRate.from_counts(counts).fit()
    # The prevalence is (yes + p - 1) / (2 p - 1), for two independent proportions.
    gradient, variances = (
        np.array([1, 1 - 2 * 0.2]) / (2 * 0.2 - 1),
        [0.68 * 0.32 / 1000, 0.16 / 500],
    )
    assert_allclose(result.params, [0.2, 0.2])
    assert_allclose(result.bse, np.sqrt([gradient**2 @ variances, variances[1]]), rtol=1e-6)
    assert_allclose(CrosswiseWithRate.from_counts(counts).fit(method="em").params, 0.2, rtol=1e-6)
    assert "P(answer | truth)" not in str(result.summary())
    known = CrosswiseWithRate.from_counts(counts, p=0.2).fit()
    assert_allclose(known.bse, np.sqrt(variances[0]) / 0.6)


@pytest.mark.parametrize("p", [0.05, 0.4, 0.6, 0.8, 0.95])
@pytest.mark.parametrize("prevalence", [0.05, 0.2, 0.5, 0.7, 0.95])
def test_unknown_setting_reaches_the_global_maximum(p, prevalence):
    rates = {"crosswise": p * prevalence + (1 - p) * (1 - prevalence), "innocuous": p}
    counts = {arm: {1: round(4000 * v), 0: round(4000 * (1 - v))} for arm, v in rates.items()}
    result = CrosswiseWithRate.from_counts(counts).fit()
    assert_allclose(result.params, [prevalence, p], atol=1e-6)
    assert not {"noncompliance_share", "test_noncompliance"} & set(dir(result))


def test_override_keeps_the_starts_of_an_unknown_setting():
    class Overridden(CrosswiseWithRate):
        def loglike(self, params):
            return super().loglike(params)

    counts = {"crosswise": {1: 320, 0: 680}, "innocuous": {1: 400, 0: 100}}
    assert_allclose(Overridden.from_counts(counts).fit().params, [0.2, 0.8], atol=1e-6)


def test_unknown_is_never_taken_for_a_number():
    with pytest.raises(TypeError, match=r"p_innocuous must be a number, got.*Unknown"):
        rr.designs.unrelated_question(p=0.8, p_innocuous=rr.Unknown())


def test_unknown_setting_beside_settings_by_row_and_a_rule():
    rng, row_count = np.random.default_rng(3), 20_000
    p, truth = rng.choice([0.2, 0.5, 0.9], row_count), rng.random(row_count) < 0.3
    y = np.where(rng.random(row_count) < p, truth, rng.random(row_count) < 0.6).astype(int)
    result = rr.UnrelatedQuestionRR(y, p=p, p_innocuous=rr.Unknown()).fit()

    def loglike(params):
        return stats.bernoulli.logpmf(y, p * params[0] + (1 - p) * params[1]).sum()

    expected = optimize.minimize(lambda x: -loglike(x), [0.5, 0.5], method="Nelder-Mead", tol=1e-9)
    assert_allclose(result.params, expected.x, atol=1e-6)
    by_rule = rr.UnrelatedQuestionRR(y, p=p, p_innocuous=0, noncompliance=rr.UnknownRate()).fit()
    assert_allclose(result.bse, by_rule.bse, rtol=1e-6)


def test_unknown_setting_must_be_linear_and_identified():
    class Squared(rr.RRModel):
        make_design = staticmethod(lambda *, p: rr.designs.warner(p=p * p))

    with pytest.raises(ValueError, match="linear in p"):
        Squared.from_counts({1: 40, 0: 60}, p=rr.Unknown(0.9))
    with pytest.raises(rr.exceptions.IdentificationError, match="prevalence"):
        rr.WarnerRR.from_counts({1: 40, 0: 60}, p=rr.Unknown(0.9))
    with pytest.raises(ValueError, match="strictly between"):
        rr.Unknown(1)
