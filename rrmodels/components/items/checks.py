"""Whether the classes are the trait, and whether the items are independent within them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
from scipy import sparse, special

from rrmodels.components.items.likelihood import ItemModel, mask_answers, replace_items
from rrmodels.components.items.score_tests import NO_TEST, ScoreTests, is_complex
from rrmodels.components.items.search import maximize_from_starts, move_inside, refine_with_newton
from rrmodels.data.patterns import find_patterns
from rrmodels.estimation.cell_tables import MAX_DISTINGUISHED_ARMS
from rrmodels.inference.hypothesis import TestResult, compute_chi2_test
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.solvers.multistart import select_best_solution
from rrmodels.validation import Array

# The maximum number of array entries in one batch of pairs.
_BATCH_SIZE = 2**22
# The simulated surveys that estimate the variance of the sum of the pairs' statistics.
_N_SURVEYS, _SURVEY_SIZE = 600, 2000


class LatentChecks(ScoreTests):
    """The tests of a fitted latent class model."""

    def test_link(self) -> TestResult:
        """Test that the classes answer as the design says that the truths do."""
        if (self.observed.cells.extras["items"] > 0).sum(axis=1).max() < 2:
            return NO_TEST
        has_many_arms = len(self.observed.cells.matrices) > MAX_DISTINGUISHED_ARMS
        if is_complex(self.fit.sampling) or len(self.spec.components) > 1 or has_many_arms:
            observed, expected = map(self._compute_link_scores, (self.observed, self.expected))
            return self.test_means([observed], [expected])[0][0]
        return self._test_link_by_ratio()

    @property
    def design_effect(self) -> float:
        """The approximate factor by which weights and clusters inflate a likelihood ratio."""
        fit = self.fit
        return max(np.trace(fit.cov) / np.trace(fit.bread), 1) if is_complex(fit.sampling) else 1

    def test_independence(self, reduced_params: Array) -> TestResult:
        """Test against independent items. `reduced_params` maximizes the model without items.

        With several items the classes can fit any spurious association. The ratio then tends to
        a squared largest eigenvalue, whose mean approaches twice the number of added parameters.
        """
        spec, items = self.spec, self.items
        likelihood = spec.build_likelihood(self.fit.weights, self.fit.prior_sd)
        weights = np.tile(likelihood.weights, (items.truth_count, 1, 1))
        start = spec.get_component("items").compute_start(spec.sample)[None]
        marginals = items.maximize(start, likelihood.cells, weights)[0]
        null_params = np.insert(reduced_params, spec.slices["items"].start, marginals)
        fitted, null = likelihood.evaluate(np.array([self.fit.params, null_params]), order=0).value
        added_count = (items.truth_count - 1) * sum(n - 1 for n in items.n_levels)
        df = added_count * min(len(items.n_levels), 2)
        return compute_chi2_test(2 * (fitted - null) / self.design_effect, df)

    def _compute_link_scores(self, likelihood: Likelihood) -> Array:
        """Return the (rows, ordered pairs) scores for mixing in another truth's answers."""
        table = likelihood.compute_answer_likelihoods(self.params)[:, :, 0]
        observed = np.take_along_axis(table, likelihood.cells.answer[None], axis=0)[0]
        residuals = observed - np.einsum("atn,asn->tsn", table, table)
        scores = likelihood.compute_posterior(self.params)[0] * residuals
        return scores[~np.eye(len(observed), dtype=bool)].T

    def _test_link_by_ratio(self) -> TestResult:
        """Refit with each arm's answer as one more item, which frees its probabilities."""
        spec, fit = self.spec, self.fit
        null = spec.build_likelihood(fit.weights, fit.prior_sd)
        cells, truth_count = null.cells, spec.category_model.truth_count
        possible = cells.matrices.sum(axis=2) > 0
        in_arm = cells.design[0][:, None] == np.arange(len(possible))
        answers = possible.cumsum(axis=1)[cells.design[0], cells.answer[0]][:, None] * in_arm
        items = ItemModel([*self.items.n_levels, *possible.sum(axis=1)], truth_count)
        cells = replace_items(mask_answers(cells), np.hstack([cells.extras["items"], answers]))
        nominal = null.cells.matrices[possible].ravel()
        precision = None if null.precision is None else np.pad(null.precision, (0, len(nominal)))
        free = replace(null, cells=cells, measurements=(items,), precision=precision)
        starts = np.vstack([move_inside(spec, fit.params), spec.compute_starts()[1:]])
        starts = np.hstack([starts, np.tile(np.maximum(nominal, 0.01), (len(starts), 1))])
        solutions = maximize_from_starts(free, free.space.normalize(starts))[0]
        best = select_best_solution(solutions)
        maximum = best.discard_failures("the model with free answer probabilities").value[0]
        df = free.space.dimension - null.space.dimension
        if not spec.has_covariates:
            patterns = int(possible.sum()) * prod(self.items.n_levels) - len(possible)
            df = min(df, patterns - null.space.dimension)
        refit = refine_with_newton(null, self.params).discard_failures("the latent class model")
        return compute_chi2_test(2 * (maximum - refit.value[0]), df) if df > 0 else NO_TEST

    @property
    def is_dense(self) -> bool:
        """Whether the expected counts of all patterns are large enough for a chi-squared test."""
        if not self.is_small:
            return False
        counts = self.expected.weights[0]
        return bool(counts.mean() >= 5 and (counts < 1).mean() <= 0.2)

    def test_saturated(self, kind: str) -> TestResult:
        """Compare with the model that fits every pattern. Only observed ones need be visited."""
        self.spec.remove_component("items").check_supports("answer_gof")
        cells, counts = self.observed.cells, self.observed.weights[0]
        logs = self.observed.compute_posterior(self.params)[1][0]
        logs = logs + np.log(self.strata.expand(self.totals))
        first = np.asarray(self.strata.representatives)
        n_answers = self.is_possible.sum(axis=1)[cells.design[0, first]]
        sizes = np.where(cells.extras["items"][first] > 0, self.items.n_levels, 1.0)
        n_patterns = n_answers @ sizes.prod(axis=1)
        if n_patterns > counts.sum():
            raise ValueError(
                f"kind={kind!r} compares {n_patterns:.3g} patterns, and {counts.sum():,.0f} "
                "respondents are too few for that. Use kind='pairs'."
            )
        # Rows that were not merged may still share a pattern.
        stratum = self.strata.get_codes(len(cells))
        patterns = find_patterns([stratum, cells.answer[0], cells.extras["items"]], exact=True)
        counts, expected = patterns.sum_rows(counts), np.exp(patterns.select(logs))
        df = round(n_patterns) - len(first) - self.spec.space.dimension
        if df <= 0:
            return NO_TEST
        if kind == "pearson":
            return compute_chi2_test((counts**2 / expected).sum() - counts.sum(), df)
        return compute_chi2_test(2 * special.rel_entr(counts, expected).sum(), df)

    def _compute_residuals(self, likelihood: Likelihood, variable: int) -> Array:
        """Return the indicators minus their means, as (truths, rows, levels after the first).

        The masked answer is variable 0, and the items follow.
        """
        cells, items = likelihood.cells, self.items
        if not variable:
            indicators = cells.answer[0][:, None] == np.arange(cells.matrices.shape[1])
            table = likelihood.compute_answer_likelihoods(self.params)[:, :, 0]
            return (indicators - table.transpose(1, 2, 0))[:, :, 1:]
        codes = cells.extras["items"][:, variable - 1, None]
        probabilities = items.reshape_by_truth(self.params[:, self.spec.slices["items"]])
        probabilities = probabilities[:, :, items.item == variable - 1][:, :, 1:]
        return (codes == np.arange(2, self.shape[variable] + 1)) - probabilities * (codes > 0)

    def test_pairs(self) -> Iterator[list[tuple[TestResult, float, Array]]]:
        """Test each pair of variables for an association within the classes, in batches."""
        sides = self.observed, self.expected
        posteriors = [side.compute_posterior(self.params)[0][:, 0, :, None] for side in sides]
        variables = range(len(self.shape))
        residuals = [[self._compute_residuals(side, j) for j in variables] for side in sides]
        pairs = list(combinations(variables, 2))
        size = max(1, _BATCH_SIZE // max(len(s.cells) for s in sides) // (max(self.shape) - 1) ** 2)
        for first in range(0, len(pairs), size):
            batch, products = pairs[first : first + size], []
            for posterior, side in zip(posteriors, residuals, strict=True):
                terms = (np.einsum("tnl,tnm->nlm", posterior * side[j], side[k]) for j, k in batch)
                products.append([term.reshape(len(term), -1) for term in terms])
            yield self.test_means(*products)

    def _simulate_surveys(self) -> Any:
        """Draw surveys from the expected rows, as a matrix of counts."""
        rng, size = np.random.default_rng(0), self.expected.size[0]
        probabilities = self.expected.weights[0] / size
        if len(probabilities) <= _SURVEY_SIZE:
            return rng.multinomial(round(size), probabilities, _N_SURVEYS).astype(float)
        # Only the shape of the distribution is needed, and larger surveys hardly change it.
        survey_size = min(round(size), _SURVEY_SIZE)
        counts = rng.multinomial(survey_size * _N_SURVEYS, probabilities)
        rows = rng.permutation(np.repeat(np.arange(len(probabilities)), counts))
        entries = np.ones(len(rows), np.float32), rows, np.arange(0, len(rows) + 1, survey_size)
        # By column, a product reads each expected row once.
        return sparse.csr_array(entries, (_N_SURVEYS, len(probabilities))).tocsc()

    def test_all_pairs(self) -> TestResult:
        """Test the sum of the pairs' statistics, scaled to have a chi-squared's two moments.

        The pairs are correlated, so the variance of the sum comes from surveys drawn from the fit.
        """
        draws, sums = self._simulate_surveys(), np.zeros(_N_SURVEYS)
        total, df = 0.0, 0
        for batch in self.test_pairs():
            total += sum(test.statistic for test, _, _ in batch if test.df)
            df += sum(test.df for test, _, _ in batch)
            scaled = np.concatenate([values for _, _, values in batch], axis=1, dtype=draws.dtype)
            sums += ((draws @ scaled) ** 2).sum(axis=1)
        if not df:
            return NO_TEST
        matched_df = int(np.clip(round(2 * sums.mean() ** 2 / sums.var()), 1, df))
        return compute_chi2_test(total * matched_df / df, matched_df)
