"""The public parameters, as a linear function of the solvers' parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from scipy import linalg

from rrmodels.data.covariates import Covariates
from rrmodels.validation import Array, describe_value, join_names


def format_label(label: Any) -> str:
    """Format `label` for a parameter's name."""
    return ",".join(map(str, label)) if isinstance(label, tuple) else str(label)


@dataclass(frozen=True)
class Parameters:
    """Named parameters, with ``public = matrix @ internal``.

    Attributes
    ----------
    names : list of str
    matrix : ndarray
    inverse, offset : ndarray
        ``internal = inverse @ public + offset``.
    terms : dict
        The indices of the parameters of each term of a formula.
    slopes : list of int
        The indices of the coefficients whose exponential is an odds ratio, under a logit link.
    """

    names: list[str]
    matrix: Array
    inverse: Array
    offset: Array
    terms: dict[str, list[int]] = field(default_factory=dict)
    slopes: list[int] = field(default_factory=list)

    @classmethod
    def from_names(cls, names: Sequence[str]) -> Parameters:
        """Return the identity map of the parameters `names`."""
        return cls(list(names), np.eye(len(names)), np.eye(len(names)), np.zeros(len(names)))

    @classmethod
    def from_probability(cls, name: str) -> Parameters:
        """Report only the second of two probabilities that sum to 1."""
        return cls([name], np.array([[0.0, 1]]), np.array([[-1.0], [1]]), np.array([1.0, 0]))

    @classmethod
    def from_truths(cls, truths: Sequence[Any]) -> Parameters:
        """Report a binary trait's prevalence, or else the proportion of every truth."""
        if len(truths) == 2:
            return cls.from_probability("prevalence")
        return cls.from_names([f"pi[{format_label(truth)}]" for truth in truths])

    @classmethod
    def from_regression(cls, covariates: Covariates, prefix: str = "") -> Parameters:
        """Report one linear predictor's coefficients on the covariates' original scales."""
        names, whitener = [prefix + name for name in covariates.names], covariates.whitener
        terms = {prefix + term: list(range(*span)) for term, span in covariates.spans.items()}
        k = len(names)
        return cls(names, whitener, np.linalg.inv(whitener), np.zeros(k), terms, list(range(k)))

    @classmethod
    def from_multinomial(cls, covariates: Covariates, categories: Sequence[Any]) -> Parameters:
        """Report a predictor for each category. A term covers its coefficients in all of them."""
        prefixes = (f"[{format_label(category)}]" for category in categories)
        joined = cls.join([cls.from_regression(covariates, prefix) for prefix in prefixes])
        starts = range(0, len(joined.names), len(covariates.names))
        joined.terms.clear()
        for term, span in covariates.spans.items():
            joined.terms[term] = [start + j for start in starts for j in range(*span)]
        return joined

    @classmethod
    def from_cumulative(cls, covariates: Covariates, cut_count: int, sign: int) -> Parameters:
        """Report the uncentred cutpoints, and then the slopes multiplied by `sign`."""
        cuts = cls.from_names([f"cut{j}" for j in range(1, cut_count + 1)])
        joined = cls.join([cuts, cls.from_regression(covariates)])
        matrix = joined.matrix
        matrix[:cut_count, :cut_count] = np.tri(cut_count)
        matrix[:cut_count, cut_count:] = covariates.shift @ covariates.whitener
        matrix[cut_count:] *= sign
        joined.inverse[:] = np.linalg.inv(matrix)
        return joined

    @classmethod
    def join(cls, blocks: Sequence[Parameters]) -> Parameters:
        """Concatenate `blocks`, with block diagonal matrices."""
        if len(blocks) == 1:
            return blocks[0]
        names: list[str] = []
        terms: dict[str, list[int]] = {}
        slopes: list[int] = []
        for block in blocks:
            terms |= {term: [len(names) + j for j in span] for term, span in block.terms.items()}
            slopes += [len(names) + j for j in block.slopes]
            names += block.names
        if len(set(names)) < len(names):
            duplicate = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"Two parameters would be named {duplicate!r}. Rename that column.")
        matrix = linalg.block_diag(*(block.matrix for block in blocks))
        inverse = linalg.block_diag(*(block.inverse for block in blocks))
        offset = np.concatenate([block.offset for block in blocks])
        return cls(names, matrix, inverse, offset, terms, slopes)

    def describe_subspace(self, basis: Array) -> str:
        """List the names of the parameters that have a component along the columns of `basis`."""
        return join_names(list(compress(self.names, has_subspace_component(self.matrix, basis))))

    def to_internal(self, public: Any, argument: str = "params") -> Array:
        """Convert `public` to the solvers' coordinates, by name if it is labelled."""
        if hasattr(public, "keys") and set(public.keys()) == set(self.names):
            public = [public[name] for name in self.names]
        values = np.atleast_1d(np.asarray(public, dtype=float))
        if values.shape != (len(self.names),) or not np.isfinite(values).all():
            raise ValueError(
                f"{argument} must be {len(self.names)} finite numbers, for "
                f"{join_names(self.names)}. Got {describe_value(public)}."
            )
        return self.inverse @ values + self.offset


def has_subspace_component(gradients: Array, basis: Array) -> Array:
    """Return a mask of the `gradients` whose projection on `basis` is not negligible."""
    projected = np.linalg.norm(gradients @ basis, axis=-1)
    return projected > 1e-4 * np.linalg.norm(gradients, axis=-1)
