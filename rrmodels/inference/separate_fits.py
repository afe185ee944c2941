"""Separate estimates of the truths' proportions in each group, solved as one batch."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from rrmodels.data.patterns import find_patterns
from rrmodels.data.sample import Sample
from rrmodels.exceptions import IdentificationError
from rrmodels.inference.intervals import approximate_design_effects, compute_binomial_limits
from rrmodels.likelihood.category_models import SimplexModel
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.information import (
    compute_device_noise,
    compute_expected_information,
    invert_information,
)
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.sampling.design import SamplingDesign
from rrmodels.sampling.groups import Groups
from rrmodels.sampling.sums import expand_by_group
from rrmodels.solvers.newton import maximize_newton
from rrmodels.solvers.profile import find_profile_limits, make_linear_quantity
from rrmodels.validation import Array


@dataclass
class SeparateFits:
    """Free probabilities in each of `groups`, with a sandwich if `sampling` is given.

    The estimates are the means of `scores`, (scores, truths).
    """

    sample: Sample
    groups: Groups
    scores: Array
    sampling: SamplingDesign | None = None
    uses_expected_information: bool = False

    def __post_init__(self) -> None:
        sample, codes, group_count = self.sample, self.groups.codes, len(self.groups.totals)
        cells = find_patterns([codes, sample.design, sample.answer], exact=True)
        cell_groups = cells.select(codes)
        order, sizes = cell_groups.argsort(kind="stable"), np.bincount(cell_groups)
        offsets = np.empty(len(cell_groups), dtype=np.intp)
        offsets[order] = np.arange(len(cell_groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
        # Each group is a replicate, whose cells are padded to one length with weights of 0.
        self._shape = group_count, int(sizes.max())
        self._cell_indices = cells.expand(cell_groups * self._shape[1] + offsets)
        design, answer = np.zeros((2, group_count * self._shape[1]), dtype=np.intp)
        design[self._cell_indices], answer[self._cell_indices] = sample.design, sample.answer
        design, answer = design.reshape(self._shape), answer.reshape(self._shape)
        rows = Cells(np.empty((self._shape[1], 0)), sample.arms.matrices, design, answer)
        truth_count = len(sample.arms.truths)
        weights = self._sum_by_cell(self.groups.weights)
        likelihood = Likelihood(SimplexModel(truth_count), rows, weights)
        solution = maximize_newton(likelihood, np.full((group_count, truth_count), 1 / truth_count))
        information = -solution.hessian
        if self.uses_expected_information:
            information = compute_expected_information(likelihood, solution.params)
        space, size = likelihood.space, likelihood.size
        self._bread, _ = invert_information(space, solution.params, information, size)
        if any(design.partial for design in sample.arms.designs):
            self._check_identified(likelihood)
        self._likelihood, self._params = likelihood, solution.params
        self.value = solution.discard_failures("a separate group").params @ self.scores.T

    def refit(self, weights: Array) -> Array:
        """Return the (groups, scores) for other row `weights`. A group without weight has NaN."""
        likelihood, cell_weights = self._likelihood, self._sum_by_cell(weights)
        is_empty = ~cell_weights.any(axis=1, keepdims=True)
        cell_weights = np.where(is_empty, likelihood.weights, cell_weights)
        likelihood = replace(likelihood, weights=cell_weights)
        starts = likelihood.space.normalize(np.maximum(self._params, 1e-3))
        solution = maximize_newton(likelihood, starts).discard_failures("a separate group")
        return np.where(is_empty, np.nan, solution.params @ self.scores.T)

    def _sum_by_cell(self, weights: Array) -> Array:
        return np.bincount(self._cell_indices, weights, np.prod(self._shape)).reshape(self._shape)

    def _check_identified(self, likelihood: Likelihood) -> None:
        uniform = np.full(self._bread.shape[:2], 1 / self._bread.shape[1])
        information = compute_expected_information(likelihood, uniform)
        _, null_space = invert_information(likelihood.space, uniform, information, likelihood.size)
        if count := null_space.any(axis=(1, 2)).sum():
            raise IdentificationError(
                f"In {count} of the groups, every respondent's design does not identify the truth."
            )

    @cached_property
    def _model_cov(self) -> Array:
        return self.scores @ self._bread @ self.scores.T

    @cached_property
    def _row_scores(self) -> Array:
        return self._likelihood.compute_scores(self._params)

    def compute_covariance(self, offsets: Array | None = None) -> Array:
        """Return the covariance of all means, group by group.

        For totals, pass the means as `offsets`, which adds the variance of the groups' weights.
        """
        sampling, (group_count, _) = self.sampling, self._shape
        if sampling is None:
            return linalg.block_diag(*self._model_cov)
        projection = self._bread @ self.scores.T
        influence = self._row_scores @ projection
        if offsets is not None:
            influence = influence + (offsets / self.groups.totals[:, None])[:, None, :]
        row_influence = influence.reshape(-1, len(self.scores))[self._cell_indices]
        cov = sampling.compute_meat(expand_by_group(row_influence, self.groups.codes, group_count))
        if (weights := sampling.noise_weights) is not None:
            noise = compute_device_noise(self._likelihood, self._params, self._sum_by_cell(weights))
            cov += linalg.block_diag(*(projection.swapaxes(1, 2) @ noise @ projection))
        return cov

    def compute_profile_limits(self, variance: Array, critical: Array) -> Array:
        """Return profile intervals as (groups, scores, 2), scaled to agree with `variance`."""
        group_count, width = self.value.shape
        model_var = self._model_cov.diagonal(axis1=1, axis2=2)
        likelihood, size = self._likelihood, self._likelihood.size[:, None]
        is_regular = model_var * size > 1e-13 * (self.scores**2).sum(axis=1)
        effect = np.ones(model_var.shape)
        if (sampling := self.sampling) is not None:
            if not is_regular.all():
                scores = self._row_scores.reshape(-1, self._params.shape[1])[self._cell_indices]
                codes, weights, _ = self.groups
                effects = approximate_design_effects(sampling, scores, weights, codes, group_count)
                effect *= effects[:, None]
            np.divide(variance, model_var, out=effect, where=is_regular)
        lower, upper = self.scores.min(axis=1), self.scores.max(axis=1)
        fallback = (upper - lower) / np.sqrt(size)
        quantity = make_linear_quantity(np.tile(self.scores, (group_count, 1)))
        scale = np.where(is_regular, np.sqrt(np.abs(model_var)), fallback).ravel()
        critical = (critical * np.sqrt(np.maximum(effect, 1e-10))).ravel()
        bounds = np.tile(lower, group_count), np.tile(upper, group_count)
        replicate = np.repeat(np.arange(group_count), width)
        limits = find_profile_limits(
            likelihood, self._params, quantity, scale, critical, bounds=bounds, replicate=replicate
        )
        return np.where(np.isnan(self.value)[..., None], np.nan, limits.reshape(-1, width, 2))

    def compute_exact_limits(self, alpha: float) -> Array:
        """Return the exact binomial interval of each group's answers, mapped to the prevalence."""
        matrices, sampling = self.sample.arms.matrices, self.sampling
        if matrices.shape != (1, 2, 2) or not (sampling is None or sampling.is_independent):
            raise ValueError(
                "method='exact' needs one design with two answers and two truths, and independent "
                "respondents without sampling weights. Use method='profile'."
            )
        codes, weights, totals = self.groups
        counts = np.bincount(codes, weights * self.sample.answer)
        limits = compute_binomial_limits(counts, totals, alpha)
        negative, positive = matrices[0, 1]
        return np.sort(np.clip((limits - negative) / (positive - negative), 0, 1))[:, None]
