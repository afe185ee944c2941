"""Properties that follow from a design's matrix alone."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import check_derivatives
from numpy.testing import assert_allclose

import rrmodels as rr
from rrmodels import designs


class MangatRR(rr.RRModel):
    @staticmethod
    def make_design(*, p):
        return rr.Design([[p, 0], [1 - p, 1]], answers=[0, 1], truths=[0, 1])


CATALOGUE = {
    "direct": designs.direct(),
    "mangat": designs.mangat(p=0.8),
    "mangat_singh": designs.mangat_singh(t=0.5, p=0.8),
    "misclassified": designs.misclassified(sensitivity=0.9, specificity=0.85),
    "kuk": designs.kuk(p_trait=0.7, p_other=0.2, draws=4),
    "christofides": designs.christofides(cards=[0.7, 0.15, 0.1, 0.05]),
    "forced_category": designs.forced_category(
        p_truth=0.7, p_forced={"low": 0.1, "mid": 0.1, "high": 0.1}, ordered=True
    ),
    "local_privacy": designs.local_privacy(epsilon=2.5, categories=["x", "y", "z"]),
    "multilevel": designs.multilevel(cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4),
    "combination": designs.combination(p=(0.3, 0.3, 0.4)),
    "product": designs.product(designs.warner(p=0.9), designs.triangular(p=0.2)),
}
MODELS = {name: (rr.RRModel, {"design": design}) for name, design in CATALOGUE.items()} | {
    "warner": (rr.WarnerRR, {"p": 0.85}),
    "crosswise": (rr.CrosswiseRR, {"p": 0.15}),
    "triangular": (rr.TriangularRR, {"p": 0.3}),
    "forced_response": (rr.ForcedResponseRR, {"p_truth": 0.7, "p_yes": 0.2, "p_no": 0.1}),
    "unrelated_question": (rr.UnrelatedQuestionRR, {"p": 0.7, "p_innocuous": 0.3}),
    "subclass": (MangatRR, {"p": 0.8}),
}


def test_the_contract_covers_the_catalogue():
    functions = [name for name, f in vars(designs).items() if inspect.isfunction(f)]
    single = {
        name for name in functions if getattr(designs, name).__annotations__["return"] is rr.Design
    }
    assert single == set(MODELS) - {"subclass"}


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    cls, options = MODELS[request.param]
    design, rng, n = cls.make_design(**options), np.random.default_rng(1), 2000
    frame = pd.DataFrame({"x": rng.integers(-2, 3, n), "g": rng.choice(["a", "b"], n)})
    cuts = np.linspace(-1, 1, len(design.truths) + 1)[1:-1] * 2
    level = np.searchsorted(cuts, 0.3 * frame["x"] + rng.logistic(size=n))
    frame["y"] = design.simulate(pd.Series([design.truths[t] for t in level]), rng)
    return cls, options, frame, cls.from_formula("y ~ x + g", frame, **options).fit()


def test_derivatives(case):
    cls, options, frame, result = case
    check_derivatives(result.model, 0.8 * result.params)
    shares = cls(frame["y"], **options)
    check_derivatives(shares, 0.9 * shares.fit().params)
    if len(result.model.design.truths) == 2 or result.model.design.ordered:
        for link in ("probit", "cloglog", "cauchit"):
            check_derivatives(
                cls.from_formula("y ~ x + g", frame, link=link, **options), 0.5 * result.params
            )


@pytest.mark.parametrize("method", ["em", "bfgs"])
def test_solvers_agree(case, method):
    cls, options, frame, result = case
    for model in (result.model, cls(frame["y"], **options)):
        other = model.fit(method=method)
        assert_allclose(other.params, model.fit().params, atol=1e-7)
        # Newton's method only had to confirm the maximum.
        assert other.mle_retvals["newton_iterations"] <= 1


def test_counts_equal_rows(case):
    cls, options, frame, _ = case
    table = frame.value_counts().rename("n").reset_index()
    pairs = [
        (cls.from_counts(frame["y"].value_counts(), **options), cls(frame["y"], **options)),
        (cls.from_formula("y ~ x + g", table, freq_weights="n", **options), case[3].model),
    ]
    for counted, expanded in pairs:
        for cov_type in ("nonrobust", "expected", "HC1"):
            a, b = counted.fit(cov_type=cov_type), expanded.fit(cov_type=cov_type)
            assert_allclose([a.llf, a.bic, a.nobs, a.df_resid], [b.llf, b.bic, b.nobs, b.df_resid])
            assert_allclose(a.cov_params(), b.cov_params(), atol=1e-10)
            assert_allclose(a.prevalence(), b.prevalence(), atol=1e-7)


def test_arrays_equal_formula(case):
    cls, options, frame, result = case
    exog = np.column_stack([np.ones(len(frame)), frame["g"] == "b", frame["x"]])
    other = cls(frame["y"].to_numpy(), exog, **options).fit()
    assert isinstance(other.params, np.ndarray)
    assert_allclose([other.params, other.bse], [result.params, result.bse], atol=1e-9)
    assert_allclose(other.predict(exog[:7]), result.predict(frame[:7]), atol=1e-9)


def test_an_intercept_alone_gives_the_free_probabilities(case):
    cls, options, frame, result = case
    free, null = cls(frame["y"], **options).fit(), cls.from_formula("y ~ 1", frame, **options).fit()
    assert_allclose([null.llf, result.llnull], free.llf)
    assert_allclose(null.prevalence(), free.prevalence(), atol=1e-7)
    assert_allclose(np.ravel(null.predict(frame[:1])), free.params, atol=1e-8)
    assert_allclose(result.compare_lr_test(free), [result.llr, result.llr_pvalue, result.df_model])


def test_predictions_are_consistent(case):
    _, _, frame, result = case
    matrix = result.model.design.matrix

    def expand_probabilities(values):
        return np.column_stack([1 - values, values]) if values.ndim == 1 else values.to_numpy()

    truth, answer = (
        expand_probabilities(result.predict()),
        expand_probabilities(result.predict(frame, which="answer")),
    )
    assert_allclose(answer, truth @ matrix.T)
    answer_indices = [result.model.design.answers.index(y) for y in frame["y"]]
    posterior = matrix[answer_indices] * truth / answer[np.arange(len(frame)), answer_indices, None]
    assert_allclose(
        expand_probabilities(result.predict(frame, which="posterior")), posterior, atol=1e-12
    )
    assert_allclose(result.prevalence()["estimate"], result.predict().mean())


def test_bootstrap_is_near_the_standard_errors(case):
    result = case[3]
    assert_allclose(result.bootstrap(300, rng=1).bse, result.bse, rtol=0.2)


def test_saving(case, tmp_path):
    _, _, frame, result = case
    loaded = pickle.loads(pickle.dumps(result))
    assert str(loaded.summary()) == str(result.summary())
    assert_allclose(loaded.get_margeff().summary_frame(), result.get_margeff().summary_frame())
    assert_allclose(loaded.predict(frame, which="posterior"), result.predict(which="posterior"))
    result.save(tmp_path / "fit", remove_data=True)
    assert str(rr.load(tmp_path / "fit").summary()) == str(result.summary())
