"""Where the answers and designs came from, so that they can be found in new data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rrmodels import designs, storage
from rrmodels.data.answers import encode_answers
from rrmodels.data.arms import Arms, read_arms, read_named_arms
from rrmodels.data.rows import RowReader
from rrmodels.data.scope import Scope
from rrmodels.data.source import read_new_expression
from rrmodels.exceptions import NotAvailableError
from rrmodels.validation import Array


@storage.saved(
    "answer source",
    "name columns scope coding arm design_settings design_function is_arm_by_answer "
    "has_known_coding",
)
@dataclass(frozen=True)
class AnswerSource:
    """The names under which a model read its answers and designs. It holds no values.

    Attributes
    ----------
    name : str
        What summaries call the answer.
    columns : list
        The column or expression of each answer, or None for unnamed values.
    scope : Scope
        The variables that those expressions read.
    coding : dict or None
    arm : str or None
        The column of the arm.
    design_settings : dict or None
        If the design varies by row, the keywords of ``make_design``.
    design_function : str or None
        The name of ``make_design`` in the catalogue, if it is there.
    is_arm_by_answer : bool
        Whether each answer occurs in only one arm, and so gives the arm.
    has_known_coding : bool
        False if the file of a loaded result does not record `coding`.
    make_design : callable or None
        It is never saved.
    """

    name: str
    columns: list[str | None]
    scope: Scope
    coding: dict[Any, Any] | None
    arm: str | None
    design_settings: dict[str, Any] | None
    design_function: str | None
    is_arm_by_answer: bool = False
    has_known_coding: bool = True
    make_design: Callable[..., Any] | None = storage.transient()

    def _read_designs(self, rows: RowReader, arms: Arms, title: str) -> tuple[Arms, Array]:
        if self.design_settings:
            make_design = self.make_design or getattr(designs, self.design_function or "", None)
            if make_design is None:
                raise NotAvailableError(
                    f"The designs of new rows need {title}.make_design, which a saved result does "
                    "not hold. Fit the model again, or predict for the fitted rows."
                )
            new_arms, column = read_arms(rows, make_design, self.design_settings, None)
            return replace(new_arms, answers=arms.answers), rows.require_column(column).values
        if self._needs_arm(arms) or (arms.labels and self.arm in rows.frame):
            return arms, rows.require_column(
                read_named_arms(rows, arms.user_design, self.arm)[1]
            ).values
        return arms, np.zeros(rows.subset_count, dtype=np.intp)

    def _needs_arm(self, arms: Arms) -> bool:
        return len(arms.labels or ()) > 1 and not self.is_arm_by_answer

    def read_new(
        self, rows: RowReader, arms: Arms, needs_answer: bool, title: str
    ) -> tuple[Array, Array, Array]:
        """Return the design matrices of new `rows`, and each row's design and answer indices."""
        needs_answer |= self.is_arm_by_answer and self.columns[0] in rows.frame
        names = [*self.columns * needs_answer, *(self.design_settings or {}).values()]
        if None in names + [self.arm] * self._needs_arm(arms):
            raise ValueError(
                "The model was given its answers or designs as unnamed or recoded values, so it "
                "cannot find them in new data. Build it from a formula and column names."
            )
        arms, design = self._read_designs(rows, arms, title)
        answer = np.zeros(rows.subset_count, dtype=np.intp)
        if needs_answer:
            columns = [read_new_expression(str(code), rows, self.scope) for code in self.columns]
            column = encode_answers(columns, arms.answers, self.coding, None, arms.designs)
            answer = rows.require_column(column).values
        if self.is_arm_by_answer:
            design = arms.matrices.any(axis=2).argmax(axis=0)[answer]
        return arms.matrices, design, answer

    def remove_rows(self) -> AnswerSource:
        """Return a copy without the constants that may hold respondents' values."""
        return replace(self, scope=self.scope.remove_rows())
