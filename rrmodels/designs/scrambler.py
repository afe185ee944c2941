"""Scrambling variables: privately drawn random numbers with a known distribution."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rrmodels import limits, storage
from rrmodels.designs.sizes import count_values
from rrmodels.validation import (
    SUM_TOLERANCE,
    Array,
    check_total,
    describe_value,
    read_number,
    read_probabilities,
)


@storage.saved("scrambler", "mean sd")
@dataclass(frozen=True, kw_only=True, repr=False)
class Scrambler:
    """A scrambling variable, by its known mean and standard deviation.

    Estimation uses only these two moments. Wherever a design takes a Scrambler, it also takes a
    frozen ``scipy.stats`` distribution, a sequence of equally likely cards, a dict that gives the
    probability of each card, or one fixed number. Simulations then draw from that distribution, and
    otherwise from a normal one.

    Parameters
    ----------
    mean, sd : float
        The mean and standard deviation of one draw. For a deck, the divisor of the variance is
        the number of cards.

    Examples
    --------
    >>> import rrmodels as rr
    >>> rr.designs.Scrambler(mean=1, sd=0.25)
    Scrambler(mean=1, sd=0.25)
    """

    mean: float
    sd: float

    def __post_init__(self) -> None:
        vars(self).update(mean=read_number("mean", self.mean), sd=read_number("sd", self.sd))
        if self.sd < 0:
            raise ValueError(f"sd cannot be negative, got {self.sd:g}.")

    def _draw_sample(self, rng: np.random.Generator, size: int) -> Array:
        return rng.normal(self.mean, self.sd, size)

    def __repr__(self) -> str:
        return f"Scrambler(mean={self.mean:g}, sd={self.sd:g})"

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(self)


@storage.saved("scrambler deck", "mean sd cards chances")
@dataclass(frozen=True, kw_only=True, repr=False)
class _Deck(Scrambler):
    cards: tuple[float, ...]
    probabilities: tuple[float, ...]

    def _draw_sample(self, rng: np.random.Generator, size: int) -> Array:
        return rng.choice(self.cards, size, p=self.probabilities)


@storage.saved("scrambler family", "mean sd family arguments keywords")
@dataclass(frozen=True, kw_only=True, repr=False)
class _Family(Scrambler):
    """A ``scipy.stats`` distribution, stored by name so that it can be serialized."""

    family: str
    arguments: tuple[float, ...]
    keywords: tuple[tuple[str, float], ...]

    def _draw_sample(self, rng: np.random.Generator, size: int) -> Array:
        frozen = getattr(stats, self.family)(*self.arguments, **dict(self.keywords))
        return frozen.rvs(size, random_state=rng)


def _read_deck(name: str, cards: Any, probabilities: Any) -> Scrambler:
    values = np.array([read_number(f"A card of {name}", card) for card in cards])
    weights = read_probabilities(f"The probabilities of {name}", list(probabilities))
    check_total(f"The probabilities of {name}", weights)
    weights /= weights.sum()
    mean = weights @ values
    sd = math.sqrt(weights @ (values - mean) ** 2)
    return _Deck(
        mean=mean, sd=sd, cards=tuple(values.tolist()), probabilities=tuple(weights.tolist())
    )


def _read_distribution(name: str, frozen: Any) -> Scrambler:
    family = frozen.dist.name
    arguments = tuple(read_number(f"A parameter of {name}", value) for value in frozen.args)
    keywords = tuple((key, read_number(key, value)) for key, value in sorted(frozen.kwds.items()))
    mean, variance = map(float, frozen.stats())
    if not np.isfinite([mean, variance]).all():
        raise ValueError(
            f"{name} needs a finite mean and variance, but this {family} distribution has {mean:g} "
            f"and {variance:g}."
        )
    sd = math.sqrt(variance)
    return _Family(mean=mean, sd=sd, family=family, arguments=arguments, keywords=keywords)


def read_scrambler(name: str, value: Any) -> Scrambler:
    """Convert `value`, the argument `name`, to a Scrambler."""
    if isinstance(value, Scrambler):
        return value
    if isinstance(value, numbers.Real):
        return Scrambler(mean=read_number(name, value), sd=0)
    family: Any = getattr(value, "dist", None)
    if family is not None and type(getattr(stats, family.name, None)) is type(family):
        return _read_distribution(name, value)
    limits.check_limit(count_values(value), limits.MAX_SCRAMBLER_CARDS, f"cards in {name}")
    if isinstance(value, Mapping) and value and not {"mean", "sd"} & set(value):
        return _read_deck(name, value.keys(), value.values())
    if np.ndim(value) == 1 and len(value):
        deck = _read_deck(name, value, [1 / len(value)] * len(value))
        # Misinterpreting an ambiguous sequence would bias every estimated mean.
        is_ambiguous = min(value) >= 0 and abs(sum(value) - 1) <= SUM_TOLERANCE
        if len(value) > 2 and not is_ambiguous and not isinstance(value, pd.Series):
            return deck
        raise ValueError(
            f"{name} is {describe_value(value)}, which could be cards, their probabilities or "
            "counts, or a mean and an SD. Pass a dict of probabilities by card, or "
            "rr.designs.Scrambler(mean=..., sd=...)."
        )
    raise TypeError(
        f"{name} must be rr.designs.Scrambler(mean=..., sd=...), one of scipy's named "
        "distributions in frozen form, such as scipy.stats.norm(0, 5), a list of cards, or a dict "
        f"of their probabilities. Got {describe_value(value)}."
    )
