import numpy as np
import pandas as pd
import pytest
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import rrmodels as rr
from rrmodels.exceptions import ConvergenceWarning, InterpretationWarning, LimitError
from rrmodels.solvers.chains import compute_mixing_diagnostics

WARNER = rr.WarnerRR.from_counts({1: 470, 0: 530}, p=0.55)


def integrate_posterior(probabilities, counts, a, b):
    """A grid of prevalences at the prior's quantiles, with their posterior weights."""
    grid = special.betaincinv(a, b, (np.arange(100_000) + 0.5) / 100_000)
    logs = np.log(np.column_stack([1 - grid, grid]) @ np.transpose(probabilities)) @ counts
    return grid, special.softmax(logs)


def check_posterior(posterior, grid, weights):
    draws, ess = posterior.draws["prevalence"], posterior.ess["prevalence"]
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    assert posterior.converged
    assert ess > len(draws) / 10
    assert abs(posterior.params["prevalence"] - mean) < 4 * sd / np.sqrt(ess)
    assert posterior.bse["prevalence"] == pytest.approx(sd, rel=0.04)
    points = [*posterior.conf_int().iloc[0], draws.median()]
    assert_allclose(
        [weights[grid <= point].sum() for point in points], [0.025, 0.975, 0.5], atol=0.01
    )


@pytest.mark.parametrize(
    ("p", "yes", "n", "a", "b"),
    [
        (0.7, 200, 500, 1, 1),
        (0.7, 120, 500, 1, 1),
        (0.7, 1, 3, 2, 7),
        (0.55, 470, 1000, 1, 1),
        (0.55, 470, 1000, 0.5, 0.5),
        (0.55, 470, 1000, 0.1, 0.3),
        (0.55, 45_000, 100_000, 1, 1),
        (0.501, 499_600_000, 10**9, 1, 1),
    ],
)
def test_warner_against_numerical_integration(p, yes, n, a, b):
    model = rr.WarnerRR.from_counts({1: yes, 0: n - yes}, p=p)
    posterior = suppress_warnings(model.fit_bayes, prior={1: a, 0: b}, rng=1)
    check_posterior(posterior, *integrate_posterior([[1 - p, p], [p, 1 - p]], [yes, n - yes], a, b))


def test_designs_that_vary_by_row():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"p": rng.uniform(0.6, 0.9, 40), "y": rng.integers(2, size=40)})
    posterior = rr.WarnerRR.from_formula("y ~ 1", data, p="p").fit_bayes(40_000, rng=1)
    likelihoods = np.where(data["y"], data["p"], 1 - data["p"])
    check_posterior(
        posterior,
        *integrate_posterior(np.column_stack([1 - likelihoods, likelihoods]), np.ones(40), 1, 1),
    )


def test_direct_answers_give_a_dirichlet():
    counts, prior = np.array([12, 0, 30, 3]), np.array([2, 1, 0.2, 5])
    design = rr.designs.direct(categories=4, ordered=True)
    posterior = rr.RRModel.from_counts(counts, design=design).fit_bayes(prior=prior, rng=1)
    shape = counts + prior
    exact = stats.beta(shape[:, None], shape.sum() - shape[:, None])
    assert_allclose(exact.cdf(posterior.conf_int(0.2)), [[0.1, 0.9]] * 4, atol=0.008)
    assert_allclose(posterior.mode, (shape - 1) / (shape - 1).sum(), atol=1e-7)


def test_weak_product_against_importance_sampling():
    design = rr.designs.product(rr.designs.warner(p=0.55), rr.designs.warner(p=0.8))
    counts = [320, 210, 270, 200]
    posterior = rr.RRModel.from_counts(counts, design=design).fit_bayes(rng=1)
    cells = np.random.default_rng(0).dirichlet(np.ones(4), 1_000_000)
    weights = special.softmax(np.log(cells @ design.matrix.T) @ counts)
    assert_allclose(posterior.params, weights @ cells, atol=0.004)
    assert_allclose((posterior.draws**2).mean(), weights @ cells**2, atol=0.003)


@pytest.mark.parametrize("prior", [1, 0.5, 30])
def test_mode(prior):
    grid = np.linspace(0.02, 0.98, 96_001)
    logs = stats.binom.logpmf(1208, 2765, 0.4 + 0.2 * grid) + stats.beta.logpdf(grid, prior, prior)
    posterior = rr.WarnerRR.from_counts({1: 1208, 0: 1557}, p=0.6).fit_bayes(
        100, prior=prior, rng=1
    )
    assert posterior.mode["prevalence"] == pytest.approx(grid[logs.argmax()], abs=1e-5)


def test_answers_that_contradict_the_design():
    model = rr.WarnerRR.from_counts({1: 120, 0: 380}, p=0.7)
    with pytest.warns(InterpretationWarning, match="contradict"):
        assert model.fit_bayes(100, rng=1).mode["prevalence"] == 0
    jeffreys = suppress_warnings(model.fit_bayes, 100, prior=0.5, rng=1)
    assert jeffreys.mode.isna().all()
    assert "no mode" in str(jeffreys.summary())


