import io
import pickle
import runpy
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import rrmodels as rr
from rrmodels import ScrambledRR, designs
from rrmodels.designs import Scrambler
from rrmodels.exceptions import (
    ConvergenceWarning,
    IdentificationError,
    InterpretationWarning,
    LimitError,
    MissingValueWarning,
    NotAvailableError,
)

DESIGN = designs.diana_perri(p_truth=0.4, factor=stats.uniform(1, 2), shift=[0, 5, 10])
TERMS = "x + I(x**2) + g"


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(3), 240
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "g": rng.choice(list("abc"), n),
            "school": np.arange(n) // 8,
            "region": np.arange(n) // 80,
            "w": rng.uniform(5, 20, n),
            "f": rng.integers(0, 4, n),
            "secret": "MARKER",
        },
        index=rng.permutation(n) + 1000,
    )
    data["y"] = 10 + 2 * data.x + 3 * (data.g == "b") + rng.normal(size=n)
    data["z"] = DESIGN.simulate(data.y, rng)
    data["r"] = (data.z - 0.6 * 2 * 5) / (0.4 + 0.6 * 2)
    return data


def build_model(data, terms=TERMS, **options):
    return ScrambledRR.from_formula(f"z ~ {terms}", data, **{"design": DESIGN, **options})


def assert_same(result, expected):
    assert_allclose(result.params, expected.params, rtol=1e-9)
    assert_allclose(result.cov_params(), expected.cov_params(), rtol=1e-8, atol=1e-12)


# Where the reference needs no SD, none is recorded, and the point estimate does not depend on it.
REFERENCES = {
    "BarLev": designs.bar_lev(p_truth=0.6, factor=Scrambler(mean=1, sd=1)),
    "Eriksson": designs.eriksson(p_truth=0.5, forced=[0, 1, 3, 5, 8]),
    "EichhornHayre": designs.multiplicative(factor=Scrambler(mean=1.111111, sd=0.5414886)),
    "Saha": designs.saha(factor=stats.uniform(1, 1), shift=stats.uniform(1, 9)),
    "DianaPerri1": designs.diana_perri(p_truth=0.6, factor=5 / 3, shift=5 / 3),
    "DianaPerri2": designs.diana_perri_blend(beta=0.8, factor=50 / 48, shift=5 / 3),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_rrtcs_estimates_and_survey_variances(reference, name):
    entry = reference.peers[f"rrtcs_{name}Data"]
    data, size = reference.data(entry["data"]), entry["N_divisor"]
    survey = rr.Survey(weights=1 / data.Pi, strata=data.get("ST"))
    total = ScrambledRR(data.z, design=REFERENCES[name], survey=survey).fit().total().iloc[0] / size
    first, last = entry["results"][0], entry["results"][-1]
    assert_allclose(total.estimate, first["estimate"], rtol=1e-10)
    # For Diana and Perri's designs RRTCS shrinks the total variance, the noise included.
    shrunk = 1 - len(data) / size if name.startswith("Diana") else 1
    assert_allclose(total.std_err**2 * shrunk, last["variance"], rtol=1e-10)


@pytest.mark.parametrize("name", ["BarLev", "Eriksson", "EichhornHayre"])
def test_rrtcs_noise_is_the_variance_at_the_score(reference, name):
    entry, design = reference.peers[f"rrtcs_{name}Data"], REFERENCES[name]
    data = reference.data(entry["data"])
    plug_in = (design.variance(design.score(data.z)) / data.Pi).sum() / entry["N_divisor"] ** 2
    assert_allclose(plug_in, entry["randomisation_term"], rtol=1e-10)


@pytest.mark.parametrize("terms", [TERMS, "g", "0 + x", "1"])
@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "cluster"])
def test_ols_on_the_score(frame, terms, cov_type):
    options = {"cov_type": cov_type}
    options["cov_kwds"] = {"groups": frame.school} if cov_type == "cluster" else None
    result, expected = (
        build_model(frame, terms).fit(**options),
        smf.ols(f"r ~ {terms}", frame).fit(**options),
    )
    assert_same(result, expected)
    assert (result.df_model, result.df_resid) == (expected.df_model, expected.df_resid)
    assert_allclose(result.conf_int(), expected.conf_int(), rtol=1e-8)
    assert_allclose(result.resid, expected.resid, atol=1e-9)
    assert result.resid.index.equals(frame.index)
    mean = smf.ols("r ~ 1", frame).fit(**options)
    assert_allclose(result.mean().iloc[0, :2], [mean.params.iloc[0], mean.bse.iloc[0]])


