"""A normal random intercept: its parameter space, and the marginal category model.

The intercept is ``sd * z`` for a standard normal z, and `sd` is the first parameter.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import linalg, special

from rrmodels.likelihood.category_models import (
    BinaryModel,
    CategoryModel,
    CumulativeModel,
    IndexDerivatives,
)
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.validation import Array

#: An SD this large is treated as infinite: nearly every group then has one truth throughout.
MAX_SD = 20.0
#: The level of the finest Gauss-Hermite rule.
MAX_RULE_LEVEL = 11
#: Rows times nodes to evaluate at a time, which fit in the CPU cache.
BLOCK = 32_768

_FIRST_ORDER = 15
# The half-width of each link's strip of analyticity, which sets the rules' convergence rate.
_SMOOTHNESS = {"logit": np.pi, "probit": 2.8, "cloglog": 1.2, "cauchit": 1.0}


@cache
def compute_hermite_rule(level: int) -> tuple[Array, Array]:
    """Return the nodes and weights of a rule for the standard normal. Each level doubles the order.

    Nodes of negligible weight are dropped, so the finest rule keeps under 900 of its 30,720.
    """
    nodes, weights = special.roots_hermitenorm(_FIRST_ORDER << level)
    is_retained = np.abs(nodes) < 7.5
    return nodes[is_retained], weights[is_retained] / weights[is_retained].sum()


@dataclass(frozen=True)
class RandomInterceptSpace(ParameterSpace):
    """A space whose first parameter is an SD, which solvers step in directly.

    The likelihood is even in the SD, which is already the square root coordinate of the variance.
    """

    #: The number of leading parameters that belong to the category model, and scale with the SD.
    scaled_count: int

    @cached_property
    def _base_space(self) -> ParameterSpace:
        return ParameterSpace(self.bounded & (np.arange(len(self.bounded)) > 0), self.same_simplex)

    def normalize(self, params: Array) -> Array:
        """Rescale a point whose SD exceeds `MAX_SD`, which barely changes its likelihood."""
        sd, is_scaled = params[..., :1], np.arange(len(self.bounded)) < self.scaled_count
        scaled = params / np.maximum(sd, MAX_SD) * MAX_SD
        return super().normalize(np.where((sd > MAX_SD) & is_scaled, scaled, params))

    def is_at_cap(self, params: Array) -> Array:
        """Return a mask of the rows whose SD is at `MAX_SD`."""
        return params[:, 0] >= MAX_SD

    def move(self, params: Array, step: Array) -> Array:
        """Take a step with the SD clipped to [0, `MAX_SD`]. From 0, either sign increases it."""
        moved, old_sd = self._base_space.move(params, step), params[:, 0]
        new_sd = np.where(old_sd > 0, moved[:, 0], np.abs(moved[:, 0]))
        moved[:, 0] = np.where(new_sd < 1e-6, 0, np.minimum(new_sd, MAX_SD))
        return moved

    def transform_derivatives(
        self, params: Array, gradient: Array, hessian: Array, size: Array
    ) -> tuple[Array, Array]:
        """Return the gradient and minus the Hessian, with an SD at an active bound fixed."""
        slope, curvature = self._base_space.transform_derivatives(params, gradient, hessian, size)
        sd, sd_gradient = params[:, 0], gradient[:, 0]
        is_at_zero = (sd <= 0) & (sd_gradient < -1e-10 * size)
        is_fixed = is_at_zero | ((sd >= MAX_SD) & (sd_gradient >= 0))
        slope = slope.copy()
        slope[is_fixed, 0] = curvature[is_fixed, 0] = curvature[is_fixed, :, 0] = 0
        curvature[is_fixed, 0, 0] = size[is_fixed]
        return slope, curvature


def average_first(first: Array, nodes: Array, weights: Array) -> Array:
    """Average derivatives (indices, rows, nodes) over the nodes, and prepend that by the SD."""
    weighted = first * weights
    return np.concatenate([np.einsum("nq,nq->n", weighted[-1], nodes)[None], _sum_nodes(weighted)])


def average_second(second: Array, nodes: Array, weights: Array) -> Array:
    """Average second derivatives (indices, indices, rows, nodes) as `average_first` does."""
    out = np.empty((len(second) + 1, len(second) + 1, second.shape[2]))
    out[1:, 1:] = np.einsum("ijnq,nq->ijn", second, weights)
    out[0] = out[:, 0] = average_first(second[-1], nodes, weights * nodes)
    return out


def _sum_nodes(values: Array) -> Array:
    return values @ np.ones(values.shape[-1])


class MarginalModel(CategoryModel):
    """The population probabilities of the truths: a category model averaged over the intercept."""

    def __init__(self, model: BinaryModel | CumulativeModel) -> None:
        super().__init__(model.truth_count, model.column_count, model.constant_count + 1, 1)
        self._conditional, self.label = model, model.label

    @property
    def conditional(self) -> BinaryModel | CumulativeModel:
        """The category model conditional on the intercept."""
        return self._conditional

    @cached_property
    def space(self) -> ParameterSpace:
        """The SD cannot be negative."""
        joined = ParameterSpace.join([ParameterSpace.make_nonnegative(1), self._conditional.space])
        return RandomInterceptSpace(joined.bounded, joined.same_simplex, self.size)

    def get_prior_scale(self) -> Array:
        """Put the prior on the SD too, which can diverge as the coefficients can."""
        return linalg.block_diag(1, self._conditional.get_prior_scale())

    def compute_start(self, proportions: Array, constant: Array) -> Array:
        """Start near the null model, with an SD of 1."""
        return np.append(1, self._conditional.compute_start(proportions, constant))

    def select_rule_level(self, sd: float) -> int:
        """Return the lowest rule level that is expected to be accurate to six digits at `sd`."""
        order = (8.5 * min(sd, MAX_SD) / _SMOOTHNESS[self._conditional.link.name]) ** 2
        return min(int(np.ceil(np.log2(max(1, order / _FIRST_ORDER)))), MAX_RULE_LEVEL - 1)

    def differentiate_at_nodes(
        self, params: Array, exog: Array, conditional: Array, nodes: Array, order: int
    ) -> IndexDerivatives:
        """Differentiate the conditional model at 1-D `params`. The last axes are (rows, nodes)."""
        index = params[0] * nodes + (exog @ params[self.constant_count : self.size])[:, None]
        # The whole predictor is passed as a single covariate, with a coefficient of 1.
        unit_params = np.append(params[1 : self.constant_count], 1)[None]
        conditional = np.repeat(conditional, nodes.shape[1], axis=1)[:, None]
        value, first, second = self._conditional.differentiate(
            unit_params, index.reshape(-1, 1), conditional, order
        )
        second = None if second is None else second.reshape(*second.shape[:2], *index.shape)
        return IndexDerivatives(value.reshape(index.shape), first.reshape(-1, *index.shape), second)

    def compute_probabilities(self, params: Array, exog: Array) -> Array:
        """Return the averaged probability of each truth."""
        units = np.eye(self.truth_count)[:, :, None, None]
        return np.stack([self.differentiate(params, exog, unit, order=0).value for unit in units])

    def differentiate(
        self, params: Array, exog: Array, conditional: Array, order: int = 2
    ) -> IndexDerivatives:
        """Differentiate by the SD, and then by the conditional model's indices."""
        shape, width = (len(params), len(exog)), self.constant_count + 1
        conditional = np.broadcast_to(conditional, (self.truth_count, *shape))
        value, first = np.empty(shape), np.zeros((width, *shape))
        second = np.empty((width, width, *shape)) if order > 1 else None
        for b, point in enumerate(params):
            rule = compute_hermite_rule(self.select_rule_level(point[0]) + 1)
            length = BLOCK // len(rule[0])
            for rows in (slice(start, start + length) for start in range(0, len(exog), length)):
                nodes, weights = (np.tile(values, (len(exog[rows]), 1)) for values in rule)
                derivatives = self.differentiate_at_nodes(
                    point, exog[rows], conditional[:, b, rows], nodes, order
                )
                value[b, rows] = derivatives.value @ rule[1]
                if order:
                    first[:, b, rows] = average_first(derivatives.first, nodes, weights)
                if second is not None and derivatives.second is not None:
                    second[:, :, b, rows] = average_second(derivatives.second, nodes, weights)
        return IndexDerivatives(value, first, second)
