import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import rrmodels as rr
from rrmodels.exceptions import BoundaryWarning, MissingValueWarning, NotAvailableError
from rrmodels.sampling.design import SamplingDesign

TESTS_DIRECTORY = Path(__file__).parents[1]
DATA = pd.read_csv(TESTS_DIRECTORY / "r" / "simulated_survey.csv")
FORCED = rr.designs.forced_response(p_truth=0.7, p_yes=0.2, p_no=0.1)
FULL_SURVEY = rr.Survey(weights="w", strata="stratum", psu="psu")


def build_model(formula="y ~ g + x", data=DATA, survey=FULL_SURVEY, design=FORCED, **options):
    return rr.RRModel.from_formula(formula, data, design=design, survey=survey, **options)


def simulate_ordinal_data(design):
    rng = np.random.default_rng(1)
    level = np.searchsorted([-0.7, 0.8], DATA["x"] + rng.logistic(size=len(DATA)))
    return DATA.assign(y=design.simulate(level, rng))


@pytest.mark.parametrize("ordered", [None, True, False])
def test_standard_errors_match_numerical_cluster_influence(ordered):
    """Linearization by its definition: perturb each cluster's weights, and refit."""
    design, data = FORCED, DATA
    if ordered is not None:
        design = rr.designs.forced_category(p_truth=0.7, p_forced=[0.1] * 3, ordered=ordered)
        data = simulate_ordinal_data(design)
    data = data[data["stratum"].isin(["north", "south"])]

    def compute_estimates(frame):
        result = build_model(data=frame, design=design).fit()
        frames = [result.prevalence(), result.prevalence("g"), result.prevalence_difference("g")]
        frames += [result.total("g"), result.get_margeff().summary_frame()]
        return np.vstack(
            [np.column_stack([result.params, result.bse]), *(t.iloc[:, :2] for t in frames)]
        )

    estimate, std_err = compute_estimates(data).T
    variance = 0
    for _, stratum in data.groupby("stratum"):
        perturbed = [
            compute_estimates(
                data.assign(w=data["w"] * (1 + 1e-5 * data.index.isin(cluster.index)))
            )[:, 0]
            for _, cluster in stratum.groupby("psu")
        ]
        variance += len(perturbed) * np.var((perturbed - estimate) / 1e-5, axis=0, ddof=1)
    assert_allclose(std_err, np.sqrt(variance), rtol=1e-4)


def test_census_retains_randomization_variance():
    answers = np.repeat([1, 0], [400, 600])
    result = rr.WarnerRR(answers, p=0.7, survey=rr.Survey(fpc=1000)).fit()
    assert_allclose(result.bse, np.sqrt(0.7 * 0.3 / 0.4**2 / 1000))
    assert_allclose(result.total()["std_err"], 1000 * result.bse)
    table = result.prevalence()
    assert_allclose(table["ci_upper"] - table["ci_lower"], 2 * 1.962 * result.bse, rtol=0.01)


def test_a_census_by_direct_question_has_no_error():
    survey = rr.Survey(fpc=1000)
    answers = np.repeat([1, 0], [400, 600])
    result = rr.RRModel(answers, design=rr.designs.direct(), survey=survey).fit()
    assert_allclose(result.bse, 0, atol=1e-12)


def test_census_is_invariant_to_clusters():
    unclustered = build_model(survey=rr.Survey(fpc=1)).fit()
    clustered = build_model(survey=rr.Survey(strata="split", psu="psu", fpc=1)).fit()
    assert_allclose(clustered.conf_int(), unclustered.conf_int())


def test_fpc_as_size_or_fraction_implies_weights():
    sampled = DATA.groupby("stratum")["psu"].transform("nunique")
    results = [
        build_model(survey=rr.Survey(weights, "stratum", "psu", fpc)).fit()
        for weights, fpc in [
            (None, "clusters"),
            (None, sampled / DATA["clusters"]),
            (DATA["clusters"] / sampled, "clusters"),
        ]
    ]
    for result in results[1:]:
        assert_allclose(result.cov_params(), results[0].cov_params())
        assert_frame_equal(result.total(), results[0].total())


def test_subsets_missing_values_and_zero_weights_are_domains():
    in_domain = DATA["domain"] == 1
    subset = build_model(subset=in_domain).fit()
    with pytest.warns(MissingValueWarning):
        missing = build_model(data=DATA.assign(y=DATA["y"].where(in_domain))).fit()
    zeros = build_model(data=DATA.assign(w=DATA["w"] * in_domain)).fit()
    assert_allclose(missing.conf_int(), subset.conf_int())
    assert_allclose(zeros.conf_int(), subset.conf_int())
    assert not np.allclose(build_model(data=DATA[in_domain]).fit().bse, subset.bse, rtol=1e-3)


