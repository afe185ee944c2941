"""Marginal effects of each variable, through all the terms that it enters."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.data.patterns import find_patterns
from rrmodels.exceptions import InterpretationWarning, warn
from rrmodels.inference.averages import Means, average_scores, compute_mean_covariance
from rrmodels.inference.estimand import (
    Analysis,
    Estimand,
    Estimates,
    compute_expected_scores,
    get_reported_scores,
    make_wald_estimates,
)
from rrmodels.inference.estimate_tables import make_cross_index
from rrmodels.inference.margin_rows import build_rows, compute_median
from rrmodels.inference.perturbation import (
    CovariateRows,
    Perturbation,
    find_terms,
    perturb_variables,
)
from rrmodels.likelihood.category_models import TINY
from rrmodels.sampling.groups import Groups
from rrmodels.validation import Array, format_values


class MarginalEffect(Estimand):
    """Effects at the rows that `at` and `atexog` specify. The arguments are ``get_margeff``'s."""

    def __init__(
        self, analysis: Analysis, at: str, method: str, atexog: Any, dummy: bool, count: bool
    ) -> None:
        spec = self.spec = analysis.spec
        self.at, self.method, (self.scores, self.categories) = at, method, get_reported_scores(spec)
        alternative = "mean" if "scrambled" in spec.features else "prevalence"
        message = f"There are no marginal effects without covariates. Use {alternative}()."
        if (covariates := spec.covariates) is None or not covariates.columns:
            raise ValueError(message)
        self.covariates, self.groups = covariates, Groups.from_codes(analysis.weights)
        covariates.check_rowwise()
        self.patterns = find_patterns(covariates.columns.values())
        columns = {name: self.patterns.select(v) for name, v in covariates.columns.items()}
        self.observed = CovariateRows(covariates.formula, columns)
        weights = self.patterns.sum_rows(self.groups.weights)
        self.rows, self.weights = build_rows(covariates, self.observed, weights, at, atexog)
        self.is_weighted = at == "overall" and self.weights is weights
        self.proportions = self.weights[None] / self.weights.sum()
        self.exog = self.rows.exog if at == "overall" else self._aggregate_rows(self.rows.exog)
        self.whitened = covariates.whiten(self.exog[:, covariates.column_indices])
        # A dropped column has no coefficient, so its row of the whitener is 0.
        self.whitener = np.zeros((self.exog.shape[1], len(covariates.column_indices)))
        self.whitener[covariates.column_indices] = covariates.whitener
        perturbations = perturb_variables(self.observed, self.rows, dummy, count)
        self.perturbations = sorted(perturbations, key=self._find_first_column)
        if not self.perturbations:
            raise ValueError(message)
        self.labels = pd.Index([item.label for item in self.perturbations], name="variable")
        self.index = make_cross_index(self.labels, self.categories, "")
        self._delta_method: Array | None = None

    def _aggregate_rows(self, values: Array) -> Array:
        if self.at == "median":
            return compute_median(values, self.weights)[None]
        return self.proportions @ values

    def _compute_shifts(self, perturbation: Perturbation) -> tuple[list[int], list[Array], Array]:
        """Return the column indices, their two shifts in `exog`, and each row's multiplier."""
        indices, down = self.rows.compute_shifts(perturbation.before)
        _, up = self.rows.compute_shifts(perturbation.after)
        if perturbation.distance is None:
            if self.at != "overall":
                original, centre = self.rows.exog[:, indices], self.exog[:, indices]
                down, up = (self._aggregate_rows(original + s) - centre for s in (down, up))
            return indices, [down, up], np.ones(1)
        numerator = perturbation.values if self.method.endswith("ex") else 1
        multiplier = numerator / perturbation.distance
        if self.at != "overall":
            scale = np.abs(multiplier).mean() or 1.0
            down, up = (self._aggregate_rows(s * multiplier[:, None]) / scale for s in (down, up))
            multiplier = np.array([scale])
        return indices, [down, up], multiplier

    def _average_outcome(self, params: Array, exog: Array, weights: Array) -> Means:
        """Return the weighted sum of the fitted values, or for ``ey`` of their logarithms."""
        model = self.spec.category_model
        if self.method.startswith("dy"):
            return average_scores(model, params, exog, weights, self.scores)
        gradient = np.zeros((1, len(self.scores), len(params)))
        logarithms = np.empty((len(exog), len(self.scores)))
        for j, score in enumerate(self.scores[:, :, None, None]):
            fitted, first, _ = model.differentiate(params[None, : model.size], exog, score, order=1)
            if (fitted < -1e-12).any():
                raise ValueError(f"method={self.method!r} requires positive fitted values.")
            fitted = np.maximum(fitted, TINY)
            logarithms[:, j] = np.log(fitted[0])
            gradient[:, j, : model.size] = model.sum_gradients(first / fitted * weights, exog)
        return Means(weights @ logarithms, gradient, logarithms)

    def _is_estimable(self, indices: list[int], shift: Array) -> bool:
        exog = self.exog.copy()
        exog[:, indices] += shift
        exog = exog[self.weights > 0] if len(exog) > 1 else exog
        return bool(self.covariates.is_estimable(exog).all())

    def _compute_deviations(self, row_effects: Array, multiplier: Array, effect: Array) -> Array:
        """Return each respondent's effect minus the mean effect."""
        if not self.is_weighted:
            return np.zeros((len(self.groups.codes), len(self.scores)))
        return self.patterns.expand(row_effects * multiplier[:, None] - effect)

    def _find_first_column(self, perturbation: Perturbation) -> int:
        """Return the index of the first column of the variable's lowest-order term."""
        formula = self.covariates.formula
        term = min(find_terms(formula, perturbation.before), key=lambda term: len(term.factors))
        return formula.info.term_slices[term].start

    def _perturb(self, perturbation: Perturbation) -> tuple[list[int], list[Array], Array]:
        """Return the column indices, the whitened rows before and after, and the multipliers.

        The list of rows is empty if the effect is not estimable.
        """
        indices, shifts, multiplier = self._compute_shifts(perturbation)
        is_estimable = partial(self._is_estimable, indices)
        if self.covariates.aliased_names and not all(map(is_estimable, shifts)):
            shifts = []
        pair = [self.whitened + (self.whitener[indices].T @ shift.T).T for shift in shifts]
        return indices, pair, multiplier

    @cached_property
    def _perturbed_rows(self) -> list[tuple[list[int], list[Array], Array]]:
        return [self._perturb(perturbation) for perturbation in self.perturbations]

    def compute_values(self, params: Array, weights: Array | None = None) -> Array:
        """Average the change of the fitted values in each draw."""
        proportions = self.proportions[0] if self.at == "overall" else np.ones(1)
        if weights is not None:
            proportions = self.patterns.sum_rows(weights) / weights.sum()
        transform: Any = np.log if self.method.startswith("ey") else np.asarray
        values = np.full((len(params), len(self.labels), len(self.scores)), np.nan)
        model = self.spec.category_model
        for j, (_, pair, multiplier) in enumerate(self._perturbed_rows):
            batches = (compute_expected_scores(model, params, exog, self.scores) for exog in pair)
            changes = (transform(b) - transform(a) for a, b in zip(*batches, strict=True))
            means = [(change.T @ (proportions * multiplier)).T for change in changes]
            values[:, j] = np.concatenate(means) if pair else np.nan
        return values.reshape(len(params), -1)

    def _estimate_effect(self, analysis: Any, perturbation: Perturbation) -> tuple[Array, Array]:
        """Return a variable's effect on each reported category, and the standard errors."""
        spec, estimate, undefined = self.spec, analysis.estimate, np.full(len(self.scores), np.nan)
        indices, pair, multiplier = self._perturb(perturbation)
        if not pair:
            return undefined, undefined
        weights = multiplier * (self.proportions if self.at == "overall" else np.ones((1, 1)))
        before, after = (self._average_outcome(estimate.params, exog, weights) for exog in pair)
        effect, gradient, row_effects = (b - a for a, b in zip(before, after, strict=True))
        if estimate.status == "diverged":
            width = spec.category_model.column_count
            slopes = np.reshape(spec.trait_parameters.slopes, (-1, width))
            is_perturbed = np.isin(self.covariates.column_indices, indices)
            if analysis.is_diverged[slopes[:, is_perturbed]].any():
                return effect[0], undefined
        deviations = partial(self._compute_deviations, row_effects, multiplier, effect)
        cov = compute_mean_covariance(spec, estimate, gradient, self.groups, deviations)
        return effect[0], np.sqrt(np.abs(cov.diagonal()))

    def summarize_fit(self, analysis: Any, alpha: float | None) -> Estimates:
        """Apply the delta method."""
        if self._delta_method is None:
            effects = [self._estimate_effect(analysis, item) for item in self.perturbations]
            value, std_err = self._delta_method = np.stack(effects, axis=1)
            has_diverged = (np.isnan(std_err) & ~np.isnan(value)).any(axis=1)
            if analysis.status == "diverged" and has_diverged.any():
                warn(
                    f"The effects of {format_values(self.labels[has_diverged])} have no standard "
                    "error, since their coefficients diverged. Use prevalence_difference(), or "
                    "fit(penalty='normal').",
                    InterpretationWarning,
                )
        value, std_err = self._delta_method
        critical = np.nan if alpha is None else analysis.compute_critical_value(alpha)
        return make_wald_estimates(value, std_err, critical)
