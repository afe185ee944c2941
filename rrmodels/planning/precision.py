"""Standard error, power and sample size."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.designs.design import make_label_index
from rrmodels.inference.intervals import compute_critical_value
from rrmodels.planning.study import Study, read_positive
from rrmodels.validation import Array, check_keywords, read_probability

_ASSUMPTIONS = list(inspect.signature(Study).parameters)[2:]
_MAX_SAMPLE_SIZE = 10**12


def _build_study(
    caller: Callable[..., Any], design: Any, prevalence: Any, assumptions: dict[str, Any]
) -> Study:
    keywords = [
        p.name for p in inspect.signature(caller).parameters.values() if p.kind == p.KEYWORD_ONLY
    ]
    check_keywords(caller.__name__, assumptions, keywords + _ASSUMPTIONS)
    return Study(design, prevalence, **assumptions)


def _drop_truth_axis(values: Array) -> Any:
    """Drop the last axis, which has length 1. A 1-D array becomes a scalar."""
    return values.item() if values.ndim == 1 else values[..., 0]


def standard_error(design: Any, *, prevalence: Any, n: Any, **assumptions: Any) -> Any:
    """Return the planned standard error of a prevalence, or of a difference of two.

    It comes from the Fisher information, and so holds for any design.

    Parameters
    ----------
    design : Design or dict of Design
        The design, or one for each arm.
    prevalence : float, array_like or dict
        The assumed prevalence of a binary trait, or many of them. For more categories, the
        proportion of each, in the design's order or by label.
    n : int or array_like
        The total sample size over all arms. With `baseline`, that of the first sample.
    **assumptions
        Any of the other parameters.

    Returns
    -------
    float, ndarray, Series or DataFrame
        Arrays of prevalences and sizes are broadcast. Several categories give a Series, or a
        DataFrame with a row for each `n`.

    Other Parameters
    ----------------
    category : label
        The one truth whose proportion is of interest.
    allocation : dict or sequence
        The relative sizes of the arms. By default they are equal.
    noncompliance : Noncompliance
        An unknown proportion that the model will estimate too, such as ``rr.UnknownRate()``.
    share : float
        The assumed value of that proportion.
    design_effect : float
        The factor by which weights and clusters multiply the variance.
    population : int
        The size of a finite population. It does not reduce the randomization variance.
    baseline : float, array_like or dict
        The prevalence in a second, independent sample. The plan is then for `prevalence` minus
        `baseline`.
    baseline_design : Design or dict of Design
        The second sample's design, if it differs. Its arms are equal, and fully complied with.
    ratio : float
        The size of the second sample over that of the first. By default 1.

    Examples
    --------
    >>> import rrmodels as rr
    >>> round(rr.planning.standard_error(rr.designs.warner(p=0.7), prevalence=0.2, n=1000), 4)
    0.0384
    """
    study = _build_study(standard_error, design, prevalence, assumptions)
    std_errs = study.compute_std_err(study.read_sizes(n))
    if len(study.indices) == 1:
        return _drop_truth_axis(std_errs)
    truths = make_label_index(study.information.truths, "truth")
    if std_errs.ndim == 1:
        return pd.Series(std_errs, truths, name="std_err")
    return pd.DataFrame(std_errs, pd.Index(n, name="n"), truths)


def power(
    design: Any,
    *,
    prevalence: Any,
    n: Any,
    null: float = 0.0,
    alpha: float = 0.05,
    alternative: str = "two-sided",
    **assumptions: Any,
) -> Any:
    """Return the power of a test of a prevalence, or of a difference of two.

    Parameters
    ----------
    design : Design or dict of Design
        The design, or one for each arm.
    prevalence : float, array_like or dict
        The assumed truth, as in :func:`standard_error`.
    n : int or array_like
        The total sample size over all arms. With `baseline`, that of the first sample.
    null : float
        The prevalence under the null hypothesis or, with `baseline`, the difference.
    alpha : float
        The level of the test.
    alternative : {"two-sided", "larger", "smaller"}
        The side of `null` on which the test rejects.
    **assumptions
        The other parameters of :func:`standard_error`, such as `baseline` for two samples. A trait
        with more than two categories needs `category`.

    Returns
    -------
    float or ndarray
        Arrays of prevalences and sizes are broadcast.

    Notes
    -----
    This is the normal approximation, with the critical value from the standard error at the
    restricted estimate, and the standard deviation from that at the assumed truth. If an answer is
    impossible under the null hypothesis, as a direct yes is at a prevalence of 0, the power is the
    probability of observing it at least once.

    Examples
    --------
    >>> import rrmodels as rr
    >>> design = rr.designs.warner(p=0.75)
    >>> round(rr.planning.power(design, prevalence=0.2, null=0.1, n=1000), 3)
    0.924
    """
    study = _build_study(power, design, prevalence, assumptions)
    return _drop_truth_axis(
        study.make_power_function(null, alpha, alternative)(study.read_sizes(n))
    )


def sample_size(
    design: Any,
    *,
    prevalence: Any,
    margin: float | None = None,
    power: float | None = None,
    null: float = 0.0,
    alpha: float = 0.05,
    alternative: str = "two-sided",
    **assumptions: Any,
) -> Any:
    """Return the minimum sample size that achieves a margin of error, or a power.

    Parameters
    ----------
    design : Design or dict of Design
        The design, or one for each arm.
    prevalence : float, array_like or dict
        The assumed truth, as in :func:`standard_error`.
    margin : float, optional
        Half the width of the confidence interval. Without `category`, it holds for every category.
    power : float, optional
        The target power, instead of a margin.
    null : float
        For a power: the prevalence under the null hypothesis or, with `baseline`, the difference.
    alpha : float
        The level of the test, or one minus that of the interval.
    alternative : {"two-sided", "larger", "smaller"}
        For a power: the side of `null` on which the test rejects.
    **assumptions
        The other parameters of :func:`standard_error`, such as `baseline` for two samples.

    Returns
    -------
    int or ndarray
        The total sample size over all arms. With `baseline`, that of the first sample: the
        second has `ratio` times as many.

    Examples
    --------
    >>> import rrmodels as rr
    >>> rr.planning.sample_size(rr.designs.crosswise(p=0.25), prevalence=0.1, margin=0.03)
    3586
    """
    if (margin is None) == (power is None):
        raise TypeError("sample_size needs either margin= or power=, and not both.")
    study = _build_study(sample_size, design, prevalence, assumptions)
    if margin is not None:
        if null != 0 or alternative != "two-sided":
            raise ValueError("null= and alternative= require power=, and do not apply to margin=.")
        max_std_err = read_positive(
            "margin", read_probability("margin", margin)
        ) / compute_critical_value(alpha)
        return _find_minimum_size(
            lambda n: study.compute_std_err(n) <= max_std_err, study, f"margin={margin}"
        )
    target_power = read_probability("power", power)
    power_function = study.make_power_function(null, alpha, alternative)
    if not alpha < target_power < 1:
        raise ValueError(f"power must be between alpha={alpha} and 1, got {power}.")
    effect = study.compute_effect(null)
    signed_effect = {"two-sided": np.abs(effect), "larger": effect, "smaller": -effect}[alternative]
    if signed_effect.min() < 1e-12:
        raise ValueError(
            f"No sample size achieves power={power}: the assumed value minus null={null} is "
            f"{effect.flat[signed_effect.argmin()]:.4g}, and the alternative is {alternative!r}."
        )
    return _find_minimum_size(lambda n: power_function(n) >= target_power, study, f"power={power}")


def _find_minimum_size(is_sufficient: Callable[[Any], Array], study: Study, target: str) -> Any:
    """Bisect for the minimum n, per prevalence, at which `is_sufficient` holds for all truths."""
    max_size = int(min(study.population, _MAX_SAMPLE_SIZE))
    is_met = is_sufficient(max_size).all(axis=-1, keepdims=True)
    if not is_met.all():
        census = ", the entire population," * (max_size == study.population)
        raise ValueError(f"Even {max_size:,} respondents{census} do not achieve {target}.")
    lower, upper = np.zeros(is_met.shape, np.int64), np.full(is_met.shape, max_size, np.int64)
    while (upper - lower > 1).any():
        middle = (lower + upper + 1) // 2
        is_met = is_sufficient(middle).all(axis=-1, keepdims=True)
        lower, upper = np.where(is_met, lower, middle), np.where(is_met, middle, upper)
    return _drop_truth_axis(upper)
