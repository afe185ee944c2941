"""The arrays that ``from_formula`` passes to a subclass's own ``__init__``."""

from contextvars import ContextVar
from typing import Any, cast

import numpy as np
import pandas as pd

from rrmodels.data.covariates import CovariateReader
from rrmodels.data.rows import RowReader
from rrmodels.data.source import DataSource

_pending: ContextVar[tuple[DataSource, Any, Any] | None] = ContextVar("pending", default=None)


def _build_arrays(source: DataSource, subset: Any) -> tuple[Any, pd.DataFrame]:
    """Return the answers and the design matrix by input row, missing outside the usable rows."""
    rows, index = RowReader(source.frame, subset, source.indexed), source.frame.index
    positions = np.arange(len(index))[rows.subset_indices]
    answers = {
        c.name: pd.Series(c.values, positions).mask(c.missing) for c in source.read_answers(rows)[0]
    }
    endog = pd.DataFrame(answers).reindex(range(len(index))).set_axis(index)
    covariates = cast(CovariateReader, source.read_covariates(rows)).build(
        rows.complete_indices, np.ones(len(rows.positions))
    )
    exog = pd.DataFrame(
        covariates.patterns.expand(covariates.exog), rows.positions, covariates.names
    )
    return endog.iloc[:, 0] if len(answers) == 1 else endog, exog.reindex(
        range(len(index))
    ).set_axis(index)


def call_constructor(cls: type, source: DataSource, options: dict[str, Any]) -> Any:
    """Return ``cls(endog, exog, **options)``, for the arrays of the formula in `source`."""
    endog, exog = _build_arrays(source, options.get("subset"))
    with _pending.set((source, endog, exog)):
        return cls(endog.copy(), exog.copy(), **options)


def read_source(endog: Any, exog: Any) -> DataSource:
    """Return the pending formula if these are its arrays, unchanged, and otherwise the arrays."""
    if (pending := _pending.get()) and exog is not None:
        frames = [pd.DataFrame(np.asarray(values)) for values in (endog, exog, *pending[1:])]
        if frames[0].equals(frames[2]) and frames[1].equals(frames[3]):
            return pending[0]
    return DataSource.from_arrays(endog, exog)
