"""Arguments have statsmodels' order and meaning, or raise an error that names them."""

import inspect
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.imputation import mice
from statsmodels.iolib import summary2

import rrmodels as rr
from rrmodels.exceptions import LimitError, MissingValueWarning

DIRECT = rr.designs.direct()


def simulate_data(row_count=600):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "x": rng.normal(1, size=row_count),
            "w": rng.lognormal(size=row_count),
            "k": rng.integers(1, 5, row_count),
            "b": rng.integers(2, size=row_count),
            "g": rng.choice(["low", "mid", "high"], row_count, p=[0.6, 0.2, 0.2]),
            "h": rng.choice(["f", "m"], row_count),
            "cluster": np.arange(row_count) // 20,
        }
    )
    score = data.x - 0.3 * data.k + (data.h == "f") + rng.logistic(size=row_count)
    return data.assign(score=score + 20, y=(score > 0.5) * 1, level=np.digitize(score, [0, 1.5]))


DATA = simulate_data()


def fit_model(formula, data=DATA, **options):
    return rr.RRModel.from_formula(formula, data, design=DIRECT).fit(**options)


def fit_both(formula, data=DATA, **options):
    expected = smf.logit(formula, data).fit(disp=0, tol=1e-12, **options)
    return fit_model(formula, data, **options), expected


def fit_scrambled(formula):
    return rr.ScrambledRR.from_formula(formula, DATA, design=rr.designs.unscrambled()).fit()


def assert_margins_equal(actual, expected, rows=slice(None)):
    for name in ("margeff", "margeff_se", "tvalues"):
        assert_allclose(
            getattr(actual, name)[rows], getattr(expected, name)[rows], 2e-5, 1e-9, err_msg=name
        )


def test_shared_methods_have_statsmodels_parameter_order():
    actual, expected = fit_both("y ~ x")
    scrambled, ols = fit_scrambled("score ~ x"), smf.ols("score ~ x", DATA).fit()
    pairs = [(actual, expected._results), (scrambled, ols._results)]
    pairs += [(a.get_prediction(), b.get_prediction()) for a, b in pairs]
    pairs.append((actual.get_margeff(), expected.get_margeff()))
    compared = set()
    for pair in pairs:
        for name in dir(type(pair[0])):
            methods = [getattr(type(result), name, None) for result in pair]
            # score_test takes hypotheses, as wald_test does, and not statsmodels' exog_extra.
            is_shared = not name.startswith(("_", "score_test"))
            if is_shared and all(map(inspect.isfunction, methods)):
                signatures = [inspect.signature(method).parameters.values() for method in methods]
                names = [
                    [p.name for p in s if p.kind == p.POSITIONAL_OR_KEYWORD] for s in signatures
                ]
                is_documented = names[0][1:3] in (["exog", "which"], ["alpha", "title"], ["alpha"])
                assert is_documented or all(a == b for a, b in zip(*names, strict=False)), name
                compared.add(name)
    assert compared >= {"get_margeff", "predict", "summary", "summary2", "cov_params", "conf_int"}


@pytest.mark.parametrize("method", ["dydx", "eyex", "dyex", "eydx"])
@pytest.mark.parametrize("at", ["overall", "mean", "median", "zero"])
def test_margins_equal_statsmodels(at, method):
    actual, expected = fit_both("y ~ x + k + w")
    margins = actual.get_margeff(at, method)
    if at == "zero" and method.endswith("ex"):
        assert not np.any([margins.margeff, margins.margeff_se])
    else:
        assert_margins_equal(margins, expected.get_margeff(at, method))


@pytest.mark.parametrize("method", ["dydx", "eydx"])
@pytest.mark.parametrize("at", ["overall", "mean"])
def test_count_and_dummy_margins_equal_statsmodels(at, method):
    actual, expected = fit_both("y ~ x + k + b")
    for dummy in (False, True):
        arguments = at, method, None, dummy, True
        assert_margins_equal(actual.get_margeff(*arguments), expected.get_margeff(*arguments))


@pytest.mark.parametrize("at", ["overall", "mean", "median"])
def test_atexog_equals_statsmodels(at):
    actual, expected = fit_both("y ~ x + k + h")
    for atexog in ({2: 0.5}, {1: 1, 3: 2.5}, expected.model.exog[:7].copy()):
        margins = (result.get_margeff(at, "eyex", atexog) for result in (actual, expected))
        assert_margins_equal(*margins, rows=slice(1, None))
    assert_margins_equal(
        actual.get_margeff(at, atexog={"h": "m", "k": 2}),
        expected.get_margeff(at, atexog={1: 1, 3: 2}),
        rows=slice(1, None),
    )