@pytest.mark.parametrize("psu", [None, "psu"])
def test_freq_weights_match_repeated_rows(psu):
    data = DATA.assign(w=DATA["w"].round(-1) + 10)
    keys = ["y", "g", "w", "stratum", "psu"]
    aggregated = data.groupby(keys).size().reset_index(name="n")
    survey = rr.Survey("w", "stratum", psu, fpc=0.3)
    expanded = build_model("y ~ g", data, survey).fit()
    compressed = build_model("y ~ g", aggregated, survey, freq_weights="n").fit()
    assert_allclose(compressed.conf_int(), expanded.conf_int())
    assert_frame_equal(compressed.total("g"), expanded.total("g"))


@given(st.floats(1e-8, 1e8), st.integers(0, 1000))
def test_fit_is_invariant_to_weight_scale_and_row_order(scale, seed):
    data = DATA.assign(w=DATA["w"] * scale).sample(frac=1, random_state=seed)
    assert_allclose(
        build_model(data=data).fit().conf_int(), build_model().fit().conf_int(), rtol=1e-6
    )


def test_array_input_matches_formula_input():
    model = build_model()
    survey = rr.Survey(*(DATA[name].to_numpy() for name in ("w", "stratum", "psu")))
    arrays = rr.RRModel(model.endog, model.exog, design=FORCED, survey=survey).fit()
    assert_allclose(arrays.conf_int(), model.fit().conf_int())


def test_intervals_use_t_with_the_designs_degrees_of_freedom():
    result = build_model().fit()
    half_width = stats.t.ppf(0.975, 27 - 4) * result.bse
    assert_allclose(result.conf_int()[1], result.params + half_width)
    assert "Design df" in result.summary().as_text()


def test_there_are_wald_tests_and_no_likelihood_ratio():
    result, restricted = build_model().fit(), build_model("y ~ g").fit()
    assert_allclose(result.wald_test("x = 0").pvalue, result.pvalues["x"])
    for name in ("llf", "aic", "llr"):
        assert not hasattr(result, name)
    with pytest.raises(NotAvailableError, match="wald_test"):
        result.compare_lr_test(restricted)


