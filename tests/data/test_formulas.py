"""Formula fits match those of statsmodels' formula API, on unmasked answers."""

import io
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rrmodels as rr

DIRECT = rr.designs.direct()
SCORES = {"low": 1, "mid": 2, "high": 4}
DEFAULTS = defaultdict(float, low=2.0, mid=3.0)
LOOKUP = np.array([0.0, 1, 3, 4, 9])
SETTINGS = SimpleNamespace(cut=0.3, table={"knots": [-0.5, 0.5]})
NO_BOUND = None


def simulate_frame(row_count=900):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "k": rng.integers(1, 5, row_count),
            "income": rng.integers(10**5, 10**6, row_count),
            "g": rng.choice(["low", "mid", "high"], row_count),
            "h": rng.choice(["f", "m"], row_count),
            "flag": rng.random(row_count) < 0.4,
            "grade": pd.Categorical(rng.choice(list("dba"), row_count), list("dcba"), ordered=True),
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(row_count), "D"),
            "wait": pd.to_timedelta(rng.integers(1, 90, row_count), "h"),
        }
    )
    frame["y"] = (0.5 * frame.x + (frame.h == "f") + rng.logistic(size=row_count) > 0.5) * 1
    return frame


FRAME = simulate_frame()
FACTORS = {
    "x": [
        "x",
        "I(x**2)",
        "center(x)",
        "I(x > SETTINGS.cut)",
        "bs(x, df=4, lower_bound=NO_BOUND)",
        "bs(x, knots=SETTINGS.table['knots'], degree=1)",
        "I(x - FRAME.x.mean())",
    ],
    "k": [
        "k",
        "C(k)",
        "C(k, Sum)",
        "I(k.astype(str) == '2')",
        "LOOKUP[k]",
        "I(k & 1)",
        "I(k // 2)",
    ],
    "g": ["g", "g.map(SCORES)", "g.map(DEFAULTS)", "g.str.len()", "C(g, Treatment('mid'))"],
    "h": ["h", "h.map({'f': 1, 'm': 0})", "I(h == 'f')", "C(h + 'x')", "I(h > 'g')"],
    "flag": ["flag", "I(~flag)", "I(flag * 2)", "np.where(flag, 1, 3)"],
    "grade": ["grade.cat.codes", "I(grade > 'c')"],
    "date": [
        "I(date > '2020-09-01')",
        "I((date - pd.Timestamp('2020-01-01')).dt.days / 100)",
        "C(date.dt.year)",
    ],
    "wait": ["I(wait / pd.Timedelta('1D'))", "wait.dt.days"],
}


def fit_formula(formula, frame=FRAME, **options):
    return rr.RRModel.from_formula(formula, frame, design=DIRECT, **options).fit()


def reload_result(result):
    file = io.BytesIO()
    result.save(file)
    return rr.load(io.BytesIO(file.getvalue()))


def check_against_statsmodels(formula):
    expected, result = smf.logit(formula, FRAME).fit(disp=0), fit_formula(formula)
    assert list(result.params.index) == list(expected.params.index)
    assert_allclose(result.params, expected.params, atol=1e-6)
    assert_allclose(result.bse, expected.bse, rtol=1e-5)
    for candidate in (result, reload_result(result)):
        assert_allclose(candidate.predict(FRAME[5:9]), expected.predict(FRAME)[5:9], atol=1e-7)
    assert np.isfinite(result.get_margeff().margeff_se).all()


@pytest.mark.parametrize("factor", [factor for factors in FACTORS.values() for factor in factors])
def test_factor_matches_statsmodels(factor):
    check_against_statsmodels(f"y ~ {factor}")


@settings(max_examples=40)
@given(st.data())
def test_generated_formula_matches_statsmodels(data):
    columns = data.draw(st.permutations(list(FACTORS)))[:3]
    first, second, third = (data.draw(st.sampled_from(FACTORS[name])) for name in columns)
    operator = data.draw(st.sampled_from(["+", "*", ":", "/"]))
    rhs = f"{data.draw(st.sampled_from(['1', '0']))} + {first} {operator} {second} + {third}"
    matrix = patsy.dmatrix(rhs, FRAME)
    assume(np.linalg.matrix_rank(matrix) == matrix.shape[1] <= 14)
    check_against_statsmodels(f"y ~ {rhs}")


