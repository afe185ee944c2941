import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.stats import proportion

import rrmodels as rr
from rrmodels.exceptions import IdentificationError
from rrmodels.planning import compare_designs, most_precise, power, sample_size, standard_error

D = rr.designs
DIRECT, CROSSWISE = D.direct(), D.crosswise(p=0.25)
FORCED = D.forced_response(p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6)
MULTILEVEL, LEVELS = D.multilevel(cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4), [0.4, 0.3, 0.2, 0.1]
UNRELATED = {p: D.unrelated_question(p=p, p_innocuous=0) for p in (0.7, 0.3)}


def test_sample_sizes_for_a_margin():
    assert sample_size(DIRECT, prevalence=0.1, margin=0.03) == 385
    assert sample_size(CROSSWISE, prevalence=0.1, margin=0.03) == 3586
    assert sample_size(DIRECT, prevalence=[0.1, 0.5], margin=0.03).tolist() == [385, 1068]


@given(st.floats(0.55, 1), st.floats(0, 1))
def test_warners_variance(p, prevalence):
    variance = prevalence * (1 - prevalence) + p * (1 - p) / (2 * p - 1) ** 2
    actual = standard_error(D.warner(p=p), prevalence=prevalence, n=100)
    assert_allclose(100 * actual**2, variance, rtol=1e-6, atol=1e-8)


def test_power_matches_reference_packages(reference):
    entry = reference.peers["power"]
    expected, exact = [result["power"] for result in entry["results"]], entry["independent"]
    unrelated = D.unrelated_question(p=0.7, p_innocuous=0.25)
    actual = [
        power(FORCED, prevalence=0.2, n=200, alpha=0.01, alternative="larger"),
        power(D.warner(p=0.75), prevalence=0.2, null=0.1, n=1000),
        power(unrelated, prevalence=0.15, null=0.05, n=500),
    ]
    assert_allclose(actual, expected[:3], rtol=1e-8)
    plan = {"prevalence": 0.1, "alternative": "larger"}
    assert sample_size(FORCED, power=0.8, **plan) == exact["last_case_smallest_n_with_power_80"]
    assert_allclose(power(FORCED, n=205, **plan), exact["last_case_power_at_rr_n"], rtol=1e-8)
    unknown = {"noncompliance": rr.UnknownRate(), "share": 0.25}
    error = standard_error(UNRELATED, prevalence=0.15, n=1000, **unknown)
    assert_allclose(error, exact["unrelated_unknown_se_correct"], rtol=1e-8)


@pytest.mark.parametrize("alternative", ["two-sided", "larger", "smaller"])
@pytest.mark.parametrize("ratio", [1, 2.5])
def test_two_samples_are_two_proportions_of_answers(alternative, ratio):
    expected = proportion.power_proportions_2indep(
        2 / 3 * 0.04, 1 / 6 + 2 / 3 * 0.2, 700, ratio, alternative=alternative
    )
    plan = {"prevalence": 0.24, "baseline": 0.2, "n": 700, "ratio": ratio}
    assert_allclose(power(FORCED, alternative=alternative, **plan), expected.power)
    assert_allclose(standard_error(FORCED, **plan), expected.std_alt / np.sqrt(700) * 1.5)


def test_a_true_null_is_rejected_at_the_level():
    assert_allclose(power(FORCED, prevalence=0.2, null=0.2, n=500), 0.05)
    pair = {"prevalence": 0.3, "baseline": 0.1, "baseline_design": DIRECT}
    assert_allclose(power(FORCED, null=0.2, n=500, **pair), 0.05)
    assert_allclose(power(FORCED, prevalence=0, n=500), 0.025)


def test_answer_impossible_under_null_rejects_it():
    assert_allclose(power(DIRECT, prevalence=0.1, n=[1, 16]), [0.1, 1 - 0.9**16])
    assert_allclose(power(D.triangular(p=0.5), prevalence=0.9, null=1, n=10), 1 - 0.95**10)


