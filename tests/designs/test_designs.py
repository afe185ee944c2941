import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rrmodels as rr
from rrmodels import designs
from rrmodels.exceptions import IdentificationError, LimitError


@pytest.mark.parametrize(
    ("design", "p_yes"),
    [
        (designs.direct(), [0, 1]),
        (designs.warner(p=0.7), [0.3, 0.7]),
        (designs.crosswise(p=0.25), [0.75, 0.25]),
        (designs.triangular(p=0.25), [0.25, 1]),
        (designs.forced_response(p_truth=0.7, p_yes=0.2, p_no=0.1), [0.2, 0.9]),
        (designs.unrelated_question(p=0.6, p_innocuous=0.25), [0.1, 0.7]),
        (designs.mangat(p=0.7), [0.3, 1]),
        (designs.mangat_singh(t=0.55, p=0.7), [0.135, 0.865]),
        (designs.misclassified(sensitivity=0.9, specificity=0.8), [0.2, 0.9]),
    ],
)
def test_binary_designs(design, p_yes):
    assert_allclose(design.matrix, [1 - np.array(p_yes), p_yes], atol=1e-15)


def test_designs_with_more_answers():
    assert_allclose(
        designs.kuk(p_trait=0.6, p_other=0.2, draws=2).matrix.T,
        [[0.64, 0.32, 0.04], [0.16, 0.48, 0.36]],
    )
    cards = designs.christofides(cards=[0.5, 0.3, 0.2])
    assert cards.to_frame().to_dict() == {0: {1: 0.5, 2: 0.3, 3: 0.2}, 1: {1: 0.2, 2: 0.3, 3: 0.5}}
    forced = designs.forced_category(p_truth=0.7, p_forced={"a": 0.2, "b": 0.1, "c": 0})
    assert_allclose(forced.to_frame()["b"], [0.2, 0.8, 0])
    assert_allclose(
        designs.local_privacy(epsilon=np.log(3), categories=3).matrix[:, 0], [0.6, 0.2, 0.2]
    )
    product = designs.product(designs.warner(p=0.7), designs.triangular(p=0.25))
    assert product.matrix[
        product.answers.index((1, 0)), product.truths.index((0, 0))
    ] == pytest.approx(0.3 * 0.75)


def test_multilevel_matches_published_matrix():
    expected = [
        [1, 0, 0, 0],
        [0, 0, 0.1, 0.2],
        [0, 0.1, 0.4, 0.1],
        [0, 0.4, 0.2, 0.2],
        [0, 0.2, 0.1, 0.4],
        [0, 0.1, 0.2, 0.1],
        [0, 0.2, 0, 0],
    ]
    assert_allclose(
        designs.multilevel(cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4).matrix, expected
    )


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: designs.warner(p=0.5), IdentificationError, r"p=0.5\) does not identify"),
        (lambda: designs.warner(p=70), ValueError, "got 70.*write 0.7"),
        (lambda: designs.warner(p="0.7"), TypeError, "'0.7'"),
        (lambda: designs.warner(p=np.nan), ValueError, "nan"),
        (lambda: designs.warner(0.7), TypeError, "positional"),
        (lambda: designs.forced_response(p_truth=0.7, p_yes=0.5, p_no=0.5), ValueError, "= 1.7"),
        (lambda: designs.christofides(cards=[0.3, 0.4, 0.3]), IdentificationError, "rank 1"),
        (lambda: designs.kuk(p_trait=0.6, p_other=0.2, draws=10**9), LimitError, "answers"),
        (lambda: designs.direct(categories=10**6), LimitError, "truths"),
        (lambda: rr.Design([[0.8, 0.2], [0.1, 0.9]]), ValueError, "transposed"),
        (lambda: rr.Design([[1.2, 0], [-0.2, 1]]), ValueError, "1.2, -0.2"),
        (lambda: rr.Design([[0.8, 0.1], [0.1, 0.8]]), ValueError, "0.9, 0.9"),
        (lambda: rr.Design(np.eye(2), answers=["a", "a"]), ValueError, "distinct"),
        (lambda: designs.direct().simulate([0, 2]), ValueError, "holds 2"),
    ],
)
def test_invalid_designs_raise(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_designs_are_immutable_values():
    matrix = np.array([[0.7, 0.3], [0.3, 0.7]])
    design = rr.Design(matrix)
    matrix[0, 0] = 0
    assert design == designs.warner(p=0.7) == pickle.loads(pickle.dumps(design))
    assert len({design, designs.crosswise(p=0.7), designs.warner(p=0.8)}) == 2
    with pytest.raises(ValueError, match="read-only"):
        design.matrix[0, 0] = 1
    with pytest.raises(AttributeError):
        design.ordered = True


@given(st.integers(2, 4), st.integers(0, 3), st.integers(0, 1000))
def test_simulated_answers_follow_the_matrix(truth_count, extra_count, seed):
    matrix = (
        np.random.default_rng(seed).dirichlet(np.ones(truth_count + extra_count), truth_count).T
    )
    design = rr.Design(matrix, answers=list("abcdefg"[: len(matrix)]))
    truth = pd.Series(np.repeat(design.truths, 4000), index=range(5, 5 + 4000 * truth_count))
    proportions = pd.crosstab(design.simulate(truth, seed), truth, normalize="columns")
    assert_allclose(
        proportions.reindex(design.answers, fill_value=0), matrix, atol=4.5 * 0.5 / np.sqrt(4000)
    )


def test_series_probabilities_are_aligned_by_label():
    cards = pd.Series([1, 1, 2, 3, 3, 4, 4, 4, 4, 5]).value_counts(normalize=True)
    deck = [0.2, 0.1, 0.2, 0.4, 0.1]
    for labelled_cards in cards, cards.to_dict(), pd.Series(deck):
        assert designs.christofides(cards=labelled_cards) == designs.christofides(cards=deck)
    with pytest.raises(ValueError, match="each of 1, 2, 3, 4, 5"):
        designs.multilevel(cards=cards.set_axis(list("abcde")), n_levels=4)
    forced = pd.Series({2: 0.15, 0: 0.1, 1: 0.05})
    assert designs.forced_category(p_truth=0.7, p_forced=forced) == designs.forced_category(
        p_truth=0.7, p_forced=[0.1, 0.05, 0.15]
    )


@pytest.mark.parametrize("labels", [("Yes", "no"), (1, 0), (True, False), (1.0, 0.0)])
def test_no_is_never_the_trait(labels):
    with pytest.raises(ValueError, match="the second is the trait"):
        designs.local_privacy(epsilon=1, categories=labels)


def test_the_summary_names_a_trait_that_is_not_yes():
    def get_summary(*labels):
        counts = dict(zip(labels, (30, 70), strict=True))
        model = rr.RRModel.from_counts(counts, design=designs.direct(categories=labels))
        return str(model.fit().summary())

    assert "second truth, 'honest'" in get_summary("cheated", "honest")
    assert "second truth" not in get_summary("no", "yes")
