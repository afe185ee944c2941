"""The convention of one design, arm or column is never applied to another."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import rrmodels as rr
from rrmodels import designs
from rrmodels.components.noncompliance.estimands import build_mean_share
from rrmodels.reporting.summary import format_metadata
from rrmodels.reporting.tables import Table, escape_latex

CROSSWISE = designs.crosswise(p=0.2)
CROSSWISE_ARMS = designs.extended_crosswise(p=0.2, arms=("a", "b"))
STORED_COUNTS = {"a": {2: 610, 1: 390}, "b": {2: 290, 1: 710}}
CODING = {1: 0, 2: 1}
LIE_ARMS = {"a": designs.mangat(p=0.3), "b": designs.mangat(p=0.9), "c": designs.direct()}


def get_notes(result):
    return " ".join(result.summary().notes)


def test_unknown_answers_get_no_suggested_coding():
    with pytest.raises(ValueError, match=r"1 \(both or neither.*coding=\{1: \.\.\., 2: \.\.\.\}"):
        rr.CrosswiseRR([1] * 230 + [2] * 770, p=0.2)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([f"person{i}@example.org" for i in range(50)], "50 distinct values of type str"),
        (list(range(7700, 7750)), "50 distinct values of type int"),
        (["yes", "no", "my colleague person7 and I did it last year"], "1 distinct value of"),
    ],
)
def test_identifiers_and_free_text_are_not_listed(values, expected):
    for call in (
        lambda: rr.CrosswiseRR(values, p=0.2),
        lambda: CROSSWISE.simulate(values[2:] + values[:2] * (len(values) > 3)),
    ):
        with pytest.raises(ValueError, match=expected) as caught:
            call()
        assert "person" not in str(caught.value)
        assert "77" not in str(caught.value)


def test_summaries_state_coding_and_meanings():
    data = rr.datasets.simulate_latent_class(600)
    data["y"] += 1
    options = {"design": designs.crosswise(p=0.6082), "coding": CODING}
    model = rr.RRModel(data["y"], **options)
    screening = rr.screen_items(data, "y", ["k1"], **options)
    for result in (model.fit(), model.fit_bayes(rng=1), screening):
        notes = get_notes(pickle.loads(pickle.dumps(result)))
        assert "1 (both or neither is true)" in notes
        assert "stored 1 is answer 0, stored 2 is answer 1" in notes


def test_scrambled_summary_states_the_coding():
    model = rr.ScrambledRR([1, 2, 4, -9], design=designs.unscrambled(), coding={-9: 0, 99: pd.NA})
    notes = get_notes(pickle.loads(pickle.dumps(model.fit())))
    assert "stored -9 is answer 0, stored 99 is missing" in notes


def test_anchor_is_answered_at_random_only_in_the_named_arms():
    # Expected counts at prevalence 0.1, with share 0.25 in arm a and none in arm b.
    probabilities = {"a": (0.68, 0.725), "b": (0.74, 0.8)}
    rows = [
        (arm, y, anchor, round(1e4 * (p if y else 1 - p) * (q if anchor else 1 - q)))
        for arm, (p, q) in probabilities.items()
        for y in (0, 1)
        for anchor in (0, 1)
    ]
    data = pd.DataFrame(rows, columns=["arm", "y", "anchor", "n"])
    arms = dict.fromkeys("ab", CROSSWISE)
    rule = rr.RandomAnswer("anchor", anchor_design=CROSSWISE, arms="a")
    options = {"design": arms, "arm": "arm", "freq_weights": "n", "noncompliance": rule}
    result = rr.RRModel.from_formula("y ~ 1", data, **options).fit()
    prevalence = result.prevalence().iloc[0]
    assert_allclose([prevalence["estimate"], result.params["share"]], [0.1, 0.25], atol=1e-6)
    planned = rr.planning.standard_error(
        arms, prevalence=0.1, n=20_000, noncompliance=rule, share=0.25
    )
    assert planned == pytest.approx(prevalence["std_err"], rel=1e-4)


def test_yes_is_answer_one_unless_coding_inverts_it():
    result = rr.CrosswiseRR.from_counts({"yes": 770, "no": 230}, p=0.2).fit()
    assert "yes and true read as 1" in get_notes(result)
    inverted = rr.CrosswiseRR.from_counts(
        {"no": 770, "yes": 230}, p=0.2, coding={"yes": 0, "no": 1}
    )
    assert_allclose([result.params.item(), inverted.fit().params.item()], 0.05)


def test_meanings_survive_product_and_mix_and_vary_by_arm():
    assert rr.AlwaysAnswer(0).mix(CROSSWISE, 0.1).meanings == CROSSWISE.meanings
    custom = rr.Design(np.eye(2), meanings={1: "circle", 0: "square"})
    assert custom == designs.direct()
    counts = {(0, 0): 30, (0, 1): 20, (1, 0): 60, (1, 1): 25}
    notes = get_notes(
        rr.RRModel.from_counts(counts, design=designs.product(CROSSWISE, custom)).fit()
    )
    assert "item 1: 0 (exactly one" in notes
    assert "item 2: 0 (square), 1 (circle)" in notes
    counts = {"a": {0: 35, 1: 65}, "b": {0: 75, 1: 25}}
    notes = get_notes(rr.RRModel.from_counts(counts, design={"a": CROSSWISE, "b": custom}).fit())
    assert "Answers in arm b: 0 (square)" in notes
    with pytest.raises(ValueError, match="meanings must give a value for each"):
        rr.Design(np.eye(2), meanings=["one"])


def test_always_answer_is_unambiguous_under_coding():
    def fit_model(rule):
        options = {"design": CROSSWISE_ARMS, "coding": CODING, "noncompliance": rule}
        return rr.RRModel.from_counts(STORED_COUNTS, **options).fit()

    baseline = fit_model(None)
    for call in (fit_model, baseline.sensitivity):
        with pytest.raises(ValueError, match=r"ambiguous.*refers_to='data'.*refers_to='design'"):
            call(rr.AlwaysAnswer(1))
        with pytest.raises(ValueError, match="needs a stored value"):
            call(rr.AlwaysAnswer(7, refers_to="data"))
    result = fit_model(rr.AlwaysAnswer(1, refers_to="data"))
    # The two arms' proportions of answer 1 sum to 1 - share.
    assert result.params["share"] == pytest.approx(1 - 0.61 - 0.29)
    assert "answers 0 (exactly one statement is true)" in get_notes(result)
    assert_allclose(
        baseline.sensitivity(rr.AlwaysAnswer(1, refers_to="design"), [0.1]),
        baseline.sensitivity(rr.AlwaysAnswer(2, refers_to="data"), [0.1]),
    )


def test_always_answer_is_unambiguous_for_pairs():
    answers = np.repeat([[1, 1], [1, 2], [2, 1], [2, 2]], [40, 30, 20, 10], axis=0)
    design = designs.product(designs.direct(), designs.direct())
    result = rr.RRModel(answers, design=design, coding=CODING).fit()
    with pytest.raises(ValueError, match="ambiguous"):
        result.sensitivity(rr.AlwaysAnswer((1, 1)))
    table = result.sensitivity(rr.AlwaysAnswer((1, 1), refers_to="data"), [0.2])
    assert_allclose(table["estimate"], np.array([20, 30, 20, 10]) / 80, atol=1e-7)


def test_anchor_does_not_inherit_an_ambiguous_coding():
    y, anchor = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [470, 170, 260, 100], axis=1)
    with pytest.raises(ValueError, match=r"ambiguous.*anchor_coding=\{\}"):
        rr.CrosswiseRR(y + 1, p=0.2, coding=CODING, noncompliance=rr.RandomAnswer(anchor))
    rule = rr.RandomAnswer(anchor, anchor_coding={})
    result = rr.CrosswiseRR(y + 1, p=0.2, coding=CODING, noncompliance=rule).fit()
    assert result.params["share"] == pytest.approx((0.8 - 0.73) / (0.8 - 0.5))
    assert "Its coding: stored values are the answers" in get_notes(result)
    with pytest.raises(ValueError, match=r"both or neither.*anchor_coding=\{1: \.\.\."):
        rr.CrosswiseRR(y, p=0.2, noncompliance=rr.RandomAnswer(anchor + 1))


def test_lie_detector_applies_only_to_mangat_arms():
    arms = {"direct": designs.direct(), "masked": designs.crosswise(p=0.25)}
    counts = {"direct": {1: 150, 0: 350}, "masked": {1: 250, 0: 250}}

    def fit_model(rule):
        return rr.RRModel.from_counts(counts, design=arms, noncompliance=rule).fit()

    def plan_survey(rule):
        return rr.planning.standard_error(arms, prevalence=0.5, n=99, noncompliance=rule, share=0.4)

    for call in (fit_model, fit_model(None).sensitivity, plan_survey):
        for rule in (rr.LieDetector(), rr.LieDetector(arms="masked")):
            with pytest.raises(ValueError, match="arms="):
                call(rule)
    assert_allclose(fit_model(rr.LieDetector(arms="direct")).params, [0.5, 0.4])
    arms["direct"], counts["direct"] = designs.mangat(p=0.8), {1: 200, 0: 300}
    assert_allclose(fit_model(rr.LieDetector()).params, [0.5, 0.4])


@pytest.mark.parametrize(
    ("rule", "design"),
    [
        (rr.LieDetector(), designs.mangat(p=0.8)),
        (rr.UnknownRate(), designs.unrelated_question(p=0.7, p_innocuous=0)),
    ],
)
def test_rules_find_no_by_its_label(rule, design):
    reordered = rr.Design(design.matrix[::-1], answers=["yes", "no"])
    assert_allclose(rule.other(reordered), rule.other(design)[::-1])


def fit_simulated(rule, arms):
    """Return a fit with a formula for the share, and each row's fitted probabilities."""
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"x": rng.normal(size=3000), "arm": rng.choice(list(arms), 3000), "y": 0})
    data["x"] += data["arm"] == "c"
    truth = rng.random(3000) < special.expit(data["x"])
    departs = rng.random(3000) < special.expit(data["x"] - 1)
    for label, design in arms.items():
        other = rr.Design(rule.other(design, label), partial=True)
        answers = np.where(departs, other.simulate(truth, rng), design.simulate(truth, rng))
        data["y"] += answers * (data["arm"] == label)
    result = rr.RRModel.from_formula(
        "y ~ x", data, design=arms, arm="arm", noncompliance=rule
    ).fit()
    trait, share = special.expit(result.params.to_numpy().reshape(2, 2) @ result.model.exog.T)
    return result, trait, share, (data["arm"] != "c").to_numpy()


