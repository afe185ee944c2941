"""The likelihood of groups with a random intercept, by adaptive Gauss-Hermite quadrature.

Masking bounds an answer's probability away from 0, so a group's posterior can have a heavy tail or
two modes, which a rule fitted to the curvature at one mode misses. Each group's rule is therefore
centred and scaled to the support of its posterior, and its order is doubled until two consecutive
rules agree. No state is cached between calls. The first rule spans 7.5 prior SDs, so it can miss a
second mode far beyond that, which takes a large group and parameters that contradict its answers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rrmodels.components.random_effects.marginal import (
    BLOCK,
    MAX_RULE_LEVEL,
    MAX_SD,
    MarginalModel,
    average_first,
    average_second,
    compute_hermite_rule,
)
from rrmodels.likelihood.category_models import TINY
from rrmodels.likelihood.cells import Cells, select_replicates
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.likelihood.objective import Derivatives
from rrmodels.validation import Array

# Two rules agree if a group's log-likelihoods differ by less than this.
_RULE_TOLERANCE = 1e-6
# A posterior's support ends where its log is _LOG_RANGE below the maximum. The nodes just outside
# it are mapped to +-_HALF_WIDTH, which gives a normal posterior its exact rule.
_LOG_RANGE, _HALF_WIDTH = 18.0, 6.5


class RandomEffectPosterior(NamedTuple):
    """The posterior of the standardized intercepts of a batch of `groups`.

    `rows` are their cells, `group_index` is each cell's index in `groups`, and `conditional` is its
    scaled likelihood given the truth, (truths, rows). `nodes` and their `probabilities` are
    (groups, nodes). `error` is the change in `loglike` from the previous rule.
    """

    groups: Array
    rows: Array
    group_index: Array
    conditional: Array
    nodes: Array
    probabilities: Array
    loglike: Array
    error: Array


def _build_group_sum(group_index: Array, columns: Array) -> Any:
    """Return the sparse (groups * columns, rows) matrix of group sums weighted by `columns`."""
    n, k = columns.shape
    indices = (group_index[:, None] * k + np.arange(k)).ravel()
    entries = columns.ravel(), indices, np.arange(0, n * k + 1, k)
    return sparse.csc_array(entries, ((group_index[-1] + 1) * k, n))


def _find_support(logs: Array, nodes: Array) -> tuple[Array, Array]:
    """Return each posterior's limits on the scale of `nodes`, from `logs` with a maximum of 0."""
    inside = logs > -_LOG_RANGE
    padded = np.concatenate([nodes[:1], nodes, nodes[-1:]])
    lower, upper = inside.argmax(axis=1), len(nodes) + 1 - inside[:, ::-1].argmax(axis=1)
    # The extrapolation grows with the posterior density at the outermost node.
    margin = 4 * _HALF_WIDTH * np.maximum(1 + logs[:, [0, -1]] / _LOG_RANGE, 0) ** 2
    return padded[lower] - margin[:, 0], padded[upper] + margin[:, 1]


