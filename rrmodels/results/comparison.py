"""Several fits side by side."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.reporting.summary import Summary
from rrmodels.reporting.tables import Table, choose_latex_size, escape_latex, format_numbers
from rrmodels.results.base import BaseResults
from rrmodels.results.bootstrap import BootstrapResults
from rrmodels.results.columns import label_results, read_estimates, select_terms
from rrmodels.results.margins import MarginalEffects
from rrmodels.results.posterior import PosteriorResults
from rrmodels.results.summary import build_footer
from rrmodels.validation import check_choice, describe_value, read_integer, read_probabilities

_STAR_THRESHOLDS = (0.05, 0.01, 0.001)
_ROW_LABELS = ("N", "Groups", "Log-likelihood", "AIC", "Covariance type", "Status")
# These are too long for a column, and go into the notes.
_NOTE_LABELS = (
    "Marginal effects",
    "Design",
    "Sample",
    "Model",
    "Estimator",
    "Covariance",
    "Positive slope",
)


class Comparison(Summary):
    """Several fits side by side, as :func:`rrmodels.table` returns them.

    Print it, or call ``as_text()``, ``as_latex()``, ``as_html()``, ``as_csv()`` or ``as_frame()``.

    Attributes
    ----------
    estimates : DataFrame
        The unrounded numbers: an estimate table with a ``pvalue``, by ``model`` and ``term``.
    notes : list of str
    """

    _min_width = 0

    def __init__(
        self, body: Table, notes: Sequence[str], note_rows: list[list[str]], estimates: pd.DataFrame
    ) -> None:
        super().__init__([body], notes)
        self._body, self._note_rows, self.estimates = body, note_rows, estimates

    def as_frame(self) -> pd.DataFrame:
        """Return the cells as text, with a row too for each labelled value in the notes."""
        labels, *columns = zip(*self._body.body_rows, *self._note_rows, strict=True)
        return pd.DataFrame(list(zip(*columns, strict=True)), list(labels), self._body.headers[1:])

    def as_latex(self, label: str | None = None) -> str:
        """Write the table as LaTeX, which needs the booktabs package.

        Parameters
        ----------
        label : str, optional
            The key by which the text refers to the table.

        Returns
        -------
        str
            With a title or a label, a floating table with a caption. Otherwise a box, to put
            inside a table of your own.
        """
        if label is not None and not re.fullmatch(r"[\w:.\-/]+", label):
            actual = describe_value(label)
            raise ValueError(f"label must be a key such as 'tab:income', got {actual}.")
        body = self._body
        # The notes are as wide as the table, unless it is very narrow.
        lines = [
            rf"\begingroup{choose_latex_size(body.width)}",
            rf"\sbox0{{{body.render_tabular()}}}",
            r"\dimen0=\wd0 \ifdim\dimen0<.6\linewidth \dimen0=.6\linewidth \fi",
            r"\noindent\begin{minipage}{\dimen0}\centering\usebox0\par\smallskip",
            self._format_latex_notes(),
            r"\end{minipage}\endgroup",
        ]
        if body.title or label:
            caption = rf"\caption{{{escape_latex(body.title)}}}"
            caption += rf"\label{{{label}}}" * bool(label) + r"\smallskip"
            lines = [r"\begin{table}[htbp]\centering", caption, *lines, r"\end{table}"]
        return "\n".join(lines)


def _build_column_footer(result: Any) -> dict[str, str]:
    """Return the labelled values that the footer gives for one column."""
    if isinstance(result, MarginalEffects):
        return _build_column_footer(result._results) | {"Marginal effects": result.kind}
    if isinstance(result, BootstrapResults | PosteriorResults):
        return result._build_footer()
    if isinstance(result, BaseResults):
        return build_footer(result.analysis)
    if isinstance(result, pd.DataFrame):
        return {}
    cov_type, model_name = getattr(result, "cov_type", ""), type(result.model).__name__
    return {"N": f"{result.nobs:,.0f}", "Covariance type": cov_type, "Model": model_name}


def _format_note(label: str, values: Mapping[str, str]) -> str:
    """Format each distinct value of `label`, with its column names unless all columns are equal."""
    names_by_value: dict[str, list[str]] = {}
    for name, value in values.items():
        names_by_value.setdefault(value, []).append(name)
    if len(names_by_value) == 1:
        return f"{label}: {next(iter(names_by_value))}."
    texts = (f"{value} for {', '.join(names)}" for value, names in names_by_value.items() if value)
    return f"{label}: {'; '.join(texts)}."


def _format_cells(
    row: Any, uncertainty: str, digits: int, levels: Sequence[float]
) -> tuple[str, str]:
    """Format an estimate, and its standard error or interval."""
    shows_error = uncertainty == "se" and not math.isnan(row.std_err)
    width = row.std_err if shows_error else row.ci_upper - row.ci_lower
    if 0 < width < 10.0**-digits:
        # A standard error or interval width must not round to 0.
        digits = min(-math.floor(math.log10(width)), max(digits, 6))
    dispersion = [row.std_err] if shows_error else [row.ci_lower, row.ci_upper]
    value, *others = format_numbers([row.estimate, *dispersion], digits)
    value = "diverged" if row.diverged else value + "*" * sum(row.pvalue < p for p in levels)
    text = ", ".join(others)
    return value, (f"({text})" if shows_error else f"[{text}]") * all(others)


def _build_legend(
    body: list[list[str]], quantity: str, alpha: float | None, levels: Sequence[float]
) -> list[str]:
    cells = [cell for row in body for cell in row[1:]]
    level = "confidence" if alpha is None else f"{100 * (1 - alpha):g}%"
    kinds = {"(": "standard errors in parentheses", "[": f"{level} intervals in brackets"}
    displayed = [text for start, text in kinds.items() if any(c.startswith(start) for c in cells)]
    texts = [f"{quantity}, with {' and '.join(displayed)}." if displayed else f"{quantity}."]
    if levels:
        texts.append(", ".join(f"{'*' * j} p < {p:g}" for j, p in enumerate(levels, 1)) + ".")
    if "diverged" in cells:
        texts.append("A coefficient that diverged has no finite estimate.")
    return texts


def table(
    results: Any,
    names: Sequence[str] | None = None,
    *,
    odds_ratios: bool = False,
    uncertainty: str | None = None,
    terms: Sequence[str] | Mapping[str, str] | None = None,
    stars: bool | Sequence[float] = True,
    digits: int = 3,
    alpha: float = 0.05,
    title: str = "",
    notes: str | Sequence[str] = (),
) -> Comparison:
    """Put several fits side by side, with the design, N and covariance type in the footer.

    Parameters
    ----------
    results : result, list or dict
        A dict gives the columns their names. Each is a fit of any model, a bootstrap, a posterior,
        marginal effects, an estimate table, or a statsmodels fit with one equation.
    names : sequence of str, optional
        The columns' names. By default they are numbered.
    odds_ratios : bool
        Whether to show the odds ratios of logit models, in place of their coefficients.
    uncertainty : {"se", "ci"}, optional
        The value under an estimate: by default its standard error, or an odds ratio's interval.
        An estimate without a standard error always has its interval.
    terms : sequence or dict, optional
        The rows to show, in order. A dict gives each a label. A factor stands for all its levels.
    stars : bool or sequence of float
        The p-values below which one more star is shown. True means 0.05, 0.01 and 0.001.
    digits : int
        The decimals. A number that they would hide gets more.
    alpha : float
        One minus the level of the intervals. An estimate table keeps its intervals.
    title : str
    notes : str or sequence of str
        Further notes.

    Returns
    -------
    Comparison
        Print it, or call ``as_latex()``, ``as_html()``, ``as_csv()`` or ``as_frame()``.

    Examples
    --------
    >>> import rrmodels as rr
    >>> result = rr.WarnerRR.from_counts({1: 1208, 0: 1557}, p=0.6082).fit()
    >>> rr.table({"Warner": result}).as_frame()["Warner"].tolist()[:3]
    ['0.208', '(0.044)', '2,765']
    """
    check_choice("uncertainty", uncertainty, (None, "se", "ci"))
    uncertainty = uncertainty or ("ci" if odds_ratios else "se")
    digits, by_name = read_integer("digits", digits, 0), label_results(results, names)
    is_flag = isinstance(stars, bool | np.bool_)
    thresholds = _STAR_THRESHOLDS * bool(stars) if is_flag else read_probabilities("stars", stars)
    columns = {name: read_estimates(each, odds_ratios, alpha) for name, each in by_name.items()}
    labels = select_terms((each.index for each in columns.values()), terms)
    displayed = {name: each[each.index.isin(list(labels))] for name, each in columns.items()}
    estimates = pd.concat(displayed, names=["model", "term"]).drop(columns="diverged")
    levels = sorted(thresholds, reverse=True) if estimates["pvalue"].notna().any() else []
    column_cells = [
        {row.Index: _format_cells(row, uncertainty, digits, levels) for row in each.itertuples()}
        for each in displayed.values()
    ]
    body = [
        ["" if j else label, *(column.get(term, ("", ""))[j] for column in column_cells)]
        for term, label in labels.items()
        for j in (0, 1)
    ]
    footers = [_build_column_footer(each) for each in by_name.values()]
    footer = {key: [f.get(key, "") for f in footers] for key in (*_ROW_LABELS, *_NOTE_LABELS)}
    rows = [[key, *footer[key]] for key in _ROW_LABELS if any(footer[key])]
    note_rows = [[key, *footer[key]] for key in _NOTE_LABELS if any(footer[key])]
    # An estimate table does not record its confidence level.
    has_table = any(isinstance(each, pd.DataFrame) for each in by_name.values())
    quantity = "Odds ratios" if odds_ratios else "Estimates"
    footer_notes = _build_legend(body, quantity, None if has_table else alpha, levels)
    for key, *values in note_rows:
        footer_notes.append(_format_note(key, dict(zip(by_name, values, strict=True))))
    rules = [len(body)] if rows else []
    body_table = Table(body + rows, ["", *by_name], str(title), rules=rules, hang=True)
    footer_notes += [notes] if isinstance(notes, str) else map(str, notes)
    return Comparison(body_table, footer_notes, note_rows, estimates)
