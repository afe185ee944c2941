"""The combination questionnaire: a sensitive X and a harmless Y, with no randomizing device."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from rrmodels import designs, storage
from rrmodels.data.answers import match_labels
from rrmodels.data.arms import Arms
from rrmodels.data.columns import Column
from rrmodels.data.scope import Scope
from rrmodels.estimation.component import ModelInput
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import IdentificationError
from rrmodels.models.base import BaseModel, unpack_counts
from rrmodels.models.model import RRModel
from rrmodels.validation import Array, describe_value, format_values

_BLOCKS = {"main": (1, 2, 3, 4), "supplement": (5, 6)}


def _make_questionnaires(*, p: Sequence[float]) -> dict[str, designs.Design]:
    return {name: designs.combination(p=p, questionnaire=name) for name in _BLOCKS}


def _read_block_counts(name: str, counts: Any, blocks: Sequence[int]) -> dict[Any, Any]:
    """Read counts that are given in the order of `blocks`, or by block."""
    if hasattr(counts, "items"):
        if invalid := [key for key, _ in counts.items() if match_labels([key], blocks) == [None]]:
            expected, actual = format_values(blocks), format_values(invalid)
            raise ValueError(f"{name} has the blocks {expected}, not {actual}.")
        return dict(counts.items())
    if np.shape(counts) != (len(blocks),):
        raise ValueError(
            f"{name} must hold {len(blocks)} counts, for the blocks {format_values(blocks)}. "
            f"Got {describe_value(counts)}."
        )
    return dict(zip(blocks, counts, strict=True))


@storage.saved("combination model")
class CombinationQuestionnaire(RRModel):
    """The association of a sensitive X with a harmless Y, from a combination questionnaire.

    Without covariates the parameters ``theta1`` to ``theta4`` are the probabilities of (X, Y) =
    (0, 0), (1, 0), (1, 1) and (0, 1). With them the model is a multinomial logit on these cells.

    Parameters
    ----------
    endog : array_like
        The block that each respondent ticked: 1 to 4 in the main questionnaire, and 5 or 6 in the
        supplement, which is optional.
    exog : array_like, optional
        The covariates, with their own constant.
    p : three floats
        The probabilities of the three answers to the innocuous question.
    **options
        The other keywords of :class:`RRModel`, but for `arm`.

    Notes
    -----
    Blocks 1 to 4 have the probabilities ``p1 theta1``, ``p2 theta1 + theta2``,
    ``p3 theta1 + theta3`` and ``theta4``. Block 5 is Y = 0 and block 6 is Y = 1. Each
    questionnaire's size is fixed.

    Examples
    --------
    >>> import rrmodels as rr
    >>> model = rr.CombinationQuestionnaire.from_counts(
    ...     main=[55, 219, 276, 103], supplement=[43, 59], p=(1 / 3, 1 / 3, 1 / 3)
    ... )
    >>> round(model.fit(method="em").test_independence().statistic, 3)
    12.469
    """

    make_design = staticmethod(_make_questionnaires)

    @classmethod
    def from_counts(
        cls, counts: Any = None, *, main: Any = None, supplement: Any = None, **options: Any
    ) -> Self:
        """Build the model, without covariates, from the counts of the blocks.

        Parameters
        ----------
        counts : dict, Series or sequence, optional
            The counts of blocks 1 to 4 or 1 to 6, in place of `main` and `supplement`.
        main : sequence or dict, optional
            The counts of blocks 1 to 4.
        supplement : sequence or dict, optional
            The counts of blocks 5 and 6.
        **options
            `p` and the model's other keywords.

        Returns
        -------
        The model.
        """
        arguments = {"main": main, "supplement": supplement}
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if (counts is None) == (not arguments):
            raise TypeError("from_counts takes either counts, or main= and optionally supplement=.")
        if arguments:
            counts = {}
            for name, value in arguments.items():
                counts |= _read_block_counts(name, value, _BLOCKS[name])
        elif not hasattr(counts, "items"):
            blocks = range(1, 5 if np.size(counts) == 4 else 7)
            counts = _read_block_counts("counts", counts, blocks)
        cls._read_design_settings(options, has_rows=False)
        block, count, _ = unpack_counts(counts)
        return cls(block.rename("block"), freq_weights=count, **options)

    def _read_arms(self, model_input: ModelInput) -> tuple[Arms, Column]:
        if model_input.options["arm"] is not None:
            raise TypeError(
                "CombinationQuestionnaire takes no arm=: the block determines the questionnaire."
            )
        by_name = self.make_design(**model_input.settings)
        indices = np.zeros(model_input.rows.subset_count, np.intp)
        arms = Arms.from_designs(list(by_name.values()), list(by_name))
        return arms, Column.from_complete("questionnaire", indices)

    def _read_answers(
        self, model_input: ModelInput, counts: Array
    ) -> tuple[Arms, Column, Column, Scope]:
        arms, arm, answer, scope = super()._read_answers(model_input, counts)
        indices = (answer.values >= len(_BLOCKS["main"])).astype(np.intp)
        return arms, Column(arm.name, indices, answer.missing), answer, scope

    def _configure_spec(self, spec: ModelSpec, options: dict[str, Any]) -> ModelSpec:
        columns: list[str | None] = [spec.source.columns[0] or "block"]
        source = replace(spec.source, columns=columns, is_arm_by_answer=True)
        names = [f"theta{cell}" for cell in range(1, 5)]
        return replace(super()._configure_spec(spec, options), source=source, simplex_names=names)

    def _check_spec(self, spec: ModelSpec) -> None:
        if spec.sample.arms.labels == ["supplement"]:
            raise IdentificationError(
                "The supplement alone (blocks 5 and 6) asks only for Y, and does not identify X. "
                "Add the answers to the main questionnaire (blocks 1 to 4)."
            )
        if spec.sample.arms.designs[0].partial or spec.components:
            super()._check_spec(spec)
        else:
            # The main questionnaire identifies the truth by itself.
            BaseModel._check_spec(self, spec)
