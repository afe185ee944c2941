"""Results for a truth that is a two-way table."""

from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.parameters import has_subspace_component
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import InterpretationWarning, NotAvailableError, warn
from rrmodels.inference.averages import estimate_mean_scores
from rrmodels.inference.estimate_tables import make_cross_index, make_estimate_table
from rrmodels.inference.group_means import GroupMean, MeanEstimates
from rrmodels.inference.hypothesis import TestResult, compute_chi2_test
from rrmodels.inference.intervals import (
    MAX_DEFAULT_PROFILES,
    compute_logit_limits,
    compute_mean_profile_limits,
)
from rrmodels.inference.prediction_rows import read_targets
from rrmodels.inference.region import ConfidenceRegion
from rrmodels.inference.section import available_if
from rrmodels.inference.snapshot import keep_in_snapshot
from rrmodels.inference.two_way import AssociationMeasure, TwoWayTable
from rrmodels.likelihood.category_models import MultinomialModel, SimplexModel
from rrmodels.reporting.tables import Table, format_estimates
from rrmodels.results.base import BaseResults
from rrmodels.results.estimands import TraitEstimands
from rrmodels.results.prediction import PredictionResults
from rrmodels.sampling.groups import Groups
from rrmodels.validation import Array, check_choice, describe_value, format_values

# In a boundary or diverged fit, a cell with a smaller probability is empty.
_EMPTY_TOLERANCE = 1e-7


def require_table(table: TwoWayTable | None, truths: Any) -> TwoWayTable:
    """Return `table`, or raise NotAvailableError if it is None."""
    if table is None:
        raise NotAvailableError(
            f"This needs a truth that is a two-way table, and the design's truths are "
            f"{format_values(truths)}. Join two items with designs.product; for the coefficients "
            "of a regression, use odds_ratios()."
        )
    return table