def test_diagnostics_of_an_autoregression():
    noise = np.random.default_rng(0).normal(size=(2100, 2, 100))
    trace = signal.lfilter([0.6], [1, -0.8], noise, axis=0)[100:]
    trace[:, 1, :50] += 1
    rhat, time = compute_mixing_diagnostics(trace)
    assert time[0] == pytest.approx(1.8 / 0.2, rel=0.1)
    assert_allclose(rhat, [1.004, np.sqrt(1.25)], atol=0.01)


def test_chains_that_have_not_mixed_warn():
    with pytest.warns(ConvergenceWarning, match="not mixed"):
        posterior = WARNER.fit_bayes(10_000, prior=0.01, max_thin=1, rng=1)
    assert not posterior.converged
    assert "not mixed" in str(posterior.summary())


@pytest.mark.parametrize("draws", [2, 500, 6401])
def test_seed_and_number_of_draws(draws):
    first, repeated, other = (WARNER.fit_bayes(draws, rng=seed) for seed in (1, 1, 2))
    assert len(first.draws) == draws >= first.ess.max()
    assert first.draws.equals(repeated.draws)
    assert not first.draws.equals(other.draws)


def test_functions_of_the_draws():
    posterior = WARNER.fit_bayes(500, rng=1)
    draws = posterior.draws["prevalence"].to_numpy().copy()
    for func, expected in [
        (lambda t: t["prevalence"] > 0.3, draws > 0.3),
        (lambda t: max(t["prevalence"], 0.3), np.maximum(draws, 0.3)),
        (lambda t: t.iloc[0] ** 2, draws**2),
        (lambda t: t / t.sum(), draws**0),
    ]:
        assert_allclose(posterior.apply(func).iloc[:, 0], expected)
        assert_allclose(posterior.derive(func)["estimate"], expected.mean())


def test_saving(tmp_path):
    design = rr.designs.product(
        rr.designs.direct(categories=["a&b", "c"]), rr.designs.warner(p=0.8)
    )
    posterior = rr.RRModel.from_counts([30, 20, 25, 40], design=design).fit_bayes(500, rng=1)
    posterior.save(tmp_path / "draws")
    loaded = rr.load(tmp_path / "draws")
    assert loaded.draws.equals(posterior.draws)
    assert loaded.summary().as_latex() == posterior.summary().as_latex()
    assert r"X=a\&b" in loaded.summary().as_latex()


@pytest.mark.parametrize(
    ("options", "error", "pattern"),
    [
        ({"prior": 0}, ValueError, "positive"),
        ({"prior": [1, -2]}, ValueError, "-2"),
        ({"prior": np.nan}, ValueError, "finite"),
        ({"prior": "flat"}, TypeError, "flat"),
        ({"prior": [1, 1, 1]}, ValueError, "2 truths"),
        ({"prior": {1: 2}}, ValueError, "2 truths"),
        ({"draws": 0}, ValueError, "draws"),
        ({"draws": 10**10}, LimitError, "limit"),
    ],
)
def test_invalid_options_raise(options, error, pattern):
    with pytest.raises(error, match=pattern):
        WARNER.fit_bayes(**options)


def test_unsupported_models_raise():
    data = pd.DataFrame({"y": [0, 1, 1, 0, 1] * 8, "x": range(1, 41), "p": [0.8, 0.3] * 20})
    for model, pattern in [
        (rr.WarnerRR.from_formula("y ~ x", data, p=0.7), "not available with covariates"),
        (rr.WarnerRR.from_formula("y ~ 1", data, p=0.7, survey=rr.Survey(weights="x")), "survey="),
        (
            rr.WarnerRR.from_formula("y ~ 1", data, p="p", noncompliance=rr.AlwaysAnswer(0)),
            "not available with noncompliance=",
        ),
        (
            rr.MixedRR.from_formula(
                "y ~ 1", data, design=rr.designs.warner(p=0.7), groups=data["x"] // 4
            ),
            "random intercept",
        ),
    ]:
        with pytest.raises(ValueError, match=pattern):
            model.fit_bayes()


def test_aggregating_function_is_called_per_draw():
    model = rr.CombinationQuestionnaire.from_counts(rr.datasets.cervical_cancer(), p=[1 / 3] * 3)
    posterior = model.fit_bayes(draws=4000, rng=1)
    actual = posterior.derive(lambda t: t["theta2"] > np.mean([t["theta1"], t["theta4"]]))
    assert actual["estimate"].item() == posterior.draws.eval("2 * theta2 > theta1 + theta4").mean()
    with pytest.raises(TypeError, match=r"'burn'.*max_thin"):
        model.fit_bayes(burn=3)
