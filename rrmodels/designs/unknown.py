"""A design's probability that the fit estimates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rrmodels.validation import read_number


@dataclass(frozen=True)
class Unknown:
    """A probability among the keywords of ``make_design`` that the fit estimates.

    Pass it as the keyword's value, or make it the keyword's default. The parameter has the
    keyword's name. The designs' matrices must be linear in it, and valid from 0 to 1.

    Parameters
    ----------
    start : float
        The first starting value, at which the designs must be valid. The fit tries others too.

    Examples
    --------
    >>> import rrmodels as rr
    >>> class CrosswiseWithRate(rr.RRModel):
    ...     @staticmethod
    ...     def make_design(*, p=rr.Unknown()):
    ...         innocuous = rr.Design([[1 - p, 1 - p], [p, p]], partial=True)
    ...         return {"crosswise": rr.designs.crosswise(p=p), "innocuous": innocuous}
    >>> counts = {"crosswise": {1: 680, 0: 320}, "innocuous": {1: 100, 0: 400}}
    >>> CrosswiseWithRate.from_counts(counts).fit().params.round(3).to_dict()
    {'prevalence': 0.2, 'p': 0.2}
    """

    start: float = 0.25

    def __post_init__(self) -> None:
        if not 0 < read_number("start", self.start) < 1:
            raise ValueError(f"start must lie strictly between 0 and 1, got {self.start}.")


def substitute_starts(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with each :class:`Unknown` replaced by its starting value."""
    return {name: v.start if isinstance(v, Unknown) else v for name, v in settings.items()}
