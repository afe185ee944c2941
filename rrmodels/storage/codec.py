"""Encoding objects as a tree of plain values, in which a class is named by a fixed tag."""

import dataclasses
import datetime
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_CLASSES: dict[str, Any] = {}
# For each tag, the attribute that holds each saved field.
_ATTRIBUTES: dict[str, dict[str, str]] = {}


def transient(default: Any = None) -> Any:
    """Declare a dataclass field that is never saved."""
    return dataclasses.field(default=default, repr=False, compare=False, metadata={"saved": False})


def saved[T: type](tag: str, field_names: str = "") -> Callable[[T], T]:
    """Make a class savable under a `tag` that never changes.

    For a dataclass or a named tuple, `field_names` lists the name in the file of each field that is
    not transient, in order, so the attributes can be renamed freely. Any other class has
    ``get_state()`` and the class method ``from_state(**state)``. A subclass without its own tag is
    saved as its nearest tagged parent, so a file never needs the code of a user's subclass.
    """

    def register(cls: Any) -> Any:
        _CLASSES[tag], cls.storage_tag = cls, tag
        if field_names:
            attributes = getattr(cls, "_fields", None) or [
                field.name for field in dataclasses.fields(cls) if field.metadata.get("saved", True)
            ]
            _ATTRIBUTES[tag] = dict(zip(field_names.split(), attributes, strict=True))
        return cls

    return register


def _get_fields(value: Any) -> dict[str, Any]:
    if (attributes := _ATTRIBUTES.get(value.storage_tag)) is None:
        return value.get_state()
    return {name: getattr(value, attribute) for name, attribute in attributes.items()}


def _decompose_array(array: Any) -> tuple[str, dict[str, Any]]:
    """Return the tag and fields of the values of a Series or an Index."""
    if isinstance(array.dtype, pd.CategoricalDtype):
        return _decompose(array.array)  # type: ignore[return-value]
    is_numpy = isinstance(array.dtype, np.dtype) and array.dtype != object
    values = array.to_numpy() if is_numpy else array.tolist()
    return "array", {"values": values, "dtype": str(array.dtype)}


class _Values:
    """The values of a Series or an Index, without their labels."""

    def __init__(self, array: Any) -> None:
        self.array = array


def _decompose(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Return the tag and fields of `value`, or None if pickle stores it as it is."""
    match value:
        case _ if hasattr(value, "storage_tag"):
            return value.storage_tag, _get_fields(value)
        case dict():
            return "dict", {"items": list(value.items())}
        case set() | frozenset():
            return "set", {"items": list(value)}
        case np.ndarray() if value.dtype == object:
            return "objects", {"items": value.ravel().tolist(), "shape": value.shape}
        case _Values():
            return _decompose_array(value.array)
        case pd.Categorical():
            levels = value.categories
            return "categorical", {"codes": value.codes, "levels": levels, "ordered": value.ordered}
        case pd.Index():
            labels = value.tolist() if value.nlevels > 1 else _Values(value)
            return "index", {"labels": labels, "names": list(value.names)}
        case pd.DataFrame():
            columns = [_Values(column) for _, column in value.items()]
            return "frame", {"data": columns, "index": value.index, "columns": value.columns}
        case pd.Series():
            return "series", {"data": _Values(value), "index": value.index, "name": value.name}
        case pd.Interval():
            return "interval", {"left": value.left, "right": value.right, "closed": value.closed}
        case pd.Period():
            return "period", {"value": str(value), "freq": value.freqstr}
        case pd.Timedelta():
            return "duration", {"value": value.to_timedelta64()}
        case datetime.datetime():
            return "time", {"ts_input": value.isoformat()}
        case _ if value is pd.NA:
            return "na", {}
    return None


def encode(value: Any) -> Any:
    """Return the tree of `value`: lists, tuples, leaves, and dicts of a tag and its parts."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        return value.item()
    if type(value) in (list, tuple):
        return type(value)(map(encode, value))
    if (decomposed := _decompose(value)) is None:
        return np.asarray(value) if isinstance(value, np.ndarray) else value
    tag, parts = decomposed
    return {"tag": tag, "parts": {name: encode(part) for name, part in parts.items()}}


def _build_array(values: Any, dtype: str) -> pd.Index:
    return pd.Index(values, dtype, tupleize_cols=False)


def _build_index(labels: Any, names: list[Any]) -> pd.Index:
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(labels, names=names)
    return pd.Index(labels, name=names[0], tupleize_cols=False)


def _build_frame(data: list[Any], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(data)), index=index).set_axis(columns, axis=1)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda items: dict(items),
    "set": lambda items: frozenset(items),
    "objects": lambda items, shape: np.fromiter(items, object).reshape(shape),
    "array": _build_array,
    "categorical": lambda codes, levels, ordered: pd.Categorical.from_codes(codes, levels, ordered),
    "index": _build_index,
    "frame": _build_frame,
    "series": pd.Series,
    "interval": pd.Interval,
    "period": pd.Period,
    "duration": pd.Timedelta,
    "time": pd.Timestamp,
    "na": lambda: pd.NA,
}


def decode(tree: Any) -> Any:
    """Rebuild the object that :func:`encode` turned into `tree`."""
    if type(tree) in (list, tuple):
        return type(tree)(map(decode, tree))
    if not isinstance(tree, dict):
        return tree
    build = _BUILDERS.get(tree["tag"]) or _CLASSES[tree["tag"]]
    parts = {name: decode(part) for name, part in tree["parts"].items()}
    if attributes := _ATTRIBUTES.get(tree["tag"]):
        parts = {attributes[name]: part for name, part in parts.items()}
    return getattr(build, "from_state", build)(**parts)
