"""The specification of a model: a sample, a category model, and any components."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from scipy import linalg

from rrmodels import compatibility, storage
from rrmodels.data.answer_source import AnswerSource
from rrmodels.data.covariates import Covariates
from rrmodels.data.patterns import Patterns, find_patterns
from rrmodels.data.respondents import Respondents
from rrmodels.data.sample import Sample
from rrmodels.estimation.component import Component, Maximizer
from rrmodels.estimation.parameters import Parameters
from rrmodels.likelihood.category_models import (
    BinaryModel,
    CategoryModel,
    CumulativeModel,
    MultinomialModel,
    SimplexModel,
)
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.information import compute_device_noise, compute_expected_information
from rrmodels.likelihood.links import LINKS
from rrmodels.likelihood.mixture import Likelihood, MeasurementModel
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.sampling.design import SamplingDesign
from rrmodels.solvers import multistart
from rrmodels.solvers.multistart import SearchResult
from rrmodels.solvers.newton import Solution
from rrmodels.solvers.options import DEFAULT_OPTIONS, SolverOptions
from rrmodels.validation import Array

#: The saved fields of a specification.
SPEC_FIELDS = "sample source title is_labelled link slopes components simplex_names is_null"


@storage.saved("spec", SPEC_FIELDS)
@dataclass(frozen=True)
class ModelSpec:
    """A likelihood to maximize, with its starting values and the names of its parameters.

    The solvers' parameters are the category model's, followed by each component's.

    Attributes
    ----------
    sample : Sample
    source : AnswerSource
    title : str
        The name of the model's class.
    is_labelled : bool
        Whether results are pandas objects.
    link, slopes : str
    components : tuple of Component
    simplex_names : list of str or None
        The names of the truths' probabilities in a model without covariates, if not the default.
    is_null : bool
        Whether the sample's covariates are ignored.
    restriction : CategoryModel or None
        A category model to use in place of the one that the sample implies.
    """

    sample: Sample
    source: AnswerSource
    title: str
    is_labelled: bool
    link: str = "logit"
    slopes: str = "higher"
    components: tuple[Component, ...] = ()
    simplex_names: list[str] | None = None
    is_null: bool = False
    restriction: CategoryModel | None = storage.transient()

    @property
    def respondents(self) -> Respondents:
        """The complete rows."""
        return self.sample.respondents

    @property
    def covariates(self) -> Covariates | None:
        """The covariates of the trait."""
        return None if self.is_null else self.respondents.covariates

    @cached_property
    def features(self) -> frozenset[str]:
        """The model's names in the compatibility table."""
        arms, covariates = self.sample.arms, self.covariates
        conditions = {
            "scrambled": not arms.answers,
            "unordered": arms.answers and not arms.ordered and len(arms.truths) > 2,
            "survey": self.respondents.survey,
            "covariates": covariates and self.has_covariates,
        }
        names = {name for name, holds in conditions.items() if holds}
        return frozenset(names.union(*(component.features for component in self.components)))

    def supports(self, operation: str) -> bool:
        """Return whether the compatibility table allows `operation`."""
        return compatibility.is_compatible(self.features, operation)

    def check_supports(self, operation: str) -> None:
        """Raise the compatibility table's error for `operation`, if it has one."""
        override = self.get_component("override")
        detail = f" {self.title} overrides {', '.join(override.methods)}." if override else ""
        compatibility.check_compatibility(self.features, operation, detail)

    def get_component(self, keyword: str) -> Any:
        """Return the component that `keyword` added, or None."""
        return next((c for c in self.components if c.keyword == keyword), None)

    @cached_property
    def _reduced_specs(self) -> dict[str, Self]:
        return {}

    def remove_component(self, keyword: str) -> Self:
        """Return the model without the component `keyword`."""
        if self.get_component(keyword) is None:
            return self
        if keyword not in self._reduced_specs:
            others = tuple(c for c in self.components if c.keyword != keyword)
            self._reduced_specs[keyword] = replace(self, components=others)
        return self._reduced_specs[keyword]

    @property
    def answer_spec(self) -> Self:
        """The model of the masked answers alone."""
        spec = self
        for keyword, model in self.measurements.items():
            spec = spec if model.explains_answer else spec.remove_component(keyword)
        return spec

    @cached_property
    def null_spec(self) -> Self:
        """The null model, in which the trait depends on no covariate."""
        arms, link = self.sample.arms, LINKS[self.link]
        model: CategoryModel | None = None
        if any(component.needs_regression for component in self.components):
            model = BinaryModel(link, 1)
            if arms.ordered:
                model = CumulativeModel(link, len(arms.truths), 0)
        return replace(self, is_null=True, restriction=model)

    def replace_component(self, component: Component) -> Self:
        """Return the model with `component` in place of the one that has its keyword."""
        components = (component if c.keyword == component.keyword else c for c in self.components)
        return replace(self, components=tuple(components))

    def remove_rows(self) -> Self:
        """Return a copy that holds no respondent's row."""
        sample, source = self.sample.remove_rows(), self.source.remove_rows()
        components = tuple(component.remove_rows(sample) for component in self.components)
        return replace(self, sample=sample, source=source, components=components)

    def _choose_category_model(self) -> tuple[CategoryModel, Parameters]:
        """Return the category model given any random effects, and its parameters."""
        arms, covariates, link = self.sample.arms, self.covariates, LINKS[self.link]
        count, model = len(arms.truths), self.restriction
        if model is not None:
            return model, Parameters.from_names([f"restricted{j}" for j in range(model.size)])
        if self.slopes == "lower" and not arms.ordered:
            raise ValueError("slopes='lower' applies only to a design whose truths are ordered.")
        if covariates is None:
            if self.simplex_names:
                return SimplexModel(count), Parameters.from_names(self.simplex_names)
            return SimplexModel(count), Parameters.from_truths(arms.truths)
        width, sign = len(covariates.names), 1 if self.slopes == "higher" else -1
        if arms.ordered:
            parameters = Parameters.from_cumulative(covariates, count - 1, sign)
            return CumulativeModel(link, count, width), parameters
        if count == 2:
            return BinaryModel(link, width), Parameters.from_regression(covariates)
        if self.link != "logit":
            raise ValueError(
                f"link={self.link!r} needs a binary or an ordered trait. Use link='logit'."
            )
        parameters = Parameters.from_multinomial(covariates, arms.truths[1:])
        return MultinomialModel(count, width), parameters

    @cached_property
    def _trait(self) -> tuple[CategoryModel, Parameters]:
        trait = self._choose_category_model()
        for component in self.components:
            trait = component.wrap_category_model(*trait)
        return trait

    @property
    def category_model(self) -> CategoryModel:
        """How the probabilities of the truths in the population depend on the covariates."""
        return self._trait[0]

    @property
    def trait_parameters(self) -> Parameters:
        """The category model's parameters."""
        return self._trait[1]

    @cached_property
    def _blocks(self) -> dict[str, tuple[Parameters, MeasurementModel | None]]:
        return {
            c.keyword: (c.build_parameters(), c.build_measurement(self.sample))
            for c in self.components
        }

    @cached_property
    def parameters(self) -> Parameters:
        """All parameters."""
        blocks = (parameters for parameters, _ in self._blocks.values() if parameters.names)
        return Parameters.join([self.trait_parameters, *blocks])

    @property
    def measurements(self) -> dict[str, Any]:
        """The components' factors in the row likelihood, by keyword."""
        return {keyword: model for keyword, (_, model) in self._blocks.items() if model}

    @cached_property
    def slices(self) -> dict[str, slice]:
        """The indices of each component's parameters among the solvers', by keyword."""
        sizes = (len(parameters.offset) for parameters, _ in self._blocks.values())
        edges = pairwise(accumulate(sizes, initial=self.category_model.size))
        return {keyword: slice(*edge) for keyword, edge in zip(self._blocks, edges, strict=True)}

    def select_params(self, params: Array, reduced: ModelSpec) -> Array:
        """Return those of the solvers' `params` that `reduced`, with fewer measurements, has."""
        blocks = (params[self.slices[keyword]] for keyword in reduced.slices)
        return np.concatenate([params[: self.category_model.size], *blocks])

    @cached_property
    def space(self) -> ParameterSpace:
        """The range of the solvers' parameters."""
        spaces = (
            model.space if model else ParameterSpace.make_real(len(parameters.names))
            for parameters, model in self._blocks.values()
            if parameters.names
        )
        return ParameterSpace.join([self.category_model.space, *spaces])

    @property
    def is_answer_only(self) -> bool:
        """Whether the answers are independent, and follow the known designs alone."""
        return not self.components

    @cached_property
    def covariate_patterns(self) -> tuple[Array, Patterns]:
        """The distinct whitened covariate rows, and each row's index among them."""
        self.respondents.check_rows()
        if self.covariates is not None:
            return self.covariates.whitened, self.covariates.patterns
        codes = np.zeros(len(self.respondents), np.intp)
        return np.ones((1, self.category_model.column_count)), Patterns(codes, codes[:1])

    @property
    def integrator(self) -> Component | None:
        """The component that replaces the sum over rows, if there is one."""
        return next((c for c in reversed(self.components) if c.is_integrator), None)

    @cached_property
    def _integrated(self) -> tuple[Likelihood, Patterns]:
        if self.integrator:
            return self.integrator.integrate(self)
        sample, (exog, covariate_patterns) = self.sample, self.covariate_patterns
        extras = {**component.get_extras(len(sample.answer)) for component in self.components}
        patterns = Patterns()
        if (codes := covariate_patterns.codes) is not None:
            patterns = find_patterns([codes, sample.design, sample.answer, *extras.values()])
            exog = np.asfortranarray(exog[patterns.select(codes)])
        design, answer = patterns.select(sample.design)[None], patterns.select(sample.answer)[None]
        extras = {name: patterns.select(values) for name, values in extras.items()}
        cells = Cells(exog, sample.arms.matrices, design, answer, extras)
        weights, models = patterns.sum_rows(self.respondents.weights), self.measurements.values()
        return Likelihood(self.category_model, cells, weights[None], tuple(models)), patterns

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood, with the sample's weights."""
        return self._integrated[0]

    @property
    def patterns(self) -> Patterns:
        """Each row's cell in the likelihood."""
        return self._integrated[1]

    def build_likelihood(
        self, weights: Array | None = None, prior_sd: float | None = None
    ) -> Likelihood:
        """Return the likelihood with other row `weights`, or with a normal prior."""
        changes: dict[str, Any] = {}
        if weights is not None:
            changes["weights"] = np.atleast_2d(self.patterns.sum_rows(weights))
        if prior_sd is not None:
            models = self.category_model, *self.measurements.values()
            scales = (model.get_prior_scale() for model in models)
            precision = linalg.block_diag(*(scale.T @ scale for scale in scales)) / prior_sd**2
            changes["precision"] = np.pad(precision, (0, len(self.space.bounded) - len(precision)))
        return replace(self.likelihood, **changes) if changes else self.likelihood

    def compute_scores(self, params: Array) -> Array:
        """Return the gradient of one respondent in each row, as (rows, parameters)."""
        return self.patterns.expand(self.likelihood.compute_scores(params[None])[0])

    def compute_noise_meat(self, params: Array, sampling: SamplingDesign) -> Array:
        """Return the variance that the device causes and that the fpc of `sampling` removes."""
        if (weights := sampling.noise_weights) is None:
            return np.zeros((len(params), len(params)))
        cell_weights = self.patterns.sum_rows(weights)[None]
        return compute_device_noise(self.likelihood, params[None], cell_weights)[0]

    @property
    def has_constant(self) -> bool:
        """Whether the model contains the one in which the trait depends on no covariate."""
        if self.category_model.constant_count or self.covariates is None:
            return True
        # Whitened columns are orthonormal, so this is the squared norm of the projected constant.
        (exog, patterns), respondents = self.covariate_patterns, self.respondents
        means = patterns.sum_rows(respondents.counts) @ exog / respondents.nobs
        return bool(abs(means @ means - 1) < 1e-8)

    @property
    def has_covariates(self) -> bool:
        """Whether the truths' probabilities differ between rows."""
        covariates = self.covariates
        if covariates is None:
            return False
        is_varying = len(covariates.exog) > 1 if len(covariates.exog) else covariates.columns
        return len(covariates.names) > 1 or bool(is_varying)

    def resolve_clusters(self, groups: Any) -> Any:
        """Return the clusters of a sandwich or a bootstrap, given the user's `groups` or None."""
        for component in self.components:
            groups = component.resolve_clusters(self.respondents, groups)
        return groups

    def compute_trait_start(self, matrices: Array) -> Array:
        """Return the category model's start, if the answers follow `matrices`."""
        counts = self.sample.table
        # Least squares on the answers' proportions, kept away from the bounds.
        normal = np.einsum("d,dat,das->ts", counts.sum(axis=1), matrices, matrices)
        proportions = np.linalg.lstsq(normal, np.tensordot(counts, matrices, 2))[0]
        proportions = np.maximum(proportions, 0.05 / len(proportions))
        return self.category_model.compute_start(
            proportions / proportions.sum(), self.likelihood.constant
        )

    def compute_starts(self) -> Array:
        """Return starting values as (starts, parameters). The first is near the null model."""
        if override := self.get_component("override"):
            return override.extend_starts(self, self.remove_component("override").compute_starts())
        blocks = [component.compute_start(self.sample) for component in self.components]
        starts = np.concatenate([self.compute_trait_start(self.sample.arms.matrices), *blocks])[
            None
        ]
        for component in self.components:
            starts = component.extend_starts(self, starts)
        return starts

    def maximize(
        self, likelihood: Likelihood, starts: Array, options: SolverOptions = DEFAULT_OPTIONS
    ) -> SearchResult:
        """Maximize `likelihood` from `starts`, through each component's maximizer."""
        maximizer: Maximizer = multistart.maximize
        for component in self.components:
            maximizer = partial(component.maximize, self, maximizer)
        return maximizer(likelihood, starts, options)

    @cached_property
    def solution(self) -> Solution:
        """The maximum from the default starts, as a batch of one."""
        return self.maximize(self.likelihood, self.compute_starts()).best

    def maximize_loglike(self, description: str) -> float:
        """Return the maximum log-likelihood, or NaN with a warning about `description`."""
        return float(self.solution.discard_failures(description).value[0])

    def compute_information(self, params: Array) -> Array:
        """Return the expected information at `params`."""
        return compute_expected_information(self.likelihood, params[None])[0]
