"""The input positions of a model's rows, and the alignment of per-row arguments."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.data.columns import Column, read_column
from rrmodels.data.conversion import IS_FROM_SERIES, convert_to_series, has_user_index
from rrmodels.validation import Array, describe_value, format_values, suggest_value

#: The name of a loaded result's index, if the input had labels other than its positions.
POSITION_NAME = "position"


class InputTable:
    """The caller's frame. A column is copied when it is first read, and never read again."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self._columns: dict[Any, Column] = {}

    def read_column(self, name: Any, argument: str) -> Column:
        """Return the column `name`, which `argument` refers to, in all rows of the input."""
        if name not in self._columns:
            names = self.frame.columns
            if name not in names:
                hint = (
                    " A Series is read as one row. Pass a DataFrame, as with .to_frame()."
                    if IS_FROM_SERIES in self.frame.attrs
                    else f"{suggest_value(name, names)} The columns are {format_values(names)}."
                )
                raise ValueError(
                    f"{argument} names {describe_value(name)}, which is not a column of the data."
                    f"{hint}"
                )
            series = self.frame[name]
            if series.ndim > 1:
                raise ValueError(f"The data have {series.shape[1]} columns named {name!r}.")
            self._columns[name] = read_column(str(name), series)
        return self._columns[name]


def _compute_digest(index: pd.Index) -> str:
    """Return one hash of all labels of `index`, which reveals none of them."""
    return hashlib.sha256(pd.util.hash_pandas_object(index).to_numpy().tobytes()).hexdigest()


@storage.saved("row index")
@dataclass(frozen=True)
class RowIndex:
    """A selection of input rows.

    Attributes
    ----------
    input_row_count : int
    positions : ndarray or None
        The position in the input of each row, or None for all rows. Imputation repeats rows.
    labels : Index, str or None
        The input's index, or None if the input was not pandas. Labels may identify people, so a
        saved file has ``"positions"`` if they were 0, 1, ..., and otherwise their digest.
    table : InputTable or None
        The input, for columns that are named later. It is never saved.
    """

    input_row_count: int
    positions: Array | None
    labels: pd.Index | str | None
    table: InputTable | None = None

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, has_labels: bool = True) -> RowIndex:
        """Index all rows of `frame`."""
        labels = frame.index if has_labels and has_user_index(frame) else None
        return cls(len(frame), None, labels, InputTable(frame))

    def __len__(self) -> int:
        return self.input_row_count if self.positions is None else len(self.positions)

    @property
    def _selector(self) -> Array | slice:
        return slice(None) if self.positions is None else self.positions

    @property
    def has_input_labels(self) -> bool:
        """Whether :attr:`index` holds the labels that the input had."""
        return isinstance(self.labels, pd.Index) or self.labels == "positions"

    @cached_property
    def _input_index(self) -> pd.Index:
        if isinstance(self.labels, pd.Index):
            return self.labels
        positions = pd.RangeIndex(self.input_row_count)
        if self.labels is None or self.has_input_labels:
            return positions
        # pandas would align integer positions with the input's integer labels, in the wrong rows.
        return pd.Index([f"row {position}" for position in positions], name=POSITION_NAME)

    @cached_property
    def index(self) -> pd.Index:
        """The rows' labels, or else their positions in the input."""
        return self._input_index[self._selector]

    def take(self, indices: Array | slice) -> RowIndex:
        """Return the selection of the rows at `indices`."""
        if isinstance(indices, slice) and indices == slice(None):
            return self
        return replace(self, positions=np.arange(self.input_row_count)[self._selector][indices])

    def read_column(self, spec: Any, argument: str) -> Column:
        """Read the per-row `argument` in these rows.

        `spec` is a column name; a Series, which is aligned by its labels; or an array with a value
        for each row of the input or for each of these rows.
        """
        if isinstance(spec, str):
            if self.table is None:
                raise ValueError(
                    f"{argument}={describe_value(spec)} is not a column that the model used, and "
                    f"a saved result holds no others. Pass the values of the "
                    f"{self.input_row_count:,} rows of the data."
                )
            return self.table.read_column(spec, argument).take(self._selector)
        series = convert_to_series(spec, argument)
        if has_user_index(spec) and self.labels is not None:
            indices = self._locate_labels(spec.index, argument)
        else:
            indices = self._locate_positions(spec, argument)
        name = argument if series.name is None else str(series.name)
        return read_column(name, series if indices is None else series.iloc[indices])

    def _locate_positions(self, values: Any, argument: str) -> Array | None:
        """Return the index in `values` of each row, or None if they correspond one to one."""
        if len(values) == self.input_row_count:
            return self.positions
        if len(values) == len(self):
            return None
        is_name_list = isinstance(values, list | tuple) and values and self.table
        if is_name_list and all(isinstance(v, str) and v in self.table.frame for v in values):  # type: ignore[union-attr]
            raise ValueError(
                f"{argument} takes one column. Combine {format_values(values)} first, as with "
                f"df.groupby({list(values)}).ngroup()."
            )
        raise ValueError(
            f"{argument} has {len(values):,} values, but the data have "
            f"{self.input_row_count:,} rows."
        )

    def _locate_labels(self, index: pd.Index, argument: str) -> Array | None:
        """Return the position in `index` of each row, or None if they correspond one to one."""
        if not self.has_input_labels and _compute_digest(index) == self.labels:
            return self.positions
        if not self.has_input_labels and index.name != POSITION_NAME:
            raise ValueError(
                f"{argument} is a Series, but a saved result does not hold the row labels to align "
                "it by. Pass a column of the data in their original order, or an array."
            )
        if index.equals(self._input_index):
            return self.positions
        if index.equals(self.index):
            return None
        # With repeated labels, a value for each row could be aligned by label or by position.
        is_ambiguous = not self._input_index.is_unique and len(index) >= len(self)
        if not index.is_unique or is_ambiguous:
            problem = "differs from that of the data, and one of them repeats labels"
        elif missing_count := ((indices := index.get_indexer(self.index)) < 0).sum():
            problem = f"lacks the labels of {missing_count:,} of the {len(self):,} rows in use"
        else:
            return indices
        raise ValueError(
            f"{argument} is a Series whose index {problem}. Align it with the data, or pass "
            ".to_numpy() to align the rows by position."
        )

    def get_state(self) -> dict[str, Any]:
        """Return the saved fields."""
        labels = self.labels
        if isinstance(labels, pd.Index):
            is_default = labels.equals(pd.RangeIndex(len(labels)))
            labels = "positions" if is_default else _compute_digest(labels)
        count, positions = self.input_row_count, self.positions
        return {"input_row_count": count, "positions": positions, "labels": labels}

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(self)


#: The rows of a result whose data were removed.
NO_ROWS = RowIndex(0, None, None)
