"""Items that were asked directly. A missing one drops no row."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import limits, storage
from rrmodels.data.answers import match_labels
from rrmodels.data.columns import Column, check_finite, check_spellings
from rrmodels.data.conversion import convert_to_pandas
from rrmodels.data.formula import find_columns
from rrmodels.data.rows import RowReader
from rrmodels.data.scope import Scope
from rrmodels.data.source import DataSource, read_expression, read_new_expression
from rrmodels.validation import Array, describe_levels, describe_value, format_values

# Quoted text, or the innermost brackets.
_ENCLOSED = re.compile(r""""[^"]*"|'[^']*'|[(\[][^()\[\]"']*[)\]]""")


@storage.saved("item", "name code scope levels shares is_recoded")
@dataclass(frozen=True)
class Item:
    """A categorical item.

    Attributes
    ----------
    name : str
    code : str or None
        Its column or expression, unless its values were passed directly.
    scope : Scope
        The caller's variables that the expression reads.
    levels : list
    proportions : ndarray
        Each level's weighted proportion of the non-missing values.
    is_recoded : bool
        Whether its values were passed directly, and differ from the column of its name.
    """

    name: str
    code: str | None
    scope: Scope
    levels: list[Any]
    proportions: Array
    is_recoded: bool = False

    def check_readable(self) -> None:
        """Raise ValueError if the item was recoded, so that its column has other values."""
        if self.is_recoded:
            raise ValueError(
                f"The item {self.name} was given as values that differ from the column "
                f"{self.name}, so it cannot be read from other data. Give it as an expression, "
                f'such as "I({self.name} == 0)", or put the recoded values in a column.'
            )

    def read_new(self, rows: RowReader) -> Array:
        """Return the item's codes in new rows, or raise ValueError for an unknown level."""
        self.check_readable()
        if self.code is None:
            return self._encode_column(rows.read_column(self.name, "items"))
        return self._encode_column(read_new_expression(self.code, rows, self.scope, "items"))

    def _encode_column(self, column: Column) -> Array:
        codes, labels = column.factorize()
        indices = match_labels(labels, self.levels)
        if unknown := [label for label, i in zip(labels, indices, strict=True) if i is None]:
            raise ValueError(
                f"The item {self.name} holds {describe_levels(unknown)}, which the fit has not "
                f"seen. Its levels are {format_values(self.levels)}."
            )
        return (np.array([*indices, -1], dtype=np.int8) + 1)[codes]

    def differs_from(self, column: Column, codes: Array) -> bool:
        """Return whether `column` gives other `codes`."""
        try:
            return not np.array_equal(self._encode_column(column), codes)
        except ValueError:
            return True


class ItemName(str):
    """An item's name, which stands for the item's definition wherever ``items=`` takes it."""

    original: Item
    #: The values that were passed directly, unless the item has been saved since.
    values: Any

    @classmethod
    def from_item(cls, item: Item, values: Any) -> ItemName:
        """Return the name of `item`, with its definition attached."""
        name = cls(item.name)
        name.original, name.values = item, values
        return name

    def get_definition(self, rows: RowReader) -> Any:
        """Return the code or the values that give the item in `rows`."""
        item = self.original
        if item.code is not None:
            return item.code
        if self.values is not None and (item.is_recoded or item.name not in rows.frame):
            return self.values
        item.check_readable()
        return item.name


def list_items(items: Any) -> list[tuple[str, Any]]:
    """Return each item's name, with its code or its values."""
    items = convert_to_pandas(items)
    if isinstance(items, Mapping | pd.DataFrame):
        pairs = [(str(name), spec) for name, spec in items.items()]
    else:
        if isinstance(items, str | pd.Series):
            items = [items]
        elif isinstance(items, np.ndarray) and (items.ndim == 2 or items.dtype.kind not in "OU"):
            items = np.atleast_2d(items.T)
        elif items is not None and not hasattr(items, "__iter__"):
            raise TypeError(f"items must list columns or expressions, got {describe_value(items)}.")
        specs = [] if items is None else list(items)
        names = [spec if isinstance(spec, str) else getattr(spec, "name", None) for spec in specs]
        keys = [f"item{j + 1}" if name is None else str(name) for j, name in enumerate(names)]
        pairs = list(zip(keys, specs, strict=True))
    if not pairs:
        raise ValueError("There are no items. Name some, as in items=['q45', 'I(q43 <= 2)'].")
    index = pd.Index([name for name, _ in pairs])
    if index.has_duplicates:
        raise ValueError(f"items names {format_values(index[index.duplicated()])} more than once.")
    return pairs


