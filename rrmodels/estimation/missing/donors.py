"""Donor weights for incomplete cases, and donor matching within adjustment cells."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rrmodels import storage
from rrmodels.data.patterns import find_patterns
from rrmodels.estimation.missing.full_sample import FullSample, Variable
from rrmodels.sampling.sums import make_summation_matrix
from rrmodels.validation import Array

# Cells are too sparse if more than this proportion of recipients has fewer than _MIN_DONORS donors.
_MAX_SPARSITY, _MIN_DONORS = 0.1, 3
# Below this entry count, copying the values is faster than building a second sparse matrix.
_MAX_DENSE_ENTRIES = 20_000


@storage.saved("donor regression", "basis residual gap first")
@dataclass(frozen=True)
class Regression:
    """The predictive mean matching regression, reduced to what variance estimation requires.

    Attributes
    ----------
    basis, residual : ndarray
        For the complete cases, orthonormal bases of the predictors and of the residuals.
    discrepancy : ndarray
        The recipient's predictors minus its donors' mean, shape (groups, predictors).
    first_group : int
        The index in `Donors` of the first of these groups.
    """

    basis: Array
    residual: Array
    discrepancy: Array
    first_group: int = 0

    def compute_influence(self, donors: Donors, donated: Array, values: Any, means: Any) -> Array:
        """Return each complete case's influence on a total, through the estimated coefficients.

        A change in the coefficients shifts each imputation in proportion to `discrepancy`. The
        group's value changes with the slope of its candidates' ``values - means`` on the residuals.
        """
        first, group_count = self.first_group, len(self.discrepancy)
        span = slice(*donors.pool.searchsorted([first, first + group_count]))
        pool, index = donors.pool[span] - first, donors.complete.searchsorted(donors.donor[span])
        total = np.zeros(())
        for residual in self.residual.T:
            weights = donated[span] * residual[index]
            slopes = donors.sum_deviations(pool, weights, group_count, values, means, span)
            total = total + residual[:, None] * (self.basis @ (self.discrepancy.T @ slopes))
        return total / donors.base_weights[donors.complete].sum()


class Match(NamedTuple):
    """Groups of incomplete rows, each with its candidate donors.

    Attributes
    ----------
    recipient, group : ndarray of int
        Row indices in the full sample, and the zero-based group index of each.
    pool, donor : ndarray of int
        For each candidate, its group index and its row index in the full sample.
    kernel_weight : ndarray
        Each candidate's kernel weight.
    source_row : ndarray of int
        The row whose observed values each candidate completes: the donor's row, if they are equal.
    regression : Regression or None
    """

    recipient: Array
    group: Array
    pool: Array
    donor: Array
    kernel_weight: Array
    source_row: Array
    regression: Regression | None = None


@storage.saved("donors", "complete recipient group pool donor closeness row base regressions")
@dataclass(frozen=True)
class Donors:
    """Distributes each incomplete case's weight over its candidate donors.

    The model's rows are the complete cases, followed by any synthetic rows that combine a
    recipient and a donor.

    Attributes
    ----------
    complete, recipient, group, pool, donor, kernel_weight : ndarray
        The complete rows of the full sample, and the fields of `Match`, sorted by `pool`.
    row : ndarray of int
        Each candidate's row in the model.
    base_weights : ndarray
        The weights of the full sample.
    regressions : list of Regression
    """

    complete: Array
    recipient: Array
    group: Array
    pool: Array
    donor: Array
    kernel_weight: Array
    row: Array
    base_weights: Array
    regressions: list[Regression]

    @classmethod
    def from_matches(
        cls, full_sample: FullSample, matches: list[Match]
    ) -> tuple[Donors, Array, Array]:
        """Concatenate `matches`. Also return the source row and donor of each synthetic row."""
        renumbered, regressions, offset = [], [], 0
        for match in matches:
            shifted = match._replace(group=match.group + offset, pool=match.pool + offset)
            renumbered.append(shifted[:-1])
            if match.regression is not None:
                regressions.append(replace(match.regression, first_group=offset))
            offset += int(match.group.max()) + 1
        recipient, group, *candidates = map(np.concatenate, zip(*renumbered, strict=True))
        order = candidates[0].argsort(kind="stable")
        pool, donor, kernel_weight, source_row = (field[order] for field in candidates)
        complete, is_new = np.flatnonzero(full_sample.complete), source_row != donor
        donor_rank = full_sample.complete.cumsum()[donor]
        row = np.where(is_new, len(complete) + is_new.cumsum(), donor_rank) - 1
        fields = complete, recipient, group, pool, donor, kernel_weight, row
        donors = cls(*fields, full_sample.weights, regressions)
        return donors, source_row[is_new], donor[is_new]

    def compute_fractions(self, weights: Array) -> Array:
        """Return each candidate's proportion of its group, for the full-sample `weights`."""
        # A group whose donors all have weight 0 in a replicate retains its original proportions.
        unnormalized = self.kernel_weight * (weights + 1e-12 * self.base_weights)[self.donor]
        return unnormalized / np.bincount(self.pool, unnormalized)[self.pool]

    def _donate_weights(self, weights: Array, fractions: Array) -> Array:
        return np.bincount(self.group, weights[self.recipient])[self.pool] * fractions

    def _compute_row_weights(self, weights: Array, fractions: Array) -> Array:
        donated = self._donate_weights(weights, fractions)
        row_weights = np.bincount(self.row, donated, len(self.complete))
        row_weights[: len(self.complete)] += weights[self.complete]
        return row_weights

    def compute_weights(self) -> Array:
        """Return the weights of the model's rows."""
        fractions = self.compute_fractions(self.base_weights)
        return self._compute_row_weights(self.base_weights, fractions)

    def compute_factors(self) -> Array:
        """Return each complete case's ratio of adjusted weight to base weight."""
        donated = self._donate_weights(self.base_weights, self.compute_fractions(self.base_weights))
        received = np.bincount(self.donor, donated, len(self.base_weights))
        return 1 + (received / self.base_weights)[self.complete]

    def compute_replicate_weights(
        self, weights: Array, rng: np.random.Generator, draw_counts: Array | None = None
    ) -> Array:
        """Return the model's row weights for `weights`, shape (replicates, full-sample rows).

        `draw_counts` holds each recipient's number of imputations, whose variance is then added.
        """
        row_weights = []
        for replicate in weights:
            fractions = self.compute_fractions(replicate)
            if draw_counts is not None:
                # Dirichlet proportions with the multinomial variance of `draw_counts` draws.
                concentration = np.bincount(self.group, draw_counts) - 1
                fractions = rng.gamma(fractions * concentration[self.pool])
                fractions /= np.bincount(self.pool, fractions)[self.pool]
            row_weights.append(self._compute_row_weights(replicate, fractions))
        return np.stack(row_weights)

    def sum_deviations(
        self, codes: Array, weights: Array, size: int, values: Any, means: Any, selection: slice
    ) -> Any:
        """Sum ``weights * (values - means)`` of the candidates in `selection`, by `codes`."""
        row, pool = self.row[selection], self.pool[selection]
        if len(row) * values.shape[1] < _MAX_DENSE_ENTRIES:
            return make_summation_matrix(codes, weights, size) @ (values[row] - means[pool])
        totals = sparse.coo_array((weights, (codes, row)), (size, values.shape[0])) @ values
        return totals - sparse.coo_array((weights, (codes, pool)), (size, means.shape[0])) @ means

    def compute_influence(self, values: Any) -> Any:
        """Return each respondent's influence on the weighted total of `values` (model rows, k).

        A recipient contributes the mean of its candidates. A donor contributes its value, and its
        candidates' deviations from their group means.
        """
        size, fractions = len(self.base_weights), self.compute_fractions(self.base_weights)
        starts = np.append(0, np.bincount(self.pool).cumsum())
        means = sparse.csr_array((fractions, self.row, starts), (len(starts) - 1, values.shape[0]))
        means, donated = means @ values, self._donate_weights(self.base_weights, fractions)
        # A kernel has a fixed number of candidates, so their deviations from the group mean
        # underestimate the variance by the factor `shrinkage`.
        shrinkage = np.maximum(1 - np.bincount(self.pool, fractions**2), 0.5)[self.pool]
        shrinkage[self.row < len(self.complete)] = 1
        direct = values[: len(self.complete)]
        scale = donated / self.base_weights[self.donor] / np.sqrt(shrinkage)
        for regression in self.regressions:
            direct = direct + regression.compute_influence(self, donated / shrinkage, values, means)
        to_complete = make_summation_matrix(self.complete, np.ones(len(self.complete)), size)
        to_recipients = make_summation_matrix(self.recipient, np.ones(len(self.group)), size)
        deviations = self.sum_deviations(self.donor, scale, size, values, means, slice(None))
        return to_complete @ direct + to_recipients @ means[self.group] + deviations


