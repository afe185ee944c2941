"""Assignment of designs to respondents, by arm or by per-row design parameters."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rrmodels import limits, storage
from rrmodels.data.answers import match_labels
from rrmodels.data.columns import Column
from rrmodels.data.patterns import find_patterns
from rrmodels.data.rows import RowReader
from rrmodels.designs import Design, ScrambledDesign
from rrmodels.validation import Array, describe_levels, describe_value, format_values

#: The maximum number of designs that a summary prints.
MAX_PRINTED_DESIGNS = 4


@storage.saved("arms", "designs labels answers n_removed")
@dataclass(frozen=True)
class Arms:
    """The designs in use.

    Attributes
    ----------
    designs : list of Design, or of ScrambledDesign
    labels : list or None
        The arm of each design, if the user named arms.
    answers : list
        The labels of the answers of all designs.
    removed_count : int
        The number of designs that ``remove_data()`` removed.
    """

    designs: list[Any]
    labels: list[Any] | None
    answers: list[Any]
    removed_count: int = 0

    @classmethod
    def from_designs(cls, designs: list[Any], labels: list[Any] | None = None) -> Arms:
        """Create an instance from `designs`, which must have identical truths."""
        first = designs[0]
        if isinstance(first, ScrambledDesign):
            return cls(designs, labels, [])
        for design in designs:
            if design.truths != first.truths:
                raise ValueError(
                    f"All arms must have the same truths, but {first.name} has "
                    f"{format_values(first.truths)} and {design.name} has "
                    f"{format_values(design.truths)}."
                )
        return cls(designs, labels, list(dict.fromkeys(a for d in designs for a in d.answers)))

    @property
    def user_design(self) -> Any:
        """The design; or a dict of them by arm; or a list of them if they vary by row."""
        if self.labels is not None:
            return dict(zip(self.labels, self.designs, strict=True))
        return self.designs[0] if len(self.designs) == 1 else list(self.designs)

    @property
    def truths(self) -> tuple[Any, ...]:
        """The labels of the truths."""
        return self.designs[0].truths

    @property
    def ordered(self) -> bool:
        """Whether the truths are ordered."""
        return any(design.ordered for design in self.designs)

    @cached_property
    def matrices(self) -> Array:
        """The matrices, shape (designs, answers, truths), zero-padded for other arms' answers."""
        return self.stack([design.matrix for design in self.designs])

    def stack(self, matrices: list[Array]) -> Array:
        """Stack `matrices`, one per design, with the shape and padding of :attr:`matrices`."""
        answer_indices = {label: index for index, label in enumerate(self.answers)}
        stack = np.zeros((len(self.designs), len(answer_indices), len(self.truths)))
        for padded, matrix, design in zip(stack, matrices, self.designs, strict=True):
            padded[[answer_indices[label] for label in design.answers]] = matrix
        return stack

    def remove_rows(self) -> Arms:
        """Return a copy with one design, if per-row designs exceed `MAX_PRINTED_DESIGNS`.

        Per-row design parameters are respondent data.
        """
        if self.labels is not None or len(self.designs) <= MAX_PRINTED_DESIGNS:
            return self
        return Arms(self.designs[:1], None, self.answers, len(self) - 1)

    def __len__(self) -> int:
        return len(self.designs) + self.removed_count

    def take(self, indices: Array) -> Arms:
        """Return a copy with the designs at `indices`."""
        labels = self.labels and [self.labels[index] for index in indices]
        return Arms([self.designs[index] for index in indices], labels, self.answers)


def _validate_design(design: Any, design_class: type) -> Any:
    if isinstance(design, design_class):
        return design
    if isinstance(design, ScrambledDesign):
        raise TypeError(f"The design {design.name} scrambles a number. Fit it with rr.ScrambledRR.")
    if isinstance(design, Design):
        raise TypeError(
            f"The design {design.name} masks a category. Fit it with rr.RRModel. For a number that "
            "was asked directly, use rr.designs.unscrambled()."
        )
    example = (
        "warner(p=0.7) or rr.Design(matrix)" if design_class is Design else "additive(shift=...)"
    )
    raise TypeError(
        f"design must be a {design_class.__name__}, such as rr.designs.{example}, or a dict of "
        f"them by arm. Got {describe_value(design)}."
    )


