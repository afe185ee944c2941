"""Opening a saved result."""

import os
from typing import IO, Any

from rrmodels import storage
from rrmodels.data.scope import Scope


def load(path: str | os.PathLike[str] | IO[bytes]) -> Any:
    """Open a result that ``save`` wrote, with this or an earlier release.

    The file is a pickle, so open only files that you trust. Loading never evaluates the formula.
    If that calls a function of your own, define it where you call `load`, for later predictions.

    Parameters
    ----------
    path : path or binary file

    Returns
    -------
    The result.
    """
    return storage.read(path, Scope.from_caller().namespace)
