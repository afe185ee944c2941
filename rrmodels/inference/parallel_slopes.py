"""The score test that all cutpoints of a cumulative model have the same slopes."""

import numpy as np

from rrmodels.estimation.estimate import Estimate
from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.hypothesis import TestResult, compute_chi2_test, compute_hotelling_test
from rrmodels.likelihood.information import invert_information
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.likelihood.space import ParameterSpace
from rrmodels.sampling.sums import sum_outer_products
from rrmodels.validation import Array


def _compute_scores(likelihood: Likelihood, params: Array, basis: Array) -> Array:
    """Return each cell's scores, then those of slopes on `basis` for the cutpoint increments."""
    scores, columns = likelihood.compute_scores(params[None])[0], likelihood.cells.exog @ basis
    increments = scores[:, 1 : likelihood.category_model.constant_count]
    return np.hstack([scores, (increments[:, :, None] * columns[:, None]).reshape(len(scores), -1)])


def compute_parallel_slopes_test(spec: ModelSpec, fit: Estimate, basis: Array) -> TestResult:
    """Test whether the cutpoints differ in their slopes on ``exog @ basis``.

    The alternative is never fitted: masking often leaves it without a finite maximum. Under a
    sandwich, the variance of the efficient score comes from the fit's sampling.
    """
    likelihood, k = spec.build_likelihood(fit.weights), len(fit.params)
    blocks = [block for _, block in likelihood.split_rows()]
    information = np.zeros(())
    for block in blocks:
        expected = block.compute_answer_probabilities(fit.params[None])[:, 0] * block.weights
        for counts, answered in zip(expected, block.enumerate_answers(), strict=True):
            scores = _compute_scores(answered, fit.params, basis)
            information = information + sum_outer_products(scores, counts)
    params, size = fit.params[None], likelihood.size
    bread = invert_information(spec.space, params, information[None, :k, :k], size)[0]
    projection = bread[0] @ information[:k, k:]
    block_scores = (_compute_scores(block, fit.params, basis) for block in blocks)
    efficient = np.concatenate([s[:, k:] - s[:, :k] @ projection for s in block_scores])
    if (sampling := fit.sampling and fit.sampling.remove_fpc()) is None:
        variance = information[k:, k:] - information[k:, :k] @ projection
    else:
        variance = sampling.compute_meat(spec.patterns.expand(efficient))
    total = likelihood.weights[0] @ efficient
    space = ParameterSpace.make_real(len(total))
    inverse, null_space = invert_information(space, total[None], variance[None], size)
    statistic, df = float(total @ inverse[0] @ total), int((~null_space[0].any(axis=0)).sum())
    if sampling is None or (design_df := sampling.df) is None:
        return compute_chi2_test(statistic, df)
    if design_df < len(total):
        raise ValueError(
            f"The test has {len(total)} degrees of freedom, and the sample design only "
            f"{design_df:.0f}. Test fewer terms at a time, with terms=."
        )
    if sampling.survey is None:
        return compute_chi2_test(statistic, df)
    # The variance is estimated from few clusters.
    return compute_hotelling_test(statistic, df, design_df)
