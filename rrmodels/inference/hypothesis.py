"""Test results, reference distributions and p-value adjustments."""

from typing import NamedTuple

import numpy as np
from scipy import special
from statsmodels.stats.multitest import multipletests

from rrmodels import storage
from rrmodels.validation import Array, check_choice


@storage.saved("test", "statistic pvalue df")
class TestResult(NamedTuple):
    """The outcome of a test.

    Attributes
    ----------
    statistic : float
    pvalue : float
    df : int
        The degrees of freedom.
    """

    statistic: float
    pvalue: float
    df: int

    def describe(self) -> str:
        """Format the statistic, the degrees of freedom and the p-value."""
        return f"chi2 = {self.statistic:.3f} on {self.df} df, p = {self.pvalue:.3g}"


def compute_chi2_test(statistic: float, df: int) -> TestResult:
    """Return the chi-squared test of `statistic`, which is clipped at 0."""
    statistic = max(float(statistic), 0.0)
    return TestResult(statistic, float(special.chdtrc(df, statistic)), int(df))


def compute_hotelling_test(statistic: float, df: int, variance_df: float) -> TestResult:
    """Apply Hotelling's T-squared test, for a variance with `variance_df` degrees of freedom."""
    test, denominator_df = compute_chi2_test(statistic, df), variance_df - df + 1
    ratio = test.statistic * denominator_df / variance_df / df
    return test._replace(pvalue=float(special.fdtrc(df, denominator_df, ratio)))


def compute_boundary_test(statistic: float, df: int = 1) -> TestResult:
    """Test `df` parameters, one on its bound, by an equal mixture of chi-squared distributions."""
    test = compute_chi2_test(0 if statistic <= 1e-8 else statistic, df)
    reduced = compute_chi2_test(statistic, df - 1).pvalue if df > 1 else float(not test.statistic)
    return test._replace(pvalue=(test.pvalue + reduced) / 2)


#: The multiple testing corrections, by statsmodels' names.
ADJUSTMENTS = ("holm", "bonferroni", "sidak", "holm-sidak", "hommel", "fdr_bh", "fdr_by")


def adjust_pvalues(pvalues: Array, method: str) -> Array:
    """Correct `pvalues` for multiple testing by `method`, ignoring NaN."""
    check_choice("adjust", method, ADJUSTMENTS)
    adjusted, is_valid = np.array(pvalues, dtype=float), ~np.isnan(pvalues)
    if method == "holm":
        # statsmodels collects garbage here, which takes longer than a whole screening.
        order = adjusted.argsort()[: is_valid.sum()]
        steps = adjusted[order] * np.arange(len(order), 0, -1)
        adjusted[order] = np.minimum(np.maximum.accumulate(steps), 1)
    elif is_valid.any():
        with np.errstate(divide="ignore"):
            adjusted[is_valid] = multipletests(adjusted[is_valid], method=method)[1]
    return adjusted
