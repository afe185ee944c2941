"""The base class of models: constructors, keyword validation and serialization."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel

from rrmodels import designs, limits, storage
from rrmodels.components.registry import REGISTRY
from rrmodels.data.answer_source import AnswerSource
from rrmodels.data.arms import Arms, record_design_settings
from rrmodels.data.columns import Column
from rrmodels.data.frame import ModelFrame
from rrmodels.data.respondents import read_counts
from rrmodels.data.rows import RowReader
from rrmodels.data.scope import Scope
from rrmodels.data.source import DataSource
from rrmodels.designs.design import make_label_index
from rrmodels.designs.unknown import Unknown, substitute_starts
from rrmodels.estimation.component import Component, ModelInput
from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import MissingValueWarning, NotAvailableError, warn
from rrmodels.inference.analysis import FittedAnalysis
from rrmodels.inference.prediction import predict
from rrmodels.likelihood.category_models import CumulativeModel
from rrmodels.models.formula_arrays import call_constructor, read_source
from rrmodels.results.composition import build_results
from rrmodels.validation import Array, check_choice, check_keywords, describe_value


def _get_design(*, design: Any) -> Any:
    """Return the design, or a dict of designs by arm, from the model's keywords."""
    return design


class BaseModel(GenericLikelihoodModel):
    """A model of masked answers.

    statsmodels' own constructor, formula step and fit are never called: they turn unknown keywords
    into attributes, pair weights by position, and keep the caller's whole frame.

    Attributes
    ----------
    spec : ModelSpec
        The validated data and the model specification.
    """

    #: The keywords that take no value per row, with their defaults.
    _options: ClassVar[dict[str, Any]] = {"missing": "drop", "coding": None}
    _spec_class: ClassVar[type[ModelSpec]] = ModelSpec
    #: The keyword of the component that the class presets, if any.
    _required_keyword: ClassVar[str | None] = None
    make_design: Any = staticmethod(_get_design)

    spec: ModelSpec
    #: The input rows, including incomplete cases. It is never saved.
    _frame: ModelFrame | None = None

    def __init__(self, endog: Any, exog: Any = None, **options: Any) -> None:
        self._read_input(read_source(endog, exog), options)

    @classmethod
    def from_formula(
        cls, formula: str, data: Any, subset: Any = None, *, eval_env: Any = 0, **options: Any
    ) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str
            Such as ``"y ~ age + C(region)"``. Dotted names work as they are, and any other name as
            ``Q("my name")``.
        data : pandas or polars DataFrame, or Arrow table
        subset : boolean array, column name or index labels, optional
            The rows to use.
        eval_env : int or dict
            The namespace of the formula's names that are not columns: a stack depth above the
            caller, or a dict.
        **options
            The design's probabilities and the model's other keywords.

        Returns
        -------
        The model.
        """
        source = DataSource.from_formula(formula, data, Scope.from_caller(eval_env))
        options = options if subset is None else options | {"subset": subset}
        if cls.__init__ is not BaseModel.__init__:
            return call_constructor(cls, source, options)
        model = cls.__new__(cls)
        model._read_input(source, options)
        return model

    @classmethod
    @cache
    def _get_design_parameters(cls) -> Mapping[str, inspect.Parameter]:
        parameters = inspect.signature(cls.make_design).parameters
        if "self" in parameters:
            raise TypeError(f"{cls.__name__}.make_design must be a @staticmethod, without self.")
        return parameters

    @classmethod
    def _get_default_options(cls, has_rows: bool = True) -> dict[str, Any]:
        """Return the keywords beside those of `make_design`. Without rows, only those of counts."""
        options = cls._options | dict.fromkeys(
            ("arm", "freq_weights", "subset", "survey") * has_rows
        )
        for keyword, (component, *_) in REGISTRY.items():
            if (has_rows or not component.needs_rows) and cls._spec_class is ModelSpec:
                options |= dict.fromkeys([keyword, *component.option_names])
        return options

    @classmethod
    def _read_design_settings(
        cls, options: dict[str, Any], has_rows: bool = True
    ) -> dict[str, Any]:
        """Check the user's keywords, and return those of `make_design`."""
        parameters = cls._get_design_parameters()
        if "weights" in options and "weights" not in parameters:
            raise TypeError(
                f"{cls.__name__} has no keyword 'weights'. Sampling weights go in "
                "survey=rr.Survey(weights=...), and counts of identical rows in freq_weights."
            )
        valid_names = [*parameters, *cls._get_default_options(has_rows)]
        check_keywords(cls.__name__, options, valid_names)
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        required = [name for name, value in defaults.items() if value is inspect.Parameter.empty]
        if missing_names := ", ".join(name for name in required if name not in options):
            raise TypeError(
                f"{cls.__name__} needs the keyword {missing_names}, which has no default."
            )
        unknowns = {name: value for name, value in defaults.items() if isinstance(value, Unknown)}
        return unknowns | {name: options[name] for name in parameters if name in options}

    def _prepare_components(self, model_input: ModelInput) -> list[type[Component]]:
        """Return the components that the arguments request."""
        classes, options = [], model_input.options
        for keyword, (component, *_) in REGISTRY.items():
            if keyword == self._required_keyword or component.is_requested(model_input):
                classes.append(component)
                component.prepare(model_input)
            elif names := [n for n in component.option_names if options.get(n) is not None]:
                raise TypeError(f"{names[0]}= goes with {keyword}=, which is missing.")
        return classes

    def _read_input(self, source: DataSource, user_options: dict[str, Any]) -> None:
        settings = self._read_design_settings(user_options)
        options = self._get_default_options() | user_options
        check_choice("missing", options["missing"], ("drop", "raise"))
        rows = RowReader(source.frame, options["subset"], source.indexed)
        if not rows.subset_count:
            cause = "none is in the subset" if len(rows.frame) else "the frame is empty"
            raise ValueError(f"No rows are left of the {len(rows.frame):,} in the data: {cause}.")
        # A keyword of make_design is not the component of the same name.
        options |= dict.fromkeys(settings.keys() & REGISTRY.keys())
        unknown_names = [name for name, value in settings.items() if isinstance(value, Unknown)]
        settings = substitute_starts(settings)
        model_input = ModelInput(source, rows, options, self.make_design, settings, unknown_names)
        classes = self._prepare_components(model_input)
        counts = read_counts(rows, options["freq_weights"])
        arms, arm, answer, scope = self._read_answers(model_input, counts[rows.subset_indices])
        model_input.arms = arms
        covariates = model_input.source.read_covariates(rows)
        self._builders = [component.read(model_input) for component in classes]
        survey = options["survey"]
        self._frame = ModelFrame.read(rows, counts, survey, arms, arm, answer, covariates)
        sample, indices = self._frame.select_complete_cases()
        components = tuple(build(sample, indices) for build in self._builders)
        for component in components:
            sample = component.adjust_sample(sample)
        answer_source = _record_source(model_input, arm, answer, scope)
        title, is_labelled = type(self).__name__, source.indexed or source.terms is None
        spec = self._spec_class(sample, answer_source, title, is_labelled, components=components)
        self.spec, self.formula = self._configure_spec(spec, options), source.formula
        self._check_spec(self.spec)
        self.k_constant = int(self.spec.has_constant)
        if options.get("extra_params_names") is not None:
            self._set_extra_params_names(options["extra_params_names"])
        if sample.respondents.dropped_count:
            self._report_dropped_rows(options["missing"])

    def _read_answers(
        self, model_input: ModelInput, counts: Array
    ) -> tuple[Arms, Column, Column, Scope]:
        """Return the arms, each row's arm and answer, and the scope of the answer expressions."""
        raise NotImplementedError

    def _configure_spec(self, spec: ModelSpec, options: dict[str, Any]) -> ModelSpec:
        """Return `spec` with the class-specific options."""
        return spec

    def _check_spec(self, spec: ModelSpec) -> None:
        """Raise if `spec` is not valid or not identified."""
        spec.check_supports("")
        limits.check_limit(len(spec.parameters.names), limits.MAX_PARAMETERS, "parameters")
        for component in spec.components:
            component.check_spec(spec)

    def _report_dropped_rows(self, missing: str) -> None:
        spec, respondents, covariates = self.spec, self.spec.respondents, self.spec.covariates
        if missing == "raise":
            names = ", ".join(respondents.missing_counts)
            raise ValueError(f"missing='raise', and {names} has missing values.")
        text = respondents.describe_dropped()
        missing_names = respondents.missing_counts.keys()
        if covariates and spec.supports("ipw") and covariates.columns.keys() & missing_names:
            text = respondents.describe_dropped("are dropped by fit()")
            text += " fit_ipw() and fit_mi() use those that lack only covariates."
        warn(text, MissingValueWarning)

    def _build_fit_spec(self) -> ModelSpec:
        """Return the specification to fit."""
        return self.spec

    def initialize(self) -> None:
        """Do nothing: the model is complete once it is built."""

    @cached_property
    def nobs(self) -> int:
        """The number of respondents."""
        return round(self.spec.respondents.nobs)

    @cached_property
    def df_model(self) -> int:
        """The number of slopes."""
        model = self.spec.category_model
        is_cumulative = isinstance(model.conditional, CumulativeModel)
        has_intercept = self.k_constant and model.column_count and not is_cumulative
        return model.predictor_count * (model.column_count - bool(has_intercept))

    @cached_property
    def df_resid(self) -> int:
        """The number of respondents minus that of the free parameters."""
        extra_count = len(set(self.exog_names)) - len(self.spec.parameters.names)
        return self.nobs - self.spec.space.dimension - extra_count

    @property
    def design(self) -> Any:
        """The design; or a dict of them by arm; or a list of them if they vary by row."""
        return self.spec.sample.arms.user_design

    @property
    def endog_names(self) -> str:
        """The name of the answer."""
        return self.spec.source.name

    @cached_property
    def exog_names(self) -> list[str]:
        """The names of the parameters. A subclass can append those of its own."""
        return list(self.spec.parameters.names)

    def _set_extra_params_names(self, extra_params_names: Sequence[str] | None) -> None:
        self.exog_names[len(self.spec.parameters.names) :] = extra_params_names or ()

    @cached_property
    def endog(self) -> Array:
        """The answers of the rows used, as the design labels them."""
        sample = self.spec.sample
        answers = sample.respondents.drop_imputed_rows(sample.answer)
        labels = sample.arms.answers
        return make_label_index(labels).to_numpy()[answers] if labels else np.array(answers)

    @cached_property
    def exog(self) -> Array | None:
        """The design matrix of the rows used."""
        if (covariates := self.spec.covariates) is None:
            return None
        exog = covariates.patterns.expand(covariates.exog)
        return np.array(self.spec.respondents.drop_imputed_rows(exog))

    @property
    def data(self) -> SimpleNamespace:
        """The names that statsmodels' tools look for here."""
        names, yname = self.exog_names, self.endog_names
        return SimpleNamespace(param_names=names, cov_names=names, xnames=names, ynames=yname)

    def predict(self, params: Any, exog: Any = None, which: str = "truth") -> Any:
        """Predict at `params`, as a result's ``predict`` does. An array is a design matrix."""
        spec, transform = self._build_result_spec(), not isinstance(exog, np.ndarray)
        return predict(spec, spec.parameters.to_internal(params), exog, which, transform)

    def _build_result_spec(self) -> ModelSpec:
        """Return the specification that a result analyses."""
        return self.spec

    def _make_results(self, estimate: Estimate, use_t: bool | None) -> Any:
        analysis = FittedAnalysis(self._build_result_spec(), estimate, use_t)
        return build_results(self, analysis, announce=True)

    def _raise_unsupported(self, *args: Any, **kwargs: Any) -> Any:
        raise NotAvailableError("rrmodels does not use this part of GenericLikelihoodModel.")

    _get_init_kwds = expandparams = reduceparams = hessian_factor = _raise_unsupported

    def get_state(self) -> dict[str, Any]:
        """Return the saved fields."""
        spec = self._build_result_spec()
        return {"spec": spec, "formula": self.formula, "k_constant": self.k_constant}

    @classmethod
    def from_state(cls, **state: Any) -> Self:
        """Rebuild the object from its saved fields."""
        model = cls.__new__(cls)
        model.__dict__.update(state)
        return model

    def replace_spec(self, spec: ModelSpec) -> Self:
        """Return a model of the same class that holds `spec` and no other data."""
        return self.from_state(spec=spec, formula=self.formula, k_constant=self.k_constant)

    def __copy__(self, memo: Any = None) -> Self:
        # A model is immutable, and its saved form would lose its class and its incomplete rows.
        return self

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(self)


