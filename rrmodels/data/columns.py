"""An input column, normalized to a numpy array or a Categorical."""

import decimal
import enum
import numbers
import unicodedata
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.designs.labels import normalize_label
from rrmodels.validation import Array, describe_levels, describe_value, format_values

#: Numbers or booleans as a numpy array, and labels as a pandas Categorical.
Values = Any


@dataclass(frozen=True)
class Column:
    """A named column.

    Attributes
    ----------
    name : str
    values : ndarray or Categorical
        Arbitrary where `missing` is set.
    missing : ndarray of bool
    is_text : bool
        Whether the labels were stored as text, and not declared as categories.
    is_float32 : bool
        Whether the numbers were stored as float32, and have been widened to float64.
    """

    name: str
    values: Values
    missing: Array
    is_text: bool = False
    is_float32: bool = False

    @classmethod
    def from_complete(cls, name: str, values: Values, is_text: bool = False) -> Column:
        """Create a column without missing values."""
        return cls(name, values, np.zeros(len(values), dtype=bool), is_text)

    @property
    def is_labelled(self) -> bool:
        """Whether the column holds labels and not numbers."""
        return isinstance(self.values, pd.Categorical)

    def take(self, rows: Array | slice) -> Column:
        """Return the column in `rows`."""
        if isinstance(rows, slice) and rows == slice(None):
            return self
        return replace(self, values=self.values[rows], missing=self.missing[rows])

    def restore_precision(self) -> Column:
        """Return the column in its stored precision, in which a float32 0.4 equals ``0.4``."""
        if not self.is_float32:
            return self
        return replace(self, values=self.values.astype(np.float32), is_float32=False)

    def equals(self, other: Column) -> bool:
        """Return whether `other` holds the same values in the same rows."""
        present = ~self.missing
        return np.array_equal(self.missing, other.missing) and np.array_equal(
            self.values[present], other.values[present]
        )

    def factorize(self) -> tuple[Array, list[Any]]:
        """Return each row's code (-1 if missing) and the labels that occur, in order."""
        if self.is_labelled:
            categorical = drop_unused_categories(self.values)
            return categorical.codes.astype(np.intp), categorical.categories.tolist()
        if not self.missing.any():
            codes, labels = pd.factorize(self.values, sort=True)
            return codes, labels.tolist()
        codes = np.full(len(self.values), -1)
        codes[~self.missing], labels = pd.factorize(self.values[~self.missing], sort=True)
        return codes, labels.tolist()

    def factorize_groups(self) -> tuple[Array, list[Any]]:
        """Factorize group ids. Raise `ValueError` for inconsistent spellings or rounded ids."""
        codes, labels = self.factorize()
        check_spellings(self.name, labels if self.is_text else [])
        limit = 2**24 if self.is_float32 or self.values.dtype == np.float32 else 2**53
        if self.values.dtype.kind == "f" and labels and max(-labels[0], labels[-1]) >= limit:
            raise ValueError(
                f"{self.name} holds ids that are too long for floating point numbers, so distinct "
                "ids may have been merged. Read the column as text, for example with dtype=str."
            )
        return codes, labels

    def to_numbers(self) -> Array:
        """Return finite floats, with NaN where missing. Text labels must parse as numbers."""
        if self.is_labelled:
            codes, labels = self.factorize()
            parsed = np.asarray(pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce"))
            if invalid := [label for label, v in zip(labels, parsed, strict=True) if np.isnan(v)]:
                raise ValueError(
                    f"{self.name} must hold numbers, but holds {describe_levels(invalid)}."
                )
            values = np.append(parsed.astype(float), np.nan)[codes]
        else:
            values = np.where(self.missing, np.nan, self.values.astype(float, copy=False))
        check_finite(self.name, values[~self.missing])
        return values


def check_finite(name: str, values: Array) -> None:
    """Raise `ValueError` if `values` contains an infinity or NaN."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        non_finite = values[~np.isfinite(values)]
        raise ValueError(
            f"{name} is infinite or undefined in {len(non_finite):,} of {len(values):,} rows "
            f"({format_values(np.unique(non_finite))}). Correct those rows, or mark them as "
            "missing."
        )


def drop_unused_categories(values: pd.Categorical) -> pd.Categorical:
    """Remove unused categories, avoiding the sort in pandas' `remove_unused_categories`."""
    codes = values.codes
    is_used = np.bincount(codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)[1:] > 0
    if is_used.all():
        return values
    recoded = np.append(is_used.cumsum() - 1, -1)[codes]
    return pd.Categorical.from_codes(recoded, values.categories[is_used], values.ordered)


def read_column(name: str, series: pd.Series) -> Column:
    """Copy `series`, of any dtype, into a :class:`Column`."""
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind in "OMm":
        series = series.array.__arrow_array__().to_pandas(date_as_object=False)
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        labels = series.cat.categories.tolist()
        return _build_label_column(name, series.array.codes, labels, bool(dtype.ordered))
    if dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers.")
    if dtype.kind in "Mm":
        values = pd.Categorical(series)
        return Column(name, values, values.codes < 0, is_text=True)
    if dtype.kind not in "biuf" or (dtype.kind == "u" and (series >= 2**63).any()):
        try:
            codes, uniques = pd.factorize(series)
        except TypeError as error:
            raise ValueError(
                f"{name} must hold numbers, labels or NaN, but has a value of {error}."
            ) from error
        return _build_label_column(name, codes, uniques.tolist(), None)
    # Small integer and float types are widened, since age**2 overflows Stata's int8.
    scalar_type: Any = {"b": bool, "f": float}.get(dtype.kind, np.int64)
    if isinstance(dtype, np.dtype):
        values, missing = series.to_numpy(scalar_type, copy=True), np.zeros(len(series), dtype=bool)
    else:
        values = series.to_numpy(scalar_type, copy=True, na_value=scalar_type(0))
        missing = series.isna().to_numpy()
    if scalar_type is not float:
        return Column(name, values, missing)
    is_float32 = getattr(dtype, "numpy_dtype", dtype) == np.float32
    return Column(name, values, missing | np.isnan(values), is_float32=is_float32)


def _normalize_text(text: str) -> str | None:
    """Return `text` in Unicode NFC without surrounding whitespace, or None if it is empty."""
    return unicodedata.normalize("NFC", text).strip() or None


def _convert_to_numbers(levels: list[Any]) -> Array | None:
    """Return `levels` as an array, unless one is not a number or floats would merge some."""
    if not all(isinstance(level, numbers.Real | np.bool_ | decimal.Decimal) for level in levels):
        return None
    values = np.array(levels)
    if values.dtype.kind in "bi":
        return values
    is_long = (abs(level) >= 2**53 and not isinstance(level, float) for level in levels)
    return None if any(is_long) else values.astype(float)


def _get_sort_key(label: Any) -> tuple[str, Any]:
    return type(label).__name__, label.value if isinstance(label, enum.Enum) else label


def _build_label_column(name: str, codes: Array, labels: list[Any], ordered: bool | None) -> Column:
    """Build a column, normalizing `labels`. `ordered` is None unless categories were declared."""
    normalized = [_normalize_text(label) if isinstance(label, str) else label for label in labels]
    levels = [label for label in dict.fromkeys(normalized) if label is not None]
    if ordered is None:
        fill_value = levels[0] if levels else 0.0
        values = _convert_to_numbers([fill_value if v is None else v for v in [*normalized, None]])
        if values is not None:
            missing = np.array([v is None for v in normalized] + [True])[codes]
            return Column(name, values[codes], missing)
        levels.sort(key=_get_sort_key)
    codes_by_level = {label: code for code, label in enumerate(levels)}
    codes = np.array([codes_by_level.get(label, -1) for label in normalized] + [-1])[codes]
    index = pd.Index(levels, tupleize_cols=False)
    categorical = pd.Categorical.from_codes(codes, index, bool(ordered))
    return Column(name, categorical, codes < 0, is_text=ordered is None)


def check_spellings(name: str, labels: list[Any]) -> None:
    """Raise `ValueError` if two of `labels` are equal after normalization."""
    spellings: dict[Any, Any] = {}
    for label in labels:
        if (other := spellings.setdefault(normalize_label(label), label)) is not label:
            raise ValueError(
                f"{name} holds both {describe_value(other)} and {describe_value(label)}. Use one "
                "spelling, or convert the column to a category if they are distinct levels."
            )
