"""An estimate: the solution, its covariance and its status."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rrmodels import storage
from rrmodels.data.respondents import Respondents
from rrmodels.sampling.design import SamplingDesign
from rrmodels.validation import Array


@storage.saved(
    "fit",
    "params cov bread level status llf cov_type cov_label estimator retvals df prior_sd "
    "sampling weights facts notes used",
)
@dataclass(frozen=True)
class Estimate:
    """An estimate, in the solvers' coordinates.

    Attributes
    ----------
    params, cov : ndarray
    bread : ndarray
        The inverse information.
    null_space : ndarray
        The directions, as columns, in which the information is singular. `cov` excludes them.
    status : str
    llf : float or None
        None if the estimator does not maximize a true likelihood.
    cov_type, cov_label : str
    estimator : str
        The estimator's label in the summary.
    retvals : dict
        The solver's convergence diagnostics.
    df : float or None
        The degrees of freedom of t and F tests, if the sampling design defines them.
    prior_sd : float or None
    sampling : SamplingDesign or None
        The sampling design of a sandwich covariance.
    weights : ndarray or None
        The rows' weights, if they differ from the sample's.
    metadata, notes : list
        The (label, value) pairs of the summary's header, and the notes of its footer.
    full_sample : Respondents or None
        The complete and incomplete cases, without their rows, after weighting or imputation.
    """

    params: Array
    cov: Array
    bread: Array
    null_space: Array
    status: str
    llf: float | None
    cov_type: str
    cov_label: str
    estimator: str
    retvals: dict[str, Any]
    df: float | None = None
    prior_sd: float | None = None
    sampling: SamplingDesign | None = None
    weights: Array | None = None
    metadata: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    full_sample: Respondents | None = None

    def remove_rows(self) -> Estimate:
        """Return a copy that holds no respondent's row."""
        return replace(self, sampling=None, weights=None)


class FitSettings(NamedTuple):
    """The covariance type, the sampling design of a sandwich, and the SD of any prior."""

    cov_type: str
    sampling: SamplingDesign | None
    prior_sd: float | None = None
