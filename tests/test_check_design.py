import numpy as np
import pytest
from numpy.testing import assert_allclose

import rrmodels as rr
from rrmodels.exceptions import IdentificationError
from rrmodels.testing import check_design

D = rr.designs


class MangatRR(rr.RRModel):
    @staticmethod
    def make_design(*, p):
        return rr.Design([[p, 0], [1 - p, 1]])


def respond_mangat(truth, rng):
    return truth | (rng.random(len(truth)) > 0.8)


def make_crosswise_responder(p):
    return lambda truth, rng: truth == (rng.random(len(truth)) < p)


@pytest.mark.parametrize(
    "design",
    [
        D.direct(),
        D.warner(p=0.55),
        D.extended_crosswise(p=0.2),
        D.kuk(p_trait=0.6, p_other=0.2, draws=25),
        D.multilevel(cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4),
        D.local_privacy(epsilon=2, categories=["red", "green", "blue"]),
        D.product(D.warner(p=0.8), D.triangular(p=0.3)),
        {name: D.combination(p=[1 / 3] * 3, questionnaire=name) for name in ("main", "supplement")},
        rr.Design([[0.8, 0.1], [0.2, 0.9]], ["no", "yes"], ["clean", "user"]),
    ],
)
def test_valid_designs_pass(design):
    table = check_design(design)
    assert_allclose(table["estimate"], table["truth"], atol=0.03)


def test_subclass_is_checked_against_respond():
    settings = {"p": 0.8}
    table = check_design(MangatRR, settings, respond=respond_mangat, prevalence=0.2)
    assert_allclose(table.loc[("all", 1), "truth"], 0.2, atol=0.01)
    assert settings == {"p": 0.8}
    with pytest.raises(AssertionError, match=r"truth 0\) = 0\.(78|22), but"):
        check_design(MangatRR, {"p": 0.78}, respond=respond_mangat)


def test_respond_is_checked_per_arm():
    check_design(
        D.extended_crosswise,
        {"p": 0.2},
        respond={1: make_crosswise_responder(0.2), 2: make_crosswise_responder(0.8)},
    )
    with pytest.raises(AssertionError, match=r"p=0\.8\) disagrees"):
        check_design(
            D.extended_crosswise(p=0.2),
            respond={1: make_crosswise_responder(0.2), 2: make_crosswise_responder(0.2)},
        )
    with pytest.raises(ValueError, match="respond must give a value for each of 1, 2"):
        check_design(D.extended_crosswise(p=0.2), respond=make_crosswise_responder(0.2))


@pytest.mark.parametrize(
    ("respond", "message"),
    [
        (lambda truth, rng: truth + 1, "respond returned 2"),
        (lambda truth, rng: 1, "an answer for each"),
        (lambda truth, rng: respond_mangat(truth, rng) * (np.arange(len(truth)) > 20), "disagrees"),
    ],
)
def test_invalid_responses_raise(respond, message):
    with pytest.raises(AssertionError, match=message):
        check_design(D.mangat(p=0.8), respond=respond)


def test_invalid_subclasses_raise():
    class Unbound(rr.RRModel):
        def make_design(self, *, p):
            return D.warner(p=p)

    class IgnoresSettings(MangatRR):
        def __init__(self, endog, exog=None, **options):
            rr.RRModel.__init__(self, endog, exog, **options | {"p": 0.7})

    probabilities = iter([0.7, 0.8])
    with pytest.raises(AssertionError, match="staticmethod"):
        check_design(Unbound, {"p": 0.7})
    with pytest.raises(AssertionError, match="did not recover"):
        check_design(IgnoresSettings, {"p": 0.8})
    with pytest.raises(AssertionError, match="two designs"):
        check_design(lambda: D.warner(p=next(probabilities)))
    with pytest.raises(TypeError, match="must be a Design"):
        check_design(lambda: [[0.8, 0], [0.2, 1]])
    with pytest.raises(IdentificationError):
        check_design(D.combination(p=[1 / 3] * 3, questionnaire="supplement"))
