"""The result of fitting a model of scrambled numbers."""

from typing import Any, cast

from rrmodels.data.arms import MAX_PRINTED_DESIGNS
from rrmodels.estimation.least_squares import ScrambledSpec
from rrmodels.inference.prediction_rows import read_targets
from rrmodels.reporting.summary import describe_design
from rrmodels.reporting.tables import Table, format_estimates
from rrmodels.results.base import BaseResults
from rrmodels.results.estimands import ScrambledEstimands
from rrmodels.results.prediction import PredictionResults
from rrmodels.results.summary import SummaryParts
from rrmodels.validation import check_choice


def _format_design_table(design: Any, title: str) -> Table:
    rows = [[f"report {report}", f"{p:.4f}", "", ""] for report, p in design.instructions.items()]
    rows += [[name, "", f"{v.mean:g}", f"{v.sd:g}"] for name, v in design.variables.items()]
    return Table(rows, ["", "probability", "mean", "SD"], title)


class ScrambledResults(BaseResults, ScrambledEstimands):
    """The result of fitting :class:`ScrambledRR`.

    Means, totals, predictions and margins are about the true value, never the scrambled answer.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series or ndarray
        Arrays if the model was built from plain arrays.
    nobs : int
        The number of respondents.
    cov_type : str
    """

    @property
    def resid(self) -> Any:
        """Each row's unbiased score minus its fitted mean. It includes the scrambling noise."""
        spec = cast(ScrambledSpec, self.analysis.spec)
        residuals = spec.compute_residuals(self.analysis.estimate.params)
        return read_targets(spec, None).label(residuals[:, None], None)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, row_labels: Any = None
    ) -> PredictionResults:
        """Predict the mean of the true value, with standard errors.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New rows. By default the fitted ones.
        transform : bool
            Whether to apply the formula to `exog`. If False, `exog` is the design matrix.
        weights : None
            Not supported: there are no prediction intervals for individual true values.
        row_labels : sequence, optional
            The index of ``summary_frame()``.

        Returns
        -------
        PredictionResults
            Call its ``summary_frame()`` for an estimate table.
        """
        check_choice("weights", weights, (None,))
        return super().get_prediction(exog, transform, row_labels=row_labels)

    def _build_summary_parts(self, alpha: float) -> SummaryParts:
        metadata, tables, sample_notes = super()._build_summary_parts(alpha)
        spec = self.analysis.spec
        mean, arms, survey = self.mean(alpha=alpha), spec.sample.arms, spec.respondents.survey
        if spec.category_model.column_count:
            tables.append(format_estimates(mean, alpha, "Mean of the true values"))
        if len(arms.designs) <= MAX_PRINTED_DESIGNS:
            for index, design in enumerate(arms.designs):
                arm = f" of arm {arms.labels[index] if arms.labels else index + 1}"
                title = "Design" + arm * (len(arms.designs) > 1)
                tables.append(_format_design_table(design, title))
        notes = describe_design(spec)
        if survey is not None and survey.fraction.any():
            notes.append(
                "The finite population correction shrinks the sampling variance, and not the "
                "scrambling noise."
            )
        return SummaryParts(metadata, tables, notes + sample_notes)
