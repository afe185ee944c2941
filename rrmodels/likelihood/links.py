"""Link functions. The two tails are computed separately, to avoid cancellation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from rrmodels.validation import Array


class LinkValues(NamedTuple):
    """A distribution's two tails, its density, and the derivative of its log density."""

    cdf: Array
    sf: Array
    pdf: Array
    log_slope: Array


class Link(NamedTuple):
    """A link's distribution function `curve`, and its inverse `quantile`."""

    name: str
    curve: Callable[[Array], LinkValues]
    quantile: Callable[[Array], Array]


def _evaluate_logistic(index: Array) -> LinkValues:
    odds = np.exp(np.minimum(index, 700))
    sf = 1 / (1 + odds)
    cdf = odds * sf
    return LinkValues(cdf, sf, cdf * sf, sf - cdf)


def _evaluate_normal(index: Array) -> LinkValues:
    tail = special.ndtr(-np.abs(index))
    complement, is_negative = 1 - tail, index < 0
    pdf = np.exp(-0.5 * index * index) / np.sqrt(2 * np.pi)
    return LinkValues(
        np.where(is_negative, tail, complement),
        np.where(is_negative, complement, tail),
        pdf,
        -index,
    )


def _evaluate_gompertz(index: Array) -> LinkValues:
    hazard = np.exp(np.minimum(index, 50))
    sf = np.exp(-hazard)
    return LinkValues(-np.expm1(-hazard), sf, hazard * sf, 1 - hazard)


def _evaluate_cauchy(index: Array) -> LinkValues:
    kernel = 1 / (1 + index * index)
    cdf, sf = np.arctan2(1, -index) / np.pi, np.arctan2(1, index) / np.pi
    return LinkValues(cdf, sf, kernel / np.pi, -2 * index * kernel)


def _invert_gompertz(probability: Array) -> Array:
    return np.log(-np.log1p(-probability))


def _invert_cauchy(probability: Array) -> Array:
    return np.tan(np.pi * (probability - 0.5))


LINKS = {
    "logit": Link("logit", _evaluate_logistic, special.logit),
    "probit": Link("probit", _evaluate_normal, special.ndtri),
    "cloglog": Link("cloglog", _evaluate_gompertz, _invert_gompertz),
    "cauchit": Link("cauchit", _evaluate_cauchy, _invert_cauchy),
}
