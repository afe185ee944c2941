"""Comparison of the precision and privacy of several designs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.designs.design import make_label_index
from rrmodels.inference.intervals import compute_critical_value
from rrmodels.planning.information import read_designs
from rrmodels.planning.study import Study, read_positive
from rrmodels.validation import check_keywords, describe_value, format_values, read_probability

_ASSUMPTIONS = ("category", "design_effect", "allocation", "noncompliance", "share")


def build_single_study(
    caller: str, design: Any, prevalence: Any, assumptions: dict[str, Any]
) -> Study:
    """Build a one-sample Study of an infinite population, at a single `prevalence`."""
    check_keywords(caller, assumptions, _ASSUMPTIONS)
    study = Study(design, prevalence, **assumptions)
    if study.proportions.ndim > 1:
        raise ValueError(
            f"{caller} takes one prevalence of a binary trait, got {describe_value(prevalence)}."
        )
    return study


def label_designs(designs: Any) -> dict[Any, Any]:
    """Return `designs` as a dict by label. The designs of a list are labelled by name."""
    if not isinstance(designs, Mapping | list | tuple) or not designs:
        raise TypeError(
            f"designs must be a list of designs, or a dict by name. Got {describe_value(designs)}."
        )
    if isinstance(designs, Mapping):
        return dict(designs)
    names = [" and ".join(d.name for d in read_designs(entry).designs) for entry in designs]
    if len(set(names)) < len(names):
        raise ValueError(
            f"Some of the designs {format_values(names)} have duplicate names. Pass a dict by name."
        )
    return dict(zip(names, designs, strict=True))


def _solve_break_even(prevalence: float, variance: float, n: float) -> float:
    """Return the underreporting rate at which a direct question's MSE equals `variance`."""
    # With the bias b = rate * prevalence and q = prevalence - b, the MSE is b**2 + q * (1 - q) / n.
    excess = n * variance - prevalence * (1 - prevalence)
    if excess <= 1e-9:
        return 0.0
    bias = np.roots([n - 1, 2 * prevalence - 1, -excess]).real.max(initial=0)
    return bias / prevalence if 0 < bias <= prevalence else np.nan


def _compute_row(
    study: Study, n: float, critical_value: float, denial_rate: float | None
) -> dict[str, Any]:
    std_errs, design_effect = study.compute_std_err(n), study.design_effect
    std_err, prevalence = std_errs.max(), study.proportions[study.indices[std_errs.argmax()]]
    if not 0 < prevalence < 1:
        raise ValueError(
            f"To compare designs, the prevalence must be inside (0, 1), got {prevalence}."
        )
    privacies = [design.privacy(study.proportions) for design in study.information.arms.designs]
    unit_variance = std_err**2 * n / design_effect
    row = {
        "epsilon": max(privacy.epsilon for privacy in privacies),
        "max_posterior": max(
            np.nanmax(p.posterior.to_numpy()[:, study.indices]) for p in privacies
        ),
        "exposed": max(privacy.exposed.iloc[study.indices].max() for privacy in privacies),
        "std_err": std_err,
        "margin": critical_value * std_err,
        "relative_n": unit_variance / (prevalence * (1 - prevalence)),
        "break_even": _solve_break_even(prevalence, std_err**2, n / design_effect),
    }
    if denial_rate is not None:
        reported = prevalence * (1 - denial_rate)
        min_size = (
            design_effect
            * (unit_variance - reported * (1 - reported))
            / (prevalence * denial_rate) ** 2
        )
        row["break_even_n"] = max(int(min_size) + 1, 1)
    return row


def compare_designs(
    designs: Any,
    *,
    prevalence: Any,
    n: int,
    alpha: float = 0.05,
    underreporting: float | None = None,
    **assumptions: Any,
) -> pd.DataFrame:
    """Tabulate precision against privacy, and the break-even point with a direct question.

    Parameters
    ----------
    designs : dict or list
        The designs by name. Each is a Design, or a dict of them by arm.
    prevalence : float, sequence or dict
        The assumed prevalence of a binary trait, or the proportion of each category.
    n : int
        The sample size of each design.
    alpha : float
        One minus the confidence level of the margin.
    underreporting : float, optional
        The proportion of carriers who would deny the trait if asked directly.
    **assumptions
        `category`, `design_effect`, `allocation`, `noncompliance` and `share`, as in
        :func:`standard_error`.

    Returns
    -------
    DataFrame
        A row per design. Privacy is that of the least protected arm. Among several categories and
        without `category`, each column shows the worst.

        epsilon
            The level of local differential privacy.
        max_posterior
            The highest probability of the trait that any answer implies.
        exposed
            The proportion of carriers whose answer proves that they are carriers.
        std_err, margin
            The standard error, and half the width of the confidence interval.
        relative_n
            The sample size relative to a truthful direct question of equal precision.
        break_even
            A direct question has the larger mean squared error if more than this proportion of the
            carriers deny the trait. It is NaN if even total denial gives a smaller one.
        break_even_n
            Given `underreporting`, the sample size from which the direct question is worse.

    Examples
    --------
    >>> import rrmodels as rr
    >>> designs = {"direct": rr.designs.direct(), "crosswise": rr.designs.crosswise(p=0.25)}
    >>> table = rr.planning.compare_designs(designs, prevalence=0.1, n=2000)
    >>> table.loc["crosswise", ["epsilon", "std_err", "break_even"]].round(3).tolist()
    [1.099, 0.02, 0.196]
    """
    size = read_positive("n", n)
    critical_value = compute_critical_value(alpha)
    labelled = label_designs(designs)
    if underreporting is not None:
        read_positive("underreporting", read_probability("underreporting", underreporting))
    studies = (
        build_single_study("compare_designs", d, prevalence, assumptions) for d in labelled.values()
    )
    rows = [_compute_row(study, size, critical_value, underreporting) for study in studies]
    return pd.DataFrame(rows, make_label_index(list(labelled), "design"))
