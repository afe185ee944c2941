"""Testing many items, one at a time, for an association with the trait.

In the joint probabilities of level and truth, the model with one item is a simplex model. Its
log-likelihood is concave, so one start is enough and all items form a batch.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from rrmodels.components.items.score_tests import compute_rao_scott_test
from rrmodels.data.sample import Sample
from rrmodels.inference.hypothesis import TestResult, compute_chi2_test
from rrmodels.likelihood.category_models import TINY, SimplexModel
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.sampling.design import SamplingDesign
from rrmodels.sampling.parallel import run_chunks
from rrmodels.solvers.newton import maximize_newton
from rrmodels.validation import Array, Seed

# The maximum number of array entries in one batch of tables.
_BATCH_SIZE = 2**22


class Association(NamedTuple):
    """An item's test, null proportions of the truths, and (levels, truths) joint probabilities."""

    test: TestResult
    null: Array
    joint: Array


def _fit_simplex(matrix: Array, counts: Array) -> tuple[Array, Array]:
    """Fit a simplex model to each row of `counts`. `matrix` is the (cells, k) likelihood."""
    is_observed = counts.any(axis=0)
    matrix, counts = matrix[is_observed], counts[:, is_observed]
    n, k = matrix.shape
    cells = Cells(np.empty((n, 0)), matrix[None], np.zeros((1, n), int), np.arange(n)[None])
    size = max(1, _BATCH_SIZE // (n * k * k))
    runs = [
        maximize_newton(Likelihood(SimplexModel(k), cells, batch), np.full((len(batch), k), 1 / k))
        for batch in np.split(counts, range(size, len(counts), size))
    ]
    values = [run.discard_failures("a screened item").value for run in runs]
    return np.vstack([run.params for run in runs]), np.hstack(values)


def _compute_ratios(matrices: Array, tables: Array) -> tuple[Array, Array, Array]:
    """Return the likelihood ratios, null proportions and joint probabilities of `tables`.

    `tables` has the shape (tables, designs, answers, levels). Level 0 counts missing values.
    """
    count, n_levels = len(tables), tables.shape[-1] - 1
    matrix = matrices.reshape(-1, matrices.shape[2])
    null, null_value = _fit_simplex(matrix, tables.sum(axis=3).reshape(count, -1))
    margins = tables.sum(axis=(1, 2))[:, 1:]
    proportions = margins / np.maximum(margins.sum(axis=1, keepdims=True), TINY)
    null_value = null_value + special.xlogy(margins, proportions).sum(axis=1)
    indicators = np.vstack([np.ones(n_levels), np.eye(n_levels)])
    joint_matrix = np.einsum("ct,gl->cglt", matrix, indicators).reshape(tables[0].size, -1)
    joint, value = _fit_simplex(joint_matrix, tables.reshape(count, -1))
    return np.maximum(2 * (value - null_value), 0), null, joint.reshape(count, n_levels, -1)


def _count_cells(sample: Sample, codes: Array) -> Array:
    """Count the respondents as (designs, answers, levels)."""
    shape = (*sample.arms.matrices.shape[:2], int(codes.max()) + 1)
    cell = (sample.design * shape[1] + sample.answer) * shape[2] + codes
    return np.bincount(cell, sample.respondents.weights, np.prod(shape)).reshape(shape)


def _compute_null_scores(sample: Sample, codes: Array, null: Array, table: Array) -> Array:
    """Return each row's scores for the association, under the null hypothesis."""
    matrix = sample.arms.matrices[sample.design, sample.answer]
    weights = sample.respondents.weights
    by_truth = (matrix[:, 1:] - matrix[:, :1]) / (matrix @ null)[:, None]
    by_truth -= weights @ by_truth / weights.sum()
    margins = table.sum(axis=(0, 1))[1:]
    by_level = np.vstack([0 * margins, np.eye(len(margins)) - margins / margins.sum()])[codes, 1:]
    return (by_level[:, :, None] * by_truth[:, None]).reshape(len(codes), -1)


def compute_association_tests(sample: Sample, codes: Array) -> list[Association]:
    """Test each item by the likelihood ratio, corrected for the sample design if there is one."""
    matrices, widths = sample.arms.matrices, np.array([column.max() for column in codes])
    associations: dict[int, Association] = {}
    for indices in (np.flatnonzero(widths == width) for width in np.unique(widths)):
        tables = np.array([_count_cells(sample, codes[index]) for index in indices])
        fits = zip(indices, tables, *_compute_ratios(matrices, tables), strict=True)
        for index, table, statistic, null, joint in fits:
            test = compute_chi2_test(statistic, (joint.shape[0] - 1) * (joint.shape[1] - 1))
            if sample.respondents.survey is not None:
                scores = _compute_null_scores(sample, codes[index], null, table)
                sampling = SamplingDesign.from_respondents(sample.respondents)
                test = compute_rao_scott_test(statistic, test.df, sampling, scores)
            associations[int(index)] = Association(test, null, joint)
    return [associations[index] for index in range(len(codes))]


def _simulate_statistics(
    matrices: Array, nulls: list[tuple[Array, Array]], rng: np.random.Generator, size: int
) -> Array:
    statistics = []
    for totals, probabilities in nulls:
        draws = rng.multinomial(totals, probabilities.reshape(len(totals), -1), (size, len(totals)))
        tables = draws.reshape(size, *probabilities.shape).astype(float)
        statistics.append(_compute_ratios(matrices, tables)[0])
    return np.array(statistics)


def bootstrap_pvalues(
    sample: Sample, codes: Array, fits: list[Association], count: int, rng: Seed, n_jobs: int | None
) -> Array:
    """Compare each statistic with `count` draws from its null model. `codes` is (items, rows)."""
    matrices, nulls = sample.arms.matrices, []
    for column, association in zip(codes, fits, strict=True):
        table = _count_cells(sample, column)
        probabilities = (matrices @ association.null)[:, :, None] * table.sum(axis=(0, 1))
        totals = table.sum(axis=(1, 2)).round().astype(int)
        nulls.append((totals, probabilities / probabilities.sum(axis=(1, 2), keepdims=True)))
    chunk = int(np.clip(_BATCH_SIZE // max(table.size for _, table in nulls), 1, 250))
    task = partial(_simulate_statistics, matrices, nulls)
    draws = np.hstack(run_chunks(task, count, chunk, rng, n_jobs, "Bootstrap"))
    observed = np.array([association.test.statistic for association in fits])
    exceedances = (draws >= observed[:, None] - 1e-7).sum(axis=1)
    pvalues = (1 + exceedances) / (1 + np.isfinite(draws).sum(axis=1))
    return np.where(np.isnan(observed), np.nan, pvalues)
