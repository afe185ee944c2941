"""Reading the columns of a model, and recording which rows are incomplete."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from rrmodels.data.columns import Column
from rrmodels.data.conversion import convert_to_series
from rrmodels.data.row_index import InputTable, RowIndex
from rrmodels.validation import Array, describe_value


def find_complete_rows(masks: list[Array]) -> Array | slice:
    """Return the indices of the rows that are False in all `masks`."""
    excluded = np.logical_or.reduce(masks) if masks else np.False_
    return np.flatnonzero(~excluded) if excluded.any() else slice(None)


class RowReader:
    """The rows of a frame, filtered by a subset and then by missing values.

    Parameters
    ----------
    frame : DataFrame
    subset : column name, boolean array, or index labels, optional
    indexed : bool
        If false, or if the frame's index is a placeholder, a Series is aligned by position.
    """

    def __init__(self, frame: pd.DataFrame, subset: Any = None, indexed: bool = True) -> None:
        self.frame = frame
        self.input_rows = RowIndex.from_frame(frame, indexed)
        #: Positions in the frame of the rows in the subset.
        self.subset_indices: Array | slice = (
            slice(None) if subset is None else self._read_subset(subset)
        )
        self.subset_count = len(frame) if subset is None else len(np.asarray(self.subset_indices))
        #: For each variable name, the mask of the subset's rows in which it is missing.
        self.missing_masks: dict[str, Array] = {}
        #: The names in `missing_masks` whose values cannot be imputed.
        self.unimputable_names: set[str] = set()

    @classmethod
    def from_index(cls, row_index: RowIndex) -> RowReader:
        """Create a reader whose subset is `row_index`, which must still have its input table."""
        rows = cls(cast(InputTable, row_index.table).frame)
        rows.input_rows = replace(row_index, positions=None)
        rows.subset_indices = slice(None) if row_index.positions is None else row_index.positions
        rows.subset_count = len(row_index)
        return rows

    def _read_subset(self, subset: Any) -> Array:
        values = None if isinstance(subset, str) else convert_to_series(subset, "subset")
        is_mask = values is None or values.dtype.kind == "b"
        if values is not None and len(values) == len(self.frame):
            is_mask |= not isinstance(subset, pd.Index | range) and values.nunique() <= 2
        if is_mask and not (column := self.read_input_column(subset, "subset")).is_labelled:
            values_in_use = column.values[~column.missing]
            if np.isin(values_in_use, (0, 1)).all():
                return np.flatnonzero((column.values == 1) & ~column.missing)
        if values is None or values.duplicated().any():
            raise ValueError(
                f"subset={describe_value(subset)} must be True or False for each row, or distinct "
                "index labels. For a coded column, pass a comparison such as df['sex'] == 2."
            )
        if unknown_count := (~values.isin(self.frame.index)).sum():
            raise ValueError(f"subset holds {unknown_count:,} labels that are not in the index.")
        positions = np.flatnonzero(self.frame.index.isin(values))
        if len(positions) > len(values):
            raise ValueError(
                f"The {len(values):,} labels of subset select {len(positions):,} rows, since the "
                "index repeats labels. Pass True or False for each row instead."
            )
        return positions

    def read_named_column(self, name: Any, argument: str = "The formula") -> Column:
        """Read a column of the frame, in all of its rows."""
        return cast(InputTable, self.input_rows.table).read_column(name, argument)

    def read_input_column(self, spec: Any, argument: str) -> Column:
        """Read a column name, a Series or an array, in all rows of the frame."""
        return self.input_rows.read_column(spec, argument)

    def read_column(self, spec: Any, argument: str) -> Column:
        """Read a column name, a Series or an array, in the rows of the subset."""
        return self.read_input_column(spec, argument).take(self.subset_indices)

    def get_column_name(self, spec: Any) -> str | None:
        """Return the name under which new data hold the per-row argument `spec`, if it has one."""
        name = spec if isinstance(spec, str) else getattr(spec, "name", None)
        if not isinstance(name, str) or not name:
            return None
        if isinstance(spec, str) or name not in self.frame:
            return name
        # A Series keeps its column's name when it is recoded.
        return (
            name
            if self.read_input_column(spec, name).equals(self.read_named_column(name))
            else None
        )

    def require_column(self, column: Column, is_imputable: bool = False) -> Column:
        """Drop rows in which `column` is missing. Call before reading :attr:`complete_indices`."""
        if column.missing.any():
            self.missing_masks[column.name] = (
                self.missing_masks.get(column.name, False) | column.missing
            )
            if not is_imputable:
                self.unimputable_names.add(column.name)
        return column

    @cached_property
    def complete_indices(self) -> Array | slice:
        """Positions in the subset of the rows that are complete."""
        return find_complete_rows(list(self.missing_masks.values()))

    @cached_property
    def positions(self) -> Array:
        """Positions in the frame of the rows that are complete."""
        return np.arange(len(self.frame))[self.subset_indices][self.complete_indices]
