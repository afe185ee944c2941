"""The model for any design."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.data.answers import encode_answers
from rrmodels.data.arms import Arms, read_arms
from rrmodels.data.columns import Column
from rrmodels.data.scope import Scope
from rrmodels.designs.unknown import substitute_starts
from rrmodels.estimation.checks import check_identified
from rrmodels.estimation.component import ModelInput
from rrmodels.estimation.estimator import estimate_parameters, read_settings
from rrmodels.estimation.maximum_likelihood import read_start_params
from rrmodels.estimation.spec import ModelSpec
from rrmodels.likelihood.links import LINKS
from rrmodels.likelihood.objective import Derivatives
from rrmodels.models.base import BaseModel, unpack_counts
from rrmodels.models.bayes import Bayes
from rrmodels.models.incomplete import IncompleteCovariates
from rrmodels.models.overrides import LIKELIHOOD_METHODS, build_override_spec, complete_overrides
from rrmodels.results.results import RRResults
from rrmodels.solvers.options import SolverOptions
from rrmodels.validation import Array, check_choice, check_keywords, describe_value


@storage.saved("model")
class RRModel(IncompleteCovariates, Bayes):
    r"""A model of a trait that respondents reported through a known design.

    Without covariates the parameters are the trait's probabilities. With them the model is a
    binary regression, a cumulative one if the design's truths are ordered, and otherwise a
    multinomial logit.

    Parameters
    ----------
    endog : array_like
        The masked answers.
    exog : array_like, optional
        The covariates, with their own constant.
    design : Design or dict of Design
        The design, or one for each arm. A subclass takes its design's probabilities in its place.
    arm : per-row argument, optional
        Each row's key in `design`.
    link : {"logit", "probit", "cloglog", "cauchit"}
    slopes : {"higher", "lower"}
        Whether a positive slope of an ordered trait means a higher or a lower level.
    coding : dict, optional
        The answer that each stored value stands for, or None for missing.
    noncompliance : Noncompliance or list of them, optional
        How an unknown proportion departs from the design, such as ``rr.AlwaysAnswer(0)``.
    items : optional
        Direct items that measure the trait, as in :class:`LatentClassRR`.
    outcome, family : str, optional
        An outcome that the trait predicts, as in :class:`PredictorRR`.
    groups : per-row argument, optional
        The groups of a random intercept, as in :class:`MixedRR`.
    freq_weights : per-row argument, optional
        How many respondents each row stands for.
    survey : Survey, optional
        Sampling weights, strata and clusters.
    subset : per-row argument or index labels, optional
        The rows to use.
    missing : {"drop", "raise"}
        Whether to drop incomplete rows with a warning, or to raise ValueError.
    extra_params_names : list of str, optional
        The further parameters of a subclass that overrides the likelihood.

    Notes
    -----
    A per-row argument is a column name, a Series aligned by its index, or an array as long as the
    input. Respondent :math:`i` contributes

    .. math:: L_i = \sum_t P(\text{answer}_i \mid t) \, \pi_t(x_i).

    For a new design, subclass and write the static method ``make_design``. Its keyword-only
    arguments become the model's, and each number among them may then vary by row. For a new
    likelihood, override ``loglikeobs``, as in ``GenericLikelihoodModel``.

    Examples
    --------
    >>> import rrmodels as rr
    >>> design = rr.designs.warner(p=0.6082)
    >>> result = rr.RRModel.from_counts({1: 1208, 0: 1557}, design=design).fit()
    >>> result.prevalence().round(4)
                estimate  std_err  ci_lower  ci_upper
    prevalence    0.2084   0.0436    0.1232     0.294
    """

    _options: ClassVar[dict[str, Any]] = BaseModel._options | {
        "link": "logit",
        "slopes": "higher",
        "extra_params_names": None,
    }
    #: The likelihood methods that the class overrides.
    _overrides: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        parents = [base for base in cls.__mro__[1:] if issubclass(base, RRModel)]
        parent = next((base for base in parents if base._overrides), parents[0])
        cls._overrides = tuple(dict.fromkeys(complete_overrides(cls, parent) + parent._overrides))

    @classmethod
    def from_counts(cls, counts: Any, **options: Any) -> Self:
        """Build the model, without covariates, from a table of answers.

        Parameters
        ----------
        counts : dict, Series, DataFrame or sequence
            The count of each answer, by its label or (if there are more than two) in the design's
            order. For several arms, a dict of such dicts, or a DataFrame with a row per arm.
            For a pair of answers, their cross-table.
        **options
            The design's probabilities and the model's other keywords.

        Returns
        -------
        The model.
        """
        design = cls._read_design_settings(options, has_rows=False)
        labels = getattr(cls.make_design(**substitute_starts(design)), "answers", ())
        is_cross_table = isinstance(counts, pd.DataFrame) and counts.shape[1] > 1
        if is_cross_table and labels and isinstance(labels[0], tuple):
            counts = {(a, b): n for a, row in counts.iterrows() for b, n in row.items()}
        if not hasattr(counts, "items"):
            if len(labels) <= 2 or np.ndim(counts) != 1 or len(counts) != len(labels):
                example = "the answers by name, as in {1: 120, 0: 380}"
                expected = f"the {len(labels)} answers {labels}" if len(labels) > 2 else example
                raise ValueError(f"counts must count {expected}. Got {describe_value(counts)}.")
            counts = dict(zip(labels, counts, strict=True))
        answer, count, arm = unpack_counts(counts)
        return cls(answer, freq_weights=count, arm=arm, **options)

    def _read_answers(
        self, model_input: ModelInput, counts: Array
    ) -> tuple[Arms, Column, Column, Scope]:
        rows, options = model_input.rows, model_input.options
        check_choice("link", options["link"], LINKS)
        check_choice("slopes", options["slopes"], ("higher", "lower"))
        arms, arm = self._read_arms(model_input)
        columns, scope = model_input.source.read_answers(rows)
        answer = encode_answers(columns, arms.answers, options["coding"], counts, arms.designs)
        return arms, rows.require_column(arm), rows.require_column(answer), scope

    def _read_arms(self, model_input: ModelInput) -> tuple[Arms, Column]:
        arm = model_input.options["arm"]
        return read_arms(model_input.rows, self.make_design, model_input.settings, arm)

    def _configure_spec(self, spec: ModelSpec, options: dict[str, Any]) -> ModelSpec:
        return replace(spec, link=options["link"], slopes=options["slopes"])

    def _check_spec(self, spec: ModelSpec) -> None:
        super()._check_spec(spec)
        # A component that changes the answer's distribution has made these checks for it.
        if not spec.answer_spec.measurements:
            if not self._overrides_likelihood:
                spec.sample.check_answers_possible(spec.sample.arms.matrices)
            if any(design.partial for design in spec.sample.arms.designs):
                check_identified(spec, "Add respondents whose design tells all truths apart.")

    @property
    def _overrides_likelihood(self) -> bool:
        return not set(self._overrides).isdisjoint(LIKELIHOOD_METHODS)

    @property
    def _unweighted(self) -> Self:
        """A view of the model in which every row counts once."""
        if (self.spec.respondents.weights == 1).all():
            return self
        model = object.__new__(type(self))
        model.__dict__.update(
            vars(self), spec=self._unweighted_spec, endog=self.endog, exog=self.exog
        )
        return model

    @cached_property
    def _unweighted_spec(self) -> ModelSpec:
        respondents = self.spec.respondents
        respondents = replace(respondents, counts=np.ones(len(respondents)), survey=None)
        return replace(self.spec, sample=replace(self.spec.sample, respondents=respondents))

    def _build_fit_spec(self) -> ModelSpec:
        if self.spec.get_component("override") or not len(self.spec.respondents):
            return self.spec
        return build_override_spec(self, self._overrides, self._overrides and self._unweighted)

    def _build_result_spec(self) -> ModelSpec:
        return self._build_fit_spec() if self._overrides_likelihood else self.spec

    def _evaluate(self, params: Any, order: int) -> Derivatives:
        internal_params = self.spec.parameters.to_internal(params)
        return self.spec.likelihood.evaluate(internal_params[None], order=order)

    def loglike(self, params: Any) -> float:
        """Return the log-likelihood at `params`."""
        if (self.spec.parameters.to_internal(params)[self.spec.space.bounded] < -1e-12).any():
            return -np.inf
        return float(self._evaluate(params, 0).value[0])

    def nloglike(self, params: Any) -> float:
        """Return minus the log-likelihood at `params`."""
        return -RRModel.loglike(self, params)

    def loglikeobs(self, params: Any) -> Array:
        """Return each row's log-likelihood at `params`, times its weight."""
        spec = self.spec
        spec.check_supports("row_likelihood")
        internal_params = spec.parameters.to_internal(params)
        loglikes = spec.likelihood.compute_posterior(internal_params[None])[1][0]
        weighted = spec.patterns.expand(loglikes) * spec.respondents.weights
        return spec.respondents.drop_imputed_rows(weighted)

    def nloglikeobs(self, params: Any) -> Array:
        """Return minus each row's log-likelihood at `params`, times its weight."""
        return -RRModel.loglikeobs(self, params)

    def score(self, params: Any) -> Array:
        """Return the gradient of the log-likelihood at `params`."""
        return self._evaluate(params, 1).gradient[0] @ self.spec.parameters.inverse

    def score_obs(self, params: Any) -> Array:
        """Return each row's gradient at `params`, times its weight."""
        parameters, respondents = self.spec.parameters, self.spec.respondents
        scores = self.spec.compute_scores(parameters.to_internal(params)) @ parameters.inverse
        return respondents.drop_imputed_rows(scores * respondents.weights[:, None])

    def hessian(self, params: Any) -> Array:
        """Return the second derivatives of the log-likelihood at `params`."""
        inverse = self.spec.parameters.inverse
        return inverse.T @ self._evaluate(params, 2).hessian[0] @ inverse

    def information(self, params: Any) -> Array:
        """Return the expected information at `params`."""
        spec = self._build_result_spec()
        spec.check_supports("expected")
        inverse = spec.parameters.inverse
        return inverse.T @ spec.compute_information(spec.parameters.to_internal(params)) @ inverse

    def fit(
        self,
        start_params: Any = None,
        method: str = "newton",
        maxiter: int | None = None,
        full_output: bool = True,
        disp: bool = False,
        callback: Callable[[Array], object] | None = None,
        *,
        tol: float | None = None,
        maxfun: int | None = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        penalty: str | None = None,
        use_t: bool | None = None,
        **unknown: Any,
    ) -> RRResults:
        """Fit the model by maximum likelihood.

        Parameters
        ----------
        start_params : array_like, optional
            A start to try beside the null model, or with `maxiter` in its place.
        method : str
            ``"newton"``, ``"em"``, or one of scipy's by statsmodels' name for it: ``"bfgs"``,
            ``"lbfgs"``, ``"nm"``, ``"powell"``, ``"cg"``, ``"ncg"``, ``"basinhopping"`` or
            ``"minimize"``. Newton's method checks and finishes the others.
        maxiter : int, optional
            Stop after this many iterations, with the status ``"maxiter"``.
        full_output : bool
            Accepted as in statsmodels. ``mle_retvals`` is always filled.
        disp : bool
            Whether to print the status and the iteration count.
        callback : callable, optional
            Called with the parameters after each iteration of `method`.
        tol : float, optional
            The convergence tolerance of `method`.
        maxfun : int, optional
            The most evaluations of ``"nm"``, ``"powell"`` or ``"lbfgs"``, before Newton's method.
        cov_type : {"nonrobust", "expected", "HC0", "HC1", "cluster"}, optional
            By default the observed information, or linearization for a model with a survey.
            There, ``"expected"`` puts the expected information in the sandwich, as R's svyglm does.
        cov_kwds : dict, optional
            For clusters, ``groups`` (a per-row argument) and ``use_correction``.
        penalty : {"normal"}, optional
            Put a normal prior with SD 2.5 on the whitened coefficients, which keeps them finite.
        use_t : bool, optional
            Whether to use t and F distributions. Survey fits do by default.
        **unknown
            With ``items=``, `n_starts` and `rng` as in :meth:`LatentClassRR.fit`. Any other
            keyword raises an error that lists the valid ones.

        Returns
        -------
        RRResults
            Any status but ``"converged"`` comes with a warning.
        """
        spec = self._build_fit_spec()
        component_keywords = [*component.fit_option_names for component in spec.components]
        check_keywords("fit", unknown, [*_FIT_KEYWORDS, *component_keywords])
        check_choice("full_output", full_output, (True, False))
        for component in spec.components:
            values = {n: unknown[n] for n in component.fit_option_names if n in unknown}
            if changes := {n: v for n, v in values.items() if v is not getattr(component, n)}:
                spec = spec.replace_component(replace(cast(Any, component), **changes))
        options = SolverOptions(method, maxiter, tol, callback, maxfun=maxfun)
        if callback is not None:
            options = replace(options, callback=lambda x: callback(spec.parameters.matrix @ x))
        settings = read_settings(spec, spec.respondents, cov_type, cov_kwds, penalty)
        start_params = getattr(self, "start_params", None) if start_params is None else start_params
        starts = None
        if start_params is not None:
            starts = read_start_params(spec, start_params)[None]
            starts = starts if maxiter is not None else np.vstack([starts, spec.compute_starts()])
        estimate = estimate_parameters(spec, settings, None, starts, options)
        if disp:
            iteration_count = estimate.retvals["iterations"]
            print(f"Status {estimate.status!r} after {iteration_count} iterations of {method}.")
        return self._make_results(estimate, use_t)


_FIT_KEYWORDS = [name for name in RRModel.fit.__annotations__ if name not in ("unknown", "return")]
