"""Kernel matching of donors to recipients that have no exact match among the complete cases."""

import numpy as np
from scipy import sparse, spatial

from rrmodels.estimation.missing.donors import Match, Regression
from rrmodels.estimation.missing.full_sample import FullSample, Variable, orthonormalize
from rrmodels.sampling.sums import sum_outer_products
from rrmodels.validation import Array

#: The number of candidates per recipient. The bandwidth is the distance to the next neighbour.
NEIGHBOUR_COUNT = 10
# Up to this many observed columns enter the distance directly, with this weight per SD.
_MAX_DIRECT_COLUMNS, _DIRECT_WEIGHT = 3, 0.2
# A k-d tree query is fast only in low dimensions.
_MAX_PREDICTED_AXES = 6
# If recipients are below this proportion of the sample, the regression's variance is negligible.
_MIN_PROPORTION = 0.005


def _compute_coordinates(
    full_sample: FullSample, names: list[str], variables: list[Variable], donors: Array, rows: Array
) -> tuple[Array, Array, Array]:
    """Return coordinates of `rows` (`donors` first), from predictions of the missing variables.

    Matching on many covariates attenuates their association with the imputed variable, so they
    are reduced to the principal axes of the linear predictions. Also returns orthonormal bases of
    the predictors of `rows`, and of the donors' residuals.
    """
    weights, donor_slice = full_sample.weights[donors], slice(len(donors))
    weights = weights / weights.sum()
    counts = full_sample.counts
    predictors, _ = full_sample.compute_predictors(variables, rows, counts[donors].sum())
    padded = np.append(weights, np.zeros(len(rows) - len(donors)))
    basis = orthonormalize(predictors, padded)
    missing = (full_sample.covariates[name] for name in names)
    targets = np.hstack([variable.to_numbers(donors, counts[donors]) for variable in missing])
    predicted = basis @ ((basis[donor_slice].T * weights) @ targets)
    residual = targets - predicted[donor_slice]
    scale = np.sqrt(weights @ residual**2 + 1e-4)
    axes = np.linalg.eigh(sum_outer_products(predicted[donor_slice] / scale, weights))[1]
    axes = axes[:, -_MAX_PREDICTED_AXES:] / scale[:, None]
    direct = [variable.to_numbers(rows, counts[rows]) * _DIRECT_WEIGHT for variable in variables]
    use_direct = sum(block.shape[1] for block in direct) <= _MAX_DIRECT_COLUMNS
    points = np.hstack([predicted @ axes, *(direct if use_direct else [])])
    return points, basis, orthonormalize(residual @ axes, weights)


def match_by_kernel(
    full_sample: FullSample,
    names: list[str],
    variables: list[Variable],
    recipients: Array,
    rng: np.random.Generator,
) -> Match:
    """Match recipients to the nearest donors with the same answer, with Epanechnikov weights."""
    donors = np.flatnonzero(full_sample.complete)
    rows = np.concatenate([donors, recipients])
    points, basis, residual = _compute_coordinates(full_sample, names, variables, donors, rows)
    # Ties are broken at random, or identical recipients would all get the same donors.
    points = np.column_stack([points, 1e-6 * rng.random(len(rows))])
    blocks = []
    for answer in np.unique(full_sample.answer[recipients]):
        targets = np.flatnonzero(full_sample.answer[recipients] == answer)
        eligible = np.flatnonzero(full_sample.answer[donors] == answer)
        count = min(NEIGHBOUR_COUNT, len(eligible))
        tree = spatial.cKDTree(points[eligible], balanced_tree=False)
        distance, index = tree.query(points[len(donors) + targets], count + 1)
        # A row with frequency weight n counts as n neighbours.
        totals = full_sample.counts[donors[eligible]][index[:, :-1]].cumsum(axis=1)
        last_distance, next_distance = (
            np.take_along_axis(distance, (totals < rank).sum(axis=1, keepdims=True), 1)
            for rank in min(NEIGHBOUR_COUNT, totals[0, -1]) + np.arange(2)
        )
        bandwidth = np.minimum(next_distance, 1.5 * last_distance) * (1 + 1e-6) + 1e-12
        kernel_weight = np.maximum(1 - (distance[:, :-1] / bandwidth) ** 2, 0)
        nearest = eligible[index[:, :-1]].ravel()
        blocks.append((targets.repeat(count), nearest, kernel_weight.ravel()))
    pool, index, kernel_weight = map(np.concatenate, zip(*blocks, strict=True))
    group, regression, weights = np.arange(len(recipients)), None, full_sample.weights
    if residual.size and weights[recipients].sum() > _MIN_PROPORTION * weights.sum():
        unnormalized = kernel_weight * weights[donors[index]]
        proportions = unnormalized / np.bincount(pool, unnormalized)[pool]
        means = sparse.csr_array((proportions, (pool, index)), (len(group), len(rows))) @ basis
        regression = Regression(basis[: len(donors)].copy(), residual, basis[len(donors) :] - means)
    candidates = pool, donors[index], kernel_weight, recipients[pool]
    return Match(recipients, group, *candidates, regression)
