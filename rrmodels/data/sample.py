"""Masked answers, with each respondent's design."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rrmodels import storage
from rrmodels.data.arms import Arms
from rrmodels.data.respondents import Respondents
from rrmodels.validation import Array


@storage.saved("sample", "respondents arms design answer")
@dataclass(frozen=True)
class Sample:
    """The complete rows of a randomized response survey.

    Attributes
    ----------
    respondents : Respondents
    arms : Arms
    design, answer : ndarray
        Each row's index into ``arms.designs`` and ``arms.answers``. A scrambled answer is the
        number itself.
    """

    respondents: Respondents
    arms: Arms
    design: Array
    answer: Array

    @classmethod
    def from_rows(
        cls, respondents: Respondents, arms: Arms, design: Array, answer: Array
    ) -> Sample:
        """Create the sample, dropping the designs that no row uses."""
        is_used = np.bincount(design, minlength=len(arms.designs)) > 0
        if not is_used.all():
            arms, design = arms.take(np.flatnonzero(is_used)), (is_used.cumsum() - 1)[design]
        return cls(respondents, arms, design, answer)

    @cached_property
    def table(self) -> Array:
        """The answer frequencies, shape (designs, answers), without sampling weights."""
        design_count, answer_count, _ = self.arms.matrices.shape
        cell_indices = self.design * answer_count + self.answer
        counts = np.bincount(cell_indices, self.respondents.counts, design_count * answer_count)
        return counts.reshape(design_count, answer_count)

    def check_answers_possible(self, matrices: Array) -> None:
        """Raise `ValueError` if an observed answer has probability 0 under every truth."""
        counts = self.table
        for design, answer in np.argwhere((counts > 0) & (matrices.sum(axis=2) == 0)):
            arms = self.arms
            arm_text = f" in the arm {arms.labels[design]!r}" if arms.labels else ""
            raise ValueError(
                f"{counts[design, answer]:,.0f} respondents{arm_text} gave the answer "
                f"{arms.answers[answer]!r}, which {arms.designs[design].name} cannot produce."
            )

    def remove_rows(self) -> Sample:
        """Return a copy with the designs and the totals, without per-row data."""
        empty = np.empty(0, dtype=np.intp)
        return Sample(self.respondents.remove_rows(), self.arms.remove_rows(), empty, empty)
