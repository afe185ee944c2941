"""Vectorized MCMC for the probabilities of the truths under a Dirichlet prior.

Data augmentation splits the counts among the truths and draws from a Dirichlet distribution. It
mixes slowly if the answers are weakly informative, so it alternates with two Metropolis moves: one
on the probabilities, whose posterior is nearly normal in a large sample, and one on their log
ratios, for a posterior near a bound. A state holds log probabilities, as (truths, chains).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rrmodels.likelihood.category_models import TINY, SimplexModel
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.solvers.chains import compute_mixing_diagnostics
from rrmodels.solvers.multistart import maximize
from rrmodels.solvers.newton import BOUNDARY, maximize_newton
from rrmodels.solvers.options import SolverOptions
from rrmodels.validation import Array

#: Chains have mixed when every R-hat is under this.
MAX_RHAT = 1.01
#: The draws retained from each chain. Fewer could not bring R-hat under `MAX_RHAT`.
CHAIN_LENGTH = 400

_MIN_CHAINS, _WARMUP_LENGTH = 16, 32
# The autocorrelation time, in retained draws, at which the warm-up ends.
_MAX_AUTOCORRELATION_TIME = 3.5
# Chains times variates per chain in one block of a move, which bounds its memory.
_BLOCK = 500_000

Move = Callable[[Array, np.random.Generator], Array]


def _normalize(logs: Array) -> Array:
    logs = logs - logs.max(axis=0)
    return logs - np.log(np.exp(logs).sum(axis=0))


@dataclass(frozen=True)
class DirichletPosterior:
    """A Dirichlet `prior`, answer `counts` and their `conditional_likelihood` (answers, truths)."""

    conditional_likelihood: Array
    counts: Array
    prior: Array

    @cached_property
    def _sources(self) -> tuple[Array, Array, Any]:
        """Each answer's possible truths, their probabilities, and a matrix that sums by truth.

        An answer's minimum probability over the truths is a separate, last source. Its counts are
        uninformative, and leaving them unassigned speeds up mixing.
        """
        floor = self.conditional_likelihood.min(axis=1, keepdims=True)
        probabilities = np.hstack([self.conditional_likelihood - floor, floor])
        width = np.count_nonzero(probabilities, axis=1).max()
        indices = np.argsort(probabilities, axis=1, kind="stable")[:, -width:]
        entries = np.ones(indices.size), (indices.ravel(), np.arange(indices.size))
        total = sparse.csr_array(entries, (probabilities.shape[1], indices.size))[:-1]
        return indices, np.take_along_axis(probabilities, indices, 1), total

    @property
    def variate_count(self) -> int:
        """The number of random variates in one move of one chain."""
        return self._sources[0].size + len(self.prior)

    def augment(self, logs: Array, rng: np.random.Generator) -> Array:
        """Split the counts among the truths, and draw the probabilities given that split."""
        indices, probabilities, total = self._sources
        odds = (
            np.vstack([np.exp(logs), np.ones(logs.shape[1])])[indices.T]
            * probabilities.T[:, :, None]
        )
        odds /= odds.sum(axis=0)
        split = rng.multinomial(self.counts.astype(np.int64)[:, None], odds.transpose(1, 2, 0))
        shape = self.prior[:, None] + total @ split.transpose(0, 2, 1).reshape(indices.size, -1)
        if self.prior.min() >= 0.5:
            return _normalize(np.log(rng.standard_gamma(shape)))
        # A gamma variate of a small shape underflows, but its logarithm can be drawn.
        log_factor = rng.standard_exponential(shape.shape) / shape
        return _normalize(np.log(rng.standard_gamma(shape + 1)) - log_factor)

    def compute_log_density(self, logs: Array, probabilities: Array, uses_ratios: bool) -> Array:
        """Return the unnormalized log density of the probabilities or of their log ratios."""
        answers = np.log(np.maximum(self.conditional_likelihood @ probabilities, TINY))
        return self.counts @ answers + (self.prior - (not uses_ratios)) @ logs

    def build_likelihood(self, direct: Array) -> Likelihood:
        """Return the likelihood with `direct` additional unmasked answers for each truth."""
        conditional = np.vstack([self.conditional_likelihood, np.eye(len(direct))])
        answer = np.arange(len(conditional))[None]
        cells = Cells(np.empty((len(conditional), 0)), conditional[None], 0 * answer, answer)
        return Likelihood(
            SimplexModel(len(direct)), cells, np.concatenate([self.counts, direct])[None]
        )

    def find_mode(self, mean: Array) -> Array:
        """Return the mode by EM, with the prior as ``prior - 1`` unmasked answers.

        A prior under 1 can make the density infinite at a bound. The result is then the local
        maximum reached from `mean`, or NaN if there is none.
        """
        likelihood = self.build_likelihood(self.prior - 1)
        if self.prior.min() >= 1:
            return maximize(likelihood, mean[None], SolverOptions("em")).best.params[0]
        if likelihood.size[0] > 0 and mean.min() > 0:
            with np.errstate(all="ignore"):
                solution = maximize_newton(likelihood, mean[None])
            is_mode = solution.status[0] <= BOUNDARY and np.abs(solution.step).max() < 1e-6
            if is_mode and solution.params[0, self.prior < 1].min() > 1e-12:
                return solution.params[0]
        return np.full(len(mean), np.nan)


class _Metropolis:
    """A Crank-Nicolson move around a normal distribution with a `centre` and a `cov`.

    Each chain draws its own step size, from a short random walk to an independent proposal.
    """

    def __init__(
        self, posterior: DirichletPosterior, centre: Array, cov: Array, uses_ratios: bool
    ) -> None:
        self.posterior, self.centre, self.uses_ratios = posterior, centre[:, None], uses_ratios
        scale = np.maximum(np.sqrt(cov.diagonal()), 1e-100)[:, None]
        root = np.linalg.cholesky(cov / scale / scale.T + 1e-9 * np.eye(len(cov)))
        self.root, self.inverse = scale * root, np.linalg.inv(root) / scale.T

    @classmethod
    def from_probabilities(cls, posterior: DirichletPosterior) -> _Metropolis:
        """Return a move on the probabilities, around their Laplace approximation."""
        likelihood = posterior.build_likelihood(np.maximum(posterior.prior, 0.1))
        k = len(posterior.prior)
        solution = maximize_newton(likelihood, np.full((1, k), 1 / k))
        moves = np.eye(k)[1:] - np.eye(k)[0]
        cov = np.linalg.pinv(moves @ -solution.hessian[0] @ moves.T, 1e-15, hermitian=True)
        return cls(posterior, solution.params[0, 1:], cov, uses_ratios=False)

    @classmethod
    def from_log_ratios(cls, posterior: DirichletPosterior, logs: Array) -> _Metropolis:
        """Return a move on the log ratios, around the mean and covariance of `logs`."""
        ratios = logs[1:] - logs[0]
        return cls(posterior, ratios.mean(axis=1), np.atleast_2d(np.cov(ratios)), uses_ratios=True)

    def __call__(self, logs: Array, rng: np.random.Generator) -> Array:
        (k, n), probabilities = logs.shape, np.exp(logs)
        old = self.inverse @ (
            (logs[1:] - logs[0] if self.uses_ratios else probabilities[1:]) - self.centre
        )
        step_size = np.minimum(np.exp(rng.uniform(-np.log(k), 2.5, n)), 1)
        new = np.sqrt(1 - step_size**2) * old + step_size * rng.standard_normal(old.shape)
        points = self.centre + self.root @ new
        if self.uses_ratios:
            trial = _normalize(np.vstack([np.zeros(n), points]))
            proposed, is_inside = np.exp(trial), np.ones(n, dtype=bool)
        else:
            proposed = np.vstack([1 - points.sum(axis=0), points])
            trial, is_inside = np.log(np.maximum(proposed, TINY)), proposed.min(axis=0) > 0
        log_ratio = self.posterior.compute_log_density(trial, proposed, self.uses_ratios)
        log_ratio -= self.posterior.compute_log_density(logs, probabilities, self.uses_ratios)
        log_ratio += (new * new - old * old).sum(axis=0) / 2
        return np.where(is_inside & (log_ratio > -rng.standard_exponential(n)), trial, logs)


class Chains(NamedTuple):
    """Draws as (draws, truths), each truth's diagnostics, and the sampler's settings."""

    draws: Array
    rhat: Array
    ess: Array
    n_chains: int
    warmup: int
    thin: int


def _run_chains(
    moves: list[Move], logs: Array, length: int, thin: int, block: int, rng: np.random.Generator
) -> Array:
    """Cycle through `moves`, and record the log probabilities after every `thin` of them."""
    trace = np.empty((length, *logs.shape))
    for first in range(0, logs.shape[1], block):
        state = logs[:, first : first + block]
        for step in range(length * thin):
            state = moves[step % len(moves)](state, rng)
            trace[step // thin, :, first : first + block] = state
    return trace


def sample_posterior(
    posterior: DirichletPosterior, draws: int, max_thin: int, rng: np.random.Generator
) -> Chains:
    """Warm up, then draw. Both are repeated with more thinning until the chains have mixed."""
    k, n_chains = len(posterior.prior), max(-(-draws // CHAIN_LENGTH), _MIN_CHAINS)
    block = min(max(_BLOCK // posterior.variate_count, 1), 4096)
    # Overdispersed starts let R-hat detect a chain that has not converged.
    logs, warmup = np.log(rng.dirichlet(np.ones(k), n_chains).T), 0
    probability_move = _Metropolis.from_probabilities(posterior)
    moves: list[Move] = [posterior.augment, probability_move]
    for attempt in count(-1):
        thin = min(2 ** max(attempt // 3, 0), max_thin)
        trace = _run_chains(moves, logs, _WARMUP_LENGTH, thin, block, rng)
        logs, warmup = trace[-1], warmup + _WARMUP_LENGTH * thin
        ratio_move = _Metropolis.from_log_ratios(
            posterior, np.hstack(list(trace[_WARMUP_LENGTH // 2 :]))
        )
        # With few truths these moves cost less than augmenting, and mix faster.
        moves[1:] = [probability_move, ratio_move] * max(12 // k, 1)
        is_last = thin == max_thin and attempt % 3 == 2
        if attempt >= 0 and (
            is_last
            or compute_mixing_diagnostics(np.exp(trace))[1].max() < _MAX_AUTOCORRELATION_TIME
        ):
            break
    while True:
        trace = _run_chains(moves, logs, CHAIN_LENGTH, thin, block, rng)
        logs = trace[-1].copy()
        rhat, time = compute_mixing_diagnostics(np.exp(trace, out=trace))
        if rhat.max() < MAX_RHAT or thin == max_thin:
            break
        warmup, thin = warmup + CHAIN_LENGTH * thin, min(2 * thin, max_thin)
    # Concatenate the chains, each in draw order.
    samples = trace.transpose(2, 0, 1).reshape(-1, k)
    if len(samples) >= draws + CHAIN_LENGTH:
        samples = samples[np.linspace(0, len(samples) - 1, draws).astype(int)]
    ess = np.minimum(max(draws, _MIN_CHAINS * CHAIN_LENGTH) / time, draws)
    return Chains(samples[:draws], rhat, ess, n_chains, warmup, thin)
