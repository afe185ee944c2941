"""Drawing replicates of a likelihood: resampled rows, or simulated answers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from rrmodels import limits
from rrmodels.data.patterns import Patterns, find_patterns
from rrmodels.designs.design import draw_categories
from rrmodels.estimation.cell_tables import tabulate
from rrmodels.estimation.spec import ModelSpec
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.sampling.design import SamplingDesign, resample_counts
from rrmodels.validation import Array

#: Given a generator and a number of replicates, returns their likelihood as one batch.
type Draw = Callable[[np.random.Generator, int], Likelihood]


def draw_reweighted(
    likelihood: Likelihood,
    sampling: SamplingDesign,
    patterns: Patterns,
    rng: np.random.Generator,
    size: int,
) -> Likelihood:
    """Draw `size` sets of replicate weights from `sampling`."""
    return replace(likelihood, weights=patterns.sum_rows(sampling.generate_replicates(rng, size)))


def draw_cases(
    likelihood: Likelihood, arm: Array, rng: np.random.Generator, size: int
) -> Likelihood:
    """Resample the respondents within each `arm`, `size` times."""
    counts = likelihood.weights[0]
    weights = np.empty((size, len(counts)))
    for indices in (np.flatnonzero(arm == label) for label in np.unique(arm)):
        total = round(counts[indices].sum())
        weights[:, indices] = resample_counts(counts[indices], total, rng, size)
    return replace(likelihood, weights=weights)


def _draw_counts(
    likelihood: Likelihood, totals: Array, probabilities: Array, rng: np.random.Generator, size: int
) -> Likelihood:
    counts = rng.multinomial(totals, probabilities, (size, len(totals)))
    return replace(likelihood, weights=counts[:, probabilities > 0].astype(float))


def _draw_answers(
    likelihood: Likelihood, probabilities: Array, rng: np.random.Generator, size: int
) -> Likelihood:
    cells = replace(likelihood.cells, answer=draw_categories(probabilities, rng, size))
    return replace(likelihood, cells=cells)


def make_parametric_sampler(likelihood: Likelihood, params: Array) -> Draw:
    """Draw new answers for the same respondents, as counts or as rows, whichever are fewer."""
    merged, _ = tabulate(likelihood)
    totals = merged.weights[0].round().astype(int)
    probabilities = merged.compute_answer_probabilities(params[None])[:, 0]
    row, answer = np.nonzero(probabilities.T)
    if len(row) <= totals.sum():
        cells = replace(merged.cells.take(row), answer=answer[None])
        return partial(_draw_counts, replace(merged, cells=cells), totals, probabilities.T)
    row = np.repeat(np.arange(len(totals)), totals)
    cells = replace(merged.cells.take(row), exog=np.asfortranarray(merged.cells.exog[row]))
    expanded = replace(merged, cells=cells, weights=np.ones((1, len(row))))
    return partial(_draw_answers, expanded, probabilities[:, row])


def draw_measurements(
    likelihood: Likelihood, params: Array, cells: Cells, truth: Array, rng: np.random.Generator
) -> tuple[Cells, Patterns]:
    """Draw each measurement of `cells` given `truth`. Return the distinct cells and their codes."""
    for measurement, span in likelihood.measurement_slices:
        cells = measurement.simulate(params[span], cells, truth, rng)
    patterns = find_patterns([cells.exog, cells.design[0], cells.answer[0], *cells.extras.values()])
    indices = patterns.representatives
    return cells if indices is None else cells.take(indices), patterns


def simulate_rows(
    likelihood: Likelihood, params: Array, indices: Array, rng: np.random.Generator
) -> Likelihood:
    """Draw the truth and all observations of one respondent for each of the cells `indices`."""
    cells, model = likelihood.cells.take(indices), likelihood.category_model
    probabilities = model.compute_probabilities(params[None, : model.size], cells.exog)
    truth = draw_categories(probabilities[:, 0], rng)
    answer = draw_categories(cells.matrices[cells.design[0], :, truth].T, rng)
    cells = replace(cells, answer=answer[None])
    cells, patterns = draw_measurements(likelihood, params, cells, truth, rng)
    return replace(likelihood, cells=cells, weights=patterns.sum_rows(np.ones(len(indices)))[None])


def draw_survey(
    spec: ModelSpec, params: Array, precision: Array | None, rng: np.random.Generator, size: int
) -> Likelihood:
    """Simulate one entire survey with the covariates and designs of `spec`. `size` is 1."""
    likelihood, cells = spec.likelihood, spec.likelihood.cells
    width = sum(values[0].size for values in (cells.exog, *cells.extras.values()))
    count = spec.respondents.nobs * (width + sum(cells.matrices.shape[1:]))
    advice = "Resample instead, with method='cases' or method='clusters'."
    limits.check_limit(count, limits.MAX_EXPANDED_ENTRIES, "values in one simulated survey", advice)
    if spec.integrator:
        return replace(spec.integrator.simulate(spec, params, rng), precision=precision)
    indices = np.repeat(np.arange(len(cells)), likelihood.weights[0].astype(int))
    return replace(simulate_rows(likelihood, params, indices, rng), precision=precision)
