import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import rrmodels as rr
from rrmodels.components.items import score_tests
from rrmodels.exceptions import InterpretationWarning

P = 0.6082
WARNER = rr.designs.warner(p=P)
ITEMS = ["k1", "k2", "k3", "k4"]
GRID = np.array(list(itertools.product([0, 1], repeat=5)))


def fit_model(data, items=ITEMS, terms="1", n_starts=10, **options):
    options.setdefault("design", WARNER)
    model = rr.LatentClassRR.from_formula(f"y ~ {terms}", data, items=items, **options)
    return suppress_warnings(model.fit, n_starts=n_starts)


@pytest.fixture(scope="module")
def data():
    return rr.datasets.simulate_latent_class(rng=3)


def count_patterns(data):
    return np.bincount(data[["y", *ITEMS]].to_numpy() @ 2 ** np.arange(4, -1, -1), minlength=32)


def compute_pattern_probabilities(logits, pair=(0, 0), direct_effect=0.0):
    """`logits` holds the prevalence, then (variables, truths). `pair` has a direct effect."""
    predictor = (
        GRID @ logits[1:].reshape(5, 2) + direct_effect * GRID[:, list(pair)].prod(axis=1)[:, None]
    )
    return special.softmax(predictor, axis=0) @ special.expit([-logits[0], logits[0]])


def get_logits(result):
    probabilities = special.logit([1 - P, P, *result.params.iloc[1:]])
    return np.concatenate([[result.params["Intercept"]], probabilities])


def test_link_and_fit_tests_follow_their_definitions(data):
    result, counts = fit_model(data), count_patterns(data)
    free = optimize.minimize(
        lambda v: -counts @ np.log(compute_pattern_probabilities(v)), get_logits(result)
    )
    statistic = 2 * (-free.fun - result.llf)
    assert_allclose(result.link_test(), [statistic, stats.chi2.sf(statistic, 2), 2], atol=1e-5)
    expected = len(data) * compute_pattern_probabilities(get_logits(result))
    for kind, power in [(None, 0), ("deviance", 0), ("pearson", 1)]:
        test = stats.power_divergence(counts + 1e-300, expected, ddof=9, lambda_=power)
        assert_allclose(result.gof(kind), [*test, 22], rtol=1e-8)


def test_pairwise_residuals_are_score_tests_of_a_direct_effect(data):
    result, counts = fit_model(data), count_patterns(data)
    table, logits = result.pairwise_residuals(), get_logits(result)
    probabilities = compute_pattern_probabilities(logits)
    steps = 1e-5 * np.eye(12)[[0, *range(3, 12)]]
    for pair, residual in zip(itertools.combinations(range(5), 2), table["residual"], strict=True):

        def compute_logs(step, pair=pair):
            perturbed = logits + step[:11]
            if pair[0] == 0:
                # The direct effect must preserve the design's answer probabilities.
                perturbed[1:3] -= step[11] * special.expit(logits[1:].reshape(5, 2)[pair[1]])
            return np.log(compute_pattern_probabilities(perturbed, pair, step[11]))

        scores = np.array([(compute_logs(step) - compute_logs(-step)) / 2e-5 for step in steps])
        variance = np.linalg.inv(len(data) * (scores * probabilities) @ scores.T)[-1, -1]
        assert residual == pytest.approx(scores[-1] @ counts * variance**0.5, abs=1e-4)
    assert table.index[0] == ("y", "k1")
    assert table["pvalue_adjusted"].min() == pytest.approx(min(1, 10 * table["pvalue"].min()))


def test_simulated_expectations_agree_with_exact_ones(data, monkeypatch):
    frame = data.assign(k3=data["k3"].where(data.index % 4 > 0))
    exact = fit_model(frame).pairwise_residuals()
    monkeypatch.setattr(
        score_tests.ScoreTests,
        "is_small",
        property(lambda self: False, lambda self, value: None),
        raising=False,
    )
    simulated = fit_model(frame).pairwise_residuals()
    assert not simulated.equals(exact)
    assert_allclose(simulated["residual"], exact["residual"], rtol=0.1)


def test_unrelated_classes_are_reported(simulated):
    result = fit_model(simulated.read_csv("simulated_latent_unrelated.csv"))
    biased = simulated.exact["simulated_latent_unrelated"]["latent_class_prevalence_which_is_wrong"]
    model, answers_only = result.compare_prevalence()["estimate"]
    assert model == pytest.approx(biased, abs=1e-6)
    assert answers_only == pytest.approx(
        np.clip((result.model.endog.mean() - 1 + P) / (2 * P - 1), 0, 1)
    )
    assert result.link_test().pvalue < 1e-8
    text = " ".join(str(result.summary()).split())
    assert "The classes are not the trait" in text and "masked answers alone" in text
    with pytest.warns(InterpretationWarning, match="The classes are not the trait"):
        result.classify()


