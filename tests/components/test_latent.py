import io
import itertools
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import check_derivatives, suppress_warnings
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import rrmodels as rr
from rrmodels.exceptions import (
    BoundaryWarning,
    InterpretationWarning,
    LimitError,
    MissingValueWarning,
    NotAvailableError,
)
from rrmodels.solvers.em import maximize_em
from rrmodels.solvers.options import SolverOptions

P = 0.6082
WARNER = rr.designs.warner(p=P)
ITEMS = ["k1", "k2", "k3", "k4"]
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def build_model(data, items=ITEMS, terms="1", **options):
    options.setdefault("design", WARNER)
    return rr.LatentClassRR.from_formula(f"y ~ {terms}", data, items=items, **options)


@pytest.fixture(scope="module")
def data():
    return rr.datasets.simulate_latent_class(rng=3)


@pytest.fixture(scope="module")
def result(data):
    return build_model(data).fit()


@pytest.fixture(scope="module")
def mixed():
    """A covariate, a labelled item with three levels, and missing items."""
    rng, n = np.random.default_rng(0), 1500
    x = rng.normal(size=n)
    truth = (rng.random(n) < special.expit(x - 0.5)).astype(int)
    score = np.clip((2 * truth + rng.normal(size=n) + 2).round(), 1, 5)
    return pd.DataFrame(
        {
            "y": WARNER.simulate(truth, rng),
            "x": x,
            "a": np.where(rng.random(n) < 0.1, np.nan, rng.random(n) < 0.2 + 0.6 * truth),
            "b": np.array(["low", "mid", "top"])[rng.binomial(2, 0.3 + 0.4 * truth)],
            "q": np.where(rng.random(n) < 0.1, np.nan, score),
        }
    )


MIXED = ["a", "b", "I(q <= 2)"]


def compute_reference_joint(frame, params):
    probability = special.expit(params["Intercept"] + params["x"] * frame["x"])
    columns = []
    for t, prior in enumerate([1 - probability, probability]):
        a, q = params[f"P(a=1|truth={t})"], params[f"P(I(q <= 2)=1|truth={t})"]
        columns.append(
            prior
            * np.where(frame["y"] == t, P, 1 - P)
            * frame["a"].map({0: 1 - a, 1: a}).fillna(1)
            * [params[f"P(b={level}|truth={t})"] for level in frame["b"]]
            * np.where(frame["q"].isna(), 1, np.where(frame["q"] <= 2, q, 1 - q))
        )
    return np.column_stack(columns)


@pytest.mark.parametrize("method", ["em", "newton", "bfgs"])
def test_matches_the_reference_fit(simulated, method):
    exact = simulated.exact["simulated_latent"]
    fitted = build_model(simulated.read_csv("simulated_latent.csv")).fit(method=method)
    assert fitted.llf == pytest.approx(exact["loglik"], abs=1e-6)
    assert fitted.prevalence()["estimate"].item() == pytest.approx(exact["prevalence"], abs=1e-6)
    probabilities = fitted.item_probabilities()["estimate"].xs(1, level="level").unstack()
    for t in (0, 1):
        assert_allclose(probabilities[t], exact[f"item_is_1_given_truth_{t}"], rtol=0, atol=1e-6)


def test_em_alone_reaches_the_maximum_from_the_papers_start(data, result):
    spec = result.model.spec
    params, _, is_converged = maximize_em(spec.likelihood, spec.compute_starts()[:1])
    assert is_converged.all()
    assert_allclose(params[0], result.analysis.estimate.params, atol=1e-6)


def test_likelihood_and_posterior_follow_their_definitions(mixed):
    fitted = build_model(mixed, MIXED, "x").fit()
    joint = compute_reference_joint(mixed, fitted.params)
    assert fitted.nobs == len(mixed)
    assert fitted.llf == pytest.approx(np.log(joint.sum(axis=1)).sum(), rel=1e-12)
    posterior = joint[:, 1] / joint.sum(axis=1)
    for rows in (None, mixed):
        assert_allclose(fitted.posterior(rows), posterior)
        assert_array_equal(fitted.classify(rows), posterior >= 0.5)
    assert_array_equal(fitted.classify(threshold=0.9), posterior >= 0.9)
    marginal = joint + compute_reference_joint(mixed.assign(y=1 - mixed["y"]), fitted.params)
    without_answer = fitted.posterior(mixed.drop(columns="y"), use_answer=False)
    assert_allclose(without_answer, marginal[:, 1] / marginal.sum(axis=1))
    entropies = special.entr(posterior) + special.entr(1 - posterior)
    assert fitted.entropy() == pytest.approx(1 - entropies.mean() / np.log(2))
    assert_allclose(
        fitted.error_rates(),
        [
            np.minimum(posterior, 1 - posterior).mean(),
            (1 - posterior)[posterior >= 0.5].sum() / (1 - posterior).sum(),
            posterior[posterior < 0.5].sum() / posterior.sum(),
        ],
    )


