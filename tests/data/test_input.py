"""Input in common storage formats, and error messages for invalid input."""

import io
import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
from helpers import suppress_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import rrmodels as rr
from rrmodels import designs
from rrmodels.exceptions import IdentificationError, LimitError, MissingValueWarning

CLEAN = rr.datasets.simulate_survey(1200, design=designs.warner(p=0.9)).drop(columns="truth")
FORMULA = "answer ~ age + I(age**2) + female + region"


def build_model(frame=CLEAN, formula=FORMULA, **options):
    return rr.WarnerRR.from_formula(formula, frame, **{"p": 0.9, **options})


EXPECTED = build_model().fit().params.to_numpy()


def make_word_encoder(no, yes):
    return lambda y: y.map({0: no, 1: yes})


@pytest.mark.parametrize(
    "convert",
    [
        *(
            lambda y, dtype=dtype: y.astype(dtype)
            for dtype in (float, bool, "Int8", "boolean", str, object, "category", "int64[pyarrow]")
        ),
        make_word_encoder("no", "yes"),
        make_word_encoder(" NO", "Yes "),
        make_word_encoder("False", "TRUE"),
        make_word_encoder("0.0", "1.0"),
        lambda y: pd.Categorical(make_word_encoder("no", "yes")(y), ["yes", "unsure", "no"]),
        lambda y: y.astype(object).where(y.index % 2 == 0, make_word_encoder("no", "yes")(y)),
    ],
)
def test_fit_is_invariant_to_answer_dtype(convert):
    assert_allclose(
        build_model(CLEAN.assign(answer=convert(CLEAN["answer"]))).fit().params, EXPECTED
    )


def make_round_trip(write, read, **options):
    def convert(frame):
        file = io.BytesIO()
        getattr(frame, write)(file, **{"write_index" if write == "to_stata" else "index": False})
        return read(io.BytesIO(file.getvalue()), **options)

    return convert


CONVERTERS = {
    "csv": make_round_trip("to_csv", pd.read_csv),
    "arrow csv": make_round_trip("to_csv", pd.read_csv, dtype_backend="pyarrow"),
    "excel": make_round_trip("to_excel", pd.read_excel),
    "stata": make_round_trip("to_stata", pd.read_stata),
    "parquet": make_round_trip("to_parquet", pd.read_parquet, dtype_backend="numpy_nullable"),
    "nullable": lambda frame: frame.convert_dtypes(),
    "objects": lambda frame: frame.astype(object),
    "narrow dtypes": lambda frame: frame.astype({"age": "Int8", "female": "float32"}),
    "unused level": lambda frame: frame.assign(
        region=pd.Categorical(frame["region"], ["a", "east", "north", "south"])
    ),
    "spaces": lambda frame: frame.assign(
        region=frame["region"].where(frame.index % 2 == 0, frame["region"] + " ")
    ),
    "accents": lambda frame: frame.assign(
        region=frame["region"] + np.where(frame.index % 2, "\u00e9", "e\u0301")
    ),
    "duplicate labels": lambda frame: frame.set_axis([7] * len(frame)),
}


@pytest.mark.parametrize("convert", CONVERTERS)
def test_fit_is_invariant_to_storage_format(convert):
    assert_allclose(build_model(CONVERTERS[convert](CLEAN)).fit().params, EXPECTED)
    incomplete = CONVERTERS[convert](CLEAN.reindex([-2, -1, 0, -3, *CLEAN.index[1:]]))
    before = incomplete.copy(deep=True)
    with pytest.warns(MissingValueWarning, match="3 rows"):
        result = build_model(incomplete).fit()
    assert_allclose(result.params, EXPECTED)
    predicted = result.predict(incomplete)
    assert predicted.isna().tolist() == [True, True, False, True, *[False] * (len(CLEAN) - 1)]
    assert_allclose(predicted.dropna(), result.predict())
    assert_frame_equal(incomplete, before)


def test_non_identifier_column_names():
    names = {"answer": "q.1", "age": "Alter in Jahren", "female": "性别", "region": "C"}
    formula = 'I(q.1 == 1) ~ Q("Alter in Jahren") + I(Q("Alter in Jahren")**2) + 性别 + C(C)'
    assert_allclose(build_model(CLEAN.rename(columns=names), formula).fit().params, EXPECTED)
    assert build_model(CLEAN.rename(columns=names), "q.1 ~ 1").endog_names == "q.1"


