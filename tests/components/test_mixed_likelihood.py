"""The random intercept's likelihood, against brute-force integration and numerical derivatives."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import seed as set_seed
from hypothesis import strategies as st
from scipy import signal, special, stats
from statsmodels.tools.numdiff import approx_fprime

import rrmodels as rr

ERRORS = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "cauchit": stats.cauchy,
}
WARNER = rr.designs.warner(p=0.75)
ORDINAL = rr.designs.forced_category(p_truth=0.7, p_forced=[0.05, 0.1, 0.15], ordered=True)


def compute_probabilities(params, x, z, link):
    """Return (truths, rows, nodes), from the model's definition."""
    *constants, slope, sd = params
    index, error = slope * np.asarray(x)[:, None] + sd * z, ERRORS[link]
    with np.errstate(over="ignore"):
        if len(constants) == 1:
            return np.stack([error.sf(constants[0] + index), error.cdf(constants[0] + index)])
        below = [error.cdf(cut - index) for cut in constants]
    return np.diff(below, axis=0, prepend=0, append=1)


def compute_log_joint(cells, design, params, z, link="logit"):
    answer = np.einsum(
        "nt,tnq->nq", design.matrix[cells.y], compute_probabilities(params, cells.x, z, link)
    )
    return cells.n.to_numpy() @ np.log(np.maximum(answer, 1e-300)) + stats.norm.logpdf(z)


def integrate_on_grid(frame, design, params, link="logit"):
    total = 0
    for _, cells in frame.groupby("g"):
        z = np.linspace(-60, 60, 2401)
        logs = compute_log_joint(cells, design, params, z, link)
        inside = z[logs > logs.max() - 50]
        z = np.linspace(inside[0] - 0.05, inside[-1] + 0.05, 4001)
        total += special.logsumexp(compute_log_joint(cells, design, params, z, link)) + np.log(
            z[1] - z[0]
        )
    return total


def simulate_counts(design, sizes, params, link="logit", seed=0):
    """Simulate groups of the given sizes, as counts of (g, x, y)."""
    rng, frames = np.random.default_rng(seed), []
    for g, size in enumerate(sizes):
        x = rng.choice([-1.0, 0.5, 2], size)
        truth = compute_probabilities(params, x, rng.normal(size=1), link)[:, :, 0]
        truths = (rng.random(size) > truth.cumsum(axis=0)[:-1]).sum(axis=0)
        frames.append(pd.DataFrame({"g": g, "x": x, "y": design.simulate(truths, rng)}))
    return pd.concat(frames).value_counts().rename("n").reset_index()


def build_model(frame, design, **options):
    return rr.MixedRR.from_formula(
        "y ~ x", frame, design=design, groups="g", freq_weights="n", **options
    )


@pytest.mark.parametrize("link", ERRORS)
@pytest.mark.parametrize("design", [WARNER, rr.designs.triangular(p=0.3), ORDINAL], ids=repr)
def test_loglike_matches_brute_force_from_pairs_to_thousands(design, link):
    cuts = [-1] if len(design.truths) == 2 else [-1, 0.5]
    frame = simulate_counts(design, [1, 2, 5, 40, 300, 3000, 3000], [*cuts, 0.5, 1.5], link)
    model = build_model(frame, design, link=link)
    for shift, slope, sd in [(0, 0.5, 1.5), (-3, 0.5, 0.7), (0, 1, 0.1), (2, 0, 5), (-6, 1, 15)]:
        params = [*np.add(cuts, shift), slope, sd]
        expected = integrate_on_grid(frame, design, params, link)
        assert model.loglike(params) == pytest.approx(expected, abs=1e-6, rel=0)


def test_a_posterior_with_two_modes():
    frame = pd.DataFrame(
        {"g": [0, 0, 1, 1], "x": [0, 0, 1, 1], "y": [0, 1] * 2, "n": [195, 105] * 2}
    )
    params, z = [-7, 0, 1.8], np.linspace(-8, 8, 8001)
    logs = compute_log_joint(frame[:2], WARNER, params, z)
    modes = signal.find_peaks(logs)[0]
    assert len(modes) == 2 and np.ptp(logs[modes]) < 4
    expected = integrate_on_grid(frame, WARNER, params)
    assert build_model(frame, WARNER).loglike(params) == pytest.approx(expected, abs=1e-8, rel=0)


