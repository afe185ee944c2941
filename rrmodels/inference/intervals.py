"""Wald, logit, exact and profile likelihood confidence limits."""

from typing import Any

import numpy as np
from scipy import special

from rrmodels.data.sample import Sample
from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.parameters import has_subspace_component
from rrmodels.estimation.spec import ModelSpec
from rrmodels.likelihood.category_models import CategoryModel
from rrmodels.likelihood.objective import Derivatives
from rrmodels.sampling.design import SamplingDesign
from rrmodels.sampling.sums import expand_by_group
from rrmodels.solvers.profile import Quantity, find_profile_limits, make_linear_quantity
from rrmodels.validation import Array, check_alpha

#: The maximum number of profile intervals of averages or predictions computed by default.
MAX_DEFAULT_PROFILES = 60
# The maximum of replicates times cells in one batch of profiles.
_BATCH_SIZE = 200_000


def is_costly(spec: ModelSpec, fit: Estimate, count: int) -> bool:
    """Return whether `count` profiles of a diverged fit are too slow to compute by default."""
    if fit.status != "diverged":
        return False
    k = len(fit.params)
    cost = count * k * k * (fit.retvals["n_cells"] + 10 * k)
    # An integrator takes seconds for each profile.
    return cost > 4e7 or count > (2 if spec.integrator else np.inf)


def compute_critical_value(alpha: float, df: float | None = None) -> float:
    """Return the two-sided quantile of the normal distribution, or of t with `df`."""
    check_alpha(alpha)
    return -float(special.ndtri(alpha / 2) if df is None else special.stdtrit(df, alpha / 2))


def compute_wald_limits(estimate: Array, std_err: Array, critical: Array | float) -> Array:
    """Return symmetric intervals, with the two limits on the last axis."""
    return np.stack([estimate - critical * std_err, estimate + critical * std_err], axis=-1)


def compute_logit_limits(estimate: Array, std_err: Array, critical: Array | float) -> Array:
    """Return intervals for probabilities that are symmetric on the logit scale."""
    clipped = np.clip(estimate, 1e-300, 1 - 1e-16)
    logits, scale = special.logit(clipped), std_err / clipped / (1 - clipped)
    return special.expit(compute_wald_limits(logits, scale, critical))


def compute_binomial_limits(count: Any, total: Any, alpha: float) -> Array:
    """Return Clopper and Pearson's exact interval for a proportion."""
    lower = special.betaincinv(np.maximum(count, 1), total - count + 1, alpha / 2)
    upper = special.betaincinv(count + 1, np.maximum(total - count, 1), 1 - alpha / 2)
    return np.stack([np.where(count > 0, lower, 0), np.where(count < total, upper, 1)], axis=-1)


def describe_contradiction(sample: Sample) -> str | None:
    """Describe an answer proportion that is significantly outside its design's range, if any."""
    counts, arms = sample.table, sample.arms
    totals = counts.sum(axis=1, keepdims=True)
    # With two answers, the two tests are equivalent and count as one.
    test_count = len(counts) * (1 if counts.shape[1] == 2 else counts.shape[1])
    limits = compute_binomial_limits(counts, totals, 0.05 / test_count)
    minimum, maximum = arms.matrices.min(axis=2), arms.matrices.max(axis=2)
    shortfall, excess = minimum - limits[..., 1], limits[..., 0] - maximum
    violation = np.maximum(shortfall, excess)
    # Designs that vary by row are numbered in row order, so the largest violation is reported.
    d = violation.max(axis=1).argmax()
    for a in np.flatnonzero(violation[d] > 0)[::-1]:
        return (
            f"The answers contradict the design or the coding: {counts[d, a] / totals[d, 0]:.1%} "
            f"answered {arms.answers[a]!r}, but {arms.designs[d].name} allows only "
            f"{minimum[d, a]:.1%} to {maximum[d, a]:.1%}."
        )
    return None


def approximate_design_effects(
    sampling: SamplingDesign, scores: Array, weights: Array, codes: Array, group_count: int
) -> Array:
    """Return a design effect per group from the raw scores, for estimates that have no variance."""
    totals = np.bincount(codes, weights, group_count)
    variances = weights @ (scores - np.average(scores, axis=0, weights=weights)) ** 2
    values = scores[:, np.argmax(variances >= (1 - 1e-9) * variances.max())]
    values = values - (np.bincount(codes, weights * values, group_count) / totals)[codes]
    model_var = np.bincount(codes, weights * values**2, group_count)
    robust = sampling.compute_meat(expand_by_group(values[:, None], codes, group_count)).diagonal()
    counts = np.maximum(sampling.counts[: len(codes)], 1)
    kish = np.bincount(codes, weights**2 / counts, group_count) / totals
    effects = np.divide(robust, model_var, out=kish.copy(), where=model_var > 1e-12 * totals)
    return np.maximum(effects, kish)


def approximate_fit_design_effect(spec: ModelSpec, fit: Estimate, design: SamplingDesign) -> float:
    """Return the design effect of the entire sample, from the scores of `fit`."""
    weights = spec.respondents.weights if fit.weights is None else fit.weights
    codes = np.zeros(len(weights), dtype=int)
    return approximate_design_effects(design, spec.compute_scores(fit.params), weights, codes, 1)[0]


