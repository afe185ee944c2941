"""Results do not depend on how the same survey is passed, stored or computed.

invariance_cases.py declares the models, features and outputs. Each test changes one thing and
compares every output of a case with that case's cached baseline.
"""

import re
from functools import cache
from itertools import zip_longest

import joblib
import numpy as np
import pandas as pd
import pytest
from invariance_cases import CASES, FEATURES, MODELS, OUTPUTS, Inputs
from numpy.testing import assert_allclose, assert_array_less
from pandas.testing import assert_frame_equal

import rrmodels as rr

pytestmark = pytest.mark.filterwarnings("ignore::rrmodels.exceptions.RRWarning")

RTOL, ATOL = 1e-6, 1e-8
NUMBER_PATTERN = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
#: Seeds that estimate a Monte Carlo standard error, and the limit of a difference in such errors.
SEED_COUNT, T_LIMIT = 8, 8
#: A summary counts dropped input rows, and a row with a frequency weight is one input row.
DROPPED_ROWS_PATTERN = re.compile(r"Rows dropped: +\d+|\d+ rows with missing values[^)]*\)")
INDEX_LABELS = {
    "shuffled": lambda row_count: np.random.default_rng(3).permutation(row_count),
    "text": lambda row_count: [f"id{row_count - index}" for index in range(row_count)],
    "repeated": lambda row_count: np.arange(row_count) % 7,
}


def parametrize_cases(predicate=lambda case: True):
    return pytest.mark.parametrize("case", list(filter(predicate, CASES)), ids=str)


@cache
def make_frame(case, has_counts):
    frame = case.simulate_counts()
    return (
        frame
        if has_counts
        else frame.loc[frame.index.repeat(frame["count"])].reset_index(drop=True)
    )


def sort_by_answer(frame):
    return frame.sample(frac=1, random_state=4).sort_values("y", kind="stable")


def fit_case(case, frame, has_counts, seed=1):
    inputs = Inputs(frame)
    return case.fit_model(case.build_model(inputs, has_counts), inputs, seed)


def compute_outputs(case, result, frame, excluded=()):
    """Return each output, or the exception that it raised, so that one does not hide the rest."""
    inputs, outputs = Inputs(frame), {}
    inputs.new_rows = case.new_rows
    # A model built from arrays has no index, and pairs a Series by position.
    inputs.aligns_by_label &= not case.from_arrays
    for name in case.get_output_names():
        if name not in excluded:
            try:
                outputs[name] = OUTPUTS[name](result, inputs)
            except Exception as error:
                outputs[name] = error
    return outputs


@cache
def get_baseline(case, seed=1):
    """Return the frame, the result and the outputs of the unchanged case."""
    frame = make_frame(case, case.has_counts)
    result = fit_case(case, frame, case.has_counts, seed)
    return frame, result, compute_outputs(case, result, frame, () if seed == 1 else ["bootstrap"])


def get_expected_outputs(case, frame, seed=1):
    """Return the baseline's outputs, with the fitted rows in the order and labels of `frame`."""
    baseline_frame, _, outputs = get_baseline(case, seed)
    predictions = outputs.get("predict_fitted")
    if isinstance(predictions, np.ndarray):
        predictions = pd.Series(predictions).groupby(baseline_frame["pattern"]).first()
        return outputs | {"predict_fitted": predictions.loc[frame["pattern"]].to_numpy()}
    if isinstance(predictions, pd.Series | pd.DataFrame):
        predictions = predictions.groupby(baseline_frame["pattern"]).first()
        patterns = frame["pattern"][frame["pattern"].isin(predictions.index)]
        return outputs | {"predict_fitted": predictions.loc[patterns].set_axis(patterns.index)}
    return outputs


def split_output(output):
    """Return the labels of `output` as a list, and its numbers as a flat array."""
    if isinstance(output, Exception):
        raise AssertionError(f"raised {type(output).__name__}: {output}")
    if isinstance(output, str):
        words = re.sub(r"[-=]{3,}", "", NUMBER_PATTERN.sub("#", output)).split()
        return words, np.array(NUMBER_PATTERN.findall(output), dtype=float)
    if isinstance(output, pd.Series | pd.DataFrame):
        return [label for axis in output.axes for label in axis], output.to_numpy(float).ravel()
    if hasattr(output, "pvalue"):
        return [], np.array([output.statistic, output.pvalue], dtype=float).ravel()
    return [], np.asarray(output, dtype=float).ravel()


def compare_output(actual, expected, tolerance=0.0):
    (labels, values), (expected_labels, expected_values) = map(split_output, (actual, expected))
    mismatches = [pair for pair in zip_longest(labels, expected_labels) if pair[0] != pair[1]]
    assert not mismatches, f"labels differ: {mismatches[:3]}"
    assert values.shape == expected_values.shape, "shapes differ"
    is_close = np.isclose(values, expected_values, RTOL, ATOL + tolerance, equal_nan=True)
    assert is_close.all(), f"{values[~is_close][:3]} != {expected_values[~is_close][:3]}"