def test_the_link_test_holds_its_level():
    surveys = (rr.datasets.simulate_latent_class(rng=seed) for seed in range(100))
    pvalues = np.array([fit_model(data, n_starts=1).link_test().pvalue for data in surveys])
    assert (pvalues < 0.05).sum() <= 10
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_tests_allow_for_the_sample_design():
    """Each row has a frequency of 4, which inflates a test that ignores the clusters."""
    pvalues = []
    for seed in range(40):
        data = rr.datasets.simulate_latent_class(1500, rng=seed).rename_axis("id").reset_index()
        result = fit_model(
            data.assign(n=4), n_starts=1, freq_weights="n", survey=rr.Survey(psu="id")
        )
        pair = result.pairwise_residuals()["pvalue"].iloc[0]
        pvalues.append([result.link_test().pvalue, result.gof().pvalue, pair])
    assert (np.sum(np.array(pvalues) < 0.05, axis=0) <= 6).all()
    assert_allclose(np.mean(pvalues, axis=0), 0.5, atol=0.15)


@pytest.mark.parametrize("unrelated", [False, True])
def test_link_test_with_arms_weights_and_designs_that_vary_by_row(unrelated):
    data = rr.datasets.simulate_latent_class(unrelated=unrelated, rng=2)
    rng = np.random.default_rng(0)
    weighted = fit_model(data.assign(w=rng.uniform(1, 3, len(data))), survey=rr.Survey(weights="w"))
    assert (weighted.link_test().pvalue < 0.001) == unrelated
    for probabilities, df in [([0.3, 0.8], 4), (np.linspace(0.1, 0.9, 20), 2)]:
        data["p"] = rng.choice(probabilities, len(data))
        data["y"] = np.where(rng.random(len(data)) < data["p"], data["truth"], 1 - data["truth"])
        designs = {p: rr.designs.warner(p=p) for p in probabilities}
        test = fit_model(data, design=designs, arm="p").link_test()
        assert test.df == df and (test.pvalue < 0.001) == unrelated


def test_local_dependence_is_detected():
    data = rr.datasets.simulate_latent_class(n_noise=3, rng=0)
    data["k6"] = data["k6"].where(data.index % 5 > 0, data["k5"])
    data["k7"] += data.index % 2
    result = fit_model(data, [f"k{j}" for j in range(1, 8)])
    table = result.pairwise_residuals()
    assert table.index[table["pvalue_adjusted"] < 0.01].tolist() == [("k5", "k6")]
    assert table.loc[("k5", "k6"), "residual"] > 5
    assert table.loc[("k5", "k7"), "df"] == 2 and pd.isna(table.loc[("k5", "k7"), "residual"])
    assert result.gof().pvalue < 0.001
    assert "does not fit" in " ".join(str(result.summary()).split())


def test_one_item_leaves_no_degrees_of_freedom(data):
    result = fit_model(data, ["k2"])
    with pytest.raises(ValueError, match="no link test"):
        result.link_test()
    with pytest.raises(ValueError, match="no test of fit"):
        result.gof()
    assert "There is no link test" in str(result.summary())
    assert fit_model(data, ["k1", "k2"]).link_test().df == 2


def test_there_is_no_link_test_if_nobody_answered_two_items(data):
    is_odd = data.index % 2 == 1
    result = fit_model(
        data.assign(k1=data["k1"].where(is_odd), k2=data["k2"].mask(is_odd)), ITEMS[:2]
    )
    with pytest.raises(ValueError, match="no link test"):
        result.link_test()
    assert "There is no link test" in str(result.summary())


def test_items_of_pure_noise_trigger_a_warning(data):
    for seed in range(6):
        noise = np.random.default_rng(seed).random((1000, 4)) < 0.4
        frame = pd.DataFrame(noise.astype(int), columns=ITEMS).assign(y=data["y"])
        result = fit_model(frame)
        counts = np.array([noise.sum(axis=0), (~noise).sum(axis=0)])
        null = (
            rr.RRModel(frame["y"], design=WARNER).fit().llf
            + special.xlogy(counts, counts / 1000).sum()
        )
        text = f"unrelated items (likelihood ratio {2 * (result.llf - null):.1f})"
        with pytest.warns(InterpretationWarning, match="unrelated items"):
            result.classify()
        result.remove_data()
        assert text in " ".join(str(result.summary()).split())
    assert "unrelated" not in str(fit_model(data).summary())


@pytest.mark.parametrize("n_values", [3, 1500])
def test_the_fit_test_does_not_depend_on_the_order_of_the_rows(n_values):
    data = rr.datasets.simulate_latent_class(1500).assign(x=np.arange(1500) % n_values)
    tests = [fit_model(rows, terms="x").gof("pairs") for rows in (data, data.iloc[::-1])]
    assert_allclose(*tests, rtol=1e-6)