@pytest.mark.parametrize(
    "power",
    ["income**4", "income * income * income * income", "np.power(income, 4)", "income.pow(4)"],
)
def test_integer_powers_do_not_overflow(power):
    expected = fit_formula("y ~ z", FRAME.assign(z=FRAME.income.astype(float) ** 4 / 1e24))
    assert_allclose(fit_formula(f"y ~ I({power} / 1e24)").params, expected.params)


def test_negative_power_of_an_integer_column():
    assert_allclose(fit_formula("y ~ I(k**-1)").params, fit_formula("y ~ I(1 / k)").params)


def test_expression_accepts_unobserved_values_in_new_rows():
    result = fit_formula("y ~ date.dt.year + g.str.len() + LOOKUP[k]")
    new_rows = {"date": pd.to_datetime(["2031-12-01"] * 2), "g": ["other"] * 2, "k": [0, np.nan]}
    expected = result.params @ [1, 2031, 5, 0]
    assert_allclose(result.predict(new_rows, "linear"), [expected, np.nan])


def test_table_as_long_as_the_frame_is_not_a_column():
    order = ["c", "b", "a"]  # noqa: F841
    table = pd.DataFrame({"g": list("abc"), "z": [1.0, 2, 4], "n": [5, 6, 7]})
    model = rr.ScrambledRR.from_formula(
        "z ~ C(g, levels=order)", table, design=rr.designs.unscrambled(), freq_weights="n"
    )
    assert_allclose(model.fit().params, [4, -2, -3])


def test_duration_requires_a_unit():
    with pytest.raises(ValueError, match="durations"):
        fit_formula("y ~ I(date - pd.Timestamp('2020-01-01'))")


@pytest.mark.parametrize("rhs", ["g * h", "0 + g:h", "g:h", "g * male", "g * h * x"])
@pytest.mark.parametrize("empty_cell", [("high", "f"), ("mid", "m")])
def test_empty_interaction_cell_is_dropped(rhs, empty_cell):
    complete = FRAME.assign(male=(FRAME.h == "m") * 1)
    is_empty = (FRAME.g == empty_cell[0]) & (FRAME.h == empty_cell[1])
    frame = complete[~is_empty].assign(cell=FRAME.g + FRAME.h)
    result = fit_formula(f"y ~ {rhs}", frame)
    expected = smf.logit("y ~ cell * x" if "x" in rhs else "y ~ cell", frame).fit(disp=0)
    assert (result.df_model, result.llf) == pytest.approx((expected.df_model, expected.llf))
    for candidate in (result, reload_result(result)):
        predicted = candidate.predict(complete)
        assert_allclose(predicted[~is_empty], expected.predict(), atol=1e-7)
        assert predicted[is_empty].isna().all()
        assert (
            candidate.get_prediction(complete[is_empty][:2]).summary_frame().isna().all(axis=None)
        )
    dropped = set(patsy.dmatrix(rhs, frame).design_info.column_names) - set(result.params.index)
    notes = " ".join(result.summary().notes)
    assert dropped
    assert all(name in notes for name in dropped)
    assert np.isnan(result.get_margeff(dummy=True).margeff).any()


def test_contrast_with_an_empty_cell_is_nan():
    result = fit_formula("y ~ g * h", FRAME[(FRAME.g != "low") | (FRAME.h != "f")])
    coefficients = result.t_test_pairwise("g").result_frame["coef"]
    assert coefficients.isna().to_dict() == {"low-high": True, "mid-high": False, "mid-low": True}


def test_empty_interaction_cell_in_an_ordered_model():
    frame = FRAME[(FRAME.g != "high") | (FRAME.h != "f")].assign(cell=FRAME.g + FRAME.h, y=FRAME.k)
    design = rr.designs.direct(categories=[1, 2, 3, 4], ordered=True)
    result, expected = (
        rr.RRModel.from_formula(f"y ~ {rhs}", frame, design=design).fit()
        for rhs in ("g * h", "cell")
    )
    assert_allclose(result.predict(), expected.predict(), atol=1e-7)


@pytest.mark.parametrize("rhs", ["g * h + I(h == 'm')", "g + copy", "g * h + x + I(2 * x)"])
def test_other_collinearity_raises(rhs):
    frame = FRAME[(FRAME.g != "high") | (FRAME.h != "f")].assign(copy=FRAME.g)
    with pytest.raises(rr.exceptions.IdentificationError, match="collinear"):
        fit_formula(f"y ~ {rhs}", frame)
