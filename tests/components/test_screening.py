import io

import numpy as np
import pandas as pd
import pytest
from helpers import suppress_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from statsmodels.stats.multitest import multipletests

import rrmodels as rr
from rrmodels.exceptions import InterpretationWarning, LimitError, NotAvailableError

P = 0.6082
WARNER = rr.designs.warner(p=P)
ITEMS = [f"k{j}" for j in range(1, 8)]


@pytest.fixture(scope="module")
def data():
    return rr.datasets.simulate_latent_class(n_noise=3, rng=3)


@pytest.fixture(scope="module")
def screen(data):
    return rr.screen_items(data, "y", ITEMS, design=WARNER)


def melt_counts(table):
    long = table.melt("level", ["yes", "no"], var_name="y", value_name="n")
    return long, {"design": WARNER, "freq_weights": "n"}


def test_the_implied_feng_chia_tables(simulated):
    tables = rr.datasets.feng_chia_items().groupby("item")
    assert len(tables) == 27
    for name, table in tables:
        exact = simulated.exact["feng_chia_implied"][name]
        expected = [exact["theta"], *exact["pi0"], *exact["pi1"]]
        long, options = melt_counts(table)
        row = rr.screen_items(long, "y", ["level"], **options).table.iloc[0]
        names = [f"P({level}|truth={t})" for t in (0, 1) for level in range(1, 6)]
        actual = row[["prevalence", *names, "statistic", "pvalue"]].astype(float)
        assert_allclose(actual, [*expected, exact["lr"], exact["pvalue"]], rtol=0, atol=1e-6)
        model = rr.LatentClassRR.from_formula("y ~ 1", long, items=["level"], **options)
        for method in ("em", "newton"):
            params = suppress_warnings(model.fit, method=method).params.to_numpy()
            actual = [special.expit(params[0]), *params[1::2], *params[2::2]]
            assert_allclose(actual, expected, rtol=0, atol=1e-6)


@given(st.lists(st.tuples(st.integers(1, 300), st.integers(1, 300)), min_size=2, max_size=6))
def test_one_item_has_the_closed_form(pairs):
    table = pd.DataFrame(pairs, columns=["yes", "no"]).rename_axis("level").reset_index()
    long, options = melt_counts(table)
    row = rr.screen_items(long, "y", "level", **options).table.iloc[0]
    yes, sizes = table["yes"], table["yes"] + table["no"]
    full, null = np.clip(yes / sizes, 1 - P, P), np.clip(yes.sum() / sizes.sum(), 1 - P, P)
    gain = stats.binom.logpmf(yes, sizes, full) - stats.binom.logpmf(yes, sizes, null)
    assert row["statistic"] == pytest.approx(2 * gain.sum(), abs=1e-7)
    prevalence = np.average(full - 1 + P, weights=sizes) / (2 * P - 1)
    assert row["prevalence"] == pytest.approx(prevalence, abs=1e-6)
    assert row["prevalence_null"] == pytest.approx((null - 1 + P) / (2 * P - 1), abs=1e-6)


def test_selection_and_adjustment(data, screen):
    table = screen.table
    assert screen.selected == table.index[table["pvalue"] <= 0.1].tolist()
    assert {"k1", "k2"} <= set(screen.selected)
    assert_allclose(table["pvalue_adjusted"], multipletests(table["pvalue"], method="holm")[1])
    strict = rr.screen_items(
        data, "y", ITEMS, design=WARNER, alpha=0.01, adjust="bonferroni", select="pvalue_adjusted"
    )
    assert strict.selected == table.index[table["pvalue"] <= 0.01 / 7].tolist()
    assert f"{table.loc['k1', 'statistic']:.3f}" in str(screen.summary())