def read_named_arms(
    rows: RowReader, designs: Mapping[Any, Any], arm: Any, design_class: type = Design
) -> tuple[Arms, Column]:
    """Return the designs, and the design index of each row's `arm`."""
    if arm is None or not designs:
        raise ValueError(
            f"design has the arms {format_values(designs)}, so arm= must specify the arm of "
            "each row."
        )
    column = rows.read_column(arm, "arm")
    codes, observed = column.factorize()
    indices = match_labels(observed, list(designs))
    if unknown := [label for label, index in zip(observed, indices, strict=True) if index is None]:
        raise ValueError(
            f"The arm {describe_levels(unknown)} of {column.name} has no design. "
            f"There are designs for {format_values(designs)}."
        )
    arms = Arms.from_designs(
        [_validate_design(design, design_class) for design in designs.values()], list(designs)
    )
    return arms, Column(column.name, np.array([*indices, -1])[codes], column.missing)


def _get_annotation(function: Callable[..., Any], name: str) -> str:
    return str(getattr(function, "__annotations__", {}).get(name, ""))


def _is_per_row(value: Any, rows: RowReader, annotation: str) -> bool:
    """Return whether `value` is a per-row setting, not a sequence such as a deck's counts."""
    if annotation:
        return "float" in annotation and "[" not in annotation and hasattr(value, "__len__")
    if isinstance(value, str):
        return value in rows.frame.columns
    is_sequence = hasattr(value, "__len__") and not isinstance(value, tuple | Mapping)
    return is_sequence and np.shape(value) == (len(rows.frame),)


def record_design_settings(
    rows: RowReader, make_design: Callable[..., Any], settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `settings` for new data: per-row ones as a column name, or None if they have none."""
    return {
        name: rows.get_column_name(value)
        if _is_per_row(value, rows, _get_annotation(make_design, name))
        else copy.deepcopy(value)
        for name, value in settings.items()
    }


def read_arms(
    rows: RowReader,
    make_design: Callable[..., Any],
    settings: Mapping[str, Any],
    arm: Any,
    design_class: type = Design,
) -> tuple[Arms, Column]:
    """Return the designs, and the design index of each row in the subset."""
    per_row = {
        name: rows.read_column(value, name)
        for name, value in settings.items()
        if _is_per_row(value, rows, _get_annotation(make_design, name))
    }
    if not per_row:
        design = make_design(**settings)
        if isinstance(design, Mapping):
            return read_named_arms(rows, design, arm, design_class)
    if arm is not None:
        raise ValueError("arm= requires a design per arm, as in design={'a': ..., 'b': ...}.")
    index = np.zeros(rows.subset_count, dtype=np.intp)
    if not per_row:
        return Arms.from_designs([_validate_design(design, design_class)]), Column(
            "design", index, index < 0
        )
    missing = np.logical_or.reduce([column.missing for column in per_row.values()])
    names = " and ".join(column.name for column in per_row.values())
    if missing.all():
        raise ValueError(f"No rows are left: {names} is missing in all {len(missing):,} rows.")
    values = {name: column.to_numbers()[~missing] for name, column in per_row.items()}
    patterns = find_patterns(values.values(), exact=True)
    representatives, designs = np.asarray(patterns.representatives), []
    # Sorting by settings makes the design order independent of the row order.
    order = np.lexsort([column[representatives] for column in values.values()][::-1])
    limits.check_limit(
        len(representatives), limits.MAX_DESIGNS, f"distinct values of {names}", "Round them."
    )
    for row in representatives[order]:
        row_settings = {name: column[row].item() for name, column in values.items()}
        try:
            designs.append(
                _validate_design(make_design(**{**settings, **row_settings}), design_class)
            )
        except ValueError as error:
            position = np.arange(len(rows.frame))[rows.subset_indices][~missing][row]
            raise type(error)(f"In the row at position {position:,}: {error}") from error
    index[~missing] = patterns.expand(order.argsort())
    return Arms.from_designs(designs), Column(names, index, missing)
