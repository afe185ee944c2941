"""The score test of linear hypotheses, from the constrained fit and the expected information.

It needs no finite unconstrained maximum. With weights or clusters the scores' variance is a
sandwich, and with clusters it has the CR2 adjustment and its degrees of freedom.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
from scipy import linalg

from rrmodels import limits
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import InterpretationWarning, warn
from rrmodels.inference.analysis import FittedAnalysis
from rrmodels.inference.hypothesis import TestResult, compute_chi2_test, compute_hotelling_test
from rrmodels.likelihood.information import compute_expected_information
from rrmodels.sampling.design import SamplingDesign
from rrmodels.sampling.sums import make_summation_matrix
from rrmodels.solvers.constrained import maximize_constrained
from rrmodels.validation import Array, format_values

# The constrained fit can diverge too, which makes the information singular.
_RIDGE = 1e-9


def _orthonormalize_constraints(
    spec: ModelSpec, matrix: Array, values: Array
) -> tuple[Array, Array]:
    """Return ``matrix @ public = values`` as an orthonormal basis and targets for the solvers."""
    rows = matrix @ spec.parameters.matrix
    if (is_bounded := rows[:, spec.space.bounded].any(axis=1)).any():
        names = compress(spec.parameters.names, matrix[is_bounded].any(axis=0))
        raise ValueError(
            f"score_test() tests regression coefficients, and {format_values(names)} is bounded. "
            "Use conf_int()."
        )
    norms = np.linalg.norm(rows, axis=1)
    rows, values = (
        rows / np.where(norms > 0, norms, 1)[:, None],
        values / np.where(norms > 0, norms, 1),
    )
    point, basis = np.linalg.lstsq(rows, values)[0], linalg.orth(rows.T, 1e-10)
    if not basis.size or not np.allclose(rows @ point, values):
        raise ValueError("The hypotheses in r_matrix constrain nothing, or contradict each other.")
    return np.where(spec.space.bounded[:, None], 0, basis), point @ basis


def _compute_cr2(leverages: Array, contrasts: Array) -> tuple[Array, float]:
    """Return each cluster's adjusted `contrasts`, (clusters, k, q), and their degrees of freedom.

    `leverages`, (clusters, k, k), is each cluster's whitened information. The degrees of freedom
    match the total variance of the sandwich to a Wishart's, which for q = 1 is Satterthwaite's.
    """
    values, vectors = np.linalg.eigh(leverages)
    # A direction that one cluster determines has no residual.
    factors = np.where(values < 1 - 1e-7, np.maximum(1 - values, 1e-7) ** -0.5, 0)
    adjusted = vectors * factors[:, None] @ vectors.mT @ contrasts
    products = leverages @ adjusted
    # The clusters' residuals have the covariances diag(diagonal) - products @ products.T.
    diagonal, inner = adjusted.mT @ products, products.mT @ products
    cross = np.einsum("gis,gjt->stij", products, products, optimize=True)
    traces = np.einsum("gss->g", diagonal)
    variance = traces @ (traces - 2 * np.einsum("gss->g", inner)) + (cross**2).sum()
    variance += (diagonal * (diagonal - 2 * inner)).sum() + (cross * cross.mT).sum()
    count, mean = contrasts.shape[1], np.einsum("gss->", diagonal - inner) / contrasts.shape[1]
    return adjusted, float(count * (count + 1) * mean**2 / variance) if variance > 1e-12 else 0.0


def _compute_sandwich(
    spec: ModelSpec,
    sampling: SamplingDesign,
    weights: Array,
    params: Array,
    root: Array,
    contrasts: Array,
) -> tuple[Array, float | None]:
    """Return the variance of the `contrasts` of the total score, and its degrees of freedom.

    `root` whitens the information at `params`.
    """
    likelihood, expand = spec.likelihood, spec.patterns.expand
    scores = spec.compute_scores(params) @ root
    # Each answer's whitened score times the root of its probability: (rows, answers, k).
    by_answer = np.stack(
        [each.compute_scores(params[None])[0] for each in likelihood.enumerate_answers()], axis=1
    )
    factors = expand(
        by_answer
        @ root
        * np.sqrt(likelihood.compute_answer_probabilities(params[None])[:, 0]).T[..., None]
    )
    # The residuals after one scoring step estimate the variance without the signal in it.
    residuals = scores - np.vecmat(factors @ (weights @ scores), factors)
    if sampling.unit is None:
        return sampling.compute_meat(residuals @ contrasts), sampling.df
    cluster_count, size = sampling.unit.max() + 1, len(root)
    limits.check_limit(
        cluster_count * size**2, limits.MAX_MATRIX_ENTRIES, "clusters times squared parameters"
    )
    summation = make_summation_matrix(sampling.unit, weights, cluster_count)
    leverages = np.stack(
        [summation @ np.vecmat(factors[:, :, j], factors) for j in range(size)], axis=1
    )
    adjusted, df = _compute_cr2(leverages, contrasts)
    values = np.column_stack(
        [np.vecdot(residuals, column[sampling.unit]) for column in adjusted.transpose(2, 0, 1)]
    )
    # CR2 replaces the usual small-sample factor.
    return replace(sampling, factor=1.0).compute_meat(values), min(df, sampling.df or np.inf)


def compute_score_test(analysis: FittedAnalysis, matrix: Array, values: Array) -> TestResult:
    """Test ``matrix @ params = values``. The statistic is NaN if it cannot be computed."""
    spec, estimate = analysis.spec, analysis.estimate
    basis, targets = _orthonormalize_constraints(spec, matrix, values)
    likelihood, count = spec.build_likelihood(estimate.weights), len(targets)
    starts = spec.compute_starts()
    if estimate.status != "diverged":
        starts = np.vstack([starts, spec.space.move_off_bounds(estimate.params)])
    solution = maximize_constrained(likelihood, starts, basis, targets)
    if np.isnan(solution.discard_failures("the model under the hypothesis").value[0]):
        return TestResult(np.nan, np.nan, count)
    params = solution.params[0]
    tangent = spec.space.compute_tangent_projection(params)
    information = tangent @ compute_expected_information(likelihood, params[None])[0] @ tangent
    eigenvalues, axes = np.linalg.eigh(information + np.eye(len(params)) - tangent)
    root = tangent @ axes / np.sqrt(np.maximum(eigenvalues, 0) + _RIDGE)
    contrasts = np.linalg.qr(root.T @ basis)[0]
    total = likelihood.evaluate(params[None], order=1).gradient[0] @ root @ contrasts
    if estimate.sampling is None:
        return compute_chi2_test(total @ total, count)
    variance, df = _compute_sandwich(
        spec, estimate.sampling.remove_fpc(), analysis.weights, params, root, contrasts
    )
    if df is not None and df <= count - 1:
        warn(
            f"The clusters give {df:.1f} degrees of freedom, too few to test {count} constraints.",
            InterpretationWarning,
        )
        return TestResult(np.nan, np.nan, count)
    statistic = total @ np.linalg.solve(variance + _RIDGE * np.eye(count), total)
    if df is None:
        return compute_chi2_test(statistic, count)
    return compute_hotelling_test(statistic, count, df)
