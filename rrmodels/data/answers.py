"""Encoding of stored answers. The levels are defined by the design, never inferred from data."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.data.columns import Column
from rrmodels.designs.labels import BITS, convert_to_bits, normalize_label
from rrmodels.designs.meanings import collect_meanings, format_answers, select_item
from rrmodels.validation import (
    Array,
    describe_levels,
    describe_value,
    format_values,
    should_list_values,
)

_MAX_LISTED_ENTRIES = 12


def _index_labels(labels: Sequence[Any]) -> dict[Any, int]:
    """Map each label, and its normalized spellings, to its index in `labels`."""
    indices = {normalize_label(label): index for index, label in enumerate(labels)}
    bits = convert_to_bits(labels)
    if len(bits) == 2 and set(bits) == {0, 1}:
        indices |= {word: bits.index(bit) for word, bit in [*BITS.items(), (0, 0), (1, 1)]}
    # Exact spellings take precedence, so labels that differ only in case remain distinct.
    return indices | {label: index for index, label in enumerate(labels)}


def match_labels(observed: Sequence[Any], labels: Sequence[Any]) -> list[int | None]:
    """Return the index in `labels` of each label in `observed`, or None if it has no match."""
    indices = _index_labels(labels)
    return [indices.get(label, indices.get(normalize_label(label))) for label in observed]


def _recode(observed: list[Any], labels: Sequence[Any], coding: Any) -> list[int | None]:
    if not isinstance(coding, Mapping):
        raise TypeError(
            "coding must be a dict from each stored value to an answer of the design, or to None "
            f"for missing. Got {describe_value(coding)}."
        )
    targets = match_labels(list(coding.values()), labels)
    for index, (key, value) in enumerate(coding.items()):
        if value is None or value is pd.NA or value != value:
            targets[index] = -1
        elif targets[index] is None:
            raise ValueError(
                f"coding maps {describe_value(key)} to {describe_value(value)}, which is not an "
                f"answer of the design. Use {format_values(labels)}, or None for a missing answer."
            )
    pairs = zip(match_labels(observed, list(coding)), match_labels(observed, labels), strict=True)
    return [direct_index if key is None else targets[key] for key, direct_index in pairs]


def recode_value(value: Any, labels: Sequence[Any], coding: Mapping[Any, Any]) -> Any:
    """Return the answer for the stored `value`, or None if it is missing or unknown."""
    is_by_item = not any(isinstance(target, tuple) for target in coding.values())
    if is_by_item and isinstance(value, tuple) and value not in coding:
        if not all(isinstance(label, tuple) and len(label) == len(value) for label in labels):
            return None
        item_labels = [list(dict.fromkeys(item)) for item in zip(*labels, strict=True)]
        answer = tuple(
            recode_value(v, levels, coding) for v, levels in zip(value, item_labels, strict=True)
        )
        return None if None in answer else answer
    (index,) = _recode([value], labels, coding)
    return None if index is None or index < 0 else labels[index]


def describe_coding(coding: Mapping[Any, Any] | None, labels: Sequence[Any]) -> str:
    """Describe how `coding` maps stored values to `labels`, which is empty for numeric answers."""
    if not coding:
        has_words = len(labels) == 2 and set(labels) == {0, 1}
        return "stored values are the answers" + ", with yes and true read as 1" * has_words
    entries = []
    for stored, target in islice(coding.items(), _MAX_LISTED_ENTRIES):
        (index,) = match_labels([target], labels)
        answer = target if index is None else labels[index]
        text = "missing" if pd.isna(answer) is True else f"answer {describe_value(answer)}"
        entries.append(f"stored {describe_value(stored)} is {text}")
    omitted_count = len(coding) - len(entries)
    return ", ".join(entries) + (f" and {omitted_count:,} more" if omitted_count else "")


def _describe_values(codes: Array, values: list[Any], weights: Any, argument: str) -> str:
    """Format the weighted frequencies of `values`, and a template for the coding `argument`."""
    counts = np.bincount(codes + 1, weights, minlength=len(values) + 1)[1:]
    pairs = zip(values, counts, strict=True)
    frequencies = ", ".join(f"{describe_value(value)} ({count:,.0f})" for value, count in pairs)
    # Codebook conventions vary, and a wrong mapping inverts the estimate, so none is suggested.
    template = ", ".join(f"{describe_value(value)}: ..." for value in values)
    return (
        f"Its values (and counts) are {frequencies}. Check the codebook, and map each value to an "
        f"answer, or to None for missing: {argument}={{{template}}}."
    )


def _encode_column(
    column: Column, meanings: Mapping[Any, Any], coding: Any, weights: Any, argument: str
) -> Array:
    (codes, observed), labels = column.factorize(), list(meanings)
    indices = (
        match_labels(observed, labels) if coding is None else _recode(observed, labels, coding)
    )
    if None in indices:
        unknown = [label for label, index in zip(observed, indices, strict=True) if index is None]
        advice = (
            "Check that it is the column of answers. If so, map each value to an answer, or to "
            f"None for missing, with {argument}=."
        )
        if should_list_values(observed):
            advice = _describe_values(codes, observed, weights, argument)
        raise ValueError(
            f"{column.name} holds {describe_levels(unknown)}, but the design's "
            f"answers are {format_answers(meanings)}. {advice}"
        )
    return np.array([*indices, -1])[codes]


def encode_answers(
    columns: Sequence[Column],
    labels: Sequence[Any],
    coding: Any = None,
    weights: Any = None,
    designs: Sequence[Any] = (),
    argument: str = "coding",
) -> Column:
    """Return the answers as indices into `labels`. Several `columns` form a tuple per row.

    Error messages list the answer meanings of `designs`, and refer to `coding` as `argument`.
    """
    meanings = dict.fromkeys(labels, "") | collect_meanings(designs)
    if len(columns) == 1:
        codes = _encode_column(columns[0], meanings, coding, weights, argument)
        return Column(columns[0].name, codes, codes < 0)
    name = " + ".join(column.name for column in columns)
    if not all(isinstance(label, tuple) and len(label) == len(columns) for label in labels):
        raise ValueError(
            f"{name} has {len(columns)} answers per row, but the design's answers are "
            f"{format_values(labels)}. Use designs.product to join two items."
        )
    item_levels = [list(dict.fromkeys(levels)) for levels in zip(*labels, strict=True)]
    # The last index on each axis represents a missing answer.
    table = np.full([len(levels) + 1 for levels in item_levels], -1)
    for index, label in enumerate(labels):
        table[tuple(levels.index(v) for levels, v in zip(item_levels, label, strict=True))] = index
    item_codes = [
        _encode_column(column, select_item(meanings, index), coding, weights, argument)
        for index, column in enumerate(columns)
    ]
    codes = table[tuple(item_codes)]
    return Column(name, codes, codes < 0)
