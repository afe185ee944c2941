import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rrmodels as rr
from rrmodels.estimation.missing import donors
from rrmodels.exceptions import MissingValueWarning
from rrmodels.sampling import sums

pytestmark = pytest.mark.filterwarnings("ignore::rrmodels.exceptions.MissingValueWarning")

DECK = {"cards": (0.2, 0.1, 0.2, 0.4, 0.1), "n_levels": 4}
MIDPOINTS = [24, 45, 70, 100]
FITS = {
    "cells": ("d ~ b + z", lambda model: model.fit_ipw()),
    "logistic": ("d ~ x + age", lambda model: model.fit_ipw()),
    "donors": ("d ~ b + z", lambda model: model.fit_mi(rng=1)),
    "kernel": ("d ~ x + age", lambda model: model.fit_mi(rng=1)),
}


def build_model(formula, data, **options):
    return rr.TwoStageMRR.from_formula(formula, data, **DECK, **options)


def mask_covariates(data, rows):
    return data.assign(x=data["x"].mask(rows), b=data["b"].mask(rows))


@pytest.fixture(scope="module")
def full():
    rng, n = np.random.default_rng(0), 2000
    age = rng.integers(18, 80, n)
    x = rng.normal(size=n) + (age - 50) / 30
    truth = np.digitize(0.8 * x + 0.02 * (age - 50) + rng.logistic(size=n), [-0.2, 1, 2.2])
    frame = pd.DataFrame({"d": rr.designs.multilevel(**DECK).simulate(truth, rng), "age": age})
    z, w, region = rng.integers(2, size=n), rng.uniform(1, 4, n), rng.choice(list("ENS"), n)
    return frame.assign(x=x, b=1.0 * (x > 0), z=z, w=w, region=region, u=rng.random(n))


@pytest.mark.parametrize(
    ("formula", "skip", "message"),
    [
        ("d ~ x + age", "age >= 65", "age from 65 to 79"),
        ("d ~ x + age", "40 <= age < 50", "age from 40 to 49"),
        ("d ~ x + age", "region == 'N'", "region = 'N' are missing"),
        ("d ~ b + z", "region == 'N' and z == 1", "z = 1 and region = 'N'"),
    ],
)
def test_skip_pattern_raises_in_ipw_and_fits_in_mi(full, formula, skip, message):
    model = build_model(formula, mask_covariates(full, full.eval(f"({skip}) or u < 0.1")))
    with pytest.raises(ValueError, match=f"{message}.*fit_mi"):
        model.fit_ipw("region")
    expected = build_model(formula, full).fit().predict_mean(MIDPOINTS).iloc[0]
    actual = model.fit_mi("region", rng=1).predict_mean(MIDPOINTS).iloc[0]
    assert abs(actual["estimate"] - expected["estimate"]) < expected["std_err"]


def test_sparse_tail_without_complete_cases_is_accepted(full):
    data = mask_covariates(full, full.eval("age == 79 or u < 0.1"))
    actual, expected = (
        build_model("d ~ x + age", data).fit_ipw(),
        build_model("d ~ x + age", full).fit(),
    )
    assert ((actual.params - expected.params).abs() < actual.bse).all()


def test_calibration_keeps_averages_right_under_a_wrong_selection_model(full):
    data = mask_covariates(full, full.eval("age >= 65 and u < 0.9 or u < 0.1"))
    result = build_model("d ~ x + age", data, survey=rr.Survey("w")).fit_ipw(selection="~ age")
    expected = build_model("d ~ x + age", full, survey=rr.Survey("w")).fit().total()
    assert_allclose(result.total()["estimate"].sum(), full["w"].sum())
    assert ((result.total() - expected)["estimate"].abs() < expected["std_err"]).all()


@pytest.mark.parametrize("name", FITS)
def test_separate_groups_use_the_full_sample(full, name):
    (formula, fit), survey = FITS[name], rr.Survey("w")
    result = fit(
        build_model(
            formula, mask_covariates(full, full.eval("region == 'N' or u < 0.2")), survey=survey
        )
    )
    complete, loaded = (
        build_model(formula, full, survey=survey).fit(),
        pickle.loads(pickle.dumps(result)),
    )
    for by in None, "region", ["region", "z"]:
        for method in "prevalence", "total":
            actual, expected = (getattr(r, method)(by, separate=True) for r in (result, complete))
            pd.testing.assert_frame_equal(actual, expected, atol=1e-5)
    assert_allclose(
        loaded.predict_mean(MIDPOINTS, by=full["region"].to_numpy(), separate=True),
        complete.predict_mean(MIDPOINTS, by="region", separate=True),
    )
    with pytest.raises(ValueError, match="everyone who answered"):
        loaded.prevalence("region", separate=True)


def test_groups_of_an_incomplete_covariate_are_weighted(full):
    data = mask_covariates(full, full.eval("d == 0 and u < 0.7"))
    result = build_model("d ~ b", data).fit_ipw()
    weights = 1 / data["b"].notna().groupby(data["d"]).transform("mean")
    expected = (
        build_model("d ~ b", data, survey=rr.Survey(weights)).fit().prevalence("b", separate=True)
    )
    for by in "b", data["b"]:
        assert_allclose(result.prevalence(by, separate=True)["estimate"], expected["estimate"])


@pytest.mark.parametrize("name", ["cells", "logistic", "donors"])
def test_a_group_without_a_complete_case_has_no_model_average(full, name):
    formula, fit = FITS[name]
    result = fit(
        build_model(formula, mask_covariates(full, full["region"] == "N"), survey=rr.Survey("w"))
    )
    with pytest.warns(MissingValueWarning, match="No complete case has region = 'N'"):
        table = result.prevalence("region", separate=False)
    assert table.loc["N"].isna().all(axis=None)
    regions = full.loc[full["region"] != "N", "region"].to_numpy()
    assert_allclose(table.drop("N"), result.prevalence(regions, separate=False))
    assert result.prevalence_difference("region", separate=False).isna().sum().eq(4).all()
    with pytest.raises(ValueError, match="counted in other groups"):
        result.total("region", separate=False)


def test_imputed_rows_are_not_exposed(full):
    model = build_model("d ~ x + age", mask_covariates(full, full["u"] < 0.3))
    imputed = model.fit_mi(rng=1).model
    assert_allclose(imputed.endog, model.endog)
    assert_allclose(imputed.exog, model.exog)


def test_validation_is_independent_of_missingness(full):
    dates = pd.Timestamp("2020") + pd.to_timedelta(full["z"], "D")
    model = build_model("d ~ x", mask_covariates(full, full["u"] < 0.3))
    with pytest.raises(ValueError, match=r"use \.astype\('category'\)"):
        model.fit_ipw(dates)
    assert_allclose(model.fit_ipw(dates.astype("category")).params, model.fit_ipw("z").params)
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        build_model("d ~ x", full).fit_ipw(selection="~ agee")


@pytest.mark.parametrize("name", FITS)
def test_sparse_and_blocked_paths_match_the_dense_path(full, name, monkeypatch):
    formula, fit = FITS[name]
    model, actual = build_model(formula, mask_covariates(full, full["u"] < 0.3)), []
    for entries, block in (np.inf, 10**6), (0, 300):
        monkeypatch.setattr(donors, "_MAX_DENSE_ENTRIES", entries)
        monkeypatch.setattr(sums, "_BLOCK", block)
        result = fit(model)
        actual.append([*result.bse, *result.prevalence("age", separate=False)["std_err"]])
    assert_allclose(*actual, rtol=1e-6)