def test_each_item_has_its_own_model_with_missing_items_arms_and_three_truths():
    rng, n = np.random.default_rng(0), 3000
    designs = {a: rr.Design(a * np.eye(3) + (1 - a) / 3) for a in (0.5, 0.8)}
    truth, arm = rng.integers(3, size=n), rng.choice([0.5, 0.8], n)
    y = np.where(arm == 0.5, *(design.simulate(truth, rng) for design in designs.values()))
    q = np.where(rng.random(n) < 0.2, np.nan, rng.binomial(3, 0.3 + 0.2 * truth))
    frame = pd.DataFrame({"y": y, "arm": arm, "q": q})
    screening = rr.screen_items(frame, "y", ["q", "I(q <= 1)"], design=designs, arm="arm")
    assert screening.table["df"].tolist() == [6, 2]
    null = rr.RRModel(y, design=designs, arm=arm).fit().llf
    counts = frame["q"].value_counts()
    null += counts @ np.log(counts / counts.sum())
    result = rr.LatentClassRR(y, items={"q": q}, design=designs, arm=arm).fit()
    assert screening.table.loc["q", "statistic"] == pytest.approx(2 * (result.llf - null))
    assert_allclose(screening.results["q"].params, result.params, atol=1e-7)
    assert list(screening.results) == ["q", "I(q <= 1)"] and "k" not in screening.results
    assert (screening.classify() == truth).mean() > 0.7


def test_criterion_2_and_the_cross_table(data, screen):
    flags = np.zeros(len(data), dtype=bool)
    for name in screen.selected:
        within = data.groupby(name)["y"].transform("mean")
        prior = np.clip((within - 1 + P) / (2 * P - 1), 0, 1)
        carrier = np.where(data["y"], P, 1 - P)
        flags |= prior * carrier >= (1 - prior) * (1 - carrier)
    assert_array_equal(screen.classify(), flags)
    assert_array_equal(screen.classify(data[::-1]), flags[::-1])
    options = {"items": ITEMS[:4], "design": WARNER}
    result = rr.LatentClassRR.from_formula("y ~ 1", data, **options).fit()
    expected = pd.crosstab(flags, result.classify(), margins=True)
    assert_array_equal(screen.crosstab(result), expected)
    aggregated = data.groupby(["y", *ITEMS]).size().rename("n").reset_index()
    merged = rr.LatentClassRR.from_formula("y ~ 1", aggregated, freq_weights="n", **options).fit()
    rescreened = rr.screen_items(aggregated, "y", ITEMS, design=WARNER, freq_weights="n")
    assert_array_equal(rescreened.crosstab(merged), expected)
    with pytest.raises(ValueError, match="different rows"):
        screen.crosstab(merged)
    with pytest.warns(InterpretationWarning, match="freq_weights 'n' are not in the new data"):
        assert_array_equal(screen.crosstab(merged, data), expected)
    for screening in (screen, rescreened):
        assert_array_equal(screening.crosstab(merged, aggregated), expected)


def fit_model(data, items=ITEMS[:4]):
    return suppress_warnings(
        rr.LatentClassRR.from_formula("y ~ 1", data, items=items, design=WARNER).fit
    )


def test_the_cross_table_pairs_respondents_and_not_positions(data):
    first, second = (data.sample(frac=1, random_state=seed).sort_values("y") for seed in (0, 1))
    screen = rr.screen_items(first, "y", ITEMS, design=WARNER)
    result = fit_model(second)
    expected = pd.crosstab(screen.classify(), result.classify(), margins=True)
    assert_array_equal(screen.crosstab(result), expected)
    file = io.BytesIO()
    result.save(file)
    for unpaired in (fit_model(second.set_axis(first.index)), rr.load(io.BytesIO(file.getvalue()))):
        with pytest.raises(ValueError, match="only in order or labels"):
            screen.crosstab(unpaired)
        assert_array_equal(screen.crosstab(unpaired, data), expected)


