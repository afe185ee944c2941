"""Results saved by release 0.1.0 load and report the values that they reported then.

Each pickle in saved/format_1 has a JSON file of the values at the time of saving.
saved/format_1_recorded.json adds what release 0.1.0 computed after loading, for those pickles and
for the results in saved/format_1.pickle. Running this file with that release wrote it.
Never regenerate any of these files.
"""

import json
import pickle
import re
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rrmodels as rr

pytestmark = pytest.mark.filterwarnings("ignore::rrmodels.exceptions.RRWarning")

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
RECORDED_PATH = SAVED_DIRECTORY / "format_1_recorded.json"
FILE_NAMES = sorted(path.stem for path in (SAVED_DIRECTORY / "format_1").glob("*.pickle"))
BUNDLE_PREFIX = "format_1.pickle:"
# Digits inside a name, such as cut1 or HC0, are not numbers.
NUMBER_PATTERN = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?(?!\w|\.\d)")

#: For each key of a file's JSON, the function of (result, new_rows) that gives its value.
SAVED_VALUES = {
    "names": lambda result, _: list(result.params.index),
    "params": lambda result, _: result.params,
    "bse": lambda result, _: result.bse,
    "pvalues": lambda result, _: result.pvalues,
    "conf_int": lambda result, _: result.conf_int(),
    "llf": lambda result, _: result.llf,
    "nobs": lambda result, _: result.nobs,
    "status": lambda result, _: [result.status, result.cov_type],
    "prevalence": lambda result, _: result.prevalence(),
    "prevalence_by": lambda result, _: result.prevalence(by="g"),
    "prediction": lambda result, new_rows: result.predict(new_rows),
    "prediction_answer": lambda result, new_rows: result.predict(new_rows, which="answer"),
    "prediction_posterior": lambda result, new_rows: result.predict(new_rows, which="posterior"),
    "fitted_head": lambda result, _: np.asarray(result.predict())[:3],
    "share": lambda result, _: result.noncompliance_share(),
    "margins": lambda result, _: get_estimate_columns(result.get_margeff().summary_frame()),
    "draws_head": lambda result, _: np.asarray(result.draws)[:3],
    "item_probabilities": lambda result, _: result.item_probabilities()[["estimate", "std_err"]],
    "classification": lambda result, new_rows: result.classify(new_rows),
    "icc": lambda result, _: result.icc(),
    "trait_effect": lambda result, _: result.trait_effect(),
    "mean": lambda result, _: result.mean(),
    "screening_table": lambda result, _: result.table,
    "selected": lambda result, _: result.selected,
    "has_summary": lambda result, _: bool(str(result.summary())),
}

#: Values that differ from release 0.1.0 on purpose, as {(name, key): {flat index: value}}.
#: Each was computed without rrmodels. A confidence limit is the extreme prevalence in the
#: likelihood ratio region, found by scipy's SLSQP from many starts.
CORRECTED_VALUES = {
    # The profile search stopped inside the region, at 0.343015.
    ("status_local", "prevalence"): {2: 0.34288438},
    # It stopped inside the region at 0.933333, and returned the bound 0, which is outside.
    ("status_local", "prevalence_by_array"): {3: 0.97053882, 6: 0.3692859},
    # It returned the bound 0, where the likelihood ratio statistic is 13.1.
    ("pair", "prevalence_by_array"): {6: 0.00683784},
    # Four fitted probabilities are within 1e-9 of 1. They are now tied, and share a band.
    ("status_local", "gof_grouped"): {0: 4.0981366, 1: 0.9048354},
}
#: The same corrections in the summaries, as {(name, recorded text): text}.
CORRECTED_SUMMARY_NUMBERS = {("status_local", "0.3430"): "0.3429"}


def get_estimate_columns(table):
    return table[["estimate", "std_err", "ci_lower", "ci_upper"]]


def get_test_values(test):
    return [np.squeeze(test.statistic), np.squeeze(test.pvalue)]


def compute_gof(result, kind):
    test = result.gof(kind)
    return [test.statistic, test.pvalue, test.df]


def compute_prevalence(result, **options):
    return get_estimate_columns(result.prevalence(**options))


#: For each key of the recorded file, the function of a loaded result that gives its value.
RECORDED_VALUES = {
    "bootstrap": lambda result: result.bootstrap(5, rng=1).draws,
    **{
        f"gof_{kind}": partial(compute_gof, kind=kind)
        for kind in ("deviance", "pearson", "grouped", "design", "pairs")
    },
    "t_test": lambda result: get_test_values(result.t_test(np.ones(len(result.params)))),
    "wald_test": lambda result: get_test_values(result.wald_test(np.eye(len(result.params))[-2:])),
    "f_test": lambda result: get_test_values(result.f_test(np.eye(len(result.params))[-2:])),
    "wald_test_terms": lambda result: result.wald_test_terms().table[["statistic", "pvalue"]],
    **{
        f"prevalence_by_{column}": partial(compute_prevalence, by=column)
        for column in ("b", "region", "band", "female")
    },
    "prevalence_by_g_separate": partial(compute_prevalence, by="g", separate=True),
    "prevalence_by_array": lambda result: compute_prevalence(
        result, by=np.arange(len(result.predict())) % 2
    ),
    "mean_by_g": lambda result: get_estimate_columns(result.mean(by="g")),
}


