import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import check_derivatives
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rrmodels as rr
from rrmodels.exceptions import BoundaryWarning, IdentificationError, MissingValueWarning

Model = rr.CombinationQuestionnaire
P = (1 / 3, 1 / 3, 1 / 3)
MAIN, SUPPLEMENT = [55, 219, 276, 103], [43, 59]
CELLS = [0.2379325, 0.2491622, 0.3519600, 0.1609453]


def compute_odds_ratio(t):
    return t["theta1"] * t["theta3"] / (t["theta2"] * t["theta4"])


@pytest.fixture(scope="module")
def model():
    return Model.from_counts(main=MAIN, supplement=SUPPLEMENT, p=P)


@pytest.fixture(scope="module")
def rows():
    blocks = np.random.default_rng(0).permutation(np.repeat(range(1, 7), MAIN + SUPPLEMENT))
    return pd.DataFrame({"block": blocks, "age": np.arange(len(blocks)) % 40})


@pytest.mark.parametrize("method", ["em", "newton"])
def test_cervical_cancer_estimates(model, method):
    result = model.fit(method=method)
    assert_allclose(result.params, CELLS, atol=1e-7)
    assert_allclose(result.bse, [0.0293770, 0.0226109, 0.0224775, 0.0143409], atol=1e-7)
    margins = [[0.6011222, 0.0315663], [0.5129053, 0.0221218]]
    assert_allclose(result.margins().iloc[:, :2], margins, atol=1e-7)
    limits = 2.0882708 * np.exp(np.array([-1, 1]) * 1.959964 * 0.4397099 / 2.0882708)
    assert_allclose(result.odds_ratio().iloc[0], [2.0882708, 0.4397099, *limits], atol=1e-6)
    assert result.llf == pytest.approx(-873.796074, abs=1e-6)


def test_cervical_cancer_independence(model):
    result = model.fit()
    statistic, pvalue, df = result.test_independence()
    assert (round(statistic, 5), round(pvalue, 7), df) == (12.46929, 0.0004137, 1)
    restricted = result.under_independence()["estimate"]
    x, y = 0.6480669, 0.5294758
    assert_allclose(restricted[["P(X=1)", "P(Y=1)", "P(X=1, Y=0)"]], [x, y, x * (1 - y)], atol=1e-7)


def test_cervical_cancer_bootstrap(model):
    boot = model.fit().bootstrap(40_000, rng=1)
    limits = [[0.180, 0.299], [0.204, 0.294], [0.308, 0.396], [0.133, 0.189]]
    assert_allclose(boot.conf_int(), limits, atol=0.002)
    assert_allclose(boot.derive(compute_odds_ratio).iloc[0, 2:], [1.36, 3.18], atol=0.03)


def test_cervical_cancer_posterior(model):
    posterior = model.fit_bayes(400_000, rng=1)
    assert_allclose(posterior.mode, CELLS, atol=1e-7)
    assert_allclose(posterior.params, [0.2403, 0.2478, 0.3503, 0.1616], atol=3e-4)
    assert_allclose(posterior.bse, [0.0294, 0.0226, 0.0224, 0.0143], atol=2e-4)
    assert_allclose(posterior.odds_ratio().iloc[0], [2.147, 0.460, 1.39, 3.19], rtol=0.008)
    assert_allclose(posterior.derive(compute_odds_ratio), posterior.odds_ratio())
    assert_allclose(posterior.margins()["estimate"], [0.5981, 0.5119], atol=4e-4)
    assert "theta2 (X=1, Y=0)" in str(posterior.summary())


def test_bootstrap_fixes_each_questionnaires_size():
    # With p1 = 1 and two main respondents, X given Y is estimated from 0, 1 or 2 of them.
    result = Model.from_counts(main=[1, 1, 1, 1], supplement=[500, 500], p=(1, 0, 0)).fit()
    y = result.bootstrap(300, rng=1).apply(lambda t: t["theta3"] + t["theta4"]).to_numpy()
    assert_allclose(y * 1004, np.round(y * 1004), atol=1e-3)


def test_summary_labels_cells_and_gives_the_association(model):
    text = " ".join(str(model.fit().summary()).split())
    for part in ("theta4 (X=0, Y=1) 0.1609", "P(X=1) 0.6011", "odds ratio 2.0883", "12.469"):
        assert part in text


def test_every_form_of_block_counts(rows):
    table = pd.DataFrame({"block": range(1, 7), "n": MAIN + SUPPLEMENT})
    letters = dict(zip("abcdef", range(1, 7), strict=True))
    for model in (
        Model(rows["block"].to_numpy(), p=P),
        Model(rows["block"].astype(str), p=P),
        Model(rows["block"].map(dict(enumerate("abcdef", 1))), p=P, coding=letters),
        Model.from_formula("block ~ 1", rows, p=P),
        Model.from_formula("block ~ 1", table, p=P, freq_weights="n"),
        Model.from_counts(MAIN + SUPPLEMENT, p=P),
        Model.from_counts(rr.datasets.cervical_cancer(), p=P),
        Model.from_counts(main=MAIN, supplement={6: 59, 5: 43}, p=P),
    ):
        result = model.fit()
        assert_allclose(result.odds_ratio().iloc[0, :2], [2.0882708, 0.4397099], atol=1e-6)
        assert result.test_independence().statistic == pytest.approx(12.46929, abs=1e-5)


def test_missing_blocks_are_dropped():
    with pytest.warns(MissingValueWarning, match="1 rows"):
        model = Model(pd.Series([1, 2, 2, 3, 3, 4, None], name="block"), p=P)
    assert model.nobs == 6


