"""Messages, reprs and saved files do not reveal respondents' values."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rrmodels as rr

pytestmark = pytest.mark.filterwarnings("ignore::rrmodels.exceptions.RRWarning")
DESIGN = rr.designs.warner(p=0.9)
FRAME = rr.datasets.simulate_survey(600, design=DESIGN).assign(
    email=[f"secret{i}@example.org" for i in range(600)],
    surname=["Secretson", "Secretova"] * 300,
    phone=5550000 + np.arange(600),
)


def build_model(formula, frame=FRAME, **options):
    return rr.RRModel.from_formula(formula, frame, design=DESIGN, eval_env=1, **options)


def raise_with_value(values):
    raise ValueError(f"Cannot convert {values.iloc[0]} to a score")


def test_survey_repr_omits_per_row_values():
    assert repr(rr.Survey("w", psu=FRAME.email)) == (
        "Survey(weights='w', strata=None, psu=<Series of shape (600,)>, fpc=None, "
        "single_psu='raise')"
    )


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("pd.to_datetime(email).dt.year", "Unknown datetime string format"),
        ("pd.to_datetime(email.str[:6]).dt.year", "Unknown datetime string format"),
        ("raise_with_value(email)", "Cannot convert ... to a score"),
        ("raise_with_value(surname.str.upper())", "Cannot convert ... to a score"),
        ("raise_with_value(phone)", "Cannot convert ... to a score"),
        ("email.max()", "got a scalar"),
    ],
)
@pytest.mark.filterwarnings("ignore:Could not infer format")
def test_formula_errors_omit_values(term, expected):
    with pytest.raises(ValueError, match=expected) as error:
        build_model(f"answer ~ {term}")
    assert "secret" not in str(error.value).lower()
    assert "555" not in str(error.value)


def test_prediction_error_omits_the_labels_of_a_series():
    with pytest.raises(ValueError, match="A Series is read as one row") as error:
        build_model("answer ~ age").fit().predict(FRAME.set_index("email").age[:3])
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("method", ["fit", "fit_ipw", "fit_mi"])
@pytest.mark.parametrize("term", ["group", "C(group)", "group.str.endswith('a')"])
def test_unused_categories_are_not_saved(method, term):
    group = FRAME.email.mask(FRAME.index < 400, np.where(FRAME.female, "a", "b"))
    frame = FRAME.assign(group=group.astype("category"), age=FRAME.age.mask(FRAME.index % 9 == 0))
    model = build_model(f"answer ~ age + {term}", frame, subset=frame.index < 400)
    result = getattr(model, method)(**{"rng": 1} if method == "fit_mi" else {})
    content = pickle.dumps(result)
    assert b"secret" not in content
    new_rows = frame if "str" in term else frame[:400]
    assert_allclose(pickle.loads(content).predict(new_rows), result.predict(new_rows))


@pytest.mark.parametrize(
    ("term", "is_ordered"),
    [("I(grade >= 'b')", True), ("grade.cat.codes", False), ("grade.where(age > 40, 'b')", False)],
)
def test_categories_that_an_expression_requires_are_saved(term, is_ordered):
    grade = pd.Categorical(np.where(FRAME.female, "a", "c"), ["a", "b", "c"], is_ordered)
    result = build_model(f"answer ~ {term}", FRAME.assign(grade=grade)).fit()
    new_rows = {"grade": ["a", "b", "c"], "age": [50, 50, 50]}
    assert_allclose(pickle.loads(pickle.dumps(result)).predict(new_rows), result.predict(new_rows))


def test_undeclared_category_raises_if_an_expression_reads_the_order():
    result = build_model("answer ~ region.cat.codes", FRAME.astype({"region": "category"})).fit()
    with pytest.raises(ValueError, match="not among its levels"):
        result.predict({"region": ["unknown"]})


def test_random_answer_repr_omits_the_anchor_values():
    assert "anchor=<Series of shape (600,)>" in repr(rr.RandomAnswer(anchor=FRAME.email))