def test_coding_maps_stored_values():
    frame = CLEAN.assign(answer=2 - CLEAN["answer"])
    with pytest.raises(
        ValueError, match=r"holds 2.*1 \(\d+\), 2 \(\d+\).*coding=\{1: \.{3}, 2: \.{3}\}"
    ):
        build_model(frame)
    frame = pd.concat([frame, frame[:4].assign(answer=99)])
    with pytest.raises(ValueError, match=r"99 \(4\).*coding=\{1: \.{3}, 2: \.{3}, 99: \.{3}\}"):
        build_model(frame)
    with pytest.warns(MissingValueWarning, match="answer: 4"):
        assert_allclose(build_model(frame, coding={1: 1, 2: 0, 99: None}).fit().params, EXPECTED)
    assert_allclose(
        build_model(frame, "I(answer == 1) ~" + FORMULA.split("~")[1], subset=frame["answer"] < 9)
        .fit()
        .params,
        EXPECTED,
    )


@pytest.mark.parametrize(
    "rhs",
    [
        "region * female + age:region",
        "0 + region:C(female)",
        "C(region, Sum) + bs(age, df=4) + standardize(female)",
        "C(region, Treatment('north')):I(age > 40) + np.log(age)",
        "cr(age, df=3, constraints='center'):C(female) + C(region, Poly)",
    ],
)
def test_design_matrix_matches_patsy(rhs):
    model, expected = build_model(formula=f"answer ~ {rhs}"), patsy.dmatrix(rhs, CLEAN)
    assert model.exog_names == expected.design_info.column_names
    assert_allclose(model.exog, expected, atol=1e-12)
    params = np.linspace(-0.01, 0.02, expected.shape[1])
    assert_allclose(
        model.predict(params, CLEAN[5:7], which="linear"), np.asarray(expected)[5:7] @ params
    )


@pytest.mark.parametrize("rhs", ["I(age > 40)", "center(age)", "bs(age, df=4)"])
def test_a_missing_value_drops_its_row_through_any_transform(rhs):
    frame = CLEAN.assign(age=CLEAN["age"].mask(CLEAN.index < 200))
    result = suppress_warnings(build_model, frame, f"answer ~ {rhs}").fit()
    assert result.nobs == 1000
    assert_allclose(result.params, build_model(CLEAN[200:], f"answer ~ {rhs}").fit().params)


def test_formula_captures_caller_variables_and_functions():
    def to_decades(years):
        return years / 10

    external, power = CLEAN["female"].to_numpy(), 2
    model = rr.WarnerRR.from_formula(
        "answer ~ to_decades(age) + I(age**power) + external + region",
        CLEAN,
        CLEAN["age"] > 0,
        p=0.9,
    )
    assert_allclose(model.fit().params, EXPECTED * [1, 1, 1, 10, 1, 1])
    power += 1
    assert_allclose(
        model.fit().predict(CLEAN.assign(external=external)), build_model().fit().predict()
    )


@given(st.integers(0, 1000))
def test_per_row_arguments_are_aligned_by_label(seed):
    rng = np.random.default_rng(seed)
    frame = CLEAN.assign(
        n=rng.integers(0, 4, 1200),
        p=rng.choice([0.85, 0.95], 1200),
        unit=rng.integers(30, size=1200),
    )
    frame["age"] = frame["age"].mask(rng.random(1200) < 0.1)
    subset, shuffled = rng.random(1200) < 0.8, frame.sample(frac=1, random_state=seed)
    model = suppress_warnings(
        build_model,
        frame,
        "answer ~ age",
        p=shuffled["p"],
        freq_weights=shuffled["n"],
        subset=subset,
    )
    result = model.fit(cov_type="cluster", cov_kwds={"groups": frame["unit"].to_numpy()})
    complete = frame[subset].dropna()
    expanded = build_model(
        complete.loc[complete.index.repeat(complete["n"])], "answer ~ age", p="p"
    )
    expected = expanded.fit(cov_type="cluster", cov_kwds={"groups": "unit"})
    assert_allclose([result.params, result.bse], [expected.params, expected.bse])


