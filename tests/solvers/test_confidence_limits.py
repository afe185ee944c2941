"""Profile likelihood limits against independent constrained maximization in scipy."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import rrmodels as rr
from rrmodels.components.items import screening
from rrmodels.exceptions import ConvergenceWarning
from rrmodels.inference import region, separate_fits
from rrmodels.solvers import bracketing, multistart, profile
from rrmodels.solvers.newton import maximize_newton

CRITICAL_DEVIANCE = stats.chi2.ppf(0.95, 1)
ANSWERS, P = np.array([0, 0, 1, 1]), np.array([0.2, 0.8, 0.2, 0.8])
# Extended crosswise counts of five doping surveys. The columns follow ANSWERS and P.
DOPING_COUNTS = np.array(
    [
        [60, 139, 109, 46],
        [79, 102, 85, 59],
        [192, 324, 270, 129],
        [137, 307, 265, 104],
        [45, 121, 81, 50],
    ]
)
SEEDS = range(4)


def disable_fast_searches(monkeypatch):
    monkeypatch.setattr(
        profile,
        "maximize_newton",
        lambda objective, start, *_: maximize_newton(objective, start, 0),
    )
    monkeypatch.setattr(region, "_maximize_constrained", lambda *_: None)


@pytest.fixture(params=["default", "bracketing"])
def solver(request, monkeypatch):
    if request.param == "bracketing":
        disable_fast_searches(monkeypatch)


def compute_limits(compute_loglike, compute_quantity, size, start_count=6):
    """Return the range of a quantity over the 95% likelihood region in the unit cube."""
    starts = np.random.default_rng(0).uniform(0.05, 0.7, (start_count, size))
    options = {"method": "SLSQP", "bounds": [(1e-9, 1 - 1e-9)] * size, "options": {"ftol": 1e-12}}
    fits = [optimize.minimize(lambda x: -compute_loglike(x) / 100, x, **options) for x in starts]
    best = min(fits, key=lambda fit: fit.fun)

    def compute_slack(x):
        return (compute_loglike(x) + 100 * best.fun + CRITICAL_DEVIANCE / 2) / 10

    values = []
    for sign in (-1, 1):
        for start in (best.x, *(0.8 * best.x + 0.2 * starts)):
            solution = optimize.minimize(
                lambda x, sign=sign: sign * compute_quantity(x),
                start,
                constraints={"type": "ineq", "fun": compute_slack},
                **options,
            )
            if compute_slack(solution.x) > -1e-6:
                values.append(compute_quantity(solution.x))
    return min(values), max(values)


def get_limits(table, row=0):
    return table[["ci_lower", "ci_upper"]].to_numpy()[row]


def compute_answer_probabilities(prevalence, proportion):
    positive = (1 - proportion[:, None]) * (
        np.outer(prevalence, P) + np.outer(1 - prevalence, 1 - P)
    )
    return np.where(ANSWERS, positive, 1 - positive)


def check_noncompliance_limits(counts):
    group_count, weights = len(counts), counts.sum(axis=1) / counts.sum()
    data = pd.DataFrame(
        {
            "survey": np.repeat(list("ABCDE")[:group_count], 4),
            "y": np.tile(ANSWERS, group_count),
            "p": np.tile(P, group_count),
            "n": counts.ravel(),
        }
    )
    rule = rr.AlwaysAnswer(0, formula="~ survey")
    model = rr.CrosswiseRR.from_formula(
        "y ~ survey", data, p="p", freq_weights="n", noncompliance=rule
    )
    result = suppress_warnings(model.fit)

    def compute_loglike(x):
        return (counts * np.log(compute_answer_probabilities(*x.reshape(2, -1)))).sum()

    bounds = result.prevalence_bounds()
    for actual, compute_values in [
        (get_limits(result.noncompliance_share()), lambda prevalence, proportion: proportion),
        (get_limits(bounds, 0), lambda prevalence, proportion: prevalence * (1 - proportion)),
        (
            get_limits(bounds, 1),
            lambda prevalence, proportion: prevalence * (1 - proportion) + proportion,
        ),
    ]:
        expected = compute_limits(
            compute_loglike,
            lambda x, compute=compute_values: weights @ compute(*x.reshape(2, -1)),
            2 * group_count,
            start_count=2,
        )
        assert_allclose(actual, expected, atol=1e-4)


def test_noncompliance_limits_of_doping_surveys():
    check_noncompliance_limits(DOPING_COUNTS)


@pytest.mark.parametrize("seed", SEEDS)
def test_noncompliance_limits(seed):
    rng = np.random.default_rng(seed)
    probabilities = compute_answer_probabilities(*rng.uniform(0, 0.2, (2, 3)))
    check_noncompliance_limits(rng.multinomial(400, probabilities / 2))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("solver")
def test_limits_of_boundary_and_diverged_fits(seed):
    positive = np.random.default_rng(seed).binomial(200, [0.36, 0.31, 0.26])
    counts = np.concatenate([positive, 200 - positive])
    data = pd.DataFrame({"g": list("abcabc"), "y": [1, 1, 1, 0, 0, 0], "n": counts})
    result = suppress_warnings(rr.WarnerRR.from_formula("y ~ g", data, p=0.7, freq_weights="n").fit)

    def compute_loglike(x):
        return stats.binom.logpmf(positive, 200, 0.3 + 0.4 * x).sum()

    actual = get_limits(result.prevalence(method="profile"))
    assert_allclose(actual, compute_limits(compute_loglike, np.mean, 3, 2), atol=1e-4)
    pooled = rr.WarnerRR.from_counts({1: positive.sum(), 0: 600 - positive.sum()}, p=0.7)
    actual = get_limits(suppress_warnings(pooled.fit).prevalence())
    assert_allclose(actual, compute_limits(compute_loglike, np.mean, 1, 2), atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("solver")
def test_correlation_limits(seed):
    design = rr.designs.product(rr.designs.warner(p=0.8), rr.designs.warner(p=0.8))
    counts = np.random.default_rng(seed).multinomial(500, design.matrix @ [0.6, 0.2, 0.02, 0.18])
    model = rr.RRModel.from_counts(dict(zip(design.answers, counts, strict=True)), design=design)

    def compute_cells(x):
        return np.array([[1 - x[1], x[1]], [1 - x[2], x[2]]]) * [[1 - x[0]], [x[0]]]

    def compute_correlation(x):
        cells = compute_cells(x)
        return np.linalg.det(cells) / np.sqrt(cells.sum(axis=0).prod() * cells.sum(axis=1).prod())

    expected = compute_limits(
        lambda x: counts @ np.log(design.matrix @ compute_cells(x).ravel()), compute_correlation, 3
    )
    actual = get_limits(suppress_warnings(model.fit).correlation(method="profile"))
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("solver")
def test_latent_class_limits(seed):
    patterns = np.indices([2] * 4).reshape(4, -1).T

    def compute_probabilities(x):
        positive = np.column_stack([[0.25, 0.75], x[1:].reshape(2, 3)])[:, None]
        return [1 - x[0], x[0]] @ np.where(patterns, positive, 1 - positive).prod(axis=2)

    truth = np.array([0.2, 0.02, 0.2, 0.3, 0.7, 0.8, 0.95])
    counts = np.random.default_rng(seed).multinomial(500, compute_probabilities(truth))
    data = pd.DataFrame(patterns, columns=["y", "a", "b", "c"]).assign(n=counts)
    model = rr.LatentClassRR.from_formula(
        "y ~ 1", data, items=["a", "b", "c"], design=rr.designs.warner(p=0.75), freq_weights="n"
    )
    expected = compute_limits(
        lambda x: counts @ np.log(compute_probabilities(x)), lambda x: x[0], 7
    )
    actual = get_limits(suppress_warnings(model.fit).prevalence(method="profile"))
    assert_allclose(actual, expected, atol=1e-4)


def simulate_rare_trait(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=300), "g": rng.choice(list("abc"), 300)})
    return data.assign(
        y=rr.designs.warner(p=0.7).simulate(rng.logistic(size=300) < data.x - 2, rng)
    )


def test_limit_beyond_a_plateau_of_step_functions():
    data = simulate_rare_trait(4)
    result = rr.WarnerRR.from_formula("y ~ x", data, p=0.7).fit()
    lower_limit = get_limits(result.prevalence(method="profile"))[0]
    x, y = data.x.to_numpy(), data.y.to_numpy()

    def compute_deviance(slope):
        intercept = optimize.brentq(
            lambda value: special.expit(value + slope * x).mean() - lower_limit, -1e5, 1e5
        )
        probabilities = 0.3 + 0.4 * special.expit(intercept + slope * x)
        return 2 * (result.llf - stats.bernoulli.logpmf(y, probabilities).sum())

    deviance = min(map(compute_deviance, np.sinh(np.linspace(-9, 9, 400))))
    assert deviance == pytest.approx(CRITICAL_DEVIANCE, abs=2e-3)


def test_coefficients_that_diverge_along_a_ray_have_infinite_limits():
    result = suppress_warnings(
        rr.WarnerRR.from_formula("y ~ x + g", simulate_rare_trait(7), p=0.7).fit
    )
    assert result.conf_int(method="profile").loc["g[T.c]"].tolist() == [-np.inf, np.inf]


def test_limits_are_nan_if_every_search_fails(monkeypatch):
    design = rr.designs.product(rr.designs.warner(p=0.8), rr.designs.warner(p=0.8))
    counts = dict(zip(design.answers, [200, 100, 90, 110], strict=True))
    result = rr.RRModel.from_counts(counts, design=design).fit()
    disable_fast_searches(monkeypatch)
    monkeypatch.setattr(bracketing, "_MAX_STEPS", 1)
    for compute_table in (result.prevalence, result.correlation):
        with pytest.warns(ConvergenceWarning, match="confidence limits, which are NaN"):
            table = compute_table(alpha=0.1, method="profile")
        assert table[["ci_lower", "ci_upper"]].isna().all(axis=None)
        assert table["estimate"].notna().all()


def test_ratio_test_is_nan_if_a_fit_stopped_early():
    data = simulate_rare_trait(1)
    full = rr.WarnerRR.from_formula("y ~ x", data, p=0.7).fit()
    model = rr.WarnerRR.from_formula("y ~ 1", data, p=0.7)
    restricted = suppress_warnings(model.fit, start_params=[3], maxiter=0)
    with pytest.warns(ConvergenceWarning, match="not at its maximum"):
        assert np.isnan(full.compare_lr_test(restricted).pvalue)


def test_failed_refits_are_nan(monkeypatch):
    data = simulate_rare_trait(1)
    # With two designs, the least squares start is not already the maximum.
    result = rr.WarnerRR.from_formula("y ~ x", data, p=np.resize([0.7, 0.8], 300)).fit()
    for module in (multistart, separate_fits, screening):
        monkeypatch.setattr(module, "maximize_newton", partial(maximize_newton, maxiter=0))
    with pytest.warns(ConvergenceWarning, match="without covariates"):
        assert np.isnan(result.llr_pvalue)
    with pytest.warns(ConvergenceWarning, match="separate group"):
        table = result.prevalence(by="g", separate=True)
    assert table[["estimate", "ci_lower", "ci_upper"]].isna().all(axis=None)
    with pytest.warns(ConvergenceWarning, match="screened item"):
        table = rr.screen_items(data, "y", items=["g"], design=rr.designs.warner(p=0.7)).table
    assert table["pvalue"].isna().all()
