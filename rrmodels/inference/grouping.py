"""Groups of respondents that are named after the fit."""

from typing import Any

import numpy as np
import pandas as pd

from rrmodels import limits
from rrmodels.data.columns import Column
from rrmodels.data.covariates import Covariates
from rrmodels.data.patterns import find_patterns
from rrmodels.data.respondents import Respondents
from rrmodels.designs.design import make_label_index
from rrmodels.estimation.missing.two_phase import TwoPhaseDesign
from rrmodels.exceptions import InterpretationWarning, MissingValueWarning, warn
from rrmodels.inference.estimand import Analysis
from rrmodels.sampling.groups import Groups
from rrmodels.validation import Array


def group_rows(
    columns: list[Column], weights: Array, score_count: int, suppress_warning: bool = False
) -> tuple[Groups, pd.Index | None]:
    """Group rows by `columns`. Rows with a missing value form a last group, without a label."""
    if not columns:
        return Groups.from_codes(weights), None
    missing = np.logical_or.reduce([column.missing for column in columns])
    names = [column.name for column in columns]
    if missing.all():
        raise ValueError(f"by={', '.join(names)} is missing in every row.")
    if missing.any() and not suppress_warning:
        text = f"{missing.sum():,} rows are in no group, since {' or '.join(names)} is missing."
        warn(text, MissingValueWarning)
    levels = [column.factorize_groups() for column in columns]
    keys = [np.where(missing, len(labels), codes) for codes, labels in levels]
    patterns = find_patterns(keys, exact=True)
    distinct = [patterns.select(key) for key in keys]
    count, advice = len(distinct[0]) * score_count, "Is it an id or a continuous column?"
    limits.check_limit(count, limits.MAX_GROUPS, "groups times categories", advice)
    order = np.lexsort(distinct[::-1])
    labelled = order[: len(order) - missing.any()]
    arrays = [
        make_label_index(labels, name)[key[labelled]]
        for name, key, (_, labels) in zip(names, distinct, levels, strict=True)
    ]
    index = arrays[0] if len(arrays) == 1 else pd.MultiIndex.from_arrays(arrays)
    return Groups.from_codes(weights, patterns.expand(order.argsort())), index


def read_full_sample_columns(
    respondents: Respondents, by: Any, sampling: TwoPhaseDesign, is_required: bool
) -> list[Column] | None:
    """Read `by` for everyone who answered, or return None if only `respondents` have it.

    If `is_required`, raise in that case, unless `by` is an incomplete covariate.
    """
    full_sample, arguments = sampling.sample.respondents, respondents.split_arguments(by)
    incomplete_names = set(respondents.missing_counts) - set(full_sample.missing_counts)
    if any(isinstance(argument, str) and argument in incomplete_names for argument in arguments):
        return None
    try:
        columns = [full_sample.read_column(argument, "by") for argument in arguments]
    except ValueError as error:
        if not is_required:
            return None
        if full_sample.row_index.table is not None:
            raise
        raise ValueError(
            "separate=True needs the group of everyone who answered, which a saved result does "
            "not hold. Pass by= with a value for each row of the data."
        ) from error
    complete = sampling.adjustment.complete
    is_incomplete = any(c.missing.any() and not c.missing[complete].any() for c in columns)
    return None if is_incomplete else columns


def has_group_terms(covariates: Covariates | None, groups: Groups) -> bool:
    """Return whether `groups` are the cells of some factors among `covariates`."""
    if len(groups.totals) == 1 or covariates is None:
        return False
    representatives = np.empty(len(groups.totals), dtype=np.intp)
    representatives[groups.codes] = np.arange(len(groups.codes))
    factors = []
    for name, values in covariates.columns.items():
        codes = values.codes if isinstance(values, pd.Categorical) else values
        prefixes = f"C({name})", f"C({name},"
        if (codes[representatives][groups.codes] == codes).all() and (
            codes is not values
            or len(pd.unique(codes[representatives])) == 2
            or any(code.startswith(prefixes) for term in covariates.terms for code in term)
        ):
            factors.append(codes[representatives])
    return len(set(zip(*factors, strict=True))) == len(representatives)


def warn_unless_modelled(covariates: Covariates, groups: Groups, names: list[Any]) -> None:
    """Warn unless `covariates` determine the `groups`, as age determines bands of age."""
    if set(names) <= set(covariates.columns):
        return
    cells = find_patterns(covariates.columns.values(), exact=True)
    is_determined = (cells.expand(cells.select(groups.codes)) == groups.codes).all()
    if not is_determined or len(np.asarray(cells.representatives)) > len(groups.codes) / 2:
        warn(
            f"{', '.join(map(str, names))} is not in the formula, so the groups differ here only "
            "through their covariates. Add it to the formula, or pass separate=True to fit each "
            "group separately, or separate=False to keep these averages.",
            InterpretationWarning,
        )


def check_population(analysis: Analysis) -> None:
    """Raise unless the weights of `analysis` sum to a population's size."""
    survey = analysis.spec.respondents.survey
    if survey is None or ((survey.weights == 1).all() and not survey.fraction.any()):
        analysis.spec.respondents.check_rows()
        raise ValueError("A population total needs sampling weights: pass survey= to the model.")
    if dropped_count := analysis.respondents.dropped_count:
        warn(
            f"This total leaves out the population that {dropped_count:,} dropped rows represent. "
            "Reweight the complete rows, or multiply a mean by the population's size.",
            MissingValueWarning,
        )
