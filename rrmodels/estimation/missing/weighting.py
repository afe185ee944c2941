"""Inverse probability weighting, and the summary metadata of a full-sample fit."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from rrmodels.estimation.estimate import Estimate, FitSettings
from rrmodels.estimation.estimator import estimate_parameters
from rrmodels.estimation.missing.donors import CellMatcher, Donors
from rrmodels.estimation.missing.full_sample import FullSample, describe_variables
from rrmodels.estimation.missing.overlap import check_overlap, check_selection_probabilities
from rrmodels.estimation.missing.selection import Selection
from rrmodels.estimation.missing.two_phase import TwoPhaseDesign
from rrmodels.estimation.spec import ModelSpec
from rrmodels.sampling.design import SamplingDesign
from rrmodels.validation import Array


class AdjustmentPlan(NamedTuple):
    """An adjustment of the complete cases' weights, with its cell counts and summary notes."""

    adjustment: Donors | Selection
    cell_count: int
    merged_count: int
    notes: list[str]


def describe_merged_cells(merged_count: int, dropped_names: list[str]) -> list[str]:
    """Return a note on the cells without a complete case that were merged, if any."""
    cells = "1 cell" if merged_count == 1 else f"{merged_count:,} cells"
    text = f"{cells} had no complete case, and borrowed across {', '.join(dropped_names)}."
    return [text] if merged_count else []


def build_weighting_plan(full: FullSample, requires_cells: bool) -> AdjustmentPlan:
    """Weight within cells if that is feasible, and otherwise by a logistic model."""
    variables, recipients = full.select_variables(full.incomplete), np.flatnonzero(~full.complete)
    if cells := CellMatcher.create_if_feasible(full, variables, recipients, requires_cells):
        if cells.merged_count:
            check_overlap(full, variables)
        matches, _, dropped_names = cells.match_recipients(0)
        notes = [f"Weights: cells of {describe_variables(variables)}."]
        notes += describe_merged_cells(cells.merged_count, dropped_names)
        donors = Donors.from_matches(full, matches)[0]
        return AdjustmentPlan(donors, cells.cell_count, cells.merged_count, notes)
    sample_size = np.bincount(full.complete, full.counts).min()
    rows = np.arange(len(full.counts))
    return build_selection_plan(full, *full.compute_predictors(variables, rows, sample_size))


def build_selection_plan(full: FullSample, predictors: Array, text: str) -> AdjustmentPlan:
    """Weight by a logistic model of being complete, whose predictors `text` names."""
    check_overlap(full, full.select_variables(full.incomplete))
    selection = Selection.fit(full, predictors)
    check_selection_probabilities(full, selection.probabilities, text)
    note = f"Weights: a logistic model of being complete, on {text}; calibrated to the answers."
    return AdjustmentPlan(selection, 0, 0, [note])


def annotate_estimate(
    fit: Estimate, full: FullSample, plan: AdjustmentPlan, estimator: str
) -> Estimate:
    """Add the metadata and notes on the full sample and its weights to `fit`."""
    counts, factors = full.counts[full.complete], plan.adjustment.compute_factors()
    weights, respondents = full.weights[full.complete] * factors, full.sample.respondents
    masks = {name: full.covariates[name].column.missing for name in full.incomplete}
    missing = ", ".join(f"{name}: {full.counts @ mask:,.0f}" for name, mask in masks.items())
    metadata = [
        ("Complete cases", f"{counts.sum():.0f}"),
        ("Missing rate", f"{1 - counts.sum() / respondents.nobs:.1%}"),
        ("Cells", f"{plan.cell_count or 'none'}"),
        ("Cells merged", f"{plan.merged_count}"),
        ("Largest weight", f"{factors.max():.2f}"),
        ("Effective sample size", f"{weights.sum() ** 2 / (weights**2 / counts).sum():.1f}"),
    ]
    note = f"Missing covariates ({missing}) are taken to be missing at random."
    estimator = f"Penalized {estimator}" if fit.prior_sd else estimator
    fit = replace(fit, metadata=[*metadata, *fit.metadata], notes=[note, *plan.notes, *fit.notes])
    return replace(fit, estimator=estimator, full_sample=respondents.remove_rows())


def fit_ipw(
    spec: ModelSpec, full: FullSample, plan: AdjustmentPlan, settings: FitSettings
) -> Estimate:
    """Fit the complete cases, weighted to represent the full sample."""
    adjustment, design = plan.adjustment, cast(SamplingDesign, settings.sampling)
    sampling = TwoPhaseDesign.from_adjustment(full.sample, design, adjustment, adjustment.complete)
    settings = settings._replace(sampling=sampling)
    estimate = estimate_parameters(spec, settings, adjustment.compute_weights())
    return annotate_estimate(estimate, full, plan, "IPW")