def test_input_arrays_are_not_mutated():
    exog = pd.DataFrame({7: 1.0, 8: CLEAN["age"]}).set_axis(CLEAN.index + 5)
    before, answers = exog.copy(deep=True), CLEAN["answer"].set_axis(exog.index)[::-1]
    result = rr.WarnerRR(answers, exog, p=0.9).fit()
    assert_allclose(result.params, build_model(formula="answer ~ age").fit().params)
    assert_frame_equal(exog, before)


def test_model_is_isolated_from_input_mutation():
    frame = CLEAN.astype({"age": float})
    result = build_model(frame).fit()
    before = result.get_margeff().margeff
    frame.loc[:, "age"] = 0.0
    assert_allclose(result.get_margeff().margeff, before)


def replace_values(column, value, rows=3):
    return CLEAN.assign(**{column: CLEAN[column].astype(object).mask(CLEAN.index < rows, value)})


def round_trip_stata(frame, value_labels=None, **options):
    file = io.BytesIO()
    frame.to_stata(file, value_labels=value_labels)
    return pd.read_stata(io.BytesIO(file.getvalue()), **options)


MEDIAN = "answer ~ I(age > age.median())"
INVALID_INPUTS = {
    "99": (lambda: build_model(replace_values("answer", 99)), ValueError, r"99 \(3\)"),
    "-9": (lambda: build_model(replace_values("answer", -9)), ValueError, r"-9: \.{3}"),
    "letters": (
        lambda: build_model(CLEAN.assign(answer=make_word_encoder("A", "B")(CLEAN["answer"]))),
        ValueError,
        "'A', 'B'",
    ),
    "coding": (lambda: build_model(coding={0: 0, 1: 2}), ValueError, "maps 1 to 2"),
    "half": (lambda: build_model(p=0.5), IdentificationError, "p=0.5"),
    "percent": (lambda: build_model(p=70), ValueError, "got 70"),
    "percent by row": (
        lambda: build_model(CLEAN.assign(p=70), p="p"),
        ValueError,
        "row at position.*got 70",
    ),
    "no p": (lambda: rr.WarnerRR(CLEAN["answer"]), TypeError, "needs the keyword p"),
    "keyword": (lambda: build_model(P=0.8), TypeError, "'P'. Did you mean 'p'"),
    "fit keyword": (lambda: build_model().fit(covtype="HC0"), TypeError, "Did you mean 'cov_type'"),
    "HC3": (lambda: build_model().fit(cov_type="HC3"), ValueError, "'HC3' is not valid"),
    "no groups": (lambda: build_model().fit(cov_type="cluster"), ValueError, "groups"),
    "method": (lambda: build_model().fit(method="simplex"), ValueError, "'newton', 'em', 'bfgs'"),
    "link": (lambda: build_model(link="logistic"), ValueError, "Did you mean 'logit'"),
    "column": (
        lambda: build_model(formula="answer ~ agee"),
        ValueError,
        "'agee'.*Did you mean 'age'",
    ),
    "no answer": (lambda: build_model(formula="~ age"), ValueError, "left of the"),
    "collinear": (
        lambda: build_model(formula="answer ~ age + female + I(2 * age + 1)"),
        IdentificationError,
        r"I\(2 \* age \+ 1\) is a linear combination of Intercept, age\.",
    ),
    "one level": (
        lambda: build_model(subset=CLEAN["region"] == "east"),
        ValueError,
        "region is 'east' in every row",
    ),
    "infinite": (
        lambda: build_model(replace_values("age", np.inf)),
        ValueError,
        "age is infinite.* 3 of",
    ),
    "log of 0": (
        lambda: build_model(formula="answer ~ np.log(female)"),
        ValueError,
        r"np.log\(female\) is infinite",
    ),
    "text": (
        lambda: build_model(replace_values("age", "n/a")),
        ValueError,
        "numbers stored as text.*'n/a'",
    ),
    "digits": (
        lambda: build_model(CLEAN.astype({"age": str})),
        ValueError,
        "numbers stored as text",
    ),
    "case": (
        lambda: build_model(replace_values("region", "East")),
        ValueError,
        "'East' and 'east'",
    ),
    "full stop": (
        lambda: build_model(replace_values("region", "east.")),
        ValueError,
        "'east' and 'east.'",
    ),
    "other frame": (
        lambda: build_model(formula="answer ~ CLEAN.loc[female, 'age']"),
        ValueError,
        "DataFrame CLEAN",
    ),
    "dates": (
        lambda: build_model(
            CLEAN.assign(region=pd.Timestamp(0) + pd.to_timedelta(CLEAN["age"], "D"))
        ),
        ValueError,
        "Timestamp",
    ),
    "id": (
        lambda: build_model(CLEAN.reset_index(), "answer ~ C(index)"),
        LimitError,
        "1,200 levels",
    ),
    "small id": (
        lambda: build_model(CLEAN[:99].reset_index(), "answer ~ C(index)"),
        ValueError,
        "an id",
    ),
    "parameters": (
        lambda: build_model(formula="answer ~ C(age) * C(age + 1)"),
        LimitError,
        "columns",
    ),
    "negative": (lambda: build_model(freq_weights=-CLEAN["female"]), ValueError, "negative.*-1"),
    "fraction": (
        lambda: build_model(freq_weights=CLEAN["age"] / 2),
        ValueError,
        "whole numbers.*Survey",
    ),
    "length": (lambda: build_model(freq_weights=np.ones(7)), ValueError, "7 values.*1,200 rows"),
    "index": (lambda: build_model(freq_weights=pd.Series(1, range(5, 1205))), ValueError, "index"),
    "no rows": (
        lambda: build_model(CLEAN.assign(age=np.nan)),
        ValueError,
        "No rows.*age is missing in 1,200",
    ),
    "empty": (lambda: build_model(CLEAN[:0]), ValueError, "No rows"),
    "raise": (
        lambda: build_model(replace_values("age", None), missing="raise"),
        ValueError,
        "age has missing",
    ),
    "arm": (
        lambda: rr.RRModel(CLEAN["answer"], design={"east": designs.direct()}, arm=CLEAN["region"]),
        ValueError,
        "'north', 'south' of region has no design",
    ),
    "no arm": (
        lambda: rr.RRModel(CLEAN["answer"], design={"a": designs.direct()}),
        ValueError,
        "arm=",
    ),
    "matrix": (
        lambda: rr.RRModel(CLEAN["answer"], design=np.eye(2)),
        TypeError,
        "must be a Design",
    ),
    "partial": (
        lambda: rr.RRModel(
            [5, 6], design=designs.combination(p=(0.2, 0.3, 0.5), questionnaire="supplement")
        ),
        IdentificationError,
        "not identified",
    ),
    "no intercept": (
        lambda: rr.RRModel.from_formula(
            "answer ~ 0 + region", CLEAN, design=designs.direct(ordered=True)
        ),
        ValueError,
        "cutpoints",
    ),
    "unnamed counts": (lambda: rr.WarnerRR.from_counts([3, 4], p=0.7), ValueError, "by name"),
    "unknown level": (
        lambda: build_model().fit().predict(replace_values("region", "west")),
        ValueError,
        "'west'",
    ),
    "not rowwise": (
        lambda: build_model(formula="answer ~ I(age - age.mean())").fit().predict(CLEAN[:3]),
        ValueError,
        r"center\(\)",
    ),
    "median split undetected by the first and last rows": (
        lambda: (
            build_model(replace_values("age", 18).iloc[[*range(1200), 0, 1, 2]], MEDIAN)
            .fit()
            .predict({"age": [70]})
        ),
        ValueError,
        "depends on the other rows",
    ),
    "no suggested coding for text": (
        lambda: build_model(CLEAN.assign(answer=make_word_encoder("N", "Y")(CLEAN["answer"]))),
        ValueError,
        r"coding=\{'N': \.\.\., 'Y': \.\.\.\}",
    ),
    "unfilled coding template": (
        lambda: build_model(coding={0: ..., 1: ...}),
        ValueError,
        "maps 0 to Ellipsis",
    ),
    "hyphen": (
        lambda: build_model(CLEAN.assign(**{"age-group": CLEAN["region"]}), "answer ~ age-group"),
        ValueError,
        r'Q\("age-group"\)',
    ),
    "partly labelled": (
        lambda: build_model(round_trip_stata(CLEAN, value_labels={"age": {18: "Refused"}})),
        ValueError,
        "'Refused'.*convert_categoricals",
    ),
    "Stata's missing values": (
        lambda: build_model(
            round_trip_stata(CLEAN.assign(age=CLEAN["age"].shift()), convert_missing=True)
        ),
        ValueError,
        "age must hold.*StataMissingValue",
    ),
    "repeated labels": (
        lambda: build_model(CLEAN.set_axis(CLEAN.index // 2), subset=range(0, 600, 2)),
        ValueError,
        "300 labels of subset select 600 rows",
    ),
    "weights": (lambda: build_model(weights="age"), TypeError, r"Survey\(weights"),
    "R's power": (lambda: build_model(formula="answer ~ I(age^2)"), ValueError, r"x\*\*2"),
    "R's intercept": (lambda: build_model(formula="answer ~ (1 | age)"), ValueError, "MixedRR"),
}


@pytest.mark.parametrize("name", INVALID_INPUTS)
def test_invalid_input_raises(name):
    call, error, message = INVALID_INPUTS[name]
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("rhs", ["standardize(age)", "bs(age, df=5)"])
def test_stateful_transforms_use_frequency_weights(rhs):
    frame = CLEAN.assign(n=np.where(CLEAN["age"] > 60, 5, 1))
    weighted = build_model(frame, f"answer ~ {rhs}", freq_weights="n").fit()
    expanded = build_model(frame.loc[frame.index.repeat(frame["n"])], f"answer ~ {rhs}").fit()
    assert_allclose(weighted.params, expanded.params)
    assert_allclose(pickle.loads(pickle.dumps(weighted)).predict(CLEAN), expanded.predict(CLEAN))


def test_from_counts_accepts_one_column_frame():
    weighted = rr.WarnerRR.from_counts(CLEAN["answer"].value_counts().to_frame(), p=0.9)
    assert_allclose(weighted.fit().params, (CLEAN["answer"].mean() - 0.1) / 0.8)


def test_from_counts_accepts_crosstab():
    design = designs.product(designs.warner(p=0.9), designs.direct())
    weighted = rr.RRModel.from_counts(pd.crosstab(CLEAN["answer"], CLEAN["female"]), design=design)
    assert_allclose(
        weighted.fit().params, rr.RRModel(CLEAN[["answer", "female"]], design=design).fit().params
    )


def test_make_design_must_be_static():
    class NonStaticModel(rr.RRModel):
        def make_design(self, *, p):
            return designs.warner(p=p)

    with pytest.raises(TypeError, match="@staticmethod"):
        NonStaticModel(CLEAN["answer"], p=0.9)


GROUPINGS = {
    "strata": lambda g: build_model(survey=rr.Survey(strata=g)),
    "psu": lambda g: build_model(survey=rr.Survey(psu=g)),
    "clusters": lambda g: build_model().fit(cov_type="cluster", cov_kwds={"groups": g}),
    "by": lambda g: build_model().fit().prevalence(by=g, separate=True),
    "intercepts": lambda g: rr.MixedRR(CLEAN["answer"], design=designs.warner(p=0.9), groups=g),
}


@pytest.mark.parametrize("argument", GROUPINGS)
def test_inconsistent_group_spellings_raise(argument):
    others = [f"school {j}" for j in range(18)]

    def make_groups(*labels):
        return pd.Series([*labels, *others] * 60)

    for pair in ("A", "a"), (101, "101"):
        with pytest.raises(ValueError, match="holds both"):
            GROUPINGS[argument](make_groups(*pair))
    # These ids are equal only as floats, and declared categories are always distinct.
    GROUPINGS[argument](make_groups("12345678901234567890", "12345678901234567891"))
    GROUPINGS[argument](make_groups("0e12", "0e34"))
    GROUPINGS[argument](make_groups("A", "a").astype("category"))


@pytest.mark.parametrize("term", ["np.log({})", "cr({}, df=4) - 1", "I({} > 40)"])
def test_column_names_with_unicode_or_operators(term):
    expected = build_model(formula="answer ~ " + term.format("age")).fit().predict()
    for name, code in ("\u00b5g", "\u00b5g"), ("age-2027", 'Q("age-2027")'):
        frame = CLEAN.assign(**{name: CLEAN["age"]})
        actual = build_model(frame, "answer ~ " + term.format(code)).fit().predict(frame)
        assert_allclose(actual, expected)
