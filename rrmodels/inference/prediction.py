"""Predictions of the truth and of the answer."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rrmodels.designs.design import make_label_index
from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.parameters import has_subspace_component
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import InterpretationWarning, warn
from rrmodels.inference.estimand import (
    Estimand,
    Estimates,
    compute_expected_scores,
    get_reported_scores,
)
from rrmodels.inference.intervals import (
    MAX_DEFAULT_PROFILES,
    compute_logit_limits,
    compute_mean_profile_limits,
    compute_wald_limits,
    is_costly,
)
from rrmodels.inference.prediction_rows import PredictionRows, read_new_rows, read_targets
from rrmodels.likelihood.category_models import BinaryModel
from rrmodels.sampling.sums import split_row_blocks
from rrmodels.validation import Array, check_choice


def _predict_from_likelihood(
    spec: ModelSpec, params: Array, data: Any, which: str
) -> tuple[PredictionRows, Array]:
    if which == "answer":
        # The probability of the answer given the covariates alone, whatever else was observed.
        params, spec = spec.select_params(params, spec.answer_spec), spec.answer_spec
    if data is None:
        targets = replace(read_targets(spec, None), patterns=spec.patterns)
        likelihood = spec.likelihood
    else:
        targets, likelihood = read_new_rows(spec, data, which == "posterior")
    if which == "answer":
        return targets, likelihood.compute_answer_probabilities(params[None])
    values = likelihood.compute_posterior(params[None])[0]
    # An answer that is impossible under the fit has no posterior.
    values[:, values.sum(axis=0) < 0.5] = np.nan
    return targets, values


def predict(spec: ModelSpec, params: Array, data: Any, which: str, transform: bool = True) -> Any:
    """Predict `which` for the rows `data`, at the solvers' `params`."""
    spec.check_supports("estimands")
    check_choice("transform", transform, (True, False))
    arms, model = spec.sample.arms, spec.category_model
    answer_choices = ("answer", "posterior") if arms.answers else ()
    check_choice("which", which, ("truth", "mean", *answer_choices, "linear"))
    if which in ("answer", "posterior"):
        if not transform and data is not None:
            raise ValueError(f"which={which!r} reads data columns, so transform must be True.")
        targets, values = _predict_from_likelihood(spec, params, data, which)
    else:
        targets, compute = read_targets(spec, data, transform), model.compute_probabilities
        if which == "linear" and arms.answers:
            if not isinstance(model.conditional, BinaryModel):
                raise ValueError("which='linear' needs a regression for a binary trait.")
            compute = model.compute_predictors
        values = compute(params[None, : model.size], targets.exog)
    columns = get_reported_scores(spec)[1]
    if which == "answer":
        columns = None if len(arms.answers) == 2 else make_label_index(arms.answers, "answer")
    return targets.label(targets.patterns.expand(values[:, 0].T), columns)


class Prediction(Estimand):
    """The mean of each row of `scores`, (categories, truths), in each distinct row of `exog`.

    With `use_logit`, the Wald limits of a probability are symmetric on the logit scale.
    """

    def __init__(self, spec: ModelSpec, exog: Array, scores: Array, use_logit: bool = True) -> None:
        self.model, self.exog, self.scores = spec.category_model, exog, scores
        self.use_logit = use_logit and scores.shape[1] > 1 and bool(np.isin(scores, (0, 1)).all())
        self.index = pd.RangeIndex(len(exog) * len(scores))
        self._delta_method: Array | None = None

    def compute_values(self, params: Array, weights: Array | None = None) -> Array:
        """Evaluate the category model at each draw."""
        batches = compute_expected_scores(self.model, params, self.exog, self.scores)
        return np.concatenate([batch.swapaxes(0, 1) for batch in batches]).reshape(len(params), -1)

    def _apply_delta_method(self, estimate: Estimate) -> Array:
        output, trait = np.empty((2, len(self.exog), len(self.scores))), slice(self.model.size)
        params, cov = estimate.params[trait], estimate.cov[trait, trait]
        for rows in split_row_blocks(self.exog):
            for j, score in enumerate(self.scores):
                value, gradient = self.model.compute_contrast(params, self.exog[rows], score)
                std_err = np.sqrt(np.abs(((gradient @ cov) * gradient).sum(axis=1)))
                if estimate.status in ("boundary", "diverged"):
                    is_undefined = has_subspace_component(gradient, estimate.null_space[trait])
                    std_err[is_undefined | (std_err <= 1e-12 * np.ptp(score))] = np.nan
                output[:, rows, j] = value, std_err
        return output

    def summarize_fit(self, analysis: Any, alpha: float | None) -> Estimates:
        """Apply the delta method. A prediction without a standard error gets profile limits."""
        spec, estimate = analysis.spec, analysis.estimate
        if self._delta_method is None:
            self._delta_method = self._apply_delta_method(estimate)
        value, std_err = self._delta_method
        if alpha is None:
            return Estimates(value, std_err, np.empty(0))
        critical = analysis.compute_critical_value(alpha)
        compute = compute_logit_limits if self.use_logit else compute_wald_limits
        bounds = compute(value, std_err, critical)
        indices = np.flatnonzero((np.isnan(std_err) > np.isnan(value)).any(axis=1))
        count = len(indices) * len(self.scores)
        if count > MAX_DEFAULT_PROFILES or (len(indices) > 1 and is_costly(spec, estimate, count)):
            warn(
                f"{len(indices):,} distinct rows have no standard error in this fit (status "
                f"{estimate.status!r}). For profile intervals, predict for fewer rows at a time.",
                InterpretationWarning,
            )
        elif len(indices):
            exog, identity = self.exog[indices], sparse.csr_array(np.eye(len(indices)))
            bounds[indices] = compute_mean_profile_limits(
                spec, estimate, exog, identity, self.scores, critical
            )
        return Estimates(value, std_err, bounds)
