"""Size checks that run before an argument is converted to an array."""

from collections.abc import Sized
from typing import Any

from rrmodels import limits


def count_values(values: Any) -> int:
    """Return the size of an array, the length of a sequence, or 1 for a scalar."""
    if hasattr(values, "size"):
        return int(values.size)
    return len(values) if isinstance(values, Sized) else 1


def check_simulated_rows(row_count: int) -> None:
    """Raise ``LimitError`` if `row_count` exceeds ``MAX_SIMULATED_ROWS``."""
    limits.check_limit(
        row_count, limits.MAX_SIMULATED_ROWS, "simulated respondents", "Simulate in batches."
    )