def test_lie_detector_share_is_averaged_over_carriers_in_its_arms():
    result, trait, share, is_affected = fit_simulated(rr.LieDetector(formula="~ x"), LIE_ARMS)
    row = pickle.loads(pickle.dumps(result)).noncompliance_share().iloc[0]
    assert row["estimate"] == pytest.approx(np.average(share, weights=trait * is_affected))
    assert row["ci_upper"] - row["ci_lower"] == pytest.approx(2 * 1.96 * row["std_err"], rel=0.03)
    quantity, step = build_mean_share(result.analysis, 0), 1e-6 * np.eye(4)
    point = quantity(result.analysis.estimate.params[None], np.zeros(1, int))
    above, below = (
        quantity(result.analysis.estimate.params + s, np.zeros(4, int)) for s in (step, -step)
    )
    assert_allclose(point.gradient[0], (above.value - below.value) / 2e-6, atol=1e-8)
    assert_allclose(point.hessian[0], (above.gradient - below.gradient) / 2e-6, atol=1e-8)


def test_share_and_bounds_respect_arms():
    rule = rr.AlwaysAnswer(0, formula="~ x", arms=["a", "b"])
    result, trait, share, is_affected = fit_simulated(rule, LIE_ARMS)
    assert result.noncompliance_share()["estimate"].item() == pytest.approx(
        share[is_affected].mean()
    )
    lower = np.mean(trait * (1 - share * is_affected))
    assert_allclose(
        result.prevalence_bounds()["estimate"], [lower, lower + np.mean(share * is_affected)]
    )
    assert "in arms 'a', 'b'" in get_notes(result)


