"""Results on a random intercept."""

import numpy as np
import pandas as pd

from rrmodels.components.random_effects.component import SD_NAME
from rrmodels.components.random_effects.marginal import MAX_SD
from rrmodels.exceptions import NotAvailableError
from rrmodels.inference.estimate_tables import make_estimate_table
from rrmodels.inference.hypothesis import TestResult, compute_boundary_test
from rrmodels.inference.intervals import compute_critical_value, compute_wald_limits
from rrmodels.inference.section import ComponentMethods, SummarySection
from rrmodels.inference.snapshot import keep_in_snapshot

# The variance of each link's latent error. The Cauchy distribution has none.
_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


class RandomInterceptMethods(ComponentMethods):
    """The variance of a random intercept, and the predicted group intercepts."""

    @keep_in_snapshot("test_variance")
    def test_variance(self) -> TestResult:
        """Test that the intercept's variance is 0, by the likelihood ratio.

        Returns
        -------
        TestResult
            A variance cannot be negative, so the p-value is half that of chi-squared on 1 degree
            of freedom, and 1 if the estimate is 0.
        """
        if not self.analysis.has_ratio_tests:
            raise NotAvailableError(
                "The test of the variance is a likelihood ratio test, which a weighted, clustered "
                "or penalized fit does not have. See whether conf_int() reaches 0."
            )
        null_spec = self.analysis.spec.remove_component("groups")
        null = null_spec.maximize_loglike("the model with sd_intercept = 0")
        return compute_boundary_test(2 * (self.analysis.llf - null))

    def icc(self, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the intraclass correlation: the intercept's fraction of the latent variance.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table, with the profile likelihood interval.
        """
        analysis = self.analysis
        if (variance := _VARIANCES.get(link := analysis.spec.link)) is None:
            raise ValueError(f"link={link!r} has no latent variance, so no intraclass correlation.")
        index = analysis.parameters.names.index(SD_NAME)
        sd = analysis.values[index]
        limits = analysis.compute_limits(alpha)[index]
        sds = np.array([np.inf if analysis.is_diverged[index] else sd, *limits])
        correlations = 1 - variance / (variance + sds**2)
        std_err = 2 * (1 - correlations[0]) ** 2 * sd / variance * analysis.std_err[index]
        return make_estimate_table(correlations[0], std_err, correlations[1:], pd.Index(["icc"]))

    def group_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Predict each group's intercept from its answers.

        Parameters
        ----------
        alpha : float
            One minus the level of the intervals.

        Returns
        -------
        DataFrame
            An estimate table of posterior means and SDs at the fitted parameters, with normal
            intervals. A positive value means more of the trait, or a higher level. A loaded result
            has no labels, and numbers the groups in their sorted order.
        """
        spec, params = self.analysis.spec, self.analysis.estimate.params
        if params[0] >= MAX_SD:
            raise NotAvailableError(
                "sd_intercept diverged, so the intercepts are infinite. Use fit(penalty='normal')."
            )
        component = spec.get_component("groups")
        mean, sd = component.compute_effects(spec, params)
        if (labels := component.labels) is None:
            labels = pd.RangeIndex(len(mean), name=component.name)
        limits = compute_wald_limits(mean, sd, compute_critical_value(alpha))
        return make_estimate_table(mean, sd, limits, labels)


def build_section(results: RandomInterceptMethods, alpha: float) -> SummarySection:
    """Describe the quadrature, and test the variance."""
    analysis, component = results.analysis, results.analysis.spec.get_component("groups")
    notes = [
        f"Random intercept by {component.name}: adaptive Gauss-Hermite quadrature with up to "
        f"{analysis.estimate.retvals['n_nodes']} nodes. Coefficients are conditional on the "
        "intercept, and prevalence is averaged over it. The interval of sd_intercept is a profile "
        "likelihood interval."
    ]
    if analysis.has_ratio_tests:
        test = results.test_variance()
        notes.append(f"Test of sd_intercept = 0, allowing for the boundary: {test.describe()}.")
    return SummarySection([("No. Groups", f"{component.group_count:d}")], notes)
