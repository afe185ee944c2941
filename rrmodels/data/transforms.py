"""Replacements for patsy's functions in the namespace of an expression."""

import inspect
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.state

from rrmodels import limits
from rrmodels.data.columns import drop_unused_categories
from rrmodels.validation import describe_levels


def recode(name: str, values: pd.Categorical, levels: list[Any]) -> pd.Categorical:
    """Recode `values` of the column `name` to `levels`. Raise `ValueError` for any other label."""
    observed = drop_unused_categories(values)
    codes_by_level = {level: code for code, level in enumerate(levels)}
    if unknown := [label for label in observed.categories if label not in codes_by_level]:
        raise ValueError(
            f"{name} holds {describe_levels(unknown)}, which is not among its levels "
            f"({describe_levels(levels)})."
        )
    codes = np.array([codes_by_level[label] for label in observed.categories] + [-1])
    index = pd.Index(levels, tupleize_cols=False)
    return pd.Categorical.from_codes(codes[observed.codes], index, values.ordered)


def extend_categories(
    name: str, values: pd.Categorical, declared: pd.Categorical
) -> pd.Categorical:
    """Recode `values` to the categories of `declared`, followed by any other labels that occur."""
    levels = dict.fromkeys([*declared.categories, *drop_unused_categories(values).categories])
    return recode(name, values, list(levels)).set_ordered(declared.ordered)


def _make_categorical(data: Any, contrast: Any = None, levels: Any = None) -> pd.Categorical:
    """Replace patsy's ``C``, which loops over the rows in Python."""
    values = data if isinstance(data, pd.Categorical) else pd.Categorical(data)
    values = (
        drop_unused_categories(values).copy()
        if levels is None
        else recode("C()", values, list(levels))
    )
    values.contrast = getattr(data, "contrast", None) if contrast is None else contrast
    return values


def _is_integer(value: Any) -> bool:
    return isinstance(value, int) or getattr(getattr(value, "dtype", None), "kind", "") == "i"


def _apply_without_overflow(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply a power or a product. Integers become floats where int64 cannot hold the result."""
    is_product = function in (operator.mul, np.multiply)
    if not is_product or all(map(np.ndim, operands)):
        # In float32, the rounding error of year**3 exceeds its variation around a quadratic.
        operands = tuple(
            x.astype(float) if getattr(x, "dtype", None) == np.float32 else x for x in operands
        )
    if all(map(_is_integer, operands)) and any(map(np.ndim, operands)):
        floats = function(*(operand * 1.0 for operand in operands))
        if not ((abs(floats) < 2**53) & (floats == np.rint(floats))).all():
            return floats
        return floats.astype(np.int64)
    return function(*operands)


def _check_spline_size(arguments: dict[str, Any]) -> None:
    """Check the size of the basis that the bound `arguments` of a spline specify."""
    if bases := arguments.get("args"):
        rows, width = bases[0], math.prod(np.size(basis) // len(basis) for basis in bases)
    else:
        sizes = [arguments.get("df"), arguments.get("degree"), np.size(arguments.get("knots", 0))]
        rows, width = arguments["x"], max(int(s) for s in sizes if isinstance(s, numbers.Integral))
    limits.check_limit(width, limits.MAX_PARAMETERS, "columns of a spline")
    limits.check_limit(len(rows) * width, limits.MAX_SPLINE_ENTRIES, "entries of a spline basis")


def _limit_spline(spline: Any) -> Any:
    """Return patsy's stateful transform `spline`, with its size checked before it is built."""
    base = spline.__patsy_stateful_transform__
    signature = inspect.signature(base.memorize_chunk)

    def memorize_chunk(*args: Any, **kwargs: Any) -> None:
        _check_spline_size(signature.bind(*args, **kwargs).arguments)
        base.memorize_chunk(*args, **kwargs)

    return patsy.stateful_transform(
        type(base.__name__, (base,), {"memorize_chunk": memorize_chunk})
    )


class _Standardize(patsy.state.Standardize):
    """patsy's ``standardize``, without its Python loop over the rows. All rows are one chunk."""

    def memorize_chunk(
        self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0
    ) -> None:
        values = np.asarray(x, dtype=float).reshape(len(x), -1)
        self.current_n, self.current_mean = len(values), values.mean(axis=0)
        self.current_M2 = values.var(axis=0) * len(values)


#: The names that shadow the caller's variables.
RESERVED_NAMES = {
    "C": _make_categorical,
    "_apply": _apply_without_overflow,
    "_Pow": operator.pow,
    "_Mult": operator.mul,
}
#: The names that the caller's variables shadow, unless those are patsy's functions.
DEFAULT_NAMES = (
    {"np": np, "pd": pd}
    | {name: _limit_spline(getattr(patsy, name)) for name in ("bs", "cr", "cc", "te")}
    | dict.fromkeys(("standardize", "scale"), patsy.stateful_transform(_Standardize))
)
