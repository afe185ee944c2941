"""Multiple imputation from donors, and the two ways to pool it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from rrmodels import limits
from rrmodels.data.patterns import find_patterns
from rrmodels.estimation.estimate import Estimate, FitSettings
from rrmodels.estimation.estimator import estimate_parameters, get_estimator
from rrmodels.estimation.missing.donors import CellMatcher, Donors, Match
from rrmodels.estimation.missing.full_sample import FullSample, describe_variables
from rrmodels.estimation.missing.kernel import NEIGHBOUR_COUNT, match_by_kernel
from rrmodels.estimation.missing.two_phase import TwoPhaseDesign, take_rows
from rrmodels.estimation.missing.weighting import AdjustmentPlan, describe_merged_cells
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import ConvergenceWarning, warn
from rrmodels.solvers.newton import DIVERGED
from rrmodels.validation import Array

# Imputations times cells that are solved as one batch.
_BATCH_SIZE = 20_000
# The maximum number of missingness patterns that get separate notes.
_MAX_NOTES = 4


def build_donor_plan(
    full: FullSample, method: str | None, rng: np.random.Generator
) -> tuple[AdjustmentPlan, Array, Array]:
    """Match each recipient to donors on its observed variables.

    Also returns the recipient index and the donor index of each imputed row.
    """
    incomplete = np.flatnonzero(~full.complete)
    masks = [full.covariates[name].column.missing[incomplete] for name in full.incomplete]
    patterns = find_patterns(masks, exact=True)
    matches: list[Match] = []
    notes, cell_count, merged_count, dropped_names = [], 0, 0, []
    for code, example in enumerate(np.asarray(patterns.representatives)):
        missing = [name for name, mask in zip(full.incomplete, masks, strict=True) if mask[example]]
        variables, unmatched = full.select_variables(missing), incomplete[patterns.codes == code]
        cells, label = None, f"the {NEIGHBOUR_COUNT} nearest by a kernel on"
        if method != "kernel":
            cells = CellMatcher.create_if_feasible(full, variables, unmatched, method == "cells")
        if cells:
            # A donor's row equals the imputed row only if they match on every covariate.
            covariate_count = sum(not v.is_surrogate for v in variables)
            cell_matches, unmatched, names = cells.match_recipients(covariate_count)
            matches, label = matches + cell_matches, "cells of"
            dropped_names += [v.name for v in variables] if len(unmatched) else names
            cell_count += cells.cell_count
            merged_count += cells.merged_count
        if len(unmatched):
            matches.append(match_by_kernel(full, missing, variables, unmatched, rng))
        notes.append(f"Donors of {' and '.join(missing)}: {label} {describe_variables(variables)}.")
    if len(notes) > _MAX_NOTES:
        notes = [f"Donors: matched separately for each of {len(notes)} sets of missing covariates."]
    donors, recipients, donor_rows = Donors.from_matches(full, matches)
    notes += describe_merged_cells(merged_count, list(dict.fromkeys(dropped_names)))
    return AdjustmentPlan(donors, cell_count, merged_count, notes), recipients, donor_rows


@dataclass(frozen=True)
class Imputations:
    """The imputed data sets, as indices of the model's rows.

    Attributes
    ----------
    recipient : ndarray of int
        The recipient that each slot belongs to.
    row, frequency : ndarray, shape (imputations, slots)
        The row that fills the slot, and for how many respondents.
    """

    recipient: Array
    row: Array
    frequency: Array

    @classmethod
    def draw(
        cls, donors: Donors, counts: Array, count: int, rng: np.random.Generator
    ) -> Imputations:
        """Draw a donor for every respondent, with probability proportional to its weight."""
        fractions, sizes = donors.compute_fractions(donors.base_weights), np.bincount(donors.pool)
        stops, frequencies = sizes.cumsum(), counts[donors.recipient].astype(int)
        # A row that stands for many respondents has a slot per candidate, not per respondent.
        is_large = frequencies > np.maximum(sizes[donors.group], 20)
        slot_count = count * np.where(is_large, sizes[donors.group], frequencies).sum()
        advice = "Ask for fewer imputations, or use fit_ipw()."
        limits.check_limit(slot_count, limits.MAX_IMPUTED_ENTRIES, "imputed rows", advice)
        slots = np.repeat(np.arange(len(frequencies)), frequencies * ~is_large)
        group = donors.group[slots]
        uniform, first = rng.random((count, len(slots))), (stops - sizes)[group]
        if np.allclose(fractions * sizes[donors.pool], 1, 1e-9, 0):
            # Equal probabilities need no binary search, which dominates in a large sample.
            drawn = first + (uniform * sizes[group]).astype(np.intp)
        else:
            drawn = fractions.cumsum().searchsorted(group + uniform)
        row = donors.row[drawn.clip(first, stops[group] - 1, out=drawn)]
        blocks = [(donors.recipient[slots], row, np.broadcast_to(1.0, row.shape))]
        for index in np.flatnonzero(is_large):
            pool = donors.group[index]
            span = slice(stops[pool] - sizes[pool], stops[pool])
            frequency = rng.multinomial(frequencies[index], fractions[span], count)
            recipient = np.full(frequency.shape[1], donors.recipient[index])
            blocks.append((recipient, np.tile(donors.row[span], (count, 1)), frequency))
        return cls(*(blocks[0] if len(blocks) == 1 else map(np.hstack, zip(*blocks, strict=True))))


@dataclass(frozen=True)
class Pooling:
    """Fits to the imputed data sets.

    Attributes
    ----------
    spec : ModelSpec
        The model, with every row that an imputation can use.
    sampling : TwoPhaseDesign
    imputations : Imputations
    settings : FitSettings
    """

    spec: ModelSpec
    sampling: TwoPhaseDesign
    imputations: Imputations
    settings: FitSettings

    @cached_property
    def _weights(self) -> tuple[Array, sparse.csr_array]:
        """The complete cases' base weights, and what each imputation adds to the model's rows."""
        donors, drawn = self.sampling.adjustment, self.imputations
        base = np.zeros(len(self.sampling.counts))
        base[: len(donors.complete)] = donors.base_weights[donors.complete]
        added = drawn.frequency * self.sampling.full_design.weights[drawn.recipient]
        starts = np.arange(len(added) + 1) * added.shape[1]
        entries = added.ravel(), drawn.row.ravel(), starts
        return base, sparse.csr_array(entries, (len(added), len(base)))

    def _solve_imputations(self, start: Array) -> list[Array]:
        """Return the parameters, bread and status of each imputed data set."""
        (base, added), estimator = self._weights, get_estimator(self.spec)
        step, prior_sd = max(1, _BATCH_SIZE // estimator.cell_count), self.settings.prior_sd
        batches = (
            estimator.solve_weighted(base + added[first : first + step].toarray(), start, prior_sd)
            for first in range(0, added.shape[0], step)
        )
        return list(map(np.concatenate, zip(*batches, strict=True)))

    def _compute_within_variance(self, params: Array, breads: Array) -> Array:
        """Return the mean of the sandwiches that take each imputed data set as observed."""
        spec, full, drawn = self.spec, self.sampling.full_design, self.imputations
        complete = self.sampling.adjustment.complete
        recipients = np.append(complete, drawn.recipient)
        fixed = spec.compute_noise_meat(params.mean(axis=0), self.sampling)
        if self.settings.prior_sd:
            fixed += spec.build_likelihood(None, self.settings.prior_sd).precision
        total = np.zeros_like(fixed)
        imputations = zip(params, breads, drawn.row, drawn.frequency, strict=True)
        for values, bread, row, frequency in imputations:
            sampling = take_rows(full, recipients, np.append(full.counts[complete], frequency))
            scores = spec.compute_scores(values)[np.append(np.arange(len(complete)), row)]
            total += bread @ (sampling.compute_meat(scores) + fixed) @ bread
        return total / len(params)

    def fit(self, pool: str, variance: str) -> Estimate:
        """Pool the estimates or the scores."""
        (base, added), spec = self._weights, self.spec
        count = added.shape[0]
        weights = base + np.bincount(added.indices, added.data, len(base)) / count
        fit = estimate_parameters(spec, self.settings._replace(sampling=self.sampling), weights)
        notes = []
        if pool == "estimates":
            is_regular = fit.status in ("converged", "local")
            solutions = self._solve_imputations(fit.params) if is_regular else None
            if solutions is None or (solutions[2] >= DIVERGED).any():
                pool = "scores"
                notes = [
                    "Some imputations have no finite maximum inside the parameters' range, so "
                    "their scores were pooled in place of their estimates."
                ]
                if solutions is not None:
                    warn(notes[0], ConvergenceWarning)
        if pool == "estimates" and solutions is not None:
            deviations = params = solutions[0]
            breads = solutions[1]
        else:
            params, breads = np.tile(fit.params, (count, 1)), np.tile(fit.bread, (count, 1, 1))
            deviations = added @ spec.compute_scores(fit.params) @ fit.bread
        between = np.atleast_2d(np.cov(deviations.T))
        cov, label = fit.cov + between / count, fit.cov_label
        if variance == "rubin":
            cov = self._compute_within_variance(params, breads) + between * (1 + 1 / count)
            label = "Rubin's rule"
            notes.append("Rubin's rule is too narrow for imputations drawn from fixed donors.")
        pooled = params.mean(axis=0) if pool == "estimates" else fit.params
        metadata = [("Imputations", f"{count}"), ("Pooled", pool)]
        cov = (cov + cov.T) / 2
        return replace(fit, params=pooled, cov=cov, cov_label=label, metadata=metadata, notes=notes)