def _record_source(
    model_input: ModelInput, arm: Column, answer: Column, scope: Scope
) -> AnswerSource:
    """Record the names, and no values, under which new data hold the answers and designs."""
    rows, options, make_design = model_input.rows, model_input.options, model_input.make_design
    settings = model_input.settings
    is_by_row = model_input.arms.labels is None and arm.name != "design"
    name, coding = getattr(make_design, "__name__", ""), options["coding"]
    return AnswerSource(
        answer.name,
        [rows.get_column_name(argument) for argument in model_input.source.answers],
        scope,
        coding and {k: None if pd.isna(v) is True else v for k, v in coding.items()},
        rows.get_column_name(options["arm"]),
        record_design_settings(rows, make_design, settings) if is_by_row else None,
        name if getattr(designs, name, None) is make_design else None,
        make_design=make_design,
    )


def unpack_counts(counts: Any) -> tuple[pd.Series, pd.Series, pd.Series | None]:
    """Flatten a table of counts into its answers, their counts and, if it is nested, their arms."""
    counts = counts.iloc[:, 0] if getattr(counts, "shape", ())[1:] == (1,) else counts
    table = counts.to_dict("index") if isinstance(counts, pd.DataFrame) else dict(counts.items())
    is_nested = any(hasattr(value, "items") for value in table.values())
    arms = table if is_nested else {None: table}
    rows = [(arm, answer, n) for arm in arms for answer, n in arms[arm].items()]
    if not rows:
        raise ValueError("counts is empty.")
    arm, answer, count = (pd.Series(list(c), dtype=object) for c in zip(*rows, strict=True))
    if count.isna().any():
        label = describe_value(answer[count.isna()].iloc[0])
        raise ValueError(f"The count of the answer {label} is missing.")
    return answer, count.rename("counts"), arm if is_nested else None
