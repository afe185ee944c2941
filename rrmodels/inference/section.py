"""The methods and the summary section that a component adds to a result."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from rrmodels.inference.analysis import FittedAnalysis


@dataclass(frozen=True)
class SummarySection:
    """A component's contribution to a summary.

    Attributes
    ----------
    metadata : list of (str, str)
        Labelled values for the summary's header.
    notes : list of str
    prevalence : DataFrame or None
        An estimate table to show in place of the prevalence.
    """

    metadata: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    prevalence: pd.DataFrame | None = None


class ComponentMethods:
    """The base of a mixin that adds a component's methods to a fit's result."""

    analysis: FittedAnalysis


class available_if:
    """A method that exists only for the results that pass `check`, which raises otherwise."""

    def __init__(self, check: Callable[[Any], object]) -> None:
        self.check = check

    def __call__(self, method: Callable[..., Any]) -> Any:
        """Decorate `method`."""
        self.method = method
        return self

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is not None:
            self.check(instance)
        return self.method.__get__(instance, owner)


def list_available(instance: Any) -> list[str]:
    """Implement ``__dir__`` without the methods that do not apply to `instance`."""

    def is_available(name: str) -> bool:
        attribute = inspect.getattr_static(instance, name, None)
        return not isinstance(attribute, available_if) or hasattr(instance, name)

    return list(filter(is_available, object.__dir__(instance)))


def require_operation(operation: str) -> Any:
    """Decorate a method that exists where the compatibility table allows `operation`."""
    return available_if(lambda results: results.analysis.spec.check_supports(operation))
