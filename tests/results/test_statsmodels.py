"""With the direct design, every result equals statsmodels'."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.iolib.summary2 import summary_col
from statsmodels.miscmodels.ordinal_model import OrderedModel

import rrmodels as rr
from rrmodels import designs

DIRECT = designs.direct()


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(4), 900
    frame = pd.DataFrame(
        {"x": rng.normal(size=n), "z": rng.normal(size=n), "g": rng.choice(list("abc"), n)}
    )
    latent = 0.7 * frame["x"] + 0.5 * (frame["g"] == "b") + rng.logistic(size=n)
    return frame.assign(
        y=(latent > 0) * 1, level=np.searchsorted([-1, 0.2, 1.5], latent), school=np.arange(n) % 45
    )


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_binary(frame, link, cov_type):
    options = {"cov_type": cov_type}
    if cov_type == "cluster":
        options["cov_kwds"] = {"groups": frame["school"]}
    actual = rr.RRModel.from_formula("y ~ x * g + z", frame, design=DIRECT, link=link).fit(
        **options
    )
    expected = getattr(smf, link)("y ~ x * g + z", frame).fit(disp=0, tol=1e-12, **options)
    assert actual.params.index.tolist() == expected.params.index.tolist()
    for name in (
        "params",
        "bse",
        "tvalues",
        "pvalues",
        "llf",
        "aic",
        "bic",
        "df_model",
        "df_resid",
        "llnull",
        "llr",
        "prsquared",
    ):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-6, err_msg=name)
    assert_allclose(actual.conf_int(0.1), expected.conf_int(0.1), rtol=1e-6)
    assert_allclose(actual.predict(frame), expected.predict(frame))
    assert_allclose(
        actual.get_prediction(frame).summary_frame().iloc[:, :2],
        expected.get_prediction(frame).summary_frame().iloc[:, :2],
    )
    assert_allclose(
        actual.t_test("x + x:g[T.b] = 1").summary_frame(),
        expected.t_test("x + x:g[T.b] = 1").summary_frame(),
    )
    assert_allclose(actual.f_test("x = 0, z = 1").fvalue, expected.f_test("x = 0, z = 1").fvalue)
    assert_allclose(
        actual.wald_test_terms().table, expected.wald_test_terms(scalar=True).table.astype(float)
    )
    assert_allclose(
        *(fit.t_test_pairwise("g").result_frame.astype(float) for fit in (actual, expected))
    )


@pytest.mark.parametrize(
    ("link", "expected"),
    [("cloglog", sm.families.links.CLogLog), ("cauchit", sm.families.links.Cauchy)],
)
def test_other_links_and_expected_information(frame, link, expected):
    actual = rr.RRModel.from_formula("y ~ x + g", frame, design=DIRECT, link=link).fit(
        cov_type="expected"
    )
    expected = smf.glm("y ~ x + g", frame, family=sm.families.Binomial(expected())).fit(tol=1e-14)
    assert_allclose([actual.params, actual.bse], [expected.params, expected.bse], atol=1e-6)


def test_hc1_scales_hc0(frame):
    model = rr.RRModel.from_formula("y ~ x + g", frame, design=DIRECT)
    assert_allclose(
        model.fit(cov_type="HC1").bse, model.fit(cov_type="HC0").bse * np.sqrt(900 / 896)
    )


@pytest.mark.parametrize("at", ["overall", "mean"])
def test_margins(frame, at):
    frame = frame.assign(b=frame["g"] == "b")
    actual = rr.RRModel.from_formula("y ~ b + x + z", frame, design=DIRECT).fit().get_margeff(at)
    expected = smf.logit("y ~ b + x + z", frame).fit(disp=0).get_margeff(at, dummy=True)
    assert_allclose(
        [actual.margeff, actual.margeff_se], [expected.margeff, expected.margeff_se], rtol=1e-6
    )


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_ordered(frame, link):
    design = designs.direct(categories=4, ordered=True)
    actual = rr.RRModel.from_formula("level ~ x + z", frame, design=design, link=link).fit()
    model = OrderedModel(frame["level"], frame[["x", "z"]], distr=link)
    expected = model.fit(model.fit(method="bfgs", disp=0).params, method="newton", disp=0)
    cuts = model.transform_threshold_params(expected.params.to_numpy())[1:-1]
    assert_allclose(actual.params, [*cuts, *expected.params[:2]], atol=1e-6)
    assert_allclose(actual.bse[["x", "z", "cut1"]], expected.bse[:3], rtol=1e-4)
    assert_allclose(
        [actual.llf, actual.aic, actual.llr], [expected.llf, expected.aic, expected.llr]
    )
    assert_allclose(actual.predict(), expected.predict(), atol=1e-6)
    lower = rr.RRModel.from_formula(
        "level ~ x + z", frame, design=design, link=link, slopes="lower"
    ).fit()
    assert_allclose(lower.params, actual.params * [1, 1, 1, -1, -1])


def test_multinomial(frame):
    actual = rr.RRModel.from_formula(
        "level ~ x + z", frame, design=designs.direct(categories=4)
    ).fit()
    expected = smf.mnlogit("level ~ x + z", frame).fit(disp=0)
    assert_allclose(
        [actual.params, actual.bse], [np.ravel(expected.params, "F"), np.ravel(expected.bse, "F")]
    )
    assert_allclose(
        [actual.llf, actual.bic, actual.df_model], [expected.llf, expected.bic, expected.df_model]
    )
    assert_allclose(actual.predict(frame), expected.predict(frame))
    margins = expected.get_margeff()
    assert_allclose(actual.get_margeff().margeff, margins.margeff, rtol=1e-6)
    assert_allclose(actual.get_margeff().margeff_se, margins.margeff_se, rtol=1e-5)
    assert actual.t_test("[2]x = [1]x").effect == pytest.approx(
        actual.params["[2]x"] - actual.params["[1]x"]
    )


def test_statsmodels_tools_take_our_results(frame):
    fits = [rr.WarnerRR.from_formula(f, frame, p=0.9).fit() for f in ("y ~ x", "y ~ x + g")]
    assert isinstance(fits[0], ResultsWrapper)
    assert isinstance(fits[0].model, GenericLikelihoodModel)
    text = str(summary_col(fits, stars=True, info_dict={"N": lambda fit: str(fit.nobs)}))
    for part in (f"{fits[1].params['g[T.b]']:.4f}", f"({fits[0].bse['x']:.4f})", "900"):
        assert part in text
