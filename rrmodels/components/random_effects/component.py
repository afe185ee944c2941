"""A normal random intercept, which integrates over the likelihood of each group's rows."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.components.random_effects.layout import Layout, build_layout
from rrmodels.components.random_effects.marginal import MAX_SD, MarginalModel
from rrmodels.components.random_effects.quadrature import GroupLikelihood
from rrmodels.data.patterns import Patterns
from rrmodels.data.respondents import Respondents
from rrmodels.data.sample import Sample
from rrmodels.data.survey import Survey
from rrmodels.designs.design import draw_categories, make_label_index
from rrmodels.estimation.component import (
    FPC_NOTE,
    Component,
    ComponentBuilder,
    Maximizer,
    ModelInput,
)
from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.parameters import Parameters
from rrmodels.estimation.simulation import draw_measurements
from rrmodels.exceptions import IdentificationError
from rrmodels.likelihood.category_models import CategoryModel
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.sampling.design import factorize_clusters, read_clusters
from rrmodels.solvers.multistart import LOGLIKE_TOLERANCE, SearchResult
from rrmodels.solvers.newton import CONVERGED, DIVERGED
from rrmodels.solvers.options import SolverOptions
from rrmodels.validation import Array

#: The name of the intercept's standard deviation.
SD_NAME = "sd_intercept"


def find_split_groups(groups: Array, values: Array) -> Array:
    """Return the groups within which `values` vary."""
    reference = np.empty(groups.max() + 1)
    reference[groups] = values
    return np.unique(groups[~np.isclose(reference[groups], values, rtol=1e-12, atol=0)])


@storage.saved("random intercept", "name codes group_count ignores_fpc")
@dataclass(frozen=True)
class RandomIntercept(Component):
    """An intercept that the rows of a group share.

    Attributes
    ----------
    name : str
        The column of the groups.
    codes : ndarray of int
        Each row's group.
    group_count : int
    ignores_fpc : bool
        Whether the survey had a finite population correction.
    labels : Index or None
        The groups' labels. They may identify people, so they are never saved.
    """

    keyword = "groups"
    is_integrator = needs_regression = True

    name: str
    codes: Array
    group_count: int
    ignores_fpc: bool
    labels: pd.Index | None = storage.transient()

    @classmethod
    def prepare(cls, model_input: ModelInput) -> None:
        """Add a constant to a model without covariates, and make the groups a survey's clusters."""
        source, options = model_input.source, model_input.options
        for code in (code for term in source.terms or () for code in term):
            if source.formula and (bar := re.fullmatch(r"[\w.]+ \| (.+)", code)):
                raise ValueError(
                    f"The formula holds ({code}), in the manner of lme4. Leave it out, and pass "
                    f"groups={bar[1]!r}. Only the intercept can be random."
                )
        if options["groups"] is None:
            raise TypeError("MixedRR needs the keyword groups: each row's person or cluster.")
        if isinstance(survey := options["survey"], Survey) and survey.psu is None:
            options["survey"] = replace(survey, psu=options["groups"])
        if source.terms is None:
            model_input.source = replace(source, terms=((),))

    @classmethod
    def read(cls, model_input: ModelInput) -> ComponentBuilder:
        """Require each row's group."""
        rows = model_input.rows
        column = rows.require_column(rows.read_column(model_input.options["groups"], "groups"))

        def build(sample: Sample, indices: Array | slice) -> RandomIntercept:
            codes, labels = factorize_clusters(column.take(indices))
            survey, index = sample.respondents.survey, make_label_index(labels, column.name)
            has_fpc = bool(survey and survey.fraction.any())
            return cls(column.name, codes, len(labels), has_fpc, index)

        return build

    def check_spec(self, spec: Any) -> None:
        """Raise unless the groups have several answers, and are units of any survey."""
        if self.group_count == round(spec.respondents.nobs):
            raise IdentificationError(
                f"Every group of {self.name} has one answer, so nothing shows how alike a "
                "group's answers are. Give each answer its own row, or use RRModel."
            )
        if (survey := spec.respondents.survey) is None:
            return
        for rule, values in [
            ("have one sampling weight", survey.weights),
            ("lie within one stratum and one first-stage cluster", survey.unit),
        ]:
            if len(split := find_split_groups(self.codes, values)):
                raise ValueError(
                    f"With survey=, each group must {rule}, but {len(split):,} groups of "
                    f"{self.name} do not. RRModel takes any survey, and gives "
                    "population-averaged coefficients."
                )

    @property
    def boundary_parameters(self) -> dict[str, bool]:
        """The SD."""
        return {SD_NAME: False}

    @property
    def variance_names(self) -> list[str]:
        """The SD."""
        return [SD_NAME]

    @property
    def footer(self) -> dict[str, str]:
        """The number of groups."""
        return {"Groups": f"{self.group_count:,}"}

    def remove_rows(self, sample: Sample) -> RandomIntercept:
        """Return a copy that holds no respondent's row."""
        return replace(self, codes=np.empty(0, dtype=np.intp), labels=None)

    def wrap_category_model(
        self, model: Any, parameters: Parameters
    ) -> tuple[CategoryModel, Parameters]:
        """Average `model` over the intercept. The SD is the solvers' first parameter."""
        joined = Parameters.join([parameters, Parameters.from_names([SD_NAME])])
        matrix, inverse = np.roll(joined.matrix, 1, axis=1), np.roll(joined.inverse, 1, axis=0)
        return MarginalModel(model), replace(joined, matrix=matrix, inverse=inverse)

    def integrate(self, spec: Any) -> tuple[Likelihood, Patterns]:
        """Return the likelihood of the groups, by quadrature over that of their rows."""
        rows, respondents = spec.remove_component(self.keyword), spec.respondents
        layout = build_layout(rows.likelihood.cells, rows.patterns, self.codes, respondents.counts)
        return _build_group_likelihood(spec, layout, respondents.weights), layout.patterns

    def simulate(self, spec: Any, params: Array, rng: np.random.Generator) -> Likelihood:
        """Draw new intercepts and observations, with the covariates and designs held fixed."""
        rows, model = spec.remove_component(self.keyword), spec.category_model
        indices = np.repeat(np.arange(len(self.codes)), spec.respondents.counts.astype(int))
        cells = rows.likelihood.cells.take(rows.patterns.get_codes(len(self.codes))[indices])
        nodes = rng.standard_normal(self.group_count)[self.codes[indices], None]

        def draw_outcomes(tables: Array) -> Array:
            terms = [model.differentiate_at_nodes(params, cells.exog, t, nodes, 0) for t in tables]
            return draw_categories(np.stack([term.value for term in terms])[:, :, 0], rng)

        if spec.measurements:
            truth = draw_outcomes(np.eye(model.truth_count)[:, :, None].repeat(len(cells), axis=2))
            answer = draw_categories(cells.matrices[cells.design[0], :, truth].T, rng)
        else:
            # The answer is drawn directly, since nothing else depends on the truth.
            truth = answer = draw_outcomes(cells.matrices[cells.design[0]].transpose(1, 2, 0))
        cells, ones = replace(cells, answer=answer[None]), np.ones(len(indices))
        cells, patterns = draw_measurements(spec.likelihood, params, cells, truth, rng)
        layout = build_layout(cells, patterns, self.codes[indices], ones)
        return _build_group_likelihood(spec, layout, ones)

    def resolve_clusters(self, respondents: Respondents, groups: Any) -> Any:
        """Return each row's cluster: its group, or one of the user's that holds entire groups."""
        respondents.check_rows()
        if groups is None:
            return self.codes
        units = read_clusters(respondents, groups)
        if len(split := find_split_groups(self.codes, units)):
            raise ValueError(
                f"Each group must lie within one cluster, but {len(split):,} of the groups lie in "
                "several. Pass clusters that contain entire groups, or none to cluster by group."
            )
        return units

    def extend_starts(self, spec: Any, starts: Array) -> Array:
        """Start near the fit without an intercept, if that converged."""
        solution, model = spec.remove_component(self.keyword).solution, spec.category_model
        status = solution.status[0]
        if status >= DIVERGED or (status != CONVERGED and not spec.measurements):
            return starts[:1]
        # An SD of about half the link's SD inflates the coefficients by about this factor.
        quartiles = model.conditional.link.quantile(np.array([0.25, 0.75]))
        start = np.append(np.ptp(quartiles) / 2, solution.params)
        start[1 : model.size] *= 1.2
        start[model.size :][spec.space.is_at_bound(start)[model.size :]] = 1e-3
        return spec.space.normalize(start)[None]

    def maximize(
        self,
        spec: Any,
        inner: Maximizer,
        likelihood: Likelihood,
        starts: Array,
        options: SolverOptions,
    ) -> SearchResult:
        """Find the maximum, which is never below that with an SD of 0."""
        search = inner(likelihood, starts, options)
        if options.maxiter is None:
            boundary = np.append(0, spec.remove_component(self.keyword).solution.params)[None]
            boundary_value = likelihood.evaluate(boundary, order=0).value[0]
            if boundary_value > search.best.value[0] + LOGLIKE_TOLERANCE:
                return inner(likelihood, boundary, options)
        return search

    def annotate(self, spec: Any, estimate: Estimate) -> Estimate:
        """Add the largest number of nodes of a group, and the largest quadrature error."""
        likelihood = spec.remove_component("override").likelihood
        batches = likelihood.integrate_intercepts(estimate.params[: len(likelihood.space.bounded)])
        node_count, error = np.max([(b.nodes.shape[1], b.error.max()) for b in batches], axis=0)
        retvals = estimate.retvals | {"n_nodes": int(node_count), "quadrature_error": float(error)}
        notes = estimate.notes + [FPC_NOTE] * self.ignores_fpc
        return replace(estimate, retvals=retvals, notes=notes)

    def check_nests(self, other: Any) -> None:
        """Raise if the restricted model has other groups."""
        other_codes = other.get_component(self.keyword).codes
        if not np.array_equal(pd.factorize(self.codes)[0], pd.factorize(other_codes)[0]):
            raise ValueError("The fits used different groups, so neither is nested in the other.")

    def choose_intervals(self, analysis: Any, methods: Array) -> None:
        """Profile the SD."""
        methods[analysis.parameters.names.index(SD_NAME)] = "profile"

    def compute_profile_limits(
        self, analysis: Any, inner: Callable[[Array], Array], indices: Array
    ) -> Array:
        """Make a coefficient's limit infinite if the SD's is, since it then grows with the SD."""
        sd_index = analysis.parameters.names.index(SD_NAME)
        extended = np.union1d(indices, sd_index)
        bounds = inner(extended)
        if bounds[extended.searchsorted(sd_index), 1] >= MAX_SD:
            is_scaled = (bounds * [-1, 1] > 0) & (extended <= sd_index)[:, None]
            bounds = np.where(is_scaled, [-np.inf, np.inf], bounds)
        return bounds[extended.searchsorted(indices)]

    def diagnose(self, analysis: Any) -> str | None:
        """Explain an infinite SD."""
        if analysis.estimate.params[0] < MAX_SD:
            return None
        return (
            "The likelihood has no finite maximum: sd_intercept diverged, and the coefficients "
            "with it, because the answers fit best when the group alone decides the truth. "
            "They have no standard errors, and profile likelihood intervals. Prevalence is "
            "still estimated. For finite coefficients, use fit(penalty='normal')."
        )

    def compute_effects(self, spec: Any, params: Array) -> Array:
        """Return the posterior mean and SD of each group's intercept, as (2, groups)."""
        likelihood = spec.likelihood
        moments = np.empty((2, len(likelihood.edges) - 1))
        for batch in likelihood.integrate_intercepts(params):
            mean = (batch.probabilities * batch.nodes).sum(axis=1)
            variance = (batch.probabilities * (batch.nodes - mean[:, None]) ** 2).sum(axis=1)
            moments[:, batch.groups] = mean, np.sqrt(variance)
        indices = np.empty(self.group_count, dtype=np.intp)
        indices[self.codes] = likelihood.edges.searchsorted(spec.patterns.codes, "right") - 1
        return params[0] * moments[:, indices]


def _build_group_likelihood(spec: Any, layout: Layout, weights: Array) -> GroupLikelihood:
    return GroupLikelihood(
        category_model=spec.category_model,
        cells=layout.cells,
        weights=layout.patterns.sum_rows(weights)[None],
        measurements=tuple(spec.measurements.values()),
        edges=layout.edges,
        counts=layout.counts,
    )
