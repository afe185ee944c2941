import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import check_derivatives, suppress_warnings
from numpy.testing import assert_allclose
from scipy import special, stats

import rrmodels as rr
from rrmodels import designs
from rrmodels.exceptions import BoundaryWarning, IdentificationError

LIE_ARMS = {1: designs.mangat(p=2 / 12), 2: designs.mangat(p=10 / 12), 0: designs.direct()}
MINARETS = {1: {1: 373, 0: 191}, 2: {1: 398, 0: 294}}
TWO_ARMS = {"a": designs.triangular(p=0.2), "b": designs.triangular(p=0.7)}


def simulate_survey(rule, arms, share, n, rng):
    frame = pd.DataFrame({"x": rng.normal(size=n), "arm": rng.choice(list(arms), n), "y": 0})
    truth = rng.random(n) < special.expit(-0.5 + 0.8 * frame["x"])
    is_noncompliant = rng.random(n) < share
    for label, design in arms.items():
        other = rr.Design(rule.other(design, label), partial=True)
        answers = np.where(is_noncompliant, other.simulate(truth, rng), design.simulate(truth, rng))
        frame["y"] += answers * (frame["arm"] == label)
    return frame


@pytest.mark.parametrize("method", ["newton", "em", "bfgs"])
@pytest.mark.parametrize(
    ("entry", "formula", "subset"),
    [
        ("minarets_sld_logit", "rrt ~ age.c + leftRight.c", "condition > 0"),
        ("minarets_sld_plus_direct_logit", "rrt ~ age.c + leftRight.c * RRdesign", "age > 0"),
    ],
)
def test_lie_detector_regressions(reference, entry, formula, subset, method):
    frame, expected = reference.data("minarets.csv"), reference.peers[entry]["independent"]
    model = rr.RRModel.from_formula(
        formula,
        frame,
        frame.eval(subset),
        design=LIE_ARMS,
        arm="condition",
        noncompliance=rr.LieDetector(),
    )
    result = model.fit(method=method)
    *slopes, t = expected["coef"].values()
    assert_allclose(result.params, [*slopes, 1 - t], atol=1e-5)
    assert_allclose(result.bse, list(expected["se_observed"].values()), atol=1e-5)
    assert result.llf == pytest.approx(expected["loglik"], abs=1e-7)


def test_saturated_models_equal_the_moment_estimates(reference):
    def fit_counts(arms, rule):
        return rr.RRModel.from_counts(MINARETS, design=arms, noncompliance=rule).fit()

    def get_reference(name):
        return reference.peers[name]["results"][0]

    lie, expected = fit_counts(LIE_ARMS, rr.LieDetector()), get_reference("minarets_sld_prevalence")
    assert_allclose(lie.params, [expected["prevalence"], 1 - expected["t"]], atol=1e-8)

    arms = {1: designs.triangular(p=10 / 12), 2: designs.triangular(p=2 / 12)}
    cheat, expected = fit_counts(arms, rr.AlwaysAnswer(0)), get_reference("minarets_counts_as_CDM")
    bounds = cheat.prevalence_bounds()
    assert_allclose(
        bounds["estimate"], [expected["pi"], expected["pi"] + expected["gamma"]], atol=1e-8
    )
    # The peer divides by n - 1, which is 0.1% of an error here.
    assert_allclose(bounds["std_err"], [expected["piSE"], expected["betaSE"]], rtol=1e-3)
    assert_allclose(
        bounds["ci_upper"] - bounds["ci_lower"], 2 * 1.96 * bounds["std_err"], rtol=0.01
    )

    arms = {
        arm: designs.unrelated_question(p=p, p_innocuous=0) for arm, p in {1: 0.3, 2: 0.8}.items()
    }
    rate, expected = (
        fit_counts(arms, rr.UnknownRate()),
        get_reference("minarets_counts_as_UQTunknown"),
    )
    assert_allclose(
        rate.params[["prevalence", "p_innocuous"]], [expected["pi"], expected["piUQ"]], atol=1e-8
    )


def test_one_saying_in_the_extended_crosswise_design(reference):
    frame = reference.data("rrsp1_doping.csv").query("survey == 'A'")
    expected = reference.peers["doping_extended_crosswise_A"]["independent"]
    arms = designs.extended_crosswise(p=0.2, arms=(0.2, 0.8))
    options = {
        "design": arms,
        "arm": frame["p4"],
        "freq_weights": frame["n"],
        "coding": {2: 1, 1: 0},
    }
    compliant = rr.RRModel(frame["Q4"], **options).fit()
    result = rr.RRModel(frame["Q4"], noncompliance=rr.AlwaysAnswer(0), **options).fit()
    assert compliant.params.item() == pytest.approx(expected["plain_prevalence"], abs=1e-6)
    assert_allclose(result.params, expected["prevalence_theta"], atol=1e-5)
    assert_allclose(result.bse, expected["se_observed"], atol=1e-5)
    statistic = 2 * (expected["loglik"] - expected["plain_loglik"])
    assert_allclose(compliant.gof(), [statistic, stats.chi2.sf(statistic, 1), 1], atol=1e-6)
    assert_allclose(
        result.test_noncompliance(), [statistic, stats.chi2.sf(statistic, 1) / 2, 1], atol=1e-6
    )
    assert "Fit test of the design" in str(compliant.summary())


