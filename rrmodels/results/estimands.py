"""The estimands that fits, bootstraps and posteriors share."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.exceptions import NotAvailableError
from rrmodels.inference.estimand import get_reported_scores
from rrmodels.inference.functions import ParameterFunction
from rrmodels.inference.group_means import Difference, GroupMean
from rrmodels.inference.prediction_rows import read_targets, relabel_targets
from rrmodels.inference.scrambled_means import ScrambledMean
from rrmodels.inference.section import available_if, list_available, require_operation
from rrmodels.inference.snapshot import keep_in_snapshot
from rrmodels.results.margins import MarginalEffects
from rrmodels.results.prediction import PredictionResults
from rrmodels.validation import Array, check_choice, describe_value, format_values, read_number


def _require_answers(is_scrambled: bool) -> Any:
    def check(results: Any) -> None:
        results.analysis.spec.check_supports("estimands")
        if ("scrambled" in results.analysis.spec.features) != is_scrambled:
            estimand = "prevalence" if is_scrambled else "mean"
            raise NotAvailableError(f"This model estimates a {estimand}.")

    return available_if(check)


def check_ordered(results: Any) -> None:
    """Raise unless the truths of `results` are ordered."""
    spec = results.analysis.spec
    spec.check_supports("estimands")
    if spec.features & {"unordered", "scrambled"}:
        raise NotAvailableError(
            "This needs an ordered trait, and the design's truths are not ordered. Build the "
            "design with ordered=True if they are."
        )


def read_increasing(name: str, values: Any) -> Array:
    """Validate that argument `name` is a non-decreasing sequence of numbers."""
    if np.ndim(values) != 1:
        raise TypeError(f"{name} must be a sequence of numbers, got {describe_value(values)}.")
    numbers = np.array([read_number(f"{name}[{j}]", value) for j, value in enumerate(values)])
    if (np.diff(numbers) < 0).any():
        actual = format_values(numbers)
        raise ValueError(f"{name} must go from the lowest level to the highest: {actual}.")
    return numbers


class Estimands:
    """The estimands of every result, by the delta method for a fit and percentiles for draws."""

    analysis: Any
    params: Any
    _index: pd.Index
    _is_labelled: bool

    __dir__ = list_available

    def _make_mean(self, by: Any, name: str, **options: Any) -> Any:
        if "scrambled" not in self.analysis.spec.features:
            return GroupMean(self.analysis, by, name, **options)
        check_choice("separate", options.get("separate"), (None, True))
        return ScrambledMean(self.analysis, by, name)

    def _make_function(self, func: Callable[[Any], Any]) -> ParameterFunction:
        return ParameterFunction(func, self._index, self._is_labelled, np.asarray(self.params))

    def derive(self, func: Callable[[Any], Any], alpha: float = 0.05) -> pd.DataFrame:
        """Estimate any smooth function of the parameters.

        Parameters
        ----------
        func : callable
            Takes `params` and returns a number, an array, a dict or a Series.
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table. A fit uses the delta method: a function of a parameter that diverged
            or lies on a bound gets NaN, with a warning. Draws give percentile intervals.
        """
        return self.analysis.tabulate(self._make_function(func), alpha)

    @require_operation("estimands")
    def total(
        self, by: Any = None, *, alpha: float = 0.05, separate: bool | None = None
    ) -> pd.DataFrame:
        """Estimate the population's number with the trait, or its total of the true values.

        Parameters
        ----------
        by : column name, list of names, Series or array, optional
            Groups of respondents.
        alpha : float
            One minus the confidence level.
        separate : bool, optional
            As in :meth:`~rrmodels.RRResults.prevalence`.

        Returns
        -------
        DataFrame
            An estimate table. It needs survey weights. For scrambled answers, and for a binary
            design without covariates and away from a bound, it is the Horvitz-Thompson total of
            the unbiased scores.
        """
        totals = self._make_mean(by, "total", method="wald", separate=separate)
        return self.analysis.tabulate(totals, alpha)

    @require_operation("estimands")
    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        which: str = "truth",
        row_labels: Any = None,
        average: bool = False,
        agg_weights: Any = None,
    ) -> PredictionResults:
        """Predict the trait, with standard errors and intervals.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New rows. By default the fitted ones.
        transform : bool
            Whether to apply the formula to `exog`. If False, `exog` is the design matrix.
        which : {"truth", "mean"}
            Both are the probability of the trait.
        row_labels : sequence, optional
            The index of ``summary_frame()``.
        average, agg_weights
            Not supported. :meth:`prevalence` averages the predictions.

        Returns
        -------
        PredictionResults
            Call its ``summary_frame()`` for an estimate table.
        """
        check_choice("which", which, ("truth", "mean"))
        if average or agg_weights is not None:
            raise ValueError("average and agg_weights are not supported. Use prevalence().")
        targets = relabel_targets(read_targets(self.analysis.spec, exog, transform), row_labels)
        return PredictionResults(self.analysis, targets, *get_reported_scores(self.analysis.spec))

    @require_operation("estimands")
    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Any = None,
        dummy: bool = False,
        count: bool = False,
    ) -> MarginalEffects:
        """Estimate each variable's effect on the trait's probabilities, or on a true value's mean.

        A variable counts once, through all of its terms, such as age and age squared. A factor's
        effect is the change from its reference level.

        Parameters
        ----------
        at : {"overall", "mean", "median", "zero"}
            Average the effects over the respondents, or evaluate them at the mean of each column
            of ``exog``, at the median of each variable, or with every numeric variable at 0 and
            every factor at its reference level.
        method : {"dydx", "eyex", "dyex", "eydx"}
            The derivative: ``ey`` is that of log y, and ``ex`` is with respect to log x. For a
            factor, ``ex`` and ``dx`` are the same.
        atexog : dict or ndarray, optional
            Values at which to hold variables, by name or by column index in ``exog``, such as
            ``{"age": 40}``. An array with the columns of ``exog`` replaces the respondents.
        dummy : bool
            Whether a numeric variable of 0 and 1 is a factor too.
        count : bool
            Whether the effect of any other variable of non-negative integers is half the change
            from x - 1 to x + 1.

        Returns
        -------
        MarginalEffects
            Call its ``summary()`` or ``summary_frame()``.
        """
        return MarginalEffects(self, at, method, atexog, dummy, count)


class TraitEstimands(Estimands):
    """Averages of a categorical trait over the respondents."""

    @_require_answers(is_scrambled=False)
    @keep_in_snapshot("prevalence")
    def prevalence(
        self,
        by: Any = None,
        *,
        alpha: float = 0.05,
        method: str | None = None,
        separate: bool | None = None,
    ) -> pd.DataFrame:
        """Estimate the proportion of respondents who have the trait, or who are in each category.

        Parameters
        ----------
        by : column name, list of names, Series or array, optional
            Groups of respondents. With clusters, a group that is estimated separately has its
            own degrees of freedom, and one within a single cluster has no standard error.
        alpha : float
            One minus the confidence level.
        method : {"profile", "logit", "wald", "exact"}, optional
            The interval. By default it is the profile likelihood interval without covariates,
            near 0 or 1, or when the fit is not regular. Otherwise it is a Wald interval on the
            logit scale.
            ``"exact"`` maps Clopper and Pearson's interval, for a binary design. Draws always give
            percentile intervals.
        separate : bool, optional
            True estimates each group from its own answers, which is the default without
            covariates. False averages the fitted probabilities over the group's respondents,
            which is the default with covariates. After ``fit_ipw`` or ``fit_mi``, True uses the
            answers of the incomplete cases too.

        Returns
        -------
        DataFrame
            An estimate table, with a row per group, and per category unless the trait is binary.
        """
        means = self._make_mean(by, "prevalence", method=method, separate=separate)
        return self.analysis.tabulate(means, alpha)

    @_require_answers(is_scrambled=False)
    def prevalence_difference(
        self, by: Any, reference: Any = None, *, alpha: float = 0.05, separate: bool | None = None
    ) -> pd.DataFrame:
        """Estimate each group's prevalence minus that of a reference group.

        Parameters
        ----------
        by : column name, list of names, Series or array
            Groups of respondents.
        reference : label, optional
            The group to compare with. By default the first.
        alpha : float
            One minus the confidence level.
        separate : bool, optional
            As in :meth:`prevalence`.

        Returns
        -------
        DataFrame
            An estimate table. Where the groups have profile intervals, the interval is built from
            those (Newcombe's method), and so holds when a prevalence is near 0 or 1.
        """
        means = GroupMean(self.analysis, by, "prevalence", separate=separate)
        return self.analysis.tabulate(Difference(means, by, reference), alpha)

    @available_if(check_ordered)
    def predict_mean(
        self,
        midpoints: Any,
        exog: Any = None,
        *,
        by: Any = None,
        alpha: float = 0.05,
        separate: bool | None = None,
    ) -> pd.DataFrame:
        """Estimate the mean of a trait that was asked in brackets, such as income.

        Parameters
        ----------
        midpoints : sequence of float, or dict by level
            The value that stands for each level, lowest first. They are taken as known.
        exog : DataFrame, dict or array, optional
            Covariate patterns. By default the mean is that of all respondents.
        by : column name, list of names, Series or array, optional
            Groups of respondents, in place of `exog`.
        alpha : float
            One minus the confidence level.
        separate : bool, optional
            As in :meth:`prevalence`.

        Returns
        -------
        DataFrame
            An estimate table with a row per covariate pattern or group.

        See Also
        --------
        pareto_midpoint : A value for an open top bracket.
        """
        levels = self.analysis.spec.sample.arms.truths
        if isinstance(midpoints, Mapping | pd.Series) and set(midpoints.keys()) == set(levels):
            midpoints = [midpoints[level] for level in levels]
        scores = read_increasing("midpoints", midpoints)[None]
        if scores.size != len(levels) or not np.ptp(scores):
            raise ValueError(
                f"midpoints must hold a value for each of the {len(levels)} levels, not all "
                f"alike, but holds {scores.size}: {format_values(scores[0])}."
            )
        if exog is None:
            means = self._make_mean(by, "mean", scores=(scores, None), separate=separate)
            return self.analysis.tabulate(means, alpha)
        if by is not None or separate is not None:
            raise ValueError("by= and separate= group the respondents, so exog must be None.")
        targets = read_targets(self.analysis.spec, exog)
        return PredictionResults(self.analysis, targets, scores, None).summary_frame(alpha)


class ScrambledEstimands(Estimands):
    """Means and totals of a scrambled number."""

    @_require_answers(is_scrambled=True)
    @keep_in_snapshot("mean")
    def mean(self, by: Any = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the mean of the true values.

        Each group's mean comes from its own answers, whatever the formula. For means that adjust
        for covariates, use :meth:`get_prediction` or :meth:`get_margeff`.

        Parameters
        ----------
        by : column name, list of names, Series or array, optional
            Groups of respondents.
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table. With a survey, the mean is the total over the sum of the weights.
        """
        return self.analysis.tabulate(self._make_mean(by, "mean"), alpha)

    @_require_answers(is_scrambled=True)
    def mean_difference(
        self, by: Any, reference: Any = None, *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate each group's mean minus that of a reference group.

        Parameters
        ----------
        by : column name, list of names, Series or array
            Groups of respondents.
        reference : label, optional
            The group to compare with. By default the first.
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table.
        """
        means = ScrambledMean(self.analysis, by, "mean")
        return self.analysis.tabulate(Difference(means, by, reference), alpha)

    @_require_answers(is_scrambled=True)
    def total_difference(
        self, by: Any, reference: Any = None, *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate each group's total minus that of a reference group.

        Parameters
        ----------
        by, reference, alpha
            As in :meth:`mean_difference`.

        Returns
        -------
        DataFrame
            An estimate table.
        """
        totals = ScrambledMean(self.analysis, by, "total")
        return self.analysis.tabulate(Difference(totals, by, reference), alpha)
