"""Means and totals of the truth by group, and their differences."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from rrmodels.data.answers import match_labels
from rrmodels.data.covariates import Covariates
from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.missing.two_phase import TwoPhaseDesign
from rrmodels.exceptions import InterpretationWarning, MissingValueWarning, warn
from rrmodels.inference.averages import estimate_mean_scores
from rrmodels.inference.estimand import (
    Analysis,
    Estimand,
    Estimates,
    compute_expected_scores,
    get_reported_scores,
    make_wald_estimates,
)
from rrmodels.inference.estimate_tables import make_cross_index
from rrmodels.inference.grouping import (
    check_population,
    group_rows,
    has_group_terms,
    read_full_sample_columns,
    warn_unless_modelled,
)
from rrmodels.inference.intervals import (
    MAX_DEFAULT_PROFILES,
    compute_critical_value,
    compute_logit_limits,
    compute_mean_profile_limits,
    compute_wald_limits,
    is_costly,
)
from rrmodels.inference.separate_fits import SeparateFits
from rrmodels.sampling.design import SamplingDesign
from rrmodels.sampling.groups import Groups
from rrmodels.validation import Array, check_choice, describe_levels, describe_value

# An estimate this close to a limit of its range is at that limit.
_BOUND_TOLERANCE = 1e-7


class MeanEstimates(NamedTuple):
    """Means as (groups, scores), with their covariance and their limits, (groups, scores, 2).

    With `has_custom_limits`, the limits do not follow from the covariance: they are profile
    limits, or use per-group degrees of freedom.
    """

    value: Array
    cov: Array
    limits: Array
    has_custom_limits: bool

    @property
    def std_err(self) -> Array:
        """The standard errors. An estimate at a limit of its range has none."""
        std_err = np.sqrt(np.abs(self.cov.diagonal())).reshape(self.value.shape)
        width = np.ptp(self.limits, axis=-1)
        distance = np.abs(self.limits - self.value[..., None]).min(axis=-1)
        is_at_limit = distance <= _BOUND_TOLERANCE * width
        # Where every row has diverged to 0 or 1, the delta method gives a variance of 0.
        return np.where(is_at_limit | (std_err < 1e-3 * width - 1e-7), np.nan, std_err)


class GroupMean(Estimand):
    """The mean of each row of `scores`, (categories, truths), in the groups `by`.

    It is the mean of the fitted values or, with `separate`, the estimate from each group's
    answers alone. `is_total` multiplies it by the group's population size.
    """

    is_weighted = True

    def __init__(
        self,
        analysis: Analysis,
        by: Any,
        name: str,
        scores: tuple[Array, pd.Index | None] | None = None,
        method: str | None = None,
        separate: bool | None = None,
    ) -> None:
        check_choice("method", method, (None, "profile", "logit", "wald", "exact"))
        spec, sampling, respondents = analysis.spec, analysis.sampling, analysis.spec.respondents
        self.spec, self.sample, self.sampling, self.method = spec, spec.sample, sampling, method
        self.scores, self.categories = scores or get_reported_scores(spec)
        self.is_total = name == "total"
        self.weight_scale = respondents.scale
        if self.is_total:
            check_population(analysis)
        full_labels, count = None, len(self.scores)
        if isinstance(sampling, TwoPhaseDesign):
            columns = read_full_sample_columns(respondents, by, sampling, bool(separate))
            if columns is not None:
                weights = sampling.adjustment.base_weights
                self.groups, full_labels = group_rows(columns, weights, count, not separate)
                if separate:
                    # Separate fits use no covariate, and so need no weighting or imputation.
                    self.sample, self.sampling = sampling.sample, sampling.full_design
        labels = full_labels
        if self.sample is spec.sample:
            columns = [respondents.read_column(a, "by") for a in respondents.split_arguments(by)]
            self.groups, labels = group_rows(columns, analysis.weights, count)
        self.is_separate = self._choose_separate(analysis, separate, labels)
        self._set_labels(labels, labels if full_labels is None else full_labels)
        self.index = make_cross_index(self.labels, self.categories, name)
        if self.is_separate and (labels is not None or spec.has_covariates):
            self.row_sampling = self.sampling or SamplingDesign.from_respondents(respondents)

    def _choose_separate(
        self, analysis: Analysis, separate: bool | None, labels: pd.Index | None
    ) -> bool:
        spec, estimate = self.spec, analysis.estimate
        can_separate = spec.is_answer_only and not (estimate and estimate.prior_sd)
        if separate and not can_separate:
            raise ValueError("separate=True needs an unpenalized model of the masked answer alone.")
        if separate is not None:
            return separate
        is_unfinished = estimate and estimate.status == "maxiter"
        if not spec.has_covariates and can_separate and not is_unfinished:
            return True
        if labels is not None and not spec.has_covariates:
            names = ", ".join(map(str, labels.names))
            raise ValueError(f"This model has one prevalence. Add {names} to the formula.")
        if labels is not None:
            warn_unless_modelled(cast(Covariates, spec.covariates), self.groups, list(labels.names))
        return False

    def _set_labels(self, labels: pd.Index | None, full_labels: pd.Index | None) -> None:
        """Set the reported groups, and the index of each in `groups`, or -1 if it has no rows."""
        self.labels = full_labels
        self.group_indices = np.arange(1 if labels is None else len(labels))
        if labels is None or full_labels is None or len(labels) == len(full_labels):
            return
        self.group_indices = labels.get_indexer(full_labels)
        names, empty = ", ".join(map(str, labels.names)), full_labels[self.group_indices < 0]
        text = f"No complete case has {names} = {describe_levels(empty)}"
        advice = "Pass separate=True to estimate each group from its answers alone."
        if self.is_total:
            raise ValueError(
                f"{text}, so those respondents would be counted in other groups. {advice}"
            )
        warn(f"{text}, so the model's average there is NaN. {advice}", MissingValueWarning)

    def _select_groups(self, values: Array) -> Array:
        """Return the reported groups from the first axis of `values`."""
        return np.concatenate([values, np.full_like(values[:1], np.nan)])[self.group_indices]

    def _build_averaging_matrix(self, groups: Groups) -> tuple[Array, Any]:
        exog, patterns = self.spec.covariate_patterns
        return exog, groups.build_averaging_matrix(patterns.get_codes(len(groups.codes)), len(exog))

    @cached_property
    def _separate_fits(self) -> SeparateFits:
        return SeparateFits(self.sample, self.groups, self.scores)

    def _compute_separate_values(self, groups: Groups) -> Array:
        return self._separate_fits.refit(groups.weights)

    def compute_values(self, params: Array, weights: Array | None = None) -> Array:
        """Average the fitted values of each draw, or refit the groups with `weights`."""
        groups = self.groups if weights is None else Groups.from_codes(weights, self.groups.codes)
        if self.row_sampling is not None:
            values = self._compute_separate_values(groups)[:, None]
        else:
            exog, matrix = self._build_averaging_matrix(groups)
            batches = compute_expected_scores(self.spec.category_model, params, exog, self.scores)
            values = np.hstack([matrix @ batch.reshape(len(exog), -1) for batch in batches])
            values = values.reshape(len(groups.totals), len(params), -1)
        if self.is_total:
            sizes = groups.totals[:, None, None] * self.weight_scale
            values = np.where(sizes > 0, values * sizes, 0)
        return self._select_groups(values).swapaxes(0, 1).reshape(len(params), -1)

    def _compute_critical_values(self, analysis: Any, alpha: float, uses_group_df: bool) -> Array:
        """Return each group's critical value: NaN for a group with one cluster."""
        count, sampling = len(self.groups.totals), self.sampling if uses_group_df else None
        df = None
        if sampling and count > 1:
            df = sampling.compute_domain_df(self.groups.codes, count)
        if df is None:
            return np.full(count, analysis.compute_critical_value(alpha))
        return np.array([compute_critical_value(alpha, value) if value else np.nan for value in df])

    def _warn_of_singletons(self, is_singleton: Array) -> None:
        if self.labels is not None and (mask := self._select_groups(1.0 * is_singleton) == 1).any():
            warn(
                f"The group {describe_levels(self.labels[mask])} has only one respondent or "
                "cluster, and so no standard error.",
                InterpretationWarning,
            )

    def _prefers_profile(
        self, estimate: Estimate, value: Array, std_err: Array, is_probability: bool
    ) -> bool:
        spec = self.spec
        if not self.is_separate and is_costly(spec, estimate, value.size):
            return False
        is_at_bound = spec.space.is_at_bound(estimate.params).any()
        if estimate.status == "diverged" or estimate.prior_sd or is_at_bound:
            return True
        # Within two standard errors of 0 or 1, a logit interval covers nearly everything.
        is_near = 2 * std_err > np.minimum(value, 1 - value)
        is_extreme = value.size <= MAX_DEFAULT_PROFILES and is_near.any()
        return bool(is_probability and (self.is_separate or is_extreme or not spec.has_covariates))

    def _linearize(
        self, estimate: Estimate, critical: Array
    ) -> tuple[Array, Array, Callable[[], Array]]:
        """Return the means, their covariance, and the function that gives their profile limits."""
        spec, groups, scores = self.spec, self.groups, self.scores
        if self.is_separate:
            is_expected = estimate.cov_type.endswith("expected")
            fits = SeparateFits(self.sample, groups, scores, self.sampling, is_expected)
            self._separate_fits = fits
            cov = fits.compute_covariance(fits.value if self.is_total else None)
            variance = cov.diagonal().reshape(fits.value.shape).copy()
            return fits.value, cov, partial(fits.compute_profile_limits, variance, critical)
        (exog, matrix), is_total = self._build_averaging_matrix(groups), self.is_total
        value, cov = estimate_mean_scores(spec, estimate, groups, exog, matrix, scores, is_total)
        profile = partial(compute_mean_profile_limits, spec, estimate, exog, matrix, scores)
        return value, cov, partial(profile, critical)

    def _estimate_all_groups(self, analysis: Any, alpha: float) -> MeanEstimates:
        estimate, method, scores = analysis.estimate, self.method, self.scores
        is_clustered = self.sampling is not None and self.sampling.unit is not None
        covariates, groups = self.spec.covariates, self.groups
        uses_group_df = is_clustered and (self.is_separate or has_group_terms(covariates, groups))
        criticals = self._compute_critical_values(analysis, alpha, uses_group_df)
        is_singleton, critical = np.isnan(criticals), np.nan_to_num(criticals, nan=1)[:, None]
        value, cov, profile = self._linearize(estimate, critical)
        std_err = np.sqrt(np.abs(cov.diagonal())).reshape(value.shape)
        is_probability = bool(np.isin(scores, (0, 1)).all())
        if method is None and self._prefers_profile(estimate, value, std_err, is_probability):
            method = "profile"
        if method == "exact":
            if not self.is_separate:
                raise ValueError(
                    "method='exact' needs a model without covariates, or separate=True."
                )
            bounds = self._separate_fits.compute_exact_limits(alpha)
        elif method == "profile":
            bounds = profile()
            if estimate.status == "diverged":
                # An estimate that has diverged to a limit of its range is reported at that limit.
                tolerance = _BOUND_TOLERANCE * np.ptp(bounds, axis=-1)
                lower, upper = np.moveaxis(bounds, -1, 0)
                snapped = np.where(np.abs(upper - value) <= tolerance, upper, value)
                value = np.where(np.abs(lower - value) <= tolerance, lower, snapped)
        else:
            use_logit = is_probability and method != "wald"
            compute = compute_logit_limits if use_logit else compute_wald_limits
            bounds, mask = compute(value, std_err, critical), std_err < _BOUND_TOLERANCE
            if estimate.status == "diverged" and mask.any() and not self.is_total:
                bounds[mask], cov[mask.ravel()] = np.nan, np.nan
                warn(
                    f"{mask.sum():,} estimates are on the boundary (status='diverged'), so their "
                    "Wald intervals are NaN. Pass method='profile' or separate=True.",
                    InterpretationWarning,
                )
        if self.is_total:
            if (is_at_bound := (value < _BOUND_TOLERANCE) | (value > 1 - _BOUND_TOLERANCE)).any():
                # A Wald interval collapses on a bound.
                union = np.sort(np.concatenate([bounds, profile()], axis=-1))[..., [0, -1]]
                bounds = np.where(is_at_bound[..., None], union, bounds)
            sizes = np.repeat(self.groups.totals * self.weight_scale, len(scores))
            value, cov = value * sizes.reshape(value.shape), cov * np.outer(sizes, sizes)
            bounds = np.maximum(bounds, 0) * sizes.reshape(*value.shape, 1)
        self._warn_of_singletons(is_singleton)
        mask = is_singleton.repeat(len(scores))
        bounds[is_singleton], cov[mask], cov[:, mask] = np.nan, np.nan, np.nan
        has_group_df = bool((criticals != analysis.compute_critical_value(alpha)).any())
        return MeanEstimates(value, cov, bounds, method == "profile" or has_group_df)

    def estimate_means(self, analysis: Any, alpha: float) -> MeanEstimates:
        """Estimate the reported groups from a fit, with their covariance."""
        value, cov, bounds, has_custom_limits = self._estimate_all_groups(analysis, alpha)
        if len(self.group_indices) == len(value) and (self.group_indices >= 0).all():
            return MeanEstimates(value, cov, bounds, has_custom_limits)
        for _ in range(2):
            cov = self._select_groups(cov.reshape(len(value), -1)).reshape(-1, cov.shape[1]).T
        value, bounds = self._select_groups(value), self._select_groups(bounds)
        return MeanEstimates(value, cov, bounds, has_custom_limits)

    def summarize_fit(self, analysis: Any, alpha: Any) -> Estimates:
        """Estimate the means by linearization, with profile limits where those are needed."""
        means = self.estimate_means(analysis, alpha)
        return Estimates(means.value, means.std_err, means.limits)

    def summarize_differences(
        self, analysis: Any, alpha: float, others: Array, reference: int
    ) -> Estimates:
        """Estimate the groups `others` minus `reference`, by Wald's or Newcombe's method."""
        means = self.estimate_means(analysis, alpha)
        value, variance, covariance, std_err = compute_differences(means, others, reference)
        if not means.has_custom_limits:
            return make_wald_estimates(value, std_err, analysis.compute_critical_value(alpha))
        distances = np.abs(means.limits - means.value[..., None])
        first, second = distances[others], distances[reference][:, ::-1]
        scale = np.sqrt(np.maximum(variance[others] * variance[reference], 1e-40))
        correlation = np.clip(covariance / scale, -1, 1)[..., None]
        width = np.sqrt(np.abs(first**2 + second**2 - 2 * correlation * first * second))
        std_err[np.isnan(means.std_err[others] + means.std_err[reference])] = np.nan
        return Estimates(value, std_err, value[..., None] + width * [-1, 1])


