"""The methods of a model's subclass, as the objective of the fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from rrmodels import storage
from rrmodels.components.override.derivatives import NumericalDerivatives
from rrmodels.data.patterns import Patterns
from rrmodels.data.sample import Sample
from rrmodels.estimation.component import FPC_NOTE, Component, Maximizer
from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.parameters import Parameters
from rrmodels.exceptions import NotAvailableError
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.likelihood.objective import Derivatives
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.solvers import multistart
from rrmodels.solvers.multistart import SearchResult
from rrmodels.solvers.newton import DIVERGED, MAXITER, Solution
from rrmodels.solvers.options import SolverOptions
from rrmodels.validation import Array, join_names


@dataclass(frozen=True)
class ModelFunctions:
    """A `model` with overridden methods, and its `unweighted` copy, whose rows count once."""

    model: Any
    unweighted: Any

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker needs the subclass, which a model's own saved form leaves out.
        return _restore_functions, (type(self.model), vars(self.model), vars(self.unweighted))


def _restore_functions(model_class: type, *states: dict[str, Any]) -> ModelFunctions:
    models: list[Any] = [object.__new__(model_class) for _ in states]
    for model, state in zip(models, states, strict=True):
        vars(model).update(state)
    return ModelFunctions(*models)


@dataclass(frozen=True)
class _ReweightedModel:
    """The model of `functions`, with `changes` added to its row weights."""

    functions: ModelFunctions
    changes: Array

    def loglike(self, params: Array) -> float:
        rows = np.asarray(self.functions.unweighted.loglikeobs(params))
        return self.functions.model.loglike(params) + self.changes @ rows

    def score(self, params: Array) -> Array:
        return NumericalDerivatives(self.functions.model.spec, params).compute_jacobian(
            self.loglike
        )

    def hessian(self, params: Array) -> Array:
        return NumericalDerivatives(self.functions.model.spec, params).compute_hessian(self.loglike)


@dataclass(frozen=True, kw_only=True)
class OverrideLikelihood(Likelihood):
    """The log-likelihood that `functions` define. It has a cell for each row of `spec`."""

    spec: Any
    functions: ModelFunctions
    has_rows: bool

    @cached_property
    def space(self) -> ParameterSpace:
        """The range of the parameters."""
        return self.spec.space

    def _check_rows(self) -> None:
        if not self.has_rows:
            raise NotAvailableError(
                f"{self.spec.title} overrides loglike and not loglikeobs. Sandwiches, weights and "
                "resampling need each row's term, so override loglikeobs or nloglikeobs."
            )

    def _add_block(
        self, point: Derivatives, params: Array, cells: Cells, weights: Array, order: int
    ) -> None:
        parameters = self.spec.parameters
        changes = np.broadcast_to(
            weights - self.spec.respondents.weights, (len(params), len(cells))
        )
        for b, (public, change) in enumerate(
            zip(params @ parameters.matrix.T, changes, strict=True)
        ):
            model = self.functions.model
            if change.any():
                self._check_rows()
                model = _ReweightedModel(self.functions, change)
            with np.errstate(all="ignore"):
                value = float(model.loglike(public.copy()))
                point.value[b] = value if np.isfinite(value) else -np.inf
                if order and np.isfinite(value):
                    point.gradient[b] = np.asarray(model.score(public.copy())) @ parameters.matrix
                    if order > 1:
                        point.hessian[b] = (
                            parameters.matrix.T
                            @ np.asarray(model.hessian(public.copy()))
                            @ parameters.matrix
                        )

    @cached_property
    def _blocks(self) -> list[tuple[slice, Cells]]:
        return [(slice(None), self.cells)]

    def compute_scores(self, params: Array) -> Array:
        """Return each row's unweighted gradient, as (replicates, rows, parameters)."""
        self._check_rows()
        matrix = self.spec.parameters.matrix
        return (
            np.stack(
                [np.asarray(self.functions.unweighted.score_obs(row)) for row in params @ matrix.T]
            )
            @ matrix
        )


def _detect_divergence(likelihood: Likelihood, best: Solution) -> Solution:
    """Mark `best` as diverged if the value does not fall far along an axis of weak curvature.

    The solver tests the curvature, which central differences give only to about 1e-8 per row.
    """
    params, hessian, is_free = best.params[0], best.hessian[0].copy(), ~likelihood.space.bounded
    if best.status[0] == MAXITER or not is_free.any():
        return best
    curvatures, free_axes = np.linalg.eigh(-hessian[np.ix_(is_free, is_free)])
    step = np.zeros_like(params)
    for axis in (
        np.eye(len(params))[:, is_free] @ free_axes[:, curvatures < 1e-5 * likelihood.size[0]]
    ).T:
        steps = np.outer([-1, 1], axis) * max(5, abs(params @ axis))
        values = likelihood.evaluate(params + steps, order=0).value
        # The tolerance allows for the error of the axis itself.
        if values.max() > best.value[0] - 1e-3:
            projection = np.eye(len(params)) - np.outer(axis, axis)
            hessian, step = projection @ hessian @ projection, step + steps[values.argmax()]
    if not step.any():
        return best
    return best._replace(hessian=hessian[None], step=step[None], status=np.array([DIVERGED]))