def compute_expected_counts(arms, proportions, sizes):
    return {
        arm: dict(zip(design.answers, np.round(size * design.matrix @ proportions), strict=True))
        for (arm, design), size in zip(arms.items(), sizes, strict=True)
    }


def test_standard_errors_match_fit_to_expected_counts():
    arms = {
        name: D.combination(p=[0.2, 0.3, 0.5], questionnaire=name)
        for name in ("main", "supplement")
    }
    result = rr.RRModel.from_counts(
        compute_expected_counts(arms, LEVELS, [3000, 1000]), design=arms
    ).fit()
    plan = {"prevalence": LEVELS, "n": 4000, "allocation": {"supplement": 1, "main": 3}}
    assert_allclose(standard_error(arms, **plan), result.bse, rtol=1e-6)
    assert_allclose(standard_error(arms, category=(1, 1), **plan), result.bse.iloc[2], rtol=1e-6)


def test_standard_error_with_noncompliance_matches_fit():
    arms = {p: D.forced_response(p_truth=1 - p, p_yes=p, p_no=0) for p in (0.25, 0.75)}
    rule = rr.AlwaysAnswer(0)
    mixed = {arm: rule.mix(design, 0.2) for arm, design in arms.items()}
    counts = compute_expected_counts(mixed, [0.7, 0.3], [1000, 1000])
    result = rr.RRModel.from_counts(counts, design=arms, noncompliance=rule).fit()
    planned = standard_error(arms, prevalence=0.3, n=2000, noncompliance=rule, share=0.2)
    assert_allclose(planned, result.bse["prevalence"], rtol=1e-6)


def test_standard_error_with_anchor_matches_delta_method():
    def estimate_prevalence(yes, anchor):
        return 0.5 + (yes - 0.5) / (anchor - 0.5) * 0.25 / -0.5

    yes, anchor = 0.8 * 0.65 + 0.1, 0.8 * 0.75 + 0.1
    gradient = [
        estimate_prevalence(yes + 1e-20j, anchor).imag,
        estimate_prevalence(yes, anchor + 1e-20j).imag,
    ]
    variance = np.square(gradient) @ [yes * (1 - yes), anchor * (1 - anchor)] * 1e40
    plan = {"noncompliance": rr.RandomAnswer("anchor"), "share": 0.2}
    assert_allclose(standard_error(CROSSWISE, prevalence=0.2, n=1, **plan) ** 2, variance)


def test_finite_population_correction_and_design_effect():
    noise = 0.25 * 0.75 / 0.5**2
    assert_allclose(
        standard_error(CROSSWISE, prevalence=0.1, n=900, population=900) ** 2, noise / 900
    )
    assert sample_size(DIRECT, prevalence=0.5, margin=0.05, population=1000) == 278
    assert sample_size(CROSSWISE, prevalence=0.1, margin=0.03, design_effect=2) == 7171
    with pytest.raises(ValueError, match="the entire population"):
        sample_size(CROSSWISE, prevalence=0.1, margin=0.03, population=900)


@given(st.floats(0.02, 0.5), st.floats(0.5, 0.99), st.sampled_from([None, 0.55]))
def test_a_sample_size_is_the_smallest_with_the_power(prevalence, target_power, baseline):
    plan = {"prevalence": prevalence, "baseline": baseline}
    n = sample_size(CROSSWISE, power=target_power, **plan)
    assert power(CROSSWISE, n=n, **plan) >= target_power > power(CROSSWISE, n=n - 1, **plan)


def test_a_margin_holds_for_every_category():
    n = sample_size(MULTILEVEL, prevalence=LEVELS, margin=0.03)
    max_std_err = standard_error(MULTILEVEL, prevalence=LEVELS, n=[n - 1, n]).max(axis=1)
    assert max_std_err[n] <= 0.03 / stats.norm.isf(0.025) < max_std_err[n - 1]
    # The lowest level is asked directly.
    plan = {"null": 0.35, "n": 500}
    actual = power(MULTILEVEL, prevalence=LEVELS, category=0, **plan)
    assert_allclose(actual, power(DIRECT, prevalence=0.4, **plan))