class Association(BaseResults, TraitEstimands):
    """Results for a truth that is a two-way table."""

    @cached_property
    def _two_way(self) -> TwoWayTable | None:
        spec = self.analysis.spec
        is_unordered = isinstance(spec.category_model, SimplexModel | MultinomialModel)
        if not (is_unordered and spec.supports("estimands")):
            return None
        return TwoWayTable.from_truths(spec.sample.arms.truths, spec.source.columns)

    @property
    def _table(self) -> TwoWayTable:
        return require_table(self._two_way, self.analysis.spec.sample.arms.truths)

    @available_if(attrgetter("_table"))
    def margins(
        self, exog: Any = None, *, alpha: float = 0.05, method: str | None = None
    ) -> pd.DataFrame:
        """Estimate both margins of a truth that is a two-way table.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            Covariate values to estimate at. By default the table is averaged over the respondents.
        alpha : float
            One minus the confidence level.
        method : {"profile", "logit", "wald"}, optional
            The interval of the averaged table, as in :meth:`prevalence`.

        Returns
        -------
        DataFrame
            An estimate table, with rows such as ``P(X=1)``.
        """
        if exog is None:
            return self._estimate_margins(alpha, method)
        if method is not None:
            raise ValueError(
                f"method={describe_value(method)} cannot be used with exog, which gives logit "
                "limits."
            )
        scores, labels = self._table.get_margin_scores()
        targets = read_targets(self.analysis.spec, exog)
        prediction = PredictionResults(self.analysis, targets, scores, pd.Index(labels))
        return prediction.summary_frame(alpha)

    @keep_in_snapshot("margins")
    def _estimate_margins(self, alpha: float, method: str | None) -> pd.DataFrame:
        scores, labels = self._table.get_margin_scores()
        means = GroupMean(self.analysis, None, "", (scores, pd.Index(labels)), method, False)
        table = self.analysis.tabulate(means, alpha)
        table.iloc[self._is_undetermined(scores), :2] = np.nan
        return table

    def _is_undetermined(self, gradients: Array) -> Array:
        """Return a mask of the `gradients`, (functions, cells), with a null space component."""
        if not isinstance(model := self.analysis.spec.category_model, SimplexModel):
            return np.zeros(len(gradients), dtype=bool)
        return has_subspace_component(gradients, self.analysis.estimate.null_space[: model.size])

    @available_if(attrgetter("_table"))
    def odds_ratio(
        self, exog: Any = None, *, alpha: float = 0.05, method: str | None = None
    ) -> pd.DataFrame:
        """Estimate the odds ratio between the two variables of the truth.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            Covariate values to estimate at. By default the table is averaged over the respondents,
            so the odds ratio is not adjusted for the covariates.
        alpha : float
            One minus the confidence level.
        method : {"wald", "profile"}, optional
            By default a Wald interval on the log scale, but a profile likelihood interval if a
            cell is estimated at 0.

        Returns
        -------
        DataFrame
            An estimate table. An empty cell gives 0 or infinity, and an empty margin NaN. A larger
            table than 2 by 2 has a row for each later pair of levels, against the first pair.
        """
        if exog is None:
            return self._estimate_odds_ratio(alpha, method)
        return self._estimate_measures(self._table.make_odds_ratios(), exog, alpha, method)

    @keep_in_snapshot("odds_ratio")
    def _estimate_odds_ratio(self, alpha: float, method: str | None) -> pd.DataFrame:
        return self._estimate_measures(self._table.make_odds_ratios(), None, alpha, method)

    @available_if(attrgetter("_table"))
    def correlation(
        self,
        exog: Any = None,
        *,
        scores: Any = None,
        alpha: float = 0.05,
        method: str | None = None,
    ) -> pd.DataFrame:
        """Estimate Pearson's correlation between the two variables of the truth.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            As in :meth:`odds_ratio`.
        scores : pair of sequences or dicts, optional
            A number for each level of each variable. By default (or for None) the levels
            themselves; a 2 by 2 table gives the phi coefficient.
        alpha : float
            One minus the confidence level.
        method : {"wald", "profile"}, optional
            As in :meth:`odds_ratio`, with the Wald interval on the scale of Fisher's z.

        Returns
        -------
        DataFrame
            An estimate table.
        """
        if exog is None and scores is None:
            return self._estimate_correlation(alpha, method)
        return self._estimate_measures([self._table.make_correlation(scores)], exog, alpha, method)

    @keep_in_snapshot("correlation")
    def _estimate_correlation(self, alpha: float, method: str | None) -> pd.DataFrame:
        return self._estimate_measures([self._table.make_correlation()], None, alpha, method)

    def _average_cells(self, spec: ModelSpec, fit: Estimate) -> tuple[Array, Any, Array, Array]:
        """Return the covariate rows, their weights, the averaged cells and their covariance."""
        groups, (exog, patterns) = Groups.from_codes(self.analysis.weights), spec.covariate_patterns
        weights = groups.build_averaging_matrix(patterns.get_codes(len(groups.codes)), len(exog))
        scores = np.eye(spec.category_model.truth_count)
        return exog, weights, *estimate_mean_scores(spec, fit, groups, exog, weights, scores)

    def _estimate_measures(
        self, measures: list[AssociationMeasure], data: Any, alpha: float, method: str | None
    ) -> pd.DataFrame:
        """Estimate measures of the averaged table, or of the table at each row of `data`."""
        check_choice("method", method, (None, "wald", "profile"))
        fit, model = self.analysis.estimate, self.analysis.spec.category_model
        critical, trait = self.analysis.compute_critical_value(alpha), slice(model.size)
        if data is None:
            exog, weights, cells, cov = self._average_cells(self.analysis.spec, fit)
        else:
            targets = read_targets(self.analysis.spec, data)
            exog, weights = targets.exog, sparse.csr_array(sparse.identity(len(targets.exog)))
            cells = model.compute_probabilities(fit.params[None, trait], exog)[:, 0].T
            cov = fit.cov[trait, trait]
        is_empty = cells < _EMPTY_TOLERANCE * (self.status in ("boundary", "diverged"))
        cells = np.where(is_empty, 0, cells)
        output = np.empty((len(cells), len(measures), 4))
        for j, measure in enumerate(measures):
            value, gradient = measure.evaluate(cells @ measure.scores.T)
            value[self._is_undetermined(gradient @ measure.scores) & (value % 1 > 0)] = np.nan
            is_missing = is_empty[:, measure.scores.any(axis=0)].any(axis=1) | np.isnan(value)
            gradient = np.where(is_missing[:, None], 0, gradient) @ measure.scores
            if data is not None:
                terms = model.differentiate(fit.params[None, trait], exog, gradient.T[:, None], 1)
                gradient = model.compute_row_gradients(terms.first, exog)[0]
                is_missing |= has_subspace_component(gradient, fit.null_space[trait])
            std_err = np.sqrt(np.abs((gradient @ cov * gradient).sum(axis=1)))
            std_err[is_missing] = np.nan
            limits = compute_logit_limits(value, std_err, critical)
            is_irregular = is_missing | bool(fit.prior_sd)
            needs_profile = is_irregular if method is None else method == "profile"
            # Where it is undefined, tables of any association are as likely as the estimate.
            limits[np.isnan(value)] = 0, 1
            if len(rows := np.flatnonzero(needs_profile & ~np.isnan(value))):
                limits[rows] = self._profile_measure(measure, exog, weights[rows], critical)
            with np.errstate(divide="ignore"):
                reported, scale = measure.report(value)
                limits = measure.report(limits)[0]
                output[:, j] = np.column_stack([reported, scale * std_err, limits])
        labels = pd.Index([measure.label for measure in measures])
        if data is not None:
            output = targets.restore(targets.patterns.expand(output))
            labels = make_cross_index(targets.index, labels if len(labels) > 1 else None, "")
        return make_estimate_table(output[..., 0], output[..., 1], output[..., 2:], labels)

    def _profile_measure(
        self, measure: AssociationMeasure, exog: Array, weights: Any, critical: float
    ) -> Any:
        if weights.shape[0] > MAX_DEFAULT_PROFILES:
            warn(
                f"{weights.shape[0]:,} distinct rows need a profile interval, and get NaN. Request "
                f"up to {MAX_DEFAULT_PROFILES} at a time.",
                InterpretationWarning,
            )
            return np.nan
        spec, fit = self.analysis.spec, self.analysis.estimate
        if fit.status == "diverged" and not spec.has_covariates:
            # In the simplex model, an empty cell is on a finite bound that the search can leave.
            spec, exog = spec.null_spec, exog[:, :0]
            fit = self.analysis.refit(spec).estimate
        restricted, starts = self._build_independence_model()
        null = self._average_cells(restricted, self.analysis.refit(restricted, starts).estimate)[2]
        region = ConfidenceRegion(spec, fit, critical, null)
        return measure.compute_profile_limits(region, exog, weights)

    def _build_independence_model(self) -> tuple[ModelSpec, Array]:
        """Return the independence model, and starting values near each vertex of the simplex."""
        spec = self._table.make_independent_spec(self.analysis.spec)
        model, starts = spec.category_model, spec.compute_starts()
        vertices = 0.2 / model.truth_count + 0.8 * np.eye(model.truth_count)[:4]
        others = np.repeat(starts[:1], 0 if spec.has_covariates else len(vertices), axis=0)
        for start, weights in zip(others, vertices, strict=False):
            start[: model.size] = model.compute_start(weights, spec.likelihood.constant)
        return spec, np.concatenate([starts, others])

    @available_if(attrgetter("_table"))
    def test_independence(self, method: str | None = None) -> TestResult:
        """Test that the two variables of the truth are independent, given any covariates.

        Parameters
        ----------
        method : {"lr", "wald"}, optional
            By default the likelihood ratio test. A weighted, clustered or penalized fit has none,
            and gets the Wald test that all log odds ratios are 0.

        Returns
        -------
        TestResult

        See Also
        --------
        under_independence : The restricted estimates.
        """
        check_choice("method", method, (None, "lr", "wald"))
        if method == "lr" or (method is None and self.analysis.has_ratio_tests):
            return self._test_independence_lr()
        table, fit, model = self._table, self.analysis.estimate, self.analysis.spec.category_model
        contrasts = np.array([[1, -1, -1, 1] @ ratio.scores for ratio in table.make_odds_ratios()])
        if not self._has_wald_independence:
            raise NotAvailableError(
                f"There is no Wald test of independence in a fit with the status {self.status!r}. "
                "See whether the interval of odds_ratio() contains 1."
            )
        params, k = fit.params[: model.size], model.column_count
        rows = np.kron(contrasts[:, 1:], np.eye(k)) if k else contrasts / params
        logs = rows @ params if k else contrasts @ np.log(params)
        cov = rows @ fit.cov[: model.size, : model.size] @ rows.T
        test = compute_chi2_test(logs @ np.linalg.lstsq(cov, logs, rcond=None)[0], len(logs))
        if self.use_t:
            tail = special.fdtrc(test.df, self.df_resid_inference, test.statistic / test.df)
            return test._replace(pvalue=float(tail))
        return test

    @property
    def _has_wald_independence(self) -> bool:
        return self.status in ("converged", "local")

    @keep_in_snapshot("independence_test")
    def _test_independence_lr(self) -> TestResult:
        spec, starts = self._build_independence_model()
        self.analysis.check_ratio_test()
        if self.status == "maxiter":
            raise NotAvailableError("The fit has status='maxiter'. Refit without maxiter.")
        solution = spec.maximize(spec.likelihood, starts).best
        max_llf = solution.discard_failures("the model of independence").value[0]
        df = self.analysis.spec.space.dimension - spec.space.dimension
        return compute_chi2_test(2 * (self.llf - max_llf), df)

    @available_if(attrgetter("_table"))
    def under_independence(self, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the margins and the cells as if the two variables were independent.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table, with profile likelihood intervals. With covariates the variables are
            independent given those, and the table is averaged over the respondents.
        """
        table, (spec, starts) = self._table, self._build_independence_model()
        fit = self.analysis.refit(spec, starts).estimate
        if fit.status == "maxiter":
            raise NotAvailableError("The fit of the model of independence did not converge.")
        scores, labels = table.get_margin_scores()
        scores = np.vstack([scores, np.eye(len(table.truths))])
        labels += [f"P({table.describe(cell)})" for cell in table.truths]
        exog, weights, cells, cov = self._average_cells(spec, fit)
        critical = self.analysis.compute_critical_value(alpha)
        limits = compute_mean_profile_limits(spec, fit, exog, weights, scores, critical)
        output = MeanEstimates(cells @ scores.T, scores @ cov @ scores.T, limits, True)
        return make_estimate_table(output.value, output.std_err, limits, pd.Index(labels))

    def _build_parameter_table(self, alpha: float) -> Table:
        table = super()._build_parameter_table(alpha)
        if self._two_way is None or not isinstance(self.analysis.spec.category_model, SimplexModel):
            return table
        for row, cell in zip(table.body_rows, self._table.truths, strict=False):
            row[0] += f" ({self._table.describe(cell)})"
        return Table(table.body_rows, table.headers)

    def _summarize_association(self, alpha: float) -> tuple[list[Table], list[str]]:
        if self._two_way is None:
            return [], []
        frames = [self.margins(alpha=alpha)]
        if self._table.df == 1:
            frames += [self.odds_ratio(alpha=alpha), self.correlation(alpha=alpha)]
        table = format_estimates(pd.concat(frames), alpha, "Margins and association")
        return [table], self._describe_association()

    def _describe_association(self) -> list[str]:
        (x, y), notes = self._table.names, []
        if self.df_model:
            notes.append(
                f"Cells are pairs ({x}, {y}), and the coefficients compare each with "
                f"({self._table.describe(self._table.truths[0])}). The margins and the association "
                "are those of the table averaged over the respondents."
            )
        if self._table.df == 1:
            ratio = self.odds_ratio()["estimate"].iloc[0]
            if np.isnan(ratio):
                notes.append("Empty cells or blocks leave the association undefined.")
            elif ratio in (0, np.inf):
                notes.append(
                    f"A cell is estimated at 0, so the odds ratio is {'infinite' if ratio else 0}. "
                    "The association has profile likelihood intervals."
                )
            elif not self.analysis.estimate.prior_sd:
                notes.append("The odds ratio's interval is formed on the log scale.")
                cells = self.prevalence()
                if (cells["estimate"] < 2 * cells["std_err"]).any():
                    notes[-1] += (
                        " A cell is within two standard errors of 0, so that interval is far too "
                        "wide: use odds_ratio(method='profile')."
                    )
        is_ratio = self.analysis.has_ratio_tests and self.status != "maxiter"
        if is_ratio or self._has_wald_independence:
            notes.append(
                f"{'Likelihood ratio' if is_ratio else 'Wald'} test that {x} and {y} are "
                f"independent{' given the covariates' * bool(self.df_model)}: "
                f"{self.test_independence().describe()}."
            )
        return notes
