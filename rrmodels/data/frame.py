"""An immutable copy of a model's input, including incomplete rows."""

from dataclasses import dataclass

import numpy as np

from rrmodels.data.arms import Arms
from rrmodels.data.columns import Column
from rrmodels.data.covariates import CovariateReader
from rrmodels.data.respondents import Respondents
from rrmodels.data.row_index import RowIndex
from rrmodels.data.rows import RowReader, find_complete_rows
from rrmodels.data.sample import Sample
from rrmodels.data.survey import Survey, SurveyRows, read_survey
from rrmodels.validation import Array


@dataclass(frozen=True)
class ModelFrame:
    """The rows of a model's subset, from which samples are selected.

    Attributes
    ----------
    row_index : RowIndex
    counts : ndarray
        The frequency weight of each row.
    survey : SurveyRows or None
    arms : Arms
    design, answer : ndarray
        As in :class:`Sample`, and arbitrary where they are missing.
    covariates : CovariateReader or None
    missing_masks : dict
        For each variable with missing values, the mask of the rows in which it is missing.
    unimputable_names : frozenset of str
        The keys of `missing_masks` that are not only covariates of the trait.
    """

    row_index: RowIndex
    counts: Array
    survey: SurveyRows | None
    arms: Arms
    design: Array
    answer: Array
    covariates: CovariateReader | None
    missing_masks: dict[str, Array]
    unimputable_names: frozenset[str]

    @classmethod
    def read(
        cls,
        rows: RowReader,
        counts: Array,
        survey: Survey | None,
        arms: Arms,
        design: Column,
        answer: Column,
        covariates: CovariateReader | None,
    ) -> ModelFrame:
        """Collect the columns read from `rows`. `counts` has an entry for each input row."""
        subset_counts = counts[rows.subset_indices]
        has_answered = ~answer.missing & (subset_counts > 0)
        return cls(
            rows.input_rows.take(rows.subset_indices),
            subset_counts,
            None if survey is None else read_survey(survey, rows, counts, has_answered),
            arms,
            design.values,
            answer.values,
            covariates,
            rows.missing_masks,
            frozenset(rows.unimputable_names),
        )

    def select_complete_cases(self) -> tuple[Sample, Array | slice]:
        """Return the sample of the complete cases, and their row indices."""
        return self._select(self.missing_masks, self.covariates)

    def select_full_sample(self) -> tuple[Sample, Array | slice]:
        """Return the sample, without covariates, of rows missing at most those, and its indices."""
        masks = {n: mask for n, mask in self.missing_masks.items() if n in self.unimputable_names}
        return self._select(masks, None)

    def _select(
        self, missing_masks: dict[str, Array], covariates: CovariateReader | None
    ) -> tuple[Sample, Array | slice]:
        weights = self.counts if self.survey is None else self.counts * self.survey.weights
        indices = find_complete_rows([*missing_masks.values(), weights == 0])
        counts = self.counts[indices]
        missing_counts = {name: int(mask.sum()) for name, mask in missing_masks.items()}
        if not len(counts):
            causes = ", ".join(f"{name} is missing in {n:,}" for name, n in missing_counts.items())
            raise ValueError(
                f"No rows are left of the {self.row_index.input_row_count:,} in the data: "
                f"{causes or 'all have a weight of 0'}."
            )
        is_ordered = bool(self.arms.answers) and self.arms.ordered
        respondents = Respondents(
            counts,
            float(counts.sum()),
            covariates.build(indices, counts, is_ordered) if covariates else None,
            self.survey.take(indices) if self.survey else None,
            int(np.logical_or.reduce(list(missing_masks.values())).sum()),
            missing_counts,
            self.row_index.take(indices),
        )
        return Sample.from_rows(
            respondents, self.arms, self.design[indices], self.answer[indices]
        ), indices
