"""The components that a model's keywords add, in the order of their parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rrmodels.components.items import results as items
from rrmodels.components.items.component import ItemComponent
from rrmodels.components.items.results import ItemMethods
from rrmodels.components.noncompliance import results as noncompliance
from rrmodels.components.noncompliance.component import NoncomplianceComponent
from rrmodels.components.noncompliance.results import NoncomplianceMethods
from rrmodels.components.outcome import results as outcome
from rrmodels.components.outcome.component import OutcomeComponent
from rrmodels.components.outcome.results import OutcomeMethods
from rrmodels.components.random_effects import results as random_effects
from rrmodels.components.random_effects.component import RandomIntercept
from rrmodels.components.random_effects.results import RandomInterceptMethods
from rrmodels.estimation.component import Component
from rrmodels.inference.section import ComponentMethods, SummarySection


class Registration(NamedTuple):
    """A component, the mixin with its results' methods, and the functions that report on a fit."""

    component: type[Component]
    methods: type[ComponentMethods]
    build_section: Callable[[Any, float], SummarySection]
    find_warning: Callable[[Any], str | None] | None = None


#: An integrator comes last, since it wraps the likelihood of the others.
REGISTRY = {
    entry.component.keyword: entry
    for entry in (
        Registration(NoncomplianceComponent, NoncomplianceMethods, noncompliance.build_section),
        Registration(ItemComponent, ItemMethods, items.build_section),
        Registration(OutcomeComponent, OutcomeMethods, outcome.build_section, outcome.find_warning),
        Registration(RandomIntercept, RandomInterceptMethods, random_effects.build_section),
    )
}
