"""Input conversion is lossless, and all per-row arguments follow one alignment rule."""

import decimal
import io
import pickle

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import rrmodels as rr

pytestmark = pytest.mark.filterwarnings("ignore::rrmodels.exceptions.RRWarning")
DESIGN = rr.designs.warner(p=0.9)
ROW_COUNT = 600


def simulate_frame():
    rng, frame = np.random.default_rng(0), rr.datasets.simulate_survey(ROW_COUNT, design=DESIGN)
    return frame.assign(
        grade=pd.Categorical(
            rng.choice(["low", "mid", "high"], ROW_COUNT), ["low", "mid", "high"], True
        ),
        incomplete=pd.Series(rng.integers(3, size=ROW_COUNT)).mask(rng.random(ROW_COUNT) < 0.2),
        cluster=np.arange(ROW_COUNT) // 10,
        date=pd.date_range("2020-01-01", periods=ROW_COUNT),
    )


FRAME = simulate_frame()
FORMULA = "answer ~ age + region + C(grade, Poly) + incomplete + I(date > '2020-09-01')"


def build_model(formula, frame=FRAME, **options):
    return rr.RRModel.from_formula(formula, frame, design=DESIGN, **options)


def convert_to_polars(frame):
    grade = pl.col("grade").cast(pl.String).cast(pl.Enum(["low", "mid", "high"]))
    others = pl.col("region").cast(pl.Categorical), pl.col("date").cast(pl.Date)
    return pl.from_pandas(frame).with_columns(grade, *others, pl.col("incomplete").cast(pl.Int8))


def convert_to_arrow_dtypes(frame):
    converted = pd.read_parquet(io.BytesIO(frame.to_parquet()), dtype_backend="pyarrow")
    values = [None if np.isnan(value) else decimal.Decimal(value) for value in frame.incomplete]
    return converted.assign(incomplete=pd.array(values, pd.ArrowDtype(pa.decimal128(10, 2))))


@pytest.mark.parametrize(
    "convert", [convert_to_polars, pa.table, pa.record_batch, convert_to_arrow_dtypes]
)
def test_polars_and_arrow_frames_match_pandas(convert):
    data = convert(FRAME)
    result = build_model(FORMULA, data, survey=rr.Survey(psu=data["cluster"])).fit()
    expected = build_model(FORMULA, survey=rr.Survey(psu="cluster")).fit()
    assert_allclose([result.params, result.bse], [expected.params, expected.bse])
    assert_allclose(result.predict(data, "posterior"), expected.predict(FRAME, "posterior"))
    assert_allclose(result.prevalence(data["grade"]), expected.prevalence("grade"))


def test_polars_arrays_items_and_screening():
    items = rr.datasets.simulate_latent_class(ROW_COUNT).assign(const=1.0)
    results = [
        (
            rr.LatentClassRR(
                data["y"], data[["const", "k4"]], items=data[["k1", "k2", "k3"]], design=DESIGN
            )
            .fit()
            .params,
            rr.screen_items(data, "y", ["k1", "k2"], design=DESIGN).table["pvalue"],
        )
        for data in (pl.from_pandas(items), items)
    ]
    for actual, expected in zip(*results, strict=True):
        pd.testing.assert_series_equal(actual, expected)


LONG_IDS = {
    "objects": lambda ids: pd.Series([36061000100100000000 + i for i in ids], dtype=object),
    "uint64": lambda ids: np.array([2**63 + i for i in ids], dtype=np.uint64),
    "decimal": lambda ids: [decimal.Decimal(10**18 + i) for i in ids],
    "list with None": lambda ids: [None, *(10**17 + i for i in ids[1:])],
    "polars with null": lambda ids: pl.Series([None, *(10**17 + i for i in ids[1:])]),
}


