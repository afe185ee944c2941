import io
import sys
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import rrmodels as rr
from rrmodels.exceptions import ConvergenceWarning, LimitError
from rrmodels.sampling import parallel

DESIGN = rr.designs.warner(p=0.85)


def run_study(n_jobs=None, rng=1):
    # Lambdas, so that workers need not import this file.
    design = DESIGN
    return rr.planning.monte_carlo(
        lambda rng: design.simulate(rng.random(200) < 0.1, rng),
        lambda answers, rng: rr.RRModel(answers, design=design).fit().bootstrap(20, rng=rng),
        {"prevalence": 0.1},
        n_replicates=25,
        rng=rng,
        n_jobs=n_jobs,
    )


def run_all_methods(n_jobs):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=1500), "psu": rng.integers(30, size=1500)})
    data["y"] = DESIGN.simulate(rng.logistic(size=1500) < data["x"], rng)
    unweighted, weighted = (
        rr.RRModel.from_formula("y ~ x", data, design=DESIGN, survey=survey).fit()
        for survey in (None, rr.Survey(psu="psu", fpc=100))
    )
    runs = [(unweighted, "parametric"), (unweighted, "cases"), (weighted, None)]
    draws = [result.bootstrap(120, method, rng=1, n_jobs=n_jobs).draws for result, method in runs]
    return [run_study(n_jobs), *draws]


@pytest.fixture(scope="module")
def serial_results():
    return run_all_methods(None)


def assert_tables_equal(actual, expected):
    for table, expected_table in zip(actual, expected, strict=True):
        assert_frame_equal(table, expected_table, check_exact=True)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_give_identical_results(serial_results, backend):
    filters = list(warnings.filters)
    # Arrays reach the workers as large ones do: memory-mapped and read-only.
    with joblib.parallel_config(backend=backend, max_nbytes=1000):
        assert_tables_equal(run_all_methods(2), serial_results)
    assert warnings.filters == filters


def test_a_dask_cluster_gives_identical_results(serial_results):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, **options) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert_tables_equal(run_all_methods(None), serial_results)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 3


def test_backend_without_generator_support(serial_results):
    class NonStreamingBackend(joblib.parallel.ThreadingBackend):
        supports_return_generator = False

    with joblib.parallel_config(backend=NonStreamingBackend()):
        assert_tables_equal([run_study(2)], serial_results[:1])


def test_seeds_are_reproducible_and_chunks_independent(serial_results):
    assert not run_study(rng=2).equals(serial_results[0])
    assert run_study(rng=np.random.default_rng(1)).equals(serial_results[0])
    draws = parallel.run_chunks(lambda rng, size: rng.random(size), 25, 10, 1, None, "")
    assert len(np.unique(np.concatenate(draws))) == 25


@pytest.mark.parametrize(
    ("is_terminal", "delay", "is_shown"), [(True, 0, True), (False, 0, False), (True, 1e6, False)]
)
def test_only_long_interactive_runs_show_progress(monkeypatch, is_terminal, delay, is_shown):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(parallel, "_PROGRESS_DELAY", delay)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    run_study()
    assert ("Monte Carlo" in stderr.getvalue() and "/25" in stderr.getvalue()) == is_shown


def estimate_mean(values):
    if values[0] > 1:
        raise ValueError("too large")
    mean, error = values.mean(), values.std(ddof=1) / 4
    row = {"estimate": mean, "std_err": error, "ci_lower": mean - error, "ci_upper": mean + error}
    return pd.DataFrame(row, ["mean"])


def test_the_table_summarizes_the_fits_that_did_not_fail():
    samples = []

    def simulate(rng):
        samples.append(rng.normal(0.3, size=16))
        return samples[-1]

    with pytest.warns(ConvergenceWarning, match="too large"):
        table = rr.planning.monte_carlo(
            simulate, {"a": estimate_mean}, {"mean": 0.3}, 60, null=0.1, rng=1
        )
    successful = np.array([values for values in samples if values[0] <= 1])
    means, errors = successful.mean(axis=1), successful.std(axis=1, ddof=1) / 4
    expected = {
        "truth": 0.3,
        "mean": means.mean(),
        "bias": means.mean() - 0.3,
        "sd": means.std(ddof=1),
        "mse": np.mean((means - 0.3) ** 2),
        "mean_std_err": errors.mean(),
        "coverage": np.mean(abs(means - 0.3) <= errors),
        "power": np.mean(abs(means - 0.1) > errors),
        "failures": 60 - len(successful),
    }
    assert_allclose(table.loc[("a", "mean"), list(expected)], list(expected.values()))


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"n_jobs": 0}, ValueError, "n_jobs must be"),
        ({"n_jobs": "all"}, ValueError, "'all'"),
        ({"n_replicates": 10**12}, LimitError, "Reduce n_replicates"),
        ({"truth": {"mu": 0}}, ValueError, "'mu', but the estimates are 'mean'"),
        ({"truth": {}}, TypeError, "true values"),
        ({"estimators": [estimate_mean]}, TypeError, "a dict of them"),
        ({"estimators": lambda values: 0.5}, TypeError, "estimate table, got 0.5"),
        ({"simulate": lambda rng: np.full(16, 2)}, ValueError, "Every fit failed.*too large"),
    ],
)
def test_invalid_arguments_raise(overrides, error, message):
    defaults = {
        "simulate": lambda rng: rng.random(16),
        "estimators": estimate_mean,
        "truth": {"mean": 0},
    }
    with pytest.raises(error, match=message):
        rr.planning.monte_carlo(**defaults | overrides)