@pytest.mark.parametrize("at", ["median", "zero"])
def test_slope_beside_a_factor_equals_statsmodels(at):
    assert_margins_equal(*(result.get_margeff(at) for result in fit_both("y ~ x + g + h")), rows=-1)


@pytest.mark.parametrize("at", ["overall", "median", "zero"])
def test_array_and_multinomial_margins_equal_statsmodels(at):
    exog = sm.add_constant(DATA[["x", "k"]].to_numpy())
    actual = rr.RRModel(DATA.level, exog, design=rr.designs.direct(categories=3)).fit()
    expected = sm.MNLogit(DATA.level, exog).fit(disp=0)
    assert_margins_equal(actual.get_margeff(at, "eydx"), expected.get_margeff(at, "eydx"))


def test_margins_have_the_order_of_params():
    actual, expected = fit_both("y ~ x + h")
    assert_margins_equal(actual.get_margeff(), expected.get_margeff(dummy=True))
    result = fit_model("y ~ x:w + k + x + w + C(g, levels=['mid', 'low', 'high'])")
    labels = result.get_margeff().summary_frame().index.tolist()
    assert labels == ["g[T.low]", "g[T.high]", "k", "x", "w"]


def test_a_variable_is_set_through_all_of_its_terms():
    result = fit_model("y ~ x + I(x**2)")
    intercept, linear, quadratic = result.params
    cases = [({"at": "zero"}, 0), ({"at": "median"}, DATA.x.median()), ({"atexog": {1: 9}}, 9)]
    for options, x in cases:
        predictor = intercept + linear * x + quadratic * x**2
        expected = (
            special.expit(predictor) * special.expit(-predictor) * (linear + 2 * quadratic * x)
        )
        assert_allclose(result.get_margeff(**options).margeff, [expected], rtol=1e-5)


def test_a_factor_effect_is_the_change_from_its_reference_level():
    result = fit_model("y ~ x + g")
    probabilities = [result.predict(DATA.assign(g=level)) for level in ("high", "low", "mid")]
    for method, scale in (("dydx", np.asarray), ("eyex", np.log)):
        means = scale(probabilities).mean(axis=1)
        assert_allclose(result.get_margeff(method=method).margeff[:2], means[1:] - means[0])


@pytest.mark.parametrize("at", ["overall", "mean", "median"])
def test_a_factor_without_a_derivative_is_a_separate_variable(at):
    mapping = {1: 0, 2: 1, 3: 1, 4: 5}
    expected = fit_model("y ~ x + mapped", DATA.assign(mapped=DATA.k.map(mapping)))
    actual = fit_model(f"y ~ x + k.map({mapping})")
    assert_margins_equal(actual.get_margeff(at), expected.get_margeff(at))


def test_a_date_attribute_is_a_separate_variable():
    data = DATA.assign(date=pd.date_range("2020-01-01", periods=len(DATA), freq="2D"))
    expected = fit_model("y ~ x + year", data.assign(year=data.date.dt.year))
    actual = fit_model("y ~ x + date.dt.year", data)
    assert_margins_equal(actual.get_margeff(), expected.get_margeff())


def test_the_median_counts_frequency_weights():
    table = DATA[["y", "k", "b"]].value_counts().reset_index()
    counted = rr.RRModel.from_formula("y ~ k + b", table, design=DIRECT, freq_weights="count").fit()
    assert_margins_equal(
        counted.get_margeff("median"), fit_both("y ~ k + b")[1].get_margeff("median")
    )


def test_scrambled_elasticities_have_the_closed_form():
    result = fit_scrambled("score ~ np.log(w)")
    slope = result.params.iloc[1]
    for at in ("overall", "mean", "median"):
        margins = result.get_margeff(at, "dyex")
        assert_allclose(
            [margins.margeff, margins.margeff_se], [[slope], [result.bse.iloc[1]]], 1e-6
        )
    expected = (slope / result.predict()).mean()
    assert_allclose(result.get_margeff(method="eyex").margeff, [expected], rtol=1e-6)


