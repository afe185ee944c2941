"""The interfaces of an estimand, and of the analyses that estimate it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rrmodels.data.respondents import Respondents
from rrmodels.designs.design import make_label_index
from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.estimate_tables import make_estimate_table
from rrmodels.inference.intervals import compute_wald_limits
from rrmodels.inference.snapshot import SummarySnapshot
from rrmodels.likelihood.category_models import CategoryModel
from rrmodels.sampling.design import SamplingDesign
from rrmodels.validation import Array, check_alpha


class Estimates(NamedTuple):
    """Point estimates and standard errors, and confidence limits on a further last axis."""

    value: Array
    std_err: Array
    limits: Array


def make_wald_estimates(value: Array, std_err: Array, critical: Array | float) -> Estimates:
    """Return `value` and `std_err` with their Wald limits."""
    return Estimates(value, std_err, compute_wald_limits(value, std_err, critical))


class Estimand(ABC):
    """A vector of quantities, defined once for every kind of analysis."""

    #: The label of each quantity.
    index: pd.Index
    #: Whether :meth:`compute_values` takes the public parameters in place of the solvers'.
    takes_public_params = False
    #: Whether the quantities depend on the row weights.
    is_weighted = False
    #: If the quantities depend on the rows and not on the parameters, how those rows were sampled.
    row_sampling: SamplingDesign | None = None

    @abstractmethod
    def compute_values(self, params: Array, weights: Array | None = None) -> Array:
        """Return the (draws, quantities) at `params`, (draws, parameters), and row `weights`."""

    @abstractmethod
    def summarize_fit(self, analysis: Any, alpha: float | None) -> Estimates:
        """Estimate from a :class:`FittedAnalysis`. If `alpha` is None, the limits may be NaN."""


class Analysis(ABC):
    """A model specification with the uncertainty of its parameters: a covariance, or draws."""

    spec: ModelSpec
    #: None for a posterior.
    estimate: Any
    snapshot: SummarySnapshot | None = None

    @abstractmethod
    def summarize(self, estimand: Estimand, alpha: float | None) -> Estimates:
        """Estimate `estimand`, with limits at the level ``1 - alpha`` unless `alpha` is None."""

    def tabulate(self, estimand: Estimand, alpha: float) -> pd.DataFrame:
        """Return the estimate table of `estimand`."""
        check_alpha(alpha)
        return make_estimate_table(*self.summarize(estimand, alpha), estimand.index)

    @property
    def sampling(self) -> SamplingDesign | None:
        """The sampling design of a sandwich or a bootstrap."""
        return self.estimate and self.estimate.sampling

    @property
    def weights(self) -> Array:
        """The weight of each row."""
        weights = self.estimate and self.estimate.weights
        return self.spec.respondents.weights if weights is None else weights

    @property
    def respondents(self) -> Respondents:
        """The respondents used, which include the incomplete cases after IPW or imputation."""
        full_sample = self.estimate and self.estimate.full_sample
        return self.spec.respondents if full_sample is None else full_sample


def get_reported_scores(spec: ModelSpec) -> tuple[Array, pd.Index | None]:
    """Return the indicators (categories, truths) that tables report, and labels if several."""
    if "scrambled" in spec.features:
        return np.ones((1, 1)), None
    if len(truths := spec.sample.arms.truths) == 2:
        return np.array([[0.0, 1]]), None
    return np.eye(len(truths)), make_label_index(truths, "truth")


def compute_expected_scores(
    model: CategoryModel, params: Array, exog: Array, scores: Array
) -> Iterator[Array]:
    """Yield the mean of `scores` in each row, as (rows, draws, scores), in batches of draws."""
    step = max(1, 100_000 // max(1, len(exog) * model.truth_count))
    for start in range(0, len(params), step):
        batch = params[start : start + step, : model.size]
        yield np.tensordot(scores, model.compute_probabilities(batch, exog), 1).T


def find_ratio_indices(spec: ModelSpec) -> list[int]:
    """Return the indices of the parameters whose exponential is an odds ratio."""
    is_logit = spec.category_model.label.endswith("logit")
    start = 0 if is_logit else len(spec.trait_parameters.slopes)
    return spec.parameters.slopes[start:] if spec.supports("estimands") else []
