"""Means of joint probabilities of a latent class and the truth."""

from functools import partial

import numpy as np
import pandas as pd

from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.analysis import FittedAnalysis
from rrmodels.inference.estimate_tables import make_estimate_table
from rrmodels.inference.intervals import compute_profile_limits
from rrmodels.likelihood.category_models import TINY
from rrmodels.likelihood.objective import Derivatives
from rrmodels.solvers.profile import Quantity
from rrmodels.validation import Array


def _divide(numerator: Derivatives, denominator: Derivatives) -> Derivatives:
    """Return the ratio of two quantities, with its gradient and Hessian."""
    divisor = np.maximum(denominator.value, TINY)[:, None]
    value = numerator.value[:, None] / divisor
    gradient = (numerator.gradient - value * denominator.gradient) / divisor
    cross = gradient[:, :, None] * denominator.gradient[:, None, :]
    hessian = numerator.hessian - value[:, :, None] * denominator.hessian
    hessian = (hessian - cross - cross.swapaxes(1, 2)) / divisor[:, :, None]
    return Derivatives(value[:, 0], gradient, hessian)


def find_affected_cells(spec: ModelSpec, index: int) -> Array:
    """Return a mask of the likelihood's cells to which the share `index` applies."""
    is_affected = spec.get_component("noncompliance").find_affected_designs(spec.sample, index)
    return is_affected[spec.likelihood.cells.design[0]]


def build_joint_mean(
    analysis: FittedAnalysis, index: int, tables: Array, cell_mask: Array | bool = True
) -> Quantity:
    """Build weighted means, over `cell_mask`, of sums of joint probabilities of the class `index`.

    `tables` holds the coefficients as (quantities, 2 classes, truths, 1 or cells).
    """
    spec, mixture = analysis.spec, analysis.spec.measurements["noncompliance"]
    likelihood, trait = spec.build_likelihood(analysis.estimate.weights), spec.category_model
    share, offset = mixture.models[index], spec.slices["noncompliance"].start
    trait_slice = slice(trait.size)
    share_slice = slice(offset + mixture.slices[index].start, offset + mixture.slices[index].stop)
    trait_exog, share_exog = likelihood.cells.exog, likelihood.cells.extras[f"share{index}"]
    weights = likelihood.weights * cell_mask
    weights = weights / weights.sum()

    def evaluate(params: Array, which: Array) -> Derivatives:
        trait_params, share_params = params[:, trait_slice], params[:, share_slice]
        table = tables[which].transpose(1, 2, 0, 3)
        truths = trait.compute_probabilities(trait_params, trait_exog)
        classes = share.compute_probabilities(share_params, share_exog)
        by_truth = trait.differentiate(trait_params, trait_exog, (table * classes[:, None]).sum(0))
        by_class = share.differentiate(share_params, share_exog, (table * truths).sum(1))
        gradient, hessian = np.zeros_like(params), np.zeros((*params.shape, params.shape[1]))
        for model, block, exog, derivatives in (
            (trait, trait_slice, trait_exog, by_truth),
            (share, share_slice, share_exog, by_class),
        ):
            gradient[:, block] = model.sum_gradients(derivatives.first * weights, exog)
            if derivatives.second is not None:
                hessian[:, block, block] = model.sum_hessians(derivatives.second * weights, exog)
        # Each class contributes a product of one function of each block of parameters.
        for class_table, indicator in zip(table, np.eye(2)[:, :, None, None], strict=True):
            trait_first = trait.differentiate(trait_params, trait_exog, class_table, 1).first
            share_first = share.differentiate(share_params, share_exog, indicator, 1).first
            trait_rows = trait.compute_row_gradients(trait_first * weights, trait_exog)
            cross = trait_rows.swapaxes(1, 2) @ share.compute_row_gradients(share_first, share_exog)
            hessian[:, trait_slice, share_slice] += cross
            hessian[:, share_slice, trait_slice] += cross.swapaxes(1, 2)
        return Derivatives((by_truth.value * weights).sum(axis=1), gradient, hessian)

    return evaluate


def build_mean_share(analysis: FittedAnalysis, index: int) -> Quantity:
    """Build the mean of the share `index` over the respondents to whom it applies."""
    share = analysis.spec.get_component("noncompliance").shares[index]
    cell_mask = find_affected_cells(analysis.spec, index)
    build = partial(build_joint_mean, analysis, index, cell_mask=cell_mask)
    tables = np.zeros((1, 2, analysis.spec.category_model.truth_count, 1))
    # A constant share is the same among carriers, even if their estimated prevalence is 0.
    if not (share.among_carriers and share.covariates):
        tables[:, 1] = 1
        return build(tables)
    carriers = tables.copy()
    tables[:, 1, 1] = carriers[:, :, 1] = 1
    numerator, denominator = build(tables), build(carriers)
    return lambda params, which: _divide(numerator(params, which), denominator(params, which))


def tabulate_probabilities(
    analysis: FittedAnalysis, quantity: Quantity, labels: list[str], alpha: float
) -> pd.DataFrame:
    """Tabulate probabilities with their standard errors and profile likelihood intervals."""
    estimate, count = analysis.estimate, len(labels)
    value, gradient, _ = quantity(np.tile(estimate.params, (count, 1)), np.arange(count))
    std_err = np.sqrt(np.abs(np.einsum("qi,ij,qj->q", gradient, estimate.cov, gradient)))
    critical = analysis.compute_critical_value(alpha)
    bounds = compute_profile_limits(analysis.spec, estimate, quantity, count, critical, (0, 1))
    std_err = np.where(std_err > 1e-7, std_err, np.nan)
    return make_estimate_table(value, std_err, bounds, pd.Index(labels))
