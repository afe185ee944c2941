import dataclasses
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from rrmodels import designs
from rrmodels.designs import ScrambledDesign, Scrambler
from rrmodels.exceptions import IdentificationError

W, U, F = {0.5: 0.2, 1.0: 0.3, 2.5: 0.5}, {-1.0: 0.6, 7.0: 0.4}, {0.0: 0.25, 4.0: 0.75}
# Each design, with the published rule as (probability, answer) pairs.
CASES = {
    "unscrambled": (designs.unscrambled(), lambda y, w, u, f: [(1, y)]),
    "additive": (designs.additive(shift=U), lambda y, w, u, f: [(1, y + u)]),
    "multiplicative": (designs.multiplicative(factor=W), lambda y, w, u, f: [(1, y * w)]),
    "bar_lev": (
        designs.bar_lev(p_truth=0.6, factor=W),
        lambda y, w, u, f: [(0.6, y), (0.4, y * w)],
    ),
    "eriksson": (designs.eriksson(p_truth=0.7, forced=F), lambda y, w, u, f: [(0.7, y), (0.3, f)]),
    "chaudhuri_christofides": (
        designs.chaudhuri_christofides(factor=W, shift=U),
        lambda y, w, u, f: [(1, y * w + u)],
    ),
    "saha": (designs.saha(factor=W, shift=U), lambda y, w, u, f: [(1, w * (y + u))]),
    "diana_perri": (
        designs.diana_perri(p_truth=0.3, factor=W, shift=U),
        lambda y, w, u, f: [(0.3, y), (0.7, w * (y + u))],
    ),
    "blend": (
        designs.diana_perri_blend(beta=0.8, factor=W, shift=U),
        lambda y, w, u, f: [(1, w * (0.8 * u + 0.2 * y))],
    ),
    "general": (
        ScrambledDesign(p_truth=0.2, p_scrambled=0.5, p_forced=0.3, factor=W, shift=U, forced=F),
        lambda y, w, u, f: [(0.2, y), (0.5, y * w + u), (0.3, f)],
    ),
}


def enumerate_outcomes(rule, y):
    pairs = [
        (W[w] * U[u] * F[f] * probability, answer)
        for w, u, f in itertools.product(W, U, F)
        for probability, answer in rule(y, w, u, f)
    ]
    return np.array(pairs).T


@pytest.mark.parametrize("name", CASES)
@given(y=st.floats(-100, 100))
def test_score_and_noise_are_unbiased_over_all_outcomes(name, y):
    design, rule = CASES[name]
    probabilities, answers = enumerate_outcomes(rule, y)
    variance = probabilities @ (design.score(answers) - y) ** 2
    assert_allclose(probabilities @ design.score(answers), y, atol=1e-10)
    assert_allclose(design.variance(y), variance, rtol=1e-10, atol=1e-10)
    assert_allclose(probabilities @ design.noise(answers), variance, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_simulated_answers_follow_the_published_rule(name):
    design, rule = CASES[name]
    probabilities, answers = enumerate_outcomes(rule, 3.0)
    expected = pd.Series(probabilities).groupby(answers.round(9)).sum()
    draws = pd.Series(design.simulate(np.full(40_000, 3.0), rng=1).round(9))
    observed = draws.value_counts(normalize=True).sort_index()
    assert_array_equal(observed.index, expected.index)
    assert_allclose(observed, expected, atol=0.01)


def test_scipy_distribution_is_sampled_after_pickling():
    design = designs.diana_perri_blend(beta=0.5, factor=stats.gamma(2, scale=3), shift=0)
    loaded = pickle.loads(pickle.dumps(design))
    assert loaded == design
    assert stats.kstest(loaded.simulate(np.full(5000, 2), 1), stats.gamma(2, scale=3).cdf)[1] > 0.01
    shift = designs.additive(shift=stats.poisson(4)).shift
    assert (shift.mean, shift.sd) == (4, 2)


def test_scrambler_with_only_moments_samples_a_normal():
    answers = designs.additive(shift=Scrambler(mean=3, sd=2)).simulate(np.ones(5000), 1)
    assert stats.kstest(answers, stats.norm(4, 2).cdf)[1] > 0.01


def test_a_large_shift_keeps_the_variance_exact():
    assert designs.additive(shift=Scrambler(mean=1e9, sd=0.5)).variance(1) == 0.25


def test_series_preserve_index_and_missing_values():
    truth = pd.Series([1, None, 3], list("abc"), dtype="Int64")
    answers = designs.eriksson(p_truth=0.01, forced=F).simulate(truth, 1)
    assert answers.isna().to_dict() == {"a": False, "b": True, "c": False}


def test_designs_are_immutable_and_hashable():
    design = designs.bar_lev(p_truth=0.5, factor=[1, 2, 3])
    equivalent = ScrambledDesign(p_truth=0.5, p_scrambled=0.5, p_forced=0, factor=np.arange(1, 4))
    assert len({design, equivalent, designs.bar_lev(p_truth=0.5, factor=[1, 2, 4])}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        design.p_truth = 1
    with pytest.raises(TypeError, match="positional"):
        designs.bar_lev(0.5, [1, 2, 3])
    assert "0.7  factor * (y + shift)" in str(CASES["diana_perri"][0])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: designs.bar_lev(p_truth=60, factor=W), ValueError, "write 0.6"),
        (lambda: designs.multiplicative(factor=[-1, 0, 1]), IdentificationError, "identify"),
        (lambda: designs.eriksson(p_truth=0, forced=F), IdentificationError, "identify"),
        (
            lambda: designs.diana_perri_blend(beta=1, factor=W, shift=U),
            IdentificationError,
            "0 . y",
        ),
        (lambda: designs.additive(shift=(0, 5)), ValueError, "a mean and an SD"),
        (lambda: designs.additive(shift=[0.2, 0.3, 0.5]), ValueError, "their probabilities"),
        (lambda: designs.additive(shift=pd.Series({1: 5, 2: 3, 9: 2})), ValueError, "or counts"),
        (lambda: designs.additive(shift={"mean": 0, "sd": 5}), TypeError, r"Scrambler\(mean"),
        (lambda: designs.additive(shift=stats.norm), TypeError, "frozen"),
        (lambda: designs.saha(factor=W, shift=None), TypeError, "shift must be"),
        (lambda: designs.additive(shift=stats.cauchy()), ValueError, "finite mean"),
        (lambda: designs.additive(shift={1: 0.5, 2: 0.4}), ValueError, "sum to 1"),
        (lambda: designs.additive(shift=[1, 2, np.nan]), ValueError, "finite"),
        (lambda: Scrambler(mean=1, sd=-2), ValueError, "-2"),
        (lambda: ScrambledDesign(p_truth=0.5, p_scrambled=0.4, p_forced=0), ValueError, "0.9"),
        (lambda: ScrambledDesign(p_truth=0.5, p_scrambled=0.5, p_forced=0), ValueError, "factor="),
        (lambda: ScrambledDesign(p_truth=0.5, p_scrambled=0, p_forced=0.5), ValueError, "forced="),
        (lambda: designs.unscrambled().simulate(["many"]), ValueError, "many"),
        (lambda: designs.unscrambled().score([1, np.inf]), ValueError, "inf"),
    ],
)
def test_invalid_designs_raise(build, error, message):
    with pytest.raises(error, match=message):
        build()