def test_joint_tests_have_nominal_size_with_few_clusters():
    rng, unit, pvalues = np.random.default_rng(1), np.repeat(np.arange(18), 50), []
    for _ in range(400):
        exog = np.column_stack([np.ones(900), rng.normal(size=(900, 6))])
        answers = FORCED.simulate(rng.random(900) < 0.4, rng)
        model = rr.RRModel(answers, exog, design=FORCED, survey=rr.Survey(None, unit // 6, unit))
        pvalues.append(model.fit().wald_test(np.eye(7)[1:]).pvalue)
    assert 0.02 < np.mean(np.less(pvalues, 0.05)) < 0.08


def test_a_total_of_zero_has_an_interval():
    model = rr.RRModel(np.repeat([1, 0], [90, 410]), design=FORCED, survey=rr.Survey(fpc=10_000))
    with pytest.warns(BoundaryWarning):
        result = model.fit()
    assert result.total()["estimate"].item() == 0
    assert_allclose(result.total()["ci_upper"], 10_000 * result.prevalence()["ci_upper"].item())


def test_small_domain_has_no_empty_replicate():
    result = build_model("y ~ 1", subset=(DATA["stratum"] == "west") & (DATA["psu"] < 3)).fit()
    assert np.isfinite(result.bootstrap(200, rng=1).draws).all(axis=None)


@pytest.mark.parametrize("remove_data", [False, True])
def test_save_and_load_round_trip(remove_data):
    result, file = (
        build_model(survey=rr.Survey("w", "stratum", "psu", "clusters")).fit(),
        io.BytesIO(),
    )
    text, total = result.summary().as_text(), result.total("g")
    result.save(file, remove_data=remove_data)
    loaded = rr.load(io.BytesIO(file.getvalue()))
    assert loaded.summary().as_text() == text
    assert (DATA["w"].to_numpy()[:4].tobytes() in file.getvalue()) != remove_data
    if not remove_data:
        assert_frame_equal(loaded.total("g"), total)


def test_singleton_stratum_is_centred_at_grand_mean():
    survey = rr.Survey("w", "split", "psu", single_psu="centre")
    weighted = DATA["w"] * (DATA["y"] - 0.2) / 0.7
    totals = weighted.groupby([DATA["split"], DATA["psu"]]).sum()
    others = totals.drop("island").groupby("split")
    expected = (others.var() * others.size()).sum() + (totals["island"] - totals.mean()) ** 2
    assert_allclose(build_model("y ~ 1", survey=survey).fit().total()["std_err"] ** 2, expected)


@pytest.mark.parametrize(
    ("settings", "overrides", "message"),
    [
        ({"strata": "split", "psu": "psu"}, {}, "'island' has only one cluster.*centre.*certainty"),
        ({"strata": "x"}, {}, "Each of the strata .* only one respondent"),
        ({"weights": "w"}, {"w": -DATA["w"]}, "w cannot be negative"),
        ({"weights": "w"}, {"w": np.inf}, "w is infinite"),
        ({"weights": "w"}, {"w": 0}, "weight of 0"),
        ({"weights": "w"}, {"w": DATA["w"].shift()}, "missing for 1 respondents"),
        ({"weights": "g"}, {}, "g must hold numbers"),
        ({"weights": "weight"}, {}, "'weight', which is not a column"),
        ({"psu": "psu"}, {"psu": DATA["psu"].shift(2)}, "missing for 2 respondents"),
        ({"fpc": 100}, {}, "population of 100, but"),
        ({"fpc": -5}, {}, "fpc cannot be negative"),
        ({"fpc": "clusters"}, {}, "constant within a stratum"),
        ({"single_psu": "adjust"}, {}, "'adjust' is not valid"),
    ],
)
def test_invalid_survey_designs_raise(settings, overrides, message):
    with pytest.raises(ValueError, match=message):
        build_model(data=DATA.assign(**overrides), survey=rr.Survey(**settings))


def test_invalid_survey_usage_raises():
    with pytest.raises(TypeError, match=r"rr\.Survey"):
        build_model(survey="w")
    with pytest.raises(ValueError, match="the design gives the covariance"):
        build_model().fit(cov_type="HC1")
    with pytest.raises(ValueError, match="in one cluster"):
        build_model("y ~ 1", subset=DATA["split"] == "island").fit()
    with pytest.raises(ValueError, match="needs sampling weights"):
        build_model(survey=None).fit().total()


@pytest.mark.parametrize("count", [1, 50])
@pytest.mark.parametrize("psu", [None, "psu"])
@pytest.mark.parametrize("fpc", [None, 0.6])
def test_replicate_weights_have_the_linearized_variance(count, psu, fpc):
    data = DATA.iloc[::4].assign(n=count)
    survey = rr.Survey("w", "stratum", psu, fpc)
    sampling = SamplingDesign.from_respondents(
        build_model("y ~ 1", data, survey, subset="domain", freq_weights="n").spec.respondents
    )
    values = data.loc[data["domain"] == 1, "x"].to_numpy()
    weights = sampling.generate_replicates(np.random.default_rng(1), 4000)
    totals, expected = weights @ values, sampling.compute_meat(values[:, None]).item()
    expected += sampling.noise_weights @ values**2 if fpc else 0
    assert weights.min() >= 0
    assert_allclose(totals.var(), expected, rtol=0.08)
    assert abs(totals.mean() - count * sampling.weights @ values) < 4 * np.sqrt(expected / 4000)


@pytest.mark.parametrize(
    "survey",
    [
        FULL_SURVEY,
        rr.Survey("w", "stratum", "psu", "clusters"),
        rr.Survey(fpc=1),
        rr.Survey(
            DATA["w"] * (1 + 9 * (DATA["split"] == "island")), "split", "psu", None, "certainty"
        ),
    ],
)
def test_the_bootstrap_agrees_with_linearization(survey):
    result = rr.RRModel.from_formula("y ~ 1", DATA, design=FORCED, survey=survey).fit()
    assert_allclose(result.bootstrap(2000, rng=1).bse, result.bse, rtol=0.07)


def test_stratified_cluster_sample_has_nominal_coverage():
    example = runpy.run_path(
        str(TESTS_DIRECTORY.parent / "docs" / "examples" / "survey_coverage.py")
    )
    coverage = example["main"](n_replicates=150)["coverage"]
    assert coverage["survey"].between(0.9, 0.99).all()
    assert coverage["ignored", "prevalence"] < 0.7


def test_group_degrees_of_freedom_count_clusters_in_group():
    frame = rr.datasets.simulate_survey(1500, design=rr.designs.warner(p=0.9))
    frame["school"] = np.arange(1500) % 30
    frame["kind"] = np.select([frame["school"] == 0, frame["school"] < 4], ["one", "three"], "rest")
    options = {"p": 0.9, "survey": rr.Survey(weights="age", psu="school")}
    domain = rr.WarnerRR.from_formula(
        "answer ~ 1", frame, frame["kind"] == "three", **options
    ).fit()
    for formula in ("answer ~ 1", "answer ~ kind"):
        result = rr.WarnerRR.from_formula(formula, frame, **options).fit()
        with pytest.warns(rr.exceptions.InterpretationWarning, match="'one' has only one"):
            groups = result.prevalence("kind", method="wald")
        assert groups.loc["one"].isna().tolist() == [False, True, True, True]
        np.testing.assert_allclose(groups.loc[["three"]], domain.prevalence(method="wald"))
