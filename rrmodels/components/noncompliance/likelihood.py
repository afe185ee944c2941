"""The answer as a mixture of matrices, with unknown proportions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, combinations, pairwise

import numpy as np
from scipy import linalg

from rrmodels.likelihood.category_models import TINY, CategoryModel
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.mixture import MeasurementModel
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.validation import Array

_CLASS_INDICATORS = np.eye(2)[:, :, None, None]


def _draw_categories(probabilities: Array, rng: np.random.Generator) -> Array:
    """Draw a category for each column of `probabilities`, (categories, rows)."""
    return (rng.random(probabilities.shape[1]) >= probabilities[:-1].cumsum(axis=0)).sum(axis=0)


def _marginalize(table: Array, proportions: list[Array], *retained: int) -> Array:
    """Average the leading class axes of `table` with `proportions`, except the axes `retained`."""
    for k in reversed(range(len(proportions))):
        if k not in retained:
            table = table.take(0, k) * proportions[k][0] + table.take(1, k) * proportions[k][1]
    return table


class AnswerMixture(MeasurementModel):
    """The answer's distribution, averaged over K independent binary latent classes.

    Parameters
    ----------
    models : list of CategoryModel
        The model of each class k, on the covariates ``cells.extras[f"share{k}"]``. Its parameters
        are at ``slices[k]``.
    matrices : ndarray, shape (2,) * K + (designs, answers, truths)
        P(answer | truth) for each combination of classes.
    anchors : dict
        For each class k with an anchor item, the item's probabilities, (2, anchor answers), and a
        mask of the designs to which the class applies. The item is a separate factor of the
        likelihood if its answers are in ``cells.extras[f"anchor{k}"]``.
    """

    explains_answer = True

    def __init__(
        self, models: list[CategoryModel], matrices: Array, anchors: dict[int, tuple[Array, Array]]
    ) -> None:
        self.models, self.matrices, self.anchors = models, matrices, anchors
        self.space = ParameterSpace.join([model.space for model in models])
        edges = accumulate((model.size for model in models), initial=0)
        self.slices = [slice(*pair) for pair in pairwise(edges)]

    def get_prior_scale(self) -> Array:
        """Put a prior on coefficients, and none on a proportion."""
        return linalg.block_diag(*(m.get_prior_scale()[~m.space.bounded] for m in self.models))

    def _compute_proportions(self, params: Array, cells: Cells) -> list[Array]:
        """Return the probabilities of each class, as (2, replicates, rows)."""
        return [
            model.compute_probabilities(params[:, self.slices[k]], cells.extras[f"share{k}"])
            for k, model in enumerate(self.models)
        ]

    def _lookup_anchors(self, cells: Cells) -> Iterator[tuple[int, Array]]:
        """Yield each class with anchor answers, and their likelihood, (2, replicates, rows)."""
        for k, (probabilities, is_affected) in self.anchors.items():
            if f"anchor{k}" in cells.extras:
                values = probabilities[:, None, cells.extras[f"anchor{k}"]]
                yield k, np.where(is_affected[cells.design], values, values[:1])

    def _list_factors(self, params: Array, cells: Cells) -> Iterator[tuple]:
        """Yield each class's model, parameter slice, covariates and factors.

        A factor is a likelihood given the class, (2, replicates, rows), with the other classes
        averaged out, and the slice of the truths under which it applies.
        """
        table, anchors = cells.lookup(self.matrices), dict(self._lookup_anchors(cells))
        proportions = self._compute_proportions(params, cells) if len(self.models) > 1 else []
        for k, model in enumerate(self.models):
            by_truth = _marginalize(table, proportions, k).swapaxes(0, 1)
            factors = [(values, slice(t, t + 1)) for t, values in enumerate(by_truth)]
            factors += [(anchors[k], slice(None))] if k in anchors else []
            yield model, self.slices[k], cells.extras[f"share{k}"], factors

    def compute_log_likelihood(self, params: Array, cells: Cells) -> Array:
        """Sum the log probabilities of the answer and of the anchor items."""
        proportions = self._compute_proportions(params, cells)
        logs = np.log(np.maximum(_marginalize(cells.lookup(self.matrices), proportions), TINY))
        for k, values in self._lookup_anchors(cells):
            logs += np.log(np.maximum((proportions[k] * values).sum(axis=0), TINY))
        return logs

    def compute_scores(self, params: Array, cells: Cells) -> Array:
        """Sum the gradients of the log factors."""
        scores = np.zeros((self.matrices.shape[-1], len(params), len(cells), params.shape[1]))
        for model, span, exog, factors in self._list_factors(params, cells):
            for values, truths in factors:
                value, first, _ = model.differentiate(params[:, span], exog, values, order=1)
                first = first / np.maximum(value, TINY)
                scores[truths, :, :, span] += model.compute_row_gradients(first, exog)
        return scores

    def sum_hessians(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Sum the Hessians of the log factors."""
        hessian = np.zeros((*params.shape, params.shape[1]))
        for model, span, exog, factors in self._list_factors(params, cells):
            for values, truths in factors:
                derivatives = model.differentiate(params[:, span], exog, values)
                weights = expected[truths].sum(axis=0)
                hessian[:, span, span] += model.sum_log_derivatives(derivatives, exog, weights)[1]
        if len(self.models) > 1:
            self._fill_cross_blocks(hessian, params, cells, expected)
        return hessian

    def _fill_cross_blocks(
        self, hessian: Array, params: Array, cells: Cells, expected: Array
    ) -> None:
        """Write the blocks of `hessian` between two classes, which only the answer couples."""
        proportions, table = self._compute_proportions(params, cells), cells.lookup(self.matrices)
        table = table / np.maximum(_marginalize(table, proportions), TINY)
        jacobians = []
        for k, model in enumerate(self.models):
            exog, values = cells.extras[f"share{k}"], params[:, self.slices[k]]
            firsts = (model.differentiate(values, exog, u, 1).first for u in _CLASS_INDICATORS)
            jacobians.append(np.stack([model.compute_row_gradients(f, exog) for f in firsts]))
        for j, k in combinations(range(len(self.models)), 2):
            # The second derivative of the log by the proportions: (2, 2, replicates, rows).
            left, right, both = (_marginalize(table, proportions, *c) for c in ([j], [k], [j, k]))
            second = expected * both - (expected * left)[:, None] * right
            weighted = np.einsum("cdbn,cbnp->dbpn", second.sum(axis=2), jacobians[j])
            block = (weighted @ jacobians[k]).sum(axis=0)
            hessian[:, self.slices[j], self.slices[k]] = block
            hessian[:, self.slices[k], self.slices[j]] = block.swapaxes(1, 2)

    def maximize(self, params: Array, cells: Cells, expected: Array) -> Array:
        """Split the counts `expected` by each class's posterior, and do its model's M step."""
        blocks = []
        for model, span, exog, factors in self._list_factors(params, cells):
            proportions = model.compute_probabilities(params[:, span], exog)
            counts = np.zeros_like(proportions)
            for values, truths in factors:
                joint = proportions * values
                counts += joint / np.maximum(joint.sum(axis=0), TINY) * expected[truths].sum(axis=0)
            precision = np.zeros((model.size, model.size))
            blocks.append(model.maximize(params[:, span], exog, counts, precision))
        return np.concatenate(blocks, axis=1)

    def simulate(
        self, params: Array, cells: Cells, truth: Array, rng: np.random.Generator
    ) -> Cells:
        """Draw the answers, and then those to each anchor item."""
        proportions = [values[:, 0] for values in self._compute_proportions(params[None], cells)]
        table = self.matrices.swapaxes(-3, -2)[..., cells.design[0], truth]
        answer, extras = _draw_categories(_marginalize(table, proportions), rng), dict(cells.extras)
        for k, (probabilities, is_affected) in sorted(self.anchors.items()):
            classes = np.where(is_affected[cells.design], proportions[k], [[1], [0]])
            extras[f"anchor{k}"] = _draw_categories(probabilities.T @ classes, rng)
        return replace(cells, answer=answer[None], extras=extras)