@storage.saved("override", "methods extra_names ignores_fpc")
@dataclass(frozen=True)
class Override(Component):
    """The overridden `methods` of a subclass, and the names of the parameters that it adds.

    The functions themselves are never saved.
    """

    keyword = "override"
    is_integrator = True

    methods: list[str]
    extra_names: list[str]
    ignores_fpc: bool
    functions: ModelFunctions | None = storage.transient()

    def remove_rows(self, sample: Sample) -> Override:
        """Return a copy without the model."""
        return replace(self, functions=None)

    def build_parameters(self) -> Parameters:
        """Return the extra parameters."""
        return Parameters.from_names(self.extra_names)

    def extend_starts(self, spec: Any, starts: Array) -> Array:
        """Start each extra parameter at 0.1, as statsmodels does."""
        return np.pad(starts, [(0, 0), (0, len(self.extra_names))], constant_values=0.1)

    def integrate(self, spec: Any) -> tuple[Likelihood, Patterns]:
        """Return the subclass's likelihood."""
        if self.functions is None:
            raise NotAvailableError(
                f"This needs {spec.title}.{self.methods[0]}, which a saved result does not hold. "
                "Build the model from the data again."
            )
        inner = spec.remove_component(self.keyword)
        cells = inner.likelihood.cells.take(inner.patterns.get_codes(len(spec.respondents)))
        row_methods = {"loglikeobs", "nloglikeobs"} & set(self.methods)
        has_rows = bool(row_methods or not {"loglike", "nloglike"} & set(self.methods))
        likelihood = OverrideLikelihood(
            spec.category_model,
            cells,
            spec.respondents.weights[None],
            spec=spec,
            functions=self.functions,
            has_rows=has_rows,
        )
        return likelihood, Patterns()

    @np.errstate(all="ignore")
    def _check_methods(self, spec: Any, params: Array) -> None:
        """Raise if a method returns the wrong shape at `params`, or if a total ignores weights."""
        functions, n, k = cast(ModelFunctions, self.functions), len(spec.respondents), len(params)
        shapes = {"score": (k,), "hessian": (k, k), "score_obs": (n, k)}
        for name in self.methods:
            value = getattr(functions.model, name)(params.copy())
            expected = shapes.get(name, (n,) if name.endswith("obs") else ())
            if value is None or np.shape(value) != expected:
                raise ValueError(
                    f"{spec.title}.{name} must return the shape {expected}, for {n:,} rows and {k} "
                    f"parameters. Got {None if value is None else np.shape(value)}."
                )
            is_total = not name.endswith("obs") and functions.unweighted is not functions.model
            if (
                is_total
                and np.isfinite(value).all()
                and np.array_equal(value, getattr(functions.unweighted, name)(params.copy()))
            ):
                raise ValueError(
                    f"{spec.title}.{name} ignores the frequency or sampling weights. Override "
                    "loglikeobs, and optionally score_obs, in its place: their rows are weighted."
                )

    def maximize(
        self,
        spec: Any,
        inner: Maximizer,
        likelihood: Likelihood,
        starts: Array,
        options: SolverOptions,
    ) -> SearchResult:
        """Maximize from the starts with a finite log-likelihood."""
        self._check_methods(spec, spec.parameters.matrix @ starts[0])
        is_finite = np.isfinite(likelihood.evaluate(starts, order=0).value)
        if not is_finite.any():
            raise ValueError(
                f"{spec.title}.{self.methods[0]} is not finite at the starting values. Pass "
                f"start_params for {join_names(spec.parameters.names)}."
            )
        search = multistart.maximize(
            likelihood, starts[is_finite], replace(options, has_restarts=False)
        )
        return search._replace(best=_detect_divergence(likelihood, search.best))

    def annotate(self, spec: Any, estimate: Estimate) -> Estimate:
        """Name the overridden methods in the summary."""
        notes = [f"{spec.title} defines {', '.join(self.methods)}.", *[FPC_NOTE] * self.ignores_fpc]
        return replace(estimate, notes=estimate.notes + notes)
