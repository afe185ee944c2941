"""Validation of assumed prevalences and other labelled values."""

from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.validation import (
    Array,
    check_total,
    describe_value,
    format_values,
    read_probabilities,
    read_probability,
)


def order_by_label(name: str, values: Any, labels: Sequence[Any]) -> list[Any]:
    """Return a value for each label, from a dict, a Series or a sequence in their order."""
    if isinstance(values, Mapping | pd.Series):
        by_label = dict(values.items())
        if set(by_label) == set(labels):
            return [by_label[label] for label in labels]
    elif isinstance(values, Collection) and not isinstance(values, str | Set):
        is_vector = getattr(values, "ndim", 1) == 1
        if is_vector and len(values) == len(labels):
            return list(values)
    raise ValueError(
        f"{name} must give a value for each of {format_values(labels)}. Got "
        f"{describe_value(values)}."
    )


def read_proportions(name: str, prevalence: Any, truths: Sequence[Any]) -> Array:
    """Return the proportion of each of `truths`. For a binary trait, accept a scalar."""
    if len(truths) == 2 and not hasattr(prevalence, "__len__"):
        trait = read_probability(name, prevalence)
        return np.array([1 - trait, trait])
    proportions = read_probabilities(name, order_by_label(name, prevalence, truths))
    check_total(name, proportions)
    return proportions / proportions.sum()
