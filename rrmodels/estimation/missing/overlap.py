"""Overlap (positivity) checks for inverse probability weighting."""

from itertools import combinations

import numpy as np

from rrmodels.data.patterns import find_patterns
from rrmodels.estimation.missing.full_sample import FullSample, Variable
from rrmodels.validation import Array

# A region without complete cases violates overlap if it has this proportion of the total weight,
# this many respondents, and a probability below _MIN_PROBABILITY under random missingness.
_MIN_PROPORTION, _MIN_COUNT, _MIN_PROBABILITY = 0.01, 10, 1e-3
# The tail of a continuous variable often has a short range without complete cases.
_MIN_RANGE_PROPORTION = 0.03


def _find_violation(
    full_sample: FullSample, rows: Array, codes: Array, min_proportion: float = _MIN_PROPORTION
) -> Array:
    """Return the `rows` of the highest-weight group in `codes` that violates overlap, if any."""
    counts = np.bincount(codes, full_sample.counts[rows])
    weights = np.bincount(codes, full_sample.weights[rows])
    total = full_sample.counts.sum()
    # The square root allows for regions whose missingness rate is far above the average.
    rate = np.sqrt(full_sample.counts @ ~full_sample.complete / total)
    is_significant = counts >= max(_MIN_COUNT, np.log(_MIN_PROBABILITY / total) / np.log(rate))
    weights = weights * (is_significant & (weights >= min_proportion * full_sample.weights.sum()))
    return rows[codes == weights.argmax()] if weights.any() else rows[:0]


def _make_overlap_error(full_sample: FullSample, rows: Array, condition: str) -> ValueError:
    return ValueError(
        "fit_ipw() requires overlap with the complete cases, but all "
        f"{full_sample.counts[rows].sum():,.0f} respondents {condition} are missing "
        f"{' or '.join(full_sample.incomplete)}, so weighting cannot represent them. Use fit_mi(), "
        "which uses their observed values, or exclude them with subset=."
    )


def _check_range(full_sample: FullSample, variable: Variable) -> None:
    """Raise `ValueError` if a range of the continuous `variable` has no complete case."""
    values = variable.column.to_numbers()
    observed, rows = np.sort(values[full_sample.complete]), np.flatnonzero(~full_sample.complete)
    rows = rows[values[rows].argsort()]
    index = observed.searchsorted(values[rows])
    is_unmatched = observed[np.minimum(index, len(observed) - 1)] != values[rows]
    rows, index = rows[is_unmatched], index[is_unmatched]
    if len(violation := _find_violation(full_sample, rows, index, _MIN_RANGE_PROPORTION)):
        low, high = values[violation[[0, -1]]]
        condition = f"with {variable.name} from {low:g} to {high:g}"
        raise _make_overlap_error(full_sample, violation, condition)


def _check_levels(full_sample: FullSample, variables: list[Variable]) -> None:
    """Raise `ValueError` if a combination of levels of `variables` has no complete case."""
    cells = np.asarray(find_patterns([v.codes for v in variables], exact=True).codes)
    rows = np.flatnonzero(np.bincount(cells, full_sample.complete)[cells] == 0)
    if len(violation := _find_violation(full_sample, rows, cells[rows])):
        row = violation[0]
        levels = [f"{v.name} = {v.column.factorize()[1][v.codes[row]]!r}" for v in variables]
        raise _make_overlap_error(full_sample, violation, f"with {' and '.join(levels)}")


def _make_regions(full_sample: FullSample, variable: Variable) -> tuple[Array, Array, list[str]]:
    """Return each row's bin, a (regions, bins) mask, and the regions' conditions.

    A region is a level, or for a continuous variable the values on one side of a decile.
    """
    if not variable.is_continuous:
        labels = [f"{variable.name} = {level!r}" for level in variable.column.factorize()[1]]
        return variable.codes, np.eye(len(labels)), labels
    values = variable.column.to_numbers()
    cuts = np.quantile(
        values, np.arange(1, 10) / 10, method="inverted_cdf", weights=full_sample.counts
    )
    labels = [f"{variable.name} {sign} {cut:.3g}" for sign in ("<=", ">") for cut in cuts]
    return cuts.searchsorted(values), np.vstack([np.tri(9, 10), 1 - np.tri(9, 10)]), labels


def _check_quadrants(full_sample: FullSample, variables: list[Variable]) -> None:
    """Raise `ValueError` if a region of two `variables` has no complete case."""
    regions = [_make_regions(full_sample, variable) for variable in variables]
    for j, k in combinations(range(len(variables)), 2):
        if not (variables[j].is_continuous or variables[k].is_continuous):
            continue
        (first_bins, first, first_labels), (second_bins, second, second_labels) = (
            regions[j],
            regions[k],
        )
        codes, size = (
            first_bins.astype(np.intp) * second.shape[1] + second_bins,
            first.shape[1] * second.shape[1],
        )
        complete, total = (
            first @ np.bincount(codes, weights, size).reshape(first.shape[1], -1) @ second.T
            for weights in (full_sample.complete, full_sample.weights)
        )
        a, b = np.unravel_index(np.argmax(total * (complete == 0)), total.shape)
        if complete[a, b] == 0 and total[a, b] > 0:
            rows = np.flatnonzero(first[a, first_bins] * second[b, second_bins])
            if len(_find_violation(full_sample, rows, 0 * rows, _MIN_RANGE_PROPORTION)):
                raise _make_overlap_error(
                    full_sample, rows, f"with {first_labels[a]} and {second_labels[b]}"
                )


def check_overlap(full_sample: FullSample, variables: list[Variable]) -> None:
    """Raise `ValueError` if a subgroup defined by `variables` has no complete case."""
    discrete = [variable for variable in variables if not variable.is_continuous]
    for variable in variables:
        if variable.is_continuous:
            _check_range(full_sample, variable)
        else:
            _check_levels(full_sample, [variable])
    if len(discrete) > 1:
        _check_levels(full_sample, discrete)
    if len(discrete) < len(variables) > 1:
        _check_quadrants(full_sample, variables)


def check_selection_probabilities(full_sample: FullSample, probabilities: Array, text: str) -> None:
    """Raise `ValueError` if the selection model on `text` has `probabilities` near 0 in a group."""
    rows = np.flatnonzero((probabilities < _MIN_PROBABILITY) & ~full_sample.complete)
    if len(_find_violation(full_sample, rows, 0 * rows)):
        raise _make_overlap_error(full_sample, rows, f"separated by the selection model on {text}")