def test_predictions_margins_and_tests(frame):
    result, expected = build_model(frame).fit(), smf.ols(f"r ~ {TERMS}", frame).fit(cov_type="HC1")
    new = pd.DataFrame({"x": [0.5, -1, np.nan], "g": ["c", "a", "a"]})
    table = result.get_prediction(new).summary_frame()
    assert_allclose(table[:2], expected.get_prediction(new[:2]).summary_frame().iloc[:, :4])
    assert_allclose(result.predict(new), table.estimate)
    assert table.iloc[2].isna().all()
    assert_allclose(result.model.predict(result.params), expected.fittedvalues)
    effects = result.get_margeff().summary_frame()
    slope = expected.t_test([0, 0, 0, 1, 2 * frame.x.mean()])
    assert_allclose(effects.loc["x"][:2], [slope.effect.item(), slope.sd.item()], rtol=1e-6)
    assert_allclose(effects.loc["g[T.b]", "std_err"], expected.bse["g[T.b]"])
    test = expected.wald_test("g[T.b] = 0, g[T.c] = 0", scalar=True)
    assert_allclose(result.wald_test_terms().table.loc["g", "statistic"], test.statistic)
    assert_allclose(result.derive(lambda b: 2 * b["x"]).std_err, 2 * expected.bse["x"])


def test_arrays_counts_and_formula_agree(frame):
    exog = np.column_stack([np.ones(len(frame)), frame.x])
    array_result = ScrambledRR(frame.z.to_numpy(), exog, design=DESIGN).fit()
    assert isinstance(array_result.params, np.ndarray)
    assert_same(array_result, build_model(frame, "x").fit())
    mean = ScrambledRR(frame.z.round(), design=DESIGN).fit()
    assert_same(ScrambledRR.from_counts(frame.z.round().value_counts(), design=DESIGN).fit(), mean)
    assert_allclose(mean.get_prediction(frame[:2]).summary_frame(), pd.concat([mean.mean()] * 2))
    assert_allclose(mean.fittedvalues, mean.params["mean"])


def test_group_means_use_only_their_group(frame):
    result, grouped = build_model(frame, "x").fit(), frame.groupby(["g", "region"]).r
    table = result.mean(["g", "region"])
    assert table.index.tolist() == grouped.mean().index.tolist()
    assert_allclose(table.iloc[:, :2], grouped.agg(["mean", "sem"]))
    difference = result.mean_difference("g", reference="b").loc["c"]
    welch = stats.ttest_ind(frame.r[frame.g == "c"], frame.r[frame.g == "b"], equal_var=False)
    assert_allclose(difference.estimate / difference.std_err, welch.statistic)


def test_differences_allow_for_shared_clusters(frame):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": frame.school, "use_correction": False}}
    expected = smf.ols("r ~ g", frame).fit(**options)
    table = build_model(frame, "1").fit(**options).mean_difference("g")
    assert_allclose(table.iloc[:, :2].T, [expected.params[1:], expected.bse[1:]])


def test_a_group_of_one_unit_has_no_error(frame):
    with pytest.warns(InterpretationWarning, match="True has only one"):
        table = build_model(frame).fit().mean(np.arange(len(frame)) == 0)
    assert table.std_err.isna().tolist() == [False, True]
    with pytest.warns(InterpretationWarning, match="True has only one"):
        build_model(frame, survey=rr.Survey(psu="school")).fit().mean(frame.school == 0)


@pytest.mark.parametrize("survey", [None, rr.Survey(weights="w", strata="region", fpc=400)])
def test_frequencies_are_repeated_rows(frame, survey):
    result = build_model(frame, freq_weights="f", survey=survey).fit()
    expected = build_model(frame.loc[frame.index.repeat(frame.f)], survey=survey).fit()
    assert_same(result, expected)
    assert_frame_equal(result.mean("g"), expected.mean("g"))
    assert_frame_equal(result.get_margeff().summary_frame(), expected.get_margeff().summary_frame())


def test_weights_give_wls(frame):
    result = build_model(frame, survey=rr.Survey(weights="w", psu="school")).fit()
    clusters = {"groups": frame.school, "use_correction": False}
    expected = smf.wls(f"r ~ {TERMS}", frame, weights=frame.w).fit("pinv", "cluster", clusters)
    assert_allclose(result.params, expected.params)
    assert_allclose(result.cov_params(), expected.cov_params() * 30 / 29)
    assert result.df_resid_inference == 29


def test_a_census_has_the_noise_alone(frame):
    result = build_model(frame, "x", survey=rr.Survey(fpc=len(frame))).fit()
    noise, hat = DESIGN.noise(frame.z), np.linalg.pinv(result.model.exog)
    assert_allclose(result.cov_params(), (hat * noise.to_numpy()) @ hat.T)
    assert_allclose(result.total("g").std_err ** 2, noise.groupby(frame.g).sum())


