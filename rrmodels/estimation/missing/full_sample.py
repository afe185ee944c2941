"""The full sample: all respondents with an answer, with complete covariates or not."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from rrmodels.data.columns import Column
from rrmodels.data.patterns import find_patterns
from rrmodels.data.sample import Sample
from rrmodels.estimation.cell_tables import MAX_DISTINGUISHED_ARMS
from rrmodels.sampling.sums import split_row_blocks, sum_outer_products
from rrmodels.validation import Array

#: A numeric column with more distinct values than this is continuous.
_MAX_LEVELS = 10
# Rows of the smaller of the complete and incomplete groups that each predictor needs.
_ROWS_PER_COLUMN = 10
_MAX_COLUMNS = 120


@dataclass(frozen=True)
class Variable:
    """An observed column that defines adjustment cells or is a predictor."""

    column: Column
    is_surrogate: bool = False

    @property
    def name(self) -> str:
        """The column's name."""
        return self.column.name

    @cached_property
    def codes(self) -> Array:
        """Each row's index among the distinct values, or -1 if it is missing."""
        return self.column.factorize()[0]

    @cached_property
    def is_continuous(self) -> bool:
        """Whether it has too many values for cells."""
        if self.column.is_labelled:
            return False
        head = self.column.values[:200][~self.column.missing[:200]]
        return len(np.unique(head)) > _MAX_LEVELS or self.codes.max() >= _MAX_LEVELS

    def to_numbers(self, rows: Array, counts: Array) -> Array:
        """Return standardized columns for `rows`: the values, or an indicator for each level.

        `counts` holds the frequency weights of `rows`.
        """
        if self.is_continuous:
            columns = self.column.to_numbers()[rows, None]
        else:
            codes = self.codes[rows]
            columns = codes[:, None] == np.flatnonzero(np.bincount(codes))[1:]
        centered = columns - counts @ columns / counts.sum()
        deviation = np.sqrt(counts @ centered**2 / counts.sum())
        return centered / np.where(deviation > 0, deviation, 1)