@cache
def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_metadata(name):
    return read_json(SAVED_DIRECTORY / "format_1" / f"{name}.json")


@cache
def load_bundle():
    bundle = pickle.loads((SAVED_DIRECTORY / "format_1.pickle").read_bytes())
    return {BUNDLE_PREFIX + name: result for name, (result, _) in bundle.items()}


def load_result(name):
    if name.startswith(BUNDLE_PREFIX):
        return load_bundle()[name]
    return rr.load(SAVED_DIRECTORY / "format_1" / f"{name}.pickle")


def extract_summary_numbers(result):
    numbers = NUMBER_PATTERN.findall(str(result.summary()))
    return list(dict.fromkeys(number.replace(",", "") for number in numbers))


def flatten_values(values):
    return np.asarray(values, dtype=float).ravel()


def apply_corrections(values, name, key):
    corrected = flatten_values(values).copy()
    for index, value in CORRECTED_VALUES.get((name, key), {}).items():
        corrected[index] = value
    return corrected


def sort_rows(table):
    return table[table[:, 0].argsort()]


def check_saved_values(result, name):
    metadata = read_metadata(name)
    assert isinstance(result, getattr(rr, metadata["class"]))
    new_rows = metadata["new_rows"]
    new_rows = pd.DataFrame(new_rows) if isinstance(new_rows, dict) else np.array(new_rows)
    for key, expected in metadata["expected"].items():
        actual = SAVED_VALUES[key](result, new_rows)
        if key == "margins":
            # The recorded rows are in the order of the variables, and now follow params.
            actual, expected = (
                sort_rows(np.reshape(flatten_values(v), (-1, 4))) for v in (actual, expected)
            )
        if key in ("names", "status", "selected"):
            assert actual == expected, key
        else:
            expected = apply_corrections(expected, name, key)
            assert_allclose(flatten_values(actual), expected, rtol=1e-6, atol=1e-8, err_msg=key)


def check_recorded_value(result, name, key):
    actual = flatten_values(RECORDED_VALUES[key](result))
    expected = apply_corrections(RECORDED[name][key].split(), name, key)
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-8, err_msg=key)


def check_summary_numbers(result, name):
    actual = extract_summary_numbers(result)
    recorded = RECORDED[name]["summary"].split()
    expected = [CORRECTED_SUMMARY_NUMBERS.get((name, number), number) for number in recorded]
    assert [number for number in expected if number not in actual] == []


def record_values(result):
    values = {"summary": " ".join(extract_summary_numbers(result))}
    for key, compute_value in RECORDED_VALUES.items():
        try:
            numbers = flatten_values(compute_value(result))
        except Exception as error:  # The release does not support this method on this result.
            print(key, type(error).__name__, str(error)[:60])
            continue
        values[key] = " ".join(f"{number:.8g}" for number in numbers)
    return values


if __name__ == "__main__":
    warnings.simplefilter("ignore", rr.exceptions.RRWarning)
    records = {name: record_values(load_result(name)) for name in [*FILE_NAMES, *load_bundle()]}
    with RECORDED_PATH.open("x", encoding="utf-8") as file:
        file.write(json.dumps(records, indent=0) + "\n")

RECORDED = read_json(RECORDED_PATH)


def test_every_saved_result_has_a_record():
    assert len(FILE_NAMES) == 102
    assert list(RECORDED) == [*FILE_NAMES, *load_bundle()]


@pytest.mark.parametrize("name", FILE_NAMES)
def test_loaded_result_gives_saved_values(name):
    check_saved_values(load_result(name), name)


@pytest.mark.parametrize("name", RECORDED)
def test_summary_contains_recorded_numbers(name):
    check_summary_numbers(load_result(name), name)


@pytest.mark.parametrize(
    ("name", "key"),
    [(name, key) for name in RECORDED for key in RECORDED[name] if key != "summary"],
)
def test_loaded_result_computes_recorded_value(name, key):
    check_recorded_value(load_result(name), name, key)


@pytest.mark.parametrize("name", RECORDED)
def test_loaded_result_can_be_saved_again(name, tmp_path):
    load_result(name).save(tmp_path / "result.pickle")
    result = rr.load(tmp_path / "result.pickle")
    check_summary_numbers(result, name)
    if name in FILE_NAMES:
        check_saved_values(result, name)
    for key in sorted(RECORDED[name].keys() - {"summary"}):
        check_recorded_value(result, name, key)
