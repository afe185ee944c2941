"""The result of fitting a randomized response model."""

from typing import Any

import numpy as np
import pandas as pd

from rrmodels.components.noncompliance.results import NoncomplianceMethods
from rrmodels.components.registry import REGISTRY
from rrmodels.designs.labels import convert_to_bits
from rrmodels.exceptions import NotAvailableError
from rrmodels.inference.estimand import find_ratio_indices
from rrmodels.inference.estimate_tables import make_estimate_table
from rrmodels.inference.section import available_if
from rrmodels.likelihood.category_models import CumulativeModel, SimplexModel
from rrmodels.reporting.summary import describe_design, format_design_tables
from rrmodels.reporting.tables import format_estimates
from rrmodels.results.association import Association
from rrmodels.results.estimands import TraitEstimands
from rrmodels.results.likelihood import LikelihoodStatistics
from rrmodels.results.ordinal import OrdinalResults
from rrmodels.results.score import ScoreTestMethods
from rrmodels.results.summary import SummaryParts, describe_structure


def _check_ratios(results: Any) -> None:
    spec = results.analysis.spec
    spec.check_supports("estimands")
    if not find_ratio_indices(spec):
        raise NotAvailableError(
            f"Odds ratios need a regression with the logit link, and this model has "
            f"{spec.category_model.label!r}. Use get_margeff() or derive()."
        )


class RRResults(
    Association,
    OrdinalResults,
    LikelihoodStatistics,
    ScoreTestMethods,
    NoncomplianceMethods,
    TraitEstimands,
):
    """The result of fitting a randomized response model.

    Predictions, margins and prevalence are about the trait, never the masked answer.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series or ndarray
        Arrays if the model was built from plain arrays. A parameter that diverged or lies on a
        bound has NaN in the last three, and :meth:`conf_int` gives its interval.
    status : {"converged", "boundary", "local", "diverged", "maxiter"}
    nobs : int
        The number of respondents.
    cov_type : str
    mle_retvals : dict
        The solver's convergence information.
    """

    @available_if(_check_ratios)
    def odds_ratios(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return the exponentials of the coefficients of a logit model.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        method : {"wald", "profile"}, optional
            As in :meth:`conf_int`.

        Returns
        -------
        DataFrame
            An estimate table. An intercept's row holds the baseline odds, and cutpoints are left
            out. A diverged coefficient gives 0 or infinity.
        """
        analysis, indices = self.analysis, find_ratio_indices(self.analysis.spec)
        values = analysis.values[indices]
        log_ratios = np.where(analysis.is_diverged[indices], np.copysign(np.inf, values), values)
        with np.errstate(over="ignore"):
            ratios = np.exp(log_ratios)
            bounds = np.exp(analysis.compute_limits(alpha, method)[indices])
        std_err = ratios * analysis.std_err[indices]
        return make_estimate_table(ratios, std_err, bounds, self._index[indices])

    def _describe_trait(self) -> list[str]:
        spec, notes = self.analysis.spec, []
        arms, model = spec.sample.arms, spec.category_model
        if len(arms.truths) == 2 and convert_to_bits(arms.truths) != [0, 1]:
            notes.append(f"The trait is the design's second truth, {arms.truths[1]!r}.")
        if test := self._test_design():
            verdict = " The answers do not follow the design." if test.pvalue < 0.05 else ""
            notes.append(f"Fit test of the design: {test.describe()}.{verdict}")
        if isinstance(model.conditional, CumulativeModel) and model.column_count:
            notes.append(f"A positive slope means a {spec.slopes} level (slopes={spec.slopes!r}).")
        if prior_sd := self.analysis.estimate.prior_sd:
            notes.append(
                f"Penalty: a normal prior with SD {prior_sd:g} on the whitened coefficients. The "
                "intervals are profile likelihood intervals."
            )
        elif isinstance(model, SimplexModel):
            notes.append("The intervals of the trait's shares are profile likelihood intervals.")
        return notes

    def _build_summary_parts(self, alpha: float) -> SummaryParts:
        metadata, tables, sample_notes = super()._build_summary_parts(alpha)
        spec = self.analysis.spec
        metadata.insert(2, ("Structure", describe_structure(spec)))
        if self.analysis.estimate.llf is not None:
            statistics = {"Log-Likelihood": self.llf, "AIC": self.aic, "BIC": self.bic}
            metadata += [(label, f"{value:.3f}") for label, value in statistics.items()]
        notes = describe_design(spec)
        if spec.supports("estimands"):
            if self.analysis.has_ratio_tests and self.df_model and self.model.k_constant:
                metadata.append(("LL-Null", f"{self.llnull:.3f}"))
                metadata.append(("LLR p-value", f"{self.llr_pvalue:.4g}"))
            sections = [REGISTRY[c.keyword].build_section(self, alpha) for c in spec.components]
            metadata += [*section.metadata for section in sections]
            prevalence = next((s.prevalence for s in sections if s.prevalence is not None), None)
            if self.analysis.snapshot is not None and len(spec.respondents):
                # The snapshot keeps the prevalence even if no table shows it.
                self.prevalence(alpha=alpha)
            if prevalence is None and not isinstance(spec.category_model, SimplexModel):
                prevalence = self.prevalence(alpha=alpha)
            association_tables, association_notes = self._summarize_association(alpha)
            if prevalence is not None:
                tables.append(format_estimates(prevalence, alpha, "Prevalence"))
            tables += association_tables
            if all(component.has_known_designs for component in spec.components):
                tables += format_design_tables(spec.sample.arms)
            notes += [*section.notes for section in sections]
            notes += self._describe_trait() + association_notes
        notes += sample_notes
        if diagnosis := self.analysis.diagnose():
            notes.append(diagnosis[0])
        return SummaryParts(metadata, tables, notes)
