"""The interface of a model's optional features, such as items or a random intercept."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from rrmodels.data.arms import Arms
from rrmodels.data.columns import Column
from rrmodels.data.covariates import Covariates
from rrmodels.data.patterns import Patterns
from rrmodels.data.respondents import Respondents
from rrmodels.data.rows import RowReader
from rrmodels.data.sample import Sample
from rrmodels.data.scope import Scope
from rrmodels.data.source import DataSource
from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.parameters import Parameters
from rrmodels.likelihood.category_models import CategoryModel
from rrmodels.likelihood.mixture import Likelihood, MeasurementModel
from rrmodels.solvers.multistart import SearchResult
from rrmodels.solvers.options import SolverOptions
from rrmodels.validation import Array

FPC_NOTE = "The errors take no credit for the finite population, and so are conservative."
type Maximizer = Callable[[Likelihood, Array, SolverOptions], SearchResult]
#: The second step of reading a component: it takes a sample, and its rows' indices in the frame.
type ComponentBuilder = Callable[[Sample, Array | slice], Component]


@dataclass
class ModelInput:
    """What a component reads its columns from.

    Attributes
    ----------
    source : DataSource
    rows : RowReader
    options : dict
        The model's keywords, with their defaults.
    make_design : callable
    settings : dict
        The keywords of `make_design`, with the starting values of `unknown_names`.
    unknown_names : list of str
    arms : Arms
        The designs of all rows. They are set after :meth:`Component.prepare`.
    """

    source: DataSource
    rows: RowReader
    options: dict[str, Any]
    make_design: Callable[..., Any]
    settings: dict[str, Any]
    unknown_names: list[str]
    arms: Arms = field(init=False)

    @property
    def scope(self) -> Scope:
        """The caller's variables."""
        return self.source.scope or Scope()


class Component:
    """A saved dataclass that adds a factor to the row likelihood, or integrates over it.

    Every method but :meth:`read` has a default that leaves the model as it is. The arguments
    `spec` and `analysis` are the :class:`ModelSpec` and the :class:`FittedAnalysis` that hold it.
    """

    #: The keyword that adds the component to a model, and its name in the compatibility table.
    keyword: ClassVar[str]
    #: Further keywords that only this component reads.
    option_names: ClassVar[tuple[str, ...]] = ()
    #: Whether it reads a value for each row, which a table of counts does not have.
    needs_rows: ClassVar[bool] = True
    #: Whether :meth:`integrate` replaces the sum over rows.
    is_integrator: ClassVar[bool] = False
    #: Whether the trait needs a link function even without covariates.
    needs_regression: ClassVar[bool] = False
    #: Whether its observations can identify how respondents depart from the design.
    measures_truth: ClassVar[bool] = False
    #: The fields that ``fit`` accepts as keywords.
    fit_option_names: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def is_requested(cls, model_input: ModelInput) -> bool:
        """Return whether the user's arguments add the component."""
        return model_input.options.get(cls.keyword) is not None

    @classmethod
    def prepare(cls, model_input: ModelInput) -> None:
        """Change the formula or the options before anything is read."""

    @classmethod
    def read(cls, model_input: ModelInput) -> ComponentBuilder:
        """Read and require the component's columns. Return the step that selects its rows."""
        raise NotImplementedError

    def adjust_sample(self, sample: Sample) -> Sample:
        """Return the sample that the model is to use. An integrator removes any fpc.

        Under an integrator, the device's noise is not separable from the sampling variance.
        """
        if not self.is_integrator or (survey := sample.respondents.survey) is None:
            return sample
        survey = replace(survey, fraction=0 * survey.fraction)
        return replace(sample, respondents=replace(sample.respondents, survey=survey))

    def check_spec(self, spec: Any) -> None:
        """Raise if the complete model is not identified or not valid."""

    @property
    def features(self) -> set[str]:
        """The component's names in the compatibility table."""
        return {self.keyword}

    @property
    def observed_names(self) -> list[str]:
        """The observations that the component adds to the likelihood."""
        return []

    @property
    def covariate_blocks(self) -> list[Covariates]:
        """The covariates of the component's own formulas."""
        return []

    @property
    def boundary_parameters(self) -> dict[str, bool]:
        """The quantities that a model without the component fixes at 0, and if each has slopes."""
        return {}

    @property
    def has_known_designs(self) -> bool:
        """Whether the matrices of the sample's designs are known, and not starting values."""
        return True

    @property
    def footer(self) -> dict[str, str]:
        """Labelled values for the footer of a table of fits."""
        return {}

    @property
    def variance_names(self) -> list[str]:
        """The parameters that have no Wald test, although they have a standard error."""
        return []

    def get_observed_columns(self) -> list[Column]:
        """Return the fully observed columns, as predictors of being a complete case."""
        return []

    def get_extras(self, row_count: int) -> dict[str, Array]:
        """Return the per-row arrays that the measurement model reads from its cells."""
        return {}

    def read_new(self, rows: RowReader) -> Callable[[], dict[str, Array]]:
        """Require the component's columns in new `rows`. Return the step that gives the extras."""
        return dict

    def remove_rows(self, sample: Sample) -> Self:
        """Return a copy that holds no respondent's row, as `sample` does not."""
        return self

    def build_measurement(self, sample: Sample) -> MeasurementModel | None:
        """Return the component's factor in the row likelihood."""
        return None

    def build_parameters(self) -> Parameters:
        """Return the component's parameters. They are unbounded unless it has a measurement."""
        return Parameters.from_names([])

    def compute_start(self, sample: Sample) -> Array:
        """Return starting values of those parameters, inside their range."""
        return np.empty(0)

    def wrap_category_model(
        self, model: CategoryModel, parameters: Parameters
    ) -> tuple[CategoryModel, Parameters]:
        """Return the category model of the population, given the conditional `model`."""
        return model, parameters

    def integrate(self, spec: Any) -> tuple[Likelihood, Patterns]:
        """Return the likelihood of the entire sample, and each row's cell in it."""
        raise NotImplementedError

    def simulate(self, spec: Any, params: Array, rng: np.random.Generator) -> Likelihood:
        """Return the likelihood of a simulated survey. Only an integrator implements this."""
        raise NotImplementedError

    def resolve_clusters(self, respondents: Respondents, groups: Any) -> Any:
        """Return the clusters of a sandwich or a bootstrap, given the user's `groups` or None."""
        return groups

    def extend_starts(self, spec: Any, starts: Array) -> Array:
        """Return the starting values to use in place of `starts`, (starts, parameters)."""
        return starts

    def maximize(
        self,
        spec: Any,
        inner: Maximizer,
        likelihood: Likelihood,
        starts: Array,
        options: SolverOptions,
    ) -> SearchResult:
        """Maximize `likelihood`, where `inner` is the search without this component."""
        return inner(likelihood, starts, options)

    def annotate(self, spec: Any, estimate: Estimate) -> Estimate:
        """Add the component's diagnostics to a new `estimate`."""
        return estimate

    def check_nests(self, other: Any) -> None:
        """Raise unless the same component of the restricted spec `other` is a special case."""

    def choose_intervals(self, analysis: Any, methods: Array) -> None:
        """Set entries of `methods`, each parameter's default interval, to "logit" or "profile"."""

    def compute_profile_limits(
        self, analysis: Any, inner: Callable[[Array], Array], indices: Array
    ) -> Array:
        """Return the profile limits of the parameters `indices`, which `inner` computes."""
        return inner(indices)

    def diagnose(self, analysis: Any) -> str | None:
        """Return the component's explanation of a diverged fit, if it has one."""
        return None
