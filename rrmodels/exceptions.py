"""Public exception and warning classes."""

import sys
import warnings
from types import FrameType

from statsmodels.tools import sm_exceptions


class IdentificationError(ValueError):
    """The parameters are not identified by the answers, at any sample size."""


class LimitError(ValueError):
    """The input exceeds one of the limits in :mod:`rrmodels.limits`."""


class NotAvailableError(AttributeError, ValueError):
    """The quantity is not defined for this kind of fit, or its data were removed.

    It is an ``AttributeError``, so ``hasattr(result, "llf")`` returns whether it is available.
    """


class RRWarning(UserWarning):
    """Base class of every warning that rrmodels emits."""


class MissingValueWarning(RRWarning):
    """Rows with missing values were dropped."""


class BoundaryWarning(RRWarning):
    """An estimate lies on the boundary of the parameter space, such as a prevalence of 0."""


class ConvergenceWarning(RRWarning, sm_exceptions.ConvergenceWarning):
    """A fit diverged, converged to a local maximum, or reached the iteration limit."""


class InterpretationWarning(RRWarning):
    """The result was computed as requested, but its usual interpretation does not apply."""


def warn(message: str, category: type[RRWarning]) -> None:
    """Emit a warning whose ``stacklevel`` is the first stack frame outside rrmodels."""
    frame: FrameType | None = sys._getframe()
    stacklevel = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "rrmodels":
        frame, stacklevel = frame.f_back, stacklevel + 1
    warnings.warn(message, category, stacklevel=stacklevel)