def test_derivatives_and_standard_errors(mixed):
    unfitted = build_model(mixed, MIXED, "x")
    check_derivatives(unfitted, unfitted.fit().params * 0.9)
    fitted = build_model(mixed, ["a", "I(b == 'top')", "I(q <= 2)"], "x").fit()
    bread = np.linalg.inv(-fitted.model.hessian(fitted.params))
    assert_allclose(fitted.cov_params(), bread, rtol=1e-6)
    scores = fitted.model.score_obs(fitted.params)
    robust = fitted.model.fit(cov_type="HC0")
    assert_allclose(robust.cov_params(), bread @ scores.T @ scores @ bread, rtol=1e-5)


def test_formula_arrays_and_frequencies_agree(data, result):
    aggregated = data.groupby(["y", *ITEMS]).size().rename("n").reset_index()
    ones = np.ones((len(data), 1))
    arrays = rr.LatentClassRR(data["y"].to_numpy(), ones, items=data[ITEMS].values, design=WARNER)
    for other in (arrays.fit(), build_model(aggregated, freq_weights="n").fit()):
        assert_allclose(other.params, result.params, atol=1e-8)
        assert_allclose(other.bse, result.bse, rtol=1e-6)
        assert_allclose(other.link_test(), result.link_test(), rtol=1e-6)
        assert_allclose(other.gof(), result.gof(), rtol=1e-6)
        assert_allclose(other.error_rates(), result.error_rates(), rtol=1e-6)
    simplex = rr.LatentClassRR(data["y"], items=data[ITEMS].iloc[::-1], design=WARNER).fit()
    assert simplex.params["prevalence"] == pytest.approx(special.expit(result.params["Intercept"]))


def test_starts_are_fixed_and_counted(data, result):
    assert_array_equal(build_model(data).fit().params, result.params)
    assert 1 < result.mle_retvals["n_best"] < result.mle_retvals["n_starts"] == 10
    refit = build_model(data).fit(n_starts=25, rng=5)
    assert f"{refit.mle_retvals['n_best']} of 25 starts" in str(refit.summary())
    assert_allclose(refit.params, result.params, atol=1e-8)


def test_a_start_with_exchanged_classes_is_relabelled(result):
    spec, params = result.model.spec, result.analysis.estimate.params
    exchanged = np.concatenate([-params[:1], params[1:].reshape(-1, 2)[:, ::-1].ravel()])
    search = spec.maximize(spec.likelihood, exchanged[None], SolverOptions("em"))
    assert search.start_values[0] < result.llf - 5
    assert_allclose(search.best.params[0], params, atol=1e-7)


def test_warns_if_the_answers_do_not_identify_the_class_labels(data):
    design = rr.designs.warner(p=0.505)
    fitted = build_model(data.assign(y=design.simulate(data["truth"], 1)), design=design).fit()
    with pytest.warns(InterpretationWarning, match="do not settle which class"):
        fitted.classify()


@pytest.mark.parametrize("method", ["parametric", "cases"])
def test_bootstrap_keeps_the_labels_and_agrees_with_the_information(result, method):
    boot = result.bootstrap(200, method, rng=1)
    assert (boot.draws["P(k1=1|truth=1)"] > boot.draws["P(k1=1|truth=0)"]).all()
    assert_allclose(boot.bse, result.bse, rtol=0.2)


def test_an_item_probability_of_zero_is_a_boundary(data):
    rare = data.assign(k4=data["k4"] * data["k1"] * data["k2"] * data["truth"])
    with pytest.warns(BoundaryWarning, match=r"P\(k4=1\|truth=0\)"):
        fitted = build_model(rare).fit()
    table = fitted.item_probabilities()
    estimate, std_err, lower, upper = table.loc["k4", 1, 0]
    assert estimate == lower == 0 and np.isnan(std_err) and 0 < upper < 0.003
    assert_allclose(table.loc["k4", 0, 0], [1, np.nan, 1 - upper, 1])
    assert table.drop("k4", level="item").notna().all(axis=None)


