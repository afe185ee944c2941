import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime

import rrmodels as rr

pytestmark = pytest.mark.filterwarnings("ignore::rrmodels.exceptions.MissingValueWarning")

CARDS = (0.2, 0.1, 0.2, 0.4, 0.1)
DECK = {"cards": CARDS, "n_levels": 4}
DESIGN = rr.designs.multilevel(**DECK)
MIDPOINTS = [24_000, 45_000, 70_000, 100_000]
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture(scope="module")
def taiwan():
    return rr.TwoStageMRR.from_counts(rr.datasets.taiwan_income(), **DECK).fit()


@pytest.fixture(scope="module")
def frame():
    return rr.datasets.simulate_income(1500, rng=3)


@pytest.fixture(scope="module")
def fitted(frame):
    return rr.TwoStageMRR.from_formula("d ~ x_full + z", frame, **DECK).fit()


def test_matrix_of_the_paper():
    masked = [[0, 0.1, 0.2], [0.1, 0.4, 0.1], [0.4, 0.2, 0.2], [0.2, 0.1, 0.4], [0.1, 0.2, 0.1]]
    assert_allclose(DESIGN.matrix[1:, 1:], [*masked, [0.2, 0, 0]])
    assert_allclose(DESIGN.matrix[0], [1, 0, 0, 0])


@given(st.integers(0, 2), st.integers(2, 4), st.integers(4, 8), st.integers(0, 99))
def test_any_deck_recovers_the_proportions_from_their_expected_answers(
    n_direct, masked, size, seed
):
    rng, top = np.random.default_rng(seed), n_direct + masked - 1
    cards, proportions = rng.dirichlet(np.ones(size)), rng.dirichlet(np.full(top + 1, 8))
    counts = {}
    for level, proportion in enumerate(proportions):
        code = 0 if level == top else size + top - level
        for card, probability in enumerate(cards, start=1):
            answer = -level if level < n_direct else abs(code - card)
            counts[answer] = counts.get(answer, 0) + 1e9 * proportion * probability
    counts = {answer: round(count) for answer, count in counts.items()}
    model = rr.TwoStageMRR.from_counts(counts, cards=cards, n_levels=top + 1, n_direct=n_direct)
    assert_allclose(
        model.fit().prevalence(method="wald")["estimate"],
        proportions[-1:] if top == 1 else proportions,
        atol=1e-5,
    )


def test_taiwan_counts(taiwan):
    assert_allclose(taiwan.params, [0.4279352, 0.3240687, 0.1548145, 0.0931816], atol=1e-7)
    assert_allclose(taiwan.bse, [0.0099555, 0.0157305, 0.0160432, 0.0155051], atol=1e-7)
    assert_allclose(taiwan.llf, -4099.244089, atol=1e-6)
    assert_allclose(taiwan.predict_mean(MIDPOINTS).iloc[0, :2], [45_008.7, 796.8], atol=0.05)
    assert_allclose(taiwan.gof(), [12.8249, 0.005, 3], atol=5e-5)
    assert "do not follow the design" in " ".join(taiwan.summary().notes)


@pytest.mark.parametrize(("x", "key"), [("x_full", "full_data_x_full"), ("x", "complete_case")])
def test_exact_fits(simulated, x, key):
    exact = simulated.exact["simulated_mrr"][key]
    model = rr.TwoStageMRR.from_formula(
        f"d ~ {x} + z", simulated.read_csv("simulated_mrr.csv"), **DECK
    )
    result = model.fit()
    assert_allclose(result.params, exact["params"], atol=1e-6)
    assert_allclose(result.bse, exact["se_observed"], atol=1e-6)
    assert_allclose(result.llf, exact["loglik"], atol=1e-6)
    assert_allclose(model.fit(cov_type="HC0").bse, exact["se_sandwich"], atol=1e-6)


def test_slopes_lower_flips_the_slopes_alone(frame, fitted):
    lower = rr.TwoStageMRR(frame["d"], frame[["x_full", "z"]], slopes="lower", **DECK).fit()
    assert_allclose(lower.params, fitted.params * [1, 1, 1, -1, -1])
    assert "positive slope means a lower level" in str(lower.summary())
    assert "positive slope means a higher level" in str(fitted.summary())


# Each is Table 2's coefficients, and Table 3's means by education, gender and experience.
TABLES = {
    "complete cases": (
        [1.6569, 3.5892, 4.8426, -1.0271, -1.1599, -1.1234, -3.2825],
        [28271, 33736, 34704, 44126, 34432, 43737, 45169, 57726, 57354, 71529, 73349, 85791],
    ),
    "IPW": (
        [1.6620, 3.5546, 5.2863, -1.0091, -1.0772, -1.3111, -3.2091],
        [28195, 33418, 33890, 42550, 35627, 44941, 45660, 57314, 55016, 67662, 68528, 80798],
    ),
    "MI1": (
        [1.5958, 3.4265, 5.0669, -0.9728, -1.0360, -1.2848, -3.0959],
        [28515, 33802, 34256, 42860, 36176, 45484, 46174, 57775, 55290, 67827, 68651, 80740],
    ),
    "MI2": (
        [1.5954, 3.4261, 5.0660, -0.9724, -1.0360, -1.2845, -3.0955],
        [28516, 33802, 34260, 42860, 36177, 45482, 46176, 57774, 55292, 67825, 68655, 80740],
    ),
}


