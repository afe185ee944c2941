"""Tests that the answers follow the fitted model."""

import numpy as np
from scipy import special

from rrmodels.estimation.cell_tables import MAX_DISTINGUISHED_ARMS, tabulate
from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.hypothesis import TestResult, compute_chi2_test
from rrmodels.likelihood.information import invert_information
from rrmodels.sampling.sums import make_summation_matrix, sum_outer_products
from rrmodels.validation import Array

# Fitted means that differ by less than this tolerance are tied.
_TIE_TOLERANCE = 1e-9


def _assign_bands(keys: list[Array], weights: Array, band_count: int) -> Array:
    """Return each cell's weighted quantile band, in the lexicographic order of `keys` in [0, 1].

    Cells that are tied in all keys share the band of their midrank.
    """
    rank: Array = np.zeros(len(weights))
    for key in keys:
        values = 2 * rank + key
        order = values.argsort()
        rank[order] = np.append(0, (np.diff(values[order]) > _TIE_TOLERANCE).cumsum())
        if rank[order[-1]] == len(rank) - 1:
            break
    rank = rank.astype(np.intp)
    totals = np.bincount(rank, weights)
    return ((totals.cumsum() - totals / 2) * band_count / totals.sum()).astype(int)[rank]


class AnswerTable:
    """Observed and expected answers, for each distinct design and covariate row."""

    def __init__(self, spec: ModelSpec, params: Array, exact: bool) -> None:
        self.spec, self.params = spec, params[None]
        self.likelihood, self.observed = tabulate(spec.likelihood, exact)
        self.probabilities = self.likelihood.compute_answer_probabilities(self.params)[:, 0]
        self.expected = self.probabilities * self.likelihood.weights

    @property
    def is_sparse(self) -> bool:
        """Whether the expected counts are too small for the chi-squared approximation."""
        has_many_cells = len(self.likelihood.cells) > MAX_DISTINGUISHED_ARMS
        is_small = self.expected[self.probabilities > 0].min() < 10
        return (self.spec.has_covariates or has_many_cells) and is_small

    def test_saturated(self, kind: str) -> TestResult:
        """Compare with the model that fits every cell, by the deviance or Pearson's statistic."""
        start = self.spec.compute_starts()[:1]
        is_possible = self.likelihood.compute_answer_probabilities(start) > 0
        df = is_possible.sum() - is_possible.shape[-1] - self.spec.space.dimension
        mask = self.expected > 0
        observed, expected = self.observed[mask], self.expected[mask]
        if kind == "pearson":
            return compute_chi2_test(((observed - expected) ** 2 / expected).sum(), df)
        return compute_chi2_test(2 * special.rel_entr(observed, expected).sum(), df)

    def test_grouped(self, band_count: int) -> TestResult:
        """Test the residuals summed by arm and by band of the fitted truth.

        Their covariance allows for the fitted parameters, so the statistic is chi-squared even
        for sparse cells. Directions with a standardized variance of at most 0.1 are omitted.
        """
        likelihood, model = self.likelihood, self.spec.category_model
        cells, weights = likelihood.cells, likelihood.weights[0]
        truth = model.compute_probabilities(self.params[:, : model.size], cells.exog)[:, 0]
        # The fitted mean answer separates cells that have the same truth but another design.
        keys = [np.linspace(0, 1, len(fitted)) @ fitted for fitted in (truth, self.probabilities)]
        band = _assign_bands(keys, weights, band_count)
        arm = cells.design[0] if len(cells.matrices) <= MAX_DISTINGUISHED_ARMS else 0
        group = arm * band_count + band
        group_count, answer_count, k = group.max() + 1, len(self.expected), self.params.shape[1]
        summation = make_summation_matrix(group, np.ones(len(group)), group_count)
        means, residual = summation @ self.expected.T, summation @ (self.observed - self.expected).T
        cov = np.zeros((group_count, answer_count, group_count, answer_count))
        jacobian, information = np.zeros((group_count, answer_count, k)), np.zeros((1, k, k))
        diagonal = np.arange(group_count)
        for a, answered in enumerate(self.likelihood.enumerate_answers()):
            expected = make_summation_matrix(group, self.expected[a], group_count)
            cov[diagonal, a, diagonal] = -(expected @ self.probabilities.T)
            cov[diagonal, a, diagonal, a] += means[:, a]
            for rows, block in answered.split_rows():
                scores = block.compute_scores(self.params)[0]
                jacobian[:, a] += expected[:, rows] @ scores
                information += sum_outer_products(scores, self.expected[a, rows])
        bread = invert_information(self.spec.space, self.params, information, likelihood.size)[0][0]
        mask = means.ravel() > 1e-6
        root, jacobian = np.sqrt(means.ravel()[mask]), jacobian.reshape(len(mask), -1)[mask]
        cov = cov.reshape(len(mask), -1)[np.ix_(mask, mask)] - jacobian @ bread @ jacobian.T
        values, vectors = np.linalg.eigh(cov / np.outer(root, root))
        projected = (residual.ravel()[mask] / root @ vectors)[values > 0.1]
        return compute_chi2_test((projected**2 / values[values > 0.1]).sum(), len(projected))