def compute_profile_limits(
    spec: ModelSpec,
    fit: Estimate,
    quantity: Quantity,
    count: int,
    critical: Array | float,
    bounds: tuple[Any, Any] = (-np.inf, np.inf),
) -> Array:
    """Return profile intervals for `count` quantities.

    Under a sandwich the deviance is scaled by each quantity's design effect, as Rao and Scott do.
    """
    likelihood = spec.build_likelihood(fit.weights, fit.prior_sd)
    gradients = quantity(np.tile(fit.params, (count, 1)), np.arange(count)).gradient
    model_var = np.einsum("qi,ij,qj->q", gradients, fit.bread, gradients)
    # The variance of a quantity that a bound holds fixed is rounding noise, not 0.
    is_regular = model_var * likelihood.size[0] > 1e-13 * (gradients**2).sum(axis=1) + 1e-24
    is_regular &= ~has_subspace_component(gradients, fit.null_space)
    lower, upper = (np.broadcast_to(bound, count) for bound in bounds)
    width = np.where(np.isfinite(upper), upper - np.maximum(lower, -1e9), 0)
    width = width * likelihood.size[0] ** -0.5
    fallback = np.where(width > 0, width, np.linalg.norm(gradients, axis=1))
    scale = np.where(is_regular, np.sqrt(np.abs(model_var)), fallback)
    effect = np.ones(count)
    if fit.sampling is not None:
        if not is_regular.all():
            effect *= approximate_fit_design_effect(spec, fit, fit.sampling)
        robust = np.einsum("qi,ij,qj->q", gradients, fit.cov, gradients)
        np.divide(robust, model_var, out=effect, where=is_regular)
    restarts = []
    if fit.status == "diverged":
        # The gradient vanishes at diverged coefficients, so restart from shrunken ones.
        shrunken = fit.params[None] * min(1, 20 / np.abs(fit.params).max())
        restarts = [spec.compute_starts()[:1], spec.space.normalize(shrunken)]
    limits = np.empty((count, 2))
    critical = critical * np.sqrt(np.maximum(effect, 1e-8))
    step = max(1, _BATCH_SIZE // len(likelihood.cells) // max(1, len(fit.params) // 8))
    for first in range(0, count, step):
        batch = slice(first, first + step)

        def evaluate_batch(params: Array, indices: Array, first: int = first) -> Derivatives:
            return quantity(params, indices + first)

        arguments = likelihood, fit.params[None], evaluate_batch, scale[batch], critical[batch]
        bounds = lower[batch], upper[batch]
        limits[batch] = find_profile_limits(*arguments, bounds=bounds, restarts=restarts)
    return limits


def compute_linear_profile_limits(
    spec: ModelSpec, fit: Estimate, rows: Array, critical: Array | float
) -> Array:
    """Return profile intervals for ``rows @ params``, in the solvers' coordinates."""
    space, is_nonzero = spec.space, rows != 0
    is_sum = ~(is_nonzero & ((rows != 1) | ~space.bounded)).any(axis=1)
    is_probability = is_sum & ~(is_nonzero & ~space.in_simplex).any(axis=1)
    bounds = np.where(is_sum, 0, -np.inf), np.where(is_probability, 1, np.inf)
    quantity = make_linear_quantity(rows)
    return compute_profile_limits(spec, fit, quantity, len(rows), critical, bounds)


def make_mean_quantity(model: CategoryModel, exog: Array, matrix: Any, scores: Array) -> Quantity:
    """Make mean scores of the truth: quantity ``g * len(scores) + j`` is score j in group g."""
    width, size = len(scores), model.size

    def evaluate(params: Array, indices: Array) -> Derivatives:
        weights = matrix[indices // width].toarray()
        values = scores[indices % width].T[:, :, None]
        value, first, second = model.differentiate(params[:, :size], exog, values)
        gradient, hessian = np.zeros_like(params), np.zeros((*params.shape, params.shape[1]))
        gradient[:, :size] = model.sum_gradients(first * weights, exog)
        if second is not None:
            hessian[:, :size, :size] = model.sum_hessians(second * weights, exog)
        return Derivatives((value * weights).sum(axis=1), gradient, hessian)

    return evaluate


def compute_mean_profile_limits(
    spec: ModelSpec, fit: Estimate, exog: Array, matrix: Any, scores: Array, critical: Array | float
) -> Array:
    """Return profile intervals for mean scores of the truth, as (groups, scores, 2).

    `matrix` is a sparse (groups, rows of `exog`) averaging matrix, and `scores` is
    (scores, truths).
    """
    quantity, width = make_mean_quantity(spec.category_model, exog, matrix, scores), len(scores)
    group_count = matrix.shape[0]
    bounds = np.tile(scores.min(axis=1), group_count), np.tile(scores.max(axis=1), group_count)
    criticals = np.broadcast_to(critical, (group_count, width)).ravel()
    limits = compute_profile_limits(spec, fit, quantity, group_count * width, criticals, bounds)
    return limits.reshape(group_count, width, 2)
