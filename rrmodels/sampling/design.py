"""The sampling design, which defines the sandwich meat and the bootstrap weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from rrmodels import storage
from rrmodels.data.columns import Column
from rrmodels.data.patterns import find_patterns
from rrmodels.data.respondents import Respondents
from rrmodels.data.survey import SurveyRows
from rrmodels.sampling.sums import make_summation_matrix, sum_outer_products
from rrmodels.validation import Array, check_choice, check_keywords, describe_value

COV_LABELS = {
    "nonrobust": "observed information",
    "expected": "expected information",
    "HC0": "sandwich (HC0)",
    "HC1": "sandwich (HC1)",
    "cluster": "cluster sandwich",
    "survey": "survey linearization",
    "survey-expected": "survey linearization (expected)",
}


def resample_counts(counts: Array, draw_count: int, rng: np.random.Generator, size: int) -> Array:
    """Return (size, rows) multinomial counts of `draw_count` draws in proportion to `counts`."""
    total = round(counts.sum())
    if total > 4 * len(counts):
        return rng.multinomial(draw_count, counts / counts.sum(), size).astype(float)
    row = np.repeat(np.arange(len(counts)), counts.astype(int))
    indices: Array = rng.integers(total, size=(size, draw_count))
    return _count_codes(row[indices], len(counts))


def _count_codes(draws: Array, width: int) -> Array:
    """Count the codes in each row of `draws`, and return an array (rows, width)."""
    codes = (draws + width * np.arange(len(draws))[:, None]).ravel()
    return np.bincount(codes, minlength=len(draws) * width).reshape(-1, width).astype(float)


def _resample_strata(
    strata: Array, frequencies: Array, unit_counts: Array, rng: np.random.Generator, size: int
) -> Array:
    """Draw n - 1 of each stratum's n units with replacement, and return counts (size, units).

    Units outside the domain are drawn but not counted.
    """
    n, order = unit_counts.round().astype(int), strata.argsort(kind="stable")
    domain_counts = np.bincount(strata, frequencies, len(n)).round().astype(int)
    if n.sum() > 20 * len(strata):
        # With large frequency weights, draw multinomial counts instead of individuals.
        multipliers = np.zeros((size, len(strata)))
        members = np.split(order, np.bincount(strata, minlength=len(n)).cumsum())
        for h in np.flatnonzero(domain_counts):
            counts = np.append(frequencies[members[h]], n[h] - domain_counts[h])
            multipliers[:, members[h]] = resample_counts(counts, n[h] - 1, rng, size)[:, :-1]
        return multipliers
    in_domain = np.arange(n.sum()) < np.repeat(n.cumsum() - n + domain_counts, n)
    unit = np.full(n.sum(), len(strata))
    unit[in_domain] = np.repeat(order, frequencies[order].round().astype(int))
    stratum = np.repeat(np.arange(len(n)), np.maximum(n - 1, 0))
    draws = (rng.random((size, len(stratum))) * n[stratum]).astype(int) + (n.cumsum() - n)[stratum]
    return _count_codes(unit[draws], len(strata) + 1)[:, :-1]


@storage.saved("sampling", "counts unit survey scale factor")
@dataclass(frozen=True)
class SamplingDesign:
    """Independent respondents, or clusters of them, or a survey design.

    Attributes
    ----------
    counts : ndarray
        The frequency weight of each row.
    unit : ndarray or None
        Each row's cluster. Without clusters, each respondent is a unit.
    survey : SurveyRows or None
        The design, whose weights are divided by `scale`.
    factor : float
        A small-sample correction factor of the covariance.
    """

    counts: Array
    unit: Array | None = None
    survey: SurveyRows | None = None
    scale: float = 1.0
    factor: float = 1.0

    @classmethod
    def from_respondents(cls, respondents: Respondents) -> SamplingDesign:
        """Build the design from ``respondents.survey``, or assume independent rows without one."""
        survey = respondents.survey
        return cls(respondents.counts, survey.unit if survey else None, survey, respondents.scale)

    @property
    def describes_population(self) -> bool:
        """Whether the variance of an average includes the sampling variance of the covariates."""
        return self.survey is not None

    @property
    def is_independent(self) -> bool:
        """Whether respondents are independent and equally weighted, as a likelihood assumes."""
        return self.unit is None and self.survey is None

    @property
    def df(self) -> float | None:
        """The design's degrees of freedom: the number of units minus that of non-empty strata."""
        if self.survey is None and self.unit is None:
            return None
        strata, frequencies = self._units
        if self.survey is not None and (self.survey.fraction[self.survey.stratum] == 1).all():
            # A census has only randomization variance, which is independent across respondents.
            return max(float(self.counts.sum() - 1), 1)
        stratum_count = (
            1 if self.survey is None else np.count_nonzero(np.bincount(strata, frequencies))
        )
        return max(float(frequencies.sum() - stratum_count), 1)

    def compute_domain_df(self, codes: Array, group_count: int) -> Array | None:
        """Return each group's cluster count minus its stratum count, or 0 with one cluster.

        It is None if there are no clusters, or in a census, which has only randomization variance.
        """
        if self.unit is None or (self.survey is not None and (self.survey.fraction == 1).all()):
            return None

        def count_distinct(indices: Array) -> Array:
            pairs = find_patterns([codes, indices], exact=True)
            return np.bincount(pairs.select(codes), minlength=group_count)

        unit_counts = count_distinct(self.unit)
        stratum_counts = count_distinct(self._units[0][self.unit])
        return np.where(unit_counts > 1, np.maximum(unit_counts - stratum_counts, 1), 0)

    @cached_property
    def weights(self) -> Array:
        """The weight of one respondent in each row."""
        return (
            np.ones(len(self.counts)) if self.survey is None else self.survey.weights / self.scale
        )

    @property
    def noise_weights(self) -> Array | None:
        """Row weights of the randomization variance that the finite population correction omits."""
        if self.survey is None or not self.survey.fraction.any():
            return None
        return self.survey.fraction[self.survey.stratum] * self.counts * self.weights**2

    @cached_property
    def _units(self) -> tuple[Array, Array]:
        """Each unit's stratum index and frequency, as two arrays of shape (units,)."""
        stratum = np.zeros(len(self.counts), int) if self.survey is None else self.survey.stratum
        if self.unit is None:
            return stratum, self.counts
        strata = np.zeros(self.unit.max() + 1, dtype=int)
        strata[self.unit] = stratum
        return strata, (np.bincount(self.unit) > 0).astype(float)

    def compute_meat(self, values: Any) -> Array:
        """Return the covariance (k, k) of the weighted total of `values`, of shape (rows, k).

        Each row is one respondent's contribution. `values` may be sparse.
        """
        strata, frequencies = self._units
        # Without clusters the rows are the units, and their weights are applied without a copy.
        totals, unit_weights = values, self.weights
        if self.unit is not None:
            totals = (
                make_summation_matrix(self.unit, self.counts * self.weights, len(strata)) @ values
            )
            unit_weights = np.ones(len(strata))
        if self.survey is None:
            return self.factor * sum_outer_products(totals, frequencies)
        n = self.survey.unit_counts
        factors = (1 - self.survey.fraction) * n / np.maximum(n - 1, 1)
        sums = make_summation_matrix(strata, frequencies * unit_weights, len(n)) @ totals
        centring = np.where(n > 1, factors / np.maximum(n, 1), 0)
        meat = sum_outer_products(
            totals, frequencies * unit_weights**2 * factors[strata]
        ) - sum_outer_products(sums, centring)
        if (singleton_factors := factors * (n == 1)).any():
            # The unit of a singleton stratum is centred at the grand mean.
            mean = np.ones(len(n)) @ sums / n.sum()
            shift = np.outer(singleton_factors.sum() / 2 * mean - singleton_factors @ sums, mean)
            meat += shift + shift.T
        return meat

    def remove_fpc(self) -> SamplingDesign:
        """Return a copy without the finite population correction, for model-based tests."""
        if self.survey is None:
            return self
        return replace(self, survey=replace(self.survey, fraction=0 * self.survey.fraction))

    def attach_device_noise(self, influence: Array, noise: Array) -> SamplingDesign:
        """Return a copy that stores the proportion of the variance due to randomization.

        `influence` has the shape (rows, k), and `noise` is the randomization covariance (k, k),
        summed with :attr:`noise_weights`. Replicate weights can restore only one proportion for
        all parameters, so the largest generalized eigenvalue is used.
        """
        if self.survey is None or self.noise_weights is None:
            return self
        total = sum_outer_products(influence, self.noise_weights)
        proportion = linalg.eigvals(linalg.pinvh(total, rtol=1e-10) @ noise).real.max()
        proportion = float(np.clip(proportion, 0, 1)) if total.any() else 1.0
        return replace(self, survey=replace(self.survey, noise_proportion=proportion))

    def generate_replicates(self, rng: np.random.Generator, size: int) -> Array:
        """Return the rows' weights in `size` bootstrap replicates, as (replicates, rows)."""
        strata, frequencies = self._units
        if (survey := self.survey) is None:
            multipliers = resample_counts(frequencies, round(frequencies.sum()), rng, size)
            return multipliers if self.unit is None else multipliers[:, self.unit] * self.counts
        # Rao and Wu's rescaled bootstrap. A singleton stratum gets a factor of variance 1.
        n = survey.unit_counts[strata]
        multipliers = _resample_strata(strata, frequencies, survey.unit_counts, rng, size)
        multipliers *= n / np.maximum(n - 1, 1)
        multipliers[:, n == 1] = rng.exponential(size=(size, (n == 1).sum())) * frequencies[n == 1]
        if survey.fraction.any():
            multipliers = frequencies + np.sqrt(1 - survey.fraction[strata]) * (
                multipliers - frequencies
            )
        # A replicate with no unit in the domain has no estimate, and is redrawn.
        while len(empty := np.flatnonzero(~multipliers.any(axis=1))):
            redrawn = _resample_strata(strata, frequencies, survey.unit_counts, rng, len(empty))
            multipliers[empty] = redrawn * n / np.maximum(n - 1, 1)
        multipliers = multipliers if self.unit is None else multipliers[:, self.unit] * self.counts
        noise = survey.noise_proportion * survey.fraction[survey.stratum]
        if (has_noise := noise > 1e-12).any():
            # Gamma weights restore the randomization variance that the correction removed.
            multipliers[:, has_noise] = rng.gamma(
                multipliers[:, has_noise] / noise[has_noise], noise[has_noise]
            )
        return multipliers * self.weights


