"""Results for an ordered trait: its open top bracket, and the test of parallel slopes."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from rrmodels.data.covariates import Covariates
from rrmodels.exceptions import NotAvailableError
from rrmodels.inference.estimate_tables import make_estimate_table
from rrmodels.inference.group_means import GroupMean
from rrmodels.inference.hypothesis import TestResult
from rrmodels.inference.intervals import compute_wald_limits
from rrmodels.inference.parallel_slopes import compute_parallel_slopes_test
from rrmodels.inference.section import available_if
from rrmodels.likelihood.category_models import CumulativeModel
from rrmodels.results.base import BaseResults
from rrmodels.results.estimands import check_ordered, read_increasing
from rrmodels.validation import check_choice, format_values


def _check_cumulative(results: Any) -> None:
    results.analysis.spec.check_supports("proportional_odds")
    model = results.analysis.spec.category_model
    if not isinstance(model, CumulativeModel) or model.truth_count < 3 or not results.df_model:
        raise NotAvailableError(
            "The test of proportional odds needs covariates and at least 3 ordered levels."
        )


class OrdinalResults(BaseResults):
    """Results for an ordered trait."""

    @available_if(check_ordered)
    def pareto_midpoint(
        self, lower_bounds: Sequence[float], *, alpha: float = 0.05
    ) -> pd.DataFrame:
        r"""Estimate a value for the open top bracket, from a Pareto curve through the top two.

        Parameters
        ----------
        lower_bounds : sequence of float
            The lower bounds of the top two brackets or more, lowest first.
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table of the curve's ``shape``, and the ``mean`` and ``median`` of the top
            bracket. The mean is infinite unless the shape is above 1. The shape's interval is
            symmetric on the log scale, and gives the other two.

        Notes
        -----
        With proportions :math:`p` and lower bounds :math:`b` of the top bracket and the next,

        .. math:: v = \frac{\ln((p_\text{top} + p_\text{next}) / p_\text{top})}
                           {\ln(b_\text{top} / b_\text{next})}.

        The mean is :math:`b_\text{top} v / (v - 1)` and the median :math:`b_\text{top} 2^{1/v}`.
        """
        n_levels = len(self.analysis.spec.sample.arms.truths)
        bounds = read_increasing("lower_bounds", lower_bounds)
        if not (2 <= len(bounds) <= n_levels and 0 < bounds[-2] < bounds[-1]):
            raise ValueError(
                f"lower_bounds must hold 2 to {n_levels} bounds, and end with the different, "
                f"positive bounds of the top two brackets. Got {format_values(bounds)}."
            )
        scores = np.eye(n_levels)[-2:], pd.RangeIndex(2)
        means = GroupMean(self.analysis, None, "", scores, "wald")
        estimates = means.estimate_means(self.analysis, alpha)
        second, top = estimates.value[0]
        bound, log_ratio = bounds[-1], np.log(bounds[-1] / bounds[-2])
        if min(second, top) < 1e-7:
            raise ValueError(
                "A Pareto curve needs people in both top brackets, but the estimated proportions "
                "are "
                f"{second:.3f} and {top:.3f}. Choose the midpoint from another source."
            )
        shape = np.log1p(second / top) / log_ratio
        gradient = np.array([1, -second / top]) / (second + top) / log_ratio
        std_err = np.sqrt(gradient @ estimates.cov @ gradient)
        critical_value = self.analysis.compute_critical_value(alpha)
        limits = np.exp(compute_wald_limits(np.log(shape), std_err / shape, critical_value))
        # The midpoints decrease with the shape, so the limits are reversed.
        shapes = np.array([shape, *limits[::-1]])
        with np.errstate(divide="ignore", over="ignore"):
            mean, median = bound * shapes / np.maximum(shapes - 1, 0), bound * 2 ** (1 / shapes)
        mean_derivative = bound / (shape - 1) ** 2 if shape > 1 else np.nan
        return make_estimate_table(
            np.array([shape, mean[0], median[0]]),
            std_err * np.array([1, mean_derivative, median[0] * np.log(2) / shape**2]),
            np.array([limits, mean[1:], median[1:]]),
            pd.Index(["shape", "mean", "median"]),
        )

    @available_if(_check_cumulative)
    def test_proportional_odds(self, terms: str | Sequence[str] | None = None) -> TestResult:
        """Test that the slopes are the same at every cut.

        It is a score test with the expected information. A weighted, imputed or clustered fit uses
        its own sandwich, and a survey fit takes its p-value from the F distribution. Under another
        link than the logit, it tests parallel slopes on that link's scale.

        Parameters
        ----------
        terms : str or list of str, optional
            The terms whose slopes may differ. By default all.

        Returns
        -------
        TestResult
            A small p-value is evidence against proportional odds.
        """
        covariates = cast(Covariates, self.analysis.spec.covariates)
        if self.status not in ("converged", "local") or self.analysis.estimate.prior_sd:
            raise ValueError(
                "The test of proportional odds needs an unpenalized maximum with distinct, finite "
                f"cuts. This fit is {self.analysis.estimate.estimator.lower()}, with status "
                f"{self.status!r}."
            )
        terms = list(covariates.spans) if terms is None else terms
        terms = [terms] if isinstance(terms, str) else terms
        for term in terms or [""]:
            check_choice("terms", term, covariates.spans)
        indices = sorted({j for term in terms for j in range(*covariates.spans[term])})
        basis = np.linalg.qr(np.linalg.inv(covariates.whitener)[:, indices])[0]
        return compute_parallel_slopes_test(self.analysis.spec, self.analysis.estimate, basis)