def test_three_truths_are_recovered():
    design = rr.Design(0.6 * np.eye(3) + 0.4 / 3, answers=list("abc"), truths=list("ABC"))
    rng, n = np.random.default_rng(1), 4000
    truth = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    probabilities = np.array([[0.1, 0.8, 0.8], [0.1, 0.1, 0.9], [0.8, 0.2, 0.7], [0.2, 0.9, 0.3]])
    frame = pd.DataFrame(rng.random((n, 4)) < probabilities.T[truth], columns=ITEMS)
    frame["y"] = design.simulate(np.array(list("ABC"))[truth], rng)
    fitted = build_model(frame, design=design).fit()
    table = fitted.item_probabilities().xs(1, level="level")
    assert (np.abs(table["estimate"] - probabilities.ravel()) < 3 * table["std_err"]).all()
    assert_allclose(fitted.prevalence()["estimate"], [0.5, 0.3, 0.2], atol=0.03)
    error_rate = (fitted.classify() != np.array(list("ABC"))[truth]).mean()
    assert fitted.error_rates()["overall"] == pytest.approx(error_rate, abs=0.015)
    assert fitted.link_test().df == 6
    assert len(fitted.compare_prevalence()) == 6
    with pytest.raises(ValueError, match="needs a binary trait"):
        fitted.classify(threshold=0.5)


def test_sixty_items_and_probabilities_whose_product_underflows():
    frame = rr.datasets.simulate_latent_class(600, rng=1)
    rng = np.random.default_rng(0)
    items = rng.random((600, 60)) < 0.3 + 0.4 * frame[["truth"]].to_numpy()
    fitted = rr.LatentClassRR(frame["y"], items=items, design=WARNER).fit()
    assert (fitted.classify() == frame["truth"]).mean() > 0.99
    tiny = np.concatenate([[0.5], np.full(120, 1e-14)])
    expected = items.sum() * np.log(1e-14) + 600 * np.log(0.5)
    assert fitted.model.loglike(tiny) == pytest.approx(expected)
    with pytest.raises(ValueError, match="too few for that"):
        fitted.gof("deviance")


def test_survey_weights_and_clusters(data):
    rng = np.random.default_rng(0)
    frame = data.assign(w=rng.integers(1, 4, len(data)), psu=rng.integers(60, size=len(data)))
    fitted = build_model(frame, survey=rr.Survey(weights="w", psu="psu")).fit()
    aggregated = build_model(frame, freq_weights="w").fit()
    assert_allclose(fitted.params, aggregated.params, atol=1e-8)
    totals = pd.DataFrame(aggregated.model.score_obs(aggregated.params)).groupby(frame["psu"]).sum()
    bread = aggregated.cov_params().to_numpy()
    assert_allclose(fitted.cov_params(), bread @ (totals.cov() * 60).values @ bread, rtol=1e-5)
    answers_only = rr.RRModel(
        frame["y"], design=WARNER, survey=rr.Survey(frame["w"], psu=frame["psu"])
    )
    assert_allclose(
        fitted.compare_prevalence().iloc[1], answers_only.fit().prevalence().iloc[0], 1e-6
    )
    assert "Link test" in str(fitted.summary())
    with pytest.raises(NotAvailableError):
        fitted.gof("deviance")


def test_a_penalized_fit_has_the_same_checks(mixed):
    unfitted = build_model(mixed, MIXED, "x")
    unpenalized, penalized = unfitted.fit(), unfitted.fit(penalty="normal")
    assert_allclose(
        penalized.compare_prevalence().iloc[1], unpenalized.compare_prevalence().iloc[1]
    )
    assert_allclose(penalized.link_test(), unpenalized.link_test(), atol=0.02)


def test_a_census_keeps_the_randomization_variance(data):
    census = build_model(data, survey=rr.Survey(fpc=len(data))).fit()
    assert (census.bse > 0).all()
    assert_allclose(
        census.link_test(), build_model(data, survey=rr.Survey(fpc=1e9)).fit().link_test()
    )


def test_a_missing_answer_drops_its_row_and_a_missing_item_does_not(data, result):
    frame = data.astype(float)
    frame.loc[:9, "y"], frame.loc[5:29, ITEMS] = np.nan, np.nan
    with pytest.warns(MissingValueWarning, match=r"10 rows .*\(y: 10\)"):
        assert build_model(frame).fit().nobs == len(data) - 10
    classes = result.classify(frame)
    assert classes.isna().tolist() == frame["y"].isna().tolist()
    assert_array_equal(classes[30:], result.classify()[30:])
    row = {"y": 1, **dict.fromkeys(ITEMS)}
    prevalence = special.expit(result.params["Intercept"])
    assert result.posterior(row).item() == pytest.approx(
        1 / (1 + (1 - P) / P * (1 / prevalence - 1))
    )