class CellMatcher:
    """Adjustment cells of the answer and `variables`, collapsed where a cell has no donor.

    Attributes
    ----------
    cell_count, merged_count : int
        The number of cells with a complete case or a recipient, and of cells without a donor.
    """

    def __init__(
        self, full_sample: FullSample, variables: list[Variable], recipients: Array
    ) -> None:
        self.full_sample, self.variables, self.recipients = full_sample, variables, recipients
        self._donors = np.flatnonzero(full_sample.complete)
        self._finest_cells = self._assign_cells(variables, recipients)
        recipient_cells, _, sizes = self._finest_cells
        self.cell_count, self.merged_count = len(sizes), int((sizes == 0).sum())
        self._donor_counts = sizes[recipient_cells]

    def _assign_cells(
        self, variables: list[Variable], recipients: Array
    ) -> tuple[Array, Array, Array]:
        """Return the cell indices of the recipients and the donors, and donor counts by cell."""
        rows = np.concatenate([recipients, self._donors])
        keys = [self.full_sample.answer[rows], *(variable.codes[rows] for variable in variables)]
        cells = np.asarray(find_patterns(keys, exact=True).codes)
        recipient_cells, donor_cells = cells[: len(recipients)], cells[len(recipients) :]
        sizes = np.bincount(donor_cells, self.full_sample.counts[self._donors], cells.max() + 1)
        return recipient_cells, donor_cells, sizes

    def _compute_sparsity(self, donor_count: int) -> float:
        """Return the proportion of recipients whose cell has fewer than `donor_count` donors."""
        counts = self.full_sample.counts[self.recipients]
        return float(counts @ (self._donor_counts < donor_count) / counts.sum())

    @classmethod
    def create_if_feasible(
        cls,
        full_sample: FullSample,
        variables: list[Variable],
        recipients: Array,
        is_required: bool,
    ) -> CellMatcher | None:
        """Return the matcher, or None if the cells are too sparse and not `is_required`.

        If `is_required`, raise `ValueError` when over half of the recipients have no donor.
        """
        if not is_required and any(variable.is_continuous for variable in variables):
            return None
        cells = cls(full_sample, variables, recipients)
        if is_required and (proportion := cells._compute_sparsity(1)) > 0.5:
            raise ValueError(
                f"Cells are too sparse: {', '.join(v.name for v in variables)} define "
                f"{cells.cell_count:,} cells, and {proportion:.0%} of the incomplete cases are in "
                "a cell without a complete case. Group the values, or use the default method."
            )
        is_feasible = is_required or cells._compute_sparsity(_MIN_DONORS) <= _MAX_SPARSITY
        return cells if is_feasible else None

    def match_recipients(self, min_count: int) -> tuple[list[Match], Array, list[str]]:
        """Drop trailing variables, down to `min_count`, until each recipient has a donor.

        Returns the matches, the unmatched rows, and the names of the dropped variables.
        """
        matches, unmatched, count = [], self.recipients, len(self.variables)
        recipient_cells, donor_cells, sizes = self._finest_cells
        while True:
            is_matched = sizes[recipient_cells] > 0
            if is_matched.any():
                is_used = np.bincount(recipient_cells[is_matched], minlength=len(sizes)) > 0
                index, is_donor = is_used.cumsum() - 1, is_used[donor_cells]
                groups = index[recipient_cells[is_matched]], index[donor_cells[is_donor]]
                donors = self._donors[is_donor]
                ones = np.ones(len(donors))
                matches.append(Match(unmatched[is_matched], *groups, donors, ones, donors))
            unmatched = unmatched[~is_matched]
            if not len(unmatched) or count == min_count:
                return matches, unmatched, [variable.name for variable in self.variables[count:]]
            count -= 1
            variables = self.variables[:count]
            recipient_cells, donor_cells, sizes = self._assign_cells(variables, unmatched)