@pytest.mark.parametrize("kind", LONG_IDS)
def test_long_ids_stay_distinct(kind):
    groups = LONG_IDS[kind](FRAME.cluster.tolist())
    assert rr.MixedRR.from_formula("answer ~ 1", FRAME, design=DESIGN, groups=groups).n_groups == 60


def test_ids_rounded_to_floats_raise():
    with pytest.raises(ValueError, match="too long for floating point"):
        build_model("answer ~ 1", survey=rr.Survey(psu=1e17 + FRAME.cluster))


@pytest.mark.parametrize(
    "subset", [FRAME.female + 1, (FRAME.female + 1).to_numpy(), FRAME.female[:99]]
)
def test_codes_are_not_read_as_subset_labels(subset):
    with pytest.raises(ValueError, match="True or False for each row, or distinct"):
        build_model("answer ~ 1", subset=subset)


@pytest.mark.parametrize(
    "options",
    [{}, {"survey": rr.Survey(psu="cluster")}, {"freq_weights": "cluster"}, {"subset": "female"}],
)
def test_empty_frame_raises(options):
    with pytest.raises(ValueError, match="the frame is empty"):
        build_model("answer ~ age", FRAME[:0], **options)


def test_prediction_for_an_empty_frame():
    assert build_model("answer ~ age + region").fit().predict(FRAME[:0]).empty


@pytest.mark.parametrize("index", [range(ROW_COUNT), [f"id{i}" for i in range(ROW_COUNT)]])
@pytest.mark.parametrize("method", ["fit", "fit_ipw", "fit_mi"])
def test_per_row_arguments_align_after_dropping_and_loading(index, method):
    frame = FRAME.set_axis(index)
    model = build_model("answer ~ age + incomplete", frame, subset=frame.age > 20)
    result = getattr(model, method)(**{"rng": 1} if method == "fit_mi" else {})
    expected = result.prevalence("region", separate=False)
    assert_allclose(result.prevalence(frame.region[::-1], separate=False), expected)
    for candidate in (result, pickle.loads(pickle.dumps(result))):
        for by in (frame.region, frame.region.to_numpy(), frame.region.tolist()):
            assert_allclose(candidate.prevalence(by, separate=False), expected)
        bins = pd.qcut(candidate.predict(), 3)
        if method == "fit_mi":
            with pytest.raises(ValueError, match="lacks the labels"):
                candidate.prevalence(bins)
        else:
            assert candidate.prevalence(bins, separate=False).estimate.is_monotonic_increasing


def test_cluster_series_may_cover_only_complete_rows():
    model = build_model("answer ~ incomplete")
    actual, expected = (
        model.fit(cov_type="cluster", cov_kwds={"groups": groups}).bse
        for groups in (FRAME.dropna().cluster, "cluster")
    )
    assert_allclose(actual, expected)


def test_repeated_labels_are_not_aligned_with_a_renumbered_series():
    result = build_model("answer ~ age", FRAME.set_axis(FRAME.index % 300)).fit()
    with pytest.raises(ValueError, match="repeats labels"):
        result.prevalence(FRAME.region)


@pytest.mark.parametrize("fpc", [(np.inf, 40), (0, 0.25)])
def test_stratum_sampled_with_replacement_has_no_correction(fpc):
    is_first = FRAME.cluster < 50
    actual, expected = (
        build_model(
            "answer ~ age",
            survey=rr.Survey("age", is_first, "cluster", np.where(is_first, *values)),
        )
        .fit()
        .bse
        for values in (fpc, (1e15, 40))
    )
    assert_allclose(actual, expected)


SHUFFLED = FRAME[["answer", "age", "female", "region"]].sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.table,
        pa.record_batch,
        lambda frame: frame.to_dict("list"),
        lambda frame: pl.from_pandas(frame).to_dict(),
    ],
)
def test_series_is_positional_for_data_without_an_index(convert):
    actual, expected = (
        build_model(
            "answer ~ age", data, subset=SHUFFLED.age > 25, survey=rr.Survey(SHUFFLED.age)
        ).fit()
        for data in (convert(SHUFFLED), SHUFFLED)
    )
    pd.testing.assert_series_equal(actual.params, expected.params)
    for result in (actual, pickle.loads(pickle.dumps(actual))):
        assert_allclose(result.prevalence(SHUFFLED.region), expected.prevalence("region"))