@pytest.mark.filterwarnings("ignore::rrmodels.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", TABLES)
def test_table_3_follows_from_table_2(method):
    params, means = TABLES[method]
    names = ["education", "male", "x"]
    patterns = pd.MultiIndex.from_product([range(3), [0, 1], [0, 1]], names=names).to_frame(False)
    data = patterns.merge(pd.DataFrame({"d": range(7)}), how="cross")
    model = rr.TwoStageMRR.from_formula("d ~ x + male + C(education)", data, slopes="lower", **DECK)
    order = ["cut1", "cut2", "cut3", "x", "male", "C(education)[T.1]", "C(education)[T.2]"]
    result = model.fit(dict(zip(order, params, strict=True)), maxiter=0)
    # Coefficients rounded to four decimals move a mean by up to about 2.
    assert_allclose(result.predict_mean(MIDPOINTS, patterns)["estimate"], means, atol=2)


def compute_levels(params, exog):
    cumulative = special.expit(params[:3] - (exog @ params[3:])[:, None])
    return np.diff(cumulative, prepend=0, append=1)


def apply_delta_method(func, result):
    params = result.params.to_numpy()
    slopes = np.atleast_2d(approx_fprime(params, func, centered=True))
    return func(params), np.sqrt(np.diag(slopes @ result.cov_params().to_numpy() @ slopes.T))


def test_mean_by_the_delta_method(frame, fitted):
    new = pd.DataFrame({"x_full": [0, 1, 1], "z": [1, 0, 1]}, index=list("abc"))
    table = fitted.predict_mean(MIDPOINTS, new)
    expected = apply_delta_method(lambda p: compute_levels(p, new.to_numpy()) @ MIDPOINTS, fitted)
    assert list(table.index) == list("abc")
    assert_allclose(table[["estimate", "std_err"]].T, expected, rtol=1e-6)
    exog = frame[["x_full", "z"]].to_numpy()
    groups = np.stack([frame["z"] == z for z in (0, 1)]) / np.bincount(frame["z"])[:, None]
    expected = apply_delta_method(lambda p: groups @ compute_levels(p, exog) @ MIDPOINTS, fitted)
    by_level = dict(reversed(list(enumerate(MIDPOINTS))))
    assert_allclose(fitted.predict_mean(by_level, by="z").iloc[:, :2].T, expected, rtol=1e-6)


def test_pareto_midpoint(taiwan):
    def compute_pareto(proportions):
        shape = np.log((proportions[3] + proportions[2]) / proportions[3]) / np.log(80 / 60)
        return np.array([shape, 80_000 * shape / (shape - 1), 80_000 * 2 ** (1 / shape)])

    table = taiwan.pareto_midpoint([0, 30_000, 60_000, 80_000])
    assert_allclose(
        table[["estimate", "std_err"]].T, apply_delta_method(compute_pareto, taiwan), rtol=1e-6
    )
    assert (table["ci_lower"] < table["estimate"]).all()
    assert (table["estimate"] < table["ci_upper"]).all()
    heavy_tail = taiwan.pareto_midpoint([10_000, 80_000])
    assert heavy_tail.loc["mean", "estimate"] == np.inf
    assert np.isfinite(heavy_tail.loc["median"]).all()


@pytest.mark.parametrize("terms", [None, "z"])
def test_score_statistic_against_numerical_derivatives(frame, fitted, terms):
    exog = frame[["x_full", "z"]].to_numpy()
    varying = exog if terms is None else exog[:, 1:]

    def compute_loglikes(params):
        offsets = np.column_stack([np.zeros(len(exog)), varying @ params[5:].reshape(-1, 2)])
        cumulative = special.expit(params[:3] + offsets - (exog @ params[3:5])[:, None])
        return np.log(np.diff(cumulative, prepend=0, append=1) @ DESIGN.matrix.T).ravel()

    at = np.append(fitted.params, np.zeros(2 * varying.shape[1]))
    scores = approx_fprime(at, compute_loglikes, centered=True)
    information = (scores.T * np.exp(compute_loglikes(at))) @ scores
    total = scores.reshape(len(exog), 7, -1)[np.arange(len(exog)), frame["d"]].sum(axis=0)
    statistic, df = total @ np.linalg.solve(information, total), len(at) - 5
    expected = statistic, stats.chi2.sf(statistic, df), df
    assert_allclose(fitted.test_proportional_odds(terms), expected, rtol=1e-5)