def test_random_answers_with_an_anchor(reference):
    frame, expected = (
        reference.data("cwise_cmdata_simulated.csv"),
        reference.peers["cwise_bias_corrected"]["results"][0],
    )
    result = rr.CrosswiseRR(frame["Y"], p=0.15, noncompliance=rr.RandomAnswer(frame["A"])).fit()
    assert_allclose(result.params, [expected["corrected"], 1 - expected["attentive"]], atol=1e-8)

    frame, expected = (
        reference.data("cwise_cmdata2_simulated.csv"),
        reference.peers["cwise_regression"]["independent"],
    )
    rule = rr.RandomAnswer("A", anchor_design=designs.crosswise(p=0.15), formula="~ female + age")
    model = rr.CrosswiseRR.from_formula("Y ~ female + age", frame, p=0.1, noncompliance=rule)
    result = model.fit()
    # The reference models those who attend, and we those who do not.
    assert_allclose(result.params * [1, 1, 1, -1, -1, -1], expected["coef"], atol=1e-4)
    assert_allclose(result.bse, expected["se_observed"], atol=1e-4)
    assert result.llf == pytest.approx(expected["loglik"], abs=1e-7)
    assert_allclose(model.fit(method="em").params, result.params, atol=1e-6)
    check_derivatives(model, result.params * 0.9)
    probabilities = special.expit(model.exog @ result.params.iloc[3:])
    assert result.noncompliance_share()["estimate"].item() == pytest.approx(probabilities.mean())
    assert result.test_noncompliance().pvalue < 1e-6


@pytest.fixture(scope="module")
def cheating():
    frame = simulate_survey(rr.AlwaysAnswer(0), TWO_ARMS, 0.2, 4000, np.random.default_rng(1))
    options = {"design": TWO_ARMS, "arm": "arm", "noncompliance": rr.AlwaysAnswer(0)}
    return frame, rr.RRModel.from_formula("y ~ x", frame, **options).fit()


def test_derivatives_and_custom_matrix(cheating):
    frame, result = cheating
    check_derivatives(result.model, [-0.2, 0.5, 0.3])
    rule = rr.OtherMatrix([[1, 1], [0, 0]])
    custom = rr.RRModel.from_formula(
        "y ~ x", frame, design=TWO_ARMS, arm="arm", noncompliance=rule
    ).fit()
    assert_allclose(custom.params, result.params, atol=1e-10)


def test_predictions_follow_the_mixture(cheating):
    frame, result = cheating
    trait, share, new = result.predict(frame[:9]), result.params["share"], frame[:9]
    forced = new["arm"].map({"a": 0.2, "b": 0.7})
    yes = (1 - share) * (trait + (1 - trait) * forced)
    assert_allclose(result.predict(new, which="answer"), yes)
    posterior = np.where(new["y"], (1 - share) * trait / yes, share * trait / (1 - yes))
    assert_allclose(result.predict(new, which="posterior"), posterior)


def test_saving_and_bootstrap(cheating, tmp_path):
    _, result = cheating
    assert_allclose(
        pickle.loads(pickle.dumps(result)).prevalence_bounds(), result.prevalence_bounds()
    )
    result.save(tmp_path / "fit", remove_data=True)
    assert str(rr.load(tmp_path / "fit").summary()) == str(result.summary())
    for method in ("parametric", "cases"):
        assert_allclose(result.bootstrap(100, method, rng=1).bse, result.bse, rtol=0.25)


def test_a_share_of_zero_is_a_boundary():
    counts = {"a": {1: 430, 0: 570}, "b": {1: 800, 0: 200}}
    with pytest.warns(BoundaryWarning, match="share"):
        result = rr.RRModel.from_counts(
            counts, design=TWO_ARMS, noncompliance=rr.AlwaysAnswer(0)
        ).fit()
    assert result.params["share"] == 0
    assert result.test_noncompliance() == (0, 1, 1)
    upper = result.conf_int().loc["share", 1]
    constrained = rr.RRModel.from_counts(
        counts, design={k: rr.AlwaysAnswer(0).mix(d, upper) for k, d in TWO_ARMS.items()}
    )
    assert 2 * (result.llf - constrained.fit().llf) == pytest.approx(
        stats.chi2.isf(0.05, 1), abs=1e-5
    )


