"""Score tests of a fit's coefficients."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from rrmodels.inference.hypothesis import TestResult
from rrmodels.inference.score_test import compute_score_test
from rrmodels.inference.section import require_operation
from rrmodels.results.base import BaseResults


class ScoreTestMethods(BaseResults):
    """Score tests, which hold their level where the likelihood is far from quadratic."""

    @require_operation("expected")
    def score_test(self, r_matrix: Any = None) -> TestResult:
        """Test linear hypotheses on the coefficients jointly, from the fit under them.

        The test ignores any penalty, and exists for a diverged fit too. It uses the expected
        information or, if the fit has a sandwich, the variance of the scores. With clusters that
        variance has the CR2 adjustment, and the p-value is from the F distribution.

        Parameters
        ----------
        r_matrix : str, array_like or tuple, optional
            As in :meth:`t_test`. By default, that the trait depends on no covariate.

        Returns
        -------
        TestResult
        """
        if r_matrix is not None:
            constraint = self._parse_constraint(r_matrix)
            return compute_score_test(self.analysis, constraint.coefs, constraint.constants[:, 0])
        spec, parameters = self.analysis.spec, self.analysis.parameters
        if not (self.df_model and self.model.k_constant):
            raise ValueError("Without r_matrix, score_test() needs an intercept and covariates.")
        # Every predictor is a multiple of the constant, which need not be a column of its own.
        model = spec.category_model
        varying = (
            np.eye(model.column_count)
            if model.constant_count
            else linalg.null_space(spec.likelihood.constant[None]).T
        )
        rows = (
            np.kron(np.eye(model.predictor_count), varying)
            @ parameters.inverse[model.constant_count : model.size]
        )
        return compute_score_test(self.analysis, rows, np.zeros(len(rows)))

    @require_operation("expected")
    def score_test_terms(self) -> pd.DataFrame:
        """Test each term of the formula, with all of its coefficients at once.

        Returns
        -------
        DataFrame
            A row per term, with the ``statistic``, ``pvalue`` and ``df`` of :meth:`score_test`.
        """
        terms, identity = self.analysis.parameters.terms, np.eye(len(self.analysis.values))
        tests = [self.score_test(identity[indices]) for indices in terms.values()]
        return pd.DataFrame(tests, pd.Index(list(terms), name="term"), TestResult._fields)