@dataclass(frozen=True)
class FullSample:
    """Everyone who answered.

    Attributes
    ----------
    sample : Sample
        Their answers, designs and weights, without covariates.
    complete : ndarray of bool
        The rows that the model holds.
    weights : ndarray
        Frequencies times sampling weights, on the scale of the model's weights.
    covariates : dict of Variable
    others : list of Variable
        The components' observed columns, and then the surrogates.
    """

    sample: Sample
    complete: Array
    weights: Array
    covariates: dict[str, Variable]
    others: list[Variable]

    @property
    def counts(self) -> Array:
        """The frequency weight of each row."""
        return self.sample.respondents.counts

    @property
    def _has_few_designs(self) -> bool:
        return len(self.sample.arms.designs) <= MAX_DISTINGUISHED_ARMS

    @cached_property
    def answer(self) -> Array:
        """Each row's answer within its arm, numbered from 0. No cell ever mixes these."""
        keys = [self.sample.design * self._has_few_designs]
        if self.sample.arms.answers:
            keys.insert(0, self.sample.answer)
        return np.asarray(find_patterns(keys, exact=True).codes)

    @cached_property
    def answer_scores(self) -> Array:
        """The mean truth index given each row's answer, under a uniform prior."""
        if not self.sample.arms.answers:
            return self.sample.design.astype(float)
        matrices = self.sample.arms.matrices
        scores = matrices @ np.arange(matrices.shape[2]) / np.maximum(matrices.sum(axis=2), 1e-300)
        return scores[self.sample.design, self.sample.answer]

    def select_variables(self, excluded: list[str]) -> list[Variable]:
        """Return the variables other than `excluded`, in descending priority for matching."""
        variables = [variable for name, variable in self.covariates.items() if name not in excluded]
        if not self.sample.arms.answers:
            # A scrambled answer is a number, which is matched like a covariate.
            variables.insert(0, Variable(Column.from_complete("the answer", self.sample.answer)))
        if not self._has_few_designs:
            scores = self.answer_scores
            variables.append(Variable(Column("the design", scores, scores < 0)))
        return variables + self.others

    @cached_property
    def incomplete(self) -> list[str]:
        """The names of the covariates that have missing values."""
        return [name for name, v in self.covariates.items() if v.column.missing.any()]

    def check_answers(self) -> None:
        """Raise ValueError if an answer has no complete case."""
        sample, arms = self.sample, self.sample.arms
        is_unmatched = np.bincount(self.answer, self.complete)[self.answer] == 0
        rows = np.flatnonzero(is_unmatched)
        for row in rows[np.lexsort([sample.answer[rows], sample.design[rows]])][:1]:
            arm_text = f" in the arm {arms.labels[sample.design[row]]!r}" if arms.labels else ""
            answer = sample.answer[row]
            answer_text = f"who answered {arms.answers[answer]!r} " if arms.answers else ""
            count = self.counts[self.answer == self.answer[row]].sum()
            raise ValueError(
                f"All {count:,.0f} respondents{arm_text} {answer_text}lack "
                f"{' or '.join(self.incomplete)}. "
                "Each answer needs at least one complete case."
            )

    def compute_predictors(
        self, variables: list[Variable], rows: Array, sample_size: float
    ) -> tuple[Array, str]:
        """Return the predictors of `rows` that `sample_size` supports, and their description.

        Products with the answer come first, since those are what biases a complete-case slope.
        """
        answers = self.answer[rows, None] == np.flatnonzero(np.bincount(self.answer[rows]))
        blocks = [variable.to_numbers(rows, self.counts[rows]) for variable in variables]
        if not self.sample.arms.answers:
            # A scrambled answer has long tails, where a fitted trend would give extreme weights.
            blocks[0] = np.clip(blocks[0], -2, 2)
        main = [column for block in blocks for column in block.T]
        # Clipping limits the leverage of an outlier's square.
        continuous = compress(blocks, (variable.is_continuous for variable in variables))
        squares = [np.clip(block[:, 0], -2.5, 2.5) ** 2 for block in continuous]
        budget = min(sample_size / _ROWS_PER_COLUMN, _MAX_COLUMNS) - answers.shape[1] - len(main)
        # Each predictor is a product of two factors, which is written in place.
        pairs: list[tuple[Array, Array | float]] = [(column, 1.0) for column in (*answers.T, *main)]
        added = []
        if 0 < len(main) <= budget:
            # Interact with each answer if the column budget allows, otherwise with its score.
            is_in_budget = (answers.shape[1] - 1) * len(main) + len(squares) <= budget
            factors = answers.T[1:].copy() if is_in_budget else self.answer_scores[None, rows]
            pairs += [(factor, column) for factor in factors for column in main]
            budget -= len(factors) * len(main)
            added.append("products with the answer")
        if 0 < len(squares) <= budget:
            pairs += [(square, 1.0) for square in squares]
            added.append("squares")
        text = describe_variables(variables) + (f", with {' and '.join(added)}" if added else "")
        columns = np.empty((len(rows), len(pairs)), order="F")
        for pair, column in zip(pairs, columns.T, strict=True):
            np.multiply(*pair, out=column)
        return columns, text


def describe_variables(variables: list[Variable]) -> str:
    """Join the names of the answer and `variables`."""
    return ", ".join(dict.fromkeys(["the answer", *(variable.name for variable in variables)]))


def orthonormalize(columns: Array, weights: Array) -> Array:
    """Overwrite `columns`, which may be collinear, with an uncorrelated basis of unit size."""
    values, vectors = np.linalg.eigh(sum_outer_products(columns, weights / weights.sum()))
    is_nonzero = values > 1e-10 * values[-1]
    rotation = vectors[:, is_nonzero] / np.sqrt(values[is_nonzero])
    columns = np.asfortranarray(columns)
    basis = columns[:, : is_nonzero.sum()]
    for rows in split_row_blocks(columns):
        basis[rows] = (rotation.T @ columns[rows].T).T
    return basis