def test_the_boundary_test_holds_its_level():
    rng, rule, probabilities = np.random.default_rng(3), rr.AlwaysAnswer(0), {"a": 0.44, "b": 0.79}
    pvalues = []
    for _ in range(400):
        counts = {
            arm: {1: (yes := rng.binomial(1000, p)), 0: 1000 - yes}
            for arm, p in probabilities.items()
        }
        model = rr.RRModel.from_counts(counts, design=TWO_ARMS, noncompliance=rule)
        pvalues.append(suppress_warnings(model.fit).test_noncompliance().pvalue)
    assert np.mean(np.less(pvalues, 0.1)) == pytest.approx(0.1, abs=3 * 0.015)


def test_every_model_recovers_simulated_truth():
    script = Path(__file__).parents[2] / "docs" / "examples" / "compliance_coverage.py"
    table = runpy.run_path(str(script))["main"](60)
    assert (table["coverage"] > 0.85).all()
    assert table["coverage"].mean() == pytest.approx(0.95, abs=0.025)
    assert (table["bias"].abs() < 3.5 * table["sd"] / np.sqrt(60)).all()


def test_sensitivity_equals_the_closed_form():
    result = rr.CrosswiseRR.from_counts({1: 650, 0: 350}, p=0.2).fit()
    shares = np.array([0, 0.1, 0.3])
    table = result.sensitivity(rr.RandomAnswer(), shares)
    assert_allclose(table["estimate"], ((0.65 - shares / 2) / (1 - shares) - 0.8) / -0.6)
    assert_allclose(table["std_err"], result.bse.item() / (1 - shares))
    assert table.index.tolist() == shares.tolist()


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (rr.AlwaysAnswer(0), IdentificationError, "prevalence, share.*two arms"),
        (rr.RandomAnswer(), IdentificationError, "anchor item"),
        (rr.AlwaysAnswer("no way"), ValueError, "'no way'"),
        (rr.AlwaysAnswer(0, arms="one"), ValueError, "'one'"),
        (rr.OtherMatrix(rr.Design(np.eye(2), answers=["a", "b"])), ValueError, "'a', 'b'"),
        (rr.AlwaysAnswer(0, formula="y ~ x"), ValueError, "right side"),
        (rr.UnknownRate(), ValueError, "pass it as 0"),
        (rr.OtherMatrix(np.eye(3)), ValueError, r"\(3, 3\)"),
        ("cheaters", TypeError, "'cheaters'"),
    ],
)
def test_bad_input(rule, error, message):
    with pytest.raises(error, match=message):
        rr.WarnerRR.from_counts({1: 450, 0: 550}, p=0.7, noncompliance=rule)


def test_one_arm_is_not_identified_by_the_shape_of_a_link(cheating):
    with pytest.raises(IdentificationError, match="two arms"):
        rr.WarnerRR.from_formula("y ~ x", cheating[0], p=0.8, noncompliance=rr.AlwaysAnswer(0))
    for formula, share in [("y ~ arm + x", None), ("y ~ x", "~ arm")]:
        rule = rr.AlwaysAnswer(0, formula=share)
        with pytest.raises(IdentificationError):
            rr.RRModel.from_formula(
                formula, cheating[0], design=TWO_ARMS, arm="arm", noncompliance=rule
            )


def test_another_design_is_aligned_by_its_labels(cheating):
    frame, result = cheating
    rule = rr.OtherMatrix(rr.Design([[0, 0], [1, 1]], answers=[1, 0], partial=True))
    custom = rr.RRModel.from_formula("y ~ x", frame, design=TWO_ARMS, arm="arm", noncompliance=rule)
    assert_allclose(custom.fit().params, result.params)


def test_a_ratio_test_allows_for_the_boundary(cheating):
    frame, result = cheating
    compliant = rr.RRModel.from_formula("y ~ x", frame, design=TWO_ARMS, arm="arm").fit()
    assert_allclose(result.compare_lr_test(compliant), result.test_noncompliance())


def test_the_anchor_is_coded_like_the_answer():
    y, anchor = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [470, 170, 260, 100], axis=1)
    compliant = rr.CrosswiseRR(y, p=0.2, noncompliance=rr.RandomAnswer(anchor)).fit()
    coded = rr.CrosswiseRR(
        2 - y, p=0.2, coding={1: 1, 2: 0}, noncompliance=rr.RandomAnswer(2 - anchor)
    )
    assert_allclose(coded.fit().params, compliant.params)


def test_sensitivity_names_shares_that_contradict_the_answers():
    result = rr.CrosswiseRR.from_counts({1: 650, 0: 350}, p=0.2).fit()
    with pytest.warns(BoundaryWarning, match="shares 0.6 .*contradict"):
        result.sensitivity(rr.AlwaysAnswer(0), [0, 0.6])
