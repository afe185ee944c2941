"""The rows that a likelihood sums over."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rrmodels.validation import Array


@dataclass(frozen=True)
class Cells:
    """Distinct rows of a survey.

    Attributes
    ----------
    exog : ndarray, shape (rows, columns)
        Whitened covariates.
    matrices : ndarray, shape (designs, answers, truths)
        Every design in use, padded with zeros to the same answers.
    design, answer : ndarray of int, shape (1 or replicates, rows)
        Each row's indices into `matrices`.
    extras : dict of ndarray, each with rows on the first axis
        The data of the measurement models, such as item answers.
    """

    exog: Array
    matrices: Array
    design: Array
    answer: Array
    extras: dict[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.exog)

    def lookup(self, matrices: Array) -> Array:
        """Index (..., designs, answers, truths) by row, into (..., truths, replicates, rows)."""
        by_truth = matrices.reshape(*matrices.shape[:-3], -1, matrices.shape[-1]).swapaxes(-1, -2)
        return by_truth.take(self.design * matrices.shape[-2] + self.answer, axis=-1)

    @cached_property
    def conditional_likelihood(self) -> Array:
        """P(answer | truth) for each row, as (truths, replicates, rows)."""
        return self.lookup(self.matrices)

    def take(self, rows: Array | slice) -> Cells:
        """Select `rows`."""
        extras = {name: values[rows] for name, values in self.extras.items()}
        return Cells(
            self.exog[rows], self.matrices, self.design[:, rows], self.answer[:, rows], extras
        )

    def take_replicates(self, replicates: Array | None) -> Cells:
        """Select `replicates`, or all of them if it is None."""
        design = select_replicates(self.design, replicates)
        answer = select_replicates(self.answer, replicates)
        if design is self.design and answer is self.answer:
            return self
        return replace(self, design=design, answer=answer)

    def replace_answers(self, answer: int) -> Cells:
        """Return a copy with `answer` in every row."""
        return replace(self, answer=np.full(self.design.shape, answer))


def select_replicates(values: Array, replicates: Array | None) -> Array:
    """Index `values` by `replicates`, unless its first axis is a broadcast axis."""
    return values if replicates is None or len(values) == 1 else values[replicates]
