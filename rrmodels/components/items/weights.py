"""The weights of new rows, read from the columns that weighted a latent class model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.data.respondents import read_counts
from rrmodels.data.rows import RowReader
from rrmodels.data.survey import check_weights
from rrmodels.exceptions import InterpretationWarning, warn
from rrmodels.validation import Array

#: The column of each weight argument that was given, or None if its values were not a column.
WeightNames = Mapping[str, str | None]


def get_weight_names(options: Mapping[str, Any], rows: RowReader) -> WeightNames:
    """Return the names of the columns of the frequencies and the sampling weights."""
    survey_weights = getattr(options.get("survey"), "weights", None)
    specs = {"freq_weights": options.get("freq_weights"), "survey weights": survey_weights}
    return {role: rows.get_column_name(spec) for role, spec in specs.items() if spec is not None}


def read_new_weights(names: WeightNames, frame: pd.DataFrame) -> Array:
    """Multiply the named weights, and warn of any that `frame` lacks. A missing one is 0."""
    rows, weights = RowReader(frame), np.ones(len(frame))
    for role, name in names.items():
        if name is None or name not in frame:
            cause = "were not a column" if name is None else f"{name!r} are not in the new data"
            message = f"The model's {role} {cause}, so the new rows are counted without them."
            warn(message, InterpretationWarning)
        elif role == "freq_weights":
            weights *= read_counts(rows, name)
        else:
            values = np.nan_to_num(rows.read_named_column(name).to_numbers())
            check_weights(name, values)
            weights *= values
    return weights
