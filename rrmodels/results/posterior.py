"""Draws from a posterior."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import pandas as pd

from rrmodels import storage
from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.draws import DrawsAnalysis
from rrmodels.inference.section import available_if
from rrmodels.inference.two_way import AssociationMeasure, TwoWayTable
from rrmodels.reporting.arguments import rename_outcome
from rrmodels.reporting.summary import Summary
from rrmodels.reporting.tables import Table, format_interval_headers, format_numbers
from rrmodels.results.association import require_table
from rrmodels.results.draws import Draws, tabulate_draws
from rrmodels.results.summary import build_summary
from rrmodels.solvers.dirichlet import MAX_RHAT
from rrmodels.validation import Array, format_values


@storage.saved("posterior")
class PosteriorResults(Draws):
    """Draws from the posterior of a model without covariates.

    Every estimate is a posterior mean, with the posterior standard deviation as its error and an
    equal-tailed credible interval.

    Attributes
    ----------
    draws : DataFrame
        A row per draw, chain after chain.
    params, mode, median : Series
        The posterior mean, mode and median. Under a prior below 1 the density may rise without
        limit towards a bound: the mode is then its interior maximum, or NaN if it has none.
    rhat, ess : Series
        Split R-hat, and the effective number of draws.
    prior : Series
        The Dirichlet prior's value for each truth.
    converged : bool
        Whether every R-hat is under 1.01.
    """

    def __init__(
        self,
        values: Array,
        statistics: pd.DataFrame,
        prior: pd.Series,
        columns: list[Any],
        facts: list[tuple[str, str]],
        notes: list[str],
        is_labelled: bool,
        footer: dict[str, str],
        spec: ModelSpec | None,
    ) -> None:
        self._statistics, self._columns, self._is_labelled = statistics, columns, is_labelled
        self.prior, self._metadata, self._notes = prior, facts, notes
        self.draws = pd.DataFrame(values, columns=statistics.index, copy=False)
        self.params = pd.Series(values.mean(axis=0), statistics.index)
        self.mode, self.rhat, self.ess = (statistics[name] for name in ("mode", "rhat", "ess"))
        self.converged = bool(self.rhat.max() < MAX_RHAT)
        self._footer, self.analysis = footer, DrawsAnalysis(values, None, spec)
        self._two_way = TwoWayTable.from_truths(prior.index.tolist(), columns)

    def get_state(self) -> dict[str, Any]:
        """Return the saved fields."""
        return {
            "values": self.draws.to_numpy(),
            "statistics": self._statistics,
            "prior": self.prior,
            "columns": self._columns,
            "facts": self._metadata,
            "notes": self._notes,
            "is_labelled": self._is_labelled,
            "footer": self._footer,
            "spec": self._get_saved_spec(),
        }

    def _build_footer(self) -> dict[str, str]:
        return self._footer | {
            "Covariance type": "posterior",
            "Status": "" if self.converged else "not mixed",
            "Estimator": "Posterior mean and SD, with credible intervals",
        }

    @property
    def median(self) -> pd.Series:
        """The posterior median."""
        return self.draws.median()

    def _tabulate(self, frame: pd.DataFrame, alpha: float) -> pd.DataFrame:
        return tabulate_draws(frame.mean().to_numpy(), frame, alpha)

    @property
    def _table(self) -> TwoWayTable:
        return require_table(self._two_way, self.prior.index)

    def _compute_margins(self) -> pd.DataFrame:
        scores, labels = self._table.get_margin_scores()
        return pd.DataFrame(self.draws.to_numpy() @ scores.T, columns=labels)

    def _compute_measures(self, measures: Sequence[AssociationMeasure]) -> pd.DataFrame:
        return pd.DataFrame(
            {each.label: each.compute_values(self.draws.to_numpy()) for each in measures}
        )

    @available_if(attrgetter("_table"))
    def margins(self, *, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate both margins of a truth that is a two-way table.

        Parameters
        ----------
        alpha : float
            One minus the credible level.

        Returns
        -------
        DataFrame
            An estimate table.
        """
        return self._tabulate(self._compute_margins(), alpha)

    @available_if(attrgetter("_table"))
    def odds_ratio(self, *, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the odds ratio between the two variables of the truth.

        Parameters
        ----------
        alpha : float
            One minus the credible level.

        Returns
        -------
        DataFrame
            An estimate table. If a cell may be near 0 the mean is unstable, and the interval and
            the median in :meth:`summary` are the figures to report.
        """
        return self._tabulate(self._compute_measures(self._table.make_odds_ratios()), alpha)

    @available_if(attrgetter("_table"))
    def correlation(self, *, scores: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate Pearson's correlation between the two variables of the truth.

        Parameters
        ----------
        scores : pair of sequences or dicts, optional
            As in :meth:`RRResults.correlation`.
        alpha : float
            One minus the credible level.

        Returns
        -------
        DataFrame
            An estimate table.
        """
        return self._tabulate(self._compute_measures([self._table.make_correlation(scores)]), alpha)

    def _format_rows(self, frame: pd.DataFrame, center: pd.Series, alpha: float) -> list[list[str]]:
        table = self._tabulate(frame, alpha)
        table.insert(2, "center", center)
        return [[str(label), *format_numbers(row.tolist())] for label, row in table.iterrows()]

    def summary(
        self,
        alpha: float = 0.05,
        title: str | None = None,
        *,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
    ) -> Summary:
        """Summarize the posterior.

        Parameters
        ----------
        alpha : float
            One minus the credible level.
        title : str, optional
        yname : str, optional
            The name to show for the dependent variable.
        xname : sequence of str, optional
            The name to show for each parameter.

        Returns
        -------
        Summary
            Print it, or call ``as_latex()``, ``as_html()`` or ``as_csv()``.
        """
        metadata = rename_outcome(self._metadata, yname)
        rows = self._format_rows(self.draws, self.mode, alpha)
        headers = format_interval_headers(alpha)
        for row, rhat, ess in zip(rows, self.rhat, self.ess, strict=True):
            row += [f"{rhat:.3f}", f"{ess:.0f}"]
        values = ", ".join(f"{value:g}" for value in self.prior)
        truths = format_values(self.prior.index, len(self.prior))
        prior_note = f"Prior: Dirichlet({values}) on the truths {truths}."
        notes = [*self._notes, f"{prior_note} The intervals are equal-tailed credible intervals."]
        derived_tables = []
        if table := self._two_way:
            for row, cell in zip(rows, table.truths, strict=True):
                row[0] += f" ({table.describe(cell)})"
            measures = (
                [*table.make_odds_ratios(), table.make_correlation()] if table.df == 1 else []
            )
            frame = pd.concat([self._compute_margins(), self._compute_measures(measures)], axis=1)
            derived = self._format_rows(frame, frame.median(), alpha)
            columns = ["", "mean", "sd", "median", *headers]
            derived_tables = [Table(derived, columns, "Margins and association")]
            if measures and not frame["odds ratio"].max() < 100 * frame["odds ratio"].median():
                notes.append(
                    "A cell may be near 0, so the odds ratio's mean and sd are unstable. Report "
                    "its median and its interval."
                )
        if self.mode.isna().any():
            notes.append("There is no mode: under this prior the density is infinite at a bound.")
        if not self.converged:
            notes.append("The chains have not mixed. Do not use these estimates.")
        parameters = Table(rows, ["", "mean", "sd", "mode", *headers, "R-hat", "ESS"])
        tables = [parameters, *derived_tables]
        return build_summary(metadata, tables, notes, xname, title or "Posterior")

    def __repr__(self) -> str:
        state = "mixed" if self.converged else "not mixed"
        return f"<{type(self).__name__}: {len(self.draws)} draws, {state}>"
