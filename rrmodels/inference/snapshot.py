"""The cached values that a result reports after ``remove_data()``."""

import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from rrmodels import storage


@storage.saved("summary snapshot", "entries")
@dataclass
class SummarySnapshot:
    """The quantities that a summary computes from the rows, by declared name and arguments."""

    entries: dict[str, Any] = field(default_factory=dict)


def keep_in_snapshot[F: Callable[..., Any]](name: str) -> Callable[[F], F]:
    """Store a method's value under `name`, which is part of the saved format.

    The method belongs to an analysis, or to an object that has one. ``remove_data()`` builds a
    summary to fill the snapshot, so everything that a summary computes from the rows needs this.
    """

    def decorate(method: F) -> F:
        signature = inspect.signature(method)

        @functools.wraps(method)
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            if (snapshot := getattr(self, "analysis", self).snapshot) is None:
                return method(self, *args, **kwargs)
            call = signature.bind(self, *args, **kwargs)
            call.apply_defaults()
            key = f"{name}{list(call.arguments.values())[1:]}"
            if key not in snapshot.entries:
                snapshot.entries[key] = method(self, *args, **kwargs)
            return copy.copy(snapshot.entries[key])

        return cast(F, wrapper)

    return decorate
