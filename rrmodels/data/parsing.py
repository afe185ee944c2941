"""Parsing a formula into its terms."""

import math
import re
from functools import lru_cache
from typing import Any

import pandas as pd
import patsy
import patsy.parse_formula

from rrmodels import limits
from rrmodels.data.expressions import QUOTE_HINT
from rrmodels.validation import describe_value

#: The factors of each term. The intercept has none.
Terms = tuple[tuple[str, ...], ...]

_QUOTED = re.compile(r"""\"[^\"]*\"|'[^']*'""")
_HAS_OPERATOR = re.compile(r"\w[^(]*[-+*/:][^(]*\w")


def _count_terms(node: Any) -> int:
    """Return an upper bound on the terms that patsy expands the parse tree `node` into."""
    counts = [_count_terms(argument) for argument in node.args]
    match node.type, counts:
        case "*", [left, right]:
            count = left + right + left * right
        case ":", [left, right]:
            count = left * right
        case "**", [left, _] if node.args[1].type == "NUMBER":
            orders = range(1, min(int(float(node.args[1].token.extra)), left) + 1)
            count = sum(math.comb(left, order) for order in orders)
        case _:
            count = sum(counts) or 1
    limits.check_limit(min(count, 10**15), limits.MAX_TERMS, "terms in the formula")
    return count


def parse(formula: str, frame: pd.DataFrame) -> tuple[Terms, Terms]:
    """Parse `formula` into the terms of its left and right sides, each a tuple of factors."""
    unquoted = _QUOTED.sub("''", formula)
    for name in frame.columns.tolist():
        is_ambiguous = isinstance(name, str) and name in unquoted and _HAS_OPERATOR.fullmatch(name)
        if is_ambiguous and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", unquoted):
            raise ValueError(
                f"{name!r} is a column, but a formula parses it as several terms. Write "
                f'Q("{name}") for the column.'
            )
    return _parse_sides(formula)


@lru_cache(maxsize=256)
def _parse_sides(formula: str) -> tuple[Terms, Terms]:
    try:
        tree = patsy.parse_formula.parse_formula(formula)
        _count_terms(tree)
        description = patsy.ModelDesc.from_formula(tree)
    except patsy.PatsyError as error:
        raise ValueError(f"Cannot parse the formula: {error}\n{QUOTE_HINT}") from error
    sides = description.lhs_termlist, description.rhs_termlist
    # patsy splits a name such as q.1 into two tokens, and inserts a space between them.
    left, right = (
        tuple(tuple(re.sub(r"(?<=\w) (?=\.\d)", "", f.code) for f in term.factors) for term in side)
        for side in sides
    )
    return left, right


def parse_right_side(formula: Any, frame: pd.DataFrame, argument: str) -> Terms:
    """Parse a `formula` that has only a right side."""
    left, right = parse(formula, frame) if isinstance(formula, str) else (((),), ())
    if left:
        raise ValueError(
            f"{argument} must be a right side such as '~ age', got {describe_value(formula)}."
        )
    return right
