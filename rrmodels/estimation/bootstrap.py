"""The bootstrap of any estimator."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from rrmodels import limits
from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.spec import ModelSpec
from rrmodels.sampling.design import SamplingDesign, read_clusters
from rrmodels.sampling.parallel import run_chunks
from rrmodels.validation import Array, check_choice


class Replicates(NamedTuple):
    """Each replicate's public parameters and status, and a mask of those it left undetermined."""

    values: Array
    status: Array
    is_undetermined: Array


def _concatenate(batches: list[Replicates]) -> Replicates:
    return Replicates(*map(np.concatenate, zip(*batches, strict=True)))


@dataclass(frozen=True)
class Resampler:
    """A way to draw and fit replicates.

    Attributes
    ----------
    solve : callable
        Takes a generator and a count, and returns that many fitted replicates.
    draw_weights : callable or None
        Takes the same, and returns the row weights that `solve` would use.
    batch_size, chunk_size : int
        The replicates that are solved together, and that share a random stream.
    status_names : sequence of str
    """

    solve: Callable[[np.random.Generator, int], Replicates]
    draw_weights: Callable[[np.random.Generator, int], Array] | None
    batch_size: int
    chunk_size: int
    status_names: Sequence[str]

    def _split_chunk(self, size: int) -> list[int]:
        return [min(self.batch_size, size - first) for first in range(0, size, self.batch_size)]

    def _solve_chunk(self, rng: np.random.Generator, size: int) -> Replicates:
        return _concatenate([self.solve(rng, count) for count in self._split_chunk(size)])

    def run(self, count: int, rng: np.random.Generator, n_jobs: int | None) -> Replicates:
        """Fit `count` replicates."""
        chunks = run_chunks(self._solve_chunk, count, self.chunk_size, rng, n_jobs, "Bootstrap")
        return _concatenate(chunks)

    def map_weights(
        self, count: int, rng: np.random.Generator, function: Callable[[Array], Array]
    ) -> Array:
        """Apply `function` to the row weights of each replicate that :meth:`run` fits from `rng`.

        The weights are drawn again, since storing them would take replicates times rows.
        """

        def map_chunk(stream: np.random.Generator, size: int) -> list[Array]:
            batches = (cast(Any, self.draw_weights)(stream, n) for n in self._split_chunk(size))
            return [function(weights) for batch in batches for weights in batch]

        chunks = run_chunks(map_chunk, count, self.chunk_size, copy.deepcopy(rng), 1, "Bootstrap")
        return np.concatenate([*chunk for chunk in chunks])


def choose_resampling(
    spec: ModelSpec, estimate: Estimate, method: str | None, groups: Any
) -> tuple[str, SamplingDesign | None]:
    """Return the method and, unless respondents are independent and alike, the sampling design."""
    check_choice("method", method, (None, "parametric", "cases", "clusters"))
    sampling = estimate.sampling
    if method in ("parametric", "cases"):
        spec.check_supports(method)
    if sampling is not None and sampling.describes_population:
        # The sample design, and any weights that were estimated, determine the resampling.
        required = "clusters" if sampling.unit is not None else "cases"
        if method not in (None, required) or groups is not None:
            raise ValueError(
                f"A weighted fit is resampled as it was sampled: use method={required!r}."
            )
        return required, sampling
    is_clustered = sampling is not None and sampling.unit is not None
    if method is None and groups is None and not is_clustered:
        candidates = ["parametric"] * (sampling is None) + ["cases", "clusters"]
        method = next(name for name in candidates if spec.supports(name))
    if method not in (None, "clusters"):
        if groups is not None:
            raise ValueError(f"groups= requires method='clusters', got method={method!r}.")
        return str(method), None
    if groups is not None or not is_clustered:
        if (groups := spec.resolve_clusters(groups)) is None:
            raise ValueError("method='clusters' needs groups=, or a fit with cov_type='cluster'.")
        sampling = SamplingDesign(spec.respondents.counts, read_clusters(spec.respondents, groups))
    return "clusters", sampling


def check_replicate_count(count: int, cell_count: int, parameter_count: int) -> None:
    """Raise if `count` replicates of a model of this size exceed the limits."""
    total, advice = count * cell_count, "Ask for fewer replicates."
    limits.check_limit(total, limits.MAX_REPLICATE_CELLS, "replicates times cells", advice)
    limits.check_limit(count * parameter_count, limits.MAX_DRAW_ENTRIES, "stored values", advice)
