"""Noncompliance rules: how an unknown proportion of respondents deviates from the design."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.designs.design import Design
from rrmodels.designs.labels import convert_to_bits
from rrmodels.designs.meanings import collect_meanings, format_answer, format_answers
from rrmodels.validation import (
    Array,
    check_choice,
    describe_fields,
    describe_value,
    format_values,
    read_probability,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Noncompliance:
    """A proportion of the respondents answers according to an alternative matrix.

    The answers then follow ``(1 - share) * design.matrix + share * other``. Pass an instance of a
    subclass as a model's ``noncompliance``, and the proportion is estimated.

    Parameters
    ----------
    formula : str, optional
        A logit model for the proportion, such as ``"~ age"``. By default it is one probability.
    arms : collection, optional
        The arms in which it occurs. By default all.
    """

    formula: str | None = None
    arms: Collection[Hashable] | None = None

    #: The name of the noncompliance parameter.
    parameter = "share"
    #: Whether the proportion is a rate among carriers, and not among all respondents.
    among_carriers = False

    def __post_init__(self) -> None:
        if self.arms is not None and np.isscalar(self.arms):
            object.__setattr__(self, "arms", [self.arms])

    def other(self, design: Design, arm: Hashable = None) -> Array:
        """Return the matrix (answers, truths) that noncompliant respondents follow.

        Parameters
        ----------
        design : Design
        arm : label, optional
            The design's arm.

        Returns
        -------
        ndarray
        """
        return self._build_other(design, arm) if self._applies_to(design, arm) else design.matrix

    def _applies_to(self, design: Design, arm: Hashable) -> bool:
        return self.arms is None or arm in self.arms

    def mix(self, design: Design, share: float, arm: Hashable = None) -> Design:
        """Return the mixture design for a known `share`.

        Parameters
        ----------
        design : Design
        share : float
        arm : label, optional
            The design's arm.

        Returns
        -------
        Design
        """
        share = read_probability("share", share)
        if not self._applies_to(design, arm):
            return design
        matrix = (1 - share) * design.matrix + share * self.other(design, arm)
        name = f"{design.name} with {self.parameter}={share:g}"
        axes = design.answers, design.truths, design.ordered
        return Design(matrix, *axes, name=name, partial=design.partial, meanings=design.meanings)

    def check_arms(self, labels: Collection[Hashable] | None) -> None:
        """Raise ``ValueError`` if `arms` contains a label that is not in `labels`."""
        if unknown := [arm for arm in self.arms or () if arm not in (labels or ())]:
            raise ValueError(
                f"arms names {format_values(unknown)}, but the arms are "
                f"{format_values(labels or ()) or 'unnamed'}."
            )

    def _build_other(self, design: Design, arm: Hashable) -> Array:
        raise TypeError(
            "Noncompliance needs a rule: use AlwaysAnswer, RandomAnswer or OtherMatrix."
        )

    def describe(self) -> str:
        """Return the definition of the noncompliance parameter, for summaries."""
        return "the share that does not follow the design"


@dataclass(frozen=True, eq=False)
class AlwaysAnswer(Noncompliance):
    """A proportion gives a constant answer: a self-protective no, or one-saying.

    This is also cheater detection, for which see ``prevalence_bounds()`` of the result.

    Parameters
    ----------
    answer : label
        The answer, as the design labels it, unless ``refers_to="data"``.
    refers_to : {"design", "data"}, optional
        Whether `answer` is the design's label, or a stored value that the model's ``coding``
        translates. Required if ``coding`` maps the stored value `answer` to a different answer.
    formula : str, optional
        A logit model for the proportion, such as ``"~ age"``.
    arms : collection, optional
        The arms in which it occurs. By default all.
    """

    answer: Hashable
    _: KW_ONLY
    refers_to: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("refers_to", self.refers_to, (None, "design", "data"))
        if not isinstance(self.answer, Hashable):
            raise TypeError(f"answer must be one label, got {describe_value(self.answer)}.")

    def _build_other(self, design: Design, arm: Hashable) -> Array:
        if self.answer not in design.answers:
            raise ValueError(
                f"AlwaysAnswer({describe_value(self.answer)}) is not an answer of {design.name}, "
                f"whose answers are {format_answers(collect_meanings([design]))}."
            )
        matrix = np.zeros(design.matrix.shape)
        matrix[design.answers.index(self.answer)] = 1
        return matrix

    def describe(self) -> str:
        """Return the definition of the noncompliance parameter, for summaries."""
        return f"the share that answers {self.answer!r} whatever the truth"


@dataclass(frozen=True, eq=False)
class RandomAnswer(Noncompliance):
    """A proportion answers at random, identified by an anchor item of known prevalence.

    The two answers are assumed independent given the covariates.

    Parameters
    ----------
    anchor : per-row argument, optional
        The answers to the anchor item.
    anchor_design : Design, optional
        The anchor item's design. By default the main one, if there is only one.
    anchor_prevalence : float
        The known prevalence of the anchor item's trait.
    anchor_coding : dict, optional
        Maps the anchor's stored values to answers. By default the model's ``coding``. Required if
        the values are all answers of the design and ``coding`` would change one; ``{}`` reads them
        as they are.
    formula : str, optional
        A logit model for the proportion, such as ``"~ age"``.
    arms : collection, optional
        The arms in which it occurs. By default all.
    """

    anchor: Any = None
    _: KW_ONLY
    anchor_design: Design | None = None
    anchor_prevalence: float = 0.0
    anchor_coding: Mapping[Any, Any] | None = None

    def __repr__(self) -> str:
        return describe_fields(self)

    def _build_other(self, design: Design, arm: Hashable) -> Array:
        return np.full(design.matrix.shape, 1 / len(design.answers))

    def describe(self) -> str:
        """Return the definition of the noncompliance parameter, for summaries."""
        return "the share that answers at random"


def _check_binary(rule_name: str, design: Design) -> None:
    if design.matrix.shape != (2, 2):
        raise ValueError(f"{rule_name} needs a binary trait and answer, unlike {design.name}.")


def _find_no_index(design: Design) -> int:
    """Return the row of the answer "no": by its label if there is one, and otherwise the first."""
    return int(convert_to_bits(design.answers) == [1, 0])


@dataclass(frozen=True, eq=False)
class LieDetector(Noncompliance):
    """The stochastic lie detector: in arms of Mangat's design, a proportion of carriers says no.

    The proportion is 1 - t in the usual notation. By default it applies to the arms in which every
    carrier is instructed to say yes and some non-carriers are too. Any other arm, such as a direct
    question, follows its design unless `arms` names it.

    Parameters
    ----------
    formula : str, optional
        A logit model for the proportion, such as ``"~ age"``.
    arms : collection, optional
        The arms in which it occurs.
    """

    among_carriers = True

    def _applies_to(self, design: Design, arm: Hashable) -> bool:
        if self.arms is not None:
            return arm in self.arms
        if design.matrix.shape != (2, 2):
            return False
        non_carrier_no, carrier_no = design.matrix[_find_no_index(design)]
        return bool(carrier_no == 0 and non_carrier_no < 1)

    def _build_other(self, design: Design, arm: Hashable) -> Array:
        _check_binary("LieDetector", design)
        no_index = _find_no_index(design)
        if design.matrix[no_index, 1] >= design.matrix[no_index, 0]:
            answer = format_answer(design.answers[no_index], collect_meanings([design]))
            raise ValueError(
                f"LieDetector needs an answer that denies the trait, but in {design.name} the "
                f"answer {answer} is at least as likely for carriers as for others. Remove "
                f"{describe_value(arm)} from arms=, or use OtherMatrix."
            )
        return np.column_stack([design.matrix[:, 0], np.eye(2)[no_index]])

    def describe(self) -> str:
        """Return the definition of the noncompliance parameter, for summaries."""
        return "the share of carriers who say no"


@dataclass(frozen=True, eq=False)
class UnknownRate(Noncompliance):
    """The unrelated question design, when the innocuous question's rate must be estimated.

    Specify each arm's design with ``p_innocuous=0``.

    Parameters
    ----------
    formula : str, optional
        A logit model for the rate, such as ``"~ age"``.
    arms : collection, optional
        The arms in which the rate is unknown. By default all.
    """

    parameter = "p_innocuous"

    def _build_other(self, design: Design, arm: Hashable) -> Array:
        _check_binary("UnknownRate", design)
        no_index = _find_no_index(design)
        if design.matrix[1 - no_index, 0]:
            raise ValueError(
                f"UnknownRate estimates p_innocuous, so pass it as 0, not as in {design.name}."
            )
        p = design.matrix[1 - no_index, 1]
        return np.array([[p, 0], [1 - p, 1]])[[no_index, 1 - no_index]]

    def describe(self) -> str:
        """Return the definition of the noncompliance parameter, for summaries."""
        return "the rate of yes to the innocuous question, which replaces the design's 0"


@dataclass(frozen=True, eq=False)
class OtherMatrix(Noncompliance):
    """A proportion follows a user-specified matrix.

    Parameters
    ----------
    matrix : array_like, Design, or dict of them by arm
        ``P(answer | truth)`` of noncompliant respondents, with the design's answers and truths.
    formula : str, optional
        A logit model for the proportion, such as ``"~ age"``.
    arms : collection, optional
        The arms in which it occurs. By default all.
    """

    matrix: Any

    def _build_other(self, design: Design, arm: Hashable) -> Array:
        matrix = self.matrix
        if isinstance(matrix, Mapping):
            if arm not in matrix:
                raise ValueError(
                    f"OtherMatrix has no matrix for the arm {arm!r}, only for "
                    f"{format_values(matrix)}."
                )
            matrix = matrix[arm]
        is_labelled = isinstance(matrix, Design | pd.DataFrame)
        table = (matrix if isinstance(matrix, Design) else Design(matrix, partial=True)).to_frame()
        if table.shape != design.matrix.shape:
            raise ValueError(
                f"OtherMatrix has the shape {table.shape}, but {design.name} has "
                f"{design.matrix.shape}."
            )
        expected = design.to_frame()
        aligned = table.reindex_like(expected) if is_labelled else table
        if aligned.isna().any(axis=None):
            raise ValueError(
                f"OtherMatrix has the answers {format_values(table.index)} and the truths "
                f"{format_values(table.columns)}, but {design.name} has "
                f"{format_values(expected.index)} and {format_values(expected.columns)}."
            )
        return aligned.to_numpy()
