"""Checks that a model is identified, and that one model is nested in another."""

import numpy as np

from rrmodels import compatibility
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import IdentificationError
from rrmodels.likelihood.information import invert_information
from rrmodels.validation import format_values


def check_identified(spec: ModelSpec, advice: str) -> None:
    """Raise if the answers' expected information is singular at a point near the start."""
    # Only measurements of the truth may identify the model, not distributional assumptions.
    is_measured = any(component.measures_truth for component in spec.components)
    for component in spec.components:
        model = spec.measurements.get(component.keyword)
        if is_measured or not (model and model.explains_answer):
            spec = spec.remove_component(component.keyword)
    start = spec.compute_starts()[:1]
    # The slopes stay at 0, where the shape of a link cannot identify anything.
    step = 0.02 * np.cos(1 + np.arange(start.shape[1])) * spec.space.bounded
    point = spec.space.move(start, step)
    information = spec.compute_information(point[0])[None]
    _, null_space = invert_information(spec.space, point, information, spec.likelihood.size)
    if null_space.any():
        names = spec.parameters.describe_subspace(null_space[0])
        raise IdentificationError(
            f"The model is not identified: the answers cannot determine {names}. {advice}"
        )


def check_nested(spec: ModelSpec, restricted: ModelSpec) -> None:
    """Raise unless `restricted` is a special case of `spec`, on the same rows."""
    specs = spec, restricted
    for component in restricted.components:
        if (counterpart := spec.get_component(component.keyword)) is not None:
            counterpart.check_nests(restricted)
        elif component.boundary_parameters:
            label = compatibility.LABELS[component.keyword]
            raise ValueError(f"The restricted model has {label}, and this one has none.")
    if spec.respondents.nobs != restricted.respondents.nobs:
        raise ValueError(
            f"The fits used different rows: {spec.respondents.nobs:,.0f} and "
            f"{restricted.respondents.nobs:,.0f} respondents. Drop the incomplete rows first, and "
            "fit both models to the remaining rows."
        )
    first, second = (s.sample.arms.matrices[s.sample.design, s.sample.answer] for s in specs)
    has_same_weights = np.array_equal(spec.respondents.weights, restricted.respondents.weights)
    if not (np.array_equal(first, second) and has_same_weights):
        raise ValueError(
            "The fits used different rows, answers or designs, so they cannot be compared."
        )
    observed = [{*component.observed_names for component in s.components} for s in specs]
    if difference := observed[0] ^ observed[1]:
        raise ValueError(f"The fits model different observations: {format_values(difference)}.")
    if not restricted.has_covariates and spec.has_constant:
        return
    exog, columns = (s.covariate_patterns[1].expand(s.covariate_patterns[0]) for s in specs)
    weights = spec.respondents.counts / spec.respondents.nobs
    residual = columns - exog @ (exog.T @ (columns * weights[:, None]))
    is_same_link = spec.category_model.label == restricted.category_model.label
    if not (is_same_link and columns.size) or np.abs(residual).max() > 1e-5:
        raise ValueError(
            "The restricted model is not nested in this one: it has another link, other terms, "
            "or different rows."
        )
