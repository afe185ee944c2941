"""The arguments that every summary shares with statsmodels: yname, xname and title."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from rrmodels.validation import describe_value


def rename_outcome(metadata: Sequence[tuple[str, str]], yname: Any) -> list[tuple[str, str]]:
    """Return a summary's `metadata` with `yname` as the dependent variable, unless it is None."""
    if yname is None:
        return list(metadata)
    if not isinstance(yname, str):
        raise TypeError(f"yname must be a string, got {describe_value(yname)}.")
    return [("Dep. Variable", yname), *(pair for pair in metadata if pair[0] != "Dep. Variable")]


def read_xname(xname: Any, default_names: list[str]) -> list[str]:
    """Return the parameter names to show."""
    if xname is None:
        return default_names
    if not pd.api.types.is_list_like(xname) or len(xname) != len(default_names):
        raise ValueError(
            f"xname must be a list of {len(default_names)} names, got {describe_value(xname)}."
        )
    return [str(name) for name in xname]
