"""Averages of fitted values over groups of respondents, with their covariance."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.spec import ModelSpec
from rrmodels.likelihood.category_models import CategoryModel
from rrmodels.sampling.groups import Groups
from rrmodels.sampling.sums import expand_by_group
from rrmodels.validation import Array


class Means(NamedTuple):
    """Mean scores, (groups, scores), their gradients, and the (rows, scores) averaged."""

    value: Array
    gradient: Array
    row_values: Array


def average_scores(
    model: CategoryModel, params: Array, exog: Array, weights: Any, scores: Array
) -> Means:
    """Average the expected `scores`, (scores, truths), by the (groups, rows) weights `weights`."""
    gradient = np.zeros((weights.shape[0], len(scores), len(params)))
    row_values, trait = np.empty((len(exog), len(scores))), slice(model.size)
    # For one group a product with the matrix is enough, and no gradient per row is formed.
    is_single = weights.shape[0] == 1
    if is_single and sparse.issparse(weights):
        weights = weights.toarray()
    for j, score in enumerate(scores):
        terms = model.differentiate(params[None, trait], exog, score[:, None, None], order=1)
        row_values[:, j] = terms.value[0]
        if is_single:
            gradient[:, j, trait] = model.sum_gradients(terms.first * weights, exog)
        else:
            gradient[:, j, trait] = weights @ model.compute_row_gradients(terms.first, exog)[0]
    return Means(weights @ row_values, gradient, row_values)


def compute_mean_covariance(
    spec: ModelSpec, fit: Estimate, gradient: Array, groups: Groups, deviations: Any
) -> Array:
    """Return the covariance of group means with `gradient`, (groups, scores, parameters).

    Under population sampling, the sampling variance of the covariates is added. For that,
    ``deviations()`` returns the centred values, as (rows, scores).
    """
    gradient = gradient.reshape(-1, len(fit.params))
    cov = gradient @ fit.cov @ gradient.T
    if fit.sampling is None or not fit.sampling.describes_population:
        return cov
    k, codes, totals = len(fit.params), groups.codes, groups.totals
    by_group = expand_by_group(deviations() / totals[codes, None], codes, len(totals))
    influence = spec.compute_scores(fit.params) @ fit.bread
    is_dense = by_group.shape[1] <= 4 * k
    blocks = [influence, by_group.toarray() if is_dense else by_group]
    stacked = np.hstack(blocks) if is_dense else sparse.hstack(blocks, "csr")
    meat = fit.sampling.compute_meat(stacked)
    cross = gradient @ meat[:k, k:]
    return cov + cross + cross.T + meat[k:, k:]


def estimate_mean_scores(
    spec: ModelSpec,
    fit: Estimate,
    groups: Groups,
    exog: Array,
    weights: Any,
    scores: Array,
    is_total: bool = False,
) -> tuple[Array, Array]:
    """Return the (groups, scores) means of `spec` and their covariance.

    With `is_total`, the covariance includes the variance of each group's total weight.
    """
    value, gradient, rows = average_scores(spec.category_model, fit.params, exog, weights, scores)
    centre, patterns = value * (not is_total), spec.covariate_patterns[1]
    return value, compute_mean_covariance(
        spec, fit, gradient, groups, lambda: patterns.expand(rows) - centre[groups.codes]
    )
