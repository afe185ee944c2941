"""Rows that join a recipient's observed values to a donor's, after the complete cases."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.data.columns import drop_unused_categories
from rrmodels.data.covariates import Covariates
from rrmodels.data.formula import Formula
from rrmodels.data.respondents import Respondents
from rrmodels.data.sample import Sample
from rrmodels.estimation.missing.full_sample import FullSample
from rrmodels.validation import Array, join_names


def _recast(cls: Any, value: Any, **changes: Any) -> Any:
    """Copy a dataclass into its parent or subclass `cls`, with some fields changed."""
    unchanged = {f.name: getattr(value, f.name) for f in fields(cls) if f.name not in changes}
    return cls(**unchanged, **changes)


@storage.saved(
    "imputed covariates",
    "names spans exog patterns shift whitener terms columns declared scope used aliased_names"
    " null_space is_formula counts n_complete",
)
@dataclass(kw_only=True)
class ImputedCovariates(Covariates):
    """Covariates whose transforms, such as ``center(x)``, were fitted to the first rows alone.

    Attributes
    ----------
    n_complete : int
    """

    n_complete: int

    def _rebuild_formula(self) -> Formula:
        first = {name: values[: self.n_complete] for name, values in self.columns.items()}
        return _recast(Covariates, self, columns=first)._rebuild_formula()


@storage.saved("imputed respondents", "counts nobs covariates survey dropped gaps row_index")
@dataclass(frozen=True)
class ImputedRespondents(Respondents):
    """The complete cases, and then imputed rows, which count only through a fit's weights."""

    @property
    def index(self) -> pd.Index:
        """The labels of the complete cases."""
        return super().index[: np.count_nonzero(self.counts)]


def _impute_covariates(
    complete: Covariates, full: FullSample, rows: Array, donors: Array
) -> Covariates:
    complete.check_rowwise()
    raw = {}
    for name in complete.columns:
        column = full.covariates[name].column
        indices = np.where(column.missing[rows], donors, rows)
        raw[name] = complete.convert_column(name, column.take(indices))
    n_complete = int(full.complete.sum())
    try:
        values = complete.formula.evaluate(raw)
    except ValueError:
        # A spline is undefined outside the complete cases' range, so clip to that range.
        factors = complete.formula.factors.values()
        for name in {
            c for factor in factors if not factor.is_untransformed for c in factor.columns
        }:
            if full.covariates[name].is_continuous:
                observed = complete.columns[name]
                raw[name] = raw[name].clip(observed.min(), observed.max())
        try:
            values = complete.formula.evaluate(raw)
        except ValueError as error:
            raise ValueError(f"{error} No complete case has that value. Regroup it.") from error
    exog, patterns = complete.build_matrix(values, len(rows))
    if complete.aliased_names and np.isnan(exog).any():
        raise ValueError(
            "An imputed row has a combination of levels that no complete case has, so the model "
            f"has no coefficient for it ({join_names(complete.aliased_names)}). Merge levels, or "
            "remove the interaction."
        )
    raw |= {n: drop_unused_categories(v) for n, v in raw.items() if isinstance(v, pd.Categorical)}
    changes = {"exog": exog, "patterns": patterns, "columns": raw, "n_complete": n_complete}
    covariates = _recast(ImputedCovariates, complete, **changes)
    covariates.formula = complete.formula
    return covariates


def build_imputed_sample(
    complete: Respondents, full: FullSample, rows: Array, donors: Array
) -> Sample:
    """Return the sample of the rows `rows`, with missing covariates taken from `donors`."""
    sample = full.sample
    survey = sample.respondents.survey and sample.respondents.survey.take(rows)
    counts = np.append(complete.counts, np.zeros(len(rows) - len(complete)))
    covariates = complete.covariates and _impute_covariates(complete.covariates, full, rows, donors)
    row_index = sample.respondents.row_index.take(rows)
    changes = {"counts": counts, "covariates": covariates, "survey": survey, "row_index": row_index}
    respondents = _recast(ImputedRespondents, complete, **changes)
    return Sample(respondents, sample.arms, sample.design[rows], sample.answer[rows])