def test_proportional_odds_holds_its_level_under_weighting_and_has_power():
    pvalues = [
        rr.TwoStageMRR.from_formula("d ~ x + z", rr.datasets.simulate_income(rng=seed), **DECK)
        .fit_ipw("s")
        .test_proportional_odds()
        .pvalue
        for seed in range(150)
    ]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.05
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=3000)
    level = (rng.logistic(size=(3000, 1)) > np.where(x[:, None], [-1, 1, 3], [0, 1, 2])).sum(axis=1)
    for options in ({}, {"survey": rr.Survey(psu=np.arange(3000) % 60)}):
        model = rr.TwoStageMRR(DESIGN.simulate(level, rng), x, **DECK, **options)
        assert model.fit().test_proportional_odds().pvalue < 1e-3


@pytest.mark.parametrize("method", ["fit", "fit_ipw"])
def test_proportional_odds_takes_a_census_as_a_sample(frame, method):
    census, sample = (
        getattr(rr.TwoStageMRR.from_formula("d ~ x + z", frame, survey=survey, **DECK), method)()
        for survey in (rr.Survey(fpc=len(frame)), rr.Survey(weights=np.ones(len(frame))))
    )
    assert_allclose(census.test_proportional_odds(), sample.test_proportional_odds())


def test_mean_of_a_direct_question_matches_statsmodels(frame):
    design = rr.designs.direct(categories=4, ordered=True)
    actual = rr.RRModel.from_formula("level ~ x_full + z", frame, design=design).fit()
    model = OrderedModel(frame["level"], frame[["x_full", "z"]], distr="logit")
    expected = np.asarray(model.fit(method="newton", disp=0).predict()).mean(axis=0) @ MIDPOINTS
    assert_allclose(actual.predict_mean(MIDPOINTS)["estimate"], expected, rtol=1e-6)


def test_saved_result_keeps_its_class_and_means(fitted):
    fitted.save(file := io.BytesIO())
    file.seek(0)
    loaded = rr.load(file)
    assert isinstance(loaded.model, rr.TwoStageMRR)
    assert_allclose(loaded.predict_mean(MIDPOINTS), fitted.predict_mean(MIDPOINTS))


@pytest.mark.parametrize(
    ("answers", "deck", "message"),
    [
        ([0, 1, 2], {"cards": (0.2, 0.1, 0.2, 0.4), "n_levels": 4}, "sum to 1"),
        ([0, 1, 2], {"cards": (0.2,) * 5, "n_levels": 4}, "(?i)identif|tell"),
        ([0, 1, 7], DECK, "holds 7"),
        ([0, 1, 6], {"cards": (0, 0.3, 0.2, 0.4, 0.1), "n_levels": 4}, "6"),
    ],
)
def test_bad_decks_and_answers(answers, deck, message):
    with pytest.raises(ValueError, match=message):
        rr.TwoStageMRR(answers, **deck)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.predict_mean(MIDPOINTS[:3]), "each of the 4 levels"),
        (lambda r: r.predict_mean(MIDPOINTS[::-1]), "lowest level to the highest"),
        (lambda r: r.predict_mean([1, 2, 3, np.inf]), "finite"),
        (lambda r: r.predict_mean(MIDPOINTS, {"x_full": 1, "z": 1}, by="z"), "exog must be None"),
        (lambda r: r.pareto_midpoint([80_000]), "top two"),
        (lambda r: r.pareto_midpoint([0, 80_000]), "positive"),
        (lambda r: r.test_proportional_odds("zz"), "Did you mean 'z'"),
        (lambda r: r.model.fit(penalty="normal").test_proportional_odds(), "unpenalized"),
    ],
)
def test_bad_arguments(fitted, call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted)


def test_methods_that_need_order_or_covariates(frame, taiwan):
    unordered = rr.RRModel(frame["level"], design=rr.designs.direct(categories=4)).fit()
    with pytest.raises(ValueError, match="ordered trait"):
        unordered.predict_mean(MIDPOINTS)
    with pytest.raises(ValueError, match="needs covariates"):
        taiwan.test_proportional_odds()


def test_table_1():
    table = runpy.run_path(EXAMPLES / "two_stage_table1.py")["main"](n_replicates=50)
    published = table.dropna()
    assert len(published) == 50
    assert_allclose(published["mean_std_err"], published["published_std_err"], rtol=0.02)
    errors = table["mean_std_err"].unstack("estimator")
    assert_allclose(errors[["MI1", "MI2"]].div(errors["IPW"], axis=0), 1, rtol=0.02)
    assert (errors["MI1, Rubin"] < 0.97 * errors["IPW"]).xs("x", level="parameter").all()
