"""The contract of ``GenericLikelihoodModel``: a subclass's methods define the likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rrmodels.components.override.component import ModelFunctions, Override
from rrmodels.components.override.derivatives import NumericalDerivatives
from rrmodels.estimation.spec import ModelSpec
from rrmodels.validation import Array, format_values

#: The methods that replace the likelihood, and those that replace only its derivatives.
LIKELIHOOD_METHODS = ("loglike", "nloglike", "loglikeobs", "nloglikeobs")
DERIVATIVE_METHODS = ("score", "score_obs", "hessian")


def complete_overrides(cls: Any, parent: Any) -> tuple[str, ...]:
    """Derive the methods of `cls` that follow from those it overrides. Return the latter's names.

    Each derived method calls those of `cls` itself, so that ``super()`` in a further subclass
    reaches one consistent likelihood.
    """
    names = LIKELIHOOD_METHODS + DERIVATIVE_METHODS
    overridden = [name for name in names if getattr(cls, name) is not getattr(parent, name)]

    def sum_rows(name: str, model: Any, params: Any) -> Any:
        rows = getattr(cls, name)(model._unweighted, np.asarray(params, dtype=float))
        return model.spec.respondents.weights @ np.asarray(rows)

    def negate(name: str, model: Any, params: Any) -> Any:
        return -getattr(cls, name)(model, params)

    def differentiate(name: str, model: Any, params: Any) -> Array:
        function = partial(getattr(cls, name), model)
        return NumericalDerivatives(model.spec, params).compute_jacobian(function)

    def differentiate_twice(name: str, model: Any, params: Any) -> Array:
        if {"score", "score_obs"} & set(overridden):
            jacobian = differentiate("score", model, params)
            return (jacobian + jacobian.T) / 2
        return NumericalDerivatives(model.spec, params).compute_hessian(partial(cls.loglike, model))

    # Each derived method is an operation on another method.
    derived: dict[str, tuple[Callable[..., Any], str]] = {}
    if set(overridden) & set(LIKELIHOOD_METHODS):
        derived |= {"nloglike": (negate, "loglike"), "score": (differentiate, "loglike")}
        derived["hessian"] = differentiate_twice, "loglike"
    if {"loglikeobs", "nloglikeobs"} & set(overridden):
        derived |= {"loglikeobs": (negate, "nloglikeobs"), "nloglikeobs": (negate, "loglikeobs")}
        derived |= {"loglike": (sum_rows, "loglikeobs"), "score_obs": (differentiate, "loglikeobs")}
    if "nloglike" in overridden:
        derived["loglike"] = negate, "nloglike"
    if "score_obs" in overridden:
        derived["score"] = sum_rows, "score_obs"
    for name in derived.keys() - set(overridden):
        setattr(cls, name, _make_method(*derived[name]))
    return tuple(overridden)


def _make_method(operation: Callable[..., Any], name: str) -> Callable[[Any, Any], Any]:
    return lambda self, params: operation(name, self, params)


def build_override_spec(model: Any, methods: Sequence[str], unweighted: Any) -> ModelSpec:
    """Return the specification whose likelihood is the overridden `methods` of `model`."""
    spec, survey = model.spec, model.spec.respondents.survey
    names = spec.parameters.names
    if list(model.exog_names[: len(names)]) != names:
        raise ValueError("exog_names can only be extended. To rename, use summary(xname=).")
    # A fit() that appends a name does so on every call.
    extra_names = list(dict.fromkeys(model.exog_names[len(names) :]))
    if extra_names and not set(methods) & set(LIKELIHOOD_METHODS):
        raise ValueError(
            f"The extra parameters {format_values(extra_names)} are in no likelihood. Override "
            "loglikeobs, nloglikeobs or loglike."
        )
    if not methods:
        return spec
    has_fpc = bool(survey and survey.fraction.any())
    component = Override(list(methods), extra_names, has_fpc, ModelFunctions(model, unweighted))
    return replace(
        spec, sample=component.adjust_sample(spec.sample), components=(*spec.components, component)
    )