def read_clusters(respondents: Respondents, groups: Any) -> Array:
    """Return each row's cluster index, from the argument `groups`."""
    return factorize_clusters(respondents.read_column(groups, "groups"))[0]


def factorize_clusters(column: Column) -> tuple[Array, list[Any]]:
    """Return each row's cluster index, and the clusters' labels."""
    codes, labels = column.factorize_groups()
    if column.missing.any():
        raise ValueError(f"groups ({column.name}) is missing in {column.missing.sum():,} rows.")
    if len(labels) < 2:
        raise ValueError(f"groups ({column.name}) needs 2 clusters or more, but has 1.")
    return codes, labels


def read_sampling(
    respondents: Respondents,
    cov_type: str | None,
    cov_kwds: Mapping[str, Any] | None,
    parameter_count: int,
) -> tuple[str, SamplingDesign | None]:
    """Return the covariance type, and for a sandwich covariance the sampling design."""
    if (survey := respondents.survey) is not None:
        if cov_type not in (None, "survey", "expected", "survey-expected") or cov_kwds:
            raise ValueError(
                f"cov_type={describe_value(cov_type)} and cov_kwds do not apply: with survey=, the "
                "design gives the covariance. Put the clusters in Survey(psu=...)."
            )
        is_one_cluster = survey.unit is not None and not np.ptp(survey.unit)
        if is_one_cluster and survey.fraction[survey.stratum[0]] < 1:
            raise ValueError(
                f"All {respondents.nobs:,.0f} respondents are in one cluster, so the variance "
                "between clusters cannot be estimated. To describe this cluster alone, pass only "
                "its rows, and omit psu=."
            )
        name = "survey" if cov_type in (None, "survey") else "survey-expected"
        return name, SamplingDesign.from_respondents(respondents)
    options = dict(cov_kwds or {})
    cov_type = "nonrobust" if cov_type is None or cov_type == "observed" else cov_type
    cov_type = cov_type.upper() if cov_type in ("hc0", "hc1") else cov_type
    check_choice("cov_type", cov_type, [name for name in COV_LABELS if "survey" not in name])
    valid = ("groups", "use_correction") if cov_type == "cluster" else ()
    check_keywords(f"cov_kwds for cov_type={cov_type!r}", options, valid)
    if cov_type in ("nonrobust", "expected"):
        return cov_type, None
    n = respondents.nobs
    if cov_type != "cluster":
        factor = n / max(n - parameter_count, 1) if cov_type == "HC1" else 1.0
        return cov_type, SamplingDesign(respondents.counts, factor=factor)
    if options.get("groups") is None:
        raise ValueError("cov_type='cluster' needs the clusters: cov_kwds={'groups': 'column'}.")
    unit = read_clusters(respondents, options["groups"])
    cluster_count = int(unit.max()) + 1
    factor = (
        cluster_count / (cluster_count - 1) * (n - 1) / max(n - parameter_count, 1)
        if options.get("use_correction", True)
        else 1
    )
    return cov_type, SamplingDesign(respondents.counts, unit, factor=factor)
