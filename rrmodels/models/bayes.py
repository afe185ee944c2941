"""Bayesian fits."""

from typing import Any

import numpy as np
import pandas as pd

from rrmodels import limits
from rrmodels.data.answers import match_labels
from rrmodels.designs.design import make_label_index
from rrmodels.exceptions import ConvergenceWarning, InterpretationWarning, warn
from rrmodels.inference.intervals import describe_contradiction
from rrmodels.models.base import BaseModel
from rrmodels.reporting.summary import describe_design, format_design_names
from rrmodels.results.posterior import PosteriorResults
from rrmodels.solvers.dirichlet import MAX_RHAT, DirichletPosterior, sample_posterior
from rrmodels.validation import (
    Array,
    Seed,
    check_keywords,
    describe_value,
    format_values,
    make_generator,
    read_integer,
    read_number,
)

# The default draw count is the variate budget over the variates per move, clipped to a range.
_DRAW_RANGE, _VARIATE_BUDGET = (6_400, 100_000), 10_000_000


def _read_prior(prior: Any, truths: tuple[Any, ...], names: list[str]) -> Array:
    """Read a value for every truth: one for all, a sequence, or by truth or parameter name."""
    values = prior
    if hasattr(prior, "items"):
        keys = list(prior.keys())
        is_by_name = len(names) == len(truths) and set(keys) == set(names)
        indices = match_labels(keys, names if is_by_name else truths)
        by_index = dict(zip(indices, dict(prior).values(), strict=True))
        is_complete = len(keys) == len(truths) and set(by_index) == set(range(len(truths)))
        values = [by_index[t] for t in range(len(truths))] if is_complete else []
    elif np.ndim(prior) == 0:
        values = [prior] * len(truths)
    if np.shape(values) != (len(truths),):
        raise ValueError(
            f"prior must be one number, or one for each of the {len(truths)} truths "
            f"{format_values(truths)}. Got {describe_value(prior)}."
        )
    concentrations = np.array([read_number("prior", value) for value in values])
    if concentrations.min() <= 0:
        raise ValueError(f"prior must be positive (1 is flat), got {describe_value(prior)}.")
    return concentrations


class Bayes(BaseModel):
    """Posterior sampling, for every design."""

    def fit_bayes(
        self,
        draws: int | None = None,
        *,
        prior: Any = 1.0,
        max_thin: int = 256,
        rng: Seed = None,
        **unknown: Any,
    ) -> PosteriorResults:
        """Sample the posterior of the truths' probabilities, in a model without covariates.

        Many chains run at once. They warm up and are thinned until every R-hat is under 1.01.

        Parameters
        ----------
        draws : int, optional
            How many draws to keep, after the warm-up and the thinning. By default 100,000, and
            down to 6,400 if there are very many distinct answers or designs.
        prior : float, sequence or dict
            The Dirichlet prior: one value for all truths, one for each in the design's order, or a
            dict by truth. The default is flat, and 0.5 is Jeffreys' prior for a direct question.
            Beta(a, b) on a prevalence is ``{1: a, 0: b}``.
        max_thin : int
            The maximum thinning interval. Chains that need a larger one cause a warning.
        rng : int or numpy.random.Generator, optional
            The source of randomness.
        **unknown
            Raises an error that lists the valid keywords.

        Returns
        -------
        PosteriorResults
            Its parameters are probabilities, also for the formula ``"y ~ 1"``.

        Raises
        ------
        ValueError
            If the model has covariates, a survey design or further unknowns such as
            non-compliance, or if the prior is not positive.

        Examples
        --------
        >>> import rrmodels as rr
        >>> posterior = rr.WarnerRR.from_counts({1: 1208, 0: 1557}, p=0.6082).fit_bayes(rng=1)
        >>> posterior.params.round(2).to_dict()
        {'prevalence': 0.21}
        """
        check_keywords("fit_bayes", unknown, ("draws", "prior", "max_thin", "rng"))
        self._build_result_spec().check_supports("bayes")
        spec = self.spec if self.spec.covariates is None else self.spec.null_spec
        arms, parameters, likelihood = spec.sample.arms, spec.parameters, spec.likelihood
        values = _read_prior(prior, arms.truths, parameters.names)
        conditional = likelihood.cells.conditional_likelihood[:, 0].T
        posterior = DirichletPosterior(conditional, likelihood.weights[0], values)
        if draws is None:
            draws = int(np.clip(round(_VARIATE_BUDGET / posterior.variate_count, -3), *_DRAW_RANGE))
        draws, advice = read_integer("draws", draws, 2), "Ask for fewer draws."
        limits.check_limit(draws * len(values), limits.MAX_DRAW_ENTRIES, "stored values", advice)
        size = max(draws, _DRAW_RANGE[0]) * len(posterior.counts)
        limits.check_limit(size, limits.MAX_REPLICATE_CELLS, "draws times distinct rows", advice)
        generator = make_generator(rng)
        chains = sample_posterior(posterior, draws, read_integer("max_thin", max_thin), generator)
        indices = parameters.matrix.argmax(axis=1)
        mode = posterior.find_mode(chains.draws.mean(axis=0))
        statistics = {"mode": mode, "rhat": chains.rhat, "ess": chains.ess}
        respondents = spec.sample.respondents
        metadata = [
            ("Dep. Variable", self.endog_names),
            ("Model", spec.title),
            ("No. Observations", f"{self.nobs:d}"),
            ("Rows dropped", f"{respondents.dropped_count:d}"),
            ("Draws", f"{draws:d}"),
            ("Chains", f"{chains.n_chains:d}"),
            ("Warm-up", f"{chains.warmup:d}"),
            ("Thinning", f"{chains.thin:d}"),
        ]
        notes = describe_design(spec)
        if respondents.dropped_count:
            notes.append(respondents.describe_dropped())
        if text := describe_contradiction(spec.sample):
            notes.append(text)
            warn(text, InterpretationWarning)
        result = PosteriorResults(
            chains.draws[:, indices],
            pd.DataFrame({k: v[indices] for k, v in statistics.items()}, parameters.names),
            pd.Series(values, make_label_index(arms.truths, "truth"), name="prior"),
            spec.source.columns,
            metadata,
            notes,
            spec.is_labelled,
            {"N": f"{self.nobs:,}", "Design": "; ".join(format_design_names(arms))},
            spec,
        )
        if not result.converged:
            warn(
                f"The chains have not mixed: R-hat is {result.rhat.max():.3f}, and should be under "
                f"{MAX_RHAT}. Raise max_thin from {max_thin}, or use a stronger prior.",
                ConvergenceWarning,
            )
        return result
