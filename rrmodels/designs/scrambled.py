"""Designs for a number that respondents scramble before they report it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.designs.design import draw_categories
from rrmodels.designs.scrambler import read_scrambler
from rrmodels.designs.sizes import check_simulated_rows, count_values
from rrmodels.exceptions import IdentificationError
from rrmodels.validation import (
    Array,
    Seed,
    check_total,
    format_values,
    make_generator,
    read_probability,
)

_PROBABILITY_FIELDS = ("p_truth", "p_scrambled", "p_forced")


class Moments(NamedTuple):
    """Given y, an answer has the mean ``slope y + offset`` and the variance ``a y² + b y + c``.

    Each field is a number, or an array with the design of each row.
    """

    slope: Any
    offset: Any
    a: Any
    b: Any
    c: Any

    def compute_score(self, answers: Array) -> Array:
        """Return the unbiased estimates of the true values."""
        return (answers - self.offset) / self.slope

    def compute_variance(self, truth: Array) -> Array:
        """Return the variance of the score at each true value."""
        return np.maximum((self.a * truth + self.b) * truth + self.c, 0) / self.slope**2

    def estimate_variance(self, answers: Array) -> Array:
        """Return an unbiased estimate of each score's variance, corrected for the squared score."""
        return self.compute_variance(self.compute_score(answers)) / (1 + self.a / self.slope**2)


