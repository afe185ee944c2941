"""Parallel execution of random replicates, reproducible for any number of workers."""

import numbers
import sys
from collections.abc import Callable

import joblib
import numpy as np
from tqdm import tqdm

from rrmodels.validation import Seed, describe_value, make_generator

# Seconds of work before a progress bar appears.
_PROGRESS_DELAY = 2.0


def _run_chunk[T](
    task: Callable[[np.random.Generator, int], T], seed: np.random.SeedSequence, size: int
) -> T:
    return task(np.random.default_rng(seed), size)


def run_chunks[T](
    task: Callable[[np.random.Generator, int], T],
    total: int,
    chunk_size: int,
    rng: Seed,
    n_jobs: int | None,
    label: str,
) -> list[T]:
    """Call ``task(rng, size)`` for chunks of `total` replicates, with independent generators.

    The backend is joblib's, so ``joblib.parallel_config(backend="dask")`` moves it to a cluster.
    """
    if n_jobs is not None and not (isinstance(n_jobs, numbers.Integral) and n_jobs):
        raise ValueError(
            f"n_jobs must be a number of workers, or -1 for all. Got {describe_value(n_jobs)}."
        )
    sizes = [min(chunk_size, total - start) for start in range(0, total, chunk_size)]
    entropy = make_generator(rng).integers(2**63, size=2)
    seeds = np.random.SeedSequence(entropy).spawn(len(sizes))
    calls = (joblib.delayed(_run_chunk)(task, *call) for call in zip(seeds, sizes, strict=True))
    is_interactive = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    # Backends that cannot return a generator update the progress bar only on completion.
    can_stream = joblib.parallel.get_active_backend()[0].supports_return_generator
    results = []
    with tqdm(
        total=total, desc=label, delay=_PROGRESS_DELAY, leave=False, disable=not is_interactive
    ) as bar:
        outcomes = joblib.Parallel(n_jobs, return_as="generator" if can_stream else "list")(calls)
        for outcome, size in zip(outcomes, sizes, strict=True):
            results.append(outcome)
            bar.update(size)
    return results