def test_an_fpc_shrinks_the_sampling_variance_alone(frame):
    survey, n = rr.Survey(fpc=400), len(frame)
    result = build_model(frame, "1", survey=survey).fit()
    variance = (0.4 * frame.r.var() + 0.6 * DESIGN.noise(frame.z).mean()) / n
    assert_allclose([result.bse.iloc[0], result.mean().std_err.iloc[0]], np.sqrt(variance))
    assert_allclose(result.total(), 400 * result.mean())
    signed = frame.r * ((frame.g == "b") * 1 - (frame.g == "a"))
    variance = (0.4 * signed.var() + 0.6 * (DESIGN.noise(frame.z) * (frame.g != "c")).mean()) / n
    expected = 400 * np.array([signed.mean(), np.sqrt(variance)])
    assert_allclose(result.total_difference("g").loc["b"][:2], expected)


def test_a_subset_is_a_domain(frame):
    survey = rr.Survey(weights="w", strata="region", psu="school", fpc=25)
    full_sample = build_model(frame, "1", survey=survey).fit()
    domain = build_model(frame, "1", survey=survey, subset=frame.g == "a").fit()
    assert_allclose(domain.total().iloc[0, :2], full_sample.total("g").loc["a"][:2])
    assert_allclose(domain.bse, full_sample.mean("g").loc["a", "std_err"])


class BarLevRR(ScrambledRR):
    @staticmethod
    def make_design(*, p_truth: float):
        return designs.bar_lev(p_truth=p_truth, factor=[1, 2, 6])


def test_arms_and_settings_by_row(frame):
    probabilities = {"a": 1.0, "b": 0.5, "c": 0.2}
    frame["p"] = frame.g.map(probabilities)
    frame["r"] = frame.z / (frame.p + 3 * (1 - frame.p))
    arms = {arm: BarLevRR.make_design(p_truth=p) for arm, p in probabilities.items()}
    by_arm = build_model(frame, design=arms, arm="g")
    assert by_arm.design == arms
    assert_same(by_arm.fit(), smf.ols(f"r ~ {TERMS}", frame).fit(cov_type="HC1"))
    assert "Design of arm c" in str(by_arm.fit().summary())
    census = BarLevRR.from_formula("z ~ 1", frame, p_truth="p", survey=rr.Survey(fpc=1)).fit()
    noise = [arms[arm].noise(z).sum() for arm, z in frame.groupby("g").z]
    assert_allclose(
        pickle.loads(pickle.dumps(census)).total(frame.g.to_numpy()).std_err ** 2, noise
    )


@pytest.mark.parametrize(
    ("survey", "options"),
    [
        (None, {}),
        (None, {"cov_type": "cluster", "cov_kwds": {"groups": "school"}}),
        (rr.Survey(weights="w", strata="region", psu="school", fpc=20), {}),
        (rr.Survey(fpc=1), {}),
    ],
)
def test_bootstrap_agrees_with_the_sandwich(frame, survey, options):
    frame["z"] += 20 * np.sin(frame.school)
    result = build_model(frame, "x + g", survey=survey).fit(**options)
    boot = result.bootstrap(3000, rng=1)
    assert_allclose(boot.bse, result.bse, rtol=0.07)
    assert (abs(boot.draws.mean() - result.params) < 0.1 * result.bse).all()


def test_bootstrap_is_reproducible_and_marks_undrawn_levels(frame):
    result = build_model(frame).fit()
    with joblib.parallel_config(backend="threading"):
        assert_frame_equal(*(result.bootstrap(4000, rng=1, n_jobs=n).draws for n in (1, 2)))
    assert result.bootstrap(5, groups="school", rng=1).method == "clusters"
    frame["rare"] = np.arange(len(frame)) == 0
    with pytest.warns(ConvergenceWarning, match="rare"):
        boot = build_model(frame, "x + rare").fit().bootstrap(200, rng=1)
    assert_array_equal(boot.draws["rare[T.True]"].isna(), boot.status == "singular")
    assert boot.draws["x"].notna().all()


def test_simulated_coverage():
    study = runpy.run_path(Path(__file__).parents[2] / "docs/examples/scrambled_coverage.py")
    table = study["main"](n_replicates=300)
    assert table.coverage.between(0.91, 0.985).all()
    assert_allclose(table.mean_std_err, table.sd, rtol=0.13)
    assert (table.bias.abs() < 3.5 * table.sd / np.sqrt(300)).all()


