"""Wald tests: statsmodels' tests with parameter names, formula terms and input validation."""

import math
from collections.abc import Sequence, Sized
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults
from statsmodels.stats.multitest import multipletests, multitest_alias

from rrmodels import limits
from rrmodels.estimation.parameters import has_subspace_component
from rrmodels.inference.analysis import FittedAnalysis
from rrmodels.validation import Array, check_alpha, check_choice, describe_value, format_values


def check_hypothesis_count(count: int, description: str) -> None:
    """Raise a LimitError if the covariance of `count` linear combinations would be too large."""
    limits.check_limit(count, math.isqrt(limits.MAX_DERIVED_ENTRIES), description)


def _read_list(name: str, values: Any) -> list[Any]:
    """Read an argument that is None, one string or a list."""
    if values is None or isinstance(values, str):
        return [] if values is None else [values]
    if not pd.api.types.is_list_like(values):
        raise TypeError(f"{name} must be a list, got {describe_value(values)}.")
    return list(values)


class WaldTests(LikelihoodModelResults):
    """The Wald tests of every result."""

    analysis: FittedAnalysis

    def _build_array_results(self) -> Any:
        """Return statsmodels' view of the result, with unlabelled arrays."""
        matrix, estimate = self.analysis.parameters.matrix, self.analysis.estimate
        params, cov = matrix @ estimate.params, matrix @ estimate.cov @ matrix.T
        results = LikelihoodModelResults(self.model, params, cov, use_t=self.use_t)
        results.df_resid = self.df_resid_inference
        return results

    def _read_cov_p(self, cov_p: Any) -> Array | None:
        """Validate a covariance of the parameters."""
        shape = (len(self.analysis.parameters.names),) * 2
        if cov_p is not None and np.shape(cov_p) != shape:
            raise ValueError(f"cov_p must have the shape {shape}, got {describe_value(cov_p)}.")
        return None if cov_p is None else np.asarray(cov_p, float)

    def _parse_constraint(self, hypothesis: Any) -> Any:
        """Return patsy's linear constraint for `hypothesis`."""
        names = self.analysis.parameters.names
        left_side = hypothesis[0] if isinstance(hypothesis, tuple) and hypothesis else hypothesis
        if isinstance(left_side, Sized) and not isinstance(left_side, str):
            check_hypothesis_count(len(left_side), "hypotheses in r_matrix")
        try:
            constraint = patsy.DesignInfo(names).linear_constraint(hypothesis)
        except (patsy.PatsyError, ValueError, TypeError) as error:
            # NumPy's messages quote the entries of the argument.
            reason = f" {error.message[:200]}." if isinstance(error, patsy.PatsyError) else ""
            raise ValueError(
                f"Cannot read the hypothesis r_matrix={describe_value(hypothesis)}.{reason} "
                f"The {len(names)} parameters are {format_values(names)}."
            ) from None
        check_hypothesis_count(len(constraint.coefs), "hypotheses in r_matrix")
        return constraint

    def _read_constraint(self, hypothesis: Any) -> tuple[Array, Array, Array]:
        """Return the matrix and values of a hypothesis, and the standard error of each row."""
        names, estimate = self.analysis.parameters.names, self.analysis.estimate
        constraint = self._parse_constraint(hypothesis)
        rows = constraint.coefs @ self.analysis.parameters.matrix
        std_err = np.sqrt(np.abs((rows @ estimate.cov * rows).sum(axis=1)))
        tolerance = 1e-8 * min(1, np.sqrt(np.abs(estimate.cov).max()))
        is_degenerate = std_err <= tolerance * np.linalg.norm(rows, axis=1)
        is_untestable = has_subspace_component(rows, estimate.null_space) | is_degenerate
        if is_untestable.any():
            involved = np.array(names)[constraint.coefs[is_untestable].any(axis=0)]
            raise ValueError(
                f"There is no Wald test of {format_values(involved)}, which has no standard error "
                f"in this fit (status {estimate.status!r}). Use score_test() or conf_int()."
            )
        return constraint.coefs, constraint.constants, std_err

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> Any:
        """Test linear hypotheses one at a time.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            Such as ``"age = 0, female - married = 0"``, a matrix R, or a pair (R, q).
        cov_p : array_like, optional
            Another covariance of the parameters.
        use_t : bool, optional
            Whether to use the t distribution.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        matrix, values, _ = self._read_constraint(r_matrix)
        cov_p = self._read_cov_p(cov_p)
        return self._build_array_results().t_test((matrix, values), cov_p=cov_p, use_t=use_t)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test linear hypotheses jointly.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            As in :meth:`t_test`.
        cov_p, invcov : array_like, optional
            Another covariance of the parameters, or the inverse covariance of the hypotheses.
        use_f : bool, optional
            Whether to use the F distribution. Survey fits do by default, with the adjustment for
            few clusters that Stata's ``svy`` makes.
        df_constraints : int, optional
            The number of constraints, if it is not their rank.
        scalar : bool
            Whether the statistic is a float.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        matrix, values, std_err = self._read_constraint(r_matrix)
        limits.check_limit(len(matrix), limits.MAX_PARAMETERS, "joint hypotheses in r_matrix")
        cov_p, estimate = self._read_cov_p(cov_p), self.analysis.estimate
        if (count := np.linalg.matrix_rank(matrix)) > (estimate.df or np.inf):
            raise ValueError(
                f"{count} constraints cannot be tested with {estimate.df:.0f} degrees of freedom "
                "from the clusters."
            )
        # Scaling by the standard errors keeps the pseudo-inverse from truncating small slopes.
        unit = std_err[:, None] if invcov is None else 1
        test = self._build_array_results().wald_test(
            (matrix / unit, values / unit), cov_p, invcov, use_f, df_constraints, scalar=scalar
        )
        df = estimate.df if estimate.cov_type.startswith("survey") else None
        if df is None or test.distribution != "F" or cov_p is not None or invcov is not None:
            return test
        # Hotelling's adjustment, since the covariance comes from a limited number of clusters.
        df_denom = df - test.df_num + 1
        return ContrastResults(F=test.fvalue * df_denom / df, df_denom=df_denom, df_num=test.df_num)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test each term of the formula, with all of its coefficients at once.

        Parameters
        ----------
        skip_single : bool
            Whether to leave out the terms that have one coefficient.
        extra_constraints : list of (str, hypothesis), optional
            More joint tests, each with its label and an `r_matrix` as in :meth:`t_test`.
        combine_terms : list of str, optional
            For each string, a joint test of all terms whose names contain it.
        scalar : bool
            Whether the statistics are floats.

        Returns
        -------
        statsmodels.stats.contrast.WaldTestResults
            Its ``table`` has a row per term, which is blank if the term diverged or has more
            coefficients than the clusters have degrees of freedom.
        """
        parameters, estimate = self.analysis.parameters, self.analysis.estimate
        terms, identity = parameters.terms, np.eye(len(parameters.names))
        hypotheses = [item for item in terms.items() if not skip_single or len(item[1]) > 1]
        for text in _read_list("combine_terms", combine_terms):
            indices = [j for name in terms if str(text) in name for j in terms[name]]
            if not indices:
                raise ValueError(
                    f"combine_terms has {describe_value(text)}, which is in none of the terms "
                    f"{format_values(terms)}."
                )
            hypotheses.append((text, indices))

        def test_jointly(r_matrix: Any) -> list[Any]:
            test = self.wald_test(r_matrix, scalar=scalar)
            df = test.df_num if self.use_t else test.df_denom
            return [test.statistic, float(test.pvalue), int(df), test.df_denom]

        labels, rows = [label for label, _ in hypotheses], []
        for _, indices in hypotheses:
            is_diverged = has_subspace_component(parameters.matrix[indices], estimate.null_space)
            if is_diverged.any() or len(indices) > (estimate.df or np.inf):
                rows.append([np.nan, np.nan, len(indices), np.nan])
            else:
                rows.append(test_jointly(identity[indices]))
        for pair in _read_list("extra_constraints", extra_constraints):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                actual = describe_value(pair)
                raise TypeError(f"extra_constraints must hold (label, r_matrix), got {actual}.")
            labels.append(pair[0])
            rows.append(test_jointly(pair[1]))
        columns = ["statistic", "pvalue", "df_constraint", "df_denom"]
        table = pd.DataFrame(rows, labels, columns)[columns[: 3 + self.use_t]]
        return WaldTestResults(None, "F" if self.use_t else "chi2", None, table=table)

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | Sequence[str] = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
    ) -> Any:
        """Compare the levels of a factor in pairs.

        Parameters
        ----------
        term_name : str
            A term that is one factor, such as ``"region"``.
        method : str or list of str
            One or more methods of :func:`statsmodels.stats.multitest.multipletests`.
        alpha : float
            The level of the tests and of the intervals.
        factor_labels : sequence of str, optional
            The name to show for each level.

        Returns
        -------
        statsmodels.stats.contrast.MultiCompResult
            Its ``result_frame`` has a row per pair, with raw and adjusted p-values. A pair
            that needs a combination of levels without respondents has NaN.
        """
        covariates: Any = self.analysis.spec.covariates
        info = covariates and covariates.formula.info
        codings = {
            term.name(): (info.factor_infos[f].categories, subterms[0].contrast_matrices[f])
            for term, subterms in (info.term_codings.items() if info else ())
            for f in term.factors
            if len(term.factors) == 1 and info.factor_infos[f].type == "categorical"
        }
        check_choice("term_name", term_name, codings)
        levels, coding = codings[term_name]
        check_alpha(alpha)
        labels = levels if factor_labels is None else _read_list("factor_labels", factor_labels)
        if len(labels) != len(levels):
            raise ValueError(f"factor_labels must have {len(levels)} labels, got {len(labels)}.")
        names = self.analysis.parameters.names
        columns = np.arange(len(info.column_names))[info.term_name_slices[term_name]]
        is_used = np.isin(columns, covariates.column_indices)
        # A multinomial model has a block of the term's coefficients for each category.
        indices = self.analysis.parameters.terms.get(term_name, [])
        block_size = max(int(is_used.sum()), 1)
        blocks = [list(block) for block in batched(indices, block_size, strict=True)] or [[]]
        first, second = np.triu_indices(len(levels), 1)
        check_hypothesis_count(len(blocks) * len(first), f"pairwise comparisons of {term_name}")
        differences = coding.matrix[second] - coding.matrix[first]
        by_block, pair_labels = np.zeros((len(blocks), len(first), len(names))), []
        for contrast, block in zip(by_block, blocks, strict=True):
            contrast[:, block] = differences[:, is_used]
            prefix = names[block[0]].partition(term_name)[0] if block else ""
            pairs = zip(first, second, strict=True)
            pair_labels += [f"{prefix}{labels[b]}-{labels[a]}" for a, b in pairs]
        contrasts = by_block.reshape(-1, len(names))
        has_test = np.tile(covariates.is_estimable(differences, columns), len(blocks))
        frame = self._test_contrasts(contrasts, has_test, _read_list("method", method), alpha)
        contrasts[~has_test] = np.nan
        return MultiCompResult(
            result_frame=frame.set_axis(pair_labels),
            contrasts=contrasts,
            contrast_labels=pair_labels,
            term=term_name,
            term_encoding_matrix=coding.matrix,
        )

    def _test_contrasts(
        self, contrasts: Array, has_test: Array, methods: list[str], alpha: float
    ) -> pd.DataFrame:
        """Test the rows of `contrasts` in the mask `has_test`, and adjust their p-values."""
        statistic = "t" if self.use_t else "z"
        columns = ["coef", "std err", statistic, f"P>|{statistic}|"]
        columns += ["Conf. Int. Low", "Conf. Int. Upp."]
        frame = pd.DataFrame(np.nan, range(len(contrasts)), columns)
        if has_test.any():
            test = self.t_test(contrasts[has_test])
            frame.loc[has_test] = test.summary_frame(alpha=alpha).to_numpy()
        for method in methods:
            check_choice("method", str(method).lower(), multitest_alias)
            adjusted, rejected = np.full(len(frame), np.nan), np.zeros(len(frame), bool)
            if has_test.any():
                pvalues = frame.iloc[has_test, 3].to_numpy()
                rejected[has_test], adjusted[has_test], *_ = multipletests(pvalues, alpha, method)
            frame[f"pvalue-{method}"], frame[f"reject-{method}"] = adjusted, rejected
        return frame
