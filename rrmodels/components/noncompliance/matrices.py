"""The answer's matrices in every combination of latent classes."""

from collections.abc import Callable

import numpy as np

from rrmodels.components.noncompliance.reader import find_affected_designs, stack_other_matrices
from rrmodels.components.noncompliance.rules import Noncompliance
from rrmodels.data.arms import Arms
from rrmodels.designs.design import Design
from rrmodels.validation import Array


def _apply_rule(rule: Noncompliance, arms: Arms, matrices: Array) -> Array:
    """Return the matrices under `rule`, where compliant respondents follow `matrices`."""
    if np.array_equal(matrices, arms.matrices):
        return stack_other_matrices(rule, arms)
    labels, output = arms.labels or [None] * len(arms.designs), matrices.copy()
    for d in np.flatnonzero(find_affected_designs(stack_other_matrices(rule, arms), arms.matrices)):
        design = arms.designs[d]
        rows = [arms.answers.index(answer) for answer in design.answers]
        axes = design.answers, design.truths, design.ordered
        current = Design(matrices[d, rows], *axes, name=design.name, partial=True)
        output[d, rows] = rule.other(current, labels[d])
    return output


def combine_rules(rules: list[Noncompliance], arms: Arms) -> Array:
    """Return the (2,) * rules + (designs, answers, truths) matrices by who follows which rule.

    A respondent in several classes follows the first of those rules, to the extent that it does
    not itself depend on the design. An unknown innocuous rate is part of the design.
    """
    order = sorted(range(len(rules)), key=lambda k: (rules[k].parameter == "share", -k))
    table = arms.matrices
    for k in order:
        flat = table.reshape(-1, *arms.matrices.shape)
        others = [_apply_rule(rules[k], arms, matrices) for matrices in flat]
        table = np.stack([table, np.reshape(others, table.shape)], axis=-4)
    return np.moveaxis(table, range(len(order)), order)


def extrapolate_corners(
    compute: Callable[[dict[str, float]], Array], starts: dict[str, float]
) -> Array:
    """Return the matrices at 0 and 1 of each unknown setting, on one leading axis each.

    `compute` gives the matrices near `starts`, since a design may be invalid at 0 or 1 itself.
    """
    if not starts:
        return compute({})
    (name, start), *others = starts.items()
    step = 0.01 * min(start, 1 - start)

    def compute_at(value: float) -> Array:
        return extrapolate_corners(lambda values: compute(values | {name: value}), dict(others))

    lower, centre, upper = map(compute_at, (start - step, start, start + step))
    slope = (upper - lower) / (2 * step)
    corners = np.stack([centre - start * slope, centre + (1 - start) * slope])
    if np.abs(upper + lower - 2 * centre).max() > 1e-12 or corners.min() < -1e-8:
        raise ValueError(
            f"{name}=Unknown() needs design matrices that are linear in {name}, and valid for "
            f"every {name} from 0 to 1. For any other parameter, override loglikeobs."
        )
    return np.where(corners < 1e-9, 0, np.minimum(corners, 1))