@pytest.mark.parametrize("remove_data", [False, True])
@pytest.mark.parametrize("terms", [TERMS, None])
def test_saving(frame, terms, remove_data):
    options = {"design": DESIGN, "survey": rr.Survey(weights=frame.w, fpc=1000)}
    result = (build_model(frame, **options) if terms else ScrambledRR(frame.z, **options)).fit()
    file = io.BytesIO()
    result.save(file, remove_data=remove_data)
    assert b"MARKER" not in file.getvalue()
    assert (frame.z.to_numpy()[:1].tobytes() in file.getvalue()) != remove_data
    loaded = rr.load(io.BytesIO(file.getvalue()))
    assert str(loaded.summary()) == str(result.summary())
    assert loaded.model.design == DESIGN
    assert_frame_equal(loaded.mean(), result.mean())
    for use in (lambda r: r.total(), lambda r: r.resid, lambda r: r.bootstrap(9, rng=1).draws):
        if remove_data:
            with pytest.raises(NotAvailableError, match="remove_data"):
                use(loaded)
        else:
            assert_allclose(use(loaded), use(result))


def test_answers_in_common_storage_formats(frame):
    expected = build_model(frame[3:]).fit()
    text = frame.z.map(repr).to_numpy(object, copy=True)
    text[:3] = "Refused", "-9", " "
    numbers = frame.z.astype("Float64").mask(np.arange(len(frame)) < 3, -9)
    for stored in (text, numbers):
        with pytest.warns(MissingValueWarning, match="3 rows"):
            result = build_model(frame.assign(z=stored), coding={"refused": None, -9: None}).fit()
        assert_same(result, expected)


def test_later_changes_to_the_frame_do_not_reach_the_model(frame):
    expected, built = build_model(frame.copy()).fit(), build_model(frame)
    frame.iloc[0, frame.columns.get_loc("z")] = 1e6
    assert_same(built.fit(), expected)


WARNER = designs.warner(p=0.7)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: build_model(d, design=WARNER), TypeError, "rr.RRModel"),
        (
            lambda d: build_model(d, design={"a": DESIGN, "b": WARNER, "c": DESIGN}, arm="g"),
            TypeError,
            "RRModel",
        ),
        (lambda d: rr.RRModel(d.z, design=DESIGN), TypeError, "rr.ScrambledRR"),
        (lambda d: build_model(d, design={"a": DESIGN}, arm="g"), ValueError, "'b', 'c'"),
        (lambda d: build_model(d, link="log"), TypeError, "unknown keyword 'link'"),
        (lambda d: build_model(d.assign(z=d.g)), ValueError, "holds 'a'.*coding="),
        (lambda d: build_model(d.assign(z=np.inf)), ValueError, "infinite"),
        (lambda d: build_model(d.assign(z=np.nan)), ValueError, "No rows are left"),
        (lambda d: build_model(d, coding=[99]), TypeError, "coding must be a dict"),
        (lambda d: build_model(d, "x + I(2 * x)"), IdentificationError, "collinear"),
        (
            lambda d: ScrambledRR.from_formula("np.log(z) ~ x", d, design=DESIGN),
            ValueError,
            "biased",
        ),
        (lambda d: ScrambledRR(d[["z", "y"]], design=DESIGN), ValueError, "one answer"),
        (lambda d: ScrambledRR.from_counts([3, 4], design=DESIGN), ValueError, "each number"),
        (lambda d: build_model(d[:2], "x").fit(), ValueError, "more respondents"),
        (lambda d: build_model(d).fit(cov_type="nonrobust"), ValueError, "'HC0', 'HC1', 'cluster'"),
        (
            lambda d: build_model(d, survey=rr.Survey()).fit(cov_type="expected"),
            ValueError,
            "no likelihood",
        ),
        (lambda d: build_model(d).fit(covtype="HC0"), TypeError, "Did you mean 'cov_type'"),
        (lambda d: build_model(d).hessian(np.zeros(5)), NotAvailableError, "no likelihood"),
        (lambda d: build_model(d).fit().llf, NotAvailableError, "no likelihood"),
        (lambda d: build_model(d).fit().total(), ValueError, "survey="),
        (lambda d: build_model(d).fit().mean_difference("g", "d"), ValueError, "not a group"),
        (lambda d: build_model(d).fit().predict(which="answer"), ValueError, "which='answer'"),
        (lambda d: build_model(d).fit().conf_int(method="profile"), ValueError, "no likelihood"),
        (lambda d: build_model(d).fit().bootstrap(9, "parametric"), ValueError, "no likelihood"),
        (lambda d: build_model(d).fit().bootstrap(10**9), LimitError, "fewer replicates"),
        (lambda d: build_model(d, "1").fit().get_margeff(), ValueError, r"mean\(\)"),
    ],
)
def test_bad_input_raises(frame, call, error, message):
    with pytest.raises(error, match=message):
        call(frame)
