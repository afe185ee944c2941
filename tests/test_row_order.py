"""Deterministic results are the same for sorted, shuffled and counted rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import stats

import rrmodels as rr

DESIGN = rr.designs.warner(p=0.85)


def simulate_rows(seed, row_count=500):
    """Return simulated rows, of which the first 40 occur up to 8 times."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "z": rng.lognormal(size=row_count),
            "b": rng.integers(2, size=row_count),
            "level": rng.integers(6, size=row_count),
            "group": rng.integers(60, size=row_count),
            "p": rng.uniform(0.75, 0.95, row_count),
            "arm_p": rng.choice([0.15, 0.85], row_count),
        }
    )
    truth = rng.logistic(size=row_count) + rng.normal(size=60)[data.group] < data.x - 0.5
    data["y"] = DESIGN.simulate(truth, rng)
    data["arm_y"] = np.where(data.arm_p > 0.5, data.y, 1 - data.y) * (rng.random(row_count) > 0.1)
    for name in ("k1", "k2", "k3", "k4"):
        data[name] = (rng.random(row_count) < 0.2 + 0.6 * truth).astype(int)
    data["partial"] = data.x.where(rng.logistic(size=row_count) < 2 - 0.4 * data.z.clip(0, 3))
    return data.loc[data.index.repeat(np.where(data.index < 40, 1 + data.index % 8, 1))]


def assert_invariant(compute_statistics, data, rtol=1e-6):
    data = data.reset_index(drop=True)
    expected = suppress_warnings(compute_statistics, data)
    counted = data.value_counts(dropna=False).reset_index()
    for rows, options in [
        (data.sort_values(list(data.columns[::-1])), {}),
        (data.sort_values("y"), {}),
        (data.sample(frac=1, random_state=0), {}),
        (counted, {"freq_weights": "count"}),
    ]:
        actual = suppress_warnings(compute_statistics, rows, **options)
        for actual_values, expected_values in zip(actual, expected, strict=True):
            assert_allclose(actual_values, expected_values, rtol=rtol, atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "p"),
    [("y ~ b", "p"), ("y ~ level", 0.85), ("y ~ x + z", 0.85), ("y ~ 0 + z + b", "p")],
)
def test_goodness_of_fit(formula, p):
    def compute_statistics(rows, **options):
        result = rr.WarnerRR.from_formula(formula, rows, p=p, **options).fit()
        return [result.params, *(result.gof(kind) for kind in (None, "grouped", "pearson"))]

    assert_invariant(compute_statistics, simulate_rows(0))


def test_grouped_test_with_tied_truths_has_uniform_pvalues():
    rng, pvalues = np.random.default_rng(0), []
    data = pd.DataFrame({"b": np.arange(400) % 2, "p": rng.uniform(0.7, 0.9, 400).round(2)})
    for _ in range(60):
        truth = rng.random(400) < 0.3 + 0.1 * data.b
        rows = data.assign(y=np.where(rng.random(400) < data.p, truth, ~truth)).sort_values("y")
        pvalues.append(rr.WarnerRR.from_formula("y ~ b", rows, p="p").fit().gof("grouped").pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_default_test_merges_the_answers_of_many_counted_cells():
    rng = np.random.default_rng(0)
    x, positive = rng.normal(size=1200), rng.binomial(100, 0.4, 1200)
    data = pd.DataFrame(
        {
            "x": x.repeat(2),
            "y": np.tile([1, 0], 1200),
            "n": np.column_stack([positive, 100 - positive]).ravel(),
        }
    )
    for rows in (data, data.sample(frac=1, random_state=0)):
        result = rr.WarnerRR.from_formula("y ~ x", rows, p=0.85, freq_weights="n").fit()
        assert result.gof().df == 1200 - 2
        assert_allclose(result.gof(), result.gof("deviance"))


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ level + b", "y ~ 0 + z + level"])
@pytest.mark.parametrize("seed", range(3))
def test_restart_search(formula, seed):
    def compute_statistics(rows, **options):
        result = rr.WarnerRR.from_formula(formula, rows, p=0.65, **options).fit()
        statuses = ["converged", "local", "diverged"]
        return [result.llf, result.llnull, statuses.index(result.status)]

    assert_invariant(compute_statistics, simulate_rows(seed, 120), rtol=1e-5)


def test_noncompliance():
    def compute_statistics(rows, **options):
        rule = rr.AlwaysAnswer(0, formula="~ z")
        result = rr.CrosswiseRR.from_formula(
            "arm_y ~ b", rows, p="arm_p", noncompliance=rule, **options
        ).fit()
        return [result.gof(), result.noncompliance_share(), result.test_noncompliance()]

    assert_invariant(compute_statistics, simulate_rows(1, 900), rtol=1e-5)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x"])
def test_latent_class_checks(formula):
    def compute_statistics(rows, **options):
        result = rr.LatentClassRR.from_formula(
            formula, rows, items=["k1", "k2", "k3", "k4"], design=DESIGN, **options
        ).fit()
        residuals = result.pairwise_residuals().select_dtypes("number")
        return [result.params, result.link_test(), result.gof(), result.gof("pairs"), residuals]

    assert_invariant(compute_statistics, simulate_rows(2), rtol=1e-5)


def test_screening():
    def compute_statistics(rows, **options):
        screening = rr.screen_items(rows, "y", items=["k1", "level"], design=DESIGN, **options)
        return [screening.table.select_dtypes("number")]

    assert_invariant(compute_statistics, simulate_rows(3))


def test_mixed_model():
    def compute_statistics(rows, **options):
        model = rr.MixedRR.from_formula("y ~ b", rows, design=DESIGN, groups="group", **options)
        result = model.fit()
        return [result.params, result.bse, result.test_variance(), result.llnull]

    assert_invariant(compute_statistics, simulate_rows(4))


@pytest.mark.parametrize(
    ("formula", "p"), [("y ~ partial + z", 0.85), ("y ~ partial + b", 0.85), ("y ~ partial", "p")]
)
def test_inverse_probability_weighting(formula, p):
    def compute_statistics(rows, **options):
        result = rr.WarnerRR.from_formula(formula, rows, p=p, **options).fit_ipw()
        return [result.params, result.bse, result.prevalence()]

    assert_invariant(compute_statistics, simulate_rows(5))


def test_separate_groups_with_clusters():
    def compute_statistics(rows, **options):
        model = rr.WarnerRR.from_formula("y ~ 1", rows, p=0.6, **options)
        result = model.fit(cov_type="cluster", cov_kwds={"groups": "group"})
        return [result.prevalence(by="level", separate=True)]

    assert_invariant(compute_statistics, simulate_rows(6))


def test_contradiction_names_the_same_design_in_any_row_order():
    data = pd.DataFrame({"p": [0.7, 0.7, 0.8, 0.8], "y": [1, 0, 1, 0], "n": [20, 480, 20, 480]})
    for rows in (data, data[::-1]):
        with pytest.warns(rr.exceptions.RRWarning, match="allows only 30.0% to 70.0%"):
            rr.WarnerRR.from_formula("y ~ 1", rows, p="p", freq_weights="n").fit()