def compute_differences(means: MeanEstimates, others: Array, reference: int) -> tuple[Array, ...]:
    """Return the differences, all variances, the covariances with `reference`, and the errors."""
    indices = np.arange(means.value.size).reshape(means.value.shape)
    variance = means.cov.diagonal()[indices]
    covariance = means.cov[indices[others], indices[reference]]
    std_err = np.sqrt(np.abs(variance[others] + variance[reference] - 2 * covariance))
    return means.value[others] - means.value[reference], variance, covariance, std_err


class Difference(Estimand):
    """Each group of `means` minus the group labelled `reference`, by default the first."""

    is_weighted = True

    def __init__(self, means: GroupMean, by: Any, reference: Any) -> None:
        if (labels := means.labels) is None or len(labels) < 2:
            raise ValueError(f"by={describe_value(by)} must give at least 2 groups to compare.")
        index = 0 if reference is None else match_labels([reference], labels.tolist())[0]
        if index is None:
            raise ValueError(
                f"reference={describe_value(reference)} is not a group: {describe_levels(labels)}."
            )
        self.means, self.reference, self.row_sampling = means, index, means.row_sampling
        self.others = np.delete(np.arange(len(labels)), index)
        self.index = make_cross_index(labels[self.others], means.categories, "")

    def compute_values(self, params: Array, weights: Array | None = None) -> Array:
        """Subtract within each draw."""
        values = self.means.compute_values(params, weights)
        values = values.reshape(len(params), len(self.others) + 1, -1)
        return (values[:, self.others] - values[:, [self.reference]]).reshape(len(params), -1)

    def summarize_fit(self, analysis: Any, alpha: Any) -> Estimates:
        """Combine the groups' estimates and their covariance."""
        return self.means.summarize_differences(analysis, alpha, self.others, self.reference)
