"""The two-phase sampling design of a fit whose weights were estimated from the full sample."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rrmodels import storage
from rrmodels.data.sample import Sample
from rrmodels.estimation.missing.donors import Donors
from rrmodels.estimation.missing.selection import Selection
from rrmodels.sampling.design import SamplingDesign
from rrmodels.validation import Array


@storage.saved(
    "two-phase sampling", "counts unit survey scale factor sample whole adjustment n_imputations"
)
@dataclass(frozen=True, kw_only=True)
class TwoPhaseDesign(SamplingDesign):
    """A first-phase sample, whose complete cases are the second phase.

    The inherited fields describe the model's rows, with the respondent count that each represents.

    Attributes
    ----------
    sample : Sample
        Everyone who answered, without covariates.
    full_design : SamplingDesign
        The sampling design of the full sample.
    adjustment : Donors or Selection
        The map from the full sample's weights to those of the model's rows.
    n_imputations : int or None
    """

    sample: Sample
    full_design: SamplingDesign
    adjustment: Donors | Selection
    n_imputations: int | None = None

    @classmethod
    def from_adjustment(
        cls,
        sample: Sample,
        design: SamplingDesign,
        adjustment: Donors | Selection,
        rows: Array,
        n_imputations: int | None = None,
    ) -> TwoPhaseDesign:
        """Make the sampling of a model whose rows belong to the rows `rows` of the sample."""
        subset = take_rows(design, rows, adjustment.compute_weights() / design.weights[rows])
        fields = subset.counts, subset.unit, subset.survey, subset.scale, subset.factor
        two_phase = cls(*fields, sample=sample, full_design=design, adjustment=adjustment)
        return replace(two_phase, n_imputations=n_imputations)

    @property
    def describes_population(self) -> bool:
        """True: averages vary with the estimated weights."""
        return True

    @property
    def is_independent(self) -> bool:
        """False: the rows are not equally weighted."""
        return False

    @property
    def df(self) -> float | None:
        """The degrees of freedom of the full sample's design."""
        return self.full_design.df

    def remove_fpc(self) -> SamplingDesign:
        """Drop the finite population correction of the full sample too."""
        survey = super().remove_fpc().survey
        return replace(self, survey=survey, full_design=self.full_design.remove_fpc())

    def compute_meat(self, values: Any) -> Array:
        """Return the variance of the weighted total of `values`, allowing for the estimation."""
        influence = self.adjustment.compute_influence(values)
        meat = self.full_design.compute_meat(influence)
        if (census := self.full_design.noise_weights) is None:
            return meat
        # The fpc does not apply to the second phase, so restore that variance.
        complete, factors = self.adjustment.complete, self.adjustment.compute_factors()
        transferred = influence[complete] - values[: len(complete)]
        weights = census[complete] * factors / np.where(factors > 1 + 1e-6, factors - 1, np.inf)
        return meat + SamplingDesign(weights).compute_meat(transferred)

    def generate_replicates(self, rng: np.random.Generator, size: int) -> Array:
        """Resample the full sample, and estimate the weights again in each replicate."""
        weights, adjustment = self.full_design.generate_replicates(rng, size), self.adjustment
        if isinstance(adjustment, Selection):
            return adjustment.compute_replicate_weights(weights)
        if self.n_imputations is None:
            return adjustment.compute_replicate_weights(weights, rng)
        draws = self.n_imputations * self.full_design.counts[adjustment.recipient]
        return adjustment.compute_replicate_weights(weights, rng, draws)


def take_rows(sampling: SamplingDesign, rows: Array, counts: Array) -> SamplingDesign:
    """Return the sampling of `rows`, which may repeat, with new frequencies."""
    unit = None if sampling.unit is None else sampling.unit[rows]
    survey = sampling.survey and sampling.survey.take(rows)
    return SamplingDesign(counts, unit, survey, sampling.scale, sampling.factor)
