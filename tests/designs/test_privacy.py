import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rrmodels as rr

D = rr.designs
MULTILEVEL = D.multilevel(cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4)


def test_epsilon_matches_closed_forms():
    assert_allclose(D.warner(p=0.25).privacy().epsilon, np.log(3))
    assert_allclose(D.local_privacy(epsilon=1.3, categories=5).privacy().epsilon, 1.3)
    forced = D.forced_response(p_truth=0.7, p_yes=0.2, p_no=0.1).privacy()
    assert_allclose(forced.epsilon_by_answer, np.log([8, 4.5]))
    assert forced.reveals == forced.rules_out == {}
    assert "No answer excludes a truth" in repr(forced)


def test_multilevel_design_reveals_two_levels():
    privacy = MULTILEVEL.privacy()
    assert privacy.epsilon == np.inf
    assert privacy.reveals == {0: 0, 6: 1}
    assert privacy.rules_out[1] == [0, 1]
    assert_allclose(privacy.exposed, [1, 0.2, 0, 0])
    assert "equal proportions" in repr(privacy)
    assert "Answer 6 reveals truth 1" in repr(privacy)


def test_posterior_matches_simulated_conditional_proportions():
    rng, proportions = np.random.default_rng(1), [0.4, 0.3, 0.2, 0.1]
    truth = rng.choice(4, 400_000, p=proportions)
    observed = pd.crosstab(MULTILEVEL.simulate(truth, rng), truth, normalize="index")
    assert_allclose(MULTILEVEL.privacy(proportions).posterior, observed, atol=0.01)


@given(st.integers(0, 10_000), st.floats(0.01, 0.99))
def test_epsilon_is_the_largest_change_in_the_log_odds(seed, prevalence):
    design = rr.Design(np.random.default_rng(seed).dirichlet(np.ones(4), 2).T)
    privacy = design.privacy(prevalence)
    odds = privacy.posterior[1] / privacy.posterior[0] * (1 - prevalence) / prevalence
    assert_allclose(np.abs(np.log(odds)).max(), privacy.epsilon)


def test_zero_probability_answer_does_not_affect_privacy():
    privacy = rr.Design([[0.8, 0.2], [0.2, 0.8], [0, 0]]).privacy(0.1)
    assert_allclose(privacy.epsilon, np.log(4))
    assert privacy.posterior.loc[2].isna().all()
    assert privacy.rules_out == {}


def test_proportions_are_aligned_by_label():
    design = D.combination(p=[0.2, 0.3, 0.5])
    proportions = dict(zip(design.truths, [0.4, 0.3, 0.2, 0.1], strict=True))
    privacy = design.privacy(dict(reversed(proportions.items())))
    assert_allclose(privacy.prevalence, [0.4, 0.3, 0.2, 0.1])
    assert privacy.reveals == {1: (0, 0), 4: (0, 1)}
    assert "reveals truth (0, 1)" in repr(privacy)


@pytest.mark.parametrize(
    ("design", "prevalence", "message"),
    [
        (D.direct(), 10, "For 10%, write 0.1"),
        (MULTILEVEL, 0.1, "a value for each of 0, 1, 2, 3"),
        (MULTILEVEL, [0.4, 0.3, 0.2, 0.2], "must sum to 1"),
        (MULTILEVEL, dict.fromkeys([1, 2, 3, 4], 0.25), "a value for each"),
    ],
)
def test_invalid_prevalences_raise(design, prevalence, message):
    with pytest.raises(ValueError, match=message):
        design.privacy(prevalence)
