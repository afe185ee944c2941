"""The summary sections that are common to all models."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.analysis import FittedAnalysis
from rrmodels.likelihood.category_models import CumulativeModel
from rrmodels.reporting.arguments import read_xname
from rrmodels.reporting.summary import Summary, format_design_names, format_metadata
from rrmodels.reporting.tables import Table, format_interval_headers, format_numbers
from rrmodels.validation import check_alpha, describe_value


class SummaryParts(NamedTuple):
    """A summary's header, the tables that follow its parameters, and its notes."""

    metadata: list[tuple[str, str]]
    tables: list[Table]
    notes: list[str]


def build_metadata(analysis: FittedAnalysis) -> list[tuple[str, str]]:
    """Return the labelled values in the summary's header."""
    spec, estimate, respondents = analysis.spec, analysis.estimate, analysis.respondents
    metadata = [
        ("Dep. Variable", spec.source.name),
        ("Model", spec.title),
        ("Estimator", estimate.estimator),
        ("Covariance", estimate.cov_label),
        ("Status", estimate.status),
        ("No. Observations", f"{respondents.nobs:.0f}"),
        ("Rows dropped", f"{respondents.dropped_count:d}"),
    ]
    if estimate.df is not None:
        is_survey = respondents.survey is not None
        label = "Design df" if is_survey else "Clusters"
        metadata.append((label, f"{estimate.df + (not is_survey):.0f}"))
    return metadata + estimate.metadata


def build_parameter_frame(analysis: FittedAnalysis, alpha: float) -> pd.DataFrame:
    """Return the estimate, standard error, test and limits of each parameter."""
    check_alpha(alpha)
    statistic = "t" if analysis.use_t else "z"
    values = np.where(analysis.is_diverged, np.nan, analysis.values)
    columns = ["Coef.", "Std.Err.", statistic, f"P>|{statistic}|", *format_interval_headers(alpha)]
    pvalues = analysis.compute_pvalues(analysis.statistics)
    tests = np.where(analysis.has_test, [analysis.statistics, pvalues], np.nan)
    table = np.column_stack([values, analysis.std_err, *tests, analysis.compute_limits(alpha)])
    return pd.DataFrame(table, analysis.parameters.names, columns)


def format_parameters(frame: pd.DataFrame, status: str) -> Table:
    """Format the table of :func:`build_parameter_frame`, without the tests if there are none."""
    rows, placeholder = [], "undetermined" if status == "boundary" else "diverged"
    numbers, headers = frame.to_numpy().tolist(), frame.columns.tolist()
    for name, (value, std_err, statistic, pvalue, *bounds) in zip(
        frame.index.tolist(), numbers, strict=True
    ):
        estimate, error, *interval = format_numbers([value, std_err, *bounds])
        test = ["", ""] if math.isnan(statistic) else [f"{statistic:.3f}", f"{pvalue:.3f}"]
        rows.append([name, estimate or placeholder, error, *test, *interval])
    if any(row[3] for row in rows):
        return Table(rows, ["", "coef", "std err", *headers[2:]])
    rows = [row[:3] + row[5:] for row in rows]
    return Table(rows, ["", "estimate", "std err", *headers[4:]])


def build_sample_notes(analysis: FittedAnalysis) -> list[str]:
    """Describe the sample design, the dropped rows and columns, and the estimator."""
    spec, respondents = analysis.spec, analysis.respondents
    blocks = [spec.covariates, *(*component.covariate_blocks for component in spec.components)]
    aliased = ", ".join(name for block in filter(None, blocks) for name in block.aliased_names)
    notes = [f"Sample: {respondents.survey.description}."] if respondents.survey else []
    if respondents.dropped_count:
        notes.append(respondents.describe_dropped())
    if aliased:
        reason = "a combination of levels has no respondent"
        notes.append(f"Dropped, since {reason}: {aliased}. Predictions there are NaN.")
    return [*notes, *analysis.estimate.notes]


def build_footer(analysis: FittedAnalysis) -> dict[str, str]:
    """Return the labelled values of a fit in a table's footer. Some may be empty."""
    spec, estimate, model = analysis.spec, analysis.estimate, analysis.spec.category_model
    survey = spec.respondents.survey
    footer = {
        "N": f"{analysis.respondents.nobs:,.0f}",
        "Covariance type": estimate.cov_type,
        "Design": ", ".join(format_design_names(spec.sample.arms)),
        "Sample": f"{survey.description}, {estimate.df:,.0f} degrees of freedom" if survey else "",
        "Model": describe_structure(spec),
        "Estimator": estimate.estimator,
        "Covariance": estimate.cov_label,
        "Status": "" if estimate.status == "converged" else estimate.status,
        **{**component.footer for component in spec.components},
    }
    has_ordinal_slopes = isinstance(model.conditional, CumulativeModel) and model.column_count
    if has_ordinal_slopes and spec.supports("estimands"):
        footer["Positive slope"] = f"a {spec.slopes} level"
    if estimate.llf is not None:
        footer["Log-likelihood"] = f"{estimate.llf:.1f}"
        footer["AIC"] = f"{2 * (spec.space.dimension - estimate.llf):.1f}"
    return footer


def describe_structure(spec: ModelSpec) -> str:
    """Return the label of the category model, such as its link function."""
    return spec.category_model.label if spec.supports("estimands") else "user-defined"


def build_summary(
    metadata: Sequence[tuple[str, str]],
    tables: Sequence[Table],
    notes: Sequence[str],
    xname: Any,
    title: str,
) -> Summary:
    """Assemble a summary. The first of `tables` has a row per parameter, which `xname` renames."""
    if not isinstance(title, str):
        raise TypeError(f"title must be a string, got {describe_value(title)}.")
    table, *other_tables = tables
    if xname is not None:
        names = read_xname(xname, [row[0] for row in table.body_rows])
        rows = [[name, *row[1:]] for name, row in zip(names, table.body_rows, strict=True)]
        table = Table(rows, table.headers, table.title)
    return Summary([format_metadata(metadata, title), table, *other_tables], notes)
