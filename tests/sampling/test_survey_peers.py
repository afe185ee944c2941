"""Survey fits against R's survey package (tests/r/survey.R) and RRTCS."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rrmodels as rr

R_DIRECTORY = Path(__file__).parents[1] / "r"
R_RESULTS = json.loads((R_DIRECTORY / "survey.json").read_text())
DATA = pd.read_csv(R_DIRECTORY / "simulated_survey.csv")
FORCED = rr.designs.forced_response(p_truth=0.7, p_yes=0.2, p_no=0.1)
FULL_SURVEY = {"weights": "w", "strata": "stratum", "psu": "psu"}


def build_model(survey=FULL_SURVEY, design=FORCED, **options):
    survey = rr.Survey(**survey)
    return rr.RRModel.from_formula("y ~ g + x", DATA, design=design, survey=survey, **options)


@pytest.mark.parametrize(
    ("name", "survey", "options"),
    [
        ("logit", FULL_SURVEY, {}),
        ("probit", FULL_SURVEY, {"link": "probit"}),
        ("cloglog", FULL_SURVEY, {"link": "cloglog"}),
        ("weights", {"weights": "w"}, {}),
        ("strata", {"weights": "w", "strata": "stratum"}, {}),
        ("domain", FULL_SURVEY, {"subset": "domain"}),
        ("centre", FULL_SURVEY | {"strata": "split", "single_psu": "centre"}, {}),
    ],
)
def test_expected_bread_matches_svyglm(name, survey, options):
    result = build_model(survey, **options).fit(cov_type="expected")
    assert_allclose(result.params, R_RESULTS[name]["params"], rtol=1e-8)
    assert_allclose(result.cov_params(), R_RESULTS[name]["cov"], rtol=1e-7)
    assert result.use_t
    assert result.df_resid_inference == R_RESULTS[name]["df"]


def test_default_bread_matches_svymle():
    result = build_model().fit()
    assert_allclose(result.cov_params(), R_RESULTS["observed"]["cov"], rtol=1e-7)
    assert not np.allclose(result.cov_params(), R_RESULTS["logit"]["cov"], rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "survey", "fraction"),
    [
        (
            "fpc",
            FULL_SURVEY | {"fpc": "clusters"},
            DATA.groupby("stratum")["psu"].transform("nunique") / DATA["clusters"],
        ),
        (
            "certainty",
            FULL_SURVEY | {"strata": "split", "single_psu": "certainty"},
            DATA["split"] == "island",
        ),
    ],
)
def test_fpc_matches_svyglm_plus_randomization_variance(name, survey, fraction):
    result = build_model(survey).fit(cov_type="expected")
    exog, weights, y = result.model.exog, DATA["w"].to_numpy(), DATA["y"].to_numpy()
    trait = 1 / (1 + np.exp(-exog @ R_RESULTS[name]["params"]))
    p_yes, slope = 0.2 + 0.7 * trait, 0.7 * trait * (1 - trait)
    score_factor = slope / (p_yes * (1 - p_yes))
    posterior = trait * np.where(y, 0.9 / p_yes, 0.1 / (1 - p_yes))
    noise = score_factor**2 * (posterior * 0.9 * 0.1 + (1 - posterior) * 0.2 * 0.8)
    bread = np.linalg.inv(exog.T * (weights * slope * score_factor) @ exog)
    noise_covariance = bread @ (exog.T * (fraction.to_numpy() * weights**2 * noise) @ exog) @ bread
    assert_allclose(result.cov_params(), R_RESULTS[name]["cov"] + noise_covariance, rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "method", "by"),
    [("mean", "prevalence", None), ("mean_by", "prevalence", "g"), ("total_by", "total", "g")],
)
def test_prevalences_and_totals_are_those_of_the_unbiased_score(name, method, by):
    survey = rr.Survey(**{key: DATA[column] for key, column in FULL_SURVEY.items()})
    result = rr.RRModel(DATA["y"], design=FORCED, survey=survey).fit()
    table = getattr(result, method)(by=by and DATA[by])
    assert_allclose(table["estimate"], R_RESULTS[name]["params"], rtol=1e-8)
    assert_allclose(table["std_err"] ** 2, np.diag(R_RESULTS[name]["cov"]), rtol=1e-7)


def test_differences_between_groups_use_their_covariance():
    result = rr.RRModel.from_formula(
        "y ~ 1", DATA, design=FORCED, survey=rr.Survey(**FULL_SURVEY)
    ).fit()
    contrast = np.array([[-1, 1, 0], [-1, 0, 1]])
    expected = np.diag(contrast @ R_RESULTS["mean_by"]["cov"] @ contrast.T)
    assert_allclose(result.prevalence_difference("g")["std_err"] ** 2, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("item", "rate"),
    {
        "copied": 1 / 12,
        "fought": 0.1,
        "bullied": 2 / 3,
        "bullying": 0.1,
        "drug": 1 / 3,
        "sex": 1 / 12,
    }.items(),
)
def test_university_survey(reference, item, rate):
    answers = reference.data("rrtcs_university.csv")[item]
    expected = reference.peers[f"university_{item}"]["results"][0]
    survey = rr.Survey(fpc=10_777)
    result = rr.UnrelatedQuestionRR(answers, p=0.5, p_innocuous=rate, survey=survey).fit()
    for table, scale in [(result.prevalence(), 1), (result.total(), 10_777)]:
        assert_allclose(table["estimate"] / scale, expected["estimate"], rtol=1e-8)
        # The information is evaluated before the solver's last step, whose size is up to 1e-8.
        assert_allclose((table["std_err"] / scale) ** 2, expected["variance"], rtol=1e-6)


#: The probabilities of yes without and with the trait.
RRTCS = {
    "WarnerData": (0.3, 0.7),
    "HorvitzData": (0.5 * 0.6666667, 0.5 + 0.5 * 0.6666667),
    "ForcedResponseData": (0.2, 0.8),
    "SinghJoarderData": (0.4, 0.84),
    "HorvitzDataStCl": (0.2, 0.8),
    "DevoreData": (0.3, 1),
    "MangatSinghData": (0.135, 0.865),
    "ForcedResponseDataSt": (0.2, 0.8),
    "MangatSinghSinghData": (0.2, 1),
    "SoberanisCruzData": (0.15, 0.85),
}


def estimate_rrtcs_total(reference, name, fpc=None):
    entry = reference.peers[f"rrtcs_{name}"]
    data, (without_trait, with_trait) = reference.data(entry["data"]), RRTCS[name]
    design = rr.designs.misclassified(sensitivity=with_trait, specificity=1 - without_trait)
    survey = rr.Survey(1 / data["Pi"], data.get("ST"), data.get("CL"), fpc and data[fpc])
    table = rr.RRModel(data["z"], design=design, survey=survey).fit().total() / entry["N_divisor"]
    return table["estimate"].item(), table["std_err"].item() ** 2, entry


@pytest.mark.parametrize("name", list(RRTCS)[:4])
def test_simple_random_samples_match_rrtcs(reference, name):
    *actual, entry = estimate_rrtcs_total(reference, name, fpc="Pi")
    expected = entry["results"][0]
    assert_allclose(actual, [expected["estimate"], expected["variance"]], rtol=1e-7)


@pytest.mark.parametrize("name", list(RRTCS)[4:])
def test_complex_samples_match_svytotal(reference, name):
    *actual, entry = estimate_rrtcs_total(reference, name)
    expected = entry["results"][2]
    assert_allclose(actual, [expected["estimate"], expected["variance"]], rtol=1e-7)


@pytest.mark.parametrize("name", ["DevoreData", "MangatSinghData"])
def test_stratified_samples_match_jackknife_plus_randomization_variance(reference, name):
    _, variance, entry = estimate_rrtcs_total(reference, name, fpc="Pi")
    expected = entry["results"][1]["variance"] + entry["randomisation_term"]
    assert_allclose(variance, expected, rtol=1e-7)