@given(st.permutations(ITEMS), st.sampled_from([bool, float, str, "category", "Int8"]))
def test_order_and_storage_of_items_do_not_matter(data, result, order, dtype):
    frame = data.astype(dict.fromkeys(ITEMS, dtype))
    assert build_model(frame, order).fit(n_starts=1).llf == pytest.approx(result.llf, abs=1e-8)
    assert_allclose(result.posterior(frame.head(50)), result.posterior()[:50])


@pytest.mark.parametrize("remove_data", [False, True])
def test_saving(mixed, remove_data):
    cut = 2
    frame = mixed.assign(name="secret marker")
    fitted = rr.LatentClassRR.from_formula(
        "y ~ x", frame, items={"a": "a", "b": "b", "low": "I(q <= cut)"}, design=WARNER
    ).fit()
    file = io.BytesIO()
    fitted.save(file, remove_data=remove_data)
    assert b"secret marker" not in file.getvalue()
    assert (
        fitted.model.spec.components[0].codes[:40, 1].tobytes() in file.getvalue()
    ) != remove_data
    del cut
    loaded = rr.load(io.BytesIO(file.getvalue()))
    assert len(loaded.model.spec.components[0].codes) == len(mixed) * (not remove_data)
    assert str(loaded.summary()) == str(fitted.summary())
    assert loaded.link_test() == fitted.link_test() and loaded.gof() == fitted.gof()
    pd.testing.assert_frame_equal(loaded.item_probabilities(), fitted.item_probabilities())
    if remove_data:
        with pytest.raises(NotAvailableError):
            loaded.classify()
    else:
        assert_array_equal(loaded.classify(mixed), fitted.classify())


def test_a_result_without_rows_still_classifies_new_ones(data, result):
    stripped = build_model(data).fit()
    stripped.remove_data()
    assert_array_equal(stripped.classify(data), result.classify())


@pytest.mark.parametrize(
    ("items", "error", "message"),
    [
        (None, ValueError, "no items"),
        ([], ValueError, "no items"),
        (3, TypeError, "got 3"),
        (["k1", "k1"], ValueError, "'k1' more than once"),
        (["k1", "one"], ValueError, "one is constant, at 1"),
        (["I(k1 > 5)"], ValueError, "constant, at 0"),
        (["blank"], ValueError, "blank is missing in every row"),
        (["id"], LimitError, "2,765 levels of the item id exceeds the limit of 20"),
        (["I(id / 7)"], LimitError, "continuous"),
        (["k1", "y"], ValueError, "y is the masked answer"),
        (["I(y + k1)"], ValueError, "y is the masked answer"),
        (["flipped"], ValueError, "flipped is the masked answer itself"),
        (["k9"], ValueError, "items names 'k9', which is not a column"),
        (["I(k9 > 1)"], ValueError, "items names 'k9'"),
        ("k1 + k2 + k3 + k4", ValueError, "several items or their sum"),
        (["k1", "I(k2 > 0) + k3"], ValueError, "several items or their sum"),
        (["spelt"], ValueError, "both 'Yes' and 'yes'"),
        (np.zeros((5, 2)), ValueError, "5 values"),
    ],
)
def test_bad_items_are_rejected(data, items, error, message):
    variants = list(itertools.islice(itertools.cycle(["no", "yes", "Yes"]), len(data)))
    frame = data.assign(
        one=1, blank=np.nan, id=range(len(data)), flipped=1 - data["y"], spelt=variants
    )
    with pytest.raises(error, match=message):
        build_model(frame, items)


def test_other_bad_input_is_rejected(data, result):
    with pytest.raises(ValueError, match=r"k2 holds 9, which the fit has not seen"):
        result.classify(data.assign(k2=9))
    with pytest.raises(ValueError, match="items names 'k2', which is not a column"):
        result.classify(data.drop(columns="k2"))
    with pytest.raises(ValueError, match="another cut-off"):
        build_model(data, ["I(k1 > k1.mean())", "k2", "k3"]).fit().posterior(data)
    with pytest.raises(ValueError, match="k1 is a covariate"):
        build_model(data, terms="k1")
    with pytest.raises(ValueError, match="between 0 and 1"):
        result.classify(threshold=50)
    with pytest.raises(ValueError, match="n_starts"):
        build_model(data).fit(n_starts=0)
    with pytest.raises(TypeError, match="Did you mean 'n_starts'"):
        build_model(data).fit(nstarts=3)
    with pytest.raises(TypeError, match="freq_weights"):
        rr.LatentClassRR.from_counts({0: 1, 1: 2}, design=WARNER)


