"""A directly observed outcome that the trait predicts, as a part of a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.components.outcome.likelihood import LinearOutcome, LogisticOutcome
from rrmodels.data.answers import encode_answers, match_labels
from rrmodels.data.columns import Column, Values
from rrmodels.data.covariates import CovariateReader, Covariates
from rrmodels.data.formula import find_columns
from rrmodels.data.parsing import parse
from rrmodels.data.rows import RowReader
from rrmodels.data.sample import Sample
from rrmodels.data.scope import Scope
from rrmodels.data.source import read_expression, read_new_expression
from rrmodels.designs.design import make_label_index
from rrmodels.estimation.component import Component, ComponentBuilder, ModelInput
from rrmodels.estimation.parameters import Parameters
from rrmodels.validation import Array, check_choice, describe_levels, describe_value, format_values

#: The name by which an outcome's formula refers to the true status.
TRAIT = "trait"


def _stack_by_truth(
    columns: Mapping[str, Column], row_count: int, truths: list[Any]
) -> dict[str, Column]:
    """Repeat the `row_count` rows of `columns` once for each truth, and add the truth."""
    truth_indices, row_indices = np.divmod(np.arange(len(truths) * row_count), row_count or 1)
    trait = Column.from_complete(TRAIT, _encode_truths(truths)[truth_indices])
    return {name: column.take(row_indices) for name, column in columns.items()} | {TRAIT: trait}


def _encode_truths(truths: list[Any]) -> Values:
    """Return 0 and 1 for a binary trait, and otherwise the truths as a factor."""
    if len(truths) == 2:
        return np.arange(2)
    return pd.Categorical.from_codes(range(len(truths)), make_label_index(truths))


def _encode_outcome(column: Column, is_linear: bool) -> Column:
    if is_linear:
        return Column(column.name, column.to_numbers(), column.missing)
    levels = column.factorize()[1]
    if None in match_labels(levels, [0, 1]):
        raise ValueError(
            f"A logistic outcome is 0/1 or yes/no, but {column.name} holds "
            f"{describe_levels(levels)}."
        )
    values = encode_answers([column], [0, 1]).values.astype(float)
    return Column(column.name, values, column.missing)


@storage.saved("outcome", "name values unit truths covariates scope")
@dataclass(frozen=True)
class OutcomeComponent(Component):
    """A regression of an outcome on covariates and the trait.

    Attributes
    ----------
    name : str
        The outcome's column or expression.
    values : ndarray
        The outcome in each row, over `unit`.
    unit : float or None
        The scale factor of a linear outcome. None for a logistic one.
    truths : list
    covariates : Covariates
        The covariates of all rows under the first truth, then under the second, and so on.
    scope : Scope
        The caller's variables that the outcome's expression reads.
    """

    keyword = "outcome"
    option_names = ("family",)

    name: str
    values: Array
    unit: float | None
    truths: list[Any]
    covariates: Covariates
    scope: Scope

    @classmethod
    def read(cls, model_input: ModelInput) -> ComponentBuilder:
        """Require the columns of the outcome's formula."""
        return _read_outcome(model_input)

    @property
    def covariate_blocks(self) -> list[Covariates]:
        """The outcome's covariates."""
        return [self.covariates]

    @property
    def observed_names(self) -> list[str]:
        """The outcome."""
        return [self.name]

    def get_observed_columns(self) -> list[Column]:
        """Return the outcome and its covariates."""
        names, rows = [n for n in self.covariates.columns if n != TRAIT], slice(len(self.values))
        covariates = [self.covariates.get_column(name).take(rows) for name in names]
        return [Column.from_complete("the outcome", self.values), *covariates]

    def _reshape_by_row(self, exog: Array) -> Array:
        return exog.reshape(len(self.truths), -1, exog.shape[1]).transpose(1, 0, 2)

    def get_extras(self, row_count: int) -> dict[str, Array]:
        """Return the outcomes, and the covariates as (rows, truths, columns)."""
        exog = self.covariates.patterns.expand(self.covariates.whitened)
        return {"outcome": self.values, "predictors": self._reshape_by_row(exog)}

    def build_measurement(self, sample: Sample) -> LinearOutcome | LogisticOutcome:
        """Return the outcome's regression."""
        k = len(self.covariates.names)
        return LogisticOutcome(k) if self.unit is None else LinearOutcome(k, self.unit)

    def build_parameters(self) -> Parameters:
        """Return the coefficients and, for a linear outcome, its residual SD."""
        prefix = f"[{self.name}]"
        parameters = Parameters.from_regression(self.covariates, prefix)
        if self.unit is None:
            return parameters
        parameters = Parameters.join([parameters, Parameters.from_names([f"{prefix}sigma"])])
        matrix, inverse = parameters.matrix * self.unit, parameters.inverse / self.unit
        return replace(parameters, matrix=matrix, inverse=inverse, slopes=[])

    def compute_start(self, sample: Sample) -> Array:
        """Start where the trait has no effect, so that only the masked answers set the classes."""
        exog = self.covariates.patterns.expand(self.covariates.whitened)
        if self.unit is None:
            return np.zeros(exog.shape[1])
        values = np.tile(self.values, len(self.truths))
        # The columns are whitened, so the normal equations lose nothing.
        slopes = np.linalg.lstsq(exog.T @ exog, exog.T @ values, rcond=None)[0]
        return np.append(slopes, max((values - exog @ slopes).std(), 1e-3))

    def read_predictors(self, rows: RowReader) -> Callable[[], Array]:
        """Require the covariates in new rows. Return the step that builds them for each truth."""
        names = [name for name in self.covariates.columns if name != TRAIT]
        role = "The outcome's formula"
        columns = {name: rows.require_column(rows.read_column(name, role)) for name in names}

        def build() -> Array:
            complete = {n: column.take(rows.complete_indices) for n, column in columns.items()}
            stacked = _stack_by_truth(complete, len(rows.positions), self.truths)
            exog, patterns = self.covariates.build_new(stacked, len(stacked[TRAIT].missing))
            return self._reshape_by_row(patterns.expand(exog))

        return build

    def read_new(self, rows: RowReader) -> Callable[[], dict[str, Array]]:
        """Require the outcome and its covariates in new rows."""
        column = read_new_expression(self.name, rows, self.scope)
        outcome = rows.require_column(_encode_outcome(column, self.unit is not None))
        predictors = self.read_predictors(rows)
        return lambda: {
            "outcome": outcome.values[rows.complete_indices] / (self.unit or 1),
            "predictors": predictors(),
        }

    def remove_rows(self, sample: Sample) -> OutcomeComponent:
        """Return a copy that holds no respondent's row."""
        covariates = self.covariates.remove_rows()
        return replace(self, values=np.empty(0), covariates=covariates, scope=Scope())


