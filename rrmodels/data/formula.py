"""Formula evaluation with patsy: the referenced columns, and the design matrix."""

import builtins
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from rrmodels import limits
from rrmodels.data.columns import Column, Values, check_spellings, drop_unused_categories
from rrmodels.data.expressions import Expression
from rrmodels.data.parsing import Terms
from rrmodels.data.patterns import Patterns, find_patterns
from rrmodels.data.rows import RowReader
from rrmodels.data.scope import Scope
from rrmodels.data.transforms import DEFAULT_NAMES, extend_categories
from rrmodels.validation import Array, describe_levels, describe_value

_KEEP_NAN = patsy.NAAction(NA_types=[])
_NUMBER = re.compile(r"[-+]?[$€£]?[\d.,' ]*\d[.,]?(e[-+]?\d+)? ?%?", re.IGNORECASE)


def check_text(column: Column) -> None:
    """Raise `ValueError` if the text `column` is mostly numeric, or has inconsistent spellings."""
    labels = drop_unused_categories(column.values).categories.tolist() if column.is_text else []
    sample = labels[:: max(1, len(labels) // 1000)]
    non_numeric = [label for label in sample if not _NUMBER.fullmatch(str(label))]
    name = column.name
    if sample and not all(isinstance(label, str | int | float) for label in sample):
        raise ValueError(
            f"{name} holds values of type {type(sample[0]).__name__}. Convert it to numbers, or "
            f"write C({name}) to treat each value as a category."
        )
    if len(non_numeric) < len(sample) / 2 or (
        len(non_numeric) < len(sample) > 2 and len(non_numeric) == 1
    ):
        example = f", and also {describe_levels(non_numeric)}" if non_numeric else ""
        raise ValueError(
            f"{name} holds numbers stored as text{example}. Convert it with pd.to_numeric, or "
            f"write C({name}) if they are labels."
        )
    # A column with more than MAX_LEVELS levels fails the limit check later.
    check_spellings(name, labels[: limits.MAX_LEVELS + 1])


def _check_partly_labelled(name: str, values: pd.Categorical) -> None:
    """Raise `ValueError` if the categories mix numbers and text, as Stata's value labels can."""
    labels = values.categories.tolist()
    text_labels = [label for label in labels if isinstance(label, str)]
    if text_labels and (numbers := [label for label in labels if isinstance(label, int | float)]):
        raise ValueError(
            f"{name} mixes numbers ({describe_levels(numbers)}) with labels "
            f"({describe_levels(text_labels)}). For its numbers, read a Stata file with "
            "convert_categoricals=False, and mark any codes for no answer as missing. Write "
            f"C({name}) if each value is a category."
        )


def _is_per_row(value: Any, row_count: int) -> bool:
    """Return whether the caller's variable `value` has a value for each row, as a column does."""
    if isinstance(value, pd.Series):
        return True
    is_sequence = isinstance(value, list | pd.Index | pd.Categorical) or np.ndim(value) > 0
    return is_sequence and not isinstance(value, tuple | range) and len(value) == row_count


def find_columns(terms: Terms, column_names: Collection[Any]) -> list[str]:
    """Return those of `column_names` that `terms` read."""
    return Formula(terms, column_names, Scope()).columns


class Formula:
    """The right side of a formula. The first evaluation fits its levels and stateful transforms.

    Parameters
    ----------
    terms : tuple of tuple of str
        The factors of each term. The intercept has none.
    column_names : collection of str
    scope : Scope
        Resolves the names that are not columns, until :meth:`bind` copies them.
    """

    def __init__(self, terms: Terms, column_names: Collection[Any], scope: Scope) -> None:
        self.terms, self.scope = terms, scope
        codes = dict.fromkeys(code for term in terms for code in term)
        self.factors = {code: Expression(code, column_names, scope) for code in codes}
        self.columns = list(dict.fromkeys(c for f in self.factors.values() for c in f.columns))
        references = [factor.references for factor in self.factors.values()]
        self._constants = {**rewriter.constants for rewriter in references}
        self._table_codes = {*rewriter.table_codes for rewriter in references}
        self.object_names = sorted({*rewriter.object_names for rewriter in references})
        self.info: Any = None
        self.column_names: list[str] = []

    def bind(self, declared: dict[str, pd.Categorical]) -> Formula:
        """Capture the referenced variables of the scope, and set the `declared` categories."""
        self.scope, self.declared = self.scope.capture(self._constants, self.object_names), declared
        for factor in self.factors.values():
            factor.bind(self.scope, declared)
        return self

    @classmethod
    def read(
        cls, terms: Terms, rows: RowReader, scope: Scope, argument: str = "The formula"
    ) -> tuple[Formula, dict[str, Column]]:
        """Create the formula, and read the columns that it references in the rows of the subset."""
        formula = cls(terms, rows.frame.columns, scope)
        for name in formula.object_names:
            formula._check_name(name, rows, argument)
        per_row = {
            code: value
            for code, value in formula._constants.items()
            if code not in formula._table_codes
            and code not in scope.constants
            and _is_per_row(value, len(rows.frame))
        }
        if per_row:
            formula = cls(terms, [*rows.frame.columns, *per_row], scope)
        columns = {
            name: rows.read_column(per_row[name], name)
            if name in per_row
            else rows.read_column(name, argument)
            for name in formula.columns
        }
        for name in {
            c for f in formula.factors.values() if not f.is_untransformed for c in f.columns
        }:
            columns[name] = columns[name].restore_precision()
        declared = {
            name: column.values[:0].copy()
            for name, column in columns.items()
            if column.is_labelled and not column.is_text
        }
        return formula.bind(declared), columns

    def _check_name(self, name: str, rows: RowReader, argument: str) -> None:
        """Raise if `name` is undefined, or a frame."""
        if isinstance(self.scope.namespace.get(name), pd.DataFrame):
            raise ValueError(
                f"The formula references the DataFrame {name}, whose rows would be neither "
                "aligned nor checked for missing values. Write the column's name alone."
            )
        namespaces = self.scope.namespace, DEFAULT_NAMES, vars(builtins), vars(patsy.builtins)
        if not any(name in namespace for namespace in namespaces):
            text = " ".join(self.factors)
            if re.search(rf"\b{name} ?\(", text):
                raise ValueError(f"The formula calls the function {name}, which is not defined.")
            dotted = re.search(rf"\b{name}(\.\w+)*", text)
            rows.read_named_column(dotted.group() if dotted else name, argument)

    def validate_columns(self, columns: Mapping[str, Column]) -> dict[str, Values]:
        """Check complete columns, and return their values without unused levels."""
        undeclared = {c for f in self.factors.values() if f.is_untransformed for c in f.columns}
        values = {
            name: drop_unused_categories(column.values) if column.is_labelled else column.values
            for name, column in columns.items()
        }
        for name in undeclared:
            if columns[name].is_text:
                check_text(columns[name])
            elif columns[name].is_labelled:
                _check_partly_labelled(name, values[name])
        return values

    def prune_declared(self, columns: Mapping[str, Values]) -> dict[str, pd.Categorical]:
        """Return the declared categories that are in `columns`, or that an expression requires.

        The others may be the ids of respondents outside the subset, so they must not be saved.
        """
        pruned = {}
        for name, declared in self.declared.items():
            factors = [
                f for f in self.factors.values() if name in f.columns and not f.is_untransformed
            ]
            if name in columns and not any(f.reads_category_order(name) for f in factors):
                literals = [*factor.literals for factor in factors]
                categories = declared.categories
                is_required = categories.isin(columns[name].categories) | categories.isin(literals)
                declared = pd.Categorical([], categories[is_required], declared.ordered)
            pruned[name] = declared
        return pruned

    def evaluate(
        self, columns: Mapping[str, Values], counts: Array | None = None
    ) -> dict[str, Values]:
        """Return the values of each factor. The first call fits, with the weights `counts`."""
        return {code: f.evaluate(columns, counts) for code, f in self.factors.items()}

    def fit_coding(self, values: Mapping[str, Values], respondent_count: float = math.inf) -> None:
        """Determine the design matrix's contrasts and column names from the factor `values`."""
        widths, level_counts = {}, {}
        for code, factor in self.factors.items():
            levels = factor.levels
            if levels is None:
                widths[code] = level_counts[code] = math.prod(values[code].shape[1:])
                continue
            widths[code], level_counts[code] = len(levels) - 1, len(levels)
            if len(levels) == 1:
                raise ValueError(
                    f"{code} is {describe_value(levels[0])} in every row used, so it has no effect."
                )
            if len(levels) > max(30, respondent_count / 2):
                raise ValueError(
                    f"{code} has {len(levels):,} levels for {respondent_count:,.0f} respondents. "
                    "Is it an id or a continuous column? Group its values, or remove it."
                )
        # The matrix spans each term's cells, and has at least each term's contrasts.
        column_count = sum(math.prod(widths[code] for code in term) for term in self.terms)
        column_count = max(
            [column_count, *(math.prod(level_counts[code] for code in term) for term in self.terms)]
        )
        limits.check_limit(column_count, limits.MAX_PARAMETERS, "columns in the design matrix")
        terms = [patsy.Term([patsy.LookupFactor(code) for code in term]) for term in self.terms]
        scope = patsy.EvalEnvironment([])
        first_row = {code: _take_first_row(factor_values) for code, factor_values in values.items()}
        self.info = patsy.design_matrix_builders(
            [terms], lambda: iter([first_row]), scope, _KEEP_NAN
        )[0]
        column_count = sum(
            s.num_columns for subterms in self.info.term_codings.values() for s in subterms
        )
        limits.check_limit(column_count, limits.MAX_PARAMETERS, "columns in the design matrix")
        # patsy would format a bin of pd.cut as Interval(25, 40, closed='right').
        interval_names = {
            repr(v): str(v)
            for f in self.factors.values()
            for v in f.levels or ()
            if isinstance(v, pd.Interval)
        }
        self.column_names = [
            re.sub(r"Interval\(.*?'\)", lambda m: interval_names.get(m[0], m[0]), name)
            for name in self.info.column_names
        ]

    def build_matrix(self, values: Mapping[str, Values], row_count: int) -> tuple[Array, Patterns]:
        """Return the design matrix, shape (patterns, columns), and the rows' patterns."""
        patterns = find_patterns(values.values() or [np.zeros(row_count, dtype=int)])
        pattern_count = (
            row_count if patterns.representatives is None else len(patterns.representatives)
        )
        column_count = len(self.info.column_names)
        limits.check_limit(
            pattern_count * column_count, limits.MAX_MATRIX_ENTRIES, "design matrix entries"
        )
        matrix = np.empty((pattern_count, column_count), order="F")
        pattern_values = {
            code: patterns.select(factor_values) for code, factor_values in values.items()
        }
        self.fill_columns(matrix, pattern_values, list(self.info.terms))
        return matrix, patterns

    def fill_columns(self, out: Array, values: Mapping[str, Values], terms: Sequence[Any]) -> None:
        """Write the design matrix columns of the patsy `terms` into `out`."""
        for term in terms:
            start = self.info.term_slices[term].start
            for subterm in self.info.term_codings[term]:
                block = np.ones((1, 1))
                for factor in subterm.factors:
                    factor_values = values[factor.name()]
                    if factor in subterm.contrast_matrices:
                        factor_values = subterm.contrast_matrices[factor].matrix[
                            factor_values.codes
                        ]
                    # As in patsy's column names, the first factor varies fastest.
                    block = factor_values.reshape(len(out), -1, 1) * block[:, None, :]
                    block = block.reshape(len(out), -1)
                out[:, start : start + subterm.num_columns] = block
                start += subterm.num_columns


def _take_first_row(values: Values) -> Values:
    head = values[:1]
    if hasattr(values, "contrast"):
        head.contrast = values.contrast
    return head


def convert_to_fitted_type(
    column: Column, fitted: Values, declared: pd.Categorical | None
) -> Values:
    """Convert a complete `column` of new data to the dtype of the `fitted` values."""
    if declared is not None:
        return extend_categories(column.name, pd.Categorical(column.values), declared)
    if isinstance(fitted, pd.Categorical):
        return pd.Categorical(column.values)
    values = column.to_numbers() if column.is_labelled else column.restore_precision().values
    if np.float32 in (fitted.dtype, values.dtype) and fitted.dtype.kind == "f":
        # A comparison such as x <= 0.4 is consistent only in the lower of the two precisions.
        return values.astype(np.float32, copy=False)
    if fitted.dtype == bool and not np.isin(values, (0, 1)).all():
        levels = describe_levels(np.unique(values))
        raise ValueError(f"{column.name} must be True or False, got {levels}.")
    # A missing value turns a column of integers into floats.
    is_exact = (
        fitted.dtype == bool or ((np.abs(values) < 2**53) & (values == np.rint(values))).all()
    )
    return values.astype(fitted.dtype if is_exact else np.result_type(values, fitted), copy=False)
