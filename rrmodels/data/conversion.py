"""Conversion of input containers to pandas objects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy import narwhals as nw
lazy import pyarrow as pa

from rrmodels.validation import describe_value

# Keys of `attrs`, which pandas propagates from a converted frame to its columns.
#: Set if the index is a placeholder, because the input had none.
IS_POSITIONAL = "rrmodels.is_positional"
#: Set if the column names were the index of a Series, and so may identify respondents.
IS_FROM_SERIES = "rrmodels.is_from_series"


def has_user_index(data: Any) -> bool:
    """Return whether `data` is a pandas object whose index was supplied by the user."""
    return isinstance(data, pd.DataFrame | pd.Series) and IS_POSITIONAL not in data.attrs


def convert_to_pandas(data: Any) -> Any:
    """Convert a polars or Arrow frame or column to pandas. Other values are returned unchanged."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    if hasattr(data, "__arrow_c_array__"):
        is_batch = isinstance(data, pa.RecordBatch)
        data = pa.table(data) if is_batch else pa.chunked_array([pa.array(data)])
    if not hasattr(data, "__arrow_c_stream__"):
        return data
    native = nw.from_native(data, eager_only=True, allow_series=True)
    frame = native.to_frame() if isinstance(native, nw.Series) else native
    if frame.implementation.is_polars():
        # Only an Enum declares an order. That of a Categorical depends on the row order.
        frame = frame.with_columns(nw.selectors.categorical().cast(nw.String))
    # pyarrow stores an unnamed pandas index as a column, which must not become a covariate.
    frame = frame.drop([name for name in frame.columns if name.startswith("__index_level_")])
    # Arrow dtypes keep integers with nulls exact.
    converted = frame.to_arrow().to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    converted.attrs = {IS_POSITIONAL: True}
    if isinstance(native, nw.Series):
        return converted.iloc[:, 0].rename(native.name or None)
    return converted


def _convert_dict_value(values: Any) -> Any:
    """Convert a column of a dict, without a placeholder index that pandas would align by."""
    values = convert_to_pandas(values)
    return values.array if isinstance(values, pd.Series) and not has_user_index(values) else values


def convert_to_frame(data: Any) -> pd.DataFrame:
    """Convert `data` to a new DataFrame, which may share memory with the input."""
    data = convert_to_pandas(data)
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    if isinstance(data, pd.Series) and data.index.inferred_type == "string":
        frame = pd.DataFrame([data.to_dict()], [data.name])
        frame.attrs[IS_FROM_SERIES] = True
        return frame
    if isinstance(data, Mapping):
        columns = {name: _convert_dict_value(values) for name, values in data.items()}
        frame = pd.DataFrame(columns if any(map(np.ndim, columns.values())) else [columns])
        if not any(map(has_user_index, columns.values())):
            frame.attrs[IS_POSITIONAL] = True
        return frame
    raise TypeError(
        f"The data must be a pandas or polars DataFrame, or an Arrow table. Got "
        f"{describe_value(data)}."
    )


def convert_to_series(values: Any, argument: str) -> pd.Series:
    """Convert the per-row `argument` to a Series, without rounding long integers."""
    values = convert_to_pandas(values)
    is_sequence = hasattr(values, "__len__") and not isinstance(values, Mapping | set | bytes)
    if not is_sequence or getattr(values, "ndim", 1) != 1:
        raise TypeError(
            f"{argument} must be a column name or one value per row, got {describe_value(values)}."
        )
    if isinstance(values, pd.Series):
        return values
    series = pd.Series(values, copy=False)
    if isinstance(values, list | tuple) and series.dtype == float and series.abs().max() >= 2**53:
        return pd.Series(values, dtype=object)
    return series
