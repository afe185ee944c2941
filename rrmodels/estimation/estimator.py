"""The estimation path that all estimators share: options, estimating equations and sandwich."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from rrmodels.data.respondents import Respondents
from rrmodels.estimation.estimate import Estimate, FitSettings
from rrmodels.estimation.least_squares import LeastSquares, ScrambledSpec
from rrmodels.estimation.maximum_likelihood import MaximumLikelihood
from rrmodels.estimation.spec import ModelSpec
from rrmodels.sampling.design import read_sampling
from rrmodels.solvers.options import DEFAULT_OPTIONS, SolverOptions
from rrmodels.validation import Array, check_choice, describe_value

#: The standard deviation of ``penalty="normal"``, on whitened coefficients.
PRIOR_SD = 2.5


def read_settings(
    spec: ModelSpec,
    respondents: Respondents,
    cov_type: str | None,
    cov_kwds: Mapping[str, Any] | None,
    penalty: str | None,
) -> FitSettings:
    """Validate the user's options for a fit of `spec` to `respondents`."""
    check_choice("penalty", penalty, (None, "normal"))
    if penalty:
        spec.check_supports("likelihood")
    if penalty and spec.covariates is None:
        raise ValueError(
            "penalty='normal' is a prior on regression coefficients, and this model has "
            "probabilities. Fit the formula 'y ~ 1', or use fit_bayes()."
        )
    if not isinstance(cov_kwds or {}, Mapping):
        raise TypeError(f"cov_kwds must be a dict, got {describe_value(cov_kwds)}.")
    if isinstance(cov_type, str) and cov_type == "cluster":
        cov_kwds = dict(cov_kwds or {})
        cov_kwds["groups"] = spec.resolve_clusters(cov_kwds.get("groups"))
    cov_type, sampling = read_sampling(respondents, cov_type, cov_kwds, spec.space.dimension)
    if cov_type.endswith("expected"):
        spec.check_supports("expected")
    if cov_type.startswith("HC"):
        spec.check_supports("row_sandwich")
    if sampling is None:
        spec.check_supports("likelihood")
    return FitSettings(cov_type, sampling, PRIOR_SD if penalty else None)


def estimate_parameters(
    spec: ModelSpec,
    settings: FitSettings,
    weights: Array | None = None,
    starts: Array | None = None,
    options: SolverOptions = DEFAULT_OPTIONS,
) -> Estimate:
    """Fit `spec`, with other row `weights` if they are given, and compute the covariance."""
    estimate, precision = get_estimator(spec).solve(settings, weights, starts, options)
    if (sampling := settings.sampling) is not None:
        meat = sampling.compute_meat(spec.compute_scores(estimate.params))
        # Adding the prior precision keeps the sandwich from shrinking the variance twice.
        meat += spec.compute_noise_meat(estimate.params, sampling) + precision
        cov = estimate.bread @ meat @ estimate.bread
        estimate = replace(estimate, cov=(cov + cov.T) / 2, df=sampling.df, sampling=sampling)
    for component in spec.components:
        estimate = component.annotate(spec, estimate)
    return estimate


def get_estimator(spec: ModelSpec) -> MaximumLikelihood | LeastSquares:
    """Return the estimator of `spec`."""
    if spec.supports("likelihood"):
        return MaximumLikelihood(spec)
    return LeastSquares(cast(ScrambledSpec, spec))
