"""No error prints respondents' rows, whichever argument they are passed as."""

import inspect
import traceback
from functools import partial

import numpy as np
import pandas as pd
import pytest
from example_fits import FITS, FORCED, OTHERS, SURVEY, get_example
from matplotlib import pyplot

import rrmodels as rr

pytestmark = pytest.mark.filterwarnings("ignore")
MARK = "@example.org"
FRAME = SURVEY.assign(email=[f"person{i}{MARK}" for i in range(len(SURVEY))])
CONTAINERS = [
    FRAME,
    FRAME.email,
    FRAME.email.tolist(),
    FRAME.email.to_numpy()[:500],
    FRAME.set_index("email").age,
    FRAME[["age", "email"]].to_dict("list"),
]


def check_messages(function, required):
    """Pass each container as each argument of `function`, beside the `required` ones."""
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    for name in dict.fromkeys([*names, *required]):
        for container in CONTAINERS:
            check_message(partial(function, **required | {name: container}), name)


def check_message(call, description):
    try:
        call()
    except Exception as error:
        text = "".join(traceback.format_exception(error, limit=0))
        # A message may name the one value that it rejects.
        assert text.count(MARK) <= 1, f"{description}: {text[:300]}"
        assert len(text) < 1500, f"{description}: {text[:300]}"
    finally:
        pyplot.close("all")


MODEL_OPTIONS = dict.fromkeys(["subset", "freq_weights", "survey", "arm", "coding"])
BASE = {"formula": "answer ~ age", "data": FRAME, "design": FORCED, "missing": "drop"}
CONSTRUCTORS = {
    "formula": (
        rr.RRModel.from_formula,
        BASE | MODEL_OPTIONS | {"noncompliance": None, "link": "logit"},
    ),
    "arrays": (rr.WarnerRR, {"endog": FRAME.answer, "p": 0.9}),
    "counts": (rr.WarnerRR.from_counts, {"counts": {0: 5, 1: 5}, "p": 0.9}),
    "mixed": (rr.MixedRR.from_formula, BASE | {"groups": "region"}),
    "latent": (rr.LatentClassRR.from_formula, BASE | {"items": ["female"]}),
    "predictor": (
        rr.PredictorRR.from_formula,
        BASE | {"outcome": "female ~ trait", "family": None},
    ),
    "scrambled": (
        rr.ScrambledRR.from_formula,
        BASE | MODEL_OPTIONS | {"design": rr.designs.unscrambled()},
    ),
    "screening": (
        rr.screen_items,
        {"data": FRAME, "answer": "answer", "items": ["female"], "design": FORCED},
    ),
    "survey": (
        lambda weights=None, strata=None, psu=None, fpc=None: rr.RRModel.from_formula(
            **BASE, survey=rr.Survey(weights, strata, psu, fpc)
        ),
        {},
    ),
    "load": (rr.load, {}),
}


@pytest.mark.parametrize("name", CONSTRUCTORS)
def test_constructor_errors_print_no_rows(name):
    check_messages(*CONSTRUCTORS[name])


@pytest.mark.parametrize(
    "name", ["large", "ordinal", "latent", "mixed", "scrambled", "combination", *OTHERS]
)
def test_method_errors_print_no_rows(name):
    result = get_example(name)
    for instance in (result, result.model) if name in FITS else (result,):
        for method_name, _ in inspect.getmembers(type(instance), inspect.isfunction):
            if not method_name.startswith(("_", "save", "remove_data")) and hasattr(
                instance, method_name
            ):
                check_messages(getattr(instance, method_name), {})


def test_table_and_plot_errors_print_no_rows():
    result = get_example("large")
    check_messages(rr.table, {"results": result})
    check_messages(rr.graphics.plot_predictions, {"result": result, "x": "age"})
    check_messages(rr.graphics.plot_coefficients, {"results": result})


@pytest.mark.parametrize(
    "right",
    [
        "email",
        "C(email)",
        "np.log(email)",
        "email.astype(int)",
        "I(age - email.mean())",
        "bs(email, df=4)",
        "C(email, levels=['a'])",
        "I(email[:9])",
    ],
)
def test_formula_errors_print_no_rows(right):
    with pytest.raises(ValueError, match="email"):
        rr.RRModel.from_formula(f"answer ~ {right}", FRAME, design=FORCED)
    check_message(lambda: rr.RRModel.from_formula(f"answer ~ {right}", FRAME, design=FORCED), right)


def test_containers_are_described_by_type_and_shape():
    with pytest.raises(TypeError, match=r"<DataFrame of shape \(1500, 2\)>"):
        get_example("large").prevalence(by=pd.DataFrame(np.zeros((1500, 2))))