def _read_outcome(model_input: ModelInput) -> ComponentBuilder:
    """Require the columns of an outcome's formula."""
    formula, family = model_input.options["outcome"], model_input.options["family"]
    rows, scope = model_input.rows, model_input.scope
    check_choice("family", family, (None, "linear", "logistic"))
    left, terms = parse(formula, rows.frame) if isinstance(formula, str) else ((), ())
    if len(left) != 1 or len(left[0]) != 1:
        example = "a formula such as 'income ~ trait + age'"
        raise ValueError(f"outcome must be {example}, got {describe_value(formula)}.")
    if TRAIT in rows.frame.columns:
        raise ValueError(
            f"In the outcome's formula {TRAIT!r} is the true status, but the data have a column of "
            "that name. Rename the column."
        )
    if TRAIT not in find_columns(terms, [*rows.frame.columns, TRAIT]):
        terms = (*terms, (TRAIT,))
    column, outcome_scope = read_expression(left[0][0], rows, scope)
    # The first rows show most outcomes to be continuous, which avoids factorizing every row.
    if len(levels := column.take(slice(1000)).factorize()[1]) <= 100:
        levels = column.factorize()[1]
    is_binary = len(levels) <= 2 or None not in match_labels(levels, [0, 1])
    if family is None and not is_binary and len(levels) <= 4:
        raise ValueError(
            f"{column.name} takes only the values {format_values(levels)}. If it is binary, mark "
            "the other codes as missing. Otherwise pass family='linear'."
        )
    is_linear = family == "linear" or (family is None and not is_binary)
    outcome = rows.require_column(_encode_outcome(column, is_linear))
    placeholder = Scope(namespace={TRAIT: np.zeros(len(rows.frame))})
    reader = CovariateReader(rows, terms, placeholder.merge(scope))
    outcome_columns = set(find_columns(left, rows.frame.columns))

    def build(sample: Sample, indices: Array | slice) -> OutcomeComponent:
        respondents = sample.respondents
        if respondents.covariates and outcome_columns & set(respondents.covariates.columns):
            raise ValueError(
                f"{outcome.name} is the outcome, so it cannot also be a covariate of the trait."
            )
        values, truths = outcome.values[indices], list(sample.arms.truths)
        if len(np.unique(values)) <= (len(truths) if is_linear else 1):
            raise ValueError(
                f"{outcome.name} takes only the values {np.unique(values).tolist()}, too few for a "
                f"{'linear' if is_linear else 'logistic'} outcome."
            )
        complete = {name: column.take(indices) for name, column in reader.columns.items()}
        stacked = _stack_by_truth(complete, len(values), truths)
        if len(truths) > 2:
            reader.declared[TRAIT] = _encode_truths(truths)[:0]
        covariates = reader.build_from(stacked, np.tile(respondents.counts, len(truths)))
        unit = float(values.std()) if is_linear else None
        scaled = values / (unit or 1)
        return OutcomeComponent(left[0][0], scaled, unit, truths, covariates, outcome_scope)

    return build
