"""Marginal effects of each variable on the trait, through all the terms that it enters."""

from typing import Any

import numpy as np
import pandas as pd

from rrmodels.inference.analysis import FittedAnalysis
from rrmodels.inference.estimate_tables import make_estimate_table
from rrmodels.inference.marginal_effects import MarginalEffect
from rrmodels.reporting.summary import Summary
from rrmodels.reporting.tables import format_estimates
from rrmodels.validation import Array, check_alpha, check_choice

_LOCATIONS = {
    "overall": "averaged over the respondents",
    "mean": "at the means",
    "median": "at the medians",
    "zero": "at zero",
}
_DERIVATIVES = {
    "dydx": "slopes",
    "eyex": "elasticities, d(log y)/d(log x)",
    "dyex": "semi-elasticities, dy/d(log x)",
    "eydx": "semi-elasticities, d(log y)/dx",
}


class MarginalEffects:
    """Marginal effects with their standard errors.

    Attributes
    ----------
    margeff, margeff_se, tvalues, pvalues : ndarray
        A value per variable in the order of ``params``, and per category unless the trait is
        binary. An effect that needs a combination of levels without respondents is NaN.
        Draws give no p-values.
    """

    def __init__(
        self, results: Any, at: str, method: str, atexog: Any, dummy: bool, count: bool
    ) -> None:
        if isinstance(method, bool):
            raise TypeError(f"The second argument of get_margeff is method. Write dummy={method}.")
        check_choice("at", at, _LOCATIONS)
        check_choice("method", method, _DERIVATIVES)
        for name, value in (("dummy", dummy), ("count", count)):
            check_choice(name, value, (False, True))
            if value and method.endswith("ex"):
                raise ValueError(f"method={method!r} is undefined for differences ({name}=True).")
        self._results, self._at, self._method = results, at, method
        self._has_atexog = atexog is not None
        analysis = self._analysis = results.analysis
        estimand = self._estimand = MarginalEffect(analysis, at, method, atexog, dummy, count)
        row_count = len(estimand.labels)
        shape = (row_count,) if estimand.categories is None else (row_count, -1)
        values, std_err, _ = analysis.summarize(estimand, None)
        self.margeff = np.reshape(values, shape).copy()
        self.margeff_se = np.reshape(std_err, shape).copy()
        self.tvalues = self.margeff / np.where(self.margeff_se > 0, self.margeff_se, np.nan)
        self.pvalues = np.full_like(self.tvalues, np.nan)
        if isinstance(analysis, FittedAnalysis):
            self.pvalues = analysis.compute_pvalues(self.tvalues)

    @property
    def kind(self) -> str:
        """Where the effects are evaluated, and their scale unless it is dy/dx, in words."""
        location = _LOCATIONS[self._at] + ", with atexog" * self._has_atexog
        return location if self._method == "dydx" else f"{location} ({self._method})"

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return Wald or, for draws, percentile intervals, with the limits on the last axis.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        ndarray
        """
        check_alpha(alpha)
        limits = self._analysis.summarize(self._estimand, alpha).limits
        return limits.reshape(*self.margeff.shape, 2)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects as an estimate table.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            A row per variable, and per category unless the trait is binary.
        """
        limits = self.conf_int(alpha)
        return make_estimate_table(self.margeff, self.margeff_se, limits, self._estimand.index)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarize the effects.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        Summary
        """
        is_default = self.kind == _LOCATIONS["overall"]
        title = "Average marginal effects" if is_default else f"Marginal effects {self.kind}"
        change = "change in log y" if self._method.startswith("ey") else "change"
        note = (
            f"A row named with a level is the {change} from the reference level. "
            f"Others are {_DERIVATIVES[self._method]}."
        )
        return Summary([format_estimates(self.summary_frame(alpha), alpha, title)], [note])