def test_predictions_equal_statsmodels():
    actual, expected = fit_both("y ~ np.log(w) + g")
    exog = expected.model.exog[:5]
    for which in ("mean", "linear"):
        assert_allclose(
            actual.predict(exog, transform=False, which=which), expected.predict(exog, False, which)
        )
    arguments = exog, False, "mean", list("abcde")
    prediction = actual.get_prediction(*arguments)
    assert prediction.summary_frame().index.tolist() == list("abcde")
    for method in ("endpoint", "delta"):
        limits = expected.get_prediction(*arguments).conf_int(method, 0.1)
        assert_allclose(prediction.conf_int(method=method, alpha=0.1), limits, rtol=1e-6)
    scrambled = fit_scrambled("score ~ np.log(w) + g")
    ols = smf.ols("score ~ np.log(w) + g", DATA).fit(cov_type="HC1")
    assert_allclose(*(r.get_prediction(exog, False).conf_int(alpha=0.1) for r in (scrambled, ols)))


@pytest.mark.parametrize("use_t", [False, True])
def test_wald_arguments_equal_statsmodels(use_t):
    actual, expected = fit_both("y ~ x * g", use_t=use_t)
    rows, cov = np.eye(6)[3:5], np.diag(np.arange(1.0, 7))
    calls = [
        lambda r: r.cov_params(None, None, None),
        lambda r: r.cov_params(None, [1, 3], 2.0),
        lambda r: r.cov_params(rows, None, None, cov, np.eye(6)[:4]),
        lambda r: r.t_test(rows, cov, True).summary_frame(),
        lambda r: r.f_test(rows, cov).pvalue,
        lambda r: r.f_test(rows, None, np.eye(2)).pvalue,
        lambda r: r.wald_test((rows, [1, 0]), cov, None, True, 1).pvalue,
    ]
    for call in calls:
        # statsmodels' wrapper cannot label a part of the covariance matrix.
        assert_allclose(call(actual), call(expected._results), rtol=1e-6, atol=1e-12)
    calls = [
        lambda r: r.wald_test_terms(True, [("extra", rows)], ["g", "x"]).table,
        lambda r: r.t_test_pairwise("g", ["hs", "bonferroni"], 0.05, list("abc")).result_frame,
        lambda r: r.summary2("trait", list("abcdef"), "Title", 0.1).tables[1],
    ]
    for call in calls:
        pd.testing.assert_frame_equal(call(actual).astype(float), call(expected).astype(float))


def test_summaries_take_yname_xname_title_and_alpha():
    result = fit_model("y ~ x")
    posterior = rr.RRModel(DATA.y, design=DIRECT).fit_bayes(rng=1)
    for source in (result, fit_scrambled("score ~ x"), result.bootstrap(20, rng=1), posterior):
        xname = ["first name", "second name"][: len(source.params)]
        text = str(source.summary(yname="the outcome", xname=xname, title="The title", alpha=0.1))
        assert all(part in text for part in ("the outcome", *xname, "The title", "[0.05"))
        assert "[0.05" in str(source.summary(0.1))


def test_summary2_escapes_text():
    text = r"<b>&\input{a}"
    summary = fit_model("y ~ x").summary2(text, [text, "x"], text)
    summary.add_text(text)
    assert isinstance(summary, summary2.Summary)
    assert summary.tables[1].index[0] == text
    assert summary.as_text().count(text) == 4
    assert summary._repr_html_().count("&lt;b&gt;&amp;") == 4
    assert summary._repr_latex_().count(r"\&\textbackslash{}input\{a\}") == 4


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("get_margeff", {"at": "all"}, "at='all'"),
        ("get_margeff", {"method": True}, "Write dummy=True"),
        ("get_margeff", {"method": "eyex", "count": True}, "count=True"),
        ("get_margeff", {"at": "zero"}, "at='zero'"),
        ("get_margeff", {"at": "zero", "atexog": {"w": 1}}, "atexog"),
        ("get_margeff", {"atexog": {"age": 1}}, "atexog has the key 'age'"),
        ("get_margeff", {"atexog": {"g": "top"}}, "atexog"),
        ("get_margeff", {"atexog": {3: 1}}, "atexog cannot set"),
        ("get_margeff", {"atexog": DATA}, "atexog.*DataFrame of shape"),
        ("predict", {"transform": "answer"}, "transform='answer' is not valid"),
        ("predict", {"which": "var"}, "which"),
        ("predict", {"offset": 1}, "offset"),
        ("predict", {"exog": DATA, "transform": False}, "transform=False.*DataFrame of shape"),
        ("get_prediction", {"which": "linear"}, "which"),
        ("get_prediction", {"average": True}, "average"),
        ("get_prediction", {"y_values": [1]}, "y_values"),
        ("get_prediction", {"row_labels": [1]}, "row_labels"),
        ("summary", {"xname": ["a"]}, "xname"),
        ("summary", {"yname_list": ["a"]}, "yname_list"),
        ("compare_lr_test", {"restricted": None, "large_sample": True}, "large_sample"),
        ("t_test", {"r_matrix": DATA}, "r_matrix=<DataFrame of shape"),
        ("cov_params", {"cov_p": np.eye(2)}, "cov_p"),
        ("wald_test_terms", {"extra_constraints": True}, "extra_constraints"),
        ("wald_test_terms", {"combine_terms": ["age"]}, "combine_terms"),
        ("t_test_pairwise", {"term_name": "g", "factor_labels": ["a"]}, "factor_labels"),
        ("t_test_pairwise", {"term_name": "g", "method": "tukey"}, "method"),
    ],
)
def test_errors_name_the_argument(method, arguments, message):
    result = fit_model("y ~ g + np.log(w)")
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(result, method)(**arguments)


