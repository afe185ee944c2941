"""Results of a model in which the trait predicts an outcome."""

from typing import Any

import numpy as np
import pandas as pd

from rrmodels.components.outcome.component import OutcomeComponent
from rrmodels.components.outcome.likelihood import LinearOutcome
from rrmodels.data.conversion import convert_to_frame
from rrmodels.data.patterns import Patterns
from rrmodels.data.rows import RowReader
from rrmodels.designs.design import make_label_index
from rrmodels.inference.averages import compute_mean_covariance
from rrmodels.inference.estimate_tables import make_estimate_table
from rrmodels.inference.group_means import GroupMean
from rrmodels.inference.hypothesis import compute_chi2_test
from rrmodels.inference.intervals import compute_profile_limits, compute_wald_limits
from rrmodels.inference.prediction_rows import make_targets, read_targets
from rrmodels.inference.section import ComponentMethods, SummarySection
from rrmodels.inference.snapshot import keep_in_snapshot
from rrmodels.likelihood.objective import Derivatives
from rrmodels.sampling.groups import Groups
from rrmodels.validation import Array


class OutcomeMethods(ComponentMethods):
    """The outcome under each truth."""

    @property
    def _outcome(self) -> OutcomeComponent:
        return self.analysis.spec.get_component("outcome")

    def _compute_outcome_means(self, params: Array, predictors: Array) -> list[tuple[Array, Array]]:
        """Return each row's mean outcome under each truth, with its gradient."""
        measurement = self.analysis.spec.measurements["outcome"]
        params = params[self.analysis.spec.slices["outcome"]]
        return [measurement.compute_mean(params, exog) for exog in predictors.transpose(1, 0, 2)]

    def predict_outcome(self, exog: Any = None) -> pd.DataFrame:
        """Predict the mean outcome under each truth.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            New rows. By default the fitted ones.

        Returns
        -------
        DataFrame
            A column per truth.
        """
        if exog is None:
            index = read_targets(self.analysis.spec, None).index
            predictors = self._outcome.get_extras(0)["predictors"]
            restore = np.asarray
        else:
            rows = RowReader(convert_to_frame(exog))
            predictors = self._outcome.read_predictors(rows)()
            index, restore = rows.frame.index, make_targets(rows, predictors, Patterns()).restore  # type: ignore[assignment]
        pairs = self._compute_outcome_means(self.analysis.estimate.params, predictors)
        means = np.column_stack([mean for mean, _ in pairs])
        return pd.DataFrame(restore(means), index, make_label_index(self._outcome.truths, "truth"))

    def trait_effect(self, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the average difference in the outcome between each truth and the first.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table. For a logistic outcome it holds differences in probability.
        """
        spec, fit, outcome = self.analysis.spec, self.analysis.estimate, self._outcome
        groups = Groups.from_codes(self.analysis.weights)
        weights, predictors = groups.weights / groups.totals, outcome.get_extras(0)["predictors"]

        def compute_effects(params: Array) -> tuple[Array, Array]:
            (base, base_slopes), *others = self._compute_outcome_means(params, predictors)
            gradient = np.zeros((len(others), len(params)))
            gradient[:, spec.slices["outcome"]] = [weights @ (g - base_slopes) for _, g in others]
            return np.column_stack([mean - base for mean, _ in others]), gradient

        def evaluate(params: Array, which: Array) -> Derivatives:
            evaluations = zip(map(compute_effects, params), which, strict=True)
            pairs = [(weights @ rows[:, j], slopes[j]) for (rows, slopes), j in evaluations]
            value, gradient = map(np.array, zip(*pairs, strict=True))
            return Derivatives(value, gradient, np.zeros((1, 1, 1)))

        row_effects, gradient = compute_effects(fit.params)
        value, critical = weights @ row_effects, self.analysis.compute_critical_value(alpha)
        cov = compute_mean_covariance(spec, fit, gradient, groups, lambda: row_effects - value)
        std_err = np.sqrt(np.abs(cov.diagonal()))
        limits = compute_wald_limits(value, std_err, critical)
        if self.analysis.status == "diverged":
            support = (-1, 1) if outcome.unit is None else (-np.inf, np.inf)
            limits = compute_profile_limits(spec, fit, evaluate, len(value), critical, support)
            std_err[:] = np.nan
        index = make_label_index(outcome.truths[1:], "truth")
        return make_estimate_table(value, std_err, limits, index)

    @keep_in_snapshot("without_outcome")
    def _fit_without_outcome(self) -> tuple[pd.DataFrame, float]:
        """Fit without the outcome. Return the prevalence, and the joint fit's p-value."""
        spec = self.analysis.spec.remove_component("outcome")
        reduced = self.analysis.refit(spec)
        estimate = reduced.estimate
        joint = self.analysis.spec.select_params(self.analysis.estimate.params, spec)
        if estimate.sampling is None:
            likelihood = spec.build_likelihood(None, estimate.prior_sd)
            values = likelihood.evaluate(np.stack([estimate.params, joint]), order=0).value
            statistic = 2 * (values[0] - values[1])
        else:
            difference = joint - estimate.params
            precision = np.linalg.pinv(estimate.cov, 1e-10, hermitian=True)
            statistic = difference @ precision @ difference
        # Conservative, since both fits use the same answers.
        pvalue = compute_chi2_test(statistic, spec.space.dimension).pvalue
        return reduced.tabulate(GroupMean(reduced, None, "prevalence"), 0.05), pvalue

    def _is_skew_influential(self) -> bool:
        """Return whether a skewed outcome materially narrows the prevalence's interval."""
        analysis, spec = self.analysis, self.analysis.spec
        measurement, params = spec.measurements["outcome"], analysis.estimate.params[None]
        if not isinstance(measurement, LinearOutcome):
            return False
        likelihood = spec.likelihood
        z = measurement.compute_residuals(params[:, spec.slices["outcome"]], likelihood.cells)
        expected = likelihood.compute_posterior(params)[0] * likelihood.weights
        skew = (expected * z**3).sum() / likelihood.size[0]
        if abs(skew) < max(0.25, 3.3 * np.sqrt(6 / self.analysis.respondents.nobs)):
            return False
        joint_table = analysis.tabulate(GroupMean(analysis, None, "prevalence"), 0.05)
        tables = joint_table, self._fit_without_outcome()[0]
        joint, reduced = ((table["ci_upper"] - table["ci_lower"]).sum() for table in tables)
        return joint < 0.7 * reduced

    @keep_in_snapshot("outcome_warning")
    def _find_outcome_warning(self) -> str | None:
        name, pvalue = self._outcome.name, self._fit_without_outcome()[1]
        if pvalue < 0.05:
            cause = f"The masked answers contradict the joint fit (p = {pvalue:.2g})"
        elif self._is_skew_influential():
            cause = f"The fit relies on normal errors, but those of {name} are skewed"
        else:
            return None
        return (
            f"{cause}: the distribution of {name}, and not the trait, is forming the classes, so "
            "do not use these estimates. Transform a skewed outcome, and give it the covariates "
            "that the trait has."
        )


def find_warning(results: OutcomeMethods) -> str | None:
    """Return the reason, if there is one, why the joint fit must not be used."""
    return results._find_outcome_warning()


def build_section(results: OutcomeMethods, alpha: float) -> SummarySection:
    """Describe the outcome's regression, and give the prevalence without it."""
    outcome, rows = results._outcome, results._fit_without_outcome()[0].to_numpy()
    estimates = ", ".join(f"{mean:.4f} ({low:.4f} to {high:.4f})" for mean, _, low, high in rows)
    family = "logistic" if outcome.unit is None else "linear, with normal errors"
    reduced = results.analysis.spec.remove_component("outcome")
    source = "From the masked answers alone" if reduced.answer_spec is reduced else "Without it"
    note = f"The regression of {outcome.name} is {family}. {source}, the prevalence is {estimates}."
    return SummarySection(notes=[note, *filter(None, [find_warning(results)])])