def check_outputs(actual, expected, tolerances=None):
    failures = []
    for name, output in actual.items():
        try:
            compare_output(output, expected[name], (tolerances or {}).get(name, 0.0))
        except AssertionError as error:
            failures.append(f"{name}: {str(error).splitlines()[0]}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def remove_dropped_row_counts(outputs):
    return {
        name: DROPPED_ROWS_PATTERN.sub("", output)
        if name == "summary" and isinstance(output, str)
        else output
        for name, output in outputs.items()
    }


def check_rearranged_rows(case, frame, has_counts):
    """Compare a fit of `frame`, in which a seed may select other rows, with the baseline."""
    result = fit_case(case, frame, has_counts)
    actual = compute_outputs(case, result, frame, excluded=["bootstrap"])
    expected, tolerances = get_expected_outputs(case, frame), {}
    runs = []
    if case.fit_method in ("fit_mi", "fit_bayes"):
        runs = [get_expected_outputs(case, frame, seed + 1) for seed in range(SEED_COUNT)]
    if has_counts != case.has_counts:
        actual, expected, *runs = map(remove_dropped_row_counts, [actual, expected, *runs])
    if runs:
        # Its diagnostics of the draws, such as the warm-up length, are discrete and have no
        # estimable Monte Carlo error. Its estimates are compared as other outputs.
        actual.pop("summary", None)
        for name in actual:
            if not isinstance(expected[name], Exception):
                values = np.array([split_output(run[name])[1] for run in runs])
                tolerances[name] = np.nan_to_num(T_LIMIT * np.sqrt(2) * values.std(axis=0, ddof=1))
    check_outputs(actual, expected, tolerances)
    if case.replicate_count:
        check_bootstrap_distribution(case, result)


@cache
def draw_baseline_replicates(case):
    return get_baseline(case)[1].bootstrap(case.replicate_count, rng=1).draws


def check_bootstrap_distribution(case, result):
    """Require the draws' means and log standard deviations to agree within 4 standard errors."""
    count = case.replicate_count
    actual, expected = result.bootstrap(count, rng=1).draws, draw_baseline_replicates(case)
    assert_array_less(abs(actual.mean() - expected.mean()), 4 * expected.std() * np.sqrt(2 / count))
    assert_allclose(np.log(actual.std() / expected.std()), 0, atol=4 / np.sqrt(count))


def test_every_model_and_feature_has_a_case():
    assert {case.model_name for case in CASES} == set(MODELS)
    assert {name for case in CASES for name in case.feature_names} == set(FEATURES)
    assert {name for case in CASES for name in case.get_output_names()} == set(OUTPUTS)


@parametrize_cases()
def test_baseline_is_finite_and_by_arguments_agree(case):
    outputs = get_baseline(case)[2]
    by_array = {name: re.sub(r"(_by_\w+)_(name|series)$", r"\1_array", name) for name in outputs}
    check_outputs(outputs, {name: outputs[by_array[name]] for name in outputs})
    for name in outputs.keys() & {"params", "bse", "conf_int", "predict_new"}:
        assert np.isfinite(split_output(outputs[name])[1]).all(), name


@parametrize_cases()
def test_row_order(case):
    check_rearranged_rows(case, sort_by_answer(make_frame(case, case.has_counts)), case.has_counts)


@parametrize_cases()
def test_counts_against_rows(case):
    check_rearranged_rows(case, make_frame(case, not case.has_counts), not case.has_counts)


@pytest.mark.parametrize("labels", INDEX_LABELS)
@parametrize_cases()
def test_index_labels(case, labels):
    frame = make_frame(case, case.has_counts)
    frame = frame.set_axis(INDEX_LABELS[labels](len(frame)))
    result = fit_case(case, frame, case.has_counts)
    check_outputs(compute_outputs(case, result, frame), get_expected_outputs(case, frame))


@parametrize_cases()
def test_later_changes_to_inputs(case):
    frame, _, expected = get_baseline(case)
    model_inputs, fit_inputs = Inputs(frame), Inputs(frame)
    model = case.build_model(model_inputs, case.has_counts)
    model_inputs.mutate()
    result = case.fit_model(model, fit_inputs, seed=1)
    fit_inputs.mutate()
    check_outputs(compute_outputs(case, result, frame), expected)


@parametrize_cases()
def test_saving_and_loading(case, tmp_path):
    frame, _, expected = get_baseline(case)
    # A new fit, so that the file holds no value that the baseline's outputs cached.
    fit_case(case, frame, case.has_counts).save(tmp_path / "result.pickle")
    # For privacy, a file holds no column that the model did not use.
    unused_columns = ["outside", "inside"] if case.covariates == "1" else ["outside"]
    excluded = [
        f"{m}_by_{column}_name" for m in ("prevalence", "mean") for column in unused_columns
    ]
    result = rr.load(tmp_path / "result.pickle")
    actual = compute_outputs(case, result, frame, excluded)
    check_outputs(actual, expected)


@parametrize_cases(lambda case: "bootstrap" in case.get_output_names())
def test_bootstrap_in_worker_processes(case):
    _, result, expected = get_baseline(case)
    with joblib.parallel_config(backend="loky"):
        draws = result.bootstrap(3, rng=1, n_jobs=2).draws
    check_outputs({"bootstrap": draws}, expected)


@pytest.mark.parametrize("backend", ["loky", "threading"])
@parametrize_cases(lambda case: case.replicate_count)
def test_bootstrap_split_between_workers(case, backend):
    with joblib.parallel_config(backend=backend):
        draws = get_baseline(case)[1].bootstrap(case.replicate_count, rng=1, n_jobs=2).draws
    assert_frame_equal(draws, draw_baseline_replicates(case), check_exact=True)


@parametrize_cases(lambda case: case.model_name == "screening" and "survey" not in str(case))
def test_screening_in_worker_processes(case):
    frame = make_frame(case, case.has_counts)
    with joblib.parallel_config(backend="loky"):
        serial, parallel = (
            case.build_model(Inputs(frame), case.has_counts, n_bootstrap=20, rng=1, n_jobs=n_jobs)
            for n_jobs in (None, 2)
        )
    assert_frame_equal(parallel.table, serial.table, check_exact=True)
