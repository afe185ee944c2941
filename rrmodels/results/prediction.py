"""Predictions with their uncertainty."""

import pandas as pd

from rrmodels.inference.estimand import Analysis
from rrmodels.inference.estimate_tables import make_cross_index, make_estimate_table
from rrmodels.inference.prediction import Prediction
from rrmodels.inference.prediction_rows import PredictionRows
from rrmodels.validation import Array, check_alpha, check_choice


class PredictionResults:
    """Predictions with their standard errors.

    Attributes
    ----------
    predicted, se : ndarray
        A value per row, and per category unless the trait is binary.
    """

    def __init__(
        self,
        analysis: Analysis,
        targets: PredictionRows,
        scores: Array,
        categories: pd.Index | None,
    ) -> None:
        self._analysis, self._targets, self._categories = analysis, targets, categories
        self._estimand = Prediction(analysis.spec, targets.exog, scores)
        value, std_err, _ = analysis.summarize(self._estimand, None)
        self.predicted, self.se = self._expand_rows(value), self._expand_rows(std_err)

    def _expand_rows(self, values: Array, *trailing_shape: int) -> Array:
        shape = len(self._targets.exog), len(self._estimand.scores), *trailing_shape
        values = self._targets.restore(self._targets.patterns.expand(values.reshape(shape)))
        return values[:, 0] if self._categories is None else values

    def conf_int(self, alpha: float = 0.05, *, method: str = "endpoint") -> Array:
        """Return intervals for the predictions.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        method : {"endpoint", "delta"}
            Wald intervals on the logit scale, or on the probability scale. A prediction without a
            standard error has a profile interval.

        Returns
        -------
        ndarray
            The confidence limits are on the last axis.
        """
        check_choice("method", method, ("endpoint", "delta"))
        check_alpha(alpha)
        estimand = self._estimand
        if method == "delta":
            estimand = Prediction(self._analysis.spec, estimand.exog, estimand.scores, False)
        return self._expand_rows(self._analysis.summarize(estimand, alpha).limits, 2)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the predictions as an estimate table.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            A row per row predicted for, and per category unless the trait is binary.
        """
        index = make_cross_index(self._targets.index, self._categories, "")
        return make_estimate_table(self.predicted, self.se, self.conf_int(alpha=alpha), index)
