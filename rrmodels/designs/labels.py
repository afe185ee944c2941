"""Normalization of answer and category labels."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

#: The strings that represent 0 and 1.
BITS = {"no": 0, "false": 0, "yes": 1, "true": 1}
# Long ids and ids such as "12e345" stay text, since as floats they would collide.
_NUMBER = re.compile(r"\s*[-+]?(\d{1,15}(\.\d*)?|\.\d+)([eE][-+]\d+)?\s*")


def normalize_label(label: Any) -> Any:
    """Return the canonical form of `label`: 1, 1.0, "1" and " 1.0 " map to equal keys."""
    if isinstance(label, tuple):
        return tuple(map(normalize_label, label))
    if not isinstance(label, str):
        return label
    if _NUMBER.fullmatch(label):
        return float(label)
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")


def convert_to_bits(labels: Sequence[Any]) -> list[Any]:
    """Normalize `labels`, and map the strings in ``BITS`` to 0 and 1."""
    return [BITS.get(key, key) for key in map(normalize_label, labels)]