def test_curves_are_broadcast():
    curves = power(FORCED, prevalence=[[0.1], [0.2]], n=[100, 200, 300])
    assert curves.shape == (2, 3)
    assert curves[1, 0] == pytest.approx(power(FORCED, prevalence=0.2, n=100))


def test_power_with_an_unknown_rate_is_that_of_the_likelihood_ratio_test():
    plan = {"prevalence": 0.15, "null": 0.05, "noncompliance": rr.UnknownRate(), "share": 0.25}
    n, rate = 380, np.linspace(0.01, 0.99, 500)
    yes = np.arange(n + 1)[:, None]
    first, second = (
        2 * (special.rel_entr(yes, n * p_yes) + special.rel_entr(n - yes, n * (1 - p_yes)))
        for p_yes in (0.7 * 0.05 + 0.3 * rate, 0.3 * 0.05 + 0.7 * rate)
    )
    rejects = np.array([(deviance + second).min(axis=1) for deviance in first]) > stats.chi2.isf(
        0.05, 1
    )
    exact = stats.binom.pmf(yes.T, n, 0.18) @ rejects @ stats.binom.pmf(yes, n, 0.22)
    assert_allclose(power(UNRELATED, n=2 * n, **plan), exact, atol=0.015)


def test_planned_power_agrees_with_simulated_power():
    example = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/power_check.py"))
    table = example["main"](n_replicates=75)
    differences = table["simulated"] - table["planned"]
    assert differences.abs().max() < 3 * np.sqrt(0.16 / 75)


def test_comparison_computes_break_even_with_direct_question():
    designs = [DIRECT, CROSSWISE, D.triangular(p=0.25), D.warner(p=0.51)]
    table = compare_designs(designs, prevalence=0.1, n=1000, underreporting=0.3)
    assert_allclose(table["epsilon"], [np.inf, np.log(3), np.inf, np.log(51 / 49)])
    assert_allclose(table["max_posterior"][:3], [1, 0.25, 0.1 / 0.325])
    assert table["exposed"].tolist() == [1, 0, 0, 0]
    row = table.loc[CROSSWISE.name]
    assert_allclose(row["relative_n"], 0.84 / 0.09)

    def compute_direct_mse(denial_rate, n):
        yes = np.arange(n + 1)
        return stats.binom.pmf(yes, n, 0.1 * (1 - denial_rate)) @ (yes / n - 0.1) ** 2

    assert_allclose(compute_direct_mse(row["break_even"], 1000), 0.84 / 1000)
    n = row["break_even_n"]
    assert compute_direct_mse(0.3, n) > 0.84 / n
    assert compute_direct_mse(0.3, n - 1) <= 0.84 / (n - 1)
    assert table["break_even"].iloc[0] == 0
    assert np.isnan(table["break_even"].iloc[3])


def test_epsilon_is_the_maximum_over_arms():
    table = compare_designs({"both": {1: CROSSWISE, 2: FORCED}}, prevalence=0.1, n=1000)
    assert_allclose(table.loc["both", "epsilon"], np.log(5))


@pytest.mark.parametrize("epsilon", [0.05, 1, 6])
@pytest.mark.parametrize("family", [D.forced_response, D.unrelated_question, rr.WarnerRR])
def test_under_epsilon_the_best_binary_design_is_warners(family, epsilon):
    design = most_precise(family, prevalence=0.2, epsilon=epsilon).design
    assert_allclose(design.matrix, D.local_privacy(epsilon=epsilon, categories=2).matrix, atol=1e-6)
    assert design.privacy().epsilon <= epsilon