def test_dict_of_series_has_an_index():
    data = {"answer": SHUFFLED.answer, "age": pl.Series(SHUFFLED.age.to_numpy())}
    expected = build_model("answer ~ age").fit().prevalence("region")
    assert_allclose(build_model("answer ~ age", data).fit().prevalence(FRAME.region), expected)


@pytest.mark.parametrize("convert_endog", [pd.Series, pl.from_pandas])
@pytest.mark.parametrize("convert_exog", [pd.DataFrame, pl.from_pandas, pa.table])
def test_polars_and_arrow_arrays_are_paired_by_position(convert_endog, convert_exog):
    endog, exog = SHUFFLED.answer, SHUFFLED[["age", "female"]]
    actual = rr.RRModel(convert_endog(endog), convert_exog(exog), design=DESIGN).fit()
    expected = rr.RRModel(endog, exog, design=DESIGN).fit()
    pd.testing.assert_series_equal(actual.params, expected.params)
    assert_allclose(actual.prevalence(SHUFFLED.region), expected.prevalence(SHUFFLED.region))


def test_polars_items_are_paired_by_position_with_pandas_answers():
    frame = rr.datasets.simulate_latent_class(ROW_COUNT).sample(frac=1, random_state=0)
    actual, expected = (
        rr.LatentClassRR(frame.y, items=data[["k1", "k2", "k3"]], design=DESIGN).fit().params
        for data in (pl.from_pandas(frame), frame)
    )
    assert_allclose(actual, expected)


def test_named_index_of_an_arrow_table_is_a_column():
    actual, expected = (
        build_model("answer ~ age", data, survey=rr.Survey(psu="cluster")).fit().bse
        for data in (pa.table(FRAME.set_index("cluster")), FRAME)
    )
    assert_allclose(actual, expected)


def test_dictionary_array_keeps_its_order():
    prevalence = build_model("answer ~ age").fit().prevalence(pa.array(FRAME.grade))
    assert prevalence.index.tolist() == ["low", "mid", "high"]


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
@pytest.mark.parametrize("term", ["I(x <= 0.4)", "I(x * 10 <= 4)", "np.log(x)", "cr(x, df=3) - 1"])
def test_float32_expressions_match_patsy(dtype, term):
    frame = FRAME.assign(x=((FRAME.index % 9 + 1) / 10).astype("float32"))
    data = frame.astype({"x": dtype})
    model = build_model(f"answer ~ {term}", data)
    assert_allclose(model.exog, patsy.dmatrix(term, frame), atol=1e-12)
    result = model.fit()
    for candidate in (result, pickle.loads(pickle.dumps(result))):
        assert_allclose(candidate.predict(data), result.predict())
        assert_allclose(candidate.predict({"x": [0.4]}), result.predict()[3])


def test_float32_powers_and_marginal_effects_are_accurate():
    frame = FRAME.assign(year=2000.0 + FRAME.index % 20)
    formula = "answer ~ np.log(age) + year + I(year * year) + I(year**3)"
    actual, expected = (
        build_model(formula, frame.astype({"age": dtype, "year": dtype})).fit()
        for dtype in ("float32", "float64")
    )
    assert_allclose(actual.predict(), expected.predict(), rtol=1e-5)
    assert_allclose(actual.get_margeff().margeff, expected.get_margeff().margeff, rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_ids_rounded_to_float32_raise(dtype):
    ids = (2.0**24 + FRAME.cluster).astype("float32").astype(dtype)
    with pytest.raises(ValueError, match="too long for floating point"):
        build_model("answer ~ 1", survey=rr.Survey(psu=ids))
