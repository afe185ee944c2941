"""Score tests of a latent class model, and the correction of tests for a sample design."""

from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np
from scipy import special

from rrmodels.components.items.likelihood import replace_items
from rrmodels.estimation.cell_tables import find_equal_rows
from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.simulation import simulate_rows
from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.hypothesis import TestResult, compute_chi2_test
from rrmodels.likelihood.information import invert_information
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.sampling.design import SamplingDesign
from rrmodels.sampling.sums import sum_outer_products
from rrmodels.validation import Array

#: The result of a test without degrees of freedom.
NO_TEST = TestResult(np.nan, np.nan, 0)

# Expectations are exact sums up to this many cells, and Monte Carlo means above it.
_MAX_ENUMERATED = 20_000


def is_complex(sampling: SamplingDesign | None) -> bool:
    """Return whether weights or clusters invalidate the chi-squared distribution."""
    return sampling is not None and not sampling.is_independent


def compute_rao_scott_test(
    statistic: float, df: int, sampling: SamplingDesign, scores: Array
) -> TestResult:
    """Correct a chi-squared statistic for the sample design, to the second order.

    `scores`, (rows, terms), holds the efficient scores: residuals on the nuisance scores.
    """
    sampling = sampling.remove_fpc()
    weights = sampling.counts * sampling.weights
    scores = scores - weights @ scores / weights.sum()
    values, vectors = np.linalg.eigh(sum_outer_products(scores, weights))
    is_positive = values > 1e-9 * values[-1]
    if not is_positive.any():
        return NO_TEST
    whitened = scores @ (vectors[:, is_positive] / np.sqrt(values[is_positive]))
    effects = np.linalg.eigvalsh(sampling.compute_meat(whitened))
    statistic = max(statistic, 0) / effects.mean()
    adjusted_df = df * effects.mean() ** 2 / (effects**2).mean()
    denominator_df = adjusted_df * (sampling.df or weights.sum())
    pvalue = special.fdtrc(adjusted_df, denominator_df, statistic / df)
    return TestResult(float(statistic), float(pvalue), df)