def test_optimum_under_max_posterior_has_zero_p_no():
    best = most_precise(D.forced_response, prevalence=0.1, max_posterior=0.4)
    assert_allclose(list(best.settings.values()), [5 / 6, 1 / 6, 0], atol=1e-6)
    for limit in [{"fixed": {"p_no": 0.05}}, {"bounds": {"p_no": (0.05, 1)}}]:
        best = most_precise(D.forced_response, prevalence=0.1, max_posterior=0.4, **limit)
        assert_allclose(best.settings["p_yes"], 0.95 / 6, atol=1e-6)


def test_optimum_is_more_precise_than_grid_search():
    def make_design(a, b, c):
        return D.multilevel(cards=(a, b, c), n_levels=3)

    plan = {"prevalence": [0.5, 0.3, 0.2], "category": 2}
    best = most_precise(make_design, max_posterior=0.6, **plan).design
    steps = np.linspace(0.02, 0.98, 17)
    grid = [make_design(a, b, 1 - a - b) for a in steps for b in steps if a + b < 0.999]
    table = compare_designs([best, *grid], n=1, **plan).query("max_posterior <= 0.6")
    assert len(table) > 1
    assert table["std_err"].idxmin() == best.name


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"design": "warner"}, TypeError, "must be a Design"),
        ({"design": {1: FORCED, 2: MULTILEVEL}}, ValueError, "same truths"),
        ({"design": MULTILEVEL, "prevalence": LEVELS}, ValueError, "pass category="),
        ({"prevalence": 10}, ValueError, "For 10%, write 0.1"),
        ({"prevalence": np.nan}, ValueError, "finite"),
        ({"n": [100, 0]}, ValueError, "n must be positive, got 0"),
        ({"alpha": 5}, ValueError, "alpha must be"),
        ({"alternative": "greater"}, ValueError, "'larger'"),
        ({"alternative": "smaller"}, ValueError, "No prevalence is smaller"),
        ({"deff": 2}, TypeError, "unknown keyword 'deff'.*design_effect"),
        ({"ratio": 2}, ValueError, "baseline="),
        ({"population": 50}, ValueError, "exceeds population"),
        ({"allocation": [1, 1]}, ValueError, "dict of designs"),
        ({"design": UNRELATED, "allocation": [1, -1]}, ValueError, "relative sizes"),
        ({"share": 0.1}, ValueError, "go together"),
        ({"noncompliance": rr.AlwaysAnswer(0), "share": 0.1}, IdentificationError, "two different"),
    ],
)
def test_invalid_assumptions_raise(overrides, error, message):
    with pytest.raises(error, match=message):
        power(**{"design": FORCED, "prevalence": 0.1, "n": 100} | overrides)


@pytest.mark.parametrize(
    ("function", "first", "options", "message"),
    [
        (sample_size, FORCED, {}, "either margin= or power="),
        (sample_size, FORCED, {"margin": 3}, "For 3%, write 0.03"),
        (sample_size, FORCED, {"margin": 0.03, "null": 0.2}, "require power="),
        (sample_size, FORCED, {"power": 0.8, "null": 0.1}, "No sample size"),
        (sample_size, FORCED, {"power": 0.8, "null": 0.2, "alternative": "larger"}, "is -0.1"),
        (sample_size, FORCED, {"power": 1}, "between alpha"),
        (compare_designs, FORCED, {"n": 100}, "a list of designs"),
        (compare_designs, [FORCED, FORCED], {"n": 100}, "duplicate names"),
        (most_precise, D.warner, {}, "needs a privacy limit"),
        (most_precise, FORCED, {"epsilon": 1}, "must be a function"),
        (most_precise, D.triangular, {"epsilon": 1}, "No design of this family"),
        (most_precise, D.kuk, {"epsilon": 1}, "draws must be an integer.*fixed="),
        (most_precise, D.warner, {"epsilon": 1, "bounds": {"q": (0, 1)}}, "unknown keyword 'q'"),
    ],
)
def test_invalid_targets_raise(function, first, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(first, prevalence=0.1, **options)