@storage.saved(
    "scrambled design", "p_truth p_scrambled p_forced factor shift forced shift_first beta name"
)
@dataclass(frozen=True, kw_only=True, repr=False)
class ScrambledDesign:
    r"""The general design for a number y: report y, a scrambled y, or a forced number.

    Designs are immutable, and equal when their probabilities and scrambling variables are. All
    arguments are keywords, and the scrambling variables are drawn independently.

    Parameters
    ----------
    p_truth, p_scrambled, p_forced : float
        The unconditional probabilities of reporting y, ``factor * y + shift`` and `forced`. They
        sum to 1.
    factor, shift, forced : Scrambler, distribution or cards, optional
        The scrambling variables, in any form that :class:`Scrambler` describes.
    shift_first : bool
        Whether the scrambled answer is ``factor * (y + shift)``.
    beta : float, optional
        Blend y and `shift` as ``(1 - beta) * y + beta * shift``, instead of their sum.
    name : str
        The design's name in summaries.

    Raises
    ------
    ValueError
        If the probabilities do not sum to 1, or an instruction's variable is missing.
    rrmodels.exceptions.IdentificationError
        If the mean answer does not depend on y.

    Notes
    -----
    An answer :math:`z` has the mean :math:`D y + c` and the variance :math:`A y^2 + B y + C`. So
    the score :math:`r = (z - c) / D` is unbiased for :math:`y`, and
    :math:`(A r^2 + B r + C) / (D^2 + A)` is unbiased for the score's variance.

    Examples
    --------
    >>> import rrmodels as rr
    >>> design = rr.designs.ScrambledDesign(
    ...     p_truth=0.5, p_scrambled=0.3, p_forced=0.2, factor=[0.5, 1, 1.5], forced=[0, 10, 20]
    ... )
    >>> print(design)
    Scrambled: the answer for a true value y
      0.5  y
      0.3  factor * y
      0.2  forced
    factor has mean 1 and SD 0.408248
    forced has mean 10 and SD 8.16497
    """

    p_truth: float
    p_scrambled: float
    p_forced: float
    factor: Any = None
    shift: Any = None
    forced: Any = None
    shift_first: bool = False
    beta: float | None = None
    name: str = field(default="Scrambled", compare=False)

    def __post_init__(self) -> None:
        probabilities = {
            name: read_probability(name, getattr(self, name)) for name in _PROBABILITY_FIELDS
        }
        check_total("p_truth, p_scrambled and p_forced", probabilities.values())
        variables = {name: read_scrambler(name, value) for name, value in self.variables.items()}
        vars(self).update(probabilities | variables)
        if self.beta is not None:
            vars(self).update(beta=read_probability("beta", self.beta))
        if self.p_scrambled and self.factor is None and self.shift is None:
            raise ValueError(f"p_scrambled={self.p_scrambled:g} needs factor=, shift= or both.")
        if self.p_forced and self.forced is None:
            raise ValueError(f"p_forced={self.p_forced:g} needs forced=, the number to report.")
        moments = self.moments
        if abs(moments.slope) <= 1e-8 * np.sqrt(moments.a):
            raise IdentificationError(
                f"{self.name} does not identify the truth: the mean answer is {moments.offset:g} "
                f"for every true value.\n{self!r}"
            )

    @property
    def variables(self) -> dict[str, Any]:
        """The scrambling variables, by name."""
        fields = {"factor": self.factor, "shift": self.shift, "forced": self.forced}
        return {name: variable for name, variable in fields.items() if variable is not None}

    @property
    def instructions(self) -> dict[str, float]:
        """The probability of each instruction, keyed by the expression to report."""
        y_weight, shift_weight = (
            "" if weight == 1 else f"{weight:.4g} * " for weight in self._blend_weights
        )
        scrambled = f"{y_weight}y" if self.shift is None else f"{y_weight}y + {shift_weight}shift"
        if self.factor is not None:
            is_nested = self.shift_first and self.shift is not None
            scrambled = f"factor * ({scrambled})" if is_nested else f"factor * {scrambled}"
        pairs = [("y", self.p_truth), (scrambled, self.p_scrambled), ("forced", self.p_forced)]
        return {answer: probability for answer, probability in pairs if probability}

    @property
    def _blend_weights(self) -> tuple[float, float]:
        """The weights of y and of the shift in a scrambled answer."""
        return (1, 1) if self.beta is None else (1 - self.beta, self.beta)

    @property
    def _probabilities(self) -> Array:
        probabilities = np.array([self.p_truth, self.p_scrambled, self.p_forced])
        return probabilities / probabilities.sum()

    @cached_property
    def moments(self) -> Moments:
        """The moments of the reported number, given the true value."""
        (m1, v1), (m2, v2), (m3, v3) = (
            (default, 0.0) if variable is None else (variable.mean, variable.sd**2)
            for variable, default in ((self.factor, 1.0), (self.shift, 0.0), (self.forced, 0.0))
        )
        y_weight, shift_weight = self._blend_weights
        m2, v2, covariance = shift_weight * m2, shift_weight**2 * v2, 0.0
        if self.shift_first:
            # The additive term is then factor * shift, which is correlated with the factor.
            m2, v2, covariance = m1 * m2, v1 * v2 + v1 * m2**2 + v2 * m1**2, v1 * m2
        m1, v1, covariance = y_weight * m1, y_weight**2 * v1, y_weight * covariance
        p, slopes, offsets = self._probabilities, np.array([1, m1, 0]), np.array([0, m2, m3])
        slope, offset = p @ slopes, p @ offsets
        slopes, offsets = slopes - slope, offsets - offset
        # The law of total variance over the instructions avoids catastrophic cancellation.
        return Moments(
            slope,
            offset,
            p[1] * v1 + p @ slopes**2,
            2 * (p[1] * covariance + p @ (slopes * offsets)),
            p[1] * v2 + p[2] * v3 + p @ offsets**2,
        )

    def score(self, answers: Any) -> Any:
        """Transform answers into unbiased estimates of the true values.

        Parameters
        ----------
        answers : array_like

        Returns
        -------
        ndarray or Series
        """
        return _wrap_like(answers, self.moments.compute_score(_read_numbers("answers", answers)))

    def variance(self, truth: Any) -> Any:
        """Return the scrambling variance of the score at each true value.

        Parameters
        ----------
        truth : array_like

        Returns
        -------
        ndarray or Series
        """
        return _wrap_like(truth, self.moments.compute_variance(_read_numbers("truth", truth)))

    def noise(self, answers: Any) -> Any:
        """Estimate :meth:`variance` from each answer, without bias.

        Parameters
        ----------
        answers : array_like

        Returns
        -------
        ndarray or Series
        """
        return _wrap_like(
            answers, self.moments.estimate_variance(_read_numbers("answers", answers))
        )

    def simulate(self, truth: Any, rng: Seed = None) -> Any:
        """Draw the answers of respondents who follow the design.

        A variable specified only by its mean and SD is drawn from a normal distribution.

        Parameters
        ----------
        truth : array_like
            Each respondent's true value. A missing one gives a missing answer.
        rng : int or numpy.random.Generator, optional
            The seed or random number generator.

        Returns
        -------
        ndarray or Series
            The answers, with the index of `truth` if it is a Series.
        """
        check_simulated_rows(count_values(truth))
        values, generator = _read_numbers("truth", truth), make_generator(rng)
        y = values.ravel()
        instruction = draw_categories(self._probabilities, generator, len(y))
        draws = {
            name: variable._draw_sample(generator, len(y))
            for name, variable in self.variables.items()
        }
        factor, shift = draws.get("factor", 1), self._blend_weights[1] * draws.get("shift", 0)
        weighted_y = self._blend_weights[0] * y
        scrambled = (
            factor * (weighted_y + shift) if self.shift_first else factor * weighted_y + shift
        )
        answers = np.choose(instruction, [y, scrambled, draws.get("forced", 0)])
        return _wrap_like(truth, np.where(np.isnan(y), np.nan, answers).reshape(values.shape))

    def __repr__(self) -> str:
        lines = [
            f"  {probability:.4g}  {answer}" for answer, probability in self.instructions.items()
        ]
        lines += [f"{k} has mean {v.mean:g} and SD {v.sd:g}" for k, v in self.variables.items()]
        return "\n".join([f"{self.name}: the answer for a true value y", *lines])

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(self)