class ScoreTests:
    """Tests that functions of the rows have the mean of 0 that the fitted model gives them.

    Their variance is model-based, since the empirical variance is too small for rare levels.
    """

    def __init__(self, spec: ModelSpec, fit: Estimate) -> None:
        self.spec, self.fit, self.params = spec, fit, fit.params[None]
        self.observed = spec.build_likelihood(fit.weights)
        cells, self.items = self.observed.cells, spec.measurements["items"]
        others = [values for name, values in cells.extras.items() if name != "items"]
        is_observed = cells.extras["items"] > 0
        #: The groups of cells that share a design, covariates and missing items.
        self.strata = find_equal_rows([cells.exog, cells.design[0], is_observed, *others])
        self.totals = self.strata.sum_rows(self.observed.weights[0])
        self.shape = [cells.matrices.shape[1], *self.items.n_levels]
        has_others = any(c.observed_names for c in spec.remove_component("items").components)
        #: Whether every pattern of answer and items can be enumerated.
        self.is_small = len(self.totals) * prod(self.shape) <= _MAX_ENUMERATED and not has_others
        # With few parameters, rare patterns dominate a test and each draw is cheap.
        self._draw_count = int(np.clip(2**21 // len(fit.params), 20_000, 100_000))

    @cached_property
    def is_possible(self) -> Array:
        """A (designs, answers) mask of the answers that can occur."""
        possible = self.observed.cells.matrices.any(axis=2)
        if len(self.spec.measurements) > 1:
            table = self.observed.compute_answer_likelihoods(self.spec.compute_starts()[:1])
            np.logical_or.at(possible, self.observed.cells.design[0], table[:, :, 0].any(axis=1).T)
        return possible

    @cached_property
    def expected(self) -> Likelihood:
        """Rows that follow the fitted model, with weights that sum to the sample's."""
        observed, rng = self.observed, np.random.default_rng(0)
        first, cells = np.asarray(self.strata.representatives), observed.cells
        # Sorted by their content, the strata get the same draws whatever the order of the rows.
        designs = cells.matrices.reshape(len(cells.matrices), -1)
        tables = cells.exog[first], cells.extras["items"][first] > 0, designs
        exog, items, design = (table @ rng.random(table.shape[1]) for table in tables)
        order = np.argsort(exog + items + design[cells.design[0, first]])
        first, totals = first[order], self.totals[order]
        if not self.is_small:
            counts = rng.multinomial(self._draw_count, totals / totals.sum())
            draws = simulate_rows(self.spec.likelihood, self.fit.params, first.repeat(counts), rng)
            return replace(draws, weights=draws.weights * observed.size[0] / self._draw_count)
        shape = [len(self.totals), *self.shape]
        stratum, answer, *levels = np.indices(shape).reshape(len(shape), -1)
        cells = cells.take(first[stratum])
        is_observed, codes = cells.extras["items"] > 0, np.column_stack(levels) + 1
        cells = replace_items(replace(cells, answer=answer[None]), codes * is_observed)
        # A missing item has one pattern, not one per level.
        is_valid = (is_observed | (codes == 1)).all(axis=1)
        is_valid &= self.is_possible[cells.design[0], answer]
        enumerated = replace(observed, cells=cells.take(is_valid))
        probabilities = np.exp(enumerated.compute_posterior(self.params)[1])
        return replace(enumerated, weights=probabilities * totals[stratum[is_valid]])

    @cached_property
    def _nuisance(self) -> tuple[Array, Array]:
        """The scores of the expected and of the observed rows, scaled to unit information."""
        expected = self.expected
        projection = expected.space.compute_tangent_projection(self.fit.params)
        scores = expected.compute_scores(self.params)[0] @ projection
        information = sum_outer_products(scores, expected.weights[0])[None]
        bread = invert_information(expected.space, self.params, information, expected.size)[0][0]
        # With binary items, half of the directions are fixed, and need no column.
        values, vectors = np.linalg.eigh(bread)
        is_positive = values > 1e-14 * values[-1]
        root = vectors[:, is_positive] * np.sqrt(values[is_positive])
        return scores @ root, self.observed.compute_scores(self.params)[0] @ root

    def test_means(
        self, observed: list[Array], expected: list[Array]
    ) -> list[tuple[TestResult, float, Array]]:
        """Test several functions, each given as (rows, terms) for the observed and expected rows.

        Returns for each the test, the sign of its first term, and the expected rows' values on a
        scale where their total has unit variance.
        """
        (scores, observed_scores), weights = self._nuisance, self.expected.weights[0]
        # Each function's values stay together in memory.
        raw = np.vstack([array.T for array in expected]).T
        edges = np.cumsum([array.shape[1] for array in expected])[:-1]
        slopes = (scores.T * weights) @ raw
        efficient = raw - (slopes.T @ scores.T).T
        efficient -= weights @ efficient / weights.sum()
        actual = np.hstack(observed) - observed_scores @ slopes
        # A regression on simulated rows overfits, by one degree of freedom per parameter.
        df_ratio = 1 if self.is_small else 1 - self.spec.space.dimension / self._draw_count
        results = []
        blocks = (np.split(a, edges, axis=-1) for a in (efficient, actual, weights @ raw**2))
        for block, rows, size in zip(*blocks, strict=True):
            values, vectors = np.linalg.eigh(sum_outer_products(block, weights) / df_ratio)
            is_positive = values > max(1e-7 * size.max(), 1e-9)
            scale = vectors[:, is_positive] / np.sqrt(values[is_positive])
            total = self.observed.weights[0] @ rows
            statistic, df = ((total @ scale) ** 2).sum(), is_positive.sum()
            if not df:
                test = NO_TEST
            elif (sampling := self.fit.sampling) is not None and is_complex(sampling):
                row_scores = self.spec.patterns.expand(rows @ scale)
                test = compute_rao_scott_test(statistic, int(df), sampling, row_scores)
            else:
                test = compute_chi2_test(statistic, df)
            results.append((test, float(np.sign(total[0])), block @ scale))
        return results