@set_seed(0)
@example(size=3000, proportion=0.5, constant=9, sd=0.5).xfail(
    raises=AssertionError, reason="The quadrature misses a mode 17 prior SDs from 0."
)
@given(
    size=st.sampled_from([3, 30, 300, 3000]),
    proportion=st.floats(0.15, 0.85),
    constant=st.floats(-12, 12),
    sd=st.floats(0.3, 8),
)
def test_loglike_matches_brute_force_for_any_answers(size, proportion, constant, sd):
    n = [size - round(size * proportion), round(size * proportion), 1, 2]
    frame = pd.DataFrame({"g": [0, 0, 1, 1], "x": [0, 0, 0, 1], "y": [0, 1] * 2, "n": n})
    expected = integrate_on_grid(frame, WARNER, [constant, 1, sd])
    actual = build_model(frame, WARNER).loglike([constant, 1, sd])
    assert actual == pytest.approx(expected, abs=1e-6, rel=0)


@pytest.mark.parametrize("link", ERRORS)
@pytest.mark.parametrize("design", [WARNER, ORDINAL], ids=repr)
def test_derivatives_match_numerical_ones(design, link):
    params = np.array([-0.7, 0.4, 1.3] if design is WARNER else [-0.7, 0.6, 0.4, 1.3])
    frame = simulate_counts(design, [3, 3, 4, 9, 60], params, link)
    model = build_model(frame, design, link=link)
    gradient = approx_fprime(params, model.loglike, 1e-4, centered=True)
    np.testing.assert_allclose(model.score(params), gradient, atol=1e-5)
    hessian = approx_fprime(params, model.score, 1e-4, centered=True)
    np.testing.assert_allclose(model.hessian(params), hessian, atol=1e-4)
    first = (frame.g == 0).to_numpy()
    group_score = approx_fprime(
        params, lambda p: integrate_on_grid(frame[first], design, p, link), 1e-4, centered=True
    )
    np.testing.assert_allclose(model.score_obs(params)[first].sum(axis=0), group_score, atol=1e-6)


@pytest.mark.parametrize("link", ERRORS)
@pytest.mark.parametrize("design", [WARNER, ORDINAL], ids=repr)
def test_predictions_average_over_the_intercept(design, link):
    cuts, z = [-0.7] if design is WARNER else [-0.7, 0.6], np.linspace(-9, 9, 9001)
    frame = simulate_counts(design, [4, 9], [*cuts, 0.4, 1])
    model, weights = build_model(frame, design, link=link), stats.norm.pdf(z) * (z[1] - z[0])
    for sd in (0, 0.4, 1.4, 6):
        params = [*cuts, 0.4, sd]
        truth = (compute_probabilities(params, frame.x, z, link) @ weights).T
        for which, expected in {"truth": truth, "answer": truth @ design.matrix.T}.items():
            expected = expected[:, 1] if design is WARNER else expected
            np.testing.assert_allclose(model.predict(params, which=which), expected, atol=1e-8)
            np.testing.assert_allclose(model.predict(params, frame, which), expected, atol=1e-8)


@pytest.mark.parametrize("design", [WARNER, ORDINAL], ids=repr)
def test_group_effects_and_posteriors_match_brute_force(design):
    params = [-0.5, 0.5, 1.5] if design is WARNER else [-0.5, 0.7, 0.5, 1.5]
    frame = simulate_counts(design, [2] * 20 + [200] * 5, params)
    frame["g"] = "group " + frame.g.astype(str)
    result = build_model(frame, design).fit()
    effects, posterior = result.group_effects(), pd.DataFrame(result.predict(which="posterior"))
    z = np.linspace(-9, 9, 3001)
    for label, cells in frame.groupby("g"):
        weights = special.softmax(compute_log_joint(cells, design, result.params, z))
        u = result.params["sd_intercept"] * z
        moments = [weights @ u, np.sqrt(weights @ u**2 - (weights @ u) ** 2)]
        np.testing.assert_allclose(effects.loc[label, ["estimate", "std_err"]], moments, atol=1e-6)
        joint = design.matrix[cells.y].T[:, :, None] * compute_probabilities(
            result.params, cells.x, z, "logit"
        )
        expected = joint[-1] / joint.sum(axis=0) @ weights
        np.testing.assert_allclose(posterior.loc[cells.index].iloc[:, -1], expected, atol=1e-6)