def test_selected_items_keep_their_definitions(data):
    frame = data.assign(k1=np.where(data["k1"], 1, 3) + data.index % 2)
    items = {"k1": "I(k1 <= cut)", "k2": 1 - data["k2"], "sum": "k3 + k4", "k5": data["k5"]}
    screen = rr.screen_items(frame, "y", items, design=WARNER, alpha=0.999, eval_env={"cut": 2})
    assert screen.selected == list(items)
    expected = fit_model(frame, items | {"k1": "I(k1 <= 2)"}).params
    pd.testing.assert_series_equal(fit_model(frame, screen.selected).params, expected)
    rescreened = rr.screen_items(frame, "y", iter(screen.selected), design=WARNER, alpha=0.999)
    pd.testing.assert_series_equal(
        fit_model(frame, [*rescreened.selected[:3], "k5"]).params, expected
    )
    file = io.BytesIO()
    screen.save(file)
    loaded = rr.load(io.BytesIO(file.getvalue())).selected
    assert fit_model(frame, [loaded[0], "k3", "k4"]).llf == pytest.approx(
        fit_model(data, ["k1", "k3", "k4"]).llf
    )
    with pytest.raises(ValueError, match="differ from the column k2"):
        fit_model(frame, loaded)


def test_bootstrap_pvalues_match_chi_squared_inside_and_not_on_the_bound():
    rng = np.random.default_rng(0)
    items = pd.DataFrame(rng.integers(3, size=(2000, 4)), columns=list("abcd"))
    for prevalence, is_interior in [(0.5, True), (1 - P, False)]:
        frame = items.assign(y=(np.arange(2000) < 2000 * prevalence).astype(int))
        options = {"design": WARNER, "n_bootstrap": 500, "rng": 1}
        table = rr.screen_items(frame, "y", list(items), **options).table
        difference = table["pvalue"] - table["pvalue_bootstrap"]
        assert difference.abs().max() < 0.06 if is_interior else difference.max() > 0.1
    pd.testing.assert_frame_equal(rr.screen_items(frame, "y", list(items), **options).table, table)


def test_a_survey_counts_clusters_and_not_their_copies(data, screen):
    frame = data.assign(n=5, id=range(len(data)))
    options = {"design": WARNER, "freq_weights": "n", "survey": rr.Survey(psu="id")}
    table = rr.screen_items(frame, "y", ITEMS, **options).table
    assert_allclose(table["statistic"], screen.table["statistic"], rtol=1e-3)
    assert_allclose(table["pvalue"], screen.table["pvalue"], atol=1e-3)


@pytest.mark.parametrize("remove_data", [False, True])
def test_saving(data, screen, remove_data):
    file = io.BytesIO()
    screen.save(file, remove_data=remove_data)
    loaded = rr.load(io.BytesIO(file.getvalue()))
    assert str(loaded.summary()) == str(screen.summary())
    assert_array_equal(loaded.classify(data), screen.classify())
    if remove_data:
        with pytest.raises(NotAvailableError):
            loaded.classify()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"items": []}, ValueError, "no items"),
        ({"items": ["y"]}, ValueError, "masked answer"),
        ({"items": ["id"]}, LimitError, "levels of the item id"),
        ({"alpha": 10}, ValueError, "alpha"),
        ({"adjust": "hom"}, ValueError, "Did you mean 'holm'"),
        ({"select": "pvalue_bootstrap"}, ValueError, "needs replicates"),
        ({"n_bootstrap": 9, "survey": rr.Survey(psu="id")}, ValueError, "survey"),
        ({"link": "probit"}, TypeError, "screen_items got an unknown keyword 'link'"),
        ({"answer": 0}, TypeError, "answer must name"),
    ],
)
def test_bad_input_is_rejected(data, options, error, message):
    options = {"answer": "y", "items": ITEMS, "design": WARNER} | options
    with pytest.raises(error, match=message):
        rr.screen_items(data.assign(id=range(len(data))), **options)


def test_classifying_needs_known_items(data, screen):
    with pytest.raises(ValueError, match="No item is selected"):
        rr.screen_items(data, "y", ["k5"], design=WARNER, alpha=1e-9).classify()
    with pytest.raises(ValueError, match="items='k9'"):
        screen.classify(items=["k9"])
    with pytest.raises(ValueError, match=r"lack the masked answer 'y'\. Criterion 2"):
        screen.classify(data.drop(columns="y"))
    with pytest.raises(KeyError, match="k9"):
        screen.results["k9"]
