"""Monte Carlo studies of estimators."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import limits
from rrmodels.exceptions import ConvergenceWarning, RRWarning, warn
from rrmodels.sampling.parallel import run_chunks
from rrmodels.validation import (
    Array,
    Seed,
    check_alpha,
    describe_value,
    format_values,
    read_integer,
    read_number,
)

_CHUNK_SIZE = 10


@dataclass(frozen=True)
class _Study:
    simulate: Callable[[np.random.Generator], Any]
    estimators: Mapping[str, Callable[..., Any]]
    names: list[Any]
    alpha: float

    def __call__(self, rng: np.random.Generator, size: int) -> tuple[Array, list[str]]:
        """Simulate and fit `size` surveys.

        Return an array (surveys, estimators, quantities, 4) of estimates, standard errors and
        confidence limits, which is NaN where a fit failed, and the failure messages.
        """
        estimates, failures = np.full((size, len(self.estimators), len(self.names), 4), np.nan), []
        for replicate, generator in zip(estimates, rng.spawn(size), strict=True):
            data = self.simulate(generator)
            for row, (name, estimator) in zip(replicate, self.estimators.items(), strict=True):
                takes_rng = "rng" in inspect.signature(estimator).parameters
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", RRWarning)
                    try:
                        result = estimator(data, rng=generator) if takes_rng else estimator(data)
                    except ValueError as error:
                        failures.append(f"{name}: {error}")
                        continue
                    # A bootstrap has a status for each replicate, and does not count as a failure.
                    status = getattr(result, "status", None)
                    if isinstance(status, str) and status in ("diverged", "maxiter"):
                        failures.append(f"{name}: the status was {status!r}.")
                        continue
                    row[:] = self._extract_estimates(result)
                    if not np.isfinite(row[:, 0]).all():
                        failures.append(f"{name}: an estimate was not finite.")
        return estimates, failures

    def _extract_estimates(self, result: Any) -> Array:
        if isinstance(result, pd.DataFrame):
            labels, values = result.index, result[["estimate", "std_err", "ci_lower", "ci_upper"]]
        elif not hasattr(result, "conf_int"):
            raise TypeError(
                "An estimator must return a result or an estimate table, "
                f"got {describe_value(result)}."
            )
        else:
            is_named = isinstance(result.params, pd.Series)
            labels = result.params.index if is_named else pd.Index(result.model.exog_names)
            values = np.column_stack([result.params, result.bse, result.conf_int(self.alpha)])
        if unknown := [name for name in self.names if name not in labels]:
            raise ValueError(
                f"truth names {format_values(unknown)}, but the estimates are "
                f"{format_values(labels)}."
            )
        return np.asarray(values, dtype=float)[[labels.get_loc(name) for name in self.names]]


def monte_carlo(
    simulate: Callable[[np.random.Generator], Any],
    estimators: Callable[..., Any] | Mapping[str, Callable[..., Any]],
    truth: Mapping[Any, float],
    n_replicates: int = 1000,
    *,
    null: float = 0.0,
    alpha: float = 0.05,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Simulate many surveys, and tabulate the sampling properties of estimators.

    Parameters
    ----------
    simulate : callable
        Takes a ``numpy.random.Generator`` and returns one survey.
    estimators : callable or dict of callable
        Each takes a survey and returns a result or an estimate table. One that has an argument
        named ``rng`` receives a generator.
    truth : dict or Series
        The true value of each parameter, or row of the estimate table, to report on.
    n_replicates : int
        The number of surveys. All estimators are applied to the same surveys.
    null : float
        The value that an interval must exclude to count towards the power.
    alpha : float
        One minus the level of a result's intervals. It does not affect an estimate table.
    rng : int or numpy.random.Generator, optional
        The seed or random number generator. A seed gives the same result for any `n_jobs`.
    n_jobs : int, optional
        The number of workers, as in joblib.

    Returns
    -------
    DataFrame
        A row per estimator and parameter, with ``truth``, ``mean``, ``bias``, ``sd``, ``mse``,
        ``mean_std_err``, ``coverage``, ``power`` (the proportion of intervals that exclude `null`)
        and ``failures``. A failure is a fit that diverged, did not converge, raised a
        ``ValueError`` or gave no finite estimate. Failures are excluded from the other columns,
        with a warning.

    Examples
    --------
    >>> import rrmodels as rr
    >>> design = rr.designs.warner(p=0.8)
    >>> table = rr.planning.monte_carlo(
    ...     lambda rng: design.simulate(rng.random(500) < 0.3, rng),
    ...     lambda answers: rr.RRModel(answers, design=design).fit(),
    ...     {"prevalence": 0.3},
    ...     n_replicates=50,
    ...     rng=1,
    ... )
    >>> int(table.loc["prevalence", "failures"])
    0
    """
    check_alpha(alpha)
    count = read_integer("n_replicates", n_replicates, 2)
    labelled = estimators if isinstance(estimators, Mapping) else {"estimator": estimators}
    targets = {name: read_number(f"truth[{name!r}]", value) for name, value in dict(truth).items()}
    if not (targets and labelled and all(map(callable, [simulate, *labelled.values()]))):
        raise TypeError(
            "simulate must be callable, estimators a callable or a dict of them, and truth a "
            f"non-empty dict of true values. Got {describe_value(simulate)}, "
            f"{describe_value(estimators)} and {describe_value(truth)}."
        )
    size, null = 4 * count * len(labelled) * len(targets), read_number("null", null)
    advice = "Reduce n_replicates."
    limits.check_limit(size, limits.MAX_SIMULATED_ENTRIES, "stored values", advice)
    limits.check_limit(count, limits.MAX_MONTE_CARLO_REPLICATES, "replicates", advice)
    study = _Study(simulate, labelled, list(targets), alpha)
    # Worker threads use the same warning filters, and restore them in any order.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RRWarning)
        chunks = run_chunks(study, count, _CHUNK_SIZE, rng, n_jobs, "Monte Carlo")
    estimates = np.concatenate([values for values, _ in chunks])
    failures = [message for _, messages in chunks for message in messages]
    if not np.isfinite(estimates[..., 0]).any():
        raise ValueError(f"Every fit failed. The first cause was {failures[0]}")
    if failures:
        warn(
            f"{len(failures):,} fits failed and are excluded. The first cause was {failures[0]}",
            ConvergenceWarning,
        )
    rows = {
        (estimator, name): _summarize(estimates[:, e, j], target, null)
        for e, estimator in enumerate(labelled)
        for j, (name, target) in enumerate(targets.items())
    }
    index = pd.MultiIndex.from_tuples(list(rows), names=["estimator", "parameter"])
    table = pd.DataFrame(list(rows.values()), index)
    return table if isinstance(estimators, Mapping) else table.droplevel("estimator")


def _summarize(estimates: Array, target: float, null: float) -> dict[str, float]:
    is_finite = np.isfinite(estimates[:, 0])
    estimate, std_err, lower, upper = map(pd.Series, estimates[is_finite].T)
    return {
        "truth": target,
        "mean": estimate.mean(),
        "bias": estimate.mean() - target,
        "sd": estimate.std(),
        "mse": ((estimate - target) ** 2).mean(),
        "mean_std_err": std_err.mean(),
        "coverage": ((lower <= target) & (target <= upper)).mean(),
        "power": ((lower > null) | (upper < null)).mean(),
        "failures": int((~is_finite).sum()),
    }