def _read_numbers(name: str, data: Any) -> Array:
    try:
        is_series = isinstance(data, pd.Series)
        values = data.to_numpy(float, na_value=np.nan) if is_series else np.asarray(data, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numeric: {error}.") from error
    if np.isinf(values).any():
        raise ValueError(
            f"{name} must be finite, but contains {format_values(values[np.isinf(values)], 3)}."
        )
    return values


def _wrap_like(template: Any, values: Array) -> Any:
    return pd.Series(values, template.index) if isinstance(template, pd.Series) else values


def _make_design(name: str, p_truth: float, **scrambling: Any) -> ScrambledDesign:
    """Make a design that reports y with probability `p_truth`, and else applies `scrambling`."""
    p_masked = 1 - read_probability("p_truth", p_truth)
    p_forced = p_masked if "forced" in scrambling else 0
    for key in scrambling.keys() & {"factor", "shift", "forced"}:
        scrambling[key] = read_scrambler(key, scrambling[key])
    return ScrambledDesign(
        p_truth=p_truth, p_scrambled=p_masked - p_forced, p_forced=p_forced, name=name, **scrambling
    )


def unscrambled() -> ScrambledDesign:
    """Direct question about a number, for use as one arm among scrambled ones.

    Returns
    -------
    ScrambledDesign
    """
    return _make_design("Unscrambled", 1)


def additive(*, shift: Any) -> ScrambledDesign:
    """Additive scrambling: report ``y + shift``.

    Parameters
    ----------
    shift : Scrambler, distribution or cards

    Returns
    -------
    ScrambledDesign
    """
    return _make_design("Additive", 0, shift=shift)


def multiplicative(*, factor: Any) -> ScrambledDesign:
    """Eichhorn and Hayre's multiplicative scrambling: report ``factor * y``.

    Parameters
    ----------
    factor : Scrambler, distribution or cards
        Its mean cannot be 0.

    Returns
    -------
    ScrambledDesign
    """
    return _make_design("Multiplicative", 0, factor=factor)


def bar_lev(*, p_truth: float, factor: Any) -> ScrambledDesign:
    """Bar-Lev, Bobovitch and Boukai's design: report y, or else ``factor * y``.

    Parameters
    ----------
    p_truth : float
        The probability of reporting y itself.
    factor : Scrambler, distribution or cards

    Returns
    -------
    ScrambledDesign
    """
    return _make_design("Bar-Lev", p_truth, factor=factor)


def eriksson(*, p_truth: float, forced: Any) -> ScrambledDesign:
    """Eriksson's design: report y, or else a number drawn by the device.

    It is also the unrelated question design, when the innocuous number's distribution is known.

    Parameters
    ----------
    p_truth : float
        The probability of reporting y itself.
    forced : Scrambler, distribution or cards

    Returns
    -------
    ScrambledDesign
    """
    return _make_design("Eriksson", p_truth, forced=forced)


def chaudhuri_christofides(*, factor: Any, shift: Any) -> ScrambledDesign:
    """Chaudhuri and Christofides' design: report ``factor * y + shift``.

    Parameters
    ----------
    factor, shift : Scrambler, distribution or cards

    Returns
    -------
    ScrambledDesign
    """
    return _make_design("Chaudhuri-Christofides", 0, factor=factor, shift=shift)


def saha(*, factor: Any, shift: Any) -> ScrambledDesign:
    """Saha's design: report ``factor * (y + shift)``.

    Parameters
    ----------
    factor, shift : Scrambler, distribution or cards

    Returns
    -------
    ScrambledDesign
    """
    return _make_design("Saha", 0, factor=factor, shift=shift, shift_first=True)


def diana_perri(*, p_truth: float, factor: Any, shift: Any) -> ScrambledDesign:
    """Diana and Perri's first design: report y, or else ``factor * (y + shift)``.

    Parameters
    ----------
    p_truth : float
        The probability of reporting y itself.
    factor, shift : Scrambler, distribution or cards

    Returns
    -------
    ScrambledDesign
    """
    return _make_design("Diana-Perri", p_truth, factor=factor, shift=shift, shift_first=True)


def diana_perri_blend(*, beta: float, factor: Any, shift: Any) -> ScrambledDesign:
    """Diana and Perri's second design: report ``factor * ((1 - beta) * y + beta * shift)``.

    Parameters
    ----------
    beta : float
        The weight of `shift` in the blend, below 1.
    factor, shift : Scrambler, distribution or cards

    Returns
    -------
    ScrambledDesign
    """
    scrambling = {"factor": factor, "shift": shift, "beta": read_probability("beta", beta)}
    return _make_design("Diana-Perri blend", 0, **scrambling, shift_first=True)