@dataclass(frozen=True, kw_only=True)
class GroupLikelihood(Likelihood):
    """A batch of weighted log-likelihoods, whose cells are sorted by group.

    Attributes
    ----------
    edges : ndarray of int
        The index of each group's first cell, and then the number of cells.
    counts : ndarray
        The number of answers in each cell. A cell's weight is this times its group's weight.
    """

    category_model: MarginalModel
    edges: Array
    counts: Array

    @cached_property
    def _blocks(self) -> list[tuple[slice, Cells]]:
        return [(slice(None), self.cells)]

    @cached_property
    def _sizes(self) -> Array:
        return np.diff(self.edges)

    def _find_rows(self, groups: Array) -> tuple[Array, Array]:
        """Return the cells of `groups`, and each cell's index in `groups`."""
        sizes = self._sizes[groups]
        index = np.repeat(np.arange(len(groups)), sizes)
        return np.arange(len(index)) + (self.edges[groups + 1] - sizes.cumsum())[index], index

    def _split_groups(self, groups: Array, node_count: int) -> list[Array]:
        batch = self._sizes[groups].cumsum() * node_count // BLOCK
        return np.split(groups, np.flatnonzero(np.diff(batch)) + 1) if len(groups) else []

    def integrate_intercepts(self, params: Array) -> Iterator[RandomEffectPosterior]:
        """Integrate over every group's standardized intercept at 1-D `params`, in batches."""
        count, exog = len(self._sizes), self.cells.exog
        conditional, shift = self._compute_conditional(params[None], self.cells)
        conditional = conditional[:, 0]
        group_shift = np.add.reduceat(self.counts * np.ravel(shift), self.edges[:-1])
        centre, scale, previous = np.zeros(count), np.ones(count), np.full(count, np.inf)
        is_active = np.ones(count, dtype=bool)
        for level in range(self.category_model.select_rule_level(params[0]), MAX_RULE_LEVEL + 1):
            points, weights = compute_hermite_rule(level)
            for groups in self._split_groups(np.flatnonzero(is_active), len(points)):
                rows, index = self._find_rows(groups)
                nodes = centre[groups, None] + scale[groups, None] * points
                value = self.category_model.differentiate_at_nodes(
                    params, exog[rows], conditional[:, rows], nodes[index], order=0
                ).value
                logs = np.log(np.maximum(value, TINY))
                logs = _build_group_sum(index, self.counts[rows, None]) @ logs - nodes * nodes / 2
                maximum = logs.max(axis=1)
                logs -= maximum[:, None]
                mass = np.exp(logs) * (weights * np.exp(points * points / 2))
                total = mass.sum(axis=1)
                loglike = maximum + np.log(total * scale[groups])
                error = np.abs(loglike - previous[groups])
                is_done = ~(error > _RULE_TOLERANCE) | (level == MAX_RULE_LEVEL)
                if not is_done.all():
                    lower, upper = _find_support(logs, points)
                    centre[groups] += scale[groups] * (lower + upper) / 2
                    scale[groups] *= (upper - lower) / (2 * _HALF_WIDTH)
                    previous[groups] = loglike
                if is_done.any():
                    is_active[groups[is_done]] = False
                    rows, index = self._find_rows(groups[is_done])
                    yield RandomEffectPosterior(
                        groups[is_done],
                        rows,
                        index,
                        conditional[:, rows],
                        nodes[is_done],
                        mass[is_done] / total[is_done, None],
                        (loglike + group_shift[groups])[is_done],
                        error[is_done],
                    )
            if not is_active.any():
                return

    def _differentiate_logs(
        self, params: Array, batch: RandomEffectPosterior, order: int
    ) -> tuple[Array, Array | None]:
        """Differentiate each cell's log-likelihood at each node, by the indices."""
        exog, nodes = self.cells.exog[batch.rows], batch.nodes[batch.group_index]
        differentiate = self.category_model.differentiate_at_nodes
        value, first, second = differentiate(params, exog, batch.conditional, nodes, order)
        inverse = 1 / np.maximum(value, TINY)
        first *= inverse
        return first, None if second is None else second * inverse - first[:, None] * first

    def _differentiate_posterior(
        self, params: Array, batch: RandomEffectPosterior, order: int
    ) -> tuple[Array, Array]:
        """Return the truth's posterior at each node, and its derivatives by the indices.

        The shapes are (truths, rows, nodes) and (truths, indices, rows, nodes). The derivatives
        are empty if `order` is 0.
        """
        model, exog = self.category_model, self.cells.exog[batch.rows]
        nodes = batch.nodes[batch.group_index]
        by_truth = np.eye(model.truth_count)[:, :, None] * batch.conditional
        terms = [model.differentiate_at_nodes(params, exog, t, nodes, order) for t in by_truth]
        joint = np.stack([term.value for term in terms])
        total = np.maximum(joint.sum(axis=0), TINY)
        joint /= total
        if not order:
            return joint, np.empty(0)
        first = np.stack([term.first for term in terms])
        return joint, (first - joint[:, None] * first.sum(axis=0)) / total

    def _add_block(
        self, point: Derivatives, params: Array, cells: Cells, weights: Array, order: int
    ) -> None:
        starts = self.edges[:-1]
        for b, vector in enumerate(params):
            replicate_weights = select_replicates(weights, np.array([b]))[0]
            group_weights = replicate_weights[starts] / self.counts[starts]
            for batch in self.integrate_intercepts(vector):
                batch_weights = group_weights[batch.groups]
                point.value[b] += batch_weights @ batch.loglike
                if order:
                    gradient, hessian = self._differentiate(vector, batch, batch_weights, order)
                    point.gradient[b] += gradient
                    point.hessian[b] += hessian
            if order > 1 and vector[0] >= MAX_SD and self.precision is None:
                # Set the curvature of the SD's profile to 0, from which solvers detect divergence.
                free = np.flatnonzero(~self.space.in_simplex)[1:]
                cross, block = point.hessian[b, 0, free], point.hessian[b][np.ix_(free, free)]
                if np.isfinite(block).all():
                    point.hessian[b, 0, 0] = cross @ np.linalg.pinv(block, hermitian=True) @ cross

    def _differentiate(
        self, params: Array, batch: RandomEffectPosterior, group_weights: Array, order: int
    ) -> tuple[Array, Array | float]:
        """Return the gradient and Hessian of a `batch`, by Fisher's and Louis's identities."""
        model, index = self.category_model, batch.group_index
        count, node_count = batch.nodes.shape
        exog, counts = self.cells.exog[batch.rows], self.counts[batch.rows, None]
        first, second = self._differentiate_logs(params, batch, order)
        group_sum = _build_group_sum(index, counts)
        weights = batch.probabilities * group_weights[:, None]
        # Each group's score given its intercept, as (groups, parameters, nodes).
        scores = np.empty((count, len(params), node_count))
        scores[:, 0] = batch.nodes * (group_sum @ first[-1])
        for j, values in enumerate(first[:-1], 1):
            scores[:, j] = group_sum @ values
        if model.column_count:
            slopes = _build_group_sum(index, counts * exog) @ first[-1]
            scores[:, model.constant_count : model.size] = slopes.reshape(count, -1, node_count)
        hessian = np.zeros((len(params), len(params)))
        if self.measurements:
            scores[:, model.size :], hessian = self._differentiate_measurements(
                params, batch, weights[index] * counts, order
            )
        means = scores @ batch.probabilities[:, :, None]
        gradient = group_weights @ means[:, :, 0]
        if second is None:
            return gradient, 0.0
        curvature = average_second(second, batch.nodes[index], weights[index] * counts)
        hessian[: model.size, : model.size] = model.sum_hessians(curvature[:, :, None], exog)[0]
        scores -= means
        scores *= np.sqrt(weights)[:, None]
        deviations = scores.transpose(1, 0, 2).reshape(len(params), -1)
        return gradient, hessian + deviations @ deviations.T

    def _differentiate_measurements(
        self, params: Array, batch: RandomEffectPosterior, weights: Array, order: int
    ) -> tuple[Array, Array]:
        """Return the measurements' scores given the intercept, (groups, parameters, nodes).

        Also return their blocks of the Hessian given the intercept, summed with `weights`, (rows,
        nodes). Scores given the truth do not depend on the node, so the nodes are summed first.
        """
        model, index, cells = self.category_model, batch.group_index, self.cells.take(batch.rows)
        posterior, first = self._differentiate_posterior(params, batch, order - 1)
        scores = self._compute_measurement_scores(params[None], cells)[:, 0]
        group_scores = sum(
            _build_group_sum(index, values) @ posterior[t]
            for t, values in enumerate(self.counts[batch.rows, None] * scores)
        )
        hessian, rest = np.zeros((len(params), len(params))), slice(model.size, None)
        if order > 1:
            weighted, nodes = posterior * weights, batch.nodes[index]
            expected = weighted.sum(axis=2)[:, None]
            for measurement, span, values in self._split_params(params[None]):
                hessian[span, span] = measurement.sum_hessians(values, cells, expected)[0]
            # The covariance over the truths, as a sum over pairs, has no cancellation.
            for t, u in combinations(range(model.truth_count), 2):
                difference = scores[t] - scores[u]
                pair_weights = np.vecdot(weighted[t], posterior[u])
                hessian[rest, rest] += difference.T * pair_weights @ difference
            averages = np.stack([average_first(values, nodes, weights) for values in first], axis=1)
            cross = (model.compute_row_gradients(averages, cells.exog).mT @ scores).sum(axis=0)
            hessian[: model.size, rest], hessian[rest, : model.size] = cross, cross.T
        return np.reshape(group_scores, (len(batch.groups), -1, weights.shape[1])), hessian

    def compute_scores(self, params: Array) -> Array:
        """Return each answer's term of its group's gradient, as (replicates, cells, parameters)."""
        first = np.empty((self.category_model.constant_count + 1, len(params), len(self.cells)))
        for b, vector in enumerate(params):
            for batch in self.integrate_intercepts(vector):
                log_first, index = self._differentiate_logs(vector, batch, 1)[0], batch.group_index
                nodes, probabilities = batch.nodes[index], batch.probabilities[index]
                first[:, b, batch.rows] = average_first(log_first, nodes, probabilities)
        scores = self.category_model.compute_row_gradients(first, self.cells.exog)
        if not self.measurements:
            return scores
        by_truth = self._compute_measurement_scores(params, self.cells)
        averaged = np.einsum("tbn,tbnq->bnq", self.compute_posterior(params)[0], by_truth)
        return np.concatenate([scores, averaged], axis=-1)

    def compute_posterior(self, params: Array) -> tuple[Array, Array]:
        """Return the truth's posterior given all data of the group, and its log-likelihood."""
        posterior = np.empty((self.category_model.truth_count, len(params), len(self.cells)))
        logs = np.empty(posterior.shape[1:])
        for b, vector in enumerate(params):
            for batch in self.integrate_intercepts(vector):
                at_nodes = self._differentiate_posterior(vector, batch, 0)[0]
                node_weights = batch.probabilities[batch.group_index]
                posterior[:, b, batch.rows] = np.vecdot(at_nodes, node_weights)
                logs[b, batch.rows] = batch.loglike[batch.group_index]
        return posterior, logs

    def compute_answer_probabilities(self, params: Array) -> Array:
        """Return each answer's probability given the rest of its row, but not of its group."""
        marginal = Likelihood(self.category_model, self.cells, self.weights, self.measurements)
        return marginal.compute_answer_probabilities(params)
