"""Reading noncompliance rules and their anchor items."""

import copy
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from rrmodels.components.noncompliance.rules import (
    AlwaysAnswer,
    LieDetector,
    Noncompliance,
    RandomAnswer,
)
from rrmodels.data.answers import describe_coding, encode_answers, match_labels, recode_value
from rrmodels.data.arms import Arms
from rrmodels.data.columns import Column
from rrmodels.data.rows import RowReader
from rrmodels.designs.design import Design
from rrmodels.designs.meanings import collect_meanings, format_answer, format_answers
from rrmodels.validation import Array, describe_value, format_values, read_probability


def check_rule(rule: object) -> Noncompliance:
    """Return `rule`, or raise TypeError if it is not a Noncompliance."""
    if not isinstance(rule, Noncompliance):
        example = "rr.AlwaysAnswer(0)"
        raise TypeError(f"noncompliance must be such as {example}, got {describe_value(rule)}.")
    return rule


def resolve_rule(rule: Noncompliance, arms: Arms, coding: Any) -> Noncompliance:
    """Return `rule` with its answer as the design labels it. Raise if that is ambiguous."""
    if not (isinstance(rule, AlwaysAnswer) and coding) or rule.refers_to == "design":
        return rule
    recoded, value = recode_value(rule.answer, arms.answers, coding), describe_value(rule.answer)
    if rule.refers_to == "data":
        if recoded is None:
            raise ValueError(
                f"AlwaysAnswer({value}, refers_to='data') needs a stored value that coding maps to "
                f"an answer, but {describe_coding(coding, arms.answers)}."
            )
        return replace(rule, answer=recoded, refers_to="design")
    if recoded is None or recoded == rule.answer:
        return rule
    meanings = collect_meanings(arms.designs)
    message = (
        f"AlwaysAnswer({value}) is ambiguous, because coding maps the stored value {value} to the "
        f"design's answer {format_answer(recoded, meanings)}. For that answer, write "
        f"AlwaysAnswer({value}, refers_to='data')."
    )
    if rule.answer in arms.answers:
        message += (
            f" For the design's answer {format_answer(rule.answer, meanings)}, write "
            f"AlwaysAnswer({value}, refers_to='design')."
        )
    raise ValueError(message)


def find_affected_designs(other: Array, matrices: Array) -> Array:
    """Return a mask of the designs whose matrix in `other` differs from that in `matrices`."""
    return np.asarray(np.abs(other - matrices).max(axis=(1, 2)) > 1e-12)


def stack_other_matrices(rule: Noncompliance, arms: Arms) -> Array:
    """Stack the matrix that the share follows in each arm. A lie detector must apply to one."""
    labels = arms.labels or [None] * len(arms.designs)
    other = arms.stack(list(map(rule.other, arms.designs, labels, strict=True)))
    if isinstance(rule, LieDetector) and not find_affected_designs(other, arms.matrices).any():
        raise ValueError(
            f"LieDetector applies to none of {format_values([d.name for d in arms.designs], 4)}. "
            "By default it applies only to Mangat's design. Name the arms in which carriers deny "
            "the trait with arms=, or use AlwaysAnswer or OtherMatrix."
        )
    return other


def describe_share(rule: Noncompliance, arms: Arms, other: Array) -> str:
    """State what the share is, with the meaning of its answer and the arms to which it applies."""
    is_affected, text = find_affected_designs(other, arms.matrices), rule.describe()
    if isinstance(rule, AlwaysAnswer):
        meanings = collect_meanings(list(compress(arms.designs, is_affected)))
        text = f"the share that answers {format_answer(rule.answer, meanings)} whatever the truth"
    if arms.labels and not is_affected.all():
        labels = list(compress(arms.labels, is_affected))
        text += f", in arm{'s' * (len(labels) > 1)} {format_values(labels)}"
    return text


def _check_inherited_coding(column: Column, design: Design, coding: Any) -> None:
    """Raise if the anchor's values are valid both as stored and, differently, under `coding`."""
    values = [
        (value, answer)
        for value in column.factorize()[1][: len(design.answers) + len(coding) + 1]
        if (answer := recode_value(value, design.answers, coding)) is not None
    ]
    indices = match_labels([value for value, _ in values], design.answers)
    meanings = collect_meanings([design])
    for (value, answer), index in zip(values, indices, strict=True):
        if None not in indices and index is not None and design.answers[index] != answer:
            raise ValueError(
                f"The coding of the anchor {column.name} is ambiguous: its value "
                f"{describe_value(value)} is the design's answer "
                f"{format_answer(design.answers[index], meanings)}, but coding maps it to "
                f"{format_answer(answer, meanings)}. Pass the same dict as anchor_coding= to "
                "recode the anchor too, or anchor_coding={} to read its values as they are."
            )


def _get_anchor_design(rule: RandomAnswer, arms: Arms) -> Design:
    design = rule.anchor_design or (arms.designs[0] if len(arms.designs) == 1 else None)
    if not isinstance(design, Design) or len(design.truths) != 2:
        raise ValueError(
            "anchor_design must be the anchor item's design, for a binary trait. "
            f"Got {describe_value(design)}."
        )
    return design


def compute_anchor_probabilities(rule: RandomAnswer, arms: Arms) -> Array:
    """Return the (2, answers) probabilities of the anchor item's answers in the two classes."""
    design = _get_anchor_design(rule, arms)
    prevalence = read_probability("anchor_prevalence", rule.anchor_prevalence)
    uniform = np.full(len(design.answers), 1 / len(design.answers))
    return np.stack([design.matrix @ [1 - prevalence, prevalence], uniform])


class Anchor(NamedTuple):
    """An anchor item's answers, their (2, answers) probabilities by class, and a summary note."""

    answers: Array
    probabilities: Array
    note: str


def read_anchor(rule: Noncompliance, rows: RowReader, arms: Arms, coding: Any) -> Anchor | None:
    """Require the anchor item of `rule`, if it has one."""
    if not isinstance(rule, RandomAnswer) or rule.anchor is None:
        return None
    design, probabilities = _get_anchor_design(rule, arms), compute_anchor_probabilities(rule, arms)
    column = rows.read_column(rule.anchor, "anchor")
    if rule.anchor_coding is not None:
        coding = rule.anchor_coding
    elif coding:
        _check_inherited_coding(column, design, coding)
    column = encode_answers([column], design.answers, coding, None, [design], "anchor_coding")
    answers = format_answers(collect_meanings([design]))
    note = f"Anchor item: {design.name}, with the answers {answers}. "
    note += f"Its coding: {describe_coding(coding, design.answers)}."
    return Anchor(rows.require_column(column).values, probabilities, note)


def list_rules(noncompliance: Any) -> list[Noncompliance]:
    """Return the rules in the argument `noncompliance`: None, one rule, or a sequence."""
    if not isinstance(noncompliance, list | tuple):
        noncompliance = [] if noncompliance is None else [noncompliance]
    return [check_rule(rule) for rule in noncompliance]


def snapshot_rule(rule: Noncompliance) -> Noncompliance:
    """Return a copy of `rule` without its anchor's values."""
    return copy.deepcopy(replace(rule, anchor=None) if isinstance(rule, RandomAnswer) else rule)
