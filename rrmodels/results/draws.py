"""Draws of the parameters, from a bootstrap or a posterior."""

import copy
import os
from collections.abc import Callable
from typing import IO, Any, Self

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.draws import (
    DrawsAnalysis,
    compute_finite_sd,
    compute_percentile_limits,
    summarize_draws,
)
from rrmodels.inference.estimand import get_reported_scores
from rrmodels.inference.estimate_tables import make_cross_index, make_estimate_table
from rrmodels.inference.prediction import Prediction
from rrmodels.inference.prediction_rows import read_targets
from rrmodels.inference.section import require_operation
from rrmodels.results.estimands import TraitEstimands
from rrmodels.validation import Array, check_alpha


class Draws(TraitEstimands):
    """Many draws of the parameters.

    Attributes
    ----------
    draws : DataFrame
        A row per draw.
    params : Series
        The point estimates.
    """

    analysis: DrawsAnalysis
    draws: pd.DataFrame
    params: pd.Series

    @property
    def _index(self) -> pd.Index:
        return self.draws.columns

    def _make_mean(self, by: Any, name: str, **options: Any) -> Any:
        spec = self.analysis.spec
        if by is not None or name == "total" or spec.covariates is not None:
            return super()._make_mean(by, name, **options)
        # This needs no rows, and so works after loading too.
        scores, categories = options.get("scores") or get_reported_scores(spec)
        estimand = Prediction(spec, np.empty((1, 0)), scores)
        estimand.index = make_cross_index(None, categories, name)
        return estimand

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of each parameter's finite draws."""
        return pd.Series(compute_finite_sd(self.draws.to_numpy()), self.draws.columns)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return equal-tailed percentile intervals.

        Parameters
        ----------
        alpha : float
            One minus the level.

        Returns
        -------
        DataFrame
            The lower and upper limits.
        """
        return pd.DataFrame(compute_percentile_limits(self.draws.to_numpy(), alpha), self._index)

    def apply(self, func: Callable[[Any], Any]) -> pd.DataFrame:
        """Evaluate a function of the parameters at every draw.

        Parameters
        ----------
        func : callable
            Takes `params` and returns a number, an array, a dict or a Series. Plain arithmetic on
            parameters selected by name is vectorized over the draws, which is much faster.

        Returns
        -------
        DataFrame
            A row per draw.
        """
        estimand = self._make_function(func)
        return pd.DataFrame(self.analysis.evaluate(estimand)[1], columns=estimand.index, copy=True)

    @require_operation("estimands")
    def predict(self, exog: Any = None, *, transform: bool = True) -> Any:
        """Return the point estimates of :meth:`get_prediction`.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New rows. By default the fitted ones.
        transform : bool
            Whether to apply the formula to `exog`. If False, `exog` is the design matrix.

        Returns
        -------
        Series, DataFrame or ndarray
        """
        spec = self.analysis.spec
        targets = read_targets(spec, exog, transform)
        scores, categories = get_reported_scores(spec)
        values = self.analysis.estimate_point(Prediction(spec, targets.exog, scores))
        return targets.label(targets.patterns.expand(values.reshape(-1, len(scores))), categories)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the parameters as an estimate table.

        Parameters
        ----------
        alpha : float
            One minus the level.

        Returns
        -------
        DataFrame
        """
        return tabulate_draws(self.params.to_numpy(), self.draws, alpha)

    def _get_saved_spec(self) -> ModelSpec | None:
        return self.analysis.optional_spec and self.analysis.optional_spec.remove_rows()

    def save(self, fname: str | os.PathLike[str] | IO[bytes]) -> None:
        """Save the draws, for :func:`rrmodels.load`. The file holds no respondent's row.

        Parameters
        ----------
        fname : path or binary file
        """
        storage.write(self, fname)

    def __copy__(self, memo: Any = None) -> Self:
        # The saved form would lose the rows.
        duplicate = object.__new__(type(self))
        for name, value in vars(self).items():
            setattr(duplicate, name, value if name == "analysis" else copy.copy(value))
        return duplicate

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(self)


def tabulate_draws(point: Array, frame: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Make an estimate table from point estimates and a column of draws for each."""
    check_alpha(alpha)
    return make_estimate_table(*summarize_draws(point, frame.to_numpy(), alpha), frame.columns)
