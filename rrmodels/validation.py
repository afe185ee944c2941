"""Argument validation, and formatting of values for error messages."""

import contextlib
import dataclasses
import difflib
import numbers
from collections.abc import Collection, Hashable, Iterable, Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]
Seed = int | np.random.Generator | np.random.SeedSequence | None

#: Absolute tolerance for a sum of probabilities: 3 * 0.333333 passes, and 3 * 0.33 does not.
SUM_TOLERANCE = 1e-5
# A message shows a value in full only up to these sizes.
_MAX_TEXT_LENGTH, _MAX_ITEM_COUNT, _MAX_NAME_COUNT = 120, 6, 12
_MAX_CODE_LENGTH, _MAX_CODE_COUNT = 30, 8


def describe_value(value: Any) -> str:
    """Format `value` for a message. A large container shows only its type and shape."""
    value = value.item() if isinstance(value, np.generic) else value
    if _is_scalar(value):
        text = repr(value)
        return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}..."
    if isinstance(value, Mapping | list | tuple | set) and len(value) <= _MAX_ITEM_COUNT:
        items = [*value, *value.values()] if isinstance(value, Mapping) else value
        if all(map(_is_scalar, items)) and len(repr(value)) <= _MAX_TEXT_LENGTH:
            return repr(value)
    name = type(value).__name__
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return f"<{name} of shape {shape}>"
    return f"<{name} of length {len(value):,}>" if isinstance(value, Sized) else f"<{name}>"


def describe_fields(instance: Any) -> str:
    """Return the repr of a dataclass `instance`, without the values of its per-row arguments."""
    fields = (
        f"{field.name}={describe_value(getattr(instance, field.name))}"
        for field in dataclasses.fields(instance)
    )
    return f"{type(instance).__name__}({', '.join(fields)})"


def _is_scalar(value: Any) -> bool:
    return value is Ellipsis or pd.api.types.is_scalar(value)


def format_values(values: Iterable[Any], max_count: int = 12) -> str:
    """Format `values` for a message, truncated to `max_count` items."""
    values = values if isinstance(values, Sized) else list(values)
    suffix = f" and {len(values) - max_count:,} more" if len(values) > max_count else ""
    return ", ".join(map(describe_value, islice(values, max_count))) + suffix


def join_names(names: Collection[Any]) -> str:
    """Join parameter or column `names` for a message, truncated to ``_MAX_NAME_COUNT``."""
    omitted_count = len(names) - _MAX_NAME_COUNT
    text = ", ".join(map(str, islice(names, _MAX_NAME_COUNT)))
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def should_list_values(values: Collection[Any]) -> bool:
    """Return whether distinct data `values` look like codes, and not like ids or free text."""
    is_short = (len(str(value)) <= _MAX_CODE_LENGTH for value in values)
    return len(values) <= _MAX_CODE_COUNT and all(is_short)


def describe_levels(levels: Collection[Any]) -> str:
    """Format the distinct data values `levels`, or only their count and type."""
    if should_list_values(levels):
        return format_values(levels)
    types = " or ".join(sorted({type(level).__name__ for level in levels}))
    return f"{len(levels):,} distinct value{'s' * (len(levels) > 1)} of type {types}"


def suggest_value(value: Any, valid: Iterable[Any]) -> str:
    """Return a hint with the closest match to `value` in `valid`, or an empty string."""
    if not _is_scalar(value):
        return ""
    names = {str(v).lower(): v for v in valid}
    matches = difflib.get_close_matches(str(value).lower()[:_MAX_TEXT_LENGTH], names, n=1)
    return f" Did you mean {describe_value(names[matches[0]])}?" if matches else ""


def check_choice(name: str, value: Any, valid: Collection[Any]) -> None:
    """Raise ``ValueError`` if `value`, the argument `name`, is not in `valid`."""
    if not isinstance(value, Hashable) or value not in list(valid):
        raise ValueError(
            f"{name}={describe_value(value)} is not valid.{suggest_value(value, valid)} "
            f"Choose from {format_values(valid, 30)}."
        )


def check_keywords(caller: str, keywords: Iterable[str], valid: Collection[str]) -> None:
    """Raise ``TypeError``, naming `caller`, if any of `keywords` is not in `valid`."""
    for name in keywords:
        if name not in valid:
            raise TypeError(
                f"{caller} got an unknown keyword {name!r}.{suggest_value(name, valid)} "
                f"Valid keywords: {', '.join(valid) or 'none'}."
            )


def read_number(name: str, value: Any) -> float:
    """Validate that `value`, the argument `name`, is a finite number, and return a float."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {describe_value(value)}.")
    if not np.isfinite(float(value)):
        raise ValueError(f"{name} must be finite, got {value}.")
    return float(value)


def read_probability(name: str, value: Any) -> float:
    """Validate that `value`, the argument `name`, is in [0, 1], and return a float."""
    probability = read_number(name, value)
    if not 0 <= probability <= 1:
        hint = (
            f" For {probability:g}%, write {probability / 100:g}." if 1 < probability <= 100 else ""
        )
        raise ValueError(f"{name} must be between 0 and 1, got {value}.{hint}")
    return probability


def read_probabilities(name: str, values: Any) -> Array:
    """Validate that `values` is a non-empty sequence in [0, 1], and return a 1-D array."""
    if np.ndim(values) != 1 or not len(values):
        raise TypeError(
            f"{name} must be a sequence of probabilities, got {describe_value(values)}."
        )
    return np.array([read_probability(f"{name}[{i}]", v) for i, v in enumerate(values)])


def check_total(name: str, probabilities: Iterable[float]) -> None:
    """Raise ``ValueError`` unless `probabilities` sum to 1 within ``SUM_TOLERANCE``."""
    values = list(probabilities)
    if abs(sum(values) - 1) > SUM_TOLERANCE:
        terms = " + ".join(f"{value:g}" for value in values[:12])
        raise ValueError(f"{name} must sum to 1, got {terms} = {sum(values):.6g}.")


def read_integer(name: str, value: Any, minimum: int = 1) -> int:
    """Validate that `value`, the argument `name`, is an integer of at least `minimum`."""
    if read_number(name, value) % 1 or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value}.")
    return int(value)


def make_generator(rng: Seed) -> np.random.Generator:
    """Convert the argument `rng` to a ``numpy.random.Generator``."""
    with contextlib.suppress(TypeError, ValueError):
        return np.random.default_rng(rng)
    raise TypeError(f"rng must be a seed or a numpy Generator, got {describe_value(rng)}.")


def check_alpha(alpha: float) -> None:
    """Raise ``ValueError`` if the significance level `alpha` is outside (0, 1)."""
    if not 0 < read_number("alpha", alpha) < 1:
        raise ValueError(f"alpha must be between 0 and 1 (0.05 gives 95%), got {alpha}.")
