"""The bootstrap of a fit."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.estimation.bootstrap import Replicates, check_replicate_count, choose_resampling
from rrmodels.estimation.estimator import get_estimator
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import BoundaryWarning, ConvergenceWarning, NotAvailableError, warn
from rrmodels.inference.analysis import FittedAnalysis
from rrmodels.inference.draws import DrawsAnalysis
from rrmodels.inference.estimand import find_ratio_indices
from rrmodels.inference.section import available_if
from rrmodels.reporting.arguments import rename_outcome
from rrmodels.reporting.summary import Summary
from rrmodels.reporting.tables import format_estimates
from rrmodels.results.draws import Draws, tabulate_draws
from rrmodels.results.estimands import ScrambledEstimands
from rrmodels.results.summary import build_footer, build_summary
from rrmodels.solvers.newton import DIVERGED
from rrmodels.validation import Array, format_values


def _check_ratios(results: Any) -> None:
    if not results._ratios:
        raise NotAvailableError("Odds ratios need the bootstrap of a logit regression.")


@storage.saved("bootstrap")
class BootstrapResults(Draws, ScrambledEstimands):
    """Refits of a model to bootstrap replicates.

    It has the estimands of the fit, with percentile intervals. A saved one holds no rows, so it
    keeps its parameters and :meth:`derive`, but cannot average or apply a formula to new rows.

    Attributes
    ----------
    draws : DataFrame
        A row per replicate, none dropped. A coefficient that diverged is infinite, and one that the
        replicate does not identify (a level that was not drawn) is NaN.
    params : Series
        The estimates from the survey itself.
    status : Series
        The status of each replicate.
    method : str
    """

    def __init__(
        self,
        params: pd.Series,
        values: Array,
        limits: Array,
        status: pd.Categorical,
        method: str,
        is_labelled: bool,
        footer: dict[str, str],
        ratios: list[str],
        spec: ModelSpec | None,
    ) -> None:
        self._is_labelled, self._footer, self._ratios = is_labelled, footer, ratios
        self.params, self.method, self.status = params, method, pd.Series(status, name="status")
        self.draws = pd.DataFrame(limits, columns=params.index)
        # Large finite coefficients keep a prediction defined where infinite ones would cancel.
        self.analysis = DrawsAnalysis(values, params.to_numpy(copy=True), spec)

    def get_state(self) -> dict[str, Any]:
        """Return the saved fields."""
        return {
            "params": self.params,
            "values": self.analysis.draws,
            "limits": self.draws.to_numpy(),
            "status": self.status.array,
            "method": self.method,
            "is_labelled": self._is_labelled,
            "footer": self._footer,
            "ratios": self._ratios,
            "spec": self._get_saved_spec(),
        }

    def _build_footer(self) -> dict[str, str]:
        text = f"{self.method} bootstrap of {len(self.draws):,} replicates"
        text += ", with percentile intervals and no tests"
        return self._footer | {"Covariance type": "bootstrap", "Covariance": text}

    @available_if(_check_ratios)
    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the exponentials of a logit model's coefficients, with percentile intervals.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table.
        """
        with np.errstate(over="ignore"):
            ratios, draws = np.exp(self.params[self._ratios]), np.exp(self.draws[self._ratios])
            return tabulate_draws(ratios, draws, alpha)

    def summary(
        self,
        alpha: float = 0.05,
        title: str | None = None,
        *,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
    ) -> Summary:
        """Summarize the bootstrap.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        title : str, optional
        yname : str, optional
            The name to show for the dependent variable.
        xname : sequence of str, optional
            The name to show for each parameter.

        Returns
        -------
        Summary
        """
        counts = self.status.value_counts(sort=False)
        metadata = [("Method", self.method), ("Replicates", str(len(self.draws)))]
        metadata += [(str(status).capitalize(), str(n)) for status, n in counts.items() if n]
        metadata = rename_outcome(metadata, yname)
        table = format_estimates(self.summary_frame(alpha), alpha)
        note = "Percentile intervals use every replicate, and errors the finite ones."
        return build_summary(metadata, [table], [note], xname, title or "Bootstrap")


def _warn_about_replicates(analysis: FittedAnalysis, replicates: Replicates) -> None:
    names, count = np.array(analysis.parameters.names), len(replicates.values)
    if analysis.is_on_bound.any():
        warn(
            f"{format_values(names[analysis.is_on_bound].tolist())} lies on a bound, where "
            "percentile intervals are too narrow or degenerate. Use conf_int() for profile ones.",
            BoundaryWarning,
        )
    if (is_missing := np.isnan(replicates.values)).any():
        warn(
            f"{is_missing.any(axis=1).sum():,} of {count:,} replicates cannot determine "
            f"{format_values(names[is_missing.any(axis=0)].tolist())}, whose errors and intervals "
            "exclude those replicates.",
            ConvergenceWarning,
        )
    elif failure_count := (replicates.status >= DIVERGED).sum():
        warn(
            f"{failure_count:,} of {count:,} replicates have no finite maximum. They count in the "
            "percentile intervals, but bse excludes them and so is too small.",
            ConvergenceWarning,
        )


def run_bootstrap(
    analysis: FittedAnalysis,
    count: int,
    method: str | None,
    groups: Any,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> BootstrapResults:
    """Refit the model of `analysis` to `count` replicates."""
    spec, estimate, index = analysis.spec, analysis.estimate, pd.Index(analysis.parameters.names)
    spec.respondents.check_rows()
    method, sampling = choose_resampling(spec, estimate, method, groups)
    estimator, initial_rng = get_estimator(spec), copy.deepcopy(rng)
    check_replicate_count(count, estimator.cell_count, len(estimate.params))
    resampler = estimator.build_resampler(estimate, method, sampling)
    replicates = resampler.run(count, rng, n_jobs)
    _warn_about_replicates(analysis, replicates)
    # An undetermined coefficient is infinite if it moved away from the estimate, and otherwise NaN.
    values, scale = replicates.values, np.linalg.norm(analysis.parameters.matrix, axis=1)
    has_moved = (np.abs(values - analysis.values) > scale) | analysis.is_diverged
    deviations = values - analysis.values * ~analysis.is_diverged
    limit = np.where(has_moved, np.copysign(np.inf, deviations), np.nan)
    results = BootstrapResults(
        pd.Series(analysis.values, index, copy=True),
        values,
        np.where(replicates.is_undetermined, limit, values),
        pd.Categorical.from_codes(replicates.status, resampler.status_names),
        method,
        spec.is_labelled,
        build_footer(analysis),
        index[find_ratio_indices(spec)].tolist(),
        spec,
    )
    estimate, draws = replace(estimate, sampling=sampling), results.analysis
    results.analysis = replace(draws, estimate=estimate, resampler=resampler, rng=initial_rng)
    return results
