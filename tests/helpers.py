import warnings

import numpy as np
from numpy.testing import assert_allclose
from statsmodels.tools import numdiff

from rrmodels.exceptions import RRWarning


def suppress_warnings(function, *args, **kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RRWarning)
        return function(*args, **kwargs)


def check_derivatives(model, params):
    params = np.asarray(params, dtype=float)
    steps = 1e-5 * np.maximum(np.abs(params), 0.1)

    def differentiate(function):
        return np.squeeze(numdiff.approx_fprime(params, function, steps, centered=True))

    def assert_close(actual, expected):
        assert_allclose(np.squeeze(actual), expected, rtol=1e-5, atol=1e-6 * np.abs(expected).max())

    assert_allclose(model.loglikeobs(params).sum(), model.loglike(params), rtol=1e-12)
    assert_close(model.score_obs(params), differentiate(model.loglikeobs))
    assert_close(model.score(params), differentiate(model.loglike))
    assert_close(model.hessian(params), differentiate(model.score))
