"""Complex sample designs: weights, strata, clusters and finite populations."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rrmodels import storage
from rrmodels.data.columns import Column
from rrmodels.data.patterns import find_patterns
from rrmodels.data.rows import RowReader
from rrmodels.validation import (
    Array,
    check_choice,
    describe_fields,
    describe_levels,
    describe_value,
    read_number,
)


@dataclass(frozen=True, eq=False)
class Survey:
    """How the sample was drawn, for the ``survey`` argument of any model.

    Each of the first four arguments is a column name, a Series, or an array with a value per row.
    Rows excluded by ``subset`` or missing values remain in the design, so a subgroup is analysed
    as a domain.

    Parameters
    ----------
    weights : optional
        Sampling weights. By default they are equal, or the inverse sampling fractions of `fpc`.
    strata : optional
        Each row's stratum.
    psu : optional
        Each row's first-stage cluster, within its stratum. Without it, each respondent is one.
    fpc : optional
        The number of first-stage units in the stratum's population or, if no value is above 1, the
        sampling fraction. A scalar applies to all strata. It reduces the sampling
        variance, and never the noise of the randomizing device. A population of ``inf``, or a
        fraction of 0, means that a stratum was sampled with replacement.
    single_psu : {"raise", "centre", "certainty"}
        For a stratum with one cluster: raise `ValueError`, centre the cluster at the overall mean
        (conservative), or treat it as sampled with certainty.

    Examples
    --------
    >>> import rrmodels as rr
    >>> survey = rr.Survey(weights="w", strata="region", psu="school")
    """

    weights: Any = None
    strata: Any = None
    psu: Any = None
    fpc: Any = None
    single_psu: str = "raise"

    def __post_init__(self) -> None:
        check_choice("single_psu", self.single_psu, ("raise", "centre", "certainty"))

    def __repr__(self) -> str:
        return describe_fields(self)


@storage.saved("survey", "weights stratum unit n_units fraction description")
@dataclass(frozen=True)
class SurveyRows:
    """A survey design as arrays.

    Attributes
    ----------
    weights, stratum : ndarray
        Each row's weight and stratum.
    unit : ndarray or None
        Each row's cluster, if there are clusters.
    unit_counts, fraction : ndarray
        For each stratum, the number of units in the full sample, and the sampling fraction.
    description : str
        A description of the design, for summaries.
    noise_proportion : float
        The proportion of a respondent's variance due to the device. It is 1 until a fit sets it.
    """

    weights: Array
    stratum: Array
    unit: Array | None
    unit_counts: Array
    fraction: Array
    description: str
    noise_proportion: float = storage.transient(1.0)

    def take(self, rows: Array | slice) -> SurveyRows:
        """Return a copy with only `rows`, as a domain of the full sample."""
        unit = None if self.unit is None else self.unit[rows].copy()
        weights, stratum = self.weights[rows].copy(), self.stratum[rows].copy()
        return replace(self, weights=weights, stratum=stratum, unit=unit)


def check_weights(name: str, weights: Array) -> None:
    """Raise `ValueError` if any of `weights` is negative."""
    if (weights < 0).any():
        negative = weights[weights < 0]
        raise ValueError(
            f"{name} cannot be negative, but holds {describe_levels(np.unique(negative))}."
        )


def read_survey(survey: Survey, rows: RowReader, counts: Array, has_answered: Array) -> SurveyRows:
    """Read `survey` in the subset's rows.

    `counts` has an entry per input row, and the mask `has_answered` one per row of the subset.
    """
    if not isinstance(survey, Survey):
        raise TypeError(f"survey must be an rr.Survey(...), got {describe_value(survey)}.")
    specs = {name: getattr(survey, name) for name in ("weights", "strata", "psu", "fpc")}
    if (size := specs["fpc"]) is not None and not hasattr(size, "__len__"):
        specs["fpc"] = np.full(len(counts), 0 if size == np.inf else read_number("fpc", size))
    columns = {
        name: rows.read_input_column(spec, name) for name, spec in specs.items() if spec is not None
    }
    is_sampled = counts > 0
    for name, column in columns.items():
        if missing_count := (column.missing[rows.subset_indices] & has_answered).sum():
            raise ValueError(
                f"The survey's {name} ({column.name}) is missing for {missing_count:,} "
                "respondents. The sample design requires a value for every respondent."
            )
        is_sampled &= ~column.missing
    counts = counts * is_sampled
    stratum, labels = (
        columns["strata"].factorize_groups() if "strata" in columns else (0 * is_sampled, ["all"])
    )
    stratum, unit = np.maximum(stratum, 0), None
    if "psu" in columns:
        unit = np.asarray(
            find_patterns([stratum, columns["psu"].factorize_groups()[0]], exact=True).codes
        )
        unit_strata = np.zeros(unit.max() + 1, dtype=np.intp)
        unit_strata[unit] = stratum
        unit_counts = np.bincount(unit_strata, np.bincount(unit, counts) > 0, len(labels))
    else:
        unit_counts = np.bincount(stratum, counts, len(labels))
    fraction = np.zeros(len(labels))
    if "fpc" in columns:
        fraction = _compute_sampling_fractions(
            columns["fpc"].take(is_sampled), stratum[is_sampled], unit_counts, labels
        )
    if "weights" in columns:
        weights = np.nan_to_num(columns["weights"].to_numbers())
        check_weights(columns["weights"].name, weights)
    elif fraction.any() and not fraction[unit_counts > 0].all():
        raise ValueError(
            "fpc gives some strata an infinite population, so it implies no weights. Pass weights=."
        )
    else:
        weights = 1 / np.where(fraction > 0, fraction, 1)[stratum]
    is_singleton = (unit_counts == 1) & (fraction < 1)
    if is_singleton.any() and survey.single_psu == "raise":
        stratum_text = describe_levels([labels[index] for index in np.flatnonzero(is_singleton)])
        raise ValueError(
            f"{'The stratum' if is_singleton.sum() == 1 else 'Each of the strata'} {stratum_text} "
            f"has only one {'respondent' if unit is None else 'cluster'}, so its variance cannot "
            "be estimated. Merge it with a similar stratum, or pass single_psu='centre' "
            "(conservative) or single_psu='certainty' to Survey."
        )
    if survey.single_psu == "certainty":
        fraction[is_singleton] = 1
    descriptions = {
        "weights": f"weighted by {columns['weights'].name}" if "weights" in columns else "",
        "strata": f"{np.count_nonzero(unit_counts):,} strata",
        "psu": f"{unit_counts.sum():,.0f} clusters",
        "fpc": "a finite population",
    }
    description = ", ".join(descriptions[name] for name in columns) or "equal weights"
    return SurveyRows(weights, stratum, unit, unit_counts, fraction, description).take(
        rows.subset_indices
    )


def _compute_sampling_fractions(
    fpc: Column, stratum: Array, unit_counts: Array, labels: list[Any]
) -> Array:
    # As in R, a population of inf and a fraction of 0 both mean sampling with replacement.
    if fpc.values.dtype == float:
        fpc = replace(fpc, values=np.where(fpc.values == np.inf, 0, fpc.values))
    values, sizes = fpc.to_numbers(), np.ones(len(labels))
    sizes[stratum] = values
    check_weights("fpc", values)
    if len(varying := stratum[~np.isclose(sizes[stratum], values, rtol=1e-9, atol=0)]):
        raise ValueError(
            f"fpc must be constant within a stratum, but in {labels[varying[0]]!r} it holds "
            f"{describe_levels(np.unique(values[stratum == varying[0]]))}."
        )
    if values.max(initial=0) <= 1:
        return sizes
    sizes[sizes == 0] = np.inf
    for index in np.flatnonzero(sizes < unit_counts):
        raise ValueError(
            f"fpc gives the stratum {labels[index]!r} a population of {sizes[index]:g}, but "
            f"{unit_counts[index]:,.0f} of its units were sampled."
        )
    return unit_counts / sizes
