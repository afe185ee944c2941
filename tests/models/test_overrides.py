"""A subclass's likelihood methods define the fit, as in GenericLikelihoodModel."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.base.model import GenericLikelihoodModel

import rrmodels as rr
from rrmodels.exceptions import BoundaryWarning, ConvergenceWarning, NotAvailableError

DESIGN = rr.designs.warner(p=0.85)
SURVEY = rr.datasets.simulate_survey(1500, design=DESIGN).assign(
    cluster=np.arange(1500) % 50, count=1 + np.arange(1500) % 3
)
SURVEY["income"] = np.random.default_rng(0).lognormal(10, 0.5, 1500)
FORMULA = "answer ~ age + female + income"


def compute_probit_rows(model, params):
    return stats.bernoulli.logpmf(model.endog, 0.15 + 0.7 * special.ndtr(model.exog @ params))


class ByRows(rr.WarnerRR):
    def loglikeobs(self, params):
        return compute_probit_rows(self, params)


class ByNegativeRows(rr.WarnerRR):
    def nloglikeobs(self, params):
        return -compute_probit_rows(self, params)


class ByTotal(rr.WarnerRR):
    def loglike(self, params):
        return compute_probit_rows(self, params).sum()


def build(model_class=rr.WarnerRR, formula=FORMULA, data=SURVEY, **options):
    if model_class is rr.WarnerRR:
        options.setdefault("link", "probit")
    return model_class.from_formula(formula, data, p=0.85, **options)


def assert_same_fit(actual, expected):
    assert_allclose((actual.params - expected.params) / expected.bse, 0, atol=1e-5)
    assert_allclose(actual.bse, expected.bse, rtol=1e-4)


@pytest.mark.parametrize("model_class", [ByRows, ByNegativeRows, ByTotal])
def test_override_is_maximized(model_class):
    actual, expected = build(model_class).fit(), build().fit()
    assert_same_fit(actual, expected)
    assert_allclose([actual.llf, actual.aic], [expected.llf, expected.aic])
    assert_allclose(actual.conf_int(method="profile"), expected.conf_int(method="profile"), 1e-4)
    assert "user-defined" in str(actual.summary())
    point = expected.params.to_numpy() * 0.9
    for name in ("loglike", "nloglike", "score", "hessian"):
        assert_allclose(
            getattr(actual.model, name)(point), getattr(expected.model, name)(point), 1e-4
        )


@pytest.mark.parametrize(
    ("model_options", "fit_options"),
    [
        ({}, {"cov_type": "HC1"}),
        ({}, {"cov_type": "cluster", "cov_kwds": {"groups": "cluster"}}),
        ({}, {"penalty": "normal"}),
        ({}, {"method": "bfgs"}),
        ({"freq_weights": "count"}, {}),
        ({"survey": rr.Survey("count", psu="cluster")}, {}),
    ],
)
def test_override_gets_weights_and_sandwiches(model_options, fit_options):
    actual, expected = (build(c, **model_options).fit(**fit_options) for c in (ByRows, rr.WarnerRR))
    assert_same_fit(actual, expected)


def test_override_gets_ipw():
    data = SURVEY.assign(female=SURVEY["female"].mask(np.arange(1500) % 5 == 0))
    with pytest.warns(rr.exceptions.MissingValueWarning):
        models = [build(c, "answer ~ female", data) for c in (ByRows, rr.WarnerRR)]
    assert_same_fit(*(model.fit_ipw() for model in models))


def test_override_is_bootstrapped_in_workers():
    result = build(ByRows, "answer ~ female").fit(cov_type="HC0")
    bootstrap = result.bootstrap(60, rng=1, n_jobs=2)
    assert bootstrap.method == "cases"
    assert_allclose(bootstrap.bse, result.bse, rtol=0.3)


class WithLapse(rr.WarnerRR):
    """A logit whose asymptote is an extra parameter."""

    def nloglikeobs(self, params):
        return compute_lapse_rows(self, params)


class ReferenceLapse(GenericLikelihoodModel):
    def nloglikeobs(self, params):
        return compute_lapse_rows(self, params)


def compute_lapse_rows(model, params):
    trait = special.expit(params[-1]) * special.expit(model.exog @ params[:-1])
    return -stats.bernoulli.logpmf(model.endog, 0.15 + 0.7 * trait)


@pytest.mark.parametrize("by_keyword", [True, False])
def test_extra_parameters_match_statsmodels(by_keyword):
    rng = np.random.default_rng(2)
    x = rng.normal(size=4000)
    truth = rng.random(4000) < 0.7 * special.expit(3 * x)
    data = {"y": DESIGN.simulate(truth.astype(int), rng), "x": x}
    if by_keyword:
        model = build(WithLapse, "y ~ x", data, extra_params_names=["asymptote"])
    else:
        model = build(WithLapse, "y ~ x", data)
        model.exog_names.append("asymptote")
    actual = model.fit()
    reference = ReferenceLapse(model.endog, model.exog, extra_params_names=["asymptote"])
    expected = reference.fit([0, 2, 1], method="newton", disp=False)
    assert list(actual.params.index) == ["Intercept", "x", "asymptote"]
    assert_same_fit(actual, expected)
    assert_allclose(actual.bsejac, expected.bsejac, rtol=1e-4)
    assert_allclose(actual.bsejhj, expected.bsejhj, rtol=1e-3)
    assert_allclose(model.fit(cov_type="HC0").bse, actual.bsejhj, rtol=1e-5)
    assert (actual.df_resid, model.df_resid) == (3997, 3997)
    assert "asymptote" in str(actual.summary()) + actual.summary2().as_text()


def test_super_reaches_the_built_in_likelihood():
    class Ridge(rr.WarnerRR):
        def loglike(self, params):
            return super().loglike(params) - 5 * params[1] ** 2

    class RidgeWithScore(Ridge):
        def score(self, params):
            return rr.WarnerRR.score(self, params) - [0, 10 * params[1]]

    baseline = build(formula="answer ~ female", link="logit")
    for model_class in (Ridge, RidgeWithScore):
        result = build(model_class, "answer ~ female").fit()
        params = result.params.to_numpy()
        assert_allclose(baseline.score(params), [0, 10 * params[1]], atol=1e-5)
        expected = np.linalg.inv(np.diag([0, 10]) - baseline.hessian(params))
        assert_allclose(result.cov_params(), expected, rtol=1e-4)


def test_hessian_override_sets_the_covariance_and_keeps_the_estimands():
    class FisherScoring(rr.WarnerRR):
        def hessian(self, params):
            return -self.information(params)

    actual = build(FisherScoring).fit()
    expected = build(link="logit").fit(cov_type="expected")
    assert_same_fit(actual, expected)
    assert_allclose(actual.prevalence(), expected.prevalence(), rtol=1e-5)
    assert_allclose(actual.llnull, expected.llnull)


class Prevalence(rr.WarnerRR):
    def loglikeobs(self, params):
        return stats.bernoulli.logpmf(self.endog, 0.15 + 0.7 * params[0])


def test_override_of_a_probability_has_its_profile_interval_on_the_bound():
    for counts in ({1: 300, 0: 700}, {1: 140, 0: 860}):
        with pytest.warns(BoundaryWarning) if counts[1] < 150 else np.errstate():
            actual, expected = (
                c.from_counts(counts, p=0.85).fit() for c in (Prevalence, rr.WarnerRR)
            )
        assert actual.status == expected.status
        assert_allclose(actual.params, expected.params, atol=1e-7)
        assert_allclose(actual.conf_int(), expected.conf_int(), atol=1e-6)


def test_divergence_of_an_override_is_reported():
    data = SURVEY.assign(
        answer=SURVEY["answer"].where(SURVEY["female"] == 0, np.arange(1500) % 20 == 0)
    )
    with pytest.warns(ConvergenceWarning, match="female diverged"):
        result = build(ByRows, "answer ~ female", data.astype({"answer": int})).fit()
    assert np.isnan(result.bse["female"])


@pytest.mark.parametrize(
    "call",
    [
        lambda r: r.model.fit(method="em"),
        lambda r: r.model.fit(cov_type="expected"),
        lambda r: r.model.fit_mi(),
        lambda r: r.model.fit_bayes(),
        lambda r: r.model.predict(r.params),
        lambda r: r.prevalence(),
        lambda r: r.predict(),
        lambda r: r.get_margeff(),
        lambda r: r.odds_ratios(),
        lambda r: r.gof(),
        lambda r: r.llnull,
        lambda r: r.bootstrap(10, "parametric"),
    ],
)
def test_what_needs_the_mixture_names_the_override(call):
    with pytest.raises(NotAvailableError, match="ByRows overrides loglikeobs"):
        call(build(ByRows, "answer ~ female").fit())


def test_total_alone_has_no_sandwich_and_no_weights():
    with pytest.raises(NotAvailableError, match="overrides loglike and not loglikeobs"):
        build(ByTotal).fit(cov_type="HC0")
    with pytest.raises(ValueError, match="ignores the frequency or sampling weights"):
        build(ByTotal, freq_weights="count").fit()


@pytest.mark.parametrize("name", ["score", "hessian"])
def test_derivative_that_ignores_the_weights_is_refused(name):
    method = getattr(build(), name)
    subclass = type("Unweighted", (ByRows,), {name: lambda self, params: method(params)})
    assert_same_fit(build(subclass).fit(), build().fit())
    with pytest.raises(ValueError, match=f"{name} ignores the frequency or sampling weights"):
        build(subclass, freq_weights="count").fit()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loglikeobs", np.ones((1500, 1))),
        ("loglikeobs", 1.0),
        ("loglike", None),
        ("hessian", np.ones(4)),
    ],
)
def test_wrong_shape_names_the_method(name, value):
    subclass = type("Wrong", (rr.WarnerRR,), {name: lambda self, params: value})
    with pytest.raises(ValueError, match=f"Wrong.{name} must return the shape"):
        build(subclass).fit()


def test_subclass_in_the_style_of_the_statsmodels_example():
    class Scaled(rr.WarnerRR):
        def __init__(self, endog, exog, **options):
            super().__init__(endog, exog, **options)
            self.df_resid -= 1
            self.start_params = [0, 0, 1]

        def nloglikeobs(self, params):
            # The last parameter is the mean of a separate sample, whose values are all 2.
            return (params[-1] - 2) ** 2 / 2 - compute_probit_rows(self, params[:-1])

        def fit(self, **options):
            self.exog_names.append("alpha")
            return super().fit(method="nm", maxiter=10000, maxfun=5000, **options)

    model, expected = build(Scaled, "answer ~ female"), build(formula="answer ~ female").fit()
    for _ in range(2):
        assert_allclose(model.fit().params, [*expected.params, 2], atol=1e-6)
    assert model.df_resid == model.fit().df_resid == 1497


def test_extra_parameters_need_a_likelihood():
    with pytest.raises(ValueError, match="'alpha' are in no likelihood"):
        build(extra_params_names=["alpha"]).fit()


@pytest.mark.parametrize("remove_data", [False, True])
def test_saved_override_keeps_its_numbers_and_never_falls_back(remove_data):
    result, file = build(ByRows).fit(), io.BytesIO()
    result.save(file, remove_data)
    loaded = rr.load(io.BytesIO(file.getvalue()))
    assert str(loaded.summary()) == str(result.summary())
    for model in (loaded.model, pickle.loads(pickle.dumps(result.model))):
        for call in (
            model.fit,
            lambda m=model: m.loglike(result.params),
            lambda m=model: m.loglikeobs(result.params),
        ):
            with pytest.raises(NotAvailableError, match=r"does not hold|remove_data"):
                call()


def test_from_formula_calls_the_constructor():
    class Fixed(rr.WarnerRR):
        def __init__(self, endog, exog, **options):
            self.column_count = exog.shape[1]
            super().__init__(np.asarray(endog), np.asarray(exog), p=0.85, **options)

    class Reversed(rr.WarnerRR):
        def __init__(self, endog, exog, **options):
            super().__init__(1 - endog, exog, **options)

    options = {"subset": SURVEY["age"] > 30, "freq_weights": "count"}
    model, expected = Fixed.from_formula(FORMULA, SURVEY, **options), build(link="logit", **options)
    assert model.column_count == 4
    assert_same_fit(model.fit(), expected.fit())
    assert_allclose(model.fit().predict(SURVEY[:3]), expected.fit().predict(SURVEY[:3]))
    assert_allclose(build(Reversed).fit().params, -build(link="logit").fit().params, rtol=1e-6)


@pytest.mark.parametrize("method", ["newton", "nm", "bfgs", "lbfgs", "powell", "cg", "ncg"])
def test_fit_takes_statsmodels_solver_arguments(method):
    history, expected = [], build().fit()
    actual = build().fit(None, method, None, False, False, history.append, tol=1e-9)
    assert_same_fit(actual, expected)
    assert_allclose((history[-1] - expected.params) / expected.bse, 0, atol=0.05)
