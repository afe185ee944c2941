"""Information matrices, and the component of a score's variance that is due to the device."""

import numpy as np

from rrmodels.likelihood.category_models import TINY
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.likelihood.objective import DIVERGENCE_STEP, SINGULAR_CURVATURE
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.validation import Array


def invert_information(
    space: ParameterSpace, params: Array, information: Array, size: Array, step: Array | None = None
) -> tuple[Array, Array]:
    """Invert each replicate's information, holding parameters on a bound fixed.

    Return the inverses, and a basis (as columns, padded with zeros) of the directions in which the
    information is singular or the last Newton `step` diverges. The inverses exclude these.
    """
    size = size[:, None, None]
    tangent = space.compute_tangent_projection(params)
    fixed = np.eye(params.shape[1]) - tangent
    values, vectors = np.linalg.eigh(tangent @ information @ tangent / size + fixed)
    is_singular = values < SINGULAR_CURVATURE
    if step is not None:
        is_singular |= (np.abs(step[:, None, :] @ vectors)[:, 0] > DIVERGENCE_STEP) & (
            values < 1e-6
        )
    vectors = tangent @ vectors
    inverse = (vectors / np.where(is_singular, np.inf, values)[:, None, :]) @ vectors.swapaxes(1, 2)
    return inverse / size, vectors * is_singular[:, None, :]


def compute_expected_information(likelihood: Likelihood, params: Array) -> Array:
    """Sum each row's expected outer product of the score over its possible answers."""
    total = np.zeros((len(params), params.shape[1], params.shape[1]))
    probabilities = likelihood.compute_answer_probabilities(params)
    for probability, answered in zip(probabilities, likelihood.enumerate_answers(), strict=True):
        scores = answered.compute_scores(params)
        total += (scores * (probability * likelihood.weights)[:, :, None]).swapaxes(1, 2) @ scores
    return total if likelihood.precision is None else total + likelihood.precision


def compute_device_noise(likelihood: Likelihood, params: Array, weights: Array) -> Array:
    """Sum, with `weights`, the variance of each row's score given the respondent's truth.

    This variance remains in a census. The unknown truth is averaged over its posterior.
    """
    blocks = likelihood.split_rows()
    return np.sum(
        [_compute_block_noise(block, params, weights[:, rows]) for rows, block in blocks], axis=0
    )


def _compute_block_noise(likelihood: Likelihood, params: Array, weights: Array) -> Array:
    answered = likelihood.enumerate_answers()
    joint = np.stack([variant.compute_posterior(params)[0] for variant in answered], axis=1)
    joint *= likelihood.compute_answer_probabilities(params)
    scores = np.stack([variant.compute_scores(params) for variant in answered])
    total = np.zeros((len(params), params.shape[1], params.shape[1]))
    for probabilities, posterior in zip(
        joint, likelihood.compute_posterior(params)[0], strict=True
    ):
        probabilities = probabilities / np.maximum(probabilities.sum(axis=0), TINY)
        deviations = scores - (probabilities[..., None] * scores).sum(axis=0)
        weighted = deviations * (probabilities * posterior * weights)[..., None]
        total += (weighted.swapaxes(2, 3) @ deviations).sum(axis=0)
    return total
