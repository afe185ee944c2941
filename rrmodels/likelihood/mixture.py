"""The row likelihood: the sum over the truths of P(truth) * P(observations | truth)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy import special

from rrmodels.likelihood.category_models import TINY, CategoryModel
from rrmodels.likelihood.cells import Cells, select_replicates
from rrmodels.likelihood.objective import Derivatives
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.validation import Array

# Rows are evaluated in blocks of about this many elements, which fit in the CPU cache.
_BLOCK = 32_768


class MeasurementModel(ABC):
    """An observation whose distribution given the truth has its own parameters."""

    #: The measurement's parameter space.
    space: ParameterSpace
    #: Whether it models the masked answer, instead of the design's matrix.
    explains_answer = False

    @abstractmethod
    def compute_log_likelihood(self, params: Array, cells: Cells) -> Array:
        """Return each row's log P(observation | truth), as (truths, replicates, rows)."""

    @abstractmethod
    def compute_scores(self, params: Array, cells: Cells) -> Array:
        """Return its gradient as (truths, replicates, rows, parameters), finite everywhere."""

    @abstractmethod
    def sum_hessians(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Sum its Hessians with the weights `expected`, (truths, replicates, rows)."""

    @abstractmethod
    def maximize(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Do the M step: increase the sum of the log-likelihoods weighted by `expected`."""

    @abstractmethod
    def simulate(
        self, params: Array, cells: Cells, truth: Array, rng: np.random.Generator
    ) -> Cells:
        """Draw the observations given each row's `truth`, at 1-D `params`."""

    def sum_gradients(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Sum its gradients with the weights `expected`, (truths, replicates, rows)."""
        return np.einsum("tbn,tbnq->bq", expected, self.compute_scores(params, cells))

    def get_prior_scale(self) -> Array:
        """Return the matrix that gives the coefficients on which a normal prior is put."""
        return np.zeros((0, len(self.space.bounded)))


@dataclass(frozen=True)
class Likelihood:
    """A batch of weighted log-likelihoods.

    The parameters are the category model's, then each measurement's.

    Attributes
    ----------
    category_model : CategoryModel
    cells : Cells
    weights : ndarray, shape (1 or replicates, rows)
    measurements : tuple of MeasurementModel
    precision : ndarray, optional
        The precision matrix of a normal prior centred on 0, which :meth:`evaluate` includes.
    """

    category_model: CategoryModel
    cells: Cells
    weights: Array
    measurements: tuple[MeasurementModel, ...] = ()
    precision: Array | None = None

    @cached_property
    def space(self) -> ParameterSpace:
        """The parameter space."""
        return ParameterSpace.join(
            [self.category_model.space, *(m.space for m in self.measurements)]
        )

    @cached_property
    def size(self) -> Array:
        """The number of respondents in each replicate."""
        return self.weights.sum(axis=1)

    @cached_property
    def constant(self) -> Array:
        """The least squares coefficients for a linear predictor of 1 in every row."""
        exog = self.cells.exog
        if not exog.size:
            return np.empty(0)
        weighted = exog.T * self.weights.sum(axis=0)
        return np.linalg.pinv(weighted @ exog) @ weighted.sum(axis=1)

    @cached_property
    def measurement_slices(self) -> list[tuple[MeasurementModel, slice]]:
        """Each measurement, with the slice of its parameters."""
        sizes = [len(m.space.bounded) for m in self.measurements]
        edges = pairwise(accumulate(sizes, initial=self.category_model.size))
        return [(m, slice(*edge)) for m, edge in zip(self.measurements, edges, strict=True)]

    @cached_property
    def _blocks(self) -> list[tuple[slice, Cells]]:
        indices = self.category_model.constant_count + self.category_model.predictor_count
        length = max(4096, _BLOCK // indices) if indices < 16 else max(64, 2**20 // indices**2)
        length = min(length, max(256, 2**19 // len(self.space.bounded)))
        if len(self.cells) <= length:
            return [(slice(None), self.cells)]
        spans = [slice(start, start + length) for start in range(0, len(self.cells), length)]
        return [(span, self.cells.take(span)) for span in spans]

    def split_rows(self) -> list[tuple[slice, Likelihood]]:
        """Split the rows into blocks, to limit the memory of per-row arrays."""
        return [
            (rows, replace(self, cells=cells, weights=self.weights[:, rows]))
            for rows, cells in self._blocks
        ]

    def _iterate_blocks(self, replicates: Array | None) -> Iterator[tuple[Cells, Array]]:
        for span, cells in self._blocks:
            yield (
                cells.take_replicates(replicates),
                select_replicates(self.weights[:, span], replicates),
            )

    def _split_params(self, params: Array) -> Iterator[tuple[MeasurementModel, slice, Array]]:
        """Yield each measurement, its slice, and its parameters clipped to 1e-15 at a bound.

        At exactly 0, a truth's posterior of 0 would hide its infinite score from the gradient.
        """
        for m, span in self.measurement_slices:
            yield m, span, np.maximum(params[:, span], np.where(m.space.bounded, 1e-15, -np.inf))

    def _compute_conditional(self, params: Array, cells: Cells) -> tuple[Array, Array | float]:
        """Return P(observations | truth) divided by ``exp(shift)``, and `shift`."""
        if not self.measurements:
            return cells.conditional_likelihood, 0.0
        logs = sum(m.compute_log_likelihood(p, cells) for m, _, p in self._split_params(params))
        shift = np.maximum(np.max(logs, axis=0), -1e200)
        conditional = np.exp(logs - shift)
        if not any(m.explains_answer for m in self.measurements):
            conditional *= cells.conditional_likelihood
        return conditional, shift

    def _compute_block_posterior(self, params: Array, cells: Cells) -> tuple[Array, Array]:
        conditional, shift = self._compute_conditional(params, cells)
        joint = conditional * self.category_model.compute_probabilities(
            params[:, : self.category_model.size], cells.exog
        )
        total = np.maximum(joint.sum(axis=0), TINY)
        return joint / total, np.log(total) + shift

    def evaluate(
        self, params: Array, replicates: Array | None = None, order: int = 2
    ) -> Derivatives:
        """Evaluate `replicates` (all if None), with derivatives up to `order`."""
        count, k = params.shape
        point = Derivatives(
            np.zeros(count), np.zeros((count, k)), np.zeros((count, k, k * (order > 1)))
        )
        for cells, weights in self._iterate_blocks(replicates):
            self._add_block(point, params, cells, weights, order)
        if self.precision is not None:
            prior_gradient = params @ self.precision
            point.value[:] -= 0.5 * (prior_gradient * params).sum(axis=1)
            point.gradient[:] -= prior_gradient
            if order > 1:
                point.hessian[:] -= self.precision
        return point

    def _add_block(
        self, point: Derivatives, params: Array, cells: Cells, weights: Array, order: int
    ) -> None:
        model, trait = self.category_model, slice(self.category_model.size)
        conditional, shift = self._compute_conditional(params, cells)
        derivatives = model.differentiate(params[:, trait], cells.exog, conditional, order)
        probability = np.maximum(derivatives.value, TINY, out=derivatives.value)
        logs = np.log(probability) + shift if self.measurements else np.log(probability)
        point.value[:] += np.einsum("bn,bn->b", logs, np.broadcast_to(weights, logs.shape))
        if not order:
            return
        gradient, hessian = model.sum_log_derivatives(derivatives, cells.exog, weights, order)
        point.gradient[:, trait] += gradient
        point.hessian[:, trait, trait] += hessian
        if self.measurements:
            self._add_measurements(point, params, cells, weights, conditional / probability, order)

    def _compute_measurement_scores(self, params: Array, cells: Cells) -> Array:
        blocks = [m.compute_scores(p, cells) for m, _, p in self._split_params(params)]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=-1)

    def _add_measurements(
        self,
        point: Derivatives,
        params: Array,
        cells: Cells,
        weights: Array,
        ratio: Array,
        order: int,
    ) -> None:
        """Add the measurements' derivatives, by Louis's identity."""
        model = self.category_model
        trait, rest = slice(model.size), slice(model.size, None)
        posterior = ratio * model.compute_probabilities(params[:, trait], cells.exog)
        expected = posterior * weights
        for measurement, span, values in self._split_params(params):
            point.gradient[:, span] += measurement.sum_gradients(values, cells, expected)
        if order < 2:
            return
        scores = self._compute_measurement_scores(params, cells)
        mean = np.einsum("tbn,tbnq->bnq", posterior, scores)
        for measurement, span, values in self._split_params(params):
            point.hessian[:, span, span] += measurement.sum_hessians(values, cells, expected)
        for t, unit in enumerate(np.eye(model.truth_count)[:, :, None, None]):
            deviations = scores[t] - mean
            point.hessian[:, rest, rest] += (deviations * expected[t, :, :, None]).swapaxes(
                1, 2
            ) @ deviations
            first = model.differentiate(params[:, trait], cells.exog, unit, order=1).first
            cross = (
                model.compute_row_gradients(first * (ratio[t] * weights), cells.exog).swapaxes(1, 2)
                @ deviations
            )
            point.hessian[:, trait, rest] += cross
            point.hessian[:, rest, trait] += cross.swapaxes(1, 2)

    def compute_posterior(self, params: Array) -> tuple[Array, Array]:
        """Return the posterior, (truths, replicates, rows), and each row's log-likelihood."""
        blocks = [self._compute_block_posterior(params, cells) for _, cells in self._blocks]
        posterior, logs = (np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True))
        return posterior, logs

    def compute_scores(self, params: Array) -> Array:
        """Return each row's unweighted gradient, as (replicates, rows, parameters)."""
        scores = np.empty((len(params), len(self.cells), params.shape[1]))
        for rows, cells in self._blocks:
            scores[:, rows] = self._compute_block_scores(params, cells)
        return scores

    def _compute_block_scores(self, params: Array, cells: Cells) -> Array:
        model = self.category_model
        conditional, _ = self._compute_conditional(params, cells)
        probability, first, _ = model.differentiate(
            params[:, : model.size], cells.exog, conditional, 1
        )
        # An impossible answer has a weight of 0, and gets a score of 0.
        gradients = model.compute_row_gradients(
            first / np.where(probability > TINY, probability, np.inf), cells.exog
        )
        if not self.measurements:
            return gradients
        posterior = self._compute_block_posterior(params, cells)[0]
        scores = self._compute_measurement_scores(params, cells)
        return np.concatenate([gradients, np.einsum("tbn,tbnq->bnq", posterior, scores)], axis=-1)

    def enumerate_answers(self) -> list[Likelihood]:
        """Return a likelihood for each answer, with that answer in every row."""
        answers = range(self.cells.matrices.shape[1])
        return [replace(self, cells=self.cells.replace_answers(answer)) for answer in answers]

    def compute_answer_probabilities(self, params: Array) -> Array:
        """Return P(answer | the rest of its row), as (answers, replicates, rows)."""
        logs = np.stack(
            [likelihood.compute_posterior(params)[1] for likelihood in self.enumerate_answers()]
        )
        probabilities = np.where(logs == np.log(TINY), 0, np.exp(logs - logs.max(axis=0)))
        return probabilities / np.maximum(probabilities.sum(axis=0), TINY)

    def compute_answer_likelihoods(self, params: Array) -> Array:
        """Return each row's P(answer | truth), as (answers, truths, replicates, rows)."""
        answered = [likelihood.cells for likelihood in self.enumerate_answers()]
        for measurement, _, values in self._split_params(params):
            if measurement.explains_answer:
                logs = np.stack([measurement.compute_log_likelihood(values, c) for c in answered])
                probabilities = special.softmax(logs, axis=0)
                # An impossible answer has the log of TINY, up to rounding.
                return np.where(probabilities > 2 * TINY, probabilities, 0)
        table = np.stack([cells.conditional_likelihood for cells in answered])
        return np.broadcast_to(table, (*table.shape[:2], len(params), len(self.cells))).copy()

    def take_em_step(self, params: Array, replicates: Array | None = None) -> tuple[Array, Array]:
        """Return the parameters after one EM step, and the value before it."""
        cells = self.cells.take_replicates(replicates)
        weights = select_replicates(self.weights, replicates)
        posterior, logs = self._compute_block_posterior(params, cells)
        expected, trait = posterior * weights, slice(self.category_model.size)
        k = params.shape[1]
        precision = np.zeros((k, k)) if self.precision is None else self.precision
        blocks = [
            self.category_model.maximize(
                params[:, trait], cells.exog, expected, precision[trait, trait]
            )
        ]
        blocks += [
            m.maximize(params[:, span], cells, expected) for m, span in self.measurement_slices
        ]
        value = (logs * weights).sum(axis=1) - 0.5 * ((params @ precision) * params).sum(axis=1)
        return np.concatenate(blocks, axis=1), value
