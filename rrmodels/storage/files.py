"""Writing and reading saved files, with the migration of earlier formats."""

import os
import pickle
from collections.abc import Mapping
from contextvars import ContextVar
from typing import IO, Any

import pandas as pd

from rrmodels.storage.codec import decode, encode
from rrmodels.storage.migrations import MIGRATIONS
from rrmodels.validation import describe_value

FORMAT = len(MIGRATIONS) + 1

#: While a file is read, the namespace in which its formulas find the caller's functions.
load_namespace: ContextVar[Mapping[str, Any]] = ContextVar("load_namespace", default=frozendict())


def reduce(value: Any) -> tuple[Any, ...]:
    """Serve as ``__reduce__`` for a savable class."""
    return restore, ({"format": FORMAT, "content": encode(value)},)


def restore(state: dict[str, Any]) -> Any:
    """Rebuild a saved object of this or an earlier format."""
    if state["format"] > FORMAT:
        raise ValueError(
            f"This file has format {state['format']}, and this rrmodels reads formats up to "
            f"{FORMAT}. Upgrade rrmodels to open it."
        )
    tree = state["content"]
    for migrate in MIGRATIONS[state["format"] - 1 :]:
        tree = migrate(tree)
    return decode(tree)


def write(value: Any, file: str | os.PathLike[str] | IO[bytes]) -> None:
    """Save `value` to a path or an open binary file."""
    pd.to_pickle(value, file, protocol=4)


def read(file: str | os.PathLike[str] | IO[bytes], namespace: Mapping[str, Any]) -> Any:
    """Open what :func:`write` saved. Its formulas look up functions in `namespace`."""
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else describe_value(file)
    try:
        with load_namespace.set(namespace):
            result = pd.read_pickle(file)
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{name} is not a saved rrmodels result: {error}") from error
    if not hasattr(result, "storage_tag"):
        raise ValueError(f"{name} holds a {type(result).__name__}, not an rrmodels result.")
    return result