def test_a_missing_answer_column_points_to_use_answer(data, result):
    with pytest.raises(ValueError, match=r"lack the masked answer 'y'.*use_answer=False"):
        result.classify(data.drop(columns="y"))


def test_an_explicit_sum_is_one_item(data):
    frame = data.assign(**{"a+b": data["k1"] + data["k2"]})
    fits = [
        suppress_warnings(build_model(frame, [code, "k3", "k4"]).fit)
        for code in ("a+b", "I(k1 + k2)")
    ]
    assert_allclose(*(fit.params for fit in fits))


def test_recoded_values_are_not_read_raw_from_new_rows(data, result):
    for first in (data["k1"] == 0, 1 - data["k1"], data["k1"] + 1, data["k1"].mask(data.index < 9)):
        fitted = build_model(data, [first, *ITEMS[1:]]).fit(n_starts=1)
        fitted.remove_data()
        with pytest.raises(ValueError, match=r"I\(k1 == 0\)"):
            fitted.classify(data)
    for first in (data["k1"][::-1], data["k1"] == 1, "I(k1 == 0)"):
        assert_allclose(
            build_model(data, [first, *ITEMS[1:]]).fit().posterior(data), result.posterior(), 1e-5
        )


def test_new_rows_are_weighted_by_the_models_columns(data, result):
    aggregated = data.groupby(["y", *ITEMS]).size().rename("n").reset_index()
    padded = pd.concat(
        [aggregated.head(2).assign(y=np.nan), aggregated.head(1).assign(n=np.nan), aggregated]
    )
    for options in (
        {"freq_weights": "n"},
        {"freq_weights": aggregated["n"]},
        {"survey": rr.Survey("n")},
    ):
        fitted = suppress_warnings(build_model(aggregated, **options).fit)
        assert fitted.entropy(padded) == pytest.approx(result.entropy())
        assert_allclose(fitted.error_rates(padded), result.error_rates(), 1e-6)
        with pytest.warns(InterpretationWarning, match="'n' are not in the new data"):
            assert fitted.entropy(data) == pytest.approx(result.entropy())
    with pytest.warns(InterpretationWarning, match="were not a column"):
        build_model(aggregated, freq_weights=aggregated["n"] + 1).fit().entropy(aggregated)


def test_error_rates_use_the_weights_of_an_ipw_fit(data):
    rng = np.random.default_rng(0)
    is_missing = rng.random(len(data)) < np.where(data["k1"], 0.7, 0.1)
    frame = data.assign(x=np.where(is_missing, np.nan, rng.integers(2, size=len(data))))
    fitted = suppress_warnings(suppress_warnings(build_model, frame, terms="x").fit_ipw)
    error_rate = np.minimum(fitted.posterior(), 1 - fitted.posterior())
    assert fitted.error_rates()["overall"] == pytest.approx(
        np.average(error_rate, weights=fitted.analysis.weights)
    )


def test_a_pattern_impossible_in_every_class_has_no_posterior(data, result):
    ranks = result.posterior().rank(method="first")
    frame = data.assign(a=ranks > len(data) - 5, b=ranks <= 5)
    fitted = suppress_warnings(build_model(frame, [*ITEMS, "a", "b"]).fit)
    new = frame.head(3).assign(a=[1, 1, 0], b=[1, 0, 1])
    for call in (
        fitted.posterior,
        fitted.classify,
        lambda rows: fitted.predict(rows, which="posterior"),
    ):
        with pytest.warns(InterpretationWarning, match="1 of 3 rows are impossible"):
            assert_array_equal(call(new).astype(float), [np.nan, 1, 0])


def test_the_answer_probability_ignores_the_items(mixed):
    fitted = build_model(mixed, MIXED, "x").fit()
    expected = 1 - P + (2 * P - 1) * fitted.predict()
    for rows in (None, mixed[["x"]]):
        assert_allclose(fitted.predict(rows, which="answer"), expected)


def test_surveys_from_table_3_recover_it_with_the_published_errors():
    table, rates = suppress_warnings(
        runpy.run_path(str(EXAMPLES / "latent_class_simulation.py"))["main"], 20
    )
    assert (np.abs(table["mean"] - table["truth"]) < 3 * table["published_std_err"] / 20**0.5).all()
    assert_allclose(table["bootstrap_std_err"], table["published_std_err"], rtol=0.2)
    assert rates.loc["link test", "classes unrelated"] == 1


def test_the_workflow_example():
    table = suppress_warnings(runpy.run_path(str(EXAMPLES / "latent_class_workflow.py"))["main"], 5)
    assert table.loc["total", "total"] == 2765
    assert table.loc["total", 1] / 2765 == pytest.approx(0.2, abs=0.03)
