"""Inference from a point estimate and its covariance."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from rrmodels.estimation.estimate import Estimate, FitSettings
from rrmodels.estimation.estimator import estimate_parameters
from rrmodels.estimation.parameters import has_subspace_component
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import NotAvailableError, RRWarning
from rrmodels.inference.diagnosis import describe_status
from rrmodels.inference.estimand import Analysis, Estimand, Estimates
from rrmodels.inference.intervals import (
    compute_critical_value,
    compute_linear_profile_limits,
    compute_logit_limits,
    compute_wald_limits,
    describe_contradiction,
    is_costly,
)
from rrmodels.inference.snapshot import SummarySnapshot, keep_in_snapshot
from rrmodels.likelihood.category_models import SimplexModel
from rrmodels.validation import Array, check_choice


class FittedAnalysis(Analysis):
    """The `estimate` of `spec`: fitted, weighted or imputed.

    Attributes
    ----------
    values : ndarray
        The public parameters.
    df : float
        The denominator degrees of freedom of t and F statistics.
    """

    estimate: Estimate

    def __init__(
        self,
        spec: ModelSpec,
        estimate: Estimate,
        use_t: bool | None = None,
        snapshot: SummarySnapshot | None = None,
    ) -> None:
        self.spec, self.estimate, self.snapshot = spec, estimate, snapshot
        self.use_t = estimate.cov_type.startswith("survey") if use_t is None else use_t
        self.parameters, self.status = spec.parameters, estimate.status
        self.df_resid = round(self.respondents.nobs) - spec.space.dimension
        self.df = self.df_resid if estimate.df is None else estimate.df
        self.values = self.parameters.matrix @ estimate.params
        self.values.flags.writeable = False

    def summarize(self, estimand: Estimand, alpha: float | None) -> Estimates:
        """Estimate `estimand` by the delta method or by its profile likelihood."""
        return estimand.summarize_fit(self, alpha)

    def refit(self, spec: ModelSpec, starts: Array | None = None) -> FittedAnalysis:
        """Fit `spec` to the same rows, with the same weights, prior and covariance type."""
        estimate = self.estimate
        prior_sd = estimate.prior_sd if spec.category_model.column_count else None
        settings = FitSettings(estimate.cov_type, estimate.sampling, prior_sd)
        refitted = estimate_parameters(spec, settings, estimate.weights, starts)
        return FittedAnalysis(spec, replace(refitted, full_sample=estimate.full_sample), self.use_t)

    @property
    def cov(self) -> Array:
        """The covariance of the public parameters."""
        return self.parameters.matrix @ self.estimate.cov @ self.parameters.matrix.T

    @cached_property
    def is_diverged(self) -> Array:
        """A mask of the parameters that the data do not determine."""
        return has_subspace_component(self.parameters.matrix, self.estimate.null_space)

    @cached_property
    def is_on_bound(self) -> Array:
        """A mask of the parameters that a bound holds fixed."""
        if self.spec.space.is_flat:
            return np.zeros(len(self.values), dtype=bool)
        projection = self.spec.space.compute_tangent_projection(self.estimate.params)
        return ~has_subspace_component(self.parameters.matrix, projection)

    @cached_property
    def std_err(self) -> Array:
        """The standard errors, which are NaN on a bound and after divergence."""
        std_err = np.sqrt(np.abs(self.cov.diagonal()))
        return np.where(self.is_diverged | self.is_on_bound, np.nan, std_err)

    @cached_property
    def statistics(self) -> Array:
        """The Wald statistics. A variance parameter has none."""
        variance_names = [*c.variance_names for c in self.spec.components]
        is_variance = np.isin(self.parameters.names, variance_names)
        return self.values / np.where((self.std_err > 0) & ~is_variance, self.std_err, np.nan)

    @cached_property
    def has_test(self) -> Array:
        """A mask of the parameters with a Wald test. A probability of 0 is on a bound."""
        is_bounded = (self.spec.space.bounded | (self.parameters.matrix == 0)).all(axis=1)
        return ~(is_bounded | np.isnan(self.statistics))

    def compute_pvalues(self, statistics: Array) -> Array:
        """Return the two-sided p-values of Wald `statistics`."""
        lower = -np.abs(statistics)
        return 2 * (special.stdtr(self.df, lower) if self.use_t else special.ndtr(lower))

    def compute_critical_value(self, alpha: float) -> float:
        """Return the two-sided quantile of the fit's reference distribution."""
        return compute_critical_value(alpha, self.df if self.use_t else None)

    def choose_interval_methods(self) -> Array:
        """Return each parameter's default interval: "wald", "logit" or "profile"."""
        spec = self.spec
        needs_profile = self.is_diverged | self.is_on_bound | bool(self.estimate.prior_sd)
        if isinstance(spec.category_model, SimplexModel):
            needs_profile[: len(spec.trait_parameters.names)] = True
        methods = np.where(needs_profile, "profile", "wald").astype(object)
        if is_costly(spec, self.estimate, int(needs_profile.sum())):
            methods[:] = "wald"
        for component in spec.components:
            component.choose_intervals(self, methods)
        if self.status == "maxiter":
            methods[methods == "profile"] = "wald"
        return methods

    def _compute_profile_limits(self, critical: float, indices: Array) -> Array:
        rows = self.parameters.matrix[indices]
        return compute_linear_profile_limits(self.spec, self.estimate, rows, critical)

    @keep_in_snapshot("intervals")
    def _compute_limits(self, alpha: float, method: str | None) -> Array:
        critical = self.compute_critical_value(alpha)
        bounds = compute_wald_limits(self.values, self.std_err, critical)
        methods = self.choose_interval_methods() if method is None else np.full(len(bounds), method)
        if len(indices := np.flatnonzero(methods == "profile")):
            self.spec.check_supports("likelihood")
            profile: Callable[[Array], Array] = partial(self._compute_profile_limits, critical)
            for component in self.spec.components:
                profile = partial(component.compute_profile_limits, self, profile)
            bounds[indices] = profile(indices)
        return bounds

    def compute_limits(self, alpha: float, method: str | None = None) -> Array:
        """Return the confidence limits of the parameters, as (parameters, 2)."""
        check_choice("method", method, (None, "wald", "profile"))
        bounds = self._compute_limits(alpha, method)
        if method is None and (mask := self.choose_interval_methods() == "logit").any():
            critical = self.compute_critical_value(alpha)
            bounds[mask] = compute_logit_limits(self.values[mask], self.std_err[mask], critical)
        return bounds

    @property
    def llf(self) -> float:
        """The log-likelihood, without any penalty."""
        if self.estimate.llf is None:
            self.spec.check_supports("likelihood")
            raise NotAvailableError(
                f"This fit ({self.estimate.estimator}) has no log-likelihood, and so no AIC and no "
                "likelihood ratio test. Use wald_test()."
            )
        return self.estimate.llf

    @property
    def has_ratio_tests(self) -> bool:
        """Whether likelihood ratios have their usual distribution."""
        estimate = self.estimate
        return not (estimate.llf is None or estimate.prior_sd or estimate.cov_type == "cluster")

    def check_ratio_test(self) -> None:
        """Raise unless :attr:`has_ratio_tests`."""
        if not self.has_ratio_tests:
            raise NotAvailableError(
                "A likelihood ratio test needs independent respondents and an unweighted, "
                f"unpenalized fit, unlike this one ({self.estimate.estimator}, "
                f"{self.estimate.cov_label}). Use wald_test()."
            )

    @keep_in_snapshot("contradiction")
    def describe_contradiction(self) -> str | None:
        """Return a sentence on any answer frequency that the design cannot produce."""
        is_simple = self.spec.is_answer_only and (
            self.sampling is None or self.sampling.is_independent
        )
        is_suspect = is_simple and self.status in ("boundary", "diverged")
        return describe_contradiction(self.spec.sample) if is_suspect else None

    def diagnose(self) -> tuple[str, type[RRWarning]] | None:
        """Return the text and class of the warning for any status but "converged"."""
        if self.status == "converged":
            return None
        names = np.array(self.parameters.names)
        has_bound = bool(self.spec.space.is_at_bound(self.estimate.params).any())
        diverged, on_bound = names[self.is_diverged].tolist(), names[self.is_on_bound].tolist()
        text, category = describe_status(self.status, diverged, on_bound, has_bound)
        if self.status == "diverged":
            text = next(filter(None, (c.diagnose(self) for c in self.spec.components)), text)
            if (self.is_diverged & (self.choose_interval_methods() != "profile")).any():
                text += " The intervals are slow, so only conf_int(method='profile') gives them."
        return " ".join(filter(None, [text, self.describe_contradiction()])), category
