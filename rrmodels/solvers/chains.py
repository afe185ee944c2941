"""Convergence diagnostics of Markov chains."""

import numpy as np

from rrmodels.validation import Array


def compute_mixing_diagnostics(trace: Array) -> tuple[Array, Array]:
    """Return split R-hat and the autocorrelation time, from (steps, parameters, chains).

    The autocorrelations are pooled over the half chains, and summed in pairs for as long as those
    are positive and decreasing (Geyer's initial monotone sequence).
    """
    n = len(trace) // 2
    rhat, time = np.ones((2, trace.shape[1]))
    for j in range(trace.shape[1]):
        halves = np.hstack([trace[:n, j], trace[-n:, j]])
        means = halves.mean(axis=0)
        halves -= means
        within = np.vdot(halves, halves) / (n - 1) / len(means)
        total = within * (n - 1) / n + means.var(ddof=1)
        if not total:
            continue
        rhat[j], time[j], pair_sum = np.sqrt(total / max(within, 1e-12 * total)), -1, np.inf
        for lag in range(0, n - 1, 2):
            autocovariance = sum(
                np.vdot(halves[offset:], halves[: n - offset]) for offset in (lag, lag + 1)
            )
            pair_sum = min(pair_sum, 2 - (2 * within - autocovariance / halves.size) / total)
            if pair_sum <= 0:
                break
            time[j] += 2 * pair_sum
    return rhat, np.maximum(time, 1)