@given(
    st.lists(st.integers(1, 9), min_size=3, max_size=3),
    st.lists(st.integers(1, 99), min_size=4, max_size=4),
)
def test_main_alone_has_a_closed_form(parts, cells):
    a, b, c, d = np.array(cells) * sum(parts)
    counts = np.array([0, b, c, d]) + cells[0] * np.array([*parts, 0])
    result = Model.from_counts(counts, p=np.array(parts) / sum(parts)).fit()
    assert_allclose(result.params, np.array(cells) / sum(cells), atol=1e-8)
    assert_allclose(result.odds_ratio()["estimate"], a * c / (b * d), rtol=1e-6)


def test_p1_of_zero_needs_the_supplement():
    result = Model.from_counts(main=[0, 40, 50, 10], supplement=[60, 40], p=(0, 0.5, 0.5)).fit()
    assert_allclose(result.params, [0.4, 0.2, 0.3, 0.1], atol=1e-8)
    with pytest.raises(IdentificationError):
        Model.from_counts(main=[0, 40, 50, 10], p=(0, 0.5, 0.5))


@pytest.mark.parametrize(
    ("main", "ratio", "message"),
    [
        ([10, 30, 25, 0], np.inf, "is infinite"),
        ([0, 30, 25, 9], 0, "is 0"),
        ([20, 9, 9, 9], np.nan, "undefined"),
    ],
)
def test_empty_cells(main, ratio, message):
    with pytest.warns(BoundaryWarning):
        result = Model.from_counts(main=main, p=P).fit()
    actual = result.odds_ratio().iloc[0]
    assert result.status == "boundary"
    assert_allclose(actual[:2], [ratio, np.nan])
    assert (actual["ci_lower"] > 0, actual["ci_upper"] < np.inf) == (ratio == np.inf, ratio == 0)
    assert (np.diff(result.conf_int()) > 0.01).all()
    assert message in " ".join(result.summary().notes)


@pytest.mark.parametrize(("counts", "y"), [([0, 0, 0, 5, 3, 4], 0.75), ([3, 5, 0, 0, 1, 1], 0.1)])
def test_cells_unidentified_by_zero_counts(counts, y):
    with pytest.warns(BoundaryWarning, match="do not determine"):
        result = Model.from_counts(counts, p=P).fit()
    assert_allclose(result.margins()["estimate"], [np.nan, y])
    assert result.correlation()["estimate"].isna().all()


def test_regression(rows):
    model = Model.from_formula("block ~ age", rows, p=P)
    result = model.fit()
    check_derivatives(model, result.params + 0.01)
    arrays = Model(
        rows["block"].to_numpy(), np.column_stack([rows["age"] ** 0, rows["age"]]), p=P
    ).fit()
    assert_allclose(arrays.odds_ratio([[1, 30]]), result.odds_ratio({"age": 30}), rtol=1e-7)
    for which in ("answer", "posterior"):
        assert_allclose(result.predict(rows, which=which), result.predict(which=which))
    main = result.predict({"age": 30}, which="answer").iloc[0]
    cells = result.predict({"age": 30}).iloc[0]
    assert_allclose(main, [*model.design["main"].matrix @ cells, 0, 0])


@pytest.mark.parametrize("remove_data", [False, True])
@pytest.mark.parametrize("formula", ["block ~ 1", "block ~ age"])
def test_saving(rows, formula, remove_data, tmp_path):
    result = Model.from_formula(formula, rows, p=P).fit()
    result.save(tmp_path / "fit", remove_data=remove_data)
    loaded = rr.load(tmp_path / "fit")
    assert isinstance(loaded.model, Model)
    assert str(loaded.summary()) == str(result.summary())
    assert loaded.test_independence() == result.test_independence()
    assert_allclose(pickle.loads(pickle.dumps(loaded)).odds_ratio(), result.odds_ratio())


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"main": [55, -1, 276, 103]}, ValueError, "-1"),
        ({"main": [55, 1.5, 276, 103]}, ValueError, "1.5"),
        ({"main": [55, 219, 276]}, ValueError, "main must hold 4 counts"),
        ({"main": MAIN, "supplement": [1, 2, 3]}, ValueError, "supplement must hold 2"),
        ({"main": {1: 5, 5: 3}}, ValueError, "not 5"),
        ({"counts": [1, 2, 3, 4, 5]}, ValueError, "must hold 6"),
        ({"main": MAIN, "p": (0.3, 0.3, 0.3)}, ValueError, "sum to 1"),
        ({"main": MAIN, "p": (0.5, 0.5)}, ValueError, "3 probabilities"),
        ({"supplement": SUPPLEMENT}, IdentificationError, "supplement alone"),
        ({"main": [0] * 4, "supplement": SUPPLEMENT}, IdentificationError, "supplement alone"),
        ({"main": MAIN, "p": (0, 0.5, 0.5)}, ValueError, "cannot produce"),
        ({"counts": MAIN, "main": MAIN}, TypeError, "either"),
        ({}, TypeError, "either"),
    ],
)
def test_bad_counts(arguments, error, message):
    with pytest.raises(error, match=message):
        Model.from_counts(**{"p": P} | arguments)


def test_bad_rows():
    with pytest.raises(ValueError, match="holds 7"):
        Model([1, 2, 3, 7], p=P)
    with pytest.raises(TypeError, match="no arm"):
        Model([1, 2, 3, 4], p=P, arm=["a"] * 4)


def test_efficiency_example():
    script = Path(__file__).parents[2] / "docs" / "examples" / "combination_efficiency.py"
    total, main = runpy.run_path(str(script))["main"](n_replicates=100).values()
    assert total.loc["combination", "mse"].sum() > total.loc["main alone", "mse"].sum()
    assert main.loc["combination", "mse"].sum() < main.loc["main alone", "mse"].sum()
    assert (total["bias"].abs() < 4 * np.sqrt(total["variance"] / 100)).all()
