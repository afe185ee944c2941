"""Measurements and quadrature against their definitions, at the array level."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from rrmodels.components.items.likelihood import ItemModel
from rrmodels.components.noncompliance.likelihood import AnswerMixture
from rrmodels.components.outcome.likelihood import LinearOutcome, LogisticOutcome
from rrmodels.components.random_effects.marginal import MAX_SD, MarginalModel
from rrmodels.components.random_effects.quadrature import GroupLikelihood
from rrmodels.likelihood.category_models import BinaryModel, CumulativeModel, SimplexModel
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.links import LINKS
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.solvers.em import maximize_em
from rrmodels.solvers.newton import CONVERGED, DIVERGED, maximize_newton

LOGIT = LINKS["logit"]
ANCHOR = np.array([[0.8, 0.2], [0.5, 0.5]]), np.array([True, False])
EDGES = np.array([0, 1, 4, 9, 12])
GROUP_WEIGHTS = np.array([[0.5, 2, 1.3, 1], [1, 0, 3, 0.2]])
MEASUREMENTS = ["mixture1", "mixture2", "mixture3", "items", "logistic", "linear"]


def make_cells(truth_count, row_count=12):
    rng = np.random.default_rng(1)
    exog = np.column_stack([np.ones(row_count), rng.normal(size=row_count)])
    predictors = [np.column_stack([exog, np.full(row_count, t)]) for t in range(truth_count)]
    extras = {
        "share0": exog[:, :0],
        "share1": np.column_stack([exog[:, 0], rng.normal(size=row_count)]),
        "share2": exog[:, :0],
        "anchor0": rng.integers(2, size=row_count),
        "items": rng.integers(3, size=(row_count, 2)),
        "outcome": rng.integers(2, size=row_count).astype(float),
        "predictors": np.stack(predictors, axis=1),
    }
    matrices = rng.dirichlet(np.ones(3), (2, truth_count)).mT
    design, answer = (rng.integers(count, size=(1, row_count)) for count in (2, 3))
    return Cells(exog, matrices, design, answer, extras)


def make_measurement(name, truth_count):
    """Return a measurement and its parameters."""
    rng = np.random.default_rng(2)
    if name == "items":
        items = ItemModel([2, 2], truth_count)
        return items, items.space.normalize(rng.uniform(0.2, 1, 4 * truth_count))
    if name == "logistic":
        return LogisticOutcome(3), np.array([-0.3, 0.5, 0.9])
    if name == "linear":
        return LinearOutcome(3, 2.0), np.array([0.1, 0.2, 0.6, 0.7])
    count = int(name[-1])
    models = [SimplexModel(2), BinaryModel(LOGIT, 2), SimplexModel(2)][:count]
    matrices = rng.dirichlet(np.ones(3), (2,) * count + (2, truth_count)).mT
    params = np.array([0.7, 0.3, -0.5, 0.8, 0.6, 0.4])[: 2 * count]
    return AnswerMixture(models, matrices, {0: ANCHOR}), params


def compute_answer_table(mixture, params, cells):
    """Return P(answer | truth) as (rows, answers, truths), by enumerating the classes."""
    proportions = [params[:2], None, params[4:]]
    if len(params) > 2:
        probability = special.expit(cells.extras["share1"] @ params[2:4])[:, None, None]
        proportions[1] = [1 - probability, probability]
    table = 0
    for classes in product([0, 1], repeat=len(mixture.models)):
        term = mixture.matrices[classes][cells.design[0]]
        for k, value in enumerate(classes):
            term = term * proportions[k][value]
        table = table + term
    return table


def compute_conditional(measurements, cells):
    """Return P(row | truth) as (rows, truths), from the definitions."""
    extras, rows = cells.extras, np.arange(len(cells))
    table, factor = cells.matrices[cells.design[0]], np.ones((len(cells), 1))
    for model, params in measurements:
        if isinstance(model, AnswerMixture):
            table = compute_answer_table(model, params, cells)
            anchor = np.stack([params[:2] @ ANCHOR[0], ANCHOR[0][0]])
            factor = factor * anchor[cells.design[0], extras["anchor0"]][:, None]
        elif isinstance(model, ItemModel):
            for levels, codes in zip(params.reshape(2, 2, -1), extras["items"].T, strict=True):
                factor = factor * np.where(codes[:, None], levels[codes - 1], 1)
        elif isinstance(model, LogisticOutcome):
            mean = special.expit(extras["predictors"] @ params)
            factor = factor * stats.bernoulli.pmf(extras["outcome"][:, None], mean)
        else:
            mean = extras["predictors"] @ params[:-1]
            factor = factor * stats.norm.pdf(extras["outcome"][:, None], mean, params[-1]) / 2
    return table[rows, cells.answer[0]] * factor


def make_likelihood(names, truth_count, is_grouped):
    """Return a likelihood with two replicates of weights, its parameters and P(row | truth)."""
    cells = make_cells(truth_count)
    measurements = [make_measurement(name, truth_count) for name in names.split()]
    model = BinaryModel(LOGIT, 2) if truth_count == 2 else CumulativeModel(LOGIT, 3, 2)
    params = np.concatenate([[-0.4, 1.1][: model.constant_count], [-0.2, 0.7]])
    params = np.concatenate([params, *(values for _, values in measurements)])
    counts = 1.0 + np.arange(len(cells)) % 3
    arguments = cells, GROUP_WEIGHTS.repeat(np.diff(EDGES), axis=1) * counts
    arguments += (tuple(measurement for measurement, _ in measurements),)
    likelihood = Likelihood(model, *arguments)
    if is_grouped:
        likelihood = GroupLikelihood(
            *arguments, category_model=MarginalModel(model), edges=EDGES, counts=counts
        )
        params = np.append(1.3, params)
    return likelihood, params, compute_conditional(measurements, cells)


def compute_prior(cells, truth_count, intercept=0.0):
    """Return P(truth | intercept) as (rows, truths) at the parameters of make_likelihood."""
    cuts = [-np.inf, 0, np.inf] if truth_count == 2 else [-np.inf, -0.4, 0.7, np.inf]
    return np.diff(special.expit(cuts - (cells.exog @ [-0.2, 0.7] + intercept)[:, None]))


def integrate_normal(function):
    return integrate.quad_vec(lambda z: function(1.3 * z) * stats.norm.pdf(z), -9, 9, epsabs=0)[0]


each_case = pytest.mark.parametrize(
    ("names", "truth_count"),
    [*product(MEASUREMENTS, [2]), ("", 3), ("mixture2 items linear", 3), ("logistic mixture3", 3)],
)


@each_case
def test_value_matches_the_definition(names, truth_count):
    likelihood, params, conditional = make_likelihood(names, truth_count, False)
    logs = np.log((conditional * compute_prior(likelihood.cells, truth_count)).sum(axis=1))
    assert_allclose(likelihood.evaluate(np.stack([params] * 2)).value, likelihood.weights @ logs)


@each_case
def test_quadrature_matches_numerical_integration(names, truth_count):
    likelihood, params, conditional = make_likelihood(names, truth_count, True)
    posteriors, logs = [], []
    for rows in np.split(np.arange(len(conditional)), EDGES[1:-1]):

        def compute_joint(intercept, rows=rows):
            joint = (conditional * compute_prior(likelihood.cells, truth_count, intercept))[rows]
            total = joint.sum(axis=1)
            return joint / total[:, None] * np.prod(total ** likelihood.counts[rows])

        joint = integrate_normal(compute_joint)
        posteriors.append(joint / joint[0].sum())
        logs.append(np.log(joint[0].sum()))
    value = likelihood.evaluate(np.stack([params] * 2)).value
    assert_allclose(value, GROUP_WEIGHTS @ logs, rtol=1e-8)
    posterior, row_logs = likelihood.compute_posterior(params[None])
    assert_allclose(posterior[:, 0].T, np.vstack(posteriors), atol=1e-7)
    assert_allclose(row_logs[0], np.repeat(logs, np.diff(EDGES)), rtol=1e-7)


@each_case
@pytest.mark.parametrize("is_grouped", [False, True])
def test_derivatives_match_finite_differences(names, truth_count, is_grouped):
    likelihood, params, _ = make_likelihood(names, truth_count, is_grouped)
    params = np.stack([params, 0.9 * params])
    _, gradient, hessian = likelihood.evaluate(params)
    for j, step in enumerate(1e-5 * np.eye(params.shape[1])):
        upper, lower = (likelihood.evaluate(params + s, order=1) for s in (step, -step))
        assert_allclose(gradient[:, j], (upper.value - lower.value) / 2e-5, 1e-6, 1e-6)
        assert_allclose(hessian[:, j], (upper.gradient - lower.gradient) / 2e-5, 1e-6, 1e-6)
    scores = likelihood.compute_scores(params)
    assert_allclose(np.einsum("bn,bnq->bq", likelihood.weights, scores), gradient, atol=1e-10)


def test_grouped_answer_probabilities_condition_on_the_measurements():
    likelihood, params, _ = make_likelihood("mixture2 items", 2, True)
    measurements = [(model, params[span]) for model, span in likelihood.measurement_slices]
    prior = integrate_normal(lambda intercept: compute_prior(likelihood.cells, 2, intercept))
    answered = (likelihood.cells.replace_answers(answer) for answer in range(3))
    joint = np.stack([np.vecdot(compute_conditional(measurements, c), prior) for c in answered])
    actual = likelihood.compute_answer_probabilities(params[None])[:, 0]
    assert_allclose(actual, joint / joint.sum(axis=0), rtol=1e-7)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_answer_likelihoods_exclude_anchors_and_other_measurements(is_grouped):
    likelihood, params, _ = make_likelihood("items mixture2", 2, is_grouped)
    cells, mixture = likelihood.cells, likelihood.measurements[1]
    mixture.matrices[..., 0, :] += mixture.matrices[..., 2, :]
    mixture.matrices[..., 2, :] = 0
    expected = compute_answer_table(mixture, params[-4:], cells).transpose(1, 2, 0)
    assert_allclose(likelihood.compute_answer_likelihoods(params[None])[:, :, 0], expected)
    likelihood = replace(likelihood, measurements=likelihood.measurements[:1])
    actual = likelihood.compute_answer_likelihoods(np.stack([params[:-4]] * 2))
    assert_allclose(actual[:, :, 1], cells.matrices[cells.design[0]].transpose(1, 2, 0))


def test_simulated_answers_and_anchors_have_the_model_probabilities():
    mixture, params = make_measurement("mixture3", 2)
    cells = make_cells(2)
    rows, truth = np.arange(12).repeat(10_000), np.arange(12) % 2
    draws = mixture.simulate(params, cells.take(rows), truth[rows], np.random.default_rng(3))
    observed = (draws.answer.reshape(12, -1, 1) == np.arange(3)).mean(axis=1)
    expected = compute_answer_table(mixture, params, cells)[np.arange(12), :, truth]
    assert_allclose(observed, expected, atol=0.02)
    observed = draws.extras["anchor0"].reshape(12, -1).mean(axis=1)
    assert_allclose(observed, np.where(cells.design[0], 0.2, 0.29), atol=0.02)


def test_em_reaches_the_newton_maximum_with_two_proportions():
    rng, cells = np.random.default_rng(4), make_cells(2, 3000)
    (mixture, proportions), (outcome, slopes) = (
        make_measurement(name, 2) for name in ("mixture2", "logistic")
    )
    truth, slopes = (rng.random(3000) < 0.4).astype(int), slopes * [4, 1, 4]
    cells = outcome.simulate(slopes, mixture.simulate(proportions, cells, truth, rng), truth, rng)
    likelihood = Likelihood(SimplexModel(2), cells, np.ones((1, 3000)), (mixture, outcome))
    start = np.concatenate([[0.6, 0.4], proportions, slopes])[None]
    solution = maximize_newton(likelihood, start)
    params, _, is_done = maximize_em(likelihood, start, tol=1e-8)
    assert solution.status[0] == CONVERGED
    assert is_done.all()
    assert_allclose(params, solution.params, atol=1e-3)


def test_prior_applies_to_coefficients_and_not_to_proportions():
    assert_allclose(make_measurement("mixture3", 2)[0].get_prior_scale(), np.eye(6)[2:4])


def test_sd_cap_rescales_only_the_category_model():
    likelihood, params, _ = make_likelihood("mixture1 linear", 2, True)
    actual = likelihood.space.normalize(np.array([2 * MAX_SD, 4, 6, 3, 1, *params[5:]]))
    assert_allclose(actual, [MAX_SD, 2, 3, 0.75, 0.25, *params[5:]])


@pytest.mark.parametrize(("sd", "status"), [(1.5, CONVERGED), (1e6, DIVERGED)])
def test_status_of_a_random_intercept_with_items(sd, status):
    rng, row_count = np.random.default_rng(5), 400
    cells, items = make_cells(2, row_count), ItemModel([2, 2], 2)
    truth = (sd * rng.normal(size=40).repeat(10) > rng.logistic(size=row_count)).astype(int)
    item_params = np.tile([0.85, 0.15, 0.15, 0.85], 2)
    cells = items.simulate(item_params, cells, truth, rng)
    cells = replace(cells, matrices=np.stack([np.eye(2)] * 2), answer=truth[None])
    if status == CONVERGED:
        answer = truth ^ (rng.random((1, row_count)) < 0.1)
        cells = replace(cells, matrices=0.1 + 0.8 * cells.matrices, answer=answer)
    model, counts = MarginalModel(BinaryModel(LOGIT, 2)), np.ones(row_count)
    edges = np.arange(0, row_count + 1, 10)
    likelihood = GroupLikelihood(
        cells, counts[None], (items,), category_model=model, edges=edges, counts=counts
    )
    solution = maximize_newton(likelihood, np.array([[1, 0, 0, *item_params]]))
    assert solution.status[0] == status
    assert solution.params[0, 0] == pytest.approx(min(sd, MAX_SD), abs=0.6)
