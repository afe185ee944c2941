"""The variance of a prevalence from one respondent, by the Fisher information of the designs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rrmodels import limits
from rrmodels.components.noncompliance.likelihood import AnswerMixture
from rrmodels.components.noncompliance.reader import (
    check_rule,
    compute_anchor_probabilities,
    find_affected_designs,
    stack_other_matrices,
)
from rrmodels.components.noncompliance.rules import RandomAnswer
from rrmodels.data.arms import Arms
from rrmodels.designs.design import Design
from rrmodels.designs.proportions import order_by_label, read_proportions
from rrmodels.designs.sizes import count_values
from rrmodels.exceptions import IdentificationError
from rrmodels.likelihood.category_models import SimplexModel
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.information import compute_expected_information, invert_information
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.validation import (
    Array,
    check_choice,
    describe_value,
    format_values,
    read_number,
    read_probability,
)

# On a bound the information may be infinite, so it is evaluated at this offset.
_BOUND_OFFSET = 1e-10


def read_designs(design: Any) -> Arms:
    """Read a design, or a dict of them by arm."""
    has_arms = isinstance(design, Mapping)
    designs = list(design.values()) if has_arms else [design]
    if not designs or not all(isinstance(item, Design) for item in designs):
        raise TypeError(
            "design must be a Design, such as rr.designs.warner(p=0.7), or a dict of them by arm. "
            f"Got {describe_value(design)}."
        )
    return Arms.from_designs(designs, list(design) if has_arms else None)


def read_array(values: Any, read_number: Callable[[Any], float]) -> Array:
    """Convert `values` to floats. `read_number` checks that a number lies within an interval."""
    array = np.asarray(values)
    if array.dtype.kind in "iuf" and array.size:
        read_number(array.min())
        read_number(array.max())
        return array.astype(float)
    return np.reshape([read_number(value) for value in array.flat], array.shape)


def _read_allocation(arms: Arms, allocation: Any) -> Array:
    if allocation is None:
        return np.full(len(arms.designs), 1 / len(arms.designs))
    if arms.labels is None:
        raise ValueError(
            f"allocation={describe_value(allocation)} requires a dict of designs by arm."
        )
    values = order_by_label("allocation", allocation, arms.labels)
    sizes = np.array([read_number("allocation", size) for size in values])
    if sizes.min() < 0 or not sizes.any():
        raise ValueError(
            f"allocation must be the arms' relative sizes, got {format_values(sizes)}."
        )
    return sizes / sizes.sum()


class Information:
    """The Fisher information of one respondent, in a survey with one or more arms."""

    def __init__(
        self, design: Any, allocation: Any = None, noncompliance: Any = None, share: Any = None
    ) -> None:
        self.arms = arms = read_designs(design)
        self._parameter_count = len(arms.truths) + 2 * (noncompliance is not None)
        self._check_size(1)
        self.truths, self._allocation = arms.truths, _read_allocation(arms, allocation)
        self._matrices, self._nuisance = arms.matrices, np.empty(0)
        index = np.arange(len(arms.designs))[None]
        cells = Cells(np.empty((index.size, 0)), arms.matrices, index, 0 * index)
        self._likelihood = Likelihood(SimplexModel(len(self.truths)), cells, self._allocation[None])
        if (noncompliance is None) != (share is None):
            raise ValueError(
                "noncompliance= and share= go together: noncompliance specifies the parameter "
                "to estimate, and share its expected value."
            )
        if noncompliance is not None:
            self._add_noncompliance(check_rule(noncompliance), read_probability("share", share))

    def _check_size(self, prevalence_count: int) -> None:
        """Raise ``LimitError`` if the arrays for `prevalence_count` prevalences are too large."""
        arms, parameter_count = self.arms, self._parameter_count
        entry_count = len(arms) * parameter_count * (len(arms.answers) + parameter_count)
        limits.check_limit(
            prevalence_count * entry_count,
            limits.MAX_PLAN_ENTRIES,
            "entries in the plan's arrays",
            "Pass fewer prevalences or arms.",
        )

    def _add_noncompliance(self, rule: Any, share: float) -> None:
        arms, likelihood = self.arms, self._likelihood
        rule.check_arms(arms.labels)
        if rule.formula is not None:
            raise ValueError(
                f"A plan assumes one share, so it takes no formula={describe_value(rule.formula)}."
            )
        other = stack_other_matrices(rule, arms)
        self._matrices = (1 - share) * arms.matrices + share * other
        self._nuisance = np.array([1 - share, share])
        cells, weights, anchors, extras = likelihood.cells, likelihood.weights, {}, {}
        if isinstance(rule, RandomAnswer) and rule.anchor is not None:
            # A row for each arm and each answer to the anchor item.
            anchor = compute_anchor_probabilities(rule, arms)
            arm, extras["anchor0"] = np.indices((len(cells), anchor.shape[1])).reshape(2, -1)
            is_affected = find_affected_designs(other, arms.matrices)
            anchors[0] = anchor, is_affected
            by_arm = np.where(is_affected[:, None], self._nuisance @ anchor, anchor[0])
            cells, weights = cells.take(arm), weights[:, arm] * by_arm.ravel()
        cells = replace(cells, extras=extras | {"share0": cells.exog})
        measurements = (
            AnswerMixture([SimplexModel(2)], np.stack([arms.matrices, other]), anchors),
        )
        self._likelihood = Likelihood(likelihood.category_model, cells, weights, measurements)

    def read_prevalence(self, name: str, prevalence: Any) -> Array:
        """Read the truths' proportions as (..., truths). A binary trait may have several."""
        if len(self.truths) > 2:
            return read_proportions(name, prevalence, self.truths)
        self._check_size(count_values(prevalence))
        if not np.ndim(prevalence):
            return read_proportions(name, prevalence, self.truths)
        self._check_size(np.size(prevalence))
        values = read_array(prevalence, lambda value: read_probability(name, value))
        return np.stack([1 - values, values], axis=-1)

    def find_indices(self, category: Any) -> list[int]:
        """Return the indices of the target truths: `category`, a binary trait, or all."""
        if category is None:
            return [1] if len(self.truths) == 2 else list(range(len(self.truths)))
        check_choice("category", category, self.truths)
        return [self.truths.index(category)]

    def build_params(self, proportions: Array) -> Array:
        """Return `proportions`, followed by those of the compliers and the non-compliers."""
        extra = np.broadcast_to(self._nuisance, (*proportions.shape[:-1], len(self._nuisance)))
        return np.concatenate([proportions, extra], axis=-1)

    def project_params(self, params: Array, index: int, value: Array | float) -> Array:
        """Project `params` into the parameter space, with the proportion `value` at `index`."""
        size = len(self.truths)
        unit, value = np.eye(params.shape[-1])[index], np.clip(value, 0, 1)
        others = self._likelihood.space.normalize(np.maximum(params, _BOUND_OFFSET) * (1 - unit))
        others[..., :size] *= 1 - value
        return others + unit * value

    def compute_covariances(self, params: Array, indices: list[int]) -> Array:
        """Return n times the covariances with the estimates `indices`, (..., all, indices)."""
        self._check_size(params.size // params.shape[-1])
        space = self._likelihood.space
        points = space.normalize(np.maximum(params.reshape(-1, params.shape[-1]), _BOUND_OFFSET))
        information = compute_expected_information(self._likelihood, points)
        inverse, null_space = invert_information(space, points, information, np.ones(len(points)))
        if np.abs(null_space[:, indices]).max(initial=0) > 1e-4:
            names = " and ".join(design.name for design in self.arms.designs)
            advice = " An unknown share needs two different arms, or an anchor item."
            raise IdentificationError(
                f"{names} cannot identify the prevalence at any sample size."
                + advice * bool(self._nuisance.size)
            )
        return inverse[:, :, indices].reshape(*params.shape, len(indices))

    def compute_variance(self, params: Array, indices: list[int]) -> Array:
        """Return n times the variance of the estimates at `indices`, as (..., indices)."""
        variances = self.compute_covariances(params, indices)[..., indices, range(len(indices))]
        return np.where(variances < 10 * len(self.truths) * _BOUND_OFFSET, 0, variances)

    def compute_log_null_support(self, proportions: Array, null: Array) -> Array:
        """Return the mean log probability that an answer is possible under `null`."""
        both = proportions, null[..., : len(self.truths)]
        probabilities, possible = (np.tensordot(point, self._matrices, (-1, 2)) for point in both)
        total = (probabilities * (possible > 0)).sum(axis=-1)
        return np.log(np.clip(total, 1e-300, 1)) @ self._allocation
