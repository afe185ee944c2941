"""The estimates of any result, in one form for tables and plots."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.inference.estimate_tables import make_estimate_table
from rrmodels.reporting.tables import format_row_labels
from rrmodels.results.base import BaseResults
from rrmodels.results.bootstrap import BootstrapResults
from rrmodels.results.draws import Draws
from rrmodels.results.margins import MarginalEffects
from rrmodels.validation import check_alpha, describe_value, format_values, suggest_value

ESTIMATE_COLUMNS = ["estimate", "std_err", "ci_lower", "ci_upper"]


def label_results(results: Any, names: Sequence[Any] | None = None) -> dict[str, Any]:
    """Read one result, a list or a dict of them. Those without a name are numbered."""
    if isinstance(results, Mapping):
        names, results = list(results) if names is None else names, list(results.values())
    elif not isinstance(results, list | tuple):
        results = [results]
    if not results:
        raise ValueError("results is empty. Pass a fitted result, or a list or dict of them.")
    if names is None:
        names = [f"({j})" for j in range(1, len(results) + 1)]
    texts = [names] if isinstance(names, str) else [str(name) for name in names]
    if not len(texts) == len(set(texts)) == (count := len(results)):
        raise ValueError(f"names must be {count} different names, got {describe_value(texts)}.")
    return dict(zip(texts, results, strict=True))


def check_estimates(table: Any) -> pd.DataFrame:
    """Validate an estimate table, and return its `ESTIMATE_COLUMNS` as floats."""
    is_frame = isinstance(table, pd.DataFrame)
    if not is_frame or not set(ESTIMATE_COLUMNS) <= set(table.columns):
        actual = format_values(table.columns) if is_frame else type(table).__name__
        raise TypeError(
            f"An estimate table is a DataFrame with the columns {format_values(ESTIMATE_COLUMNS)}. "
            f"Got {actual}."
        )
    if table.empty or table.index.has_duplicates:
        duplicates = format_values(table.index[table.index.duplicated()], 5)
        raise ValueError(
            f"An estimate table needs rows with different labels, but has {duplicates or 'none'}"
            f"{' twice' * bool(duplicates)}."
        )
    return table[ESTIMATE_COLUMNS].astype(float)


def _read_fit_estimates(result: Any, odds_ratios: bool, alpha: float) -> pd.DataFrame:
    is_rr_result = isinstance(result, BaseResults)
    names = result._index if is_rr_result else getattr(result.params, "index", None)
    index = pd.Index(result.model.exog_names) if names is None else names
    pvalues, values = np.asarray(result.pvalues), np.asarray(result.params)
    if is_rr_result:
        pvalues = np.where(result.analysis.has_test, pvalues, np.nan)
        values = np.where(result.analysis.is_diverged, np.copysign(np.inf, values), values)
    if not odds_ratios:
        table = make_estimate_table(values, result.bse, np.asarray(result.conf_int(alpha)), index)
    elif hasattr(type(result), "odds_ratios"):
        table = result.odds_ratios(alpha)
    else:
        raise ValueError(f"A {type(result).__name__} has no odds ratios.")
    table["pvalue"] = pd.Series(pvalues, index)
    table["diverged"] = pd.Series(np.isinf(values), index)
    return table


def read_estimates(result: Any, odds_ratios: bool, alpha: float) -> pd.DataFrame:
    """Return an estimate table with text labels, and the columns ``pvalue`` and ``diverged``."""
    check_alpha(alpha)
    is_table, type_name = isinstance(result, pd.DataFrame), type(result).__name__
    is_fit = all(hasattr(result, name) for name in ("params", "pvalues", "conf_int"))
    if is_fit and np.ndim(result.params) == 1:
        table = _read_fit_estimates(result, odds_ratios, alpha)
    elif not isinstance(result, Draws | MarginalEffects | pd.DataFrame):
        hint = " Call its fit() first." * hasattr(result, "fit")
        raise TypeError(f"Expected a result or an estimate table, got {type_name}.{hint}")
    elif is_table and alpha != 0.05:
        raise ValueError(
            f"alpha={alpha} cannot change the intervals of an estimate table. Pass it to the call "
            "that made the table."
        )
    elif odds_ratios and isinstance(result, BootstrapResults) and result._ratios:
        table = result.odds_ratios(alpha).assign(pvalue=np.nan, diverged=False)
    elif odds_ratios:
        raise ValueError(f"odds_ratios=True needs fits of logit models, not {type_name}.")
    else:
        table = check_estimates(result if is_table else result.summary_frame(alpha))
        table["pvalue"] = result.pvalues.ravel() if isinstance(result, MarginalEffects) else np.nan
        table["diverged"] = False
    return table.set_axis(format_row_labels(table.index))


def select_terms(
    indexes: Iterable[Iterable[str]], terms: Any, argument: str = "terms"
) -> dict[str, str]:
    """Return the label of each row to show. A factor's name selects all of its levels."""
    available = list(dict.fromkeys(name for index in indexes for name in index))
    if terms is None:
        return {name: name for name in available}
    selected: dict[str, str] = {}
    for term in [terms] if isinstance(terms, str) else terms:
        label, term = str(terms[term] if isinstance(terms, Mapping) else term), str(term)
        levels = [name for name in available if name.startswith(f"{term}[") and "]:" not in name]
        if term in available:
            selected[term] = label
        elif not levels:
            raise ValueError(
                f"{argument} holds {describe_value(term)}, which no result has."
                f"{suggest_value(term, available)} Choose from {format_values(available, 30)}."
            )
        else:
            for name in levels:
                level = name[len(term) + 1 : -1].removeprefix("T.")
                selected[name] = f"{label}: {level}" if isinstance(terms, Mapping) else name
    if not selected:
        raise ValueError(f"{argument} is empty. Omit it to show every row.")
    return selected