def test_unknown_rate_is_averaged_over_arms_that_ask_the_harmless_question():
    arms = {
        arm: designs.unrelated_question(p=p, p_innocuous=0)
        for arm, p in zip("abc", (0.3, 0.7, 1), strict=True)
    }
    result, _, rate, is_affected = fit_simulated(rr.UnknownRate(formula="~ x"), arms)
    assert result.noncompliance_share()["estimate"].item() == pytest.approx(
        rate[is_affected].mean()
    )


def test_check_design_accepts_two_columns():
    def simulate_answers(truth, rng):
        return np.column_stack([CROSSWISE.simulate(truth >= k, rng) for k in (1, 2)])

    pair = designs.product(CROSSWISE, CROSSWISE)
    design = rr.Design(pair.matrix[:, [0, 2, 3]], pair.answers)
    table = rr.testing.check_design(design, respond=simulate_answers)
    assert_allclose(table["estimate"], table["truth"], atol=0.03)
    with pytest.raises(AssertionError, match="disagrees"):
        rr.testing.check_design(design, respond=lambda *a: simulate_answers(*a)[:, ::-1])


def test_latex_keeps_numeric_labels_as_text():
    latex = Table([["inf", "inf"], ["1e+05", "2"]], ["", "-inf"], "inf").as_latex_tabular()
    assert latex.count(r"\infty") == 1
    assert "1e+05" in latex
    latex = format_metadata([("Dep. Variable", "inf"), ("AIC", "inf")], "").as_latex_tabular()
    assert r"Dep. Variable: & inf & AIC: & $\infty$" in latex


def test_latex_escapes_every_greek_letter():
    letters = "".join(filter(str.isalpha, map(chr, range(0x386, 0x3CF))))
    assert escape_latex(letters).isascii()
    assert escape_latex("\u03a9\u0391\u03c2\u03c9") == r"$\Omega$$\mathrm{A}$$\varsigma$$\omega$"
