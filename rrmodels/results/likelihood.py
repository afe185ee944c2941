"""Statistics that require a likelihood: criteria, ratio tests and tests of fit."""

from typing import Any

import numpy as np
import pandas as pd

from rrmodels.estimation.cell_tables import MAX_DISTINGUISHED_ARMS
from rrmodels.estimation.checks import check_nested
from rrmodels.exceptions import ConvergenceWarning, NotAvailableError, warn
from rrmodels.inference.goodness_of_fit import AnswerTable
from rrmodels.inference.hypothesis import TestResult, compute_boundary_test, compute_chi2_test
from rrmodels.inference.section import require_operation
from rrmodels.inference.snapshot import keep_in_snapshot
from rrmodels.likelihood.information import invert_information
from rrmodels.results.base import BaseResults
from rrmodels.sampling.sums import sum_outer_products
from rrmodels.validation import Array, check_choice, describe_value


class LikelihoodStatistics(BaseResults):
    """Likelihood statistics. A weighted or imputed fit has none of them."""

    def _compute_outer_product(self) -> Array:
        """Return the sum of the outer products of the respondents' scores."""
        spec, estimate = self.analysis.spec, self.analysis.estimate
        spec.check_supports("row_sandwich")
        if estimate.llf is None or estimate.prior_sd:
            estimator = estimate.estimator
            raise NotAvailableError(f"This needs an unweighted, unpenalized fit, not {estimator}.")
        return sum_outer_products(spec.compute_scores(estimate.params), spec.respondents.weights)

    def _transform_cov(self, cov: Array) -> Array:
        matrix, is_fixed = self.analysis.parameters.matrix, np.isnan(self.analysis.std_err)
        return np.where(is_fixed | is_fixed[:, None], np.nan, matrix @ cov @ matrix.T)

    @property
    def covjac(self) -> Array:
        """The covariance from the outer product of the scores."""
        spec, information = self.analysis.spec, self._compute_outer_product()[None]
        params = self.analysis.estimate.params[None]
        cov = invert_information(spec.space, params, information, spec.likelihood.size)[0][0]
        return self._transform_cov(cov)

    @property
    def covjhj(self) -> Array:
        """The sandwich covariance, as ``cov_type="HC0"`` gives it."""
        bread = self.analysis.estimate.bread
        return self._transform_cov(bread @ self._compute_outer_product() @ bread)

    @property
    def bsejac(self) -> Any:
        """The standard errors from :attr:`covjac`."""
        return self._label(np.sqrt(self.covjac.diagonal()))

    @property
    def bsejhj(self) -> Any:
        """The standard errors from :attr:`covjhj`."""
        return self._label(np.sqrt(self.covjhj.diagonal()))

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return -2 * self.llf + 2 * self.analysis.spec.space.dimension

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return -2 * self.llf + float(np.log(self.nobs)) * self.analysis.spec.space.dimension

    @keep_in_snapshot("null_llf")
    def _compute_null_llf(self) -> float:
        llf, spec = self.llf, self.analysis.spec
        spec.check_supports("null_model")
        if not (spec.has_covariates or self.analysis.estimate.prior_sd or self.status == "maxiter"):
            return llf
        return spec.null_spec.maximize_loglike("the model without covariates")

    @property
    def llnull(self) -> float:
        """The log-likelihood with the same designs, when the trait depends on no covariate."""
        return self._compute_null_llf()

    @property
    def llr(self) -> float:
        """The likelihood ratio statistic against the model without covariates."""
        return 2 * (self.llf - self.llnull)

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared. Masking keeps it small."""
        return 1 - self.llf / self.llnull

    @property
    def llr_pvalue(self) -> float:
        """The p-value of :attr:`llr`."""
        self.analysis.check_ratio_test()
        if not (self.df_model and self.model.k_constant):
            raise NotAvailableError("This test needs a model with an intercept and covariates.")
        return compute_chi2_test(self.llr, self.df_model).pvalue

    def compare_lr_test(self, restricted: Any) -> TestResult:
        """Test a restricted model against this one, by their likelihood ratio.

        Parameters
        ----------
        restricted : RRResults
            A fit of a model nested in this one, to the same rows. If it lacks this model's
            non-compliance or random intercept, the p-value allows for the boundary.

        Returns
        -------
        TestResult

        Raises
        ------
        ValueError
            If the fits used different rows or designs, or the models are not nested.
        """
        if not isinstance(restricted, LikelihoodStatistics):
            raise TypeError(f"restricted must be a fit's result, got {describe_value(restricted)}.")
        self.analysis.check_ratio_test()
        restricted.analysis.check_ratio_test()
        spec, restricted_spec = self.analysis.spec, restricted.analysis.spec
        check_nested(spec, restricted_spec)
        if (df := spec.space.dimension - restricted_spec.space.dimension) <= 0:
            raise ValueError(
                "The restricted model must have fewer parameters, but has "
                f"{restricted_spec.space.dimension} against {spec.space.dimension}."
            )
        statistic = 2 * (self.llf - restricted.llf)
        if "maxiter" in (self.status, restricted.status) or statistic < -1e-3:
            warn(
                f"The likelihood ratio test is NaN, because a fit is not at its maximum: this "
                f"model has llf={self.llf:.3f} (status={self.status!r}), and restricted has "
                f"llf={restricted.llf:.3f} (status={restricted.status!r}).",
                ConvergenceWarning,
            )
            statistic = np.nan
        restricted_names = {*c.boundary_parameters for c in restricted_spec.components}
        added = [
            has_slopes
            for component in spec.components
            for name, has_slopes in component.boundary_parameters.items()
            if name not in restricted_names
        ]
        if any(added):
            raise ValueError("The slopes of a share of 0 are undefined. Use test_noncompliance().")
        if len(added) > 1:
            raise ValueError(
                f"The restricted model puts {len(added)} parameters on their bounds at once, where "
                "the likelihood ratio has no standard distribution. Remove one at a time."
            )
        return (compute_boundary_test if added else compute_chi2_test)(statistic, df)

    @require_operation("answer_gof")
    def gof(self, kind: str | None = None) -> TestResult:
        """Test whether the answers follow the model.

        Parameters
        ----------
        kind : {"deviance", "pearson", "grouped", "design"}, optional
            The first two compare every distinct covariate row with its fitted answers, and need
            well-filled cells. ``"grouped"`` sums the residuals over ten bands of the fitted trait
            in each arm, and ``"design"`` over each arm alone. The default is the deviance (G
            squared), or ``"grouped"`` if covariates leave any cell with under 10 expected answers.

        Returns
        -------
        TestResult

        Raises
        ------
        ValueError
            If the model leaves no degrees of freedom.
        """
        check_choice("kind", kind, (None, "deviance", "pearson", "grouped", "design"))
        self.analysis.check_ratio_test()
        test = self._compute_gof(kind)
        if test.df <= 0:
            raise ValueError(
                "The model can fit any answers, so there is no test of fit. A second arm, or more "
                "answers than truths, would leave degrees of freedom for one."
            )
        return test

    def _compute_gof(self, kind: str | None) -> TestResult:
        spec, params = self.analysis.spec, self.analysis.estimate.params
        is_by_arm = kind == "design" and spec.has_covariates
        if kind is None and spec.has_covariates:
            # Some pattern has under 20 respondents, so the table is sparse without being built.
            column = spec.covariate_patterns[0][:, -1]
            kind = "grouped" if 20 * len(pd.unique(column.round(9))) > self.nobs else None
        # Only sums over groups are invariant to merging equal cells.
        table = AnswerTable(spec, params, not is_by_arm and kind != "grouped")
        if is_by_arm:
            return table.test_grouped(1)
        if kind == "grouped" or (kind is None and table.is_sparse):
            return table.test_grouped(10)
        return table.test_saturated(kind or "deviance")

    @keep_in_snapshot("design_test")
    def _test_design(self) -> TestResult | None:
        """Return the test of the design, or None if it has no degrees of freedom."""
        matrices = self.analysis.spec.sample.arms.matrices
        extra_df = (matrices.sum(axis=2) > 0).sum() - len(matrices) - (matrices.shape[2] - 1)
        has_test = self.analysis.spec.supports("answer_gof") and self.analysis.has_ratio_tests
        if not has_test or extra_df <= 0 or len(matrices) > MAX_DISTINGUISHED_ARMS:
            return None
        test = self._compute_gof("design")
        return test if test.df > 0 else None