def _check_not_sum(code: str) -> None:
    """Raise ValueError for ``a + b``, which is two terms in a formula and one score in Python."""
    outer, match_count = code, 1
    while match_count:
        outer, match_count = _ENCLOSED.subn("", outer)
    if "+" in outer:
        raise ValueError(
            f"items holds {code!r}, which could be several items or their sum. List the items, as "
            f"in items=['q1', 'q2'], or write 'I({code})' for one item."
        )


@dataclass(frozen=True)
class ItemColumn:
    """An item in all rows of the subset.

    Attributes
    ----------
    name, code, scope
        As in :class:`Item`.
    column : Column
    frame_column : Column or None
        For an item that was given as values, the frame's column of the same name.
    """

    name: str
    code: str | None
    scope: Scope
    column: Column
    frame_column: Column | None = None

    def build(self, indices: Array | slice, weights: Array) -> tuple[Item, Array]:
        """Return the item in the rows `indices`, and its codes: from 1, and 0 if missing."""
        codes, levels = _factorize_levels(self.name, self.column.take(indices))
        counts = np.bincount(codes, weights)[1:]
        item = Item(self.name, self.code, self.scope, levels, counts / counts.sum())
        if self.frame_column and item.differs_from(self.frame_column.take(indices), codes):
            item = replace(item, is_recoded=True)
        return item, codes


def read_items(items: Any, source: DataSource, rows: RowReader) -> list[ItemColumn]:
    """Read the columns of `items`, without requiring them."""
    answers = () if source.scope is None else tuple((code,) for code in source.answers)
    roles = {
        column: role
        for role, terms in (("a covariate", source.terms or ()), ("the masked answer", answers))
        for column in find_columns(terms, rows.frame.columns)
    }
    columns = []
    for name, spec in list_items(items):
        scope = source.scope or Scope()
        if isinstance(spec, ItemName):
            spec, scope = spec.get_definition(rows), spec.original.scope.merge(scope)
        elif isinstance(spec, str) and spec == name and spec not in rows.frame:
            _check_not_sum(spec)
        if not isinstance(spec, str):
            frame_column = rows.read_column(name, "items") if name in rows.frame else None
            column = rows.read_column(spec, f"The item {name}")
            columns.append(ItemColumn(name, None, Scope(), column, frame_column))
            continue
        for overlap in roles.keys() & set(find_columns(((spec,),), rows.frame.columns)):
            raise ValueError(
                f"{overlap} is {roles[overlap]}, so it cannot be in the item {name} too."
            )
        column, scope = read_expression(spec, rows, scope, "items")
        columns.append(ItemColumn(name, spec, scope, column))
    return columns


def _factorize_levels(name: str, column: Column) -> tuple[Array, list[Any]]:
    codes, levels = column.factorize()
    advice = "Is it an id or a continuous column? Group its values, as in 'I(score > 10)'."
    limits.check_limit(len(levels), limits.MAX_ITEM_LEVELS, f"levels of the item {name}", advice)
    if not column.is_labelled:
        check_finite(f"The item {name}", np.array(levels))
    # Integers are floats beside a missing value, and True and 1 cannot share an index.
    if all(isinstance(level, bool | float) and not level % 1 for level in levels):
        levels = [int(level) for level in levels]
    if len(levels) < 2:
        state = f"constant, at {describe_value(levels[0])}," if levels else "missing"
        raise ValueError(f"The item {name} is {state} in every row used. Leave it out.")
    check_spellings(f"The item {name}", levels if column.is_text else [])
    return (codes + 1).astype(np.int8), levels
