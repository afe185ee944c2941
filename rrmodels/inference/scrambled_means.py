"""Means and totals of scrambled answers, from each group's unbiased scores."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from rrmodels.data.patterns import find_patterns
from rrmodels.estimation.least_squares import ScrambledSpec
from rrmodels.estimation.missing.two_phase import TwoPhaseDesign
from rrmodels.inference.estimand import Analysis, Estimates, make_wald_estimates
from rrmodels.inference.group_means import GroupMean, MeanEstimates, compute_differences
from rrmodels.inference.intervals import compute_wald_limits
from rrmodels.sampling.design import SamplingDesign
from rrmodels.sampling.groups import Groups
from rrmodels.sampling.sums import expand_by_group
from rrmodels.validation import Array


class ScrambledMean(GroupMean):
    """The weighted mean or the Horvitz-Thompson total of the unbiased scores in the groups `by`."""

    def __init__(self, analysis: Analysis, by: Any, name: str) -> None:
        super().__init__(analysis, by, name, separate=True)
        if self.sample is not self.spec.sample:
            self.spec = replace(self.spec, sample=self.sample)

    def _compute_separate_values(self, groups: Groups) -> Array:
        scores = cast(ScrambledSpec, self.spec).unbiased_scores
        return (np.bincount(groups.codes, groups.weights * scores) / groups.totals)[:, None]

    def _compute_covariance(self, means: Array) -> Array:
        spec, codes = cast(ScrambledSpec, self.spec), self.groups.codes
        sampling = cast(SamplingDesign, self.sampling)
        values = spec.unbiased_scores if self.is_total else spec.unbiased_scores - means[codes]
        by_group = expand_by_group(values[:, None], codes, len(means))
        cov = replace(sampling, factor=1.0).compute_meat(by_group)
        cov[np.diag_indices_from(cov)] += np.bincount(codes, spec.compute_removed_noise(sampling))
        if self.is_total:
            return cov * sampling.scale**2
        unit_counts: Array = np.bincount(codes, sampling.counts)
        if sampling.unit is not None:
            units = find_patterns([codes, sampling.unit], exact=True)
            unit_counts = np.bincount(units.select(codes))
        # The small-sample correction is that of one mean, however many slopes the fit has.
        has_correction = sampling.factor != 1 and not isinstance(sampling, TwoPhaseDesign)
        factor = unit_counts / np.maximum(unit_counts - 1, 1) if has_correction else 1
        # A single unit has a sample variance of 0, which is valid only for a certainty unit.
        is_sampled: Array | bool = True
        if (survey := sampling.survey) is not None:
            is_sampled = np.bincount(codes, survey.fraction[survey.stratum] < 1) > 0
        is_singleton = (unit_counts < 2) & is_sampled
        scale = np.where(is_singleton, np.nan, np.sqrt(factor) / self.groups.totals)
        cov *= scale
        cov *= scale[:, None]
        return cov

    def _compute_group_criticals(self, analysis: Any, alpha: float) -> Array:
        criticals = self._compute_critical_values(analysis, alpha, True)
        return np.nan_to_num(criticals, nan=analysis.compute_critical_value(alpha))[:, None]

    def _estimate_all_groups(self, analysis: Any, alpha: float) -> MeanEstimates:
        value = self._compute_separate_values(self.groups)
        cov = self._compute_covariance(value[:, 0])
        if self.is_total:
            value = value * self.groups.totals[:, None] * self.weight_scale
        self._warn_of_singletons(np.isnan(cov.diagonal()))
        std_err = np.sqrt(np.abs(cov.diagonal()))[:, None]
        criticals = self._compute_group_criticals(analysis, alpha)
        return MeanEstimates(value, cov, compute_wald_limits(value, std_err, criticals), False)

    def summarize_fit(self, analysis: Any, alpha: Any) -> Estimates:
        """Estimate the means with their sandwich and Wald limits."""
        means = self.estimate_means(analysis, alpha)
        return Estimates(means.value, np.sqrt(np.abs(means.cov.diagonal())), means.limits)

    def summarize_differences(
        self, analysis: Any, alpha: float, others: Array, reference: int
    ) -> Estimates:
        """Weight the two groups' critical values by their variances, as Cochran and Cox do."""
        means = self.estimate_means(analysis, alpha)
        value, variance, _, std_err = compute_differences(means, others, reference)
        criticals = self._select_groups(self._compute_group_criticals(analysis, alpha))
        weight = variance[others] / np.maximum(variance[others] + variance[reference], 1e-300)
        critical = weight * criticals[others] + (1 - weight) * criticals[reference]
        return make_wald_estimates(value, std_err, critical)