def test_scrambled_predictions_have_no_observation_intervals():
    result = fit_scrambled("score ~ x")
    with pytest.raises(ValueError, match="weights"):
        result.get_prediction(weights=DATA.w)
    with pytest.raises(TypeError, match="obs"):
        result.get_prediction().conf_int(obs=True)


def test_limits_precede_large_allocations():
    table = pd.DataFrame({"g": np.arange(600) // 2, "y": [0, 1] * 300, "n": 50})
    result = rr.RRModel.from_formula("y ~ C(g)", table, design=DIRECT, freq_weights="n").fit()
    bootstrap = fit_model("y ~ x").bootstrap(200, rng=1)
    r_matrix = np.broadcast_to(1.0, (10**6, 300))
    calls = [
        lambda: result.t_test_pairwise("C(g)"),
        lambda: result.t_test(r_matrix),
        lambda: result.wald_test((r_matrix, 0)),
        lambda: result.f_test(r_matrix[:2000]),
        lambda: result.cov_params(r_matrix),
        lambda: result.cov_params(column=np.zeros(10**5, int)),
        lambda: result.derive(lambda params: np.zeros(13_000_000)),
        lambda: bootstrap.derive(lambda params: np.zeros(10**6)),
    ]
    tracemalloc.start()
    try:
        for call in calls:
            with pytest.raises(LimitError):
                call()
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


def test_mice_accepts_the_scrambled_model():
    data = DATA[["score", "x", "w"]].assign(w=DATA.w.mask(DATA.index % 5 == 0))
    imputer = mice.MICEData(data, rng=np.random.default_rng(1))
    options = {"design": rr.designs.unscrambled()}
    procedure = mice.MICE("score ~ x + w", rr.ScrambledRR, imputer, 0, options)
    procedure.fit(1, 2)
    expected = smf.ols("score ~ x + w", imputer.data).fit().params
    assert_allclose(procedure.results_list[-1].params, expected)


def test_fittedvalues_and_hc1_differ_as_documented():
    actual, expected = fit_both("y ~ x", cov_type="HC1")
    assert_allclose(actual.fittedvalues, special.expit(expected.fittedvalues))
    assert_allclose(actual.predict(which="linear"), expected.fittedvalues)
    assert_allclose(actual.cov_params(), expected.cov_params() * 600 / 598)
    assert_allclose(fit_scrambled("score ~ x").bse, smf.ols("score ~ x", DATA).fit().HC1_se)


def test_transforms_learn_from_complete_rows():
    data, formula = DATA.assign(w=DATA.w.mask(DATA.x > 2)), "y ~ center(x) + w"
    with pytest.warns(MissingValueWarning):
        actual, all_rows = fit_both(formula, data)
    assert_allclose(actual.params, smf.logit(formula, data.dropna()).fit(disp=0).params)
    assert abs(actual.params["Intercept"] - all_rows.params["Intercept"]) > 0.1


def test_tables_differ_as_documented():
    actual, expected = fit_both("y ~ x + g")
    for table in (actual.get_margeff().summary_frame(), actual.get_prediction().summary_frame()):
        assert table.columns.tolist() == ["estimate", "std_err", "ci_lower", "ci_upper"]
    pairs = actual.t_test_pairwise("g", alpha=0.2)
    assert_allclose(pairs.result_frame.iloc[:, 4:6], expected.t_test(pairs.contrasts).conf_int(0.2))
    design = rr.designs.direct(categories=3)
    margins = rr.RRModel.from_formula("level ~ x", DATA, design=design).fit().get_margeff()
    limits = smf.mnlogit("level ~ x", DATA).fit(disp=0).get_margeff().conf_int()
    assert_allclose(margins.conf_int(), limits.swapaxes(1, 2), rtol=1e-4)
